//! Two controller processes on one Lease, with the default timings.

use std::time::{Duration, Instant};

use anyhow::Result;
use arm_simulator::{Fleet, Latency, Machines};
use nix::sys::signal::Signal;
use testkit::{
    manifests::Service,
    real_cluster::{Controller, Launch, World},
};

use super::figures::{Figure, Unit};

const RUNS: u32 = 5;
/// The runs are spread over this, since the time depends on when the Lease was last renewed.
const RENEWAL_PERIOD: Duration = Duration::from_secs(2);

pub async fn takeovers() -> Result<Vec<Figure>> {
    let world = World::try_of(&Fleet::default().with(Machines::scale_set("pool", 3))).await?;
    world.azure(|azure| azure.settings.latency = Latency::NONE);
    let start = || world.start_with(Launch::default().flag("--leader-elect=true"));
    let mut leader = start();
    world.expose(Service::new("first")).await;
    let mut figures = Vec::new();
    for (signal, target) in [(Signal::SIGTERM, 3.0), (Signal::SIGKILL, 20.0)] {
        let mut slowest = Duration::ZERO;
        for run in 0..RUNS {
            let standby = start();
            world
                .until("the second process stands by", async || {
                    standby.log().contains("standing by")
                })
                .await;
            tokio::time::sleep(RENEWAL_PERIOD * run / RUNS).await;
            slowest = slowest.max(time_to_serve(&world, &leader, signal, run).await);
            leader = standby;
        }
        figures.push(
            Figure::new(
                format!("Failover after {signal}"),
                slowest.as_secs_f64(),
                Unit::Seconds,
            )
            .at_most(target),
        );
    }
    world.retire();
    Ok(figures)
}

/// From the signal until a Service that the old leader never saw has its address.
async fn time_to_serve(world: &World, leader: &Controller, signal: Signal, run: u32) -> Duration {
    let began = Instant::now();
    leader.may_exit();
    leader.signal(signal);
    leader.exit().await;
    world
        .expose(Service::new(&format!("{signal}-{run}").to_lowercase()))
        .await;
    began.elapsed()
}
