//! Basic SKU: each VM set has a load balancer of its own.

use std::cmp::Reverse;

use common::Standing;
use poolkeeper_sdk::{Cluster, Membership, Node, Pool, Service, VmSet};

use crate::{Choice, current, keep_unread, same, usage::Usage};

const MODE: &str = "service.beta.kubernetes.io/azure-load-balancer-mode";

pub struct Sets {
    cluster: &'static Cluster,
    /// The VM set behind the default load balancer.
    primary: Option<&'static str>,
}

impl Sets {
    pub fn new(cluster: &'static Cluster) -> Self {
        let configured = match cluster.vm_type {
            "standard" => [cluster.primary_availability_set, cluster.primary_scale_set],
            _ => [cluster.primary_scale_set, cluster.primary_availability_set],
        };
        let exists = |name: &&str| cluster.vm_sets.iter().any(|set| same(set.name, name));
        let configured = configured
            .into_iter()
            .flatten()
            .find(exists)
            .or(configured[0]);
        // Without a setting, the set that is there already stays; otherwise the workers' is the only sensible one.
        let rank = |set: &&VmSet| {
            let standing = Standing::by_labels(set.labels, cluster);
            let is_there = set.load_balancers.contains(cluster.default_load_balancer);
            let is_taken = !set.load_balancers.is_empty();
            let flaws = [
                !is_there,
                standing.is_excluded(),
                standing.is_control_plane(),
                is_taken,
                set.name.is_empty(),
            ];
            (
                flaws
                    .iter()
                    .fold(0, |rank, flaw| 2 * rank + u32::from(*flaw)),
                Reverse(set.node_count),
            )
        };
        Self {
            cluster,
            primary: configured.or_else(|| Some(cluster.vm_sets.iter().min_by_key(rank)?.name)),
        }
    }

    pub fn choose(&self, service: &'static Service, usage: &Usage) -> Choice {
        let mode = service.annotations.get(MODE).unwrap_or_default().trim();
        let is_current = |name: &str| current(service).is_some_and(|current| same(current, name));
        let has_room = |name: &&str| {
            is_current(name)
                || usage.rules(name, service.internal).unwrap_or(0)
                    < self.cluster.maximum_rule_count
        };
        let (load_balancer, reason) = if mode.is_empty() {
            (
                self.cluster.default_load_balancer,
                "it goes to the primary VM set's Basic load balancer",
            )
        } else if same(mode, "__auto__") {
            let emptiest = || {
                self.candidates()
                    .min_by_key(|name| usage.rules(name, service.internal))
            };
            let chosen = current(service).or(usage.pinned(service)).or_else(emptiest);
            (
                chosen.unwrap_or(self.cluster.default_load_balancer),
                "its azure-load-balancer-mode is __auto__",
            )
        } else {
            // A set that has shrunk to no nodes keeps the Services that it has.
            let named = self
                .cluster
                .vm_sets
                .iter()
                .map(|set| set.name)
                .chain(self.primary)
                .find(|set| same(set, mode));
            let named = named
                .map(|set| self.load_balancer_of(set))
                .or(current(service).filter(|name| same(name, mode)));
            (
                named.ok_or_else(|| self.unknown_set(mode))?,
                "its azure-load-balancer-mode names this VM set",
            )
        };
        if !has_room(&load_balancer) {
            return Err(format!(
                "load balancer {load_balancer} has reached maximumLoadBalancerRuleCount; raise that setting, or name \
                 another VM set in {MODE}"
            ));
        }
        if service.shares_frontend && !is_current(load_balancer) {
            return Err(crate::profiles::cannot_move(load_balancer));
        }
        Ok((load_balancer, reason))
    }

    pub fn select(&self, pool: &mut Pool, nodes: &[Node], standings: &[Standing]) {
        let is_default = same(pool.load_balancer, self.cluster.default_load_balancer);
        let Some(set) = (if is_default {
            self.primary
        } else {
            Some(pool.load_balancer)
        }) else {
            return pool.set_rest(Membership::Keep, "no node's machine has been found");
        };
        let reason = match set {
            "" => "it is not a standalone VM, which this Basic load balancer serves".into(),
            _ => format!("it is not in VM set {set}, which this Basic load balancer serves"),
        };
        pool.set_rest(Membership::Leave, &reason);
        for node in nodes {
            let is_in_set = node
                .machine
                .is_some_and(|machine| same(machine.vm_set, set));
            if node.is_machine_unread() {
                keep_unread(pool, node, standings[node.index()]);
            } else if is_in_set && !standings[node.index()].apply(pool, node) {
                pool.join(
                    node,
                    "it is in the VM set that this Basic load balancer serves",
                );
            }
        }
    }

    fn load_balancer_of(&self, set: &'static str) -> &'static str {
        if self.primary.is_some_and(|primary| same(primary, set)) {
            self.cluster.default_load_balancer
        } else {
            set
        }
    }

    /// The load balancers of the sets that have workers.
    fn candidates(&self) -> impl Iterator<Item = &'static str> {
        let has_workers = |set: &&VmSet| {
            let standing = Standing::by_labels(set.labels, self.cluster);
            !standing.is_control_plane() && !standing.is_excluded()
        };
        let sets = self.cluster.vm_sets.iter().filter(has_workers);
        sets.map(|set| self.load_balancer_of(set.name))
            .filter(|name| !name.is_empty())
    }

    fn unknown_set(&self, mode: &str) -> String {
        let mut message =
            format!("{MODE} is \"{mode}\", but no node is in such a VM set; use __auto__");
        for set in self
            .cluster
            .vm_sets
            .iter()
            .filter(|set| !set.name.is_empty())
        {
            message.extend([" or ", set.name]);
        }
        message
    }
}
