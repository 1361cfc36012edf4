//! Applies watch events, reads and finished writes to the snapshot, and decides when to make a new plan. The engine
//! never waits for Azure or Kubernetes.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot, watch};
use tracing::info;

use super::{
    Handle, Progress,
    cluster_writes::{ClusterView, ClusterWrites, EndedClusterWrite},
    decider::Decider,
    drain_updates::DrainUpdates,
    events::Events,
    held_steps::HeldSteps,
    round::{Conditions, WriteStop},
};
use crate::{
    apply::{EndedWrite, Executor},
    azure::{
        Arm,
        inventory::{Clock, EndedRead, Reader},
    },
    cluster::{Observed, Sink},
    model::{Activity, Inventory, Settings, Snapshot, WantedReads, time::later},
    policy::Chain,
};

/// How long a plan is delayed after a change, so that a burst of changes shares one plan.
const DEBOUNCE: Duration = Duration::from_millis(15);

pub struct Inputs {
    pub observed: mpsc::Receiver<Observed>,
    pub sink: Arc<dyn Sink>,
    pub azure: watch::Receiver<(Arc<Settings>, Arm)>,
    /// While this is `None`, no member changes and Services can only be tightened or deleted.
    pub chain: watch::Receiver<Option<Arc<Chain>>>,
    /// Plans as usual, and writes nothing to Azure or Kubernetes.
    pub shadow: bool,
    pub clock: Clock,
    pub seed: u64,
}

/// On a single-threaded runtime with a paused clock, the same inputs and seed give the same calls.
pub struct Engine {
    observed: mpsc::Receiver<Observed>,
    azure: watch::Receiver<(Arc<Settings>, Arm)>,
    snapshot_requests: mpsc::Receiver<oneshot::Sender<Snapshot>>,
    pub(super) chain: watch::Receiver<Option<Arc<Chain>>>,
    pub(super) decider: Decider,
    pub(super) progress: watch::Sender<Progress>,

    pub(super) clock: Clock,
    pub(super) snapshot: Snapshot,
    pub(super) reader: Reader,
    pub(super) executor: Executor,
    pub(super) cluster_writes: ClusterWrites,
    pub(super) events: Events,
    pub(super) held_steps: HeldSteps,
    pub(super) conditions: Conditions,
    pub(super) stop: WriteStop,

    drain_updates: DrainUpdates,
    is_synced: bool,
    /// The reads that the last plan asked for.
    pub(super) wants: WantedReads,
    /// Since when a plan has been put off for reads that it needs.
    pub(super) put_off_since: Option<Timestamp>,
    pub(super) plan_at: Option<Timestamp>,
    /// No plan is made before this, which leaves the processor to others while a large cluster keeps changing.
    pub(super) rest_until: Timestamp,
}

impl Engine {
    pub fn new(inputs: Inputs) -> (Self, Handle) {
        let Inputs {
            observed,
            sink,
            mut azure,
            chain,
            shadow,
            clock,
            seed,
        } = inputs;
        let (settings, arm) = azure.borrow_and_update().clone();
        let stop = WriteStop::new(shadow);
        let (arm, sink) = (stop.guard_azure(&arm), stop.guard_cluster(sink));
        let mut random = fastrand::Rng::with_seed(seed);
        let (snapshots, snapshot_requests) = mpsc::channel(1);
        let (decider, progress) = (Decider::default(), watch::Sender::default());
        let handle = Handle {
            snapshots,
            decided: decider.latest.subscribe(),
            progress: progress.subscribe(),
        };
        let engine = Self {
            observed,
            azure,
            snapshot_requests,
            chain,
            decider,
            progress,
            snapshot: Snapshot {
                settings: Settings::clone(&settings),
                activity: Activity {
                    started: clock.now(),
                    ..Activity::default()
                },
                ..Snapshot::default()
            },
            reader: Reader::new(arm.clone(), settings, clock.clone(), random.u64(..)),
            executor: Executor::new(arm, clock.clone(), random.u64(..)),
            cluster_writes: ClusterWrites::new(sink.clone(), random.u64(..)),
            events: Events::new(sink, clock.now()),
            clock,
            held_steps: HeldSteps::default(),
            conditions: Conditions::default(),
            stop,
            drain_updates: DrainUpdates::default(),
            is_synced: false,
            wants: WantedReads::default(),
            put_off_since: None,
            plan_at: None,
            rest_until: Timestamp::MIN,
        };
        (engine, handle)
    }

