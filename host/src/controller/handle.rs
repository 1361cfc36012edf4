//! Read-only access to a running engine, for other tasks.

use std::{sync::Arc, time::Duration};

use tokio::sync::{mpsc, oneshot, watch};

use crate::{
    model::{Decision, Held, Notice, Snapshot},
    policy::{Chain, DecisionInputs, Report},
};

#[derive(Clone)]
pub struct Handle {
    pub(super) snapshots: mpsc::Sender<oneshot::Sender<Snapshot>>,
    pub(super) decided: watch::Receiver<Option<Arc<Decided>>>,
    pub(super) progress: watch::Receiver<Progress>,
}

/// One run of the policies.
pub struct Decided {
    pub chain: Arc<Chain>,
    pub decision: Decision,
    /// One for each entry of `chain`.
    pub reports: Vec<Report>,
    pub(super) inputs: DecisionInputs,
    pub(super) took: Duration,
    pub(super) unread_machines: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Progress {
    /// How many plans have been made.
    pub rounds: u64,
    pub policy_runs: u64,
    /// The last plan was empty, and since then nothing has happened, is under way or is being held back.
    pub settled: bool,
    /// The steps of the last plan that must wait.
    pub held: Vec<Held>,
    /// The writes that Azure or Kubernetes refuses, for each object that they concern.
    pub failures: Vec<Notice>,
}

impl Handle {
    /// `None` once the engine has ended.
    pub async fn snapshot(&self) -> Option<Snapshot> {
        let (reply, snapshot) = oneshot::channel();
        self.snapshots.send(reply).await.ok()?;
        snapshot.await.ok()
    }

    pub fn decided(&self) -> watch::Receiver<Option<Arc<Decided>>> {
        self.decided.clone()
    }

    pub fn progress(&self) -> watch::Receiver<Progress> {
        self.progress.clone()
    }
}
