//! The checks once faults have stopped.

use std::collections::BTreeSet;

use arm_simulator::{Cloud, Kind, Power, json::Json, name_of};
use poolkeeper::model::{Family, Node};
use serde_json::{Value, json};

use super::{
    Finding, check,
    driver::{DRIFT_PERIOD, Driver},
    foreign::{self, ROUTE_TABLE, is_foreign},
    nodes::EXCLUSION_LABEL,
    paths::{Path, Paths, paths, rules},
    setup::Layout,
    sources::Source,
    spec::{Feature, Pin, Spec, Tweak, service_name},
};

impl Driver {
    /// Deleting every Service leaves Azure as it was at first, so creating them again is a fresh run.
    pub async fn end(&mut self) -> Finding {
        tracing::info!("END: faults stop");
        self.heal();
        self.calm().await?;
        if self.has_lost_a_drain_record {
            self.clear_admin_states();
            self.calm().await?;
        }
        let cloud = self.rig.cloud();
        let paths = paths(&cloud);
        self.services
            .keys()
            .try_for_each(|slot| self.check_served(&cloud, &paths, *slot))?;
        self.check_nodes(&cloud, &paths)?;
        self.check_no_drain_is_left(&paths)?;

        tracing::info!("END: restart");
        let writes = self.tally().writes;
        self.rig.start().await;
        self.settle().await?;
        // A deleted Node's machine stays in an outbound pool, and keeps its deny rule while the Node is remembered.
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

        // A Service that gives up its pin keeps its address, even one that it shares.
        let shares_unpinned = self.services.iter().any(|(slot, live)| {
            let ingress = |slot: &usize| {
                self.rig
                    .kubernetes(|store| store.ingress(&service_name(*slot)))
            };
            let is_shared = |address: &String| {
                self.services
                    .keys()
                    .any(|other| other != slot && ingress(other).contains(address))
            };
            live.spec.pin == Pin::None
                && live.spec.has(Feature::Internal)
                && ingress(slot).iter().any(is_shared)
        });

        tracing::info!("END: delete all Services");
        let (facts, services) = (self.facts(), self.services.clone());
        services.keys().for_each(|slot| self.delete_service(*slot));
        self.settle().await?;
        self.check_nothing_leaks()?;

        tracing::info!("END: fresh run");
        services
            .into_iter()
            .for_each(|(slot, live)| self.create_service(slot, live.spec, live.serial));
        self.rig.start().await;
        self.settle().await?;
        if self.facts() != facts {
            // A scale set that upgrades its instances by itself is an outside writer too.
            self.rig.run_for(DRIFT_PERIOD).await;
            self.settle().await?;
        }
        let fresh = self.facts();
        let (extra, missing): (Vec<_>, Vec<_>) = (
            facts.difference(&fresh).collect(),
            fresh.difference(&facts).collect(),
        );
        check!(
            EqualsFreshRun,
            facts == fresh || shares_unpinned,
            "the history left {extra:#?}; a fresh run has {missing:#?}"
        );
        Ok(())
    }

