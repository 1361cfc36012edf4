//! Unless an admin allows it, no policy but the default cuts a node's egress or takes a shared pool below half.

use super::{allowances_of, forbidden};
use crate::{
    model::{PoolChoice, PoolDecision, Text, Topology},
    policy::{
        Link,
        verdicts::{hold, name_nodes, without},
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

    /// Holds those of a link's removals from pool `at` that it may not make. Returns why.
    pub fn guard(
        &self,
        link: &Link,
        at: usize,
        before: &PoolDecision,
        after: &mut PoolDecision,
    ) -> Option<Text> {
        let (pool, baseline, nodes) =
            (&before.pool, &self.baselines[at], self.topology.hosts.len());
        if !pool.outbound && baseline.is_empty() {
            return None;
        }
        let wanted = after.wanted_members(nodes);
        let removed = without(&before.wanted_members(nodes), &wanted);
        // Only a member can be held. An outsider stays out, however many there are.
        let members = without(&removed, &without(&removed, &pool.members));
        if members.is_empty() {
            return None;
        }
        // All policies without the allowance count together, so that several cannot do what one may not.
        let mut kept_out = without(baseline, &wanted);
        kept_out
            .retain(|node| !allowances_of(self.links, &after.verdict(*node).why).exclude_majority);

        let because = if !link.allow.exclude_majority && 2 * kept_out.len() > baseline.len() {
            let deed = "take a member out of a shared pool that more than half of the Ready nodes would then be out of";
            forbidden(link, deed, "excludeMajority", "exclude-majority")
        } else if pool.outbound && !link.allow.cut_egress {
            let deed = "take a node out of a pool that gives it its way to the internet";
            forbidden(link, deed, "cutEgress", "cut-egress")
        } else {
            return None;
        };
        hold(after, &members, &because);
        let (names, pool) = (name_nodes(self.topology, &members), pool.id.describe());
        after.warnings.push(format!(
            "the removal of {names} from {pool} is held: {because}"
        ));
        Some(because.into())
    }
}
