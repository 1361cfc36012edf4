//! Plans private link services: one for each frontend whose Service asks for it.

mod removal;
mod wanted;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

pub use self::removal::check_frontends_may_go;
use super::{
    Scene,
    goals::Goal,
    hold,
    index::{Seat, frontend_id},
    pools::Uses,
};
use crate::{
    model::{
        Action, ArmJson, Change, Document, Family, Kind, Part, Plan, Read, ResourceId, Service,
        Sku, names, service::PrivateLink,
    },
    plan::{
        knowledge::{Blocked, is_at_rest, needs_repair, require},
        tags::{self, Tags},
    },
};

const NAME_LENGTH: usize = 64;
const SUBNET_POLICIES: &str = "privateLinkServiceNetworkPolicies";

/// Each private link service that is asked for, with the Service that configures it and its frontend.
type Claimed<'a> = BTreeMap<ResourceId, (&'a Service, ResourceId)>;

pub fn plan<'a>(scene: &Scene<'a>, uses: &Uses, plan: &mut Plan) {
    let mut claimed = Claimed::new();
    for goal in scene.goals() {
        if let Some(asked) = &goal.service.options.private_link
            && let Err(blocked) = provide(scene, plan, &mut claimed, goal, asked)
        {
            hold(plan, goal.service, &blocked);
        }
    }
    for link in scene.snapshot.azure.documents_of(Kind::PrivateLinkService) {
        if !claimed.contains_key(&link.id) {
            removal::retire(scene, uses, plan, link);
        }
    }
}

pub fn is_ours(scene: &Scene, link: &Document) -> bool {
    tags::read(link, names::CLUSTER_TAG)
        .is_some_and(|name| name.eq_ignore_ascii_case(&scene.settings.cluster_name))
}

fn owner<'a>(scene: &Scene<'a>, link: &Document) -> Option<&'a Service> {
    scene
        .snapshot
        .cluster
        .services
        .get(tags::read(link, names::PRIVATE_LINK_OWNER_TAG)?)
        .map(AsRef::as_ref)
}

fn connections(link: &Document) -> &[Value] {
    link.property("privateEndpointConnections").items()
}

fn refuse<T>(cause: impl Into<String>) -> Result<T, Blocked> {
    Err(Blocked::By(cause.into()))
}

fn provide<'a>(
    scene: &Scene<'a>,
    plan: &mut Plan,
    claimed: &mut Claimed<'a>,
    goal: &Goal<'a>,
    asked: &PrivateLink,
) -> Result<(), Blocked> {
    let (service, azure) = (goal.service, &scene.snapshot.azure);
    let Some(front) = goal
        .fronts
        .iter()
        .find(|front| front.family == Family::IPv4)
    else {
        return refuse(
            "a private link service needs IPv4; add that family, or remove azure-pls-create",
        );
    };
    let seat = front
        .current
        .and_then(|current| scene.index.seat(&goal.load_balancer, &current.name))
        .ok_or(Blocked::Waiting)?;
    let frontend = frontend_id(&goal.load_balancer, &front.name);
    let group = scene.settings.private_link_services(asked.group.as_deref());
    let existing = seat.private_links.first().copied();
    let generated = format!("pls-{}", front.name);
    let generated =
        generated[..generated.floor_char_boundary(NAME_LENGTH)].trim_end_matches(['-', '.']);
    let id = existing.map_or_else(
        || group.member(asked.name.as_deref().unwrap_or(generated)),
        |link| link.id.clone(),
    );
    if existing.is_none()
        && (azure.contains(&id)
            || claimed
                .get(&id)
                .is_some_and(|(_, other)| *other != frontend))
    {
        return refuse(format!(
            "{} belongs to another frontend; choose another azure-pls-name",
            id.describe()
        ));
    }
    let earlier = claimed
        .values()
        .find(|(_, other)| *other == frontend)
        .map(|(service, _)| *service);
    match earlier.or_else(|| existing.and_then(|link| active_owner(scene, link, seat))) {
        Some(other) if other.key != service.key && *asked == PrivateLink::default() => {
            return Ok(());
        }
        Some(other) if other.key != service.key => {
            let other = &other.key;
            return refuse(format!(
                "Service {other} configures this address's private link; keep only azure-pls-create here"
            ));
        }
        _ => drop(claimed.insert(id.clone(), (service, frontend.clone()))),
    }
    check_possible(scene, goal, asked, existing)?;
    require(azure, plan, Read::List(group), Timestamp::MIN)?;
    write(scene, plan, service, asked, &id, &frontend)
}

/// The Service in its tag, if that still asks for it on this frontend.
fn active_owner<'a>(scene: &Scene<'a>, link: &Document, seat: &Seat) -> Option<&'a Service> {
    owner(scene, link).filter(|service| {
        let mut attached = scene.topology.attachments(&service.prefix).iter();
        service.wants_load_balancer()
            && service.options.private_link.is_some()
            && attached.any(|at| std::ptr::eq(at.frontend, seat.frontend))
    })
}

