//! The default policy: the cloud provider's usual rules for placement and membership.

mod basic;
mod profiles;
mod usage;

use common::Standing;
use poolkeeper_sdk::{
    Cluster, Membership, NoSettings, Node, Placing, Policy, Pool, PoolKind, Selection, Service,
    Target,
};

use self::usage::Usage;

/// A load balancer with the reason for choosing it, or the reason for a refusal.
type Choice = Result<(&'static str, &'static str), String>;

struct Rules;

impl Policy for Rules {
    type Settings = NoSettings;

    fn place(_: &NoSettings, placing: &mut Placing) {
        let cluster = placing.cluster;
        let (mut usage, sets) = (Usage::new(cluster), basic::Sets::new(cluster));
        for placement in &mut placing.placements {
            let service = placement.service;
            let (choice, pool) = if let Some(kept) = on_other_sku(cluster, service) {
                (
                    Ok((
                        kept,
                        "it stays on its load balancer, since another SKU would change its address",
                    )),
                    PoolKind::Shared,
                )
            } else if cluster.sku == "basic" {
                (sets.choose(service, &usage), PoolKind::Shared)
            } else if cluster.profiles.is_empty() {
                (
                    Ok((
                        cluster.default_load_balancer,
                        "the cluster has one Standard load balancer",
                    )),
                    PoolKind::Shared,
                )
            } else {
                let pool = if service.traffic_policy == "Local" {
                    PoolKind::PerService
                } else {
                    PoolKind::Shared
                };
                (profiles::choose(cluster, service, &usage), pool)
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
        let standings: Vec<_> = nodes
            .iter()
            .map(|node| Standing::of(node, cluster))
            .collect();
        let unusual: Vec<_> = nodes
            .iter()
            .filter(|node| !standings[node.index()].is_ordinary())
            .collect();
        let (sets, homes) = (
            basic::Sets::new(cluster),
            profiles::assign(selection, &standings),
        );
        for pool in &mut selection.pools {
            if pool.kind == PoolKind::PerService {
                select_endpoint_nodes(pool, &standings);
            } else if pool.sku == "basic" {
                sets.select(pool, nodes, &standings);
            } else if pool.kind == PoolKind::Shared && !cluster.profiles.is_empty() {
                profiles::select(pool, nodes, &standings, &homes);
            } else {
                pool.set_rest(Membership::Join, "no rule excludes it");
                for node in &unusual {
                    standings[node.index()].apply(pool, node);
                }
            }
        }
    }
}

fn select_endpoint_nodes(pool: &mut Pool, standings: &[Standing]) {
    if pool.endpoint_nodes().next().is_none() {
        return pool.set_rest(Membership::Keep, "the Service has no endpoints");
    }
    pool.set_rest(Membership::Leave, "it has no endpoint of the Service");
    for node in pool.endpoint_nodes() {
        if !standings[node.index()].apply(pool, node) {
            pool.join(node, "it has an endpoint of the Service");
        }
    }
}

/// For a node whose load balancer depends on its VM set, while that is not known. Its labels still count.
fn keep_unread(pool: &mut Pool, node: &Node, standing: Standing) {
    if !standing.apply(pool, node) {
        pool.keep(
            node,
            "its machine has not been read from Azure, so its VM set is unknown",
        );
    }
}

fn current(service: &'static Service) -> Option<&'static str> {
    service
        .current
        .as_ref()
        .map(|target| target.load_balancer.as_str())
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

poolkeeper_sdk::export_policy!(Rules);
