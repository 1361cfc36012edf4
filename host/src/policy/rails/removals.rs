//! Unless an admin allows it, no policy but the default cuts a node's egress or keeps most nodes out of a shared pool.

use std::sync::Arc;

use crate::{
    model::{PoolChoice, PoolDecision, Text, Topology},
    policy::{
        Link,
        verdicts::{hold, name_nodes, overlay, without},
    },
};

pub struct Removals<'a> {
    topology: &'a Topology<'a>,
    links: &'a [Link],
    /// Per shared pool, the Ready nodes that the default policy admits.
    baselines: Vec<Vec<u32>>,
}

impl<'a> Removals<'a> {
    pub fn new(topology: &'a Topology<'a>, links: &'a [Link], default: &[PoolDecision]) -> Self {
        let hosts = &topology.hosts;
        let baselines = default.iter().map(|decision| {
            let is_shared = decision.pool.choice == PoolChoice::Shared;
            let admitted = if is_shared {
                decision.wanted_members(hosts.len())
            } else {
                Vec::new()
            };
            admitted
                .into_iter()
                .filter(|node| hosts[*node as usize].node.is_ready())
                .collect()
        });
        Self {
            topology,
            links,
            baselines: baselines.collect(),
        }
    }

    /// Holds those of a link's removals from pool `at` that it may not make. Returns how many, and why.
    pub fn guard(
        &self,
        link: &Link,
        at: usize,
        before: &PoolDecision,
        after: &mut PoolDecision,
    ) -> Option<(usize, Text)> {
        let (pool, baseline, nodes) =
            (&before.pool, &self.baselines[at], self.topology.hosts.len());
        if !pool.outbound && baseline.is_empty() {
            return None;
        }
        let wanted = after.wanted_members(nodes);
        let removed = without(&before.wanted_members(nodes), &wanted);
        let outsiders = without(&removed, &pool.members);
        let members = without(&removed, &outsiders);
        // All policies without the allowance count together, so that several cannot do what one may not.
        let mut kept_out = without(baseline, &wanted);
        kept_out.retain(|node| !self.may_exclude_majority(&after.verdict(*node).why.policy));
        let is_majority = |nodes: &[u32]| 2 * nodes.len() > baseline.len();

        let (held, deed, key, flag) =
            if !link.allow.exclude_majority && !removed.is_empty() && is_majority(&kept_out) {
                // Leaving things as they are would let the policy starve a pool that is new or growing.
                if is_majority(&without(&kept_out, &members)) {
                    overlay(
                        &mut after.listed,
                        outsiders
                            .iter()
                            .map(|node| (*node, Arc::new(before.verdict(*node).clone()))),
                    );
                }
                (
                    &removed,
                    "keep more than half of the Ready nodes out of a shared pool",
                    "excludeMajority",
                    "exclude-majority",
                )
            } else if pool.outbound && !link.allow.cut_egress && !members.is_empty() {
                (
                    &members,
                    "take a node out of a pool that gives it its way to the internet",
                    "cutEgress",
                    "cut-egress",
                )
            } else {
                return None;
            };
        let name = &link.name;
        let because = format!(
            "policy {name} may not {deed}; to permit it, allow {key} in its PoolPolicy or pass --policy-allow {name}={flag}"
        );
        hold(after, &members, &because);
        let (names, pool) = (name_nodes(self.topology, held), pool.id.describe());
        after.warnings.push(format!(
            "the removal of {names} from {pool} is held: {because}"
        ));
        Some((held.len(), because.into()))
    }

    fn may_exclude_majority(&self, policy: &Text) -> bool {
        self.links
            .iter()
            .any(|link| link.name == *policy && link.allow.exclude_majority)
    }
}
