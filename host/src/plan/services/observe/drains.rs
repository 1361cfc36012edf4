//! What Nodes say about their drains, and which of them can get a new connection.

use std::collections::BTreeMap;

use super::{Flow, MemberSet, World};
use crate::model::{DrainKeys, DrainStatus, ResourceId, Topology};

pub struct Drains {
    pub keys: DrainKeys,
    /// The status of each Node that has ever been drained, by the Node's position.
    pub statuses: BTreeMap<usize, DrainStatus>,
    /// The status of deleted Nodes, by the position of the Node that has taken the name and has no status yet.
    pub inherited: BTreeMap<usize, DrainStatus>,
}

impl Drains {
    pub fn observe(topology: &Topology) -> Self {
        let keys = DrainKeys::new(&topology.snapshot.settings);
        let (mut statuses, mut inherited) = (BTreeMap::new(), BTreeMap::new());
        for (node, node_machine) in topology.node_machines.iter().enumerate() {
            statuses.extend(DrainStatus::of(node_machine.node, &keys).map(|status| (node, status)));
        }
        for (name, former) in &topology.snapshot.cluster.replaced_while_down {
            let node = topology.node_position(name).map(|node| node as usize);
            let node = node.filter(|node| !statuses.contains_key(node));
            inherited.extend(node.zip(DrainStatus::of(former, &keys)));
        }
        Self {
            keys,
            statuses,
            inherited,
        }
    }

    /// The node's status, if that shows its admin state in this pool to be the controller's.
    pub fn record(&self, node: usize, pool: &ResourceId) -> Option<&DrainStatus> {
        let status = self.statuses.get(&node);
        status.filter(|status| status.has_pool(pool))
    }
}

impl World<'_> {
    /// Of the controller's rules on a pool, one that reaches every member that any of them does.
    pub fn widest_flow(&self, pool: &ResourceId) -> Option<&Flow> {
        let flows = self.traffic.flows_to(pool).iter();
        flows
            .map(|flow| &self.traffic.flows[*flow])
            .filter(|flow| !self.owners.of(Some(&flow.owner)).is_foreign())
            .min_by_key(|flow| flow.has_probe)
    }

    /// For each pool with rules of the controller's, the widest flow and the members that it reaches. Sorted by pool.
    pub fn reached_members(&self) -> Vec<(&Flow, MemberSet)> {
        let mut reached = Vec::new();
        for (id, pool) in &self.traffic.pools {
            reached.extend(
                self.widest_flow(id)
                    .map(|flow| (flow, pool.reached_by(flow))),
            );
        }
        reached.sort_by_key(|(flow, _)| &flow.pool);
        reached
    }
}
