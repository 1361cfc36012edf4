//! Which public IP a Service gets. One that was made for it is never replaced unless its manifest names another.

use std::net::IpAddr;

use jiff::Timestamp;

use super::{Address, Goal, Readiness, require_zones};
use crate::{
    model::{
        ArmJson, Collection, Document, Family, Plan, Provisioning, Read, ResourceId, Service,
        service::{ANNOTATION_PREFIX, Pin},
    },
    plan::{
        knowledge::{Blocked, is_at_rest, require},
        services::Scene,
    },
};

pub fn address(
    scene: &Scene,
    plan: &mut Plan,
    goal: &Goal,
    family: Family,
) -> Result<(Address, Option<IpAddr>, Readiness), Blocked> {
    let (service, azure) = (goal.service, &scene.snapshot.azure);
    let group = scene
        .settings
        .public_ips(service.options.public_ip_group.as_deref());
    let found = match service.pin(family) {
        Some(Pin::Name(name)) => {
            let found = azure.documents.get(&group.member(name)).map(AsRef::as_ref);
            Some(found.ok_or_else(|| {
                missing(scene, plan, service, &group, &format!("is named {name}"))
            })?)
        }
        Some(Pin::Address(ip)) => {
            let found = scene
                .index
                .public_ip(*ip)
                .filter(|found| group.contains(&found.id));
            Some(found.ok_or_else(|| {
                missing(
                    scene,
                    plan,
                    service,
                    &group,
                    &format!("has the address {ip}"),
                )
            })?)
        }
        _ => made_for(scene, service, &group, family),
    };
    let Some(found) = found else {
        require_group(scene, plan, service, &group, Timestamp::MIN)?;
        // What an unread address is, nobody can say; making a second could replace it.
        for attached in scene
            .topology
            .attachments(&service.prefix)
            .iter()
            .flat_map(|at| &at.frontend.public_ip)
        {
            require(azure, plan, Read::Get(attached.clone()), Timestamp::MIN)?;
        }
        require_zones(scene, plan, goal.sku)?;
        return Ok((
            Address::Public {
                id: new_id(scene, service, &group, family),
                own: true,
            },
            None,
            Readiness::Unmade,
        ));
    };
    check_fits(goal, found, family)?;
    let usable = is_at_rest(scene.snapshot, plan, &found.id)
        && found.provisioning() == Provisioning::Succeeded;
    let own = !matches!(service.pin(family), Some(Pin::Name(_) | Pin::Address(_)));
    let readiness = if usable {
        Readiness::Ready
    } else {
        Readiness::Unmade
    };
    Ok((
        Address::Public {
            id: found.id.clone(),
            own,
        },
        found.ip_address(),
        readiness,
    ))
}

fn ip_prefix(service: &Service, family: Family) -> Option<&ResourceId> {
    if let Some(Pin::Prefix(id)) = service.pin(family) {
        Some(id)
    } else {
        None
    }
}

fn new_id(scene: &Scene, service: &Service, group: &Collection, family: Family) -> ResourceId {
    let name = scene
        .settings
        .public_ip_name(service, ip_prefix(service, family), family);
    let id = group.member(&name);
    // A Service that changes its families may find its usual name taken by the other family's address.
    if scene.snapshot.azure.documents.contains_key(&id) {
        group.member(&format!("{name}-{family}"))
    } else {
        id
    }
}

/// The one in use comes first, even if the cluster's name or the Service's families have changed since it was named.
fn made_for<'a>(
    scene: &Scene<'a>,
    service: &Service,
    group: &Collection,
    family: Family,
) -> Option<&'a Document> {
    let (settings, documents) = (scene.settings, &scene.snapshot.azure.documents);
    let usual_name = settings.public_ip_name(service, ip_prefix(service, family), family);
    let attached = scene.topology.attachments(&service.prefix).iter();
    let attached = attached
        .filter_map(|at| documents.get(at.frontend.public_ip.as_ref()?))
        .map(AsRef::as_ref);
    let attached = attached.filter(|found| {
        found
            .id
            .name()
            .to_lowercase()
            .contains(service.prefix.as_str())
    });
    let maker = settings.public_ip_maker(&usual_name).unwrap_or_default();
    let generated = scene.index.generated_public_ips(&maker).iter().copied();
    let usual = std::iter::once_with(|| documents.get(&group.member(&usual_name)))
        .flatten()
        .map(AsRef::as_ref);
    attached.chain(usual).chain(generated).find(|found| {
        let from_prefix = |wanted: &ResourceId| {
            found.property("publicIPPrefix").reference().as_ref() == Some(wanted)
                || found.id.name().eq_ignore_ascii_case(&usual_name)
        };
        group.contains(&found.id)
            && found.family() == family
            && ip_prefix(service, family).is_none_or(from_prefix)
    })
}

fn require_group(
    scene: &Scene,
    plan: &mut Plan,
    service: &Service,
    group: &Collection,
    after: Timestamp,
) -> Result<(), Blocked> {
    let (azure, read) = (&scene.snapshot.azure, Read::List(group.clone()));
    let is_missing = azure
        .readings
        .get(&read)
        .is_some_and(|reading| reading.group_missing);
    require(
        azure,
        plan,
        read,
        if is_missing {
            scene.snapshot.cluster.arrival(&service.subject())
        } else {
            after
        },
    )?;
    if is_missing {
        return Err(Blocked::By(format!(
            "resource group {} does not exist; create it, or correct {ANNOTATION_PREFIX}azure-load-balancer-resource-group",
            group.group()
        )));
    }
    Ok(())
}

fn missing(
    scene: &Scene,
    plan: &mut Plan,
    service: &Service,
    group: &Collection,
    what: &str,
) -> Blocked {
    let arrival = scene.snapshot.cluster.arrival(&service.subject());
    require_group(scene, plan, service, group, arrival)
        .err()
        .unwrap_or_else(|| {
            Blocked::By(format!(
                "no public IP in resource group {} {what}; create it, or name its group in \
             {ANNOTATION_PREFIX}azure-load-balancer-resource-group",
                group.group()
            ))
        })
}

fn check_fits(goal: &Goal, public_ip: &Document, family: Family) -> Result<(), Blocked> {
    let name = || public_ip.id.describe();
    if public_ip.family() != family {
        return Err(Blocked::By(format!(
            "{} is not {family}; name one that is",
            name()
        )));
    }
    if public_ip.sku() != goal.sku {
        let (its, wanted, load_balancer) =
            (public_ip.sku(), goal.sku, goal.load_balancer.describe());
        return Err(Blocked::By(format!(
            "{} is {its} and {load_balancer} is {wanted}; upgrade the address in Azure, or use a {wanted} one",
            name()
        )));
    }
    Ok(())
}
