//! Which Services a policy may close: by its verdict, or by leaving them no member.

use std::collections::BTreeMap;

use super::{allowances_of, forbidden, names_pool};
use crate::{
    model::{InternedStr, Membership, Placement, Pool, PoolDecision, Target, Topology, Why},
    plan::{Servers, endpoints, running_nodes},
    policy::{Allowance, ChainEntry},
};

/// Turns an entry's closures into refusals if most Services would be closed. Returns how many, and why.
///
/// Only Services that have an address count. A closed one keeps its own, so closures cannot creep past the limit.
pub fn guard_closures(
    entries: &[ChainEntry],
    entry: &ChainEntry,
    current: &[Option<Target>],
    proposed: &[Option<Placement>],
    answer: &mut BTreeMap<usize, Placement>,
) -> Option<(usize, InternedStr)> {
    let counts = |at: usize, placement: &Placement| {
        current[at].is_some()
            && placement.is_closed()
            && !allowances_of(entries, placement.why()).close_majority
    };
    let own: Vec<_> = answer
        .iter_mut()
        .filter(|(at, placement)| counts(**at, placement))
        .collect();
    let earlier = proposed
        .iter()
        .enumerate()
        .filter(|(at, placement)| placement.as_ref().is_some_and(|one| counts(*at, one)));
    let (held, all) = (own.len(), current.iter().flatten().count());
    let closed = held + earlier.count();
    // One Service is never a mass closure, even if it is the only one.
    if held == 0 || closed == 1 || 2 * closed <= all {
        return None;
    }
    let action = "close more than half of the Services";
    let because = forbidden(entry, action, Allowance::CloseMajority);
    for (_, placement) in own {
        let reason = format!(
            "{}. It is only refused, since {because}",
            placement.why().reason
        );
        *placement = Placement::Refused(Why {
            policy: entry.name.clone(),
            reason: reason.into(),
        });
    }
    Some((held, because.into()))
}

/// Closes the Services that a policy with `emptyPool` leaves no member for. Their rules go, so that the planner's gate
/// lets the last members leave.
pub fn close_unserved(
    topology: &Topology,
    entries: &[ChainEntry],
    placements: &BTreeMap<InternedStr, Placement>,
    decisions: &[PoolDecision],
) -> BTreeMap<InternedStr, Placement> {
    let mut closed = BTreeMap::new();
    if !entries.iter().any(|entry| entry.allow.empty_pool) {
        return closed;
    }
    let running = running_nodes(topology);
    for decision in decisions {
        let members = decision.wanted_members(topology.node_machines.len());
        let emptied_by = |servers: Servers| {
            let serves = |node: &u32| servers.possibly_include(*node as usize);
            if members.iter().any(serves) {
                return None;
            }
            // Members come first, because the reason why one of them leaves explains the closure best.
            let nodes = decision.pool.members.iter().copied();
            let nodes = nodes
                .chain(0..topology.node_machines.len() as u32)
                .filter(serves);
            nodes.map(|node| decision.verdict(node)).find(|verdict| {
                verdict.membership == Membership::Leave
                    && allowances_of(entries, &verdict.why).empty_pool
            })
        };
        let services = decision.pool.services.iter();
        for key in services.filter(|key| stays_in(&placements[*key], &decision.pool)) {
            let endpoints = endpoints(topology, &topology.snapshot.cluster.services[key]);
            let Some(verdict) =
                Servers::needed(&running, endpoints.as_deref()).find_map(emptied_by)
            else {
                continue;
            };
            let reason = format!(
                "no node that could serve it may be in {}: {}",
                decision.pool.id.describe(),
                verdict.why.reason
            );
            let why = Why {
                policy: verdict.why.policy.clone(),
                reason: reason.into(),
            };
            closed.insert(key.clone(), Placement::Closed(why));
        }
    }
    closed
}

/// Whether one of the pool's Services is to go on using it.
fn stays_in(placement: &Placement, pool: &Pool) -> bool {
    match placement {
        Placement::Placed(target, _) => names_pool(target, pool),
        Placement::Refused(_) => true,
        Placement::Closed(_) => false,
    }
}
