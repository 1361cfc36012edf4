//! Basic SKU: each VM set has a load balancer of its own.

use std::cmp::Reverse;

use common::Eligibility;
use poolkeeper_sdk::{Cluster, Membership, Node, Pool, Service, VmSet};

use crate::{Choice, current, is_on, keep_unread, same, usage::Usage};

const MODE: &str = "service.beta.kubernetes.io/azure-load-balancer-mode";

pub struct VmSets {
    cluster: &'static Cluster,
    /// The VM set behind the default load balancer.
    primary: Option<&'static str>,
}

impl VmSets {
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
        // Without a setting, the set that is behind the default load balancer already stays there. Otherwise the
        // largest set of workers is chosen. `false` sorts first.
        let rank = |set: &&VmSet| {
            let eligibility = Eligibility::by_labels(set.labels, cluster);
            let is_behind_default = set.load_balancers.contains(cluster.default_load_balancer);
            let is_behind_any = !set.load_balancers.is_empty();
            let is_standalone = set.name.is_empty();
            (
                !is_behind_default,
                eligibility.is_excluded(),
                eligibility.is_control_plane(),
                is_behind_any,
                is_standalone,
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
        let is_move = !is_on(service, load_balancer);
        let rules = usage.rules(load_balancer, service.internal).unwrap_or(0);
        if is_move && rules >= self.cluster.maximum_rule_count {
            return Err(format!(
                "load balancer {load_balancer} has reached maximumLoadBalancerRuleCount; raise that setting, or name \
                 another VM set in {MODE}"
            ));
        }
        if is_move && service.shares_frontend {
            return Err(crate::profiles::cannot_move(load_balancer));
        }
        Ok((load_balancer, reason))
    }

    pub fn select(&self, pool: &mut Pool, nodes: &[Node], eligibility_by_node: &[Eligibility]) {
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
                keep_unread(pool, node, eligibility_by_node[node.index()]);
            } else if is_in_set {
                let reason = "it is in the VM set that this Basic load balancer serves";
                eligibility_by_node[node.index()].decide(pool, node, Membership::Join, reason);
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
            let eligibility = Eligibility::by_labels(set.labels, self.cluster);
            !eligibility.is_control_plane() && !eligibility.is_excluded()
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
