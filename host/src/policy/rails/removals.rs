//! Unless an admin allows it, no policy but the default cuts a node's egress or takes a shared pool below half.

use super::{allowances_of, forbidden};
use crate::{
    model::{Egress, InternedStr, PoolChoice, PoolDecision, Topology},
    policy::{
        ChainEntry,
        verdicts::{hold, name_nodes, without},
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

    /// Holds those of an entry's removals from pool `at` that it may not make. Returns why.
    pub fn guard(
        &self,
        entry: &ChainEntry,
        at: usize,
        before: &PoolDecision,
        after: &mut PoolDecision,
    ) -> Option<InternedStr> {
        let (pool, baseline, nodes) = (
            &before.pool,
            &self.baselines[at],
            self.topology.node_machines.len(),
        );
        if !pool.outbound && baseline.is_empty() {
            return None;
        }
        let members_lost = |of: fn(&PoolDecision, usize) -> Vec<u32>| {
            let removed = without(&of(before, nodes), &of(after, nodes));
            // Only a member can be held. An outsider stays out, however many there are.
            without(&removed, &without(&removed, &pool.members))
        };
        let stopped = without(&members_lost(PoolDecision::serving_members), &pool.down);
        let mut cut_off = members_lost(PoolDecision::wanted_members);
        let node_machines = &self.topology.node_machines;
        cut_off.retain(|node| {
            !entry.allow.cut_egress
                && self
                    .egress
                    .is_given_by(pool, &node_machines[*node as usize])
        });
        let mut holds = Vec::new();
        if !stopped.is_empty() && !entry.allow.exclude_majority && self.is_majority_out(at, after) {
            let deed = "take a member out of a shared pool that more than half of the Ready nodes would then be out of";
            cut_off = without(&cut_off, &stopped);
            holds.push((
                stopped,
                forbidden(entry, deed, "excludeMajority", "exclude-majority"),
            ));
        }
        if !cut_off.is_empty() {
            let deed = "take a node out of a pool that gives it its way to the internet";
            let because = forbidden(entry, deed, "cutEgress", "cut-egress")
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
        holds.into_iter().next().map(|(_, because)| because.into())
    }

    /// All policies without the allowance count together, so that several cannot do what one may not.
    fn is_majority_out(&self, at: usize, decision: &PoolDecision) -> bool {
        let baseline = &self.baselines[at];
        let serving = decision.serving_members(self.topology.node_machines.len());
        let mut kept_out = without(baseline, &serving);
        kept_out.retain(|node| {
            !allowances_of(self.entries, &decision.verdict(*node).why).exclude_majority
        });
        2 * kept_out.len() > baseline.len()
    }
}