fn check_possible(
    scene: &Scene,
    goal: &Goal,
    asked: &PrivateLink,
    existing: Option<&Document>,
) -> Result<(), Blocked> {
    let options = &goal.service.options;
    if goal.sku != Sku::Standard {
        return refuse(
            "a private link service needs a Standard load balancer; upgrade it, or remove azure-pls-create",
        );
    }
    if !options.internal && options.floating_ip {
        return refuse(
            "a private link service needs an internal Service, or azure-disable-load-balancer-floating-ip",
        );
    }
    let Some(link) = existing else { return Ok(()) };
    let name = link.id.describe();
    if !is_ours(scene, link) {
        return refuse(format!(
            "{name} is on this frontend and is not this cluster's; delete it, or remove azure-pls-create"
        ));
    }
    let differs = |asked: &Option<String>, present: &str| {
        asked
            .as_ref()
            .is_some_and(|asked| !asked.eq_ignore_ascii_case(present))
    };
    if differs(&asked.name, link.id.name()) || differs(&asked.group, link.id.group()) {
        return refuse(format!(
            "{name} cannot be renamed or moved; restore azure-pls-name and azure-pls-resource-group"
        ));
    }
    Ok(())
}

fn write(
    scene: &Scene,
    plan: &mut Plan,
    service: &Service,
    asked: &PrivateLink,
    id: &ResourceId,
    frontend: &ResourceId,
) -> Result<(), Blocked> {
    let Some(subnet) = scene
        .settings
        .subnet(asked.subnet.as_deref().or(service.named_subnet()))
    else {
        return refuse(
            "a private link service needs a subnet; set vnetName and subnetName in azure.json",
        );
    };
    let existing = scene.snapshot.azure.documents.get(id).map(AsRef::as_ref);
    let mut body = existing.map_or_else(|| scene.new_resource(), Document::writable);
    let mut tags = Tags::of(existing);
    tags.set(names::CLUSTER_TAG, &scene.settings.cluster_name);
    tags.set(names::PRIVATE_LINK_OWNER_TAG, &service.key);
    tags.configure(scene.settings, &[]);
    let failed = existing.is_some_and(|link| needs_repair(scene.snapshot, link));
    if !(wanted::configure(&mut body, id.name(), asked, &subnet) || tags.changed() || failed) {
        return Ok(());
    }
    open_subnet(scene, plan, service, &subnet)?;
    let load_balancer_is_free = frontend
        .parent()
        .is_some_and(|id| !scene.snapshot.activity.writing.contains_key(&id));
    if load_balancer_is_free
        && !scene.is_left_out(id, &service.subject())
        && is_at_rest(scene.snapshot, plan, id)
    {
        tags.write_to(&mut body);
        *body.list_mut("loadBalancerFrontendIpConfigurations") = vec![json!({"id": frontend})];
        let action = if existing.is_some() {
            Action::Update(body)
        } else {
            Action::Create(body)
        };
        let parts = vec![Part::new(
            Some(service.subject()),
            "match the Service's azure-pls annotations",
        )];
        plan.changes.push(Change {
            target: id.clone(),
            action,
            etag: existing.and_then(Document::etag),
            parts,
        });
    }
    Err(Blocked::Waiting)
}

/// Azure places a private link service only in a subnet whose network policies for them are off.
fn open_subnet(
    scene: &Scene,
    plan: &mut Plan,
    service: &Service,
    id: &ResourceId,
) -> Result<(), Blocked> {
    let (azure, subject) = (&scene.snapshot.azure, service.subject());
    require(
        azure,
        plan,
        Read::Get(id.clone()),
        scene.snapshot.cluster.arrival(&subject),
    )?;
    let Some(subnet) = azure.documents.get(id) else {
        return refuse(format!(
            "{} does not exist; correct azure-pls-ip-configuration-subnet",
            id.describe()
        ));
    };
    if subnet
        .property(SUBNET_POLICIES)
        .text()
        .eq_ignore_ascii_case("Disabled")
    {
        return Ok(());
    }
    let planned = plan.changes.iter().any(|change| change.target == *id);
    if !planned && !scene.is_left_out(id, &subject) && is_at_rest(scene.snapshot, plan, id) {
        let mut body = subnet.writable();
        *body.entry("properties").entry(SUBNET_POLICIES) = "Disabled".into();
        let parts = vec![Part::new(
            Some(subject),
            "turn off its network policies for private link services",
        )];
        plan.changes.push(Change {
            target: id.clone(),
            action: Action::Update(body),
            etag: subnet.etag(),
            parts,
        });
    }
    Err(Blocked::Waiting)
}
