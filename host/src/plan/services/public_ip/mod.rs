//! Plans public IPs: makes those that goals lack, updates those in use, and deletes those left over.

mod ownership;
mod settings;

use jiff::Timestamp;
use rustc_hash::FxHashMap;

pub use self::ownership::{is_another_clusters, maker};
use self::ownership::{is_managed, listed};
use super::{
    Scene, firewall::Firewall, goals::Address, hold, index::AddressKey, mark_unfinished,
    owners::Standing, warn_kept,
};
use crate::{
    model::{
        Action, ArmJson, Change, Document, Kind, Part, Plan, Read, ResourceId, Service, Subject,
    },
    plan::knowledge::{Blocked, answered_since, is_at_rest},
};

pub fn plan(scene: &Scene, firewall: &Firewall, plan: &mut Plan) {
    let azure = &scene.snapshot.azure;
    let mut users = FxHashMap::<&ResourceId, Vec<&Service>>::default();
    for (goal, front) in scene
        .goals()
        .flat_map(|goal| goal.fronts.iter().map(move |front| (goal, front)))
    {
        match &front.address {
            Address::Public { id, .. } if front.ip.is_some() || azure.contains(id) => {
                users.entry(id).or_default().push(goal.service)
            }
            Address::Public { id, .. } => settings::create(scene, plan, id, goal, front.family),
            Address::Private { .. } => {}
        }
    }
    for address in azure.documents_of(Kind::PublicIp) {
        match users.get(&address.id) {
            Some(users) => settings::update(scene, plan, address, users),
            None if is_managed(scene.snapshot, address) => retire(scene, firewall, plan, address),
            None => {}
        }
    }
    for service in &scene.owners.leaving {
        let group = Read::List(
            scene
                .settings
                .public_ips(service.options.public_ip_group.as_deref()),
        );
        // A group that the controller may not even list, such as a mistyped one, holds nothing that it made.
        let never_worked =
            service.options.public_ip_group.is_some() && service.ingress().next().is_none();
        match answered_since(azure, &group, Timestamp::MIN) {
            Err(Blocked::By(cause)) if never_worked && cause.contains("AuthorizationFailed") => {}
            Err(blocked) => hold(plan, service, &blocked),
            Ok(()) => {}
        }
    }
}

fn pins(service: &Service, address: &Document) -> bool {
    service
        .options
        .pins
        .values()
        .any(|pin| pin.names(address.ip_address(), Some(&address.id)))
}

/// A managed address that no goal uses.
fn retire(scene: &Scene, firewall: &Firewall, plan: &mut Plan, address: &Document) {
    let (id, services) = (&address.id, &scene.snapshot.cluster.services);
    let maker = maker(scene, address);
    let of_maker = maker.iter().filter_map(|subject| match subject {
        Subject::Service(key) => services.get(key).map(AsRef::as_ref),
        Subject::Node(_) => None,
    });
    let undecided = |service: &Service| {
        service.wants_load_balancer() && !scene.goals.contains_key(&service.prefix)
    };
    if listed(scene, address).chain(of_maker).any(undecided)
        || services
            .values()
            .any(|service| undecided(service) && pins(service, address))
    {
        return;
    }
    let is_leaving = |service: &&Service| {
        matches!(
            scene.owners.standing(Some(&service.prefix)),
            Standing::Leaving(_)
        )
    };
    let borrowers = listed(scene, address)
        .filter(is_leaving)
        .filter(|service| pins(service, address));
    let mut concerned: Vec<Subject> = maker
        .into_iter()
        .chain(borrowers.map(Service::subject))
        .collect();
    concerned.dedup();
    // The load balancer's planner holds these Services until the frontend is gone, or says why it stays.
    if concerned.is_empty()
        || scene
            .index
            .seat_of(&AddressKey::Public(id.clone()))
            .is_some()
    {
        return;
    }
    if let Some(why) = why_it_stays(scene, address) {
        concerned.iter().for_each(|subject| {
            warn_kept(plan, subject, format!("{} stays: {why}", id.describe()))
        });
        return;
    }
    concerned
        .iter()
        .for_each(|subject| mark_unfinished(plan, subject));
    let sits_out = concerned
        .iter()
        .any(|subject| scene.is_left_out(id, subject));
    let being_attached = concerned.iter().any(|subject| {
        scene
            .snapshot
            .activity
            .load_balancer_written_for(subject)
            .is_some()
    });
    if !sits_out
        && !being_attached
        && firewall.may_forget(address.ip_address())
        && is_at_rest(scene.snapshot, plan, id)
    {
        let parts = concerned
            .into_iter()
            .map(|subject| Part::new(Some(subject), "no Service uses it any more"))
            .collect();
        plan.changes.push(Change {
            target: id.clone(),
            action: Action::Delete,
            etag: address.etag(),
            parts,
        });
    }
}

fn why_it_stays(scene: &Scene, address: &Document) -> Option<String> {
    if scene.settings.public_ip_maker(address.id.name()).is_none() {
        return Some(
            "no controller of this cluster gave it its name; delete it yourself if it is unused"
                .into(),
        );
    }
    // What it says of our own load balancers may be out of date; they were read since.
    let configured = address
        .property("ipConfiguration")
        .reference()
        .and_then(|id| id.parent());
    let user = configured.filter(|user| !scene.settings.load_balancers().contains(user));
    let user = user.or_else(|| address.property("natGateway").reference())?;
    Some(format!(
        "{} uses it; delete it yourself once that ends",
        user.describe()
    ))
}
