//! Unless an admin allows it, no policy but the default cuts a node's egress or keeps most nodes out of a shared pool.

use std::{rc::Rc, sync::Arc};

use crate::{
    model::{PoolChoice, PoolDecision, Text, Topology},
    policy::{
        Link,
        verdicts::{hold, name_nodes, overlay, without},
    },
};

#[derive(Clone)]
pub struct Removals<'a> {
    topology: &'a Topology<'a>,
    /// Per shared pool, the Ready nodes that the default policy admits.
    baselines: Rc<[Vec<u32>]>,
    /// Per pool, those of them that policies without the allowance have taken out. Counting the policies together stops
    /// several from doing what one may not.
    kept_out: Vec<Vec<u32>>,
}

impl<'a> Removals<'a> {
    pub fn new(topology: &'a Topology<'a>, pools: usize) -> Self {
        Self { topology, baselines: vec![Vec::new(); pools].into(), kept_out: vec![Vec::new(); pools] }
    }

    pub fn set_baseline(&mut self, default: &[PoolDecision]) {
        let hosts = &self.topology.hosts;
        let baselines = default.iter().map(|decision| {
            let is_shared = decision.pool.choice == PoolChoice::Shared;
            let admitted = if is_shared { decision.wanted_members(hosts.len()) } else { Vec::new() };
            admitted.into_iter().filter(|node| hosts[*node as usize].node.is_ready()).collect()
        });
        self.baselines = baselines.collect();
    }

    /// Holds those of a link's removals from pool `at` that it may not make. Returns how many, and why.
    pub fn guard(
        &mut self,
        link: &Link,
        at: usize,
        before: &PoolDecision,
        after: &mut PoolDecision,
    ) -> Option<(usize, Text)> {
        let (pool, baseline, nodes) = (&before.pool, &self.baselines[at], self.topology.hosts.len());
        if !pool.outbound && baseline.is_empty() {
            return None;
        }
        let wanted = after.wanted_members(nodes);
        let removed = without(&before.wanted_members(nodes), &wanted);
        let outsiders = without(&removed, &pool.members);
        let members = without(&removed, &outsiders);
        let cuts_egress = pool.outbound && !link.allow.cut_egress && !members.is_empty();

        let mut kept_out = [&self.kept_out[at][..], &removed].concat();
        kept_out.sort_unstable();
        kept_out.dedup();
        kept_out.retain(|node| baseline.binary_search(node).is_ok() && wanted.binary_search(node).is_err());
        let is_majority = |count: usize| 2 * count > baseline.len();
        let (held, because) = if !link.allow.exclude_majority && is_majority(kept_out.len()) {
            // Merely waiting would let the policy starve a pool that is new or growing.
            if is_majority(without(&kept_out, &members).len()) {
                let earlier = outsiders.iter().map(|node| (*node, Arc::new(before.verdict(*node).clone())));
                overlay(&mut after.listed, earlier);
            } else {
                hold(after, &outsiders, "it stays out, but the policy's other removals are held");
            }
            kept_out.clone_from(&self.kept_out[at]);
            (
                &removed,
                explain(
                    link,
                    "keep more than half of the Ready nodes out of a shared pool",
                    "excludeMajority",
                    "exclude-majority",
                ),
            )
        } else if cuts_egress {
            kept_out = without(&kept_out, &members);
            (
                &members,
                explain(
                    link,
                    "take a node out of a pool that gives it its way to the internet",
                    "cutEgress",
                    "cut-egress",
                ),
            )
        } else {
            (&Vec::new(), String::new())
        };
        if !link.allow.exclude_majority {
            self.kept_out[at] = kept_out;
        }
        if held.is_empty() {
            return None;
        }
        hold(after, &members, &because);
        after.warnings.push(format!(
            "the removal of {} from {} is held: {because}",
            name_nodes(self.topology, held),
            pool.id.describe()
        ));
        Some((held.len(), because.into()))
    }
}

fn explain(link: &Link, deed: &str, key: &str, flag: &str) -> String {
    let name = &link.name;
    format!(
        "policy {name} may not {deed}; to permit it, allow {key} in its PoolPolicy or pass --policy-allow {name}={flag}"
    )
}
