//! The pure part of the controller, timed on snapshots that the real engine has settled.

use std::{hint::black_box, time::Instant};

use anyhow::{Result, ensure};
use arm_simulator::{Fleet, Machines, json::merge};
use poolkeeper::{
    model::{Plan, Snapshot, Topology},
    plan,
    policy::{Chain, Link},
};
use serde_json::{Value, json};
use testkit::{CLUSTER_NAME, in_process::Rig};

use super::{
    figures::{Figure, Unit},
    scenarios::{self, RESTART_5000, Size, set_name},
    virtual_time,
};

const RUNS: usize = 21;
/// One load balancer cannot take 1,000 Services.
const LOAD_BALANCERS: usize = 5;

pub fn policy(size: Size) -> Result<Vec<Figure>> {
    let snapshot = virtual_time::run(async {
        let mut rig = Rig::of(&RESTART_5000.fleet(size), 0);
        virtual_time::settle(&mut rig, RESTART_5000.old_services(size)).await?;
        Ok(rig.snapshot().await)
    })?;
    let (topology, chain) = (Topology::new(&snapshot), default_chain()?);
    let error = chain.evaluate(&topology).reports.swap_remove(0).error;
    ensure!(error.is_none(), "the default policy fails: {error:?}");
    let took = median_milliseconds(|| chain.decide(&topology));
    Ok(vec![
        Figure::new("Default policy over 5,000 nodes", took, Unit::Milliseconds).at_most(15.0),
    ])
}

pub fn plan(size: Size) -> Result<Vec<Figure>> {
    let by_address = virtual_time::run(spread_cluster(size.of(5000), size.of(1000)))?;
    let by_nic = virtual_time::run(nic_cluster(size))?;
    let figure = |title, took| Figure::new(title, took, Unit::Milliseconds);
    Ok(vec![
        figure(
            "Snapshot to plan, 5,000 nodes and 1,000 Services",
            time_settled(&by_address)?,
        )
        .at_most(100.0),
        figure(
            "Snapshot to plan, NIC pools, 5,000 nodes and 250 Services",
            time_settled(&by_nic)?,
        )
        .at_most(100.0),
        figure(
            "Snapshot to plan, mass change in IP pools",
            time_mass_change(by_address)?,
        ),
        figure(
            "Snapshot to plan, mass change in NIC pools",
            time_mass_change(by_nic)?,
        ),
    ])
}

/// Unlike a restart, this has no fixed cost that could hide a poor growth.
pub fn scaling(size: Size) -> Result<Vec<Figure>> {
    let (nodes, services) = (size.of(500), size.of(100));
    let base = time_to_plan(nodes, services)?;
    let figure = |what: &str, took: f64| {
        Figure::new(
            format!("Ten times the {what}: snapshot to plan"),
            took / base,
            Unit::Times,
        )
        .at_most(12.0)
    };
    Ok(vec![
        figure("nodes", time_to_plan(10 * nodes, services)?),
        figure("Services", time_to_plan(nodes, 10 * services)?),
    ])
}

fn time_to_plan(nodes: usize, services: usize) -> Result<f64> {
    time_settled(&virtual_time::run(spread_cluster(nodes, services))?)
}

fn time_settled(snapshot: &Snapshot) -> Result<f64> {
    let chain = default_chain()?;
    let plan = to_plan(snapshot, &chain);
    ensure!(
        plan.changes.is_empty() && plan.notices.is_empty(),
        "the cluster has not settled: {:?}",
        plan.notices.first()
    );
    Ok(median_milliseconds(|| to_plan(snapshot, &chain)))
}

/// Every fifth node is excluded, and every Service changes its port and its sources.
fn time_mass_change(mut snapshot: Snapshot) -> Result<f64> {
    let exclusion = json!({"metadata": {"labels": {"node.kubernetes.io/exclude-from-external-load-balancers": "true"}}});
    for node in snapshot.cluster.nodes.values_mut().step_by(5) {
        let mut manifest = json!(node);
        merge(&mut manifest, &exclusion);
        *node = serde_json::from_value(manifest)?;
    }
    for service in snapshot.cluster.services.values_mut() {
        let mut manifest = json!(service);
        manifest["spec"]["ports"][0]["port"] = 443.into();
        manifest["spec"]["loadBalancerSourceRanges"] = json!(["198.51.100.0/24"]);
        *service = serde_json::from_value(manifest)?;
    }
    let chain = default_chain()?;
    ensure!(
        !to_plan(&snapshot, &chain).changes.is_empty(),
        "the change leads to no write"
    );
    Ok(median_milliseconds(|| to_plan(&snapshot, &chain)))
}

fn to_plan(snapshot: &Snapshot, chain: &Chain) -> Plan {
    let topology = Topology::new(snapshot);
    plan::plan(&topology, &chain.decide(&topology))
}

/// One load balancer with a NIC-based pool, where a NIC takes at most 300 rules.
async fn nic_cluster(size: Size) -> Result<Snapshot> {
    let mut rig = Rig::of(&RESTART_5000.fleet(size), 0);
    virtual_time::settle(&mut rig, scenarios::services("web", size.of(250))).await?;
    Ok(rig.snapshot().await)
}

/// A scale set for each of several load balancers, with IP-based pools.
async fn spread_cluster(nodes: usize, services: usize) -> Result<Snapshot> {
    let set = |set: usize| {
        scenarios::like_real_nodes(Machines::scale_set(
            &set_name(set),
            nodes.div_ceil(LOAD_BALANCERS),
        ))
    };
    let mut rig = Rig::of(
        &(0..LOAD_BALANCERS)
            .map(set)
            .fold(Fleet::default(), Fleet::with),
        0,
    );
    let profile = |set: usize| {
        let name = if set == 0 {
            CLUSTER_NAME.into()
        } else {
            format!("balancer{set}")
        };
        json!({"name": name, "primaryVMSet": set_name(set)})
    };
    rig.configure(json!({
        "loadBalancerBackendPoolConfigurationType": "nodeIP",
        "multipleStandardLoadBalancerConfigurations": (0..LOAD_BALANCERS).map(profile).collect::<Value>(),
    }));
    virtual_time::settle(&mut rig, scenarios::services("web", services)).await?;
    Ok(rig.snapshot().await)
}

fn default_chain() -> Result<Chain> {
    Ok(Chain::new(vec![Link::default_policy()?]))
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
