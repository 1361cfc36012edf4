//! A Service as the API server would store it: the manifest's labels, annotations and spec, with what the cluster has
//! assigned.

use std::{collections::BTreeSet, ops::RangeInclusive, sync::Arc};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Applied;
use crate::{
    cli::page::some_of,
    input::manifests::{check_keys, convert},
    model::{
        ArmJson, Cluster, Family, InternedStr, Service, Snapshot, names,
        service::{ServiceManifest, ServiceSpec},
    },
};

const NODE_PORTS: RangeInclusive<u16> = 30000..=32767;
const TYPES: [&str; 4] = ["ClusterIP", "NodePort", "LoadBalancer", "ExternalName"];
const PORT_KEYS: [&str; 6] = [
    "appProtocol",
    "name",
    "nodePort",
    "port",
    "protocol",
    "targetPort",
];
const SPEC_KEYS: [&str; 20] = [
    "allocateLoadBalancerNodePorts",
    "clusterIP",
    "clusterIPs",
    "externalIPs",
    "externalName",
    "externalTrafficPolicy",
    "healthCheckNodePort",
    "internalTrafficPolicy",
    "ipFamilies",
    "ipFamilyPolicy",
    "loadBalancerClass",
    "loadBalancerIP",
    "loadBalancerSourceRanges",
    "ports",
    "publishNotReadyAddresses",
    "selector",
    "sessionAffinity",
    "sessionAffinityConfig",
    "trafficDistribution",
    "type",
];

/// Stores Services with the node ports and IP families that the API server would assign.
pub struct ServiceApplier {
    /// Descending. The API server chooses at random, so these are stand-ins.
    free_node_ports: Vec<u16>,
    primary_family: Family,
    is_dual_stack: bool,
}

impl ServiceApplier {
    pub fn new(cluster: &Cluster) -> Self {
        let (mut taken, mut is_dual_stack) = (BTreeSet::new(), false);
        for service in cluster.services.values() {
            taken.extend(service.spec.ports.iter().map(|port| port.node_port));
            taken.insert(service.spec.health_check_node_port);
            is_dual_stack |= service.families().len() > 1;
        }
        for node in cluster.nodes.values() {
            let has = |family| node.internal_ip(family).is_some();
            is_dual_stack |= has(Family::IPv4) && has(Family::IPv6);
        }
        let own = cluster.services.get("default/kubernetes");
        let free = NODE_PORTS.rev().filter(|port| !taken.contains(port));
        Self {
            free_node_ports: free.collect(),
            primary_family: own.map_or(Family::IPv4, |own| own.families()[0]),
            is_dual_stack,
        }
    }

    pub fn apply(
        &mut self,
        snapshot: &mut Snapshot,
        object: &Value,
        warnings: &mut Vec<String>,
    ) -> Result<Applied> {
        let mut manifest: ServiceManifest = convert(object)?;
        let key = manifest.metadata.key();
        let old = snapshot.cluster.services.get(&key).cloned();
        set_defaults(&mut manifest.spec);
        check(&manifest.spec, &object["spec"]).context("spec")?;

        let mut stored = old.as_deref().map(|old| old.manifest.clone());
        let stored = stored.get_or_insert_with(|| {
            let mut new = ServiceManifest::default();
            new.metadata.name = manifest.metadata.name.clone();
            new.metadata.namespace = manifest.metadata.namespace.clone();
            new.metadata.uid = names::md5_hex(&key);
            new.metadata.creation_timestamp = Some(snapshot.now);
            new
        });
        self.assign_families(&mut manifest.spec, &stored.spec, &object["spec"]);
        if *manifest.spec.kind == *"LoadBalancer" {
            self.assign_node_ports(&mut manifest.spec, &stored.spec, &object["spec"])?;
        }
        warnings.extend(dropped_annotations(&key, stored, &manifest));
        stored.metadata.labels = manifest.metadata.labels;
        stored.metadata.annotations = manifest.metadata.annotations;
        stored.spec = manifest.spec;

        let new = Service::from(std::mem::take(stored));
        let applied = Applied::between(old.as_deref(), Some(&new));
        snapshot.cluster.services.insert(key, Arc::new(new));
        Ok(applied)
    }

