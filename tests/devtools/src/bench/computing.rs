//! The pure part of the controller, timed on snapshots that the real engine has settled.

use std::{hint::black_box, time::Instant};

use anyhow::{Result, ensure};
use arm_simulator::{Fleet, Machines};
use poolkeeper::{
    model::{Snapshot, Topology},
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
    let took = time_to_plan(size.of(5000), size.of(1000))?;
    Ok(vec![
        Figure::new(
            "Snapshot to plan, 5,000 nodes and 1,000 Services",
            took,
            Unit::Milliseconds,
        )
        .at_most(100.0),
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
    let (snapshot, chain) = (
        virtual_time::run(spread_cluster(nodes, services))?,
        default_chain()?,
    );
    let to_plan = || {
        let topology = Topology::new(&snapshot);
        plan::plan(&topology, &chain.decide(&topology))
    };
    let plan = to_plan();
    ensure!(
        plan.changes.is_empty() && plan.notices.is_empty(),
        "the cluster has not settled: {:?}",
        plan.notices.first()
    );
    Ok(median_milliseconds(to_plan))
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
