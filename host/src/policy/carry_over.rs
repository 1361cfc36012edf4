//! While policies have yet to answer, their last decision holds for the objects that have not changed. Nothing is
//! loosened for the others.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Chain, rails,
    verdicts::{by_no_policy, keep, overlay, unchanged},
};
use crate::model::{Cluster, Decision, InternedStr, Labels, Node, Service, Topology};

/// The objects that a decision was about.
#[derive(Default)]
pub struct DecisionInputs {
    nodes: Vec<Arc<Node>>,
    services: BTreeMap<InternedStr, Arc<Service>>,
    namespace_labels: BTreeMap<InternedStr, Labels>,
}

impl DecisionInputs {
    pub fn of(cluster: &Cluster) -> Self {
        Self {
            nodes: cluster.nodes.values().cloned().collect(),
            services: cluster.services.clone(),
            namespace_labels: cluster.namespace_labels.clone(),
        }
    }

    /// Whether the Service is as it was. Its finalizers and status do not count, since serving it changes them.
    fn includes(&self, service: &Service, cluster: &Cluster) -> bool {
        let (now, namespace) = (&service.manifest, service.metadata.namespace.as_ref());
        self.services.get(&service.key).is_some_and(|then| {
            then.spec == now.spec
                && then.metadata.uid == now.metadata.uid
                && then.metadata.labels == now.metadata.labels
                && then.metadata.annotations == now.metadata.annotations
        }) && namespace.is_none_or(|name| {
            self.namespace_labels.get(name) == cluster.namespace_labels.get(name)
        })
    }

    /// The earlier decision, fitted to the present topology. A node that is new or has changed keeps its membership. A
    /// Service that is new or has changed gets no placement, so its access can only be tightened.
    pub fn carry_over(&self, chain: &Chain, earlier: &Decision, topology: &Topology) -> Decision {
        let cluster = &topology.snapshot.cluster;
        let mut placements = earlier.placements.clone();
        placements.retain(|key, _| {
            (cluster.services.get(key)).is_some_and(|service| self.includes(service, cluster))
        });

        let (mut positions, mut unjudged) = (vec![None; self.nodes.len()], Vec::new());
        for (now, node) in (0..).zip(cluster.nodes.values()) {
            match self
                .nodes
                .binary_search_by_key(&node.name(), |then| then.name())
            {
                Ok(then) if Arc::ptr_eq(&self.nodes[then], node) || self.nodes[then] == *node => {
                    positions[then] = Some(now);
                }
                _ => unjudged.push(now),
            }
        }
        let waiting = keep(by_no_policy("the policies have yet to answer"), None);
        let pools = topology.pools(&placements).into_iter().map(|pool| {
            let Some(then) = earlier.pools.get(&pool.id) else {
                return unchanged(pool, &waiting);
            };
            let mut now = unchanged(pool, &then.rest);
            now.warnings.clone_from(&then.warnings);
            let judged = (then.listed.iter())
                .filter_map(|(node, verdict)| Some((positions[*node as usize]?, verdict.clone())));
            let unjudged = unjudged.iter().map(|node| (*node, waiting.clone()));
            overlay(&mut now.listed, judged.chain(unjudged));
            now
        });
        // Members and machines may have changed in Azure since the guard rails checked these verdicts.
        let pools = rails::guard_members(topology, chain.entries(), pools.collect()).into_iter();
        Decision {
            pools: pools.map(|one| (one.pool.id.clone(), one)).collect(),
            placements,
            warnings: earlier.warnings.clone(),
            ask_again_at: None,
            drains: earlier.drains.clone(),
            is_provisional: true,
        }
    }
}
