//! Watches the engine from outside. The Lease is renewed by another task, so without this an engine that is stuck would
//! keep a healthy standby waiting for ever.

use std::time::Duration;

use anyhow::anyhow;
use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use super::Handle;
use crate::{
    model::{Node, Snapshot, UNINITIALISED_TAINT, time::between},
    telemetry::metrics,
};

const PERIOD: Duration = Duration::from_secs(10);
/// Far longer than any round. The engine never waits for Azure or Kubernetes, so their outages do not count.
const STALL_TIMEOUT: Duration = Duration::from_secs(180);

/// Returns once the engine has stopped answering. Until then it keeps the gauges of the engine's inputs current.
pub async fn run(handle: &Handle) -> anyhow::Error {
    let started = Timestamp::now();
    loop {
        let rounds = handle.progress().borrow().rounds;
        match timeout(STALL_TIMEOUT, handle.snapshot()).await {
            Ok(Some(snapshot)) => update_gauges(&snapshot, started),
            Err(_) if handle.progress().borrow().rounds == rounds => {
                return anyhow!(
                    "the control loop has not run for {} s, so this process ends and another can lead",
                    STALL_TIMEOUT.as_secs()
                );
            }
            // It is busy, or it has ended, which its own task reports.
            Err(_) | Ok(None) => {}
        }
        sleep(PERIOD).await;
    }
}

fn update_gauges(snapshot: &Snapshot, started: Timestamp) {
    let readings = || snapshot.azure.readings.values();
    let failing = readings().filter(|reading| reading.error.is_some()).count();
    let last_answer = readings()
        .map(|reading| reading.answered.unwrap_or(started))
        .max();
    let age = between(last_answer.unwrap_or(snapshot.now), snapshot.now);
    metrics().set_reads(failing, age);

    let controllers = snapshot.settings.controllers;
    let is_waiting = |node: &Node| {
        (controllers.node_initialisation && node.taint(UNINITIALISED_TAINT).is_some())
            || (controllers.pod_ranges && node.spec.pod_ranges.is_empty())
    };
    let nodes = snapshot.cluster.nodes.values();
    metrics().set_waiting_nodes(nodes.filter(|node| is_waiting(node)).count());
}

#[cfg(test)]
mod tests {
    use tokio::sync::{mpsc, watch};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_an_engine_that_neither_answers_nor_plans_is_given_up() {
        let (snapshots, mut requests) = mpsc::channel(1);
        let (progress, decided) = (watch::Sender::default(), watch::Sender::default());
        let handle = Handle {
            snapshots,
            decided: decided.subscribe(),
            progress: progress.subscribe(),
        };
        let answer = async {
            while let Some(reply) = requests.recv().await {
                let _ = reply.send(Snapshot::default());
            }
        };
        let plan = async {
            loop {
                sleep(STALL_TIMEOUT / 2).await;
                progress.send_modify(|progress| progress.rounds += 1);
            }
        };
        let hour = Duration::from_secs(3600);
        let (idle, _) = tokio::join!(timeout(hour, run(&handle)), timeout(hour, answer));
        let (busy, _) = tokio::join!(timeout(hour, run(&handle)), timeout(hour, plan));
        assert!(idle.is_err() && busy.is_err());
        let stuck = timeout(hour, run(&handle)).await.unwrap();
        assert!(stuck.to_string().contains("has not run"));
    }
}
