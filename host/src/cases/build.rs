//! Builds the snapshot that a case describes, and applies its steps. Times and addresses have fixed defaults, so a case
//! gives the same snapshot on every run.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::json;

use super::{
    format::{Case, CaseNode, CaseService, ShortPort, Status, Step, service_key},
    machines, manifests, pools,
};
use crate::{
    config,
    model::{
        Condition, Family, InternedStr, Labels, Node, Settings, Snapshot, Taint,
        service::{ANNOTATION_PREFIX, Port, Protocol, ServiceManifest},
    },
    snapshot_file,
};

/// 2030-01-01T00:00:00Z
const DEFAULT_NOW: Timestamp = Timestamp::constant(1_893_456_000, 0);
const DEFAULT_AGE: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_NODES: usize = 20_000;

/// Files that the case names are relative to `folder`.
pub fn snapshot(case: &Case, folder: &Path) -> Result<Snapshot> {
    let mut snapshot = match &case.snapshot {
        Some(name) => {
            ensure!(
                case.cloud_config.is_none() && case.pools.0.is_empty(),
                "a snapshot brings its own configuration and pools; remove `cloudConfig` and `pools`, or `snapshot`"
            );
            snapshot_file::read(&folder.join(name))?.snapshot
        }
        None => Snapshot {
            now: DEFAULT_NOW,
            settings: settings(case).context("cloudConfig")?,
            ..Snapshot::default()
        },
    };
    snapshot.now = case.now.unwrap_or(snapshot.now);

    let mut from_manifests = Vec::new();
    for entry in &case.manifests {
        from_manifests.extend(manifests::add(&mut snapshot.cluster, entry, folder)?);
    }
    add_nodes(&mut snapshot, &case.nodes.0, from_manifests, DEFAULT_AGE)?;
    machines::answer_reads(&mut snapshot);
    match &case.services {
        Some(services) => {
            for ((name, description), position) in services.0.iter().zip(0..) {
                add_service(&mut snapshot, name, description, DEFAULT_AGE, position)
                    .with_context(|| format!("services: {name}"))?;
            }
        }
        None if snapshot.cluster.services.is_empty() => add_service(
            &mut snapshot,
            "web",
            &CaseService::default(),
            DEFAULT_AGE,
            0,
        )?,
        None => {}
    }
    let namespaces = case
        .namespaces
        .iter()
        .map(|(name, labels)| (name.clone(), labels.clone().into()));
    snapshot.cluster.namespace_labels.extend(namespaces);
    pools::add(&mut snapshot, &case.pools.0)?;
    Ok(snapshot)
}

/// Applies a step to the snapshot. Its changes are dated now, and the objects that it adds have age zero.
pub fn apply_step(snapshot: &mut Snapshot, step: &Step) -> Result<()> {
    let wait = step.wait.map_or(Duration::ZERO, |wait| wait.0);
    snapshot.now = snapshot
        .now
        .checked_add(wait)
        .ok()
        .context("`wait` is too long")?;
    // A machine that is described afresh stays in its pools.
    let profiles = snapshot.azure.profiles.clone();
    add_nodes(snapshot, &step.nodes.0, Vec::new(), Duration::ZERO)?;
    for (id, profile) in &mut snapshot.azure.profiles {
        *profile = profiles.get(id).unwrap_or(profile).clone();
    }
    machines::answer_reads(snapshot);
    for ((name, description), position) in step.services.0.iter().zip(0..) {
        add_service(snapshot, name, description, Duration::ZERO, position)
            .with_context(|| format!("services: {name}"))?;
    }
    let cluster = &mut snapshot.cluster;
    for (name, labels) in &step.namespaces {
        cluster
            .namespace_labels
            .insert(name.clone(), labels.clone().into());
    }
    for name in &step.delete {
        if let Some(node) = cluster.nodes.remove(name.as_str()) {
            cluster
                .departed
                .insert(node.name().clone(), (node, snapshot.now));
            continue;
        }
        let service = cluster.services.get(&service_key(name));
        let service =
            service.with_context(|| format!("delete: there is no node or Service {name}"))?;
        let mut manifest = service.manifest.clone();
        manifest.metadata.deletion_timestamp = Some(snapshot.now);
        manifests::add_service(cluster, manifest);
    }
    Ok(())
}

