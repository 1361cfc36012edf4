//! The loop that joins the watches, the inventory, the policies, the planners and the executor.
//!
//! One task, the [`Engine`], owns the snapshot and makes every plan from all of it. Reads, writes and slow policies run
//! in other tasks and report back, so none of them delays a plan. Dropping the loop at any point is as safe as a crash.

mod answers;
mod cluster_writes;
mod decider;
mod drain_updates;
mod engine;
mod events;
mod handle;
mod held_steps;
mod monitor;
pub mod policies;
mod round;

use std::sync::Arc;

use anyhow::bail;
use tokio::{sync::watch, task::JoinSet};

pub use self::{
    answers::{named_resources, read_for_previews},
    engine::{Engine, Inputs},
    handle::{Decided, Handle, Progress},
};
pub use crate::azure::inventory::Clock;
use crate::{
    azure::{Arm, inventory::read_until_settled},
    cluster::{self, Writer},
    fence::Fence,
    model::{Settings, Snapshot, Topology},
    plan,
    policy::Chain,
    policy_flags::PolicyFlags,
    tasks::{joined, next_ended},
};

#[derive(Clone)]
pub struct Context {
    pub client: cluster::Client,
    /// Changes when azure.json does.
    pub azure: watch::Receiver<(Arc<Settings>, Arm)>,
    pub fence: Fence,
    pub policy_flags: PolicyFlags,
    /// Plans as usual, and writes nothing to Azure or Kubernetes.
    pub shadow: bool,
    /// Becomes true with the first plan.
    pub planned: watch::Sender<bool>,
}

/// Runs the controllers against a real cluster, until the future is dropped or something fails for good.
pub async fn run(context: Context) -> anyhow::Result<()> {
    let Context {
        client,
        azure,
        fence,
        policy_flags,
        shadow,
        planned,
    } = context;
    let observed = cluster::watch(client.clone(), &azure.borrow().0);
    let places_services = azure.borrow().0.controllers.services;
    let (chains, chain) = watch::channel(None);
    let sink = Arc::new(Writer::new(client.clone(), fence.clone()));
    let (engine, handle) = Engine::new(Inputs {
        observed,
        sink,
        azure: azure.clone(),
        chain: chain.clone(),
        shadow,
        clock: Clock::system(),
        seed: fastrand::u64(..),
    });
    // In a task of its own, so that a long plan cannot delay the renewal of the Lease.
    let mut running = JoinSet::new();
    running.spawn(engine.run());
    if !shadow {
        let answers = answers::CommandAnswers {
            engine: handle.clone(),
            chain,
            azure,
        };
        running.spawn(answers.serve(client.clone(), fence));
    }

    let from_flags =
        joined(tokio::task::spawn_blocking(move || Chain::from_flags(&policy_flags)).await)?;
    if places_services {
        let policies = policies::run(client, from_flags, chains, handle.clone(), shadow);
        running.spawn(policies);
    } else {
        chains.send_replace(Some(Arc::new(from_flags)));
    }
    let report_first_plan = async {
        let mut progress = handle.progress();
        let has_planned = progress
            .wait_for(|progress| progress.rounds > 0)
            .await
            .is_ok();
        planned.send_replace(has_planned);
        std::future::pending().await
    };
    tokio::select! {
        () = report_first_plan => {}
        () = next_ended(&mut running) => {}
        stalled = monitor::run(&handle) => return Err(stalled),
    }
    bail!("the watches on the cluster have ended")
}

/// For one-shot commands: reads all that a plan for this cluster needs. Writes nothing.
pub async fn survey(arm: &Arm, snapshot: &mut Snapshot, chain: &Chain) {
    read_until_settled(arm, snapshot, |snapshot| {
        plan::first_reads(&Topology::new(snapshot))
    })
    .await;
    read_until_settled(arm, snapshot, |snapshot| {
        let topology = Topology::new(snapshot);
        round::run_blocking(|| plan::plan(&topology, &chain.decide(&topology)).wants)
    })
    .await;
}
