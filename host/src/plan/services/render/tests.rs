//! The gate judges a step by the traffic that it predicts, so what is rendered must give just that traffic.

use std::{
    collections::{BTreeSet, HashSet},
    mem::discriminant,
    path::Path,
    sync::Arc,
};

use serde_json::{Value, json};

use crate::{
    model::{Edit, PoolType, Read, Resource, Snapshot, Topology, service::ANNOTATION_PREFIX},
    plan::{forecast::Forecast, services::observe::World},
    policy::{Chain, ChainEntry, Program},
    snapshot_file,
};

/// The traffic once all writes in flight have landed.
fn traffic(snapshot: &Snapshot) -> BTreeSet<String> {
    let topology = Topology::new(snapshot);
    let traffic = World::observe(&topology).traffic;
    let mut facts = BTreeSet::new();
    for flow in traffic.flows.iter().filter(|flow| flow.exists.planned) {
        let (rule, pool) = (&flow.name, flow.pool.as_str().to_lowercase());
        let shape = (&flow.frontend, flow.internal, flow.family, flow.target);
        facts.insert(format!("{rule} {} {shape:?} to {pool}", flow.describe()));
    }
    for (id, pool) in &traffic.pools {
        let members = pool.members.planned.ones();
        facts.extend(members.map(|member| {
            format!(
                "{} has {:?}",
                id.describe(),
                traffic.backends[member].addresses
            )
        }));
        facts.extend(
            pool.down
                .planned
                .ones()
                .map(|member| format!("{member} is down in {id}")),
        );
    }
    for address in traffic.security.destinations() {
        let filters = traffic.security.at(address).planned.iter();
        facts.extend(
            filters.map(|filter| format!("{address} {} {}", filter.name, filter.is_irregular)),
        );
    }
    facts
}

/// Follows the snapshot until it settles, and returns how it ends and the edits on the way.
fn follow(start: &Snapshot, chain: &Chain) -> (Snapshot, Vec<Edit>) {
    let mut rounds = Vec::new();
    let forecast = Forecast::of(start, |topology| {
        let decision = chain.decide(topology);
        let plan = crate::plan::plan(topology, &decision);
        let has_step = !(plan.changes.is_empty() && plan.cluster_changes.is_empty());
        rounds.push((topology.snapshot.clone(), has_step));
        decision
    });
    assert!(
        forecast.settles && forecast.held.is_empty(),
        "{:#?}",
        forecast.held
    );
    let mut edits = Vec::new();
    for (round, step) in rounds
        .windows(2)
        .filter(|round| round[0].1)
        .zip(&forecast.steps)
    {
        let mut started = round[0].0.clone();
        for change in &step.changes {
            let pending = started.activity.pending.entry(change.lock()).or_default();
            *pending = [&pending[..], &change.parts].concat().into();
            edits.extend(change.parts.iter().flat_map(|part| part.edits.clone()));
        }
        assert_eq!(
            traffic(&started),
            traffic(&round[1].0),
            "{:#?}",
            step.changes
        );
    }
    (rounds.pop().unwrap().0, edits)
}

fn patch(snapshot: &mut Snapshot, name: &str, pointer: &str, value: Value) {
    let service = snapshot
        .cluster
        .services
        .get_mut(format!("default/{name}").as_str())
        .unwrap();
    let mut manifest = json!(service);
    let field = pointer
        .split('>')
        .fold(&mut manifest, |json, key| &mut json[key]);
    *field = value;
    *service = Arc::new(serde_json::from_value(manifest).unwrap());
}

fn annotate(snapshot: &mut Snapshot, name: &str, key: &str, value: &str) {
    patch(
        snapshot,
        name,
        &format!("metadata>annotations>{ANNOTATION_PREFIX}{key}"),
        value.into(),
    );
}

fn delete(snapshot: &mut Snapshot, name: &str) {
    patch(
        snapshot,
        name,
        "metadata>deletionTimestamp",
        json!(snapshot.now),
    );
}

fn cordon(snapshot: &mut Snapshot, is_cordoned: bool) {
    let node = snapshot.cluster.nodes.values_mut().next_back().unwrap();
    Arc::make_mut(node).spec.unschedulable = is_cordoned;
}

/// Adds what the fixture's controller had no need to read.
fn complete(snapshot: &mut Snapshot) {
    let id = snapshot.settings.subnet(None).unwrap();
    let properties =
        json!({"addressPrefix": "10.224.0.0/16", "privateLinkServiceNetworkPolicies": "Enabled"});
    let subnet = Resource::from_arm(json!({"id": id, "properties": properties}));
    snapshot.azure.insert(subnet.unwrap());
    for read in [Read::Get(id), Read::Zones] {
        snapshot.azure.readings.entry(read).or_default().answered = Some(snapshot.now);
    }
}

#[test]
fn each_kind_of_edit_is_rendered_as_the_gate_predicts() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/snapshot-v1.json");
    let mut snapshot = snapshot_file::read(&fixture).unwrap().snapshot;
    complete(&mut snapshot);
    let drain = ChainEntry {
        name: "drain".into(),
        program: Ok(Program::built_in("drain").unwrap()),
        settings: json!({"method": "admin-state"}),
        ..ChainEntry::default_policy().unwrap()
    };
    let chain = Chain::new(vec![ChainEntry::default_policy().unwrap(), drain]);
    let history: [fn(&mut Snapshot); 18] = [
        |s| cordon(s, true),
        |s| cordon(s, false),
        |s| {
            patch(
                s,
                "shop",
                "spec>ports",
                json!([{"port": 53, "protocol": "UDP", "nodePort": 30053}, {"port": 443, "nodePort": 30443}]),
            )
        },
        |s| {
            patch(
                s,
                "shop",
                "spec>loadBalancerSourceRanges",
                json!(["192.0.2.0/25", "198.51.100.0/24"]),
            )
        },
        |s| {
            annotate(
                s,
                "shop",
                "azure-deny-all-except-load-balancer-source-ranges",
                "true",
            )
        },
        |s| annotate(s, "shop", "azure-disable-load-balancer-floating-ip", "true"),
        |s| annotate(s, "shop", "azure-dns-label-name", "shop"),
        |s| {
            s.settings.mutate_ip_tags = true;
            annotate(s, "shop", "azure-pip-ip-tags", "RoutingPreference=Internet");
        },
        |s| s.settings.pool_type = PoolType::Ip,
        |s| cordon(s, true),
        |s| cordon(s, false),
        |s| s.settings.pool_type = PoolType::Nic,
        |s| {
            (s.settings.pool_type, s.settings.use_pool_migration_api) = (PoolType::Ip, true);
        },
        |s| s.settings.pool_type = PoolType::Nic,
        |s| annotate(s, "shop", "azure-load-balancer-internal", "true"),
        |s| annotate(s, "shop", "azure-load-balancer-internal", "false"),
        |s| annotate(s, "admin", "azure-pls-create", "true"),
        |s| {
            ["shop", "admin"]
                .into_iter()
                .for_each(|name| delete(s, name))
        },
    ];
    let mut kinds = HashSet::new();
    for change in history {
        change(&mut snapshot);
        let edits;
        (snapshot, edits) = follow(&snapshot, &chain);
        assert!(!edits.is_empty());
        kinds.extend(edits.iter().map(discriminant));
    }
    assert_eq!(traffic(&snapshot), BTreeSet::new());
    // All but `Repair`, which writes a resource back as it is.
    assert_eq!(kinds.len(), 22);
}