fn settings(case: &Case) -> Result<Settings> {
    let defaults = json!({
        "subscriptionId": "00000000-0000-0000-0000-000000000000",
        "tenantId": "00000000-0000-0000-0000-000000000000",
        "useManagedIdentityExtension": "true",
        "resourceGroup": "cluster",
        "location": "westeurope",
        "vnetName": "cluster",
        "subnetName": "nodes",
        "securityGroupName": "cluster",
        "loadBalancerSku": "standard",
    });
    let nothing = config::AzureJson::default();
    config::for_case(
        case.cloud_config.as_ref().unwrap_or(&nothing),
        serde_json::from_value(defaults)?,
    )
}

/// A description adds a node, or changes the one of that name from the manifests or the snapshot.
fn add_nodes(
    snapshot: &mut Snapshot,
    descriptions: &[(String, CaseNode)],
    from_manifests: Vec<InternedStr>,
    age: Duration,
) -> Result<()> {
    let described = descriptions.iter().fold(0, |sum: usize, (_, description)| {
        sum.saturating_add(description.count.unwrap_or(1))
    });
    ensure!(
        described.saturating_add(snapshot.cluster.nodes.len()) <= MAX_NODES,
        "a case may have at most {MAX_NODES} nodes"
    );
    let plain = CaseNode::default();
    // By node name: its description, and whether it still needs a machine.
    let mut pending: BTreeMap<InternedStr, _> = from_manifests
        .into_iter()
        .map(|name| (name, (&plain, true)))
        .collect();
    for (name, description) in descriptions {
        let names: Vec<InternedStr> = match description.count {
            Some(count) => (1..=count)
                .map(|number| format!("{name}-{number}").into())
                .collect(),
            None => vec![name.as_str().into()],
        };
        for name in names {
            let lacks_machine =
                pending.contains_key(&name) || !snapshot.cluster.nodes.contains_key(&name);
            pending.insert(name, (description, lacks_machine));
        }
    }
    // A node's address is made from its serial number, so serials whose address some node has are skipped.
    let nodes = snapshot.cluster.nodes.values();
    let taken: BTreeSet<_> = nodes.flat_map(|node| node.internal_ips()).collect();
    let serials = (0..).filter(|serial| !taken.contains(&machines::address(Family::IPv4, *serial)));
    for ((name, (description, lacks_machine)), serial) in pending.into_iter().zip(serials) {
        let known = snapshot
            .cluster
            .nodes
            .remove(&name)
            .map(Arc::unwrap_or_clone);
        let mut node = build_node(&name, known, description, snapshot.now, age)
            .with_context(|| format!("nodes: {name}"))?;
        if lacks_machine || description.describes_machine() {
            machines::attach(snapshot, &mut node, description, serial);
        }
        snapshot.cluster.nodes.insert(name, node.into());
    }
    Ok(())
}

fn build_node(
    name: &InternedStr,
    known: Option<Node>,
    description: &CaseNode,
    now: Timestamp,
    age: Duration,
) -> Result<Node> {
    let ago = |span: Duration| {
        now.checked_sub(span)
            .ok()
            .context("`age` or `since` is too long")
    };
    let is_new = known.is_none();
    let mut node = known.unwrap_or_default();
    let created = ago(description.age.map_or(age, |age| age.0))?;
    if description.age.is_some() || node.metadata.creation_timestamp.is_none() {
        node.metadata.creation_timestamp = Some(created);
    }
    let since = Some(
        description
            .since
            .map_or(Ok(created), |since| ago(since.0))?,
    );
    node.metadata.name = name.clone();
    overlay(&mut node.metadata.labels, &description.labels);
    remove(&mut node.metadata.labels, &description.remove_labels);
    node.spec
        .taints
        .retain(|taint| !description.remove_taints.contains(&taint.key));
    overlay(&mut node.metadata.annotations, &description.annotations);
    if let Some(deleting) = description.deleting {
        node.metadata.deletion_timestamp = since.filter(|_| deleting);
    }
    node.spec.unschedulable = description.cordoned.unwrap_or(node.spec.unschedulable);
    node.spec
        .taints
        .extend(description.taints.iter().map(|taint| Taint {
            time_added: since,
            ..taint.0.clone()
        }));
    let ready = description
        .ready
        .clone()
        .or_else(|| is_new.then(|| Status("True".into())))
        .map(|status| (InternedStr::from("Ready"), status));
    for (kind, status) in ready.into_iter().chain(description.conditions.clone()) {
        node.status
            .conditions
            .retain(|condition| condition.kind != kind);
        node.status.conditions.push(Condition {
            kind,
            status: status.0,
            since,
            ..Condition::default()
        });
    }
    Ok(node)
}