    /// Ends when the watches do. Dropping it at any point is as safe as a crash.
    pub async fn run(mut self) {
        let mut read_at = None;
        loop {
            tokio::select! {
                biased;
                // First, so that no flood of events can delay a plan.
                () = self.clock.sleep_until(self.plan_at) => {
                    self.catch_up();
                    self.round();
                    read_at = self.start_reads();
                }
                Ok(()) = self.azure.changed() => self.reconfigure(),
                Ok(()) = self.chain.changed() => self.plan_soon(true),
                () = self.decider.answered() => self.plan_soon(false),
                ended = self.executor.next() => self.on_write(ended),
                answer = self.reader.next() => self.on_read(answer),
                written = self.cluster_writes.next() => self.on_cluster_write(written),
                () = self.clock.sleep_until(read_at) => read_at = self.start_reads(),
                Some(reply) = self.snapshot_requests.recv() => {
                    let _ = reply.send(Snapshot { now: self.clock.now(), ..self.snapshot.clone() });
                }
                observed = self.observed.recv() => match observed {
                    Some(observed) => self.on_observed(observed),
                    None => return,
                },
            }
        }
    }

    /// Takes in what is already waiting, so that a plan is not stale when it is made.
    fn catch_up(&mut self) {
        while let Some(ended) = self.executor.try_next() {
            self.on_write(ended);
        }
        while let Some(answer) = self.reader.try_next() {
            self.on_read(answer);
        }
        for _ in 0..self.observed.len() {
            if let Ok(observed) = self.observed.try_recv() {
                self.on_observed(observed);
            }
        }
    }

    fn start_reads(&mut self) -> Option<Timestamp> {
        self.reader.tidy(&self.wants, &mut self.snapshot.azure);
        self.reader.request(&self.wants, &self.snapshot.azure)
    }

    fn on_observed(&mut self, observed: Observed) {
        self.cluster_writes.observe(&observed);
        let arrived = self.is_synced.then(|| self.clock.now());
        if matches!(observed, Observed::Synced) && !self.is_synced {
            self.is_synced = true;
            let cluster = &self.snapshot.cluster;
            info!(
                "watching {} nodes and {} Services",
                cluster.nodes.len(),
                cluster.services.len()
            );
        }
        let node = match &observed {
            Observed::Node(node) => Some(node.name().clone()),
            Observed::NodeGone(name) => Some(name.clone()),
            _ => None,
        };
        if observed.apply(&mut self.snapshot.cluster, arrived) {
            self.plan_soon(true);
        }
        if let Some(name) = node {
            self.drain_updates
                .reapply(&name, &mut self.snapshot.cluster);
        }
        if self.stop.is_outdated(&self.snapshot.cluster) {
            self.stop.pause_or_resume(&self.snapshot.cluster);
            self.plan_soon(false);
        }
    }

    fn on_read(&mut self, answer: EndedRead) {
        let before = self.reader.changes();
        self.reader.absorb(answer, &mut self.snapshot.azure);
        self.plan_soon(self.reader.changes() > before);
    }

    fn on_write(&mut self, ended: EndedWrite) {
        let landed = self
            .executor
            .finish(ended, &mut self.snapshot, &mut self.reader);
        self.events.azure_changed(
            landed.as_deref().unwrap_or_default().iter(),
            &self.snapshot.cluster,
            self.clock.now(),
        );
        self.plan_soon(landed.is_some());
    }

    fn on_cluster_write(&mut self, written: EndedClusterWrite) {
        let now = self.clock.now();
        if written.result.is_ok() {
            self.drain_updates
                .written(&written.change, &mut self.snapshot.cluster);
            self.events
                .cluster_changed(&written.change, &self.snapshot.cluster, now);
        }
        let is_report = written.change.edit.is_report();
        let view = self
            .cluster_writes
            .finish(written, &mut self.snapshot.cluster, now);
        self.plan_soon(view == ClusterView::Updated && !is_report);
    }

    fn reconfigure(&mut self) {
        let (settings, arm) = self.azure.borrow_and_update().clone();
        let arm = self.stop.guard_azure(&arm);
        if !reads_the_same_places(&self.snapshot.settings, &settings) {
            self.reader.abandon();
            self.snapshot.azure = Inventory::default();
            self.wants = WantedReads::default();
        }
        self.snapshot.settings = Settings::clone(&settings);
        self.reader.reconfigure(arm.clone(), settings);
        self.executor.reconfigure(arm);
        self.plan_soon(true);
    }

    /// With `must_decide`, the policies run again first, because something that they can see has changed.
    pub(super) fn plan_soon(&mut self, must_decide: bool) {
        self.decider.must_decide |= must_decide;
        if self.is_synced {
            self.plan_by(later(self.clock.now(), DEBOUNCE));
            self.progress
                .send_if_modified(|progress| std::mem::take(&mut progress.settled));
        }
    }

    pub(super) fn plan_by(&mut self, time: Timestamp) {
        let time = time.max(self.rest_until);
        self.plan_at = Some(self.plan_at.map_or(time, |planned| planned.min(time)));
    }
}

/// If the places differ, the inventory holds resources that are no longer the cluster's.
fn reads_the_same_places(old: &Settings, new: &Settings) -> bool {
    let places = |settings: &Settings| {
        let lists = [
            settings.load_balancers(),
            settings.public_ips(None),
            settings.private_link_services(None),
        ];
        (
            settings.subscription.clone(),
            settings.location.clone(),
            lists,
        )
    };
    places(old) == places(new)
}
