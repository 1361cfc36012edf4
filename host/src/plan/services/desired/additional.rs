//! Which of the addresses in `azure-additional-public-ips` a Service may have. The Service's security rules apply to
//! them, so an address that is anyone else's is refused: it would change who can reach that owner.

use std::net::IpAddr;

use super::{Findings, INVALID_ANNOTATION, ports_of};
use crate::{
    model::{Service, is_private, service::ANNOTATION_PREFIX},
    plan::services::observe::World,
};

pub fn accepted(world: &World, service: &Service, findings: &mut Findings) -> Vec<IpAddr> {
    let mut accepted = Vec::new();
    let mut refused = Vec::new();
    for address in &service.options.additional_ips {
        let is_published = || service.ingress().any(|published| published == *address);
        let is_own = world.destinations.users(*address).contains(&service.prefix);
        let objection = match other_user(world, service, *address) {
            _ if is_own => None,
            Some(user) => Some(user),
            None if is_private(*address) || address.is_unspecified() => {
                Some("it is not a public address".into())
            }
            // Until the security group is read, nothing shows whether another cluster uses the address.
            None if world.traffic.security.doubt.is_some() && !is_published() => continue,
            None => None,
        };
        match objection {
            Some(objection) => refused.push((address, objection)),
            None => accepted.push(*address),
        }
    }
    if let Some((address, objection)) = refused.first() {
        let others = if refused.len() > 1 {
            format!(", with {} more", refused.len() - 1)
        } else {
            String::new()
        };
        let message = format!(
            "annotation {ANNOTATION_PREFIX}azure-additional-public-ips has {address}, which is skipped{others}, because \
             {objection}; remove it"
        );
        findings.warn(service.subject(), INVALID_ANNOTATION, message);
    }
    accepted
}

/// Who else would be affected by this Service's security rules on the address.
pub fn other_user(world: &World, service: &Service, address: IpAddr) -> Option<String> {
    let destinations = &world.destinations;
    let owners = destinations.users(address);
    if owners.contains(&service.prefix) {
        return None;
    }
    if let Some(owner) = owners.first() {
        return Some(format!(
            "it is the address of {}",
            world.owners.subject(owner)
        ));
    }
    if world.is_node_address(address) {
        return Some("it is a node's address".into());
    }
    let publishers = destinations.publishers(address);
    let has_rules = !world.traffic.security.at(address).possible.is_empty();
    if destinations.is_foreign(address) || (publishers.is_empty() && has_rules) {
        return Some("another cluster or load balancer uses it".into());
    }
    let rank = |service: &Service| {
        (
            !publishers.contains(&service.prefix),
            service.metadata.creation_timestamp,
            service.key.clone(),
        )
    };
    let clashes = |other: &Service| {
        let ports = |service: &Service| ports_of(service, !service.options.floating_ip);
        service.access.deny_rest
            || other.access.deny_rest
            || !ports(service).is_disjoint(&ports(other))
    };
    let mut others = publishers
        .iter()
        .filter_map(|prefix| world.owners.of(Some(prefix)).service());
    let earlier = others.find(|other| rank(other) < rank(service) && clashes(other))?;
    Some(format!(
        "Service {} has it too, with the same port or a deny rule",
        earlier.key
    ))
}
