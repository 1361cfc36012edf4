//! The admin states that the policies ask for. One that someone else has set is left alone.

use rustc_hash::FxHashMap;

use super::DesiredPool;
use crate::{
    model::{
        AdminState, AdminStateChoice, Decision, LoadBalancer, PoolMember, ResourceId, RuleKind,
        Sku, Topology, lower,
    },
    plan::services::observe::{MemberSet, World},
};

/// A member that is to be down, or that the controller has set down and that is to serve again.
pub struct DesiredAdminState {
    pub node: usize,
    pub member: PoolMember,
    pub is_down: bool,
    pub is_to_be_down: bool,
}

/// Per pool, the Nodes that are to take traffic.
pub(super) fn serving(
    topology: &Topology,
    decision: &Decision,
) -> FxHashMap<ResourceId, MemberSet> {
    let mut serving = FxHashMap::default();
    for (id, decided) in &decision.pools {
        let nodes = decided
            .serving_members(topology.node_machines.len())
            .into_iter();
        serving.insert(id.clone(), nodes.map(|node| node as usize).collect());
    }
    serving
}

pub(super) fn resolve(world: &World, load_balancer: &LoadBalancer, pool: &mut DesiredPool) {
    if pool.decided.down_members().next().is_some() {
        pool.no_admin_state = obstacle(load_balancer, pool);
    }
    pool.admin_states = wanted(world, pool);
    let mut wanted = pool.admin_states.iter();
    pool.awaits_records =
        wanted.any(|one| world.drains.record(one.node, &pool.listed.id).is_none());
}

/// Why Azure offers no admin state in this pool, if so.
fn obstacle(load_balancer: &LoadBalancer, pool: &DesiredPool) -> Option<&'static str> {
    let name = lower(pool.listed.id.name());
    // A NAT rule that names no pool is attached to a NIC, which may be any member's.
    let mut nat_rules = (load_balancer.rules.iter()).filter(|rule| rule.kind == RuleKind::Nat);
    if pool.decided.pool.sku == Sku::Basic {
        Some("a Basic load balancer has no admin state")
    } else if pool.listed.is_synchronised {
        Some("its syncMode is Automatic, so its members cannot be edited")
    } else if nat_rules.any(|rule| rule.pools.is_empty() || rule.pools.contains(&name)) {
        Some("Azure supports no admin state beside inbound NAT rules")
    } else {
        None
    }
}

fn wanted(world: &World, pool: &DesiredPool) -> Vec<DesiredAdminState> {
    let (decided, listed) = (pool.decided, pool.listed);
    let to_go_down = decided
        .down_members()
        .filter(|_| pool.no_admin_state.is_none());
    let mut nodes: Vec<u32> = to_go_down
        .chain(decided.pool.down.iter().copied())
        .collect();
    nodes.sort_unstable();
    nodes.dedup();
    let mut wanted = Vec::new();
    for node in nodes {
        let choice = decided.verdict(node).admin_state;
        let node = node as usize;
        let Some(member) =
            listed.member_for(&world.topology.node_machines[node], decided.pool.family)
        else {
            continue;
        };
        let is_down = match listed.admin_states.get(&member) {
            None => false,
            Some(AdminState::Down) if world.drains.record(node, &listed.id).is_some() => true,
            Some(_) => continue,
        };
        if choice != AdminStateChoice::Keep {
            wanted.push(DesiredAdminState {
                node,
                member,
                is_down,
                is_to_be_down: choice == AdminStateChoice::Down,
            });
        }
    }
    wanted
}