    fn assign_families(&self, spec: &mut ServiceSpec, old: &ServiceSpec, given: &Value) {
        let families = &mut spec.ip_families;
        if families.is_empty() {
            families.clone_from(&old.ip_families);
        }
        if families.is_empty() {
            families.push(self.primary_family);
        }
        let policy = given["ipFamilyPolicy"].text();
        let wants_both =
            policy == "RequireDualStack" || (policy == "PreferDualStack" && self.is_dual_stack);
        match families[..] {
            _ if policy == "SingleStack" => families.truncate(1),
            [Family::IPv4] if wants_both => families.push(Family::IPv6),
            [Family::IPv6] if wants_both => families.push(Family::IPv4),
            _ => {}
        }
    }

    fn assign_node_ports(
        &mut self,
        spec: &mut ServiceSpec,
        old: &ServiceSpec,
        given: &Value,
    ) -> Result<()> {
        let mut allocate =
            || (self.free_node_ports.pop()).context("no node port is free; give each `nodePort`");
        for port in spec.ports.iter_mut().filter(|port| port.node_port == 0) {
            // kubectl merges ports by number, and the API server then keeps node ports by name.
            let old_ports = || old.ports.iter().filter(|old| old.node_port != 0);
            let kept = old_ports()
                .find(|old| (old.port, old.protocol) == (port.port, port.protocol))
                .or_else(|| old_ports().find(|old| old.name == port.name));
            port.node_port = match kept {
                Some(old) => old.node_port,
                None if given["allocateLoadBalancerNodePorts"] == false => 0,
                None => allocate()?,
            };
        }
        if *spec.external_traffic_policy != *"Local" {
            spec.health_check_node_port = 0;
        } else if spec.health_check_node_port == 0 {
            spec.health_check_node_port = match old.health_check_node_port {
                0 => allocate()?,
                kept => kept,
            };
        }
        Ok(())
    }
}

fn set_defaults(spec: &mut ServiceSpec) {
    let is_external = ["LoadBalancer", "NodePort"].contains(&spec.kind.as_str());
    let traffic_policy = if is_external { "Cluster" } else { "" };
    for (field, default) in [
        (&mut spec.kind, "ClusterIP"),
        (&mut spec.session_affinity, "None"),
        (&mut spec.external_traffic_policy, traffic_policy),
    ] {
        if field.is_empty() {
            *field = default.into();
        }
    }
}

/// The API server would refuse these mistakes, so no plan may be made of them.
fn check(spec: &ServiceSpec, given: &Value) -> Result<()> {
    check_keys(given, &SPEC_KEYS)?;
    for port in given["ports"].items() {
        check_keys(port, &PORT_KEYS).context("ports")?;
    }
    for (key, value, known) in [
        ("type", &spec.kind, &TYPES[..]),
        (
            "sessionAffinity",
            &spec.session_affinity,
            &["None", "ClientIP"],
        ),
        (
            "externalTrafficPolicy",
            &spec.external_traffic_policy,
            &["Cluster", "Local"],
        ),
    ] {
        ensure!(
            value.is_empty() || known.contains(&value.as_str()),
            "`{key}` must be one of {}",
            some_of(known)
        );
    }
    let has_ports = !spec.ports.is_empty() && spec.ports.iter().all(|port| port.port != 0);
    ensure!(
        has_ports || *spec.kind != *"LoadBalancer",
        "a LoadBalancer needs `ports`, each with a `port`"
    );
    Ok(())
}

/// A warning if the manifest lacks annotations that the Service has. Whether kubectl removes them depends on who set
/// them, which a snapshot does not record.
fn dropped_annotations(key: &str, old: &ServiceManifest, new: &ServiceManifest) -> Option<String> {
    let is_read_by_controller = |name: &str| {
        name.starts_with("service.beta.kubernetes.io/") || name.starts_with("poolkeeper.io/")
    };
    let dropped: Vec<&InternedStr> = (old.metadata.annotations.keys().iter())
        .filter(|name| is_read_by_controller(name) && new.metadata.annotations.get(name).is_none())
        .collect();
    (!dropped.is_empty()).then(|| {
        format!(
            "service {key}: planned without {}, which the manifest lacks. `kubectl apply` removes an annotation only if an earlier apply set it",
            some_of(&dropped)
        )
    })
}
