//! Guard rails. They are in the host because a policy may be wrong. They only hold: none admits a node that a
//! policy keeps out.

mod closures;
mod joins;
mod placements;
mod removals;

use std::collections::BTreeMap;

pub use self::{
    closures::{close_unserved, guard_closures},
    placements::{guard_placements, hold_moves_to_empty_pools},
    removals::Removals,
};
use super::{
    Allowance, Allowances, ChainEntry, Scope,
    node_set::NodeSet,
    program::DEFAULT,
    verdicts::{hold, keep, name_nodes, unchanged},
};
use crate::{
    model::{
        InternedStr, Placement, Pool, PoolChoice, PoolDecision, PoolType, Target, Topology, Why,
        names,
    },
    plan::{Servers, endpoints, running_nodes},
};

/// The allowances of the policy that gave a verdict.
fn allowances_of(entries: &[ChainEntry], why: &Why) -> Allowances {
    let entry = entries.iter().find(|entry| entry.name == why.policy);
    entry.map(|entry| entry.allow).unwrap_or_default()
}

/// Whether the target has the pool's kind and name, and its load balancer's name without `-internal`.
pub fn names_pool(target: &Target, pool: &Pool) -> bool {
    let load_balancer = names::base_name(pool.load_balancer.name());
    target.pool == pool.choice && target.load_balancer.eq_ignore_ascii_case(load_balancer)
}

/// Why a rail holds what a policy asks, and the allowance that would lift it.
fn forbidden(entry: &ChainEntry, action: &str, allowance: Allowance) -> String {
    let (name, key, flag) = (&entry.name, allowance.key(), allowance.flag());
    format!(
        "policy {name} may not {action}; to permit it, allow {key} in its PoolPolicy or pass --policy-allow {name}={flag}"
    )
}

/// Holds the joins that Azure would refuse, then the leaves that the planner's gate would not let through.
pub fn guard_members(
    topology: &Topology,
    entries: &[ChainEntry],
    mut decisions: Vec<PoolDecision>,
) -> Vec<PoolDecision> {
    let mut joins = joins::Joins::new(topology);
    let mut running = None;
    for decision in &mut decisions {
        let members = NodeSet::of(&decision.pool.members);
        let down = NodeSet::of(&decision.pool.down);
        let wanted = NodeSet::of(&decision.wanted_members(topology.node_machines.len()));
        joins.guard(decision, &wanted.without(&members).to_vec());
        // A member that is set down stops serving just as one that leaves does.
        let serving = NodeSet::of(&decision.serving_members(topology.node_machines.len()));
        let mut leavers = members.without(&down).without(&serving).to_vec();
        leavers.retain(|node| !allowances_of(entries, &decision.verdict(*node).why).empty_pool);
        if leavers.is_empty() {
            continue;
        }
        let running = running.get_or_insert_with(|| running_nodes(topology));
        let members_after = NodeSet::of(&decision.members_after(&topology.node_machines));
        let successors = members_after.without(&down).intersection(&serving);
        hold_last_members(
            topology,
            decision,
            &leavers,
            &successors,
            Servers::needed(running, None),
            None,
        );
        for key in decision.pool.services.clone() {
            let endpoints = endpoints(topology, &topology.snapshot.cluster.services[&key]);
            let with_endpoints = Servers::needed(running, endpoints.as_deref()).skip(1);
            hold_last_members(
                topology,
                decision,
                &leavers,
                &successors,
                with_endpoints,
                Some(&key),
            );
        }
    }
    decisions
}

/// Holds the leavers without which a Service would have no server. The planner's gate would hold them too, but only a
/// hold in the verdicts shows in policies' reports and test cases.
fn hold_last_members<'s>(
    topology: &Topology,
    decision: &mut PoolDecision,
    leavers: &[u32],
    successors: &NodeSet,
    needed: impl Iterator<Item = Servers<'s>>,
    local_service: Option<&InternedStr>,
) {
    for servers in needed {
        let pool = &decision.pool;
        let is_successor = |node: usize| successors.contains(node as u32);
        // One write swaps the addresses of an IP-based pool.
        let is_in_place = |node: usize| {
            pool.pool_type == PoolType::Ip || pool.members.binary_search(&(node as u32)).is_ok()
        };
        let is_last = |node: &u32| {
            servers.possibly_include(*node as usize) && decision.verdict(*node).held.is_none()
        };
        let last: Vec<u32> = leavers.iter().copied().filter(is_last).collect();
        if last.is_empty()
            || servers.surely_include_any(|node| is_successor(node) && is_in_place(node))
        {
            continue;
        }
        let because = match (servers.surely_include_any(is_successor), local_service) {
            (true, None) => "the pool would be empty until another node has joined".into(),
            (_, Some(service)) => {
                format!("no other member has an endpoint of Service {service}; move its pods first")
            }
            (false, None) => {
                let Why { policy, reason } = &decision.verdict(last[0]).why;
                decision.warnings.push(format!(
                    "{} would be emptied of running members, so it keeps {} until another node can join. Policy {policy} says: {reason}",
                    pool.id.describe(),
                    name_nodes(topology, &last),
                ));
                "a pool that serves a Service is never emptied without the allowance emptyPool; admit another node first".into()
            }
        };
        hold(decision, &last, &because);
    }
}

