//! What the executor is in the middle of, as far as planners must know. Empty after a restart, which is safe.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use super::{Intent, Kind, Part, ResourceId, StepKey, Subject};

/// How long after a write has ended Azure's reads may still fail to show it.
pub const LAG_BOUND: Duration = Duration::from_secs(10);

/// Every map is by lock: see [`Change::lock`](super::Change::lock).
#[derive(Clone, Debug)]
pub struct Activity {
    /// When this engine began. An earlier leader's writes may show up until [`LAG_BOUND`] after it.
    pub started: Timestamp,
    /// The parts of each write that is in flight, or whose result the inventory does not show yet. There are none if
    /// Azure turned the write down unseen, and only a new read of the resource is awaited.
    pub pending: BTreeMap<ResourceId, Arc<[Part]>>,
    /// See [`Self::excluded`].
    pub exclusions: BTreeMap<ResourceId, BTreeMap<StepKey, Timestamp>>,
    /// See [`Self::refusal`].
    pub refusals: BTreeMap<ResourceId, BTreeMap<StepKey, Arc<str>>>,
    /// Resources whose last write failed, with Azure's answer. Nothing that can do without them waits for them.
    pub failing: BTreeMap<ResourceId, String>,
    /// The locks and targets of pending writes, and whom each write concerns.
    pub writing: BTreeMap<ResourceId, BTreeSet<Subject>>,
    /// Pools that a write in flight adds a member to.
    pub joining: BTreeSet<ResourceId>,
    /// Pools that a write in flight takes a NIC, an instance or a model out of.
    pub leaving: BTreeSet<ResourceId>,
}

impl Default for Activity {
    fn default() -> Self {
        Self {
            started: Timestamp::MIN,
            pending: BTreeMap::new(),
            exclusions: BTreeMap::new(),
            refusals: BTreeMap::new(),
            failing: BTreeMap::new(),
            writing: BTreeMap::new(),
            joining: BTreeSet::new(),
            leaving: BTreeSet::new(),
        }
    }
}

impl Activity {
    /// `Some` if the step must be left out of this plan, with about when it will be tried again.
    pub fn excluded(&self, lock: &ResourceId, step: &StepKey) -> Option<Timestamp> {
        self.exclusions.get(lock)?.get(step).copied()
    }

    /// Azure's answer, if it refused the step and has not taken it since. This also holds while the step is retried.
    pub fn refusal(&self, lock: &ResourceId, step: &StepKey) -> Option<&str> {
        self.refusals.get(lock)?.get(step).map(Arc::as_ref)
    }

    pub fn left_out(&self, lock: &ResourceId, subject: &Subject) -> Option<Timestamp> {
        self.excluded(lock, &StepKey::new(Some(subject.clone()), Intent::Loosen))
    }

    pub fn was_refused(&self, lock: &ResourceId, subject: &Subject) -> bool {
        self.refusal(lock, &StepKey::new(Some(subject.clone()), Intent::Loosen))
            .is_some()
    }

    /// The load balancer that is being written for this subject.
    pub fn load_balancer_written_for(&self, subject: &Subject) -> Option<&ResourceId> {
        self.load_balancer_writes()
            .find(|(_, subjects)| subjects.contains(subject))
            .map(|(id, _)| id)
    }

    pub fn load_balancer_writes(&self) -> impl Iterator<Item = (&ResourceId, &BTreeSet<Subject>)> {
        self.writing
            .iter()
            .filter(|(id, _)| id.kind() == Kind::LoadBalancer)
    }

    pub fn is_writing_for(&self, resource: &ResourceId, subject: &Subject) -> bool {
        self.writing
            .get(resource)
            .is_some_and(|subjects| subjects.contains(subject))
    }
}
