//! A pool's members, and every Node grouped by why it is in or out.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use itertools::Itertools;
use serde::Serialize;

use super::{Explainable, RelatedObjects, node::MemberState, not_found};
use crate::{
    cli::{
        page::{Page, count, some_of},
        pools::{Overview, overviews},
    },
    model::{Decision, InternedStr, PoolDecision, Subject, Topology},
};

const NAMES_PER_LINE: usize = 6;

#[derive(Serialize)]
pub struct PoolFacts {
    #[serde(flatten)]
    pub overview: Overview,
    verdicts: Vec<NodeGroup>,
}

#[derive(Serialize)]
struct NodeGroup {
    #[serde(flatten)]
    cause: Cause,
    nodes: Vec<InternedStr>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
struct Cause {
    #[serde(flatten)]
    outcome: MemberState,
    policy: InternedStr,
    reason: InternedStr,
    /// Why a guard rail overrides the policy.
    held: Option<InternedStr>,
}

impl PoolFacts {
    /// The load balancer may be left out of the name where only one has such a pool.
    pub fn find(topology: &Topology, decision: &Decision, name: &str) -> Result<Self> {
        let is_meant = |pool: &Overview| {
            pool.name.eq_ignore_ascii_case(name) || pool.id.name().eq_ignore_ascii_case(name)
        };
        let (mut meant, others): (Vec<_>, Vec<_>) = overviews(topology, decision)
            .into_iter()
            .partition(is_meant);
        if meant.len() > 1 {
            let names: Vec<_> = meant.iter().map(|pool| &pool.name).collect();
            bail!("{name} may be any of {}; name one", some_of(&names));
        }
        let Some(overview) = meant.pop() else {
            let known = others.iter().map(|pool| pool.name.as_str());
            return Err(not_found("pool", name, known));
        };
        let decided = decision.pools.get(&overview.id);
        Ok(Self {
            verdicts: decided.map_or_else(Vec::new, |decided| groups(topology, decided)),
            overview,
        })
    }
}

fn groups(topology: &Topology, decided: &PoolDecision) -> Vec<NodeGroup> {
    let outcome_of = MemberState::in_pool(topology, decided);
    let mut groups = BTreeMap::<Cause, Vec<InternedStr>>::new();
    for (node_machine, position) in topology.node_machines.iter().zip(0..) {
        let verdict = decided.verdict(position);
        let cause = Cause {
            outcome: outcome_of(position),
            policy: verdict.why.policy.clone(),
            reason: verdict.why.reason.clone(),
            held: verdict.held.clone(),
        };
        let nodes = groups.entry(cause).or_default();
        nodes.push(node_machine.node.name().clone());
    }
    let members_first = groups.into_iter().rev();
    members_first
        .map(|(cause, nodes)| NodeGroup { cause, nodes })
        .collect()
}

impl Explainable for PoolFacts {
    fn related(&self) -> RelatedObjects {
        let pool = &self.overview;
        let services = pool.services.iter().cloned().map(Subject::Service);
        let moving = pool.joins.iter().chain(&pool.leaves).cloned();
        RelatedObjects {
            subjects: services.chain(moving.map(Subject::Node)).collect(),
            resources: [pool.id.lock()].into(),
        }
    }

    fn show(&self, page: &mut Page) {
        self.overview.show(page);
        for NodeGroup { cause, nodes } in &self.verdicts {
            page.heading(count(nodes.len(), "node"));
            page.field("outcome", cause.outcome.describe());
            page.field(&format!("policy {}", cause.policy), &cause.reason);
            if let Some(why) = &cause.held {
                page.field("guard rail", why);
            }
            for (row, names) in nodes.chunks(NAMES_PER_LINE).enumerate() {
                page.field(if row == 0 { "nodes" } else { "" }, names.iter().join(" "));
            }
        }
        page.list("Members that are not Nodes", &self.overview.other_members);
    }
}
