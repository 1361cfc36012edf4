//! Which public IP a Service gets. One that was made for it is never replaced unless its manifest names another.

use jiff::Timestamp;

use super::{DesiredService, Findings, Readiness, needs_fix, service::ChosenAddress};
use crate::{
    model::{
        ArmJson, Collection, Document, Family, FrontendAddress, Provisioning, Read, ResourceId,
        Service,
        service::{ANNOTATION_PREFIX, RequestedAddress},
    },
    plan::{
        fact::answered,
        knowledge::running_operation,
        services::{observe::World, step::Wait},
    },
};

pub fn choose(
    world: &World,
    desired: &DesiredService,
    family: Family,
    findings: &mut Findings,
) -> Result<ChosenAddress, Wait> {
    let service = desired.service;
    let group = world.public_ips.group_of(service);
    let pinned = match service.pin(family) {
        Some(RequestedAddress::Name(name)) => {
            let found = world.topology.public_ip(&group.member(name));
            Some((found, format!("is named {name}")))
        }
        Some(RequestedAddress::Address(ip)) => {
            let found = world
                .public_ips
                .at(*ip)
                .filter(|found| group.contains(&found.id));
            Some((found, format!("has the address {ip}")))
        }
        _ => None,
    };
    let is_own = pinned.is_none();
    let found = match pinned {
        Some((Some(found), _)) => found,
        Some((None, what)) => {
            require_group(
                world,
                service,
                &group,
                world.snapshot.cluster.arrival(&service.subject()),
            )?;
            return needs_fix(format!(
                "no public IP in resource group {} {what}; create it, or name its group in \
                 {ANNOTATION_PREFIX}azure-load-balancer-resource-group",
                group.group()
            ));
        }
        None => match made_for(world, service, &group, family) {
            Some(found) => found,
            None => return new_public_ip(world, service, &group, family),
        },
    };
    check_fits(desired, found, family)?;
    findings
        .reads
        .extend(running_operation(world.snapshot, &found.id));
    let is_usable = found.provisioning() == Provisioning::Succeeded
        && !world.snapshot.activity.pending.contains_key(&found.id);
    Ok(ChosenAddress {
        address: FrontendAddress::Public(found.id.clone()),
        ip: found.ip_address(),
        is_own,
        readiness: if is_usable {
            Readiness::Ready
        } else {
            Readiness::AwaitsPublicIp
        },
    })
}

pub fn ip_prefix(service: &Service, family: Family) -> Option<&ResourceId> {
    if let Some(RequestedAddress::Prefix(id)) = service.pin(family) {
        Some(id)
    } else {
        None
    }
}

fn new_public_ip(
    world: &World,
    service: &Service,
    group: &Collection,
    family: Family,
) -> Result<ChosenAddress, Wait> {
    require_group(world, service, group, Timestamp::MIN)?;
    // An unread public IP on the Service's frontend may be its own, and a new one would change its address.
    for used in world.topology.service_frontends(&service.prefix) {
        world.address_of(used.frontend).known()?;
    }
    let name = world
        .settings
        .public_ip_name(service, ip_prefix(service, family), family);
    let mut id = group.member(&name);
    // A Service that changes its families may find its usual name taken by the other family's address.
    if world.topology.public_ip(&id).is_some() {
        id = group.member(&format!("{name}-{family}"));
    }
    Ok(ChosenAddress {
        address: FrontendAddress::Public(id),
        ip: None,
        is_own: true,
        readiness: Readiness::AwaitsPublicIp,
    })
}

/// The public IP that was made for the Service. The one on its frontend is preferred, even if
/// the cluster's name or the Service's families have changed since it was named.
fn made_for<'a>(
    world: &World<'a>,
    service: &Service,
    group: &Collection,
    family: Family,
) -> Option<&'a Document> {
    let (settings, topology) = (world.settings, world.topology);
    let usual_name = settings.public_ip_name(service, ip_prefix(service, family), family);
    let attached = topology.service_frontends(&service.prefix).iter();
    let attached = attached
        .filter_map(|used| topology.public_ip(used.frontend.public_ip.as_ref()?))
        .filter(|found| {
            found
                .id
                .name()
                .to_lowercase()
                .contains(service.prefix.as_str())
        });
    let usual = std::iter::once_with(|| topology.public_ip(&group.member(&usual_name))).flatten();
    let generated = std::iter::once_with(|| settings.public_ip_creator(&usual_name))
        .flatten()
        .flat_map(|creator| world.public_ips.generated_for(&creator))
        .copied();
    attached.chain(usual).chain(generated).find(|found| {
        let is_from = |prefix: &ResourceId| {
            found.property("publicIPPrefix").reference().as_ref() == Some(prefix)
                || found.id.name().eq_ignore_ascii_case(&usual_name)
        };
        group.contains(&found.id)
            && found.family() == family
            && ip_prefix(service, family).is_none_or(is_from)
    })
}

fn require_group(
    world: &World,
    service: &Service,
    group: &Collection,
    after: Timestamp,
) -> Result<(), Wait> {
    let (azure, read) = (&world.snapshot.azure, Read::List(group.clone()));
    if !azure
        .readings
        .get(&read)
        .is_some_and(|reading| reading.group_missing)
    {
        return Ok(answered(azure, read, after)?);
    }
    answered(
        azure,
        read,
        world.snapshot.cluster.arrival(&service.subject()),
    )?;
    needs_fix(format!(
        "resource group {} does not exist; create it, or correct {ANNOTATION_PREFIX}azure-load-balancer-resource-group",
        group.group()
    ))
}

fn check_fits(desired: &DesiredService, public_ip: &Document, family: Family) -> Result<(), Wait> {
    let name = || public_ip.id.describe();
    if public_ip.family() != family {
        return needs_fix(format!("{} is not {family}; name one that is", name()));
    }
    if public_ip.sku() != desired.sku {
        let (its, wanted, load_balancer) = (
            public_ip.sku(),
            desired.sku,
            desired.load_balancer.describe(),
        );
        return needs_fix(format!(
            "{} is {its} and {load_balancer} is {wanted}; upgrade the address in Azure, or use a {wanted} one",
            name()
        ));
    }
    Ok(())
}
