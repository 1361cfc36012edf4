//! What is read for Services, and how often. The lists grow with resource groups, not with Services or nodes.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::World;
use crate::{
    model::{Collection, Freshness, Kind, Read, Service, Topology, WantedReads, names},
    plan::{knowledge::SLOW_REFRESH, machines::scale_sets_beside, tags},
};

pub fn first_reads(topology: &Topology, wants: &mut WantedReads) {
    for read in network_reads(topology)
        .into_iter()
        .chain(subnet_reads(topology))
    {
        wants.add(read, Freshness::ONCE);
    }
}

pub fn keep_current(world: &World, has_nic_pools: bool, wants: &mut WantedReads) {
    let services = &world.topology.services;
    let is_in_use = !(services.is_empty() && world.owners.leaving.is_empty());
    let period = if is_in_use {
        world.settings.refresh_interval
    } else {
        SLOW_REFRESH
    };
    let uses_links = services
        .iter()
        .any(|service| service.options.private_link.is_some());
    for read in network_reads(world.topology) {
        let is_links = matches!(&read, Read::List(all) if all.kind() == Kind::PrivateLinkService);
        wants.add(
            read,
            Freshness::every(if is_links && !uses_links {
                SLOW_REFRESH
            } else {
                period
            }),
        );
    }
    for read in subnet_reads(world.topology) {
        wants.add(read, Freshness::every(SLOW_REFRESH));
    }
    // A load balancer lists the instances and NICs in its pools, but not the models.
    for set in world
        .snapshot
        .azure
        .scale_sets
        .keys()
        .filter(|_| has_nic_pools)
    {
        wants.add(Read::List(scale_sets_beside(set)), Freshness::every(period));
    }
    for doubt in world
        .disagreements()
        .iter()
        .chain(&world.traffic.security.doubt)
    {
        wants.add(doubt.read.clone(), doubt.freshness);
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
    let load_balancers = snapshot.azure.load_balancers.values();
    for load_balancer in load_balancers.clone() {
        link_groups.extend(
            tags::list(&load_balancer.document, names::LINK_GROUPS_TAG)
                .into_iter()
                .map(Some),
        );
    }
    let mut lists: BTreeSet<Collection> = address_groups
        .into_iter()
        .map(|group| settings.public_ips(group))
        .collect();
    let elsewhere = load_balancers
        .flat_map(|found| &found.frontends)
        .filter(|frontend| frontend.owner.is_some())
        .filter_map(|frontend| frontend.public_ip.as_ref())
        .filter(|id| !lists.contains(&id.collection()));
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

/// A node's subnet says whether its way to the internet depends on its pools.
fn subnet_reads(topology: &Topology) -> Vec<Read> {
    let node_machines = topology
        .node_machines
        .iter()
        .filter(|_| !topology.services.is_empty());
    let subnets =
        node_machines.filter_map(|node_machine| node_machine.primary_config()?.subnet.as_ref());
    subnets.dedup().unique().cloned().map(Read::Get).collect()
}
