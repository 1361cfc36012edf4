//! A controller that runs for a while: with nothing to do, and with no rest.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use arm_simulator::{certificates::Certificates, json::Json};
use serde_json::json;
use testkit::{
    manifests::Service,
    real_cluster::{Launch, World, free_port},
};
use tokio::time::interval;

use super::{
    figures::{Figure, Unit},
    processes::BenchCluster,
    scenarios::set_name,
};

/// How often a kubelet reports a status that has not changed.
const STATUS_PERIOD: Duration = Duration::from_secs(300);
/// Two of the controller's rounds of looking for outside changes, so that it does not matter where they fall.
const IDLE_PERIOD: Duration = Duration::from_secs(80);
const CHURN_PERIOD: Duration = Duration::from_secs(600);
const CHURN_STEP: Duration = Duration::from_secs(1);
/// How many of the added nodes and Services live at one time.
const CHURN_OVERLAP: usize = 10;

pub async fn idle(cluster: BenchCluster) -> Result<Vec<Figure>> {
    let world = &cluster.world;
    let port = restart_with_metrics(world).await;
    let nodes = world.kubernetes.list("/api/v1/nodes").await;
    let names: Vec<String> = nodes
        .iter()
        .map(|node| node["metadata"]["name"].text().into())
        .collect();
    let (runs, cpu) = (policy_runs(world, port).await?, cluster.usage()?.cpu);
    world.forget_calls();

    let (began, mut ticks) = (Instant::now(), interval(STATUS_PERIOD / names.len() as u32));
    let heartbeats = async {
        for name in names.iter().cycle() {
            ticks.tick().await;
            let now = format!("{:.0}", jiff::Timestamp::now());
            let ready = json!({"type": "Ready", "status": "True", "reason": "KubeletReady", "lastHeartbeatTime": now});
            world
                .patch_node_status(name, json!({"conditions": [ready]}))
                .await;
        }
    };
    tokio::time::timeout(cluster.size.period(IDLE_PERIOD), heartbeats)
        .await
        .ok();

    let (seconds, cpu) = (
        began.elapsed().as_secs_f64(),
        (cluster.usage()?.cpu - cpu).as_secs_f64(),
    );
    let (calls, runs) = (
        world.calls().len() as f64,
        policy_runs(world, port).await? - runs,
    );
    cluster.retire();
    Ok(vec![
        Figure::new(
            "Idle at 5,000 nodes: share of one core",
            100.0 * cpu / seconds,
            Unit::Percent,
        )
        .at_most(2.0),
        Figure::new("Idle at 5,000 nodes: policy runs", runs, Unit::Count).at_most(0.0),
        Figure::new(
            "Idle at 5,000 nodes: ARM calls a minute",
            60.0 * calls / seconds,
            Unit::Count,
        )
        .at_most(30.0),
    ])
}

/// Returns the port.
async fn restart_with_metrics(world: &World) -> u16 {
    let (port, certificates) = (free_port(), Certificates::shared());
    let launch = Launch::default()
        .flag("--bind-address=127.0.0.1")
        .flag(format!("--secure-port={port}"))
        .flag(format!(
            "--tls-cert-file={}",
            world
                .write_file("metrics.crt", &certificates.certificate)
                .display()
        ))
        .flag(format!(
            "--tls-private-key-file={}",
            world.write_file("metrics.key", &certificates.key).display()
        ));
    world.controller().kill();
    world.start_with(launch);
    world
        .eventually(async || policy_runs(world, port).await)
        .await;
    world.quiet_for(Duration::from_secs(2)).await;
    port
}

async fn policy_runs(world: &World, port: u16) -> Result<f64> {
    let request = Certificates::shared()
        .client()?
        .get(format!("https://127.0.0.1:{port}/metrics"));
    let metrics = request
        .bearer_auth(world.kubernetes.token())
        .send()
        .await?
        .error_for_status()?
        .text()
        .await?;
    let line = metrics
        .lines()
        .find(|line| line.contains("policy_duration_seconds_count"));
    Ok(line
        .and_then(|line| line.rsplit(' ').next())
        .context("no policy has run")?
        .parse()?)
}

/// Each second a machine and a Service arrive, with names and a label never seen before, and the oldest of each goes.
pub async fn churn(cluster: BenchCluster) -> Result<Vec<Figure>> {
    let world = &cluster.world;
    let steps =
        (cluster.size.period(CHURN_PERIOD).as_secs() / CHURN_STEP.as_secs()).max(10) as usize;
    let (mut ticks, mut alive, mut resident) = (interval(CHURN_STEP), VecDeque::new(), Vec::new());
    for step in 0..steps {
        ticks.tick().await;
        let node = world
            .scale_out(&set_name(step % cluster.scenario.scale_sets), 1)
            .await
            .swap_remove(0);
        world
            .label_node(&node, "example.com/step", Some(&step.to_string()))
            .await;
        let service = format!("churn-{step}");
        world.create(Service::new(&service)).await;
        alive.push_back((node, service));
        if let Some((node, service)) = (alive.len() > CHURN_OVERLAP)
            .then(|| alive.pop_front())
            .flatten()
        {
            world.scale_in(&node).await;
            world.begin_deleting(&service).await;
        }
        resident.push(cluster.usage()?.resident_mib);
        world.forget_calls();
    }
    world
        .eventually(async || {
            cluster
                .check_traffic(cluster.scenario.nodes(cluster.size) + alive.len())
                .await
        })
        .await;
    cluster.retire();
    // The first tenth is left out: caches and the allocator are still filling.
    let mean_of_tenth = |tenth: usize| {
        let samples = &resident[tenth * steps / 10..(tenth + 1) * steps / 10];
        samples.iter().sum::<f64>() / samples.len() as f64
    };
    Ok(vec![
        Figure::new(
            "Churn: memory in the second minute",
            mean_of_tenth(1),
            Unit::Mebibytes,
        ),
        Figure::new(
            "Churn: memory in the sixth minute",
            mean_of_tenth(5),
            Unit::Mebibytes,
        ),
        Figure::new(
            "Churn: memory in the tenth minute",
            mean_of_tenth(9),
            Unit::Mebibytes,
        ),
    ])
}
