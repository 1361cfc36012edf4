//! The pure part of the controller, timed on snapshots.

use std::{hint::black_box, time::Instant};

use anyhow::{Result, ensure};
use poolkeeper::{
    model::{Plan, Snapshot, Topology},
    plan,
    policy::Chain,
};
use serde_json::{Value, json};

use super::{
    clusters::{GROUP_LABEL, Shape, chain_with, default_chain, label_groups, patch_nodes},
    commands,
    figures::{Figure, Unit},
    scenarios::Size,
};

const RUNS: usize = 21;

pub fn policy(size: Size) -> Result<Vec<Figure>> {
    let rule =
        |when: &str, then: &str| json!({"when": when, "then": then, "because": "of a house rule"});
    let rules = json!({
        "members": [
            rule("!pool.internal && node.machine.spot", "leave"),
            rule("node.taints.exists(t, t.key == 'example.com/gpu')", "leave"),
            rule(&format!("node.labels['{GROUP_LABEL}'] == 'g3'"), "leave"),
        ],
        "services": [
            rule("service.ports.exists(p, p.port == 22)", "refuse"),
            rule("!service.internal && size(service.sourceRanges) == 0", "warn"),
        ],
    });
    let chains: [(&str, Chain); 5] = [
        ("default", default_chain()?),
        (
            "selector",
            chain_with("selector", json!({"nodes": format!("{GROUP_LABEL}!=g3")}))?,
        ),
        (
            "drain",
            chain_with(
                "drain",
                json!({"method": "admin-state", "unreadyFor": "5m"}),
            )?,
        ),
        ("spread", chain_with("spread", json!({"max": 100}))?),
        ("rules", chain_with("rules", rules)?),
    ];
    let mut figures = Vec::new();
    for (cluster, shape) in [("small", Shape::SMALL), ("large", Shape::large(size))] {
        let mut snapshot = shape.settled()?;
        label_groups(&mut snapshot, 10);
        patch_nodes(&mut snapshot, 11, json!({"spec": {"unschedulable": true}}))?;
        let topology = Topology::new(&snapshot);
        for (name, chain) in &chains {
            let mut reports = chain.evaluate(&topology).reports.into_iter();
            let error = reports.find_map(|report| report.error);
            ensure!(error.is_none(), "the policy {name} fails: {error:?}");
            let took = median_milliseconds(|| chain.decide(&topology));
            let title = format!("Policy `{name}`, {cluster} cluster");
            figures.push(Figure::new(title, took, Unit::Milliseconds).at_most(100.0));
        }
    }
    Ok(figures)
}

pub fn plan(size: Size) -> Result<Vec<Figure>> {
    let large = Shape::large(size);
    let figure = |title: String, took| {
        Figure::new(
            format!("Snapshot to plan, {title}"),
            took,
            Unit::Milliseconds,
        )
    };
    let mut figures = Vec::new();
    let shapes = [
        ("small cluster", Shape::SMALL),
        ("large cluster, IP pools", large),
        ("large cluster, NIC pools", large.by_nic()),
    ];
    for (name, shape) in shapes {
        let (snapshot, chain) = (shape.settled()?, shape.chain()?);
        figures.push(
            figure(format!("{name}: settled"), time_settled(&snapshot, &chain)?).at_most(50.0),
        );
        figures.push(figure(
            format!("{name}: every Service changes"),
            time_changed(with_other_ports(snapshot.clone())?, &chain)?,
        ));
        figures.push(figure(
            format!("{name}: every node changes"),
            time_changed(with_other_nodes(snapshot)?, &chain)?,
        ));
    }
    let mut local = Shape {
        local: true,
        services: size.of(300),
        ..large
    }
    .settled()?;
    let last = local.cluster.nodes.keys().next_back().cloned();
    let slices = local
        .cluster
        .endpoints
        .values_mut()
        .flat_map(|slices| slices.values_mut());
    slices.take(1).for_each(|nodes| nodes.extend(last.clone()));
    figures.push(figure(
        "300 Local Services: one endpoint changes".into(),
        time_changed(local, &default_chain()?)?,
    ));
    Ok(figures)
}

