//! Unless an admin allows it, no policy but the default cuts a node's egress or takes a shared pool below half.

use super::{allowances_of, forbidden};
use crate::{
    model::{Egress, PoolChoice, PoolDecision, Topology},
    policy::{
        Allowance, ChainEntry,
        node_set::NodeSet,
        verdicts::{hold, name_nodes},
    },
};

pub struct Removals<'a> {
    topology: &'a Topology<'a>,
    entries: &'a [ChainEntry],
    egress: Egress<'a>,
    /// Per shared pool, the Ready nodes that the default policy admits.
    baselines: Vec<Vec<u32>>,
}

impl<'a> Removals<'a> {
    pub fn new(
        topology: &'a Topology<'a>,
        entries: &'a [ChainEntry],
        default: &[PoolDecision],
    ) -> Self {
        let node_machines = &topology.node_machines;
        let baselines = default.iter().map(|decision| {
            let is_shared = decision.pool.choice == PoolChoice::Shared;
            let admitted = if is_shared {
                decision.wanted_members(node_machines.len())
            } else {
                Vec::new()
            };
            admitted
                .into_iter()
                .filter(|node| node_machines[*node as usize].node.is_ready())
                .collect()
        });
        Self {
            topology,
            entries,
            egress: Egress::new(topology.snapshot),
            baselines: baselines.collect(),
        }
    }

    /// Holds those of an entry's removals from pool `at` that it may not make.
    pub fn guard(
        &self,
        entry: &ChainEntry,
        at: usize,
        before: &PoolDecision,
        after: &mut PoolDecision,
    ) {
        let (pool, baseline) = (&before.pool, &self.baselines[at]);
        let node_count = self.topology.node_machines.len();
        if !pool.outbound && baseline.is_empty() {
            return;
        }
        // Only a member can be held. An outsider stays out, however many there are.
        let members = NodeSet::of(&pool.members);
        let members_lost = |nodes_of: fn(&PoolDecision, usize) -> Vec<u32>| {
            let earlier = NodeSet::of(&nodes_of(before, node_count)).intersection(&members);
            earlier.without(&NodeSet::of(&nodes_of(after, node_count)))
        };
        let stopped = members_lost(PoolDecision::serving_members).without(&NodeSet::of(&pool.down));
        let mut cut_off = members_lost(PoolDecision::wanted_members).to_vec();
        let node_machines = &self.topology.node_machines;
        cut_off.retain(|node| {
            !entry.allow.cut_egress
                && self
                    .egress
                    .may_be_lost_by_leaving(pool, &node_machines[*node as usize])
        });
        let mut holds = Vec::new();
        if !stopped.is_empty() && !entry.allow.exclude_majority && self.is_majority_out(at, after) {
            let action = "take a member out of a shared pool that more than half of the Ready nodes would then be out of";
            cut_off.retain(|node| !stopped.contains(*node));
            holds.push((
                stopped.to_vec(),
                forbidden(entry, action, Allowance::ExcludeMajority),
            ));
        }
        if !cut_off.is_empty() {
            let action = "take a node out of a pool that gives it its way to the internet";
            let because = forbidden(entry, action, Allowance::CutEgress)
                + ". A drain with method admin-state keeps that way, and needs no allowance";
            holds.push((cut_off, because));
        }
        for (members, because) in &holds {
            hold(after, members, because);
            let (names, pool) = (name_nodes(self.topology, members), pool.id.describe());
            after.warnings.push(format!(
                "the removal of {names} from {pool} is held: {because}"
            ));
        }
    }

    /// All policies without the allowance count together, so that several cannot do what one may not.
    fn is_majority_out(&self, at: usize, decision: &PoolDecision) -> bool {
        let baseline = &self.baselines[at];
        let serving = decision.serving_members(self.topology.node_machines.len());
        let mut kept_out = NodeSet::of(baseline)
            .without(&NodeSet::of(&serving))
            .to_vec();
        kept_out.retain(|node| {
            !allowances_of(self.entries, &decision.verdict(*node).why).exclude_majority
        });
        2 * kept_out.len() > baseline.len()
    }
}
