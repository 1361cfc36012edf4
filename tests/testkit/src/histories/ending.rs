//! The end of every history: stop the faults, restart the controller, delete every Service and create each again.
//! Checks follow each of these.

use std::collections::BTreeSet;

use arm_simulator::{Cloud, Kind, Power, json::Json, name_of};
use poolkeeper::model::Node;
use serde_json::Value;

use super::{
    CheckResult, check,
    driver::{DRIFT_PERIOD, Driver},
    foreign::is_foreign,
    nodes::EXCLUSION_LABEL,
    paths::{Path, paths, rules},
    setup::Layout,
    spec::{Feature, Pin, SpecChange, service_name},
};

impl Driver {
    pub async fn end(&mut self) -> CheckResult {
        tracing::info!("END: faults stop");
        self.normalise_for_comparison();
        self.quiet_period().await?;
        if self.has_lost_a_drain_record {
            self.clear_admin_states();
            self.quiet_period().await?;
        }
        let cloud = self.rig.cloud();
        let paths = paths(&cloud);
        for slot in self.services.keys() {
            self.check_served(&cloud, &paths, *slot)?;
        }
        self.check_nodes(&cloud, &paths)?;
        self.check_no_drain_is_left(&paths)?;

        self.check_restart_writes_nothing().await?;
        self.check_equals_fresh_run().await
    }

    async fn check_restart_writes_nothing(&mut self) -> CheckResult {
        tracing::info!("END: restart");
        let writes = self.tally().writes;
        self.rig.start().await;
        self.settle().await?;
        // A deleted Node's VM stays in an outbound pool, and a deny rule names it for as long as the controller
        // remembers the Node. A restart forgets the Node, which takes one write.
        let forgets_a_deny_rule = self.has_lost_a_node
            && self.setup.layout == Layout::Provisioned
            && self
                .services
                .values()
                .any(|live| live.spec.has(Feature::NoFloatingIp));
        check!(
            NextPlanEmpty,
            self.tally().writes <= writes + usize::from(forgets_a_deny_rule),
            "a restart made {} writes",
            self.tally().writes - writes
        );
        Ok(())
    }

    /// Whether an internal Service shares an address that it no longer pins. It keeps that address, where a fresh run
    /// would give it one of its own.
    fn shares_an_unpinned_address(&self) -> bool {
        for (&slot, live) in &self.services {
            if live.spec.pin != Pin::None || !live.spec.has(Feature::Internal) {
                continue;
            }
            let own = self.ingress(slot);
            for &other in self.services.keys() {
                if other != slot
                    && self
                        .ingress(other)
                        .iter()
                        .any(|address| own.contains(address))
                {
                    return true;
                }
            }
        }
        false
    }

    /// Deleting every Service leaves Azure as it was at first, so creating them again is a fresh run.
    async fn check_equals_fresh_run(&mut self) -> CheckResult {
        let shares_unpinned = self.shares_an_unpinned_address();

        tracing::info!("END: delete all Services");
        let state = self.comparable_state();
        let services = self.services.clone();
        for slot in services.keys() {
            self.delete_service(*slot);
        }
        self.settle().await?;
        self.check_nothing_leaks()?;

        tracing::info!("END: fresh run");
        for (slot, live) in services {
            self.create_service(slot, live.spec, live.serial);
        }
        self.rig.start().await;
        self.settle().await?;
        if self.comparable_state() != state {
            // A scale set that upgrades its instances by itself is an outside writer too.
            self.rig.run_for(DRIFT_PERIOD).await;
            self.settle().await?;
        }
        let fresh = self.comparable_state();
        let extra: Vec<_> = state.difference(&fresh).collect();
        let missing: Vec<_> = fresh.difference(&state).collect();
        check!(
            EqualsFreshRun,
            state == fresh || shares_unpinned,
            "the history left {extra:#?}; a fresh run has {missing:#?}"
        );
        Ok(())
    }

