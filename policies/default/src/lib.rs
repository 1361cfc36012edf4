//! The default policy: upstream's rules for placing Services and choosing members. Every choice follows from the
//! configuration and from what Azure has, so a restart moves nothing.

mod basic;
mod profiles;
mod usage;

use common::Eligibility;
use poolkeeper_sdk::{
    Cluster, Membership, NoSettings, Node, Placing, Policy, Pool, PoolKind, Selection, Service,
    Target,
};

use self::usage::Usage;

/// A load balancer with the reason for choosing it, or the reason for a refusal.
type Choice = Result<(&'static str, &'static str), String>;

struct DefaultPolicy;

impl Policy for DefaultPolicy {
    type Settings = NoSettings;

    fn place(_: &NoSettings, placing: &mut Placing) {
        let cluster = placing.cluster;
        let mut usage = Usage::new(cluster);
        let vm_sets = basic::VmSets::new(cluster);
        for placement in &mut placing.placements {
            let service = placement.service;
            let mut pool = PoolKind::Shared;
            let choice = if let Some(kept) = on_other_sku(cluster, service) {
                Ok((
                    kept,
                    "it stays on its load balancer, since another SKU would change its address",
                ))
            } else if cluster.sku == "basic" {
                vm_sets.choose(service, &usage)
            } else if cluster.profiles.is_empty() {
                Ok((
                    cluster.default_load_balancer,
                    "the cluster has one Standard load balancer",
                ))
            } else {
                if service.traffic_policy == "Local" {
                    pool = PoolKind::PerService;
                }
                profiles::choose(cluster, service, &usage)
            };
            match choice {
                Ok((load_balancer, reason)) => {
                    usage.add(service, load_balancer);
                    placement.place(Target::new(load_balancer, pool), reason);
                }
                Err(reason) => placement.refuse(&reason),
            }
        }
    }

    fn select(_: &NoSettings, selection: &mut Selection) {
        let (cluster, nodes) = (selection.cluster, selection.nodes);
        let eligibility_by_node: Vec<_> = nodes
            .iter()
            .map(|node| Eligibility::of(node, cluster))
            .collect();
        let restricted: Vec<_> = nodes
            .iter()
            .filter(|node| !eligibility_by_node[node.index()].is_ordinary())
            .collect();
        let vm_sets = basic::VmSets::new(cluster);
        let assignments = profiles::assign(selection, &eligibility_by_node);
        for pool in &mut selection.pools {
            if pool.kind == PoolKind::PerService {
                select_endpoint_nodes(pool, &eligibility_by_node);
            } else if pool.sku == "basic" {
                vm_sets.select(pool, nodes, &eligibility_by_node);
            } else if pool.kind == PoolKind::Shared && !cluster.profiles.is_empty() {
                profiles::select(pool, nodes, &eligibility_by_node, &assignments);
            } else {
                pool.set_rest(Membership::Join, "no rule excludes it");
                for node in &restricted {
                    eligibility_by_node[node.index()].apply_objection(pool, node);
                }
            }
        }
    }
}

fn select_endpoint_nodes(pool: &mut Pool, eligibility_by_node: &[Eligibility]) {
    if pool.endpoint_nodes().next().is_none() {
        return pool.set_rest(Membership::Keep, "the Service has no endpoints");
    }
    pool.set_rest(Membership::Leave, "it has no endpoint of the Service");
    for node in pool.endpoint_nodes() {
        let reason = "it has an endpoint of the Service";
        eligibility_by_node[node.index()].decide(pool, node, Membership::Join, reason);
    }
}

/// For a node whose load balancer depends on its VM set, while that is not known. Its labels still count.
fn keep_unread(pool: &mut Pool, node: &Node, eligibility: Eligibility) {
    let reason = "its machine has not been read from Azure, so its VM set is unknown";
    eligibility.decide(pool, node, Membership::Keep, reason);
}

/// The load balancer that the Service is on now.
fn current(service: &'static Service) -> Option<&'static str> {
    service
        .current
        .as_ref()
        .map(|target| target.load_balancer.as_str())
}

fn is_on(service: &'static Service, load_balancer: &str) -> bool {
    current(service).is_some_and(|current| same(current, load_balancer))
}

/// The Service's load balancer, if `loadBalancerSku` has changed since it was made.
fn on_other_sku(cluster: &Cluster, service: &'static Service) -> Option<&'static str> {
    let found = cluster.load_balancer(current(service)?, service.internal)?;
    (found.sku != cluster.sku).then_some(found.name)
}

/// Azure's names compare without letter case.
fn same(one: &str, other: &str) -> bool {
    one.eq_ignore_ascii_case(other)
}

poolkeeper_sdk::export_policy!(DefaultPolicy);
