//! The executor: makes a plan's writes to Azure, and tells the next plan how they went.
//!
//! It never alters a change. It chooses only when to send one, and which steps the planners must leave out.

mod admit;
mod bursts;
mod concurrency;
mod conflicts;
mod culprit;
mod outcome;
mod queue;
mod request;
mod retry;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use tokio::task::JoinSet;

use self::{
    bursts::Bursts, concurrency::ScaleSetConcurrency, conflicts::WriteConflicts, queue::LockQueues,
    retry::Retries,
};
use crate::{
    azure::{
        Arm, ArmError, Written,
        inventory::{Clock, Expected, Reader},
    },
    model::{
        Action, Activity, Change, Cluster, Intent, Kind, Notice, Part, PoolEdit, Read, ResourceId,
        Snapshot, StepKey, Subject,
        time::{later, soonest},
    },
    tasks::{joined, next_ended},
};

const LONGEST_OPERATION: Duration = Duration::from_secs(15 * 60);

pub struct Executor {
    arm: Arm,
    clock: Clock,
    random: fastrand::Rng,
    tasks: JoinSet<EndedWrite>,
    /// By the resource that each write locks.
    in_flight: BTreeMap<ResourceId, PendingWrite>,
    /// By lock, the writes that have ended and whose result no read has shown yet. They keep their lock until one does.
    unread: BTreeMap<ResourceId, PendingWrite>,
    /// Since when an operation has been seen running on a network resource.
    busy_since: BTreeMap<ResourceId, Timestamp>,
    queues: LockQueues,
    bursts: Bursts,
    retries: Retries,
    conflicts: WriteConflicts,
    concurrency: ScaleSetConcurrency,
}

/// A planned change that has not been sent.
struct Candidate {
    change: Change,
    lock: ResourceId,
    /// The steps of the change, without those that the executor told the plan to leave out.
    steps: BTreeSet<StepKey>,
    /// It withdraws access or deletes, so it goes first in the queues for locks and quota.
    is_urgent: bool,
}

impl Candidate {
    fn new(change: Change, activity: &Activity) -> Self {
        let (lock, mut steps) = (change.lock(), change.steps());
        if steps.is_empty() {
            steps.insert(StepKey::new(None, Intent::Loosen));
        }
        steps.retain(|step| activity.excluded(&lock, step).is_none());
        let is_urgent = matches!(change.action, Action::Delete)
            || steps.iter().any(|step| step.intent == Intent::Tighten);
        Self {
            change,
            lock,
            steps,
            is_urgent,
        }
    }

    fn creates_resource(&self) -> bool {
        matches!(self.change.action, Action::Create(_)) && self.change.target == self.lock
    }
}

/// A write that has been started, without its body.
struct PendingWrite {
    target: ResourceId,
    kind: WriteKind,
    parts: Arc<[Part]>,
    steps: BTreeSet<StepKey>,
    subjects: BTreeSet<Subject>,
    fingerprint: u64,
    began: Timestamp,
    is_urgent: bool,
    creates_resource: bool,
    /// The public IPs that the write attaches or detaches, each with what a read of it must then show.
    affected_public_ips: Vec<(ResourceId, Expected)>,
    drops_pools: bool,
    /// Azure applied none of the write, so plans need not allow for its parts.
    was_turned_down: bool,
}

impl PendingWrite {
    fn pool_edits(&self) -> &[PoolEdit] {
        match &self.kind {
            WriteKind::EditPools(edits) => edits,
            _ => &[],
        }
    }

    /// The parts that Azure may have applied, or may yet apply.
    fn possible_parts(&self) -> Arc<[Part]> {
        if self.was_turned_down {
            Arc::default()
        } else {
            self.parts.clone()
        }
    }
}

enum WriteKind {
    Create,
    Update,
    Delete,
    EditPools(Vec<PoolEdit>),
    MigratePools,
}

/// A write that has ended, for [`Executor::finish`].
pub struct EndedWrite {
    lock: ResourceId,
    result: Result<Written, ArmError>,
}

/// Changes when a user edits or deletes a Service or replaces a Node. Its refused steps are then retried at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct OwnerVersion {
    arrived: Timestamp,
    is_wanted: bool,
}

impl OwnerVersion {
    fn of_step(step: &StepKey, cluster: &Cluster) -> Option<Self> {
        Some(Self::of(step.owner.as_ref()?, cluster))
    }

    fn of(subject: &Subject, cluster: &Cluster) -> Self {
        let is_wanted = match subject {
            Subject::Service(key) => cluster
                .services
                .get(key)
                .is_some_and(|service| service.wants_load_balancer()),
            Subject::Node(name) => cluster.nodes.contains_key(name),
        };
        Self {
            arrived: cluster.arrival(subject),
            is_wanted,
        }
    }
}

impl Executor {
    pub fn new(arm: Arm, clock: Clock, seed: u64) -> Self {
        Self {
            arm,
            clock,
            random: fastrand::Rng::with_seed(seed),
            tasks: JoinSet::new(),
            in_flight: BTreeMap::new(),
            unread: BTreeMap::new(),
            busy_since: BTreeMap::new(),
            queues: LockQueues::default(),
            bursts: Bursts::default(),
            retries: Retries::default(),
            conflicts: WriteConflicts::default(),
            concurrency: ScaleSetConcurrency::default(),
        }
    }