fn add_service(
    snapshot: &mut Snapshot,
    name: &str,
    description: &CaseService,
    age: Duration,
    position: u64,
) -> Result<()> {
    let key = service_key(name);
    let mut manifest = match snapshot.cluster.services.get(&key) {
        Some(known) => known.manifest.clone(),
        None => new_service(
            &key,
            snapshot
                .now
                .checked_sub(age)?
                .checked_add(Duration::from_millis(position))?,
        ),
    };
    overlay(&mut manifest.metadata.labels, &description.labels);
    overlay(&mut manifest.metadata.annotations, &description.annotations);
    remove(&mut manifest.metadata.labels, &description.remove_labels);
    remove(
        &mut manifest.metadata.annotations,
        &description.remove_annotations,
    );
    if let Some(internal) = description.internal {
        let key = format!("{ANNOTATION_PREFIX}azure-load-balancer-internal");
        overlay(
            &mut manifest.metadata.annotations,
            &[(key.into(), internal.to_string().into())].into(),
        );
    }
    let spec = &mut manifest.spec;
    if let Some(ports) = &description.ports {
        spec.ports = ports.iter().copied().map(port).collect();
    }
    if let Some(families) = &description.families {
        spec.ip_families.clone_from(families);
    }
    if let Some(ranges) = &description.source_ranges {
        spec.load_balancer_source_ranges.clone_from(ranges);
    }
    if let Some(local) = description.local {
        spec.external_traffic_policy = if local { "Local" } else { "Cluster" }.into();
        spec.health_check_node_port = if local { 32_000 } else { 0 };
    }
    if description.endpoints.is_some() || description.unready_endpoints.is_some() {
        let (cluster, mut nodes) = (&mut snapshot.cluster, BTreeMap::new());
        for (names, is_ready) in [
            (&description.unready_endpoints, false),
            (&description.endpoints, true),
        ] {
            for node in names.iter().flatten() {
                ensure!(
                    cluster.nodes.contains_key(node),
                    "endpoints: there is no node {node}"
                );
                nodes.insert(node.clone(), is_ready);
            }
        }
        cluster.endpoints.remove(&key);
        cluster.unready_endpoints.remove(&key);
        cluster.set_endpoints(&key, &InternedStr::default(), &nodes);
    }
    manifests::add_service(&mut snapshot.cluster, manifest);
    Ok(())
}

fn new_service(key: &str, created: Timestamp) -> ServiceManifest {
    let (namespace, name) = key.split_once('/').unwrap_or_default();
    let mut manifest = ServiceManifest::default();
    manifest.metadata.namespace = Some(namespace.into());
    manifest.metadata.name = name.into();
    manifest.metadata.creation_timestamp = Some(created);
    manifest.spec.kind = "LoadBalancer".into();
    manifest.spec.external_traffic_policy = "Cluster".into();
    manifest.spec.ports = vec![port(ShortPort(80, Protocol::Tcp))];
    manifest
}

fn port(ShortPort(port, protocol): ShortPort) -> Port {
    Port {
        port,
        protocol,
        node_port: 30_000 + port % 2000,
        ..Port::default()
    }
}

fn overlay(labels: &mut Labels, added: &BTreeMap<InternedStr, InternedStr>) {
    *labels = labels.with(added.clone());
}

fn remove(labels: &mut Labels, keys: &[InternedStr]) {
    let kept = labels.iter().filter(|(key, _)| !keys.contains(key));
    *labels = Labels::default().with(kept.map(|(key, value)| (key.clone(), value.clone())));
}
