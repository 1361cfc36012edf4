//! Whose a public IP is. One is deleted only if both its tags and its generated name say that it is this cluster's.

use crate::{
    model::{Document, Service, Snapshot, Subject, names},
    plan::{
        services::{Scene, owners::Standing},
        tags,
    },
};

/// The value of the cluster ID tag. Beside upstream it also tells the two controllers apart.
pub fn stamp(snapshot: &Snapshot) -> Option<String> {
    match (snapshot.cluster.id.clone(), snapshot.settings.class_label()) {
        (id, Some(class)) => Some(format!("{}/{class}", id.unwrap_or_default())),
        (id, None) => id,
    }
}

pub fn is_stamped(snapshot: &Snapshot, address: &Document) -> bool {
    address
        .tag(names::CLUSTER_ID_TAG)
        .zip(stamp(snapshot))
        .is_some_and(|(its, ours)| its == ours)
}

pub fn is_another_clusters(snapshot: &Snapshot, address: &Document) -> bool {
    let cluster = tags::read(address, names::CLUSTER_TAG);
    let by_stamp = match (address.tag(names::CLUSTER_ID_TAG), stamp(snapshot)) {
        (Some(its), Some(ours)) => its != ours,
        (None, _) => cluster.is_some() && snapshot.settings.load_balancer_class.is_some(),
        (Some(_), None) => false,
    };
    by_stamp
        || cluster.is_some_and(|name| !name.eq_ignore_ascii_case(&snapshot.settings.cluster_name))
}

/// Whether its tags list Services of this cluster. Otherwise it is a user's, which is never tagged or deleted.
pub fn is_managed(snapshot: &Snapshot, address: &Document) -> bool {
    tags::list(address, names::SERVICES_TAG)
        .iter()
        .any(|key| key.contains('/'))
        && !is_another_clusters(snapshot, address)
}

/// The existing Services that its tag lists.
pub fn listed<'a>(scene: &Scene<'a>, address: &Document) -> impl Iterator<Item = &'a Service> {
    let services = &scene.snapshot.cluster.services;
    tags::list(address, names::SERVICES_TAG)
        .into_iter()
        .filter_map(|key| services.get(key))
        .map(AsRef::as_ref)
}

/// The Service that it was made for, if that provably was one of this controller's.
pub fn maker(scene: &Scene, address: &Document) -> Option<Subject> {
    let start = scene
        .settings
        .public_ip_maker(address.id.name())
        .filter(|_| is_managed(scene.snapshot, address))?;
    let by_tag = || listed(scene, address).find(|service| service.prefix.starts_with(&start));
    match scene
        .owners
        .known(&start)
        .or_else(|| scene.owners.known(&by_tag()?.prefix))
    {
        Some(Standing::Served(service) | Standing::Leaving(service)) => Some(service.subject()),
        _ => is_stamped(scene.snapshot, address).then(|| Subject::Service(start.into())),
    }
}