/// Unlike a restart, a plan has no fixed cost that could hide a poor growth.
pub fn scaling(size: Size) -> Result<Vec<Figure>> {
    let base = Shape {
        nodes: size.of(500),
        services: size.of(100),
        ..Shape::large(size)
    };
    let few = Shape {
        services: size.of(25),
        ..base
    };
    let pairs = [
        (
            "nodes",
            base,
            Shape {
                nodes: 10 * base.nodes,
                ..base
            },
        ),
        (
            "Services",
            base,
            Shape {
                services: 10 * base.services,
                ..base
            },
        ),
        (
            "pools",
            Shape { local: true, ..few },
            Shape {
                local: true,
                services: 10 * few.services,
                ..few
            },
        ),
        (
            "ports",
            Shape { ports: 3, ..few },
            Shape { ports: 30, ..few },
        ),
        (
            "ranges",
            Shape { ranges: 15, ..few },
            Shape { ranges: 150, ..few },
        ),
    ];
    let (mut figures, chain) = (Vec::new(), default_chain()?);
    for (what, smaller, larger) in pairs {
        let (smaller, larger) = (smaller.settled()?, larger.settled()?);
        let ratios = [
            (
                "CPU of a plan",
                time_settled(&larger, &chain)? / time_settled(&smaller, &chain)?,
            ),
            (
                "memory of `plan`",
                commands::peak_of_plan(larger)? / commands::peak_of_plan(smaller)?,
            ),
        ];
        for (measure, ratio) in ratios {
            let title = format!("Ten times the {what}: {measure}");
            figures.push(Figure::new(title, ratio, Unit::Times).at_most(12.0));
        }
    }
    Ok(figures)
}

fn time_settled(snapshot: &Snapshot, chain: &Chain) -> Result<f64> {
    let plan = to_plan(snapshot, chain);
    ensure!(
        plan.changes.is_empty() && plan.notices.is_empty(),
        "the cluster has not settled: {:?}",
        plan.notices.first()
    );
    Ok(median_milliseconds(|| to_plan(snapshot, chain)))
}

fn time_changed(snapshot: Snapshot, chain: &Chain) -> Result<f64> {
    ensure!(
        !to_plan(&snapshot, chain).changes.is_empty(),
        "the change leads to no write"
    );
    Ok(median_milliseconds(|| to_plan(&snapshot, chain)))
}

/// Every Service changes its first port and its sources.
fn with_other_ports(mut snapshot: Snapshot) -> Result<Snapshot> {
    for service in snapshot.cluster.services.values_mut() {
        let mut manifest = json!(service);
        manifest["spec"]["ports"][0]["port"] = 443.into();
        manifest["spec"]["loadBalancerSourceRanges"] = json!(["198.51.100.0/24"]);
        *service = serde_json::from_value(manifest)?;
    }
    Ok(snapshot)
}

/// Every node is excluded, except one in a hundred.
fn with_other_nodes(mut snapshot: Snapshot) -> Result<Snapshot> {
    let exclusion = |value: Value| json!({"metadata": {"labels": {"node.kubernetes.io/exclude-from-external-load-balancers": value}}});
    patch_nodes(&mut snapshot, 1, exclusion("true".into()))?;
    patch_nodes(&mut snapshot, 100, exclusion(Value::Null))?;
    Ok(snapshot)
}

fn to_plan(snapshot: &Snapshot, chain: &Chain) -> Plan {
    let topology = Topology::new(snapshot);
    plan::plan(&topology, &chain.decide(&topology))
}

fn median_milliseconds<T>(work: impl Fn() -> T) -> f64 {
    let time = |_| {
        let began = Instant::now();
        drop(black_box(work()));
        began.elapsed()
    };
    let mut times: Vec<_> = (0..RUNS).map(time).collect();
    times.sort();
    times[RUNS / 2].as_secs_f64() * 1000.0
}