    /// Undoes whatever rightly keeps a result from equalling a fresh one: mistakes, held changes and allocated pins.
    fn heal(&mut self) {
        self.rig.set_policies(Vec::new());
        let unready = self.nodes().into_iter().filter(|node| !node.is_ready());
        let unready: BTreeSet<String> = unready.map(|node| node.name().to_string()).collect();
        self.judge().excuses.unnoticed_starts = unready;
        self.is_frozen = false;
        for (slot, live) in self.services.clone() {
            let mistake = live
                .spec
                .has(Feature::BadAnnotation)
                .then_some(Tweak::Toggle(Feature::BadAnnotation));
            let pin = matches!(live.spec.pin, Pin::Allocated(_)).then_some(Tweak::Unpin);
            self.change_service(slot, &Vec::from_iter(mistake.into_iter().chain(pin)));
            // An excluded node stays for as long as it has a Service's only endpoints.
            if self.setup.layout != Layout::SeveralLoadBalancers {
                self.rig
                    .kubernetes(|store| store.set_endpoints(&service_name(slot), &[""; 0]));
            }
        }
        self.outside(|cloud| {
            self.hosts
                .iter()
                .for_each(|host| cloud.set_power(&host.name, Power::Running))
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

    fn nodes(&self) -> Vec<Node> {
        self.rig.kubernetes(|store| {
            store
                .cluster
                .nodes
                .values()
                .map(|node| Node::clone(node))
                .collect()
        })
    }

    fn eligible_nodes(&self) -> Vec<String> {
        let nodes = self
            .nodes()
            .into_iter()
            .filter(|node| node.metadata.labels.get(EXCLUSION_LABEL).is_none());
        nodes
            .map(|node| node.name().to_string())
            .filter(|name| !name.starts_with("control"))
            .collect()
    }

    /// Compares Azure and a Service's status with its spec.
    pub fn check_served(&self, cloud: &Cloud, paths: &Paths, slot: usize) -> Finding {
        let (name, live) = (service_name(slot), &self.services[&slot]);
        let (spec, ingress) = (
            &live.spec,
            self.rig.kubernetes(|store| store.ingress(&name)),
        );
        let families = if spec.has(Feature::ClusterIp) {
            0
        } else {
            1 + usize::from(spec.has(Feature::DualStack))
        };
        check!(
            ServedAsAsked,
            ingress.len() == families,
            "{name} has the addresses {ingress:?}"
        );
        if let Some(address) = ingress.iter().find(|address| !address.contains(':')) {
            let start = wanted_address(cloud, spec);
            let fits = if spec.pin == Pin::None {
                address.starts_with(&start)
            } else {
                *address == start
            };
            check!(ServedAsAsked, fits, "{name} has {address}, not {start}");
            let frontend = cloud
                .frontend_at(address)
                .unwrap_or_default()
                .to_lowercase();
            let is_elsewhere = ["/loadbalancers/db", "/loadbalancers/second"]
                .iter()
                .any(|at| frontend.contains(at));
            let may_choose =
                self.setup.layout == Layout::SeveralLoadBalancers && !spec.has(Feature::Elsewhere);
            check!(
                ServedAsAsked,
                may_choose || is_elsewhere == spec.has(Feature::Elsewhere),
                "{name} is on {frontend}"
            );
        }
        let own: Vec<_> = paths
            .iter()
            .filter(|(path, _)| path.prefix == live.prefix)
            .collect();
        let found: BTreeSet<_> = own
            .iter()
            .map(|(p, _)| (&p.address, p.protocol.to_uppercase(), p.port))
            .collect();
        let wanted = ingress.iter().flat_map(|at| {
            spec.ports()
                .map(move |(protocol, port)| (at, protocol.into(), port))
        });
        check!(
            ServedAsAsked,
            found == wanted.collect(),
            "{name} at {ingress:?} has the rules {found:?}"
        );
        let has_own_pool =
            self.setup.layout == Layout::SeveralLoadBalancers && spec.has(Feature::Local);
        let judge = self.judge();
        for (path, reach) in own {
            let open_to = judge.open_to(path, reach);
            check!(
                ServedAsAsked,
                !path.is_filtered() || open_to.iter().all(|source| spec.permits(source)),
                "{name} at {path} is open to {open_to:?}"
            );
            let must_reach = |source: &Source| match source {
                Source::Neighbour => path.is_internal() && spec.permits(*source),
                _ => path.is_filtered() && spec.permits(*source),
            };
            for member in judge.serving(reach) {
                for source in Source::ALL.into_iter().filter(must_reach) {
                    check!(
                        ServedAsAsked,
                        member.admits.contains(source),
                        "{name} at {path} is shut to {source:?} on {}",
                        member.name
                    );
                }
                check!(
                    ServedAsAsked,
                    member.admits_probes,
                    "{name} at {path} is shut to Azure's probes on {}",
                    member.name
                );
            }
            check!(
                ServedAsAsked,
                has_own_pool || !reach.members.is_empty(),
                "{name} has no backend at {path}"
            );
        }
        Ok(())
    }

    fn check_nodes(&self, cloud: &Cloud, paths: &Paths) -> Finding {
        let (eligible, nodes) = (self.eligible_nodes(), self.nodes());
        for (path, reach) in paths.iter().filter(|_| self.setup.has_one_pair()) {
            let members = self.workers_among(&reach.names());
            check!(
                ServedAsAsked,
                members == eligible,
                "{path} is served by {members:?}, not {eligible:?}"
            );
        }
        if !self.setup.node_controllers {
            return Ok(());
        }
        let mut wanted = BTreeSet::new();
        for node in &nodes {
            let (ranges, hop) = (&node.spec.pod_ranges, node.internal_ip(Family::IPv4));
            check!(
                ServedAsAsked,
                node.spec.taints.is_empty() && ranges.len() == 1,
                "{} has {:?}",
                node.name(),
                node.spec
            );
            wanted.insert(json!([ranges[0], hop]).to_string());
        }
        let table = cloud.get(ROUTE_TABLE);
        let ours = table
            .list("routes")
            .iter()
            .filter(|route| !is_foreign(route));
        let found = ours.map(|route| {
            json!([route.prop("addressPrefix"), route.prop("nextHopIpAddress")]).to_string()
        });
        let found: BTreeSet<String> = found.collect();
        check!(
            ServedAsAsked,
            found == wanted,
            "the routes are {found:?}, not {wanted:?}"
        );
        Ok(())
    }

    /// The default policy leaves control-plane nodes where they are, and so does the host with machines that are no Node.
    fn workers_among(&self, machines: &[String]) -> Vec<String> {
        let is_worker = |name: &&String| {
            !name.starts_with("control") && self.rig.kubernetes(|k| k.node(name).is_some())
        };
        machines.iter().filter(is_worker).cloned().collect()
    }

    /// All that must not depend on history.
    fn facts(&self) -> BTreeSet<String> {
        let cloud = self.rig.cloud();
        let (paths, mut facts) = (paths(&cloud), BTreeSet::new());
        for (path, rule) in rules(&cloud) {
            facts.insert(format!(
                "rule {} {}",
                rule["name"],
                self.describe_rule(&cloud, &path, rule)
            ));
            let is_sticky = self.setup.layout == Layout::SeveralLoadBalancers;
            let members = if is_sticky {
                Vec::new()
            } else {
                self.workers_among(&paths[&path].names())
            };
            facts.insert(format!("rule {} is served by {members:?}", rule["name"]));
        }
        let ours = |kind, list| {
            cloud
                .stored(kind)
                .flat_map(move |body| body.list(list))
                .filter(|c| !is_foreign(c))
        };
        facts.extend(
            ours(Kind::LoadBalancer, "probes").map(|probe| format!("probe {}", probe["name"])),
        );
        facts.extend(
            ours(Kind::SecurityGroup, "securityRules")
                .map(|rule| format!("security rule {}", rule["name"])),
        );
        facts.insert(format!(
            "{} frontends",
            ours(Kind::LoadBalancer, "frontendIPConfigurations").count()
        ));
        for kind in [Kind::PublicIp, Kind::PrivateLinkService] {
            facts.insert(format!("{} of {kind:?}", cloud.stored(kind).count()));
        }
        facts
    }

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

    fn check_nothing_leaks(&self) -> Finding {
        let cloud = self.rig.cloud();
        let mut left: Vec<String> = self.rig.kubernetes(|k| {
            k.cluster
                .services
                .keys()
                .map(|key| key.to_string())
                .collect()
        });
        let ours = |kind| cloud.stored(kind).filter(|body| !is_foreign(body));
        left.extend(
            ours(Kind::PublicIp)
                .chain(ours(Kind::PrivateLinkService))
                .map(|body| body["name"].to_string()),
        );
        for balancer in ours(Kind::LoadBalancer) {
            let children = Kind::LoadBalancer
                .children()
                .iter()
                .flat_map(|list| balancer.list(list));
            // Beside someone else's frontend, a pool of the cluster's name may be the provisioner's. Only Nodes
            // leave it, and a machine or model that had none at the time may have one now.
            let may_stay = |pool: &Value| {
                let has_egress =
                    !balancer.list("outboundRules").is_empty() && pool["name"] == "alpha";
                ["alpha", "alpha-IPv6"].contains(&pool["name"].text())
                    && (has_egress
                        || self.has_lost_a_node
                        || self
                            .workers_among(&cloud.members(pool["id"].text()))
                            .is_empty())
            };
            let leaked = children.filter(|child| !is_foreign(child) && !may_stay(child));
            left.extend(leaked.map(|child| format!("{} on {}", child["name"], balancer["name"])));
            if !balancer
                .list("frontendIPConfigurations")
                .iter()
                .any(is_foreign)
            {
                left.push(balancer["name"].to_string());
            }
        }
        let neighbour = foreign::other_cluster(&cloud);
        let rules = cloud
            .stored(Kind::SecurityGroup)
            .flat_map(|group| group.list("securityRules"));
        let leaked = rules.filter(|rule| {
            !is_foreign(rule) && *rule.prop("destinationAddressPrefix") != *neighbour
        });
        left.extend(leaked.map(|rule| rule["name"].to_string()));
        check!(NothingLeaks, left.is_empty(), "{} is left", left.join(", "));
        Ok(())
    }
}

/// The IPv4 address that a Service pins, or else the start of the one that it should be given.
fn wanted_address(cloud: &Cloud, spec: &Spec) -> String {
    match (&spec.pin, spec.has(Feature::Internal)) {
        (Pin::Allocated(address), _) => address.clone(),
        (Pin::Chosen(number), true) => Spec::chosen_private_address(*number),
        (Pin::Chosen(number), false) => cloud
            .get(&format!("publicIPAddresses/{}", foreign::address(*number)))
            .prop("ipAddress")
            .text()
            .into(),
        (Pin::None, true) if spec.has(Feature::SpareSubnet) => "10.225.".into(),
        (Pin::None, true) => "10.224.".into(),
        (Pin::None, false) => "198.18.".into(),
    }
}
