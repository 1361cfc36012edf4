//! The controller's memory under more than it can serve, and under constant change.

use std::{collections::VecDeque, time::Duration};

use anyhow::Result;
use poolkeeper::model::service::KEYS;
use testkit::{
    manifests::{Service, ingress, pasted_ranges},
    real_cluster::World,
};
use tokio::time::{interval, sleep};

use super::{
    figures::{Figure, Unit},
    processes::BenchCluster,
    scenarios::{self, set_name},
};

const PERIOD: Duration = Duration::from_secs(60);
/// Azure's limit on the rules that reach one NIC.
const FITTING: usize = 300;
/// How many seconds a replaced Service lives.
const LIFETIME: usize = 10;

pub async fn overload(cluster: BenchCluster) -> Result<Vec<Figure>> {
    let world = &cluster.world;
    let total = cluster.size.of(2000);
    let added = total - cluster.size.of(cluster.scenario.services);
    cluster.create(scenarios::services("new", added)).await;
    world
        .until("the Services that fit have addresses", async || {
            let addresses = cluster.addresses().await;
            addresses.iter().flatten().count() >= total.min(FITTING)
        })
        .await;
    sleep(cluster.size.period(PERIOD)).await;
    let peak = cluster.usage()?.peak_mib;
    cluster.retire();
    Ok(vec![
        Figure::new(
            "2,000 Services where 300 fit: peak memory",
            peak,
            Unit::Mebibytes,
        )
        .at_most(500.0),
    ])
}

pub async fn replacement(cluster: BenchCluster) -> Result<Vec<Figure>> {
    let world = &cluster.world;
    let seconds = cluster.size.period(PERIOD).as_secs() as usize;
    let settled = cluster.usage()?.resident_mib;
    let growth = |title| -> Result<Figure> {
        Ok(Figure::new(title, cluster.usage()?.peak_mib / settled, Unit::Times).at_most(2.0))
    };

    replace_nodes(world, cluster.scenario.scale_sets, seconds).await;
    let members = cluster.scenario.nodes(cluster.size);
    world
        .eventually(async || cluster.check_traffic(members).await)
        .await;
    let nodes = growth("5 of 500 nodes replaced each second: growth of memory")?;

    replace_services(world, seconds).await;
    world
        .eventually(async || cluster.check_traffic(members).await)
        .await;
    let services = growth("Then 4 Services replaced each second: growth of memory")?;
    cluster.retire();
    Ok(vec![nodes, services])
}

async fn replace_nodes(world: &World, scale_sets: usize, seconds: usize) {
    let nodes = world.kubernetes.list("/api/v1/nodes").await;
    let mut names: VecDeque<String> = nodes
        .iter()
        .filter_map(|node| node["metadata"]["name"].as_str())
        .map(String::from)
        .collect();
    let mut ticks = interval(Duration::from_secs(1));
    for second in 0..seconds {
        ticks.tick().await;
        names.extend(world.scale_out(&set_name(second % scale_sets), 5).await);
        for name in names.drain(..5) {
            world.scale_in(&name).await;
        }
    }
}

async fn replace_services(world: &World, seconds: usize) {
    let mut ticks = interval(Duration::from_secs(1));
    for second in 0..seconds {
        ticks.tick().await;
        for number in 0..4 {
            world
                .create(Service::new(&format!("job-{second}-{number}")))
                .await;
            if let Some(born) = second.checked_sub(LIFETIME) {
                world.begin_deleting(&format!("job-{born}-{number}")).await;
            }
        }
    }
}

/// One Service for each annotation, all at once.
pub async fn paste(cluster: BenchCluster) -> Result<Vec<Figure>> {
    let (world, paste) = (&cluster.world, pasted_ranges());
    for (number, key) in KEYS.iter().enumerate() {
        world
            .create(Service::new(&format!("pasted-{number}")).annotate(key, &paste))
            .await;
    }
    world.create(Service::new("new")).await;
    world
        .until("another Service has an address", async || {
            !ingress(&world.service("new").await).is_empty()
        })
        .await;
    sleep(cluster.size.period(PERIOD)).await;
    let peak = cluster.usage()?.peak_mib;
    cluster.retire();
    Ok(vec![
        Figure::new(
            "250 KB in each annotation: peak memory",
            peak,
            Unit::Mebibytes,
        )
        .at_most(300.0),
    ])
}
