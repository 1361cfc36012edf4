//! The executor: makes a plan's writes to Azure, and tells the next plan how they went.
//!
//! It never alters a change. It chooses only when to send one, and whose parts the planners must leave out.

mod admit;
mod contest;
mod culprit;
mod lanes;
mod outcome;
mod request;
mod trouble;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use tokio::task::JoinSet;

use self::{contest::Contests, lanes::Lanes, trouble::Trouble};
use crate::{
    azure::{
        Arm, ArmError, Written,
        inventory::{Clock, Reader},
    },
    model::{
        Activity, Cluster, Kind, Notice, Part, PoolEdit, Read, ResourceId, Snapshot, StepKey,
        Subject,
        time::{later, soonest},
    },
    tasks::{joined, next_ended},
};

const LONGEST_OPERATION: Duration = Duration::from_secs(15 * 60);

pub struct Executor {
    arm: Arm,
    clock: Clock,
    random: fastrand::Rng,
    tasks: JoinSet<Ended>,
    /// By lock.
    flights: BTreeMap<ResourceId, Flight>,
    /// By lock: writes that have ended, until their resource has been read again.
    unread: BTreeMap<ResourceId, Unread>,
    /// By target.
    troubles: BTreeMap<ResourceId, Trouble>,
    /// Since when an operation has been seen running on a network resource.
    busy_since: BTreeMap<ResourceId, Timestamp>,
    contests: Contests,
    lanes: Lanes,
}

/// A write under way, without its body.
struct Flight {
    target: ResourceId,
    effect: Effect,
    parts: Arc<[Part]>,
    steps: BTreeSet<StepKey>,
    subjects: BTreeSet<Subject>,
    fingerprint: u64,
    began: Timestamp,
    /// The pools that it adds a member to.
    joining: Vec<ResourceId>,
    /// Public IPs that it attaches or detaches, which changes them too.
    bystanders: Vec<ResourceId>,
    drops_pools: bool,
}

impl Flight {
    fn leaving(&self) -> impl Iterator<Item = &ResourceId> {
        let edits = if let Effect::EditPools(edits) = &self.effect {
            edits.as_slice()
        } else {
            &[]
        };
        edits
            .iter()
            .filter(|edit| matches!(edit, PoolEdit::Leave { .. }))
            .map(edited_pool)
    }
}

enum Effect {
    Create,
    Update,
    Delete,
    EditPools(Vec<PoolEdit>),
    MigratePools,
}

struct Unread {
    target: ResourceId,
    subjects: BTreeSet<Subject>,
    parts: Arc<[Part]>,
    /// Azure turned the write down unseen, so the inventory is no worse than it was.
    is_untouched: bool,
}

/// A write that has ended, for [`Executor::finish`].
pub struct Ended {
    lock: ResourceId,
    result: Result<Written, ArmError>,
}

/// Changes when the user asks for something else, which is worth a fresh try.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Version {
    arrived: Timestamp,
    is_wanted: bool,
}

