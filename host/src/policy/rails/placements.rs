//! No placement that Azure would refuse, and no move that leaves a working Service without a backend.

use std::collections::{BTreeMap, BTreeSet};

use super::why_empty;
use crate::model::{
    InternedStr, POOLS, Placement, PoolChoice, PoolDecision, ResourceId, Service, Sku, Target,
    Topology, Why, names,
};

/// Refuses what a load balancer's SKU rules out. Azure's limits are counted by the planner, which knows which Services
/// can be made.
pub fn guard_placements(topology: &Topology, placements: &mut BTreeMap<InternedStr, Placement>) {
    for service in &topology.services {
        if let Some(placement) = placements.get_mut(&service.key)
            && let Placement::Placed(target, why) = placement
            && let Some(reason) = objection(topology, service, target)
        {
            *placement = Placement::Refused(Why {
                policy: why.policy.clone(),
                reason: reason.into(),
            });
        }
    }
}

fn objection(topology: &Topology, service: &Service, target: &Target) -> Option<String> {
    let (settings, name) = (&topology.snapshot.settings, &target.load_balancer);
    let id = topology.load_balancer_id(name, service.options.internal);
    let existing = topology.snapshot.azure.load_balancers.get(&id);
    let sku = existing.map_or(settings.sku, |found| found.document.sku());
    if sku == Sku::Basic && target.pool == PoolChoice::PerService {
        return Some(format!(
            "a per-Service pool lists addresses, which Basic load balancer {name} cannot; use a named pool"
        ));
    }
    let mut attached = topology.service_frontends(&service.prefix).iter();
    (sku != settings.sku && !attached.any(|at| *at.load_balancer.id() == id)).then(|| {
        format!("load balancer {name} is {sku}, but loadBalancerSku is {}; change that setting, or migrate the load balancer", settings.sku)
    })
}

/// A Service that works stays where it is if it is sent to a pool that will have no member. On one load balancer the
/// gate would hold the move too, but between two it must let the Service pause.
pub fn hold_moves_to_empty_pools(
    topology: &Topology,
    current: &[Option<Target>],
    default_policy: Option<&InternedStr>,
    placements: &mut BTreeMap<InternedStr, Placement>,
    decisions: &mut Vec<PoolDecision>,
) {
    let settings = &topology.snapshot.settings;
    let position = |decisions: &[PoolDecision], id: &ResourceId| {
        decisions.binary_search_by(|one| one.pool.id.cmp(id)).ok()
    };
    let is_moving = |service: &InternedStr, from: &ResourceId| {
        let target = placements.get(service).and_then(Placement::target);
        target.is_some_and(|target| {
            !target
                .load_balancer
                .eq_ignore_ascii_case(names::base_name(from.name()))
        })
    };
    let pools = decisions.iter().map(|decision| &decision.pool);
    let vacated = pools.filter(|pool| {
        pool.services
            .iter()
            .all(|service| is_moving(service, &pool.load_balancer))
    });
    let vacated: BTreeSet<ResourceId> = vacated.map(|pool| pool.id.clone()).collect();
    let mut any_held = false;
    for (service, current) in topology.services.iter().zip(current) {
        let (Some(current), Some(placement)) = (current, placements.get_mut(&service.key)) else {
            continue;
        };
        let Placement::Placed(target, why) = placement else {
            continue;
        };
        let keeps_load_balancer = target
            .load_balancer
            .eq_ignore_ascii_case(&current.load_balancer);
        let is_by_default = Some(&why.policy) == default_policy;
        if (keeps_load_balancer && (is_by_default || target.pool == current.pool))
            || (is_by_default && target.pool == PoolChoice::PerService)
        {
            continue;
        }
        let pool_of = |target: &Target, family| {
            let load_balancer =
                settings.load_balancer_id(&target.load_balancer, service.options.internal);
            let id = load_balancer.child(POOLS, &topology.pool_name(&target.pool, service, family));
            position(decisions, &id).map(|at| &decisions[at])
        };
        let problem = service.families().iter().find_map(|family| {
            let old = pool_of(current, *family).filter(|old| !old.pool.members.is_empty())?;
            let new = pool_of(target, *family)?;
            // A NIC can join the new load balancer only once every Service has left the old one.
            let is_held = |node: &u32| new.verdict(*node).held.is_some();
            if is_by_default
                && vacated.contains(&old.pool.id)
                && old.pool.members.iter().any(is_held)
            {
                return None;
            }
            let cause = why_empty(topology, new)?;
            Some(format!(
                "it stays where it is, since {} would have no member; {cause}",
                new.pool.id.describe()
            ))
        });
        if let Some(reason) = problem {
            *placement = Placement::Refused(Why {
                policy: why.policy.clone(),
                reason: reason.into(),
            });
            any_held = true;
        }
    }
    if any_held {
        let remaining = topology.pools(placements).into_iter();
        let remaining = remaining.filter_map(|pool| {
            position(decisions, &pool.id).map(|at| PoolDecision {
                pool,
                ..decisions[at].clone()
            })
        });
        *decisions = remaining.collect();
    }
}
