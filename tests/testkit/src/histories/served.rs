//! The check `ServedAsAsked`: addresses, rules, access, pool members and routes match the specs and the Nodes.

use std::collections::BTreeSet;

use arm_simulator::{Cloud, json::Json};
use poolkeeper::model::Family;
use serde_json::json;

use super::{
    CheckResult, check,
    driver::Driver,
    foreign::{self, ROUTE_TABLE, is_foreign},
    paths::{Path, PathState, Paths},
    setup::Layout,
    sources::Source,
    spec::{Feature, Pin, Spec, service_name},
};

impl Driver {
    /// Compares Azure and a Service's status with its spec.
    pub fn check_served(&self, cloud: &Cloud, paths: &Paths, slot: usize) -> CheckResult {
        let live = &self.services[&slot];
        let name = service_name(slot);
        let ingress = self.ingress(slot);
        self.check_addresses(cloud, &name, &live.spec, &ingress)?;

        let own: Vec<_> = paths
            .iter()
            .filter(|(path, _)| path.prefix == live.prefix)
            .collect();
        let mut found = BTreeSet::new();
        for (path, _) in &own {
            found.insert((&path.address, path.protocol.to_uppercase(), path.port));
        }
        let mut wanted = BTreeSet::new();
        for address in &ingress {
            for (protocol, port) in live.spec.ports() {
                wanted.insert((address, protocol.to_owned(), port));
            }
        }
        check!(
            ServedAsAsked,
            found == wanted,
            "{name} at {ingress:?} has the rules {found:?}"
        );
        for (path, state) in own {
            self.check_access(&name, &live.spec, path, state)?;
        }
        Ok(())
    }

    /// The Service has one address of each family, and the IPv4 one is of the right kind and load balancer.
    fn check_addresses(
        &self,
        cloud: &Cloud,
        name: &str,
        spec: &Spec,
        ingress: &[String],
    ) -> CheckResult {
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
        Ok(())
    }

    /// The rule has a backend, and each member is open to Azure's probes and to exactly the permitted sources.
    fn check_access(&self, name: &str, spec: &Spec, path: &Path, state: &PathState) -> CheckResult {
        // The pool of a Local Service is empty while the Service has no endpoint.
        let has_own_pool =
            self.setup.layout == Layout::SeveralLoadBalancers && spec.has(Feature::Local);
        let checker = self.checker();
        let open_to = checker.open_to(path, state);
        check!(
            ServedAsAsked,
            !path.is_filtered() || open_to.iter().all(|source| spec.permits(source)),
            "{name} at {path} is open to {open_to:?}"
        );
        let must_reach = |source: &Source| match source {
            Source::Neighbour => path.is_internal() && spec.permits(*source),
            _ => path.is_filtered() && spec.permits(*source),
        };
        for member in checker.serving(state) {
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
            has_own_pool || !state.members.is_empty(),
            "{name} has no backend at {path}"
        );
        Ok(())
    }

    /// With one load balancer of each type, the eligible Nodes serve every rule. With the node controllers on, each
    /// Node has a podCIDR and a route.
    pub fn check_nodes(&self, cloud: &Cloud, paths: &Paths) -> CheckResult {
        let (eligible, nodes) = (self.eligible_nodes(), self.nodes());
        for (path, state) in paths
            .iter()
            .filter(|_| self.setup.has_one_load_balancer_per_type())
        {
            let members = self.workers_among(&state.names());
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

    /// Leaves out the VMs whose membership depends on history: the controller neither adds nor removes control-plane
    /// nodes, or VMs that have no Node.
    pub fn workers_among(&self, machines: &[String]) -> Vec<String> {
        let is_worker = |name: &&String| {
            !name.starts_with("control") && self.rig.kubernetes(|k| k.node(name).is_some())
        };
        machines.iter().filter(is_worker).cloned().collect()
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
