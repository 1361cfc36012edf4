//! What is read for Services, and how often. The lists grow with resource groups, not with Services or nodes.

use std::collections::BTreeSet;

use super::Scene;
use crate::{
    model::{Collection, Freshness, Kind, PoolType, Read, Service, Topology, Wants},
    plan::{knowledge::SELDOM, machines::scale_sets_beside},
};

pub fn first_reads(topology: &Topology, wants: &mut Wants) {
    for read in network_reads(topology) {
        wants.add(read, Freshness::ONCE);
    }
}

pub(super) fn keep_current(scene: &Scene, wants: &mut Wants) {
    let in_use = !(scene.topology.services.is_empty() && scene.owners.leaving.is_empty());
    let period = if in_use {
        scene.settings.refresh_interval
    } else {
        SELDOM
    };
    let uses_links = scene
        .topology
        .services
        .iter()
        .any(|service| service.options.private_link.is_some());
    for read in network_reads(scene.topology) {
        let is_links = matches!(&read, Read::List(all) if all.kind() == Kind::PrivateLinkService);
        wants.add(
            read,
            Freshness::every(if is_links && !uses_links {
                SELDOM
            } else {
                period
            }),
        );
    }
    // A load balancer lists the instances and NICs in its pools, but not the models.
    if scene
        .decision
        .pools
        .values()
        .any(|decided| decided.pool.pool_type == PoolType::Nic)
    {
        for set in scene.snapshot.azure.scale_sets.keys() {
            wants.add(Read::List(scale_sets_beside(set)), Freshness::every(period));
        }
    }
}

fn network_reads(topology: &Topology) -> Vec<Read> {
    let (snapshot, settings) = (topology.snapshot, &topology.snapshot.settings);
    let finalizer = settings.finalizer();
    let is_ours =
        |service: &&Service| service.is_served(settings) || service.has_finalizer(&finalizer);
    let (mut address_groups, mut link_groups) = (BTreeSet::from([None]), BTreeSet::from([None]));
    for service in snapshot
        .cluster
        .services
        .values()
        .map(AsRef::as_ref)
        .filter(is_ours)
    {
        address_groups.insert(service.options.public_ip_group.as_deref());
        link_groups.extend(
            service
                .options
                .private_link
                .as_ref()
                .map(|link| link.group.as_deref()),
        );
    }
    let mut lists: BTreeSet<Collection> = address_groups
        .into_iter()
        .map(|group| settings.public_ips(group))
        .collect();
    let frontends = snapshot
        .azure
        .load_balancers
        .values()
        .flat_map(|found| &found.frontends);
    let elsewhere = frontends
        .filter(|frontend| frontend.owner.is_some())
        .filter_map(|frontend| frontend.public_ip.as_ref())
        .filter(|id| !lists.iter().any(|list| list.contains(id)));
    let mut reads: Vec<Read> = elsewhere
        .chain(&settings.security_group)
        .cloned()
        .map(Read::Get)
        .collect();
    if !settings.azure_stack {
        lists.extend(
            link_groups
                .into_iter()
                .map(|group| settings.private_link_services(group)),
        );
    }
    lists.insert(settings.load_balancers());
    reads.extend(lists.into_iter().map(Read::List));
    reads
}