/// Why the pool will have no member, if so.
fn why_empty(topology: &Topology, decision: &PoolDecision) -> Option<String> {
    // Members are never all taken out while a Service is open.
    if !decision.pool.members.is_empty() {
        return None;
    }
    let wanted = decision.wanted_members(topology.node_machines.len());
    let can_join = |at: &u32| {
        decision.pool.pool_type == PoolType::Ip
            || topology.node_machines[*at as usize].machine.is_some()
    };
    if wanted.iter().any(can_join) {
        return None;
    }
    let example = example_outsider(decision, topology.node_machines.len());
    let node = topology.node_machines.get(example as usize);
    let (node, verdict) = (
        node.map(|found| found.node.name()),
        decision.verdict(example),
    );
    Some(match (node, &verdict.held) {
        (None, _) => "the cluster has no nodes".into(),
        (Some(node), Some(held)) => format!("node {node}, for one, cannot join: {held}"),
        _ if !wanted.is_empty() => format!(
            "no Azure machine was found for {}",
            name_nodes(topology, &wanted)
        ),
        (Some(node), None) => {
            format!(
                "policy {} says of node {node}, for one: {}",
                verdict.why.policy, verdict.why.reason
            )
        }
    })
}

/// The node whose verdict best explains an empty pool. A held join says most. The default policy keeps a few nodes out
/// of every pool, so its verdicts say least.
fn example_outsider(decision: &PoolDecision, node_count: usize) -> u32 {
    let mut candidates = Vec::from_iter(decision.listed.iter().map(|(node, _)| *node));
    let listed = NodeSet::of(&candidates);
    candidates.extend((0..node_count as u32).find(|node| !listed.contains(*node)));
    let rank = |node: &u32| {
        let verdict = decision.verdict(*node);
        (
            verdict.held.is_none(),
            verdict.why.policy.as_str() == DEFAULT,
            *node,
        )
    };
    candidates.into_iter().min_by_key(rank).unwrap_or(0)
}

/// Nothing joins a named pool that all its Services are leaving: the policy that narrowed it may be gone.
pub fn keep_abandoned_pools_unchanged(
    placements: &BTreeMap<InternedStr, Placement>,
    decisions: &mut [PoolDecision],
) {
    for decision in decisions
        .iter_mut()
        .filter(|decision| matches!(decision.pool.choice, PoolChoice::Named(_)))
    {
        let pool = &decision.pool;
        let leaves = |service: &InternedStr| {
            placements
                .get(service)
                .and_then(Placement::target)
                .is_some_and(|to| !matches!(to.pool, PoolChoice::Named(_)))
        };
        if !pool.members.is_empty() && pool.services.iter().all(leaves) {
            let why = Why {
                policy: decision.rest.why.policy.clone(),
                reason: "the pool's Services are leaving it".into(),
            };
            *decision = unchanged(pool.clone(), &keep(why, None));
        }
    }
}

pub fn warn_of_empty_pools(topology: &Topology, decisions: &mut [PoolDecision]) {
    for decision in decisions
        .iter_mut()
        .filter(|decision| !may_have_unread_members(topology, &decision.pool))
    {
        if let Some(cause) = why_empty(topology, decision) {
            decision.warnings.push(format!(
                "{} has no member, so no traffic is served; {cause}",
                decision.pool.id.describe()
            ));
        }
    }
}

/// Azure lists a member that has not been read, and it could be the machine of a Node.
fn may_have_unread_members(topology: &Topology, pool: &Pool) -> bool {
    let azure = &topology.snapshot.azure;
    let listed = || {
        azure
            .load_balancers
            .get(&pool.load_balancer)?
            .pool(pool.id.name())
    };
    pool.members.is_empty()
        && listed().is_some_and(|listed| {
            listed
                .nic_members
                .iter()
                .any(|id| !azure.profiles.contains_key(id))
        })
        && topology
            .node_machines
            .iter()
            .any(|node_machine| node_machine.profile.is_none())
}

/// Refuses the Services of a policy that has failed in `place`. It might have refused or closed any of them, so none
/// may gain anything.
pub fn refuse_governed(
    topology: &Topology,
    scope: &Scope,
    proposed: &mut [Option<Placement>],
    why: &Why,
) {
    let all = topology.services.iter().zip(proposed);
    for (_, placement) in all.filter(|(service, _)| scope.has_service(service)) {
        placement.take_if(|placement| !placement.is_closed());
        placement.get_or_insert_with(|| Placement::Refused(why.clone()));
    }
}

/// After a policy has failed: none of its Services moves or opens again, and no member of its pools changes.
pub fn freeze(
    topology: &Topology,
    scope: &Scope,
    current: &[Option<Target>],
    placements: &mut BTreeMap<InternedStr, Placement>,
    decisions: Vec<PoolDecision>,
    why: &Why,
) -> Vec<PoolDecision> {
    let all = topology.services.iter().zip(current);
    for (service, current) in all.filter(|(service, _)| scope.has_service(service)) {
        let (Some(placement @ Placement::Placed(..)), Some(current)) =
            (placements.get_mut(&service.key), current)
        else {
            continue;
        };
        let mut service_frontends = topology.service_frontends(&service.prefix).iter();
        if service_frontends.all(|at| at.rules.is_empty()) {
            *placement = Placement::Refused(why.clone());
        } else if placement.target() != Some(current) {
            *placement = Placement::Placed(current.clone(), why.clone());
        }
    }
    let frozen = keep(why.clone(), Some(why.reason.clone()));
    let mut decided: BTreeMap<_, _> = decisions
        .into_iter()
        .map(|one| (one.pool.id.clone(), one))
        .collect();
    let decisions = topology.pools(placements).into_iter().map(|pool| {
        if let Some(decided) = decided.remove(&pool.id).filter(|_| !scope.has_pool(&pool)) {
            return PoolDecision { pool, ..decided };
        }
        let warnings = vec![format!(
            "the members of {} are frozen, because {}",
            pool.id.describe(),
            why.reason
        )];
        PoolDecision {
            warnings,
            ..unchanged(pool, &frozen)
        }
    });
    decisions.collect()
}
