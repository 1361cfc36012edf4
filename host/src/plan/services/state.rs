//! Says of each served Service whether Azure matches it. Only what has been read counts as a match.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::{
    desired::{Desired, DesiredService},
    gate::Gate,
    notices::NO_BACKENDS,
    observe::{Bounds, MemberSet, World},
    step::Wait,
};
use crate::model::{Notice, Plan, Provisioning, ResourceId, Service, ServiceState};

/// To be called once every step has been judged, and before any change to a status marks its Service as unfinished.
pub fn record(gate: &Gate, desired: &Desired, plan: &mut Plan) {
    // Most Services share their pools with many others.
    let mut descriptions = FxHashMap::default();
    for service in &gate.world().topology.services {
        let is_blocked = matches!(
            plan.states.get(&service.key),
            Some(ServiceState::Blocked(_))
        );
        let finished = desired
            .service(&service.prefix)
            .filter(|_| !plan.unfinished.contains(&service.key));
        let state = match finished {
            Some(finished) => match check(gate, finished, plan) {
                Ok(()) => programmed(finished, &mut descriptions),
                Err(state) => state,
            },
            None if is_blocked => continue,
            None if !service.problems.is_empty() => {
                ServiceState::Invalid(service.problems.join("; "))
            }
            None if service.is_paused => ServiceState::Paused,
            None => continue,
        };
        plan.states.insert(service.key.clone(), state);
    }
}

/// Whether a Service that has no steps is served as it asks.
fn check(gate: &Gate, desired: &DesiredService, plan: &Plan) -> Result<(), ServiceState> {
    let (world, service) = (gate.world(), desired.service);
    if let Some(mistake) = &service.misspelt_restriction {
        return Err(ServiceState::Invalid(mistake.clone()));
    }
    check_resources(world, desired)?;
    for frontend in &desired.frontends {
        check_members(gate, service, &frontend.pool, plan)?;
    }
    Ok(())
}

fn programmed<'d>(
    desired: &'d DesiredService,
    descriptions: &mut FxHashMap<&'d ResourceId, String>,
) -> ServiceState {
    let pools = desired.frontends.iter().map(|frontend| &frontend.pool);
    let describe = |pool| {
        let known = descriptions.entry(pool);
        known.or_insert_with_key(|pool| pool.describe()).clone()
    };
    let pools = pools.map(describe).join(" and ");
    ServiceState::Programmed(format!("Azure matches it, and {pools} serves it"))
}

/// Having no steps does not prove a match if a resource is unread, or if it shows a write that Azure failed to apply.
fn check_resources(world: &World, desired: &DesiredService) -> Result<(), ServiceState> {
    let (azure, service) = (&world.snapshot.azure, desired.service);
    let has_security_rules =
        !service.access.unmanaged && (service.access.restricted || !service.options.internal);
    let group = world.settings.security_group.as_ref();
    let group = group.filter(|_| has_security_rules);
    if let Some((group, doubt)) = group.zip(world.traffic.security.doubt.as_ref()) {
        return Err(match doubt.failure(azure) {
            Some(cause) => ServiceState::Blocked(cause),
            None if world.lacks_security_group() => {
                ServiceState::Blocked(format!("{} does not exist", group.describe()))
            }
            None => ServiceState::Pending(Wait::Read(doubt.clone()).to_string()),
        });
    }
    let mut resources = group.into_iter().chain([&desired.load_balancer]);
    match resources.find(|id| azure.provisioning(id) == Some(Provisioning::Failed)) {
        Some(id) => Err(ServiceState::Pending(format!(
            "it waits for {} to leave its Failed state",
            id.describe()
        ))),
        None => Ok(()),
    }
}

fn check_members(
    gate: &Gate,
    service: &Service,
    id: &ResourceId,
    plan: &Plan,
) -> Result<(), ServiceState> {
    let (topology, traffic) = (gate.world().topology, &gate.world().traffic);
    let cluster = &topology.snapshot.cluster;
    let ready = service.has_local_traffic().then(|| {
        let unready = cluster.unready_endpoint_nodes(&service.key);
        let nodes = cluster.endpoint_nodes(&service.key).into_iter();
        let nodes = nodes.filter(|node| !unready.contains(node));
        Vec::from_iter(nodes.filter_map(|node| Some(topology.node_position(node)? as usize)))
    });
    let running = &traffic.running.possible;
    let has_server = |members: &MemberSet| match &ready {
        Some(nodes) => nodes
            .iter()
            .any(|node| members.contains(*node) && running.contains(*node)),
        None => !members.is_disjoint(running),
    };
    let members = traffic.pools.get(id).map(|pool| {
        let mut up = Bounds {
            sure: pool.members.sure.clone(),
            possible: pool.members.possible.clone(),
        };
        up.sure.difference_with(&pool.down.possible);
        up.possible.difference_with(&pool.down.sure);
        up
    });
    let members = members.as_ref();
    if members.is_some_and(|members| has_server(&members.sure)) {
        return Ok(());
    }
    let pool = id.describe();
    if ready.as_ref().is_some_and(Vec::is_empty) {
        return Err(ServiceState::NoMember(format!(
            "its traffic policy is Local and no node has a ready endpoint, so no member of {pool} can serve it"
        )));
    }
    let is_explained =
        |notice: &&Notice| notice.reason == NO_BACKENDS && notice.subject == service.subject();
    let first = Notice {
        subject: service.subject(),
        reason: NO_BACKENDS,
        message: String::new(),
    };
    if let Some(notice) = plan.notices.range(first..).next().filter(is_explained) {
        return Err(ServiceState::NoMember(notice.message.clone()));
    }
    if gate.is_filling(id) || members.is_some_and(|members| has_server(&members.possible)) {
        return Err(ServiceState::Pending(format!(
            "it waits for a member of {pool}"
        )));
    }
    Err(ServiceState::NoMember(match ready {
        Some(_) => format!(
            "its traffic policy is Local, and no running member of {pool} has a ready endpoint"
        ),
        None => format!("{pool} has no running member"),
    }))
}
