//! Which private address an internal Service gets: the one it pins, else the one it has or had, else any.

use std::net::IpAddr;

use ipnet::IpNet;
use jiff::Timestamp;

use super::{Address, Goal, claims::check_will_be_vacated};
use crate::{
    model::{
        ArmJson, Document, Family, Freshness, Frontend, Plan, Read, ResourceId, Service, names,
        service::{ANNOTATION_PREFIX, Pin},
    },
    plan::{
        knowledge::{Blocked, require},
        services::{Scene, index::AddressKey},
    },
};

pub fn address(
    scene: &Scene,
    plan: &mut Plan,
    goal: &Goal,
    family: Family,
) -> Result<Address, Blocked> {
    let service = goal.service;
    let subnet = scene
        .settings
        .subnet(service.named_subnet())
        .ok_or_else(|| {
            Blocked::By(
                "an internal Service needs a subnet; set vnetName and subnetName in azure.json"
                    .into(),
            )
        })?;
    let pinned = if let Some(Pin::Address(ip)) = service.pin(family) {
        Some(*ip)
    } else {
        None
    };
    let present = match pinned {
        Some(ip) => scene
            .index
            .seat_of(&AddressKey::Private(ip))
            .map(|seat| seat.frontend),
        None => own_frontend(scene, goal, &subnet, family),
    };
    if let Some(Frontend {
        subnet: Some(subnet),
        private_address: fixed @ Some(_),
        ..
    }) = present
    {
        return Ok(Address::Private {
            subnet: subnet.clone(),
            fixed: *fixed,
        });
    }

    let ranges = ranges_of(read_subnet(scene, plan, service, &subnet)?, family);
    let is_inside = |ip: &IpAddr| ranges.iter().any(|range| range.contains(ip));
    let fix =
        format!("name another subnet in {ANNOTATION_PREFIX}azure-load-balancer-internal-subnet");
    if ranges.is_empty() {
        return Err(Blocked::By(format!(
            "{} has no {family} range; add one, or {fix}",
            subnet.describe()
        )));
    }
    if let Some(ip) = pinned.filter(|ip| !is_inside(ip)) {
        return Err(Blocked::By(format!(
            "{ip} is outside {}; pin an address in it, or {fix}",
            subnet.describe()
        )));
    }
    let is_free = |ip: &IpAddr| {
        let seat = scene.index.seat_of(&AddressKey::Private(*ip));
        !service.options.additional_ips.contains(ip)
            && seat.is_none_or(|seat| check_will_be_vacated(scene, service, seat).is_ok())
    };
    // Someone may have taken the former address meanwhile.
    let refused = scene
        .snapshot
        .activity
        .was_refused(&goal.load_balancer, &service.subject());
    let former = service
        .ingress()
        .filter(is_inside)
        .find(is_free)
        .filter(|_| !refused);
    Ok(Address::Private {
        subnet,
        fixed: pinned.or(former),
    })
}

fn own_frontend<'a>(
    scene: &Scene<'a>,
    goal: &Goal,
    subnet: &ResourceId,
    family: Family,
) -> Option<&'a Frontend> {
    let service = goal.service;
    let here = scene.topology.attachments(&service.prefix).iter();
    let here = here.filter(|at| *at.load_balancer.id() == goal.load_balancer);
    let fitting = here.filter(|at| {
        let frontend = at.frontend;
        // A new `subnetName` in azure.json does not ask for existing Services to move.
        let in_former_default = || {
            service.named_subnet().is_none()
                && frontend
                    .name
                    .eq_ignore_ascii_case(&names::frontend(service, family))
        };
        frontend.owner.as_ref() == Some(&service.prefix)
            && frontend.private_family == family
            && (frontend.subnet.as_ref() == Some(subnet) || in_former_default())
    });
    fitting
        .min_by_key(|at| at.rules.is_empty())
        .map(|at| at.frontend)
}

fn read_subnet<'a>(
    scene: &Scene<'a>,
    plan: &mut Plan,
    service: &Service,
    id: &ResourceId,
) -> Result<&'a Document, Blocked> {
    let azure = &scene.snapshot.azure;
    let found = azure.documents.get(id);
    let after = if found.is_some() {
        Timestamp::MIN
    } else {
        scene.snapshot.cluster.arrival(&service.subject())
    };
    plan.wants.add(
        Read::Get(id.clone()),
        Freshness::every(scene.settings.refresh_interval),
    );
    require(azure, plan, Read::Get(id.clone()), after)?;
    found.map(AsRef::as_ref).ok_or_else(|| {
        Blocked::By(format!(
            "{} does not exist; create it, or correct {ANNOTATION_PREFIX}azure-load-balancer-internal-subnet",
            id.describe()
        ))
    })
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