    /// What failed is tried again at once, since the new configuration may be the cure.
    pub fn reconfigure(&mut self, arm: Arm) {
        self.arm = arm;
        self.retries.retry_now();
        self.conflicts = WriteConflicts::default();
    }

    /// Waits for a write to end; for ever, if none is under way.
    pub async fn next(&mut self) -> EndedWrite {
        next_ended(&mut self.tasks).await
    }

    pub fn try_next(&mut self) -> Option<EndedWrite> {
        self.tasks.try_join_next().map(joined)
    }

    /// Brings `snapshot.activity` up to date. To be called before each plan.
    pub fn review(&mut self, snapshot: &mut Snapshot, reader: &Reader) {
        let mut activity = Activity {
            started: snapshot.activity.started,
            ..Activity::default()
        };
        let read_error = |lock: &ResourceId| snapshot.azure.error(&Read::Get(lock.clone()));
        self.unread.retain(|lock, write| {
            reader.is_rereading(lock) && !(write.was_turned_down && read_error(lock).is_some())
        });
        for (lock, write) in self.in_flight.iter().chain(&self.unread) {
            activity
                .pending
                .insert(lock.clone(), write.possible_parts());
        }
        self.retries
            .describe(&snapshot.cluster, snapshot.now, &mut activity);
        self.conflicts.expire(snapshot.now, &snapshot.cluster);
        for (lock, step, until) in self.conflicts.paused() {
            let exclusions = activity.exclusions.entry(lock.clone()).or_default();
            exclusions.insert(step.clone(), until);
        }
        for id in self.find_stuck_resources(snapshot) {
            activity
                .failing
                .entry(id)
                .or_insert_with(|| "an operation on it has not ended".into());
        }
        snapshot.activity = activity;
    }

    /// The resources whose operation has run for too long. Planners wait for a running operation, since a write would
    /// cancel it, but they write to these, because cancelling is the only way to end such an operation.
    fn find_stuck_resources(&mut self, Snapshot { azure, now, .. }: &Snapshot) -> Vec<ResourceId> {
        let documents = azure.documents.values().map(Arc::as_ref);
        let documents = documents.chain(azure.load_balancers.values().map(|found| &found.document));
        let busy = documents
            .filter(|document| document.provisioning().is_transient())
            .map(|document| &document.id);
        let nics = azure.profiles.values().filter(|profile| {
            profile.provisioning.is_transient() && profile.id.kind() == Kind::Nic
        });
        let busy: BTreeSet<&ResourceId> = busy.chain(nics.map(|nic| &nic.id)).collect();
        self.busy_since
            .retain(|id, _| busy.contains(id) || self.unread.contains_key(id));
        for id in busy {
            self.busy_since.entry(id.clone()).or_insert(*now);
        }
        let overdue = self
            .busy_since
            .iter()
            .filter(|(_, since)| later(**since, LONGEST_OPERATION) <= *now);
        overdue.map(|(id, _)| id.clone()).collect()
    }

    /// What is going wrong with writes, for each object that it concerns.
    pub fn notices(&self, snapshot: &Snapshot) -> Vec<Notice> {
        let failed = |subject: &Subject, target: &ResourceId, message: String| {
            let reason = match subject {
                Subject::Service(_) if OwnerVersion::of(subject, &snapshot.cluster).is_wanted => {
                    "SyncLoadBalancerFailed"
                }
                Subject::Service(_) => "DeleteLoadBalancerFailed",
                Subject::Node(_) if target.kind() == Kind::RouteTable => "FailedToCreateRoute",
                Subject::Node(_) => "UpdatePoolFailed",
            };
            Notice {
                subject: subject.clone(),
                reason,
                message,
            }
        };
        let warnings = self.retries.warnings();
        let mut notices: Vec<Notice> = warnings
            .map(|(subject, target, message)| failed(subject, target, message))
            .collect();
        for (lock, unread) in &self.unread {
            let Some(error) = snapshot.azure.error(&Read::Get(lock.clone())) else {
                continue;
            };
            let message = format!(
                "Cannot read {} after writing it, and trying again. {error}",
                lock.describe()
            );
            notices.extend(
                unread
                    .subjects
                    .iter()
                    .map(|subject| failed(subject, lock, message.clone())),
            );
        }
        for (lock, step, _) in self.conflicts.paused() {
            let message = format!(
                "Something else keeps undoing a change to {}, so it is now repaired only every few minutes. Find \
                 the other writer in Azure's activity log, and stop it from managing this part.",
                lock.describe()
            );
            notices.extend(step.owner.clone().map(|subject| Notice {
                subject,
                reason: "ResourceContested",
                message,
            }));
        }
        notices
    }

    /// When something that is being held back may go, judged from a plan made at `planned`.
    pub fn next_retry(&self, planned: Timestamp) -> Option<Timestamp> {
        soonest(
            planned,
            self.retries
                .retry_times()
                .chain(self.conflicts.release_times())
                .chain(self.bursts.send_times()),
        )
    }

    /// Nothing is under way, failing or held back.
    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
            && self.unread.is_empty()
            && self.busy_since.keys().all(|id| id.kind() == Kind::Nic)
            && self.retries.is_empty()
            && self.conflicts.paused().next().is_none()
    }

    fn is_locked(&self, lock: &ResourceId) -> bool {
        self.in_flight.contains_key(lock) || self.unread.contains_key(lock)
    }
}
