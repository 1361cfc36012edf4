//! Which private address an internal Service gets: the one it pins, else the one it has or had, else any.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{
    DesiredService, Findings, Readiness, claims::check_will_be_vacated, needs_fix,
    service::ChosenAddress, was_refused,
};
use crate::{
    model::{
        ArmJson, Document, Family, Frontend, FrontendAddress, ResourceId, names,
        service::{ANNOTATION_PREFIX, RequestedAddress},
    },
    plan::{
        fact::Doubt,
        services::{
            observe::{AddressKey, World},
            step::Wait,
        },
    },
};

pub fn choose(
    world: &World,
    desired: &DesiredService,
    family: Family,
    findings: &mut Findings,
) -> Result<ChosenAddress, Wait> {
    let service = desired.service;
    let chosen = |subnet: ResourceId, fixed: Option<IpAddr>| ChosenAddress {
        address: FrontendAddress::Private { subnet, fixed },
        ip: fixed,
        is_own: false,
        readiness: Readiness::Ready,
    };
    let Some(subnet) = world.settings.subnet(service.named_subnet()) else {
        return needs_fix(
            "an internal Service needs a subnet; set vnetName and subnetName in azure.json",
        );
    };
    let pinned = if let Some(RequestedAddress::Address(ip)) = service.pin(family) {
        Some(*ip)
    } else {
        None
    };
    let present = match pinned {
        Some(ip) => world
            .frontends
            .at(&AddressKey::Private(ip))
            .map(|usage| usage.frontend),
        None => own_frontend(world, desired, &subnet, family),
    };
    if let Some(Frontend {
        subnet: Some(subnet),
        private_address: fixed @ Some(_),
        ..
    }) = present
    {
        return Ok(chosen(subnet.clone(), *fixed));
    }

    let annotation = format!("{ANNOTATION_PREFIX}azure-load-balancer-internal-subnet");
    findings
        .reads
        .push(Doubt::recurring(&subnet, world.settings.refresh_interval));
    let Some(found) = world
        .document(&subnet, world.snapshot.cluster.arrival(&service.subject()))
        .known()?
    else {
        return needs_fix(format!(
            "{} does not exist; create it, or correct {annotation}",
            subnet.describe()
        ));
    };
    let ranges = ranges_of(found, family);
    let is_inside = |ip: &IpAddr| ranges.iter().any(|range| range.contains(ip));
    if ranges.is_empty() {
        return needs_fix(format!(
            "{} has no {family} range; add one, or name another subnet in {annotation}",
            subnet.describe()
        ));
    }
    if let Some(ip) = pinned.filter(|ip| !is_inside(ip)) {
        return needs_fix(format!(
            "{ip} is outside {}; pin an address in it, or name another subnet in {annotation}",
            subnet.describe()
        ));
    }
    let is_free = |ip: &IpAddr| {
        let usage = world.frontends.at(&AddressKey::Private(*ip));
        !service.options.additional_ips.contains(ip)
            && usage.is_none_or(|usage| check_will_be_vacated(world, service, usage).is_ok())
    };
    // Someone may have taken the former address meanwhile.
    let may_be_taken = was_refused(world, &desired.load_balancer, service);
    let former = service
        .ingress()
        .filter(is_inside)
        .find(is_free)
        .filter(|_| !may_be_taken);
    Ok(chosen(subnet, pinned.or(former)))
}

fn own_frontend<'a>(
    world: &World<'a>,
    desired: &DesiredService,
    subnet: &ResourceId,
    family: Family,
) -> Option<&'a Frontend> {
    let service = desired.service;
    let fitting = world
        .topology
        .service_frontends(&service.prefix)
        .iter()
        .filter(|used| {
            let frontend = used.frontend;
            // A new `subnetName` in azure.json does not ask for existing Services to move.
            let is_in_former_default = || {
                service.named_subnet().is_none()
                    && frontend
                        .name
                        .eq_ignore_ascii_case(&names::frontend(service, family))
            };
            *used.load_balancer.id() == desired.load_balancer
                && frontend.owner.as_ref() == Some(&service.prefix)
                && frontend.private_family == family
                && (frontend.subnet.as_ref() == Some(subnet) || is_in_former_default())
        });
    fitting
        .min_by_key(|used| used.rules.is_empty())
        .map(|used| used.frontend)
}

fn ranges_of(subnet: &Document, family: Family) -> Vec<IpNet> {
    let all = subnet
        .property("addressPrefixes")
        .items()
        .iter()
        .chain([subnet.property("addressPrefix")]);
    all.filter_map(|range| range.text().parse::<IpNet>().ok())
        .filter(|net| Family::of(net.addr()) == family)
        .collect()
}
