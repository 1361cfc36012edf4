//! A restriction whose key is misspelt has no effect, so its Service gains no access until the key is corrected.

use super::needs_fix;
use crate::{
    model::{INTERNET, SecurityFilter, Service},
    plan::services::{observe::World, step::Wait},
};

/// Succeeds for a Service that already works with the mistake, which is served as usual.
pub(super) fn check(world: &World, service: &Service) -> Result<(), Wait> {
    let Some(mistake) = &service.misspelt_restriction else {
        return Ok(());
    };
    if service.ingress().next().is_none() {
        return needs_fix(format!(
            "it is not published, since it may be meant to be restricted: {mistake}"
        ));
    }
    if turns_public(world, service) || loses_security_rule(world, service) {
        return needs_fix(format!(
            "it keeps the restriction that it has, and is not changed: {mistake}"
        ));
    }
    Ok(())
}

fn turns_public(world: &World, service: &Service) -> bool {
    let service_frontends = world.topology.service_frontends(&service.prefix);
    !service.options.internal
        && !service_frontends.is_empty()
        && service_frontends
            .iter()
            .all(|used| used.load_balancer.is_internal())
}

/// Whether the Service has a deny rule, or an allow rule for named sources, that its manifest no longer asks for. The
/// manifest cannot cause such a rule to be added, so this never stops a change halfway.
fn loses_security_rule(world: &World, service: &Service) -> bool {
    let (traffic, access) = (&world.traffic, &service.access);
    let is_lost = |filter: &SecurityFilter| match filter.allow {
        true => !access.restricted && !filter.sources.includes_tag(INTERNET),
        false => !access.deny_rest,
    };
    for flow in world.flows_of(&service.prefix) {
        for address in traffic.destinations_of(flow) {
            let mut filters = traffic.security.at(address).planned.iter();
            if filters.any(|filter| flow.is_covered_by(filter) && is_lost(filter)) {
                return true;
            }
        }
    }
    false
}
