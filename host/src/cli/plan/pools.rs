//! Each pool's members now, and when the plan's steps are done.

use serde::Serialize;

use crate::{
    model::{InternedStr, PoolDecision, ResourceId, Topology},
    plan::forecast::Members,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolSummary {
    pub name: String,
    pub id: ResourceId,
    pub services: Vec<InternedStr>,
    pub created: bool,
    pub removed: bool,
    pub members_now: usize,
    pub members_after: usize,
    pub joins: Vec<InternedStr>,
    pub leaves: Vec<InternedStr>,
    pub held: Vec<InternedStr>,
    /// The members whose admin state is Down.
    pub down_now: Vec<InternedStr>,
    pub down_after: Vec<InternedStr>,
}

impl PoolSummary {
    /// `after` is `None` if the pool will not exist.
    pub fn new(topology: &Topology, decided: &PoolDecision, after: Option<&Members>) -> Self {
        let pool = &decided.pool;
        let name = |node: &u32| topology.node_machines[*node as usize].node.name().clone();
        let only_in = |these: &[InternedStr], those: &[InternedStr]| {
            let others = these
                .iter()
                .filter(|node| those.binary_search(node).is_err());
            others.cloned().collect()
        };
        let (will_exist, none) = (after.is_some(), Members::default());
        let Members { all: after, down } = after.unwrap_or(&none);
        let now: Vec<InternedStr> = pool.members.iter().map(name).collect();
        // In a frozen pool every node of the cluster is held. Only members and listed nodes are named, so that the
        // report does not grow with nodes times pools.
        let listed = decided.listed.iter().map(|(node, _)| node);
        let mut held: Vec<&u32> = listed.chain(&pool.members).collect();
        held.retain(|node| decided.verdict(**node).held.is_some());
        held.sort_unstable();
        held.dedup();
        Self {
            name: pool.id.short_name(),
            id: pool.id.clone(),
            services: pool.services.clone(),
            created: will_exist && !pool.exists,
            removed: pool.exists && !will_exist,
            members_now: now.len(),
            members_after: after.len(),
            joins: only_in(after, &now),
            leaves: only_in(&now, after),
            held: held.into_iter().map(name).collect(),
            down_now: pool.down.iter().map(name).collect(),
            down_after: down.clone(),
        }
    }
}