    /// Removes what would rightly make the result differ from a fresh run: policies, invalid annotations, pins of
    /// allocated addresses, stopped VMs, Nodes without a VM, and groups without an eligible Node.
    fn normalise_for_comparison(&mut self) {
        self.rig.set_policies(Vec::new());
        let unready = self.nodes().into_iter().filter(|node| !node.is_ready());
        let unready: BTreeSet<String> = unready.map(|node| node.name().to_string()).collect();
        self.checker().exceptions.unnoticed_starts = unready;
        self.has_unloadable_policy = false;
        for (slot, live) in self.services.clone() {
            let mut changes = Vec::new();
            if live.spec.has(Feature::BadAnnotation) {
                changes.push(SpecChange::Toggle(Feature::BadAnnotation));
            }
            if matches!(live.spec.pin, Pin::Allocated(_)) {
                changes.push(SpecChange::Unpin);
            }
            self.change_service(slot, &changes);
            // An excluded node stays for as long as it has a Service's only endpoints.
            if self.setup.layout != Layout::SeveralLoadBalancers {
                self.rig
                    .kubernetes(|store| store.set_endpoints(&service_name(slot), &[""; 0]));
            }
        }
        self.outside(|cloud| {
            for host in &self.hosts {
                cloud.set_power(&host.name, Power::Running);
            }
        });
        for node in self.nodes() {
            let has_machine = self
                .hosts
                .iter()
                .any(|host| host.name == node.name().as_str());
            self.rig.kubernetes(|store| match has_machine {
                true if node.is_ready() => {}
                true => store.set_ready(node.name(), true),
                false => store.delete_node(node.name()),
            });
        }
        for group in ["web", "db"] {
            if !self
                .eligible_nodes()
                .iter()
                .any(|name| name.starts_with(group))
            {
                self.scale_out(group);
            }
        }
    }

    pub fn nodes(&self) -> Vec<Node> {
        self.rig.kubernetes(|store| {
            store
                .cluster
                .nodes
                .values()
                .map(|node| Node::clone(node))
                .collect()
        })
    }

    /// The Nodes that the default policy puts into pools.
    pub fn eligible_nodes(&self) -> Vec<String> {
        let nodes = self
            .nodes()
            .into_iter()
            .filter(|node| node.metadata.labels.get(EXCLUSION_LABEL).is_none());
        nodes
            .map(|node| node.name().to_string())
            .filter(|name| !name.starts_with("control"))
            .collect()
    }

    /// One line for each part of Azure that must not depend on history.
    fn comparable_state(&self) -> BTreeSet<String> {
        let cloud = self.rig.cloud();
        let paths = paths(&cloud);
        let mut state = BTreeSet::new();
        for (path, rule) in rules(&cloud) {
            state.insert(format!(
                "rule {} {}",
                rule["name"],
                self.describe_rule(&cloud, &path, rule)
            ));
            // With several load balancers, a Service stays on the one that it got first, so its members may differ.
            let is_sticky = self.setup.layout == Layout::SeveralLoadBalancers;
            let members = if is_sticky {
                Vec::new()
            } else {
                self.workers_among(&paths[&path].names())
            };
            state.insert(format!("rule {} is served by {members:?}", rule["name"]));
        }
        let ours = |kind, list| {
            cloud
                .stored(kind)
                .flat_map(move |body| body.list(list))
                .filter(|c| !is_foreign(c))
        };
        state.extend(
            ours(Kind::LoadBalancer, "probes").map(|probe| format!("probe {}", probe["name"])),
        );
        state.extend(
            ours(Kind::SecurityGroup, "securityRules")
                .map(|rule| format!("security rule {}", rule["name"])),
        );
        state.insert(format!(
            "{} frontends",
            ours(Kind::LoadBalancer, "frontendIPConfigurations").count()
        ));
        for kind in [Kind::PublicIp, Kind::PrivateLinkService] {
            state.insert(format!("{} of {kind:?}", cloud.stored(kind).count()));
        }
        state
    }

    /// A rule's properties, with each resource id replaced by what it stands for.
    fn describe_rule(&self, cloud: &Cloud, path: &Path, rule: &Value) -> Value {
        let mut properties = rule["properties"].clone();
        properties["probe"] = cloud
            .probe_of(rule)
            .map(|probe| probe["properties"].clone())
            .into();
        properties["backendAddressPool"] = rule.link("backendAddressPool").map(name_of).into();
        properties["backendAddressPools"] = rule.list("backendAddressPools").len().into();
        properties["frontendIPConfiguration"] = cloud.public_ip_at(&path.address).is_some().into();
        properties
    }
}