impl Version {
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
            flights: BTreeMap::new(),
            unread: BTreeMap::new(),
            troubles: BTreeMap::new(),
            busy_since: BTreeMap::new(),
            contests: Contests::default(),
            lanes: Lanes::default(),
        }
    }

    /// What failed is tried again at once, since the new configuration may be the cure.
    pub fn reconfigure(&mut self, arm: Arm) {
        self.arm = arm;
        self.troubles.values_mut().for_each(Trouble::retry_now);
        self.contests = Contests::default();
    }

    /// Waits for a write to end; for ever, if none is under way.
    pub async fn next(&mut self) -> Ended {
        next_ended(&mut self.tasks).await
    }

    pub fn try_next(&mut self) -> Option<Ended> {
        self.tasks.try_join_next().map(joined)
    }

    /// Brings `snapshot.activity` up to date. To be called before each plan.
    pub fn review(&mut self, snapshot: &mut Snapshot, reader: &Reader) {
        let mut activity = Activity {
            started: snapshot.activity.started,
            ..Activity::default()
        };
        let read_error = |lock: &ResourceId| snapshot.azure.error(&Read::Get(lock.clone()));
        self.unread.retain(|lock, unread| {
            reader.owes(lock) && !(unread.is_untouched && read_error(lock).is_some())
        });
        let flying = self
            .flights
            .iter()
            .map(|(lock, flight)| (lock, &flight.target, &flight.subjects));
        let unread = self
            .unread
            .iter()
            .map(|(lock, unread)| (lock, &unread.target, &unread.subjects));
        for (lock, target, subjects) in flying.chain(unread) {
            activity
                .writing
                .extend([lock, target].map(|id| (id.clone(), subjects.clone())));
        }
        let flying = self
            .flights
            .iter()
            .map(|(lock, flight)| (lock, &flight.parts));
        let unread = self
            .unread
            .iter()
            .map(|(lock, unread)| (lock, &unread.parts));
        activity.pending.extend(
            flying
                .chain(unread)
                .map(|(lock, parts)| (lock.clone(), parts.clone())),
        );
        activity.joining.extend(
            self.flights
                .values()
                .flat_map(|flight| &flight.joining)
                .cloned(),
        );
        activity
            .leaving
            .extend(self.flights.values().flat_map(Flight::leaving).cloned());

        self.contests.expire(snapshot.now, &snapshot.cluster);
        for (lock, step, until) in self.contests.held() {
            activity
                .exclusions
                .entry(lock.clone())
                .or_default()
                .insert(step.clone(), until);
        }
        for trouble in self.troubles.values_mut() {
            trouble.notice_new_versions(&snapshot.cluster);
            trouble.describe(snapshot.now, &mut activity);
        }
        for id in self.stuck(snapshot) {
            activity
                .failing
                .entry(id)
                .or_insert_with(|| "an operation on it has not ended".into());
        }
        snapshot.activity = activity;
    }

    /// Planners wait for a running operation, since a write would cancel it. For one that never ends, that is the cure.
    fn stuck(&mut self, Snapshot { azure, now, .. }: &Snapshot) -> Vec<ResourceId> {
        let documents = azure.documents.values().map(Arc::as_ref);
        let documents = documents.chain(azure.load_balancers.values().map(|found| &found.document));
        let busy = documents
            .filter(|document| document.provisioning().is_transient())
            .map(|document| &document.id);
        let nics = azure
            .holders
            .values()
            .filter(|held| held.provisioning.is_transient() && held.id.kind() == Kind::Nic);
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
                Subject::Service(_) if Version::of(subject, &snapshot.cluster).is_wanted => {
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
        let mut notices = Vec::new();
        for (target, trouble) in &self.troubles {
            notices.extend(
                trouble
                    .complaints(target)
                    .map(|(subject, message)| failed(subject, target, message)),
            );
        }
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
        notices.extend(self.contests.held().filter_map(|(target, step, _)| Some((target, step.owner.as_ref()?))).map(|(target, subject)| Notice {
            subject: subject.clone(),
            reason: "ResourceContested",
            message: format!(
                "Something else keeps undoing a change to {}, so it is now repaired only every few minutes. Find \
                 the other writer in Azure's activity log, and stop it from managing this part.",
                target.describe()
            ),
        }));
        notices
    }

    /// When something that is being held back may go, judged from a plan made at `planned`.
    pub fn next_retry(&self, planned: Timestamp) -> Option<Timestamp> {
        soonest(
            planned,
            self.troubles
                .values()
                .flat_map(Trouble::retry_times)
                .chain(self.contests.release_times()),
        )
    }

    /// Nothing is under way, failing or held back.
    pub fn is_idle(&self) -> bool {
        self.flights.is_empty()
            && self.unread.is_empty()
            && self.busy_since.keys().all(|id| id.kind() == Kind::Nic)
            && self.troubles.is_empty()
            && self.contests.held().next().is_none()
    }

    fn is_locked(&self, lock: &ResourceId) -> bool {
        self.flights.contains_key(lock) || self.unread.contains_key(lock)
    }
}

fn edited_pool(edit: &PoolEdit) -> &ResourceId {
    let (PoolEdit::Join { pool, .. } | PoolEdit::Leave { pool }) = edit;
    pool
}
