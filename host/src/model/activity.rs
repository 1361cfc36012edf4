//! What the executor is in the middle of, as far as planners must know. Empty after a restart, which is safe.

use std::collections::{BTreeMap, BTreeSet};

use super::{Kind, ResourceId, Subject};

#[derive(Clone, Debug, Default)]
pub struct Activity {
    /// Resources with a write in flight, or one whose result has not been read yet, and whom that write concerns.
    pub writing: BTreeMap<ResourceId, BTreeSet<Subject>>,
    /// Per resource, the Services and nodes whose parts must stay as they are, so that the rest can land.
    pub left_out: BTreeMap<ResourceId, BTreeMap<Subject, LeftOut>>,
    /// Per resource, those whose part Azure refused and has not taken since. Unlike `left_out`, this holds during retries.
    pub refused: BTreeMap<ResourceId, BTreeSet<Subject>>,
    /// Resources whose last write failed, with Azure's answer. Nothing that can do without them waits for them.
    pub failing: BTreeMap<ResourceId, String>,
    /// Pools that a write in flight adds a member to.
    pub joining: BTreeSet<ResourceId>,
    /// Pools that a write in flight takes a NIC, an instance or a model out of.
    pub leaving: BTreeSet<ResourceId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeftOut {
    /// Sits out one write while the culprit is searched for.
    Deferred,
    /// Azure refused its part.
    Refused,
    /// Another writer keeps undoing its part.
    Contested,
}

impl Activity {
    pub fn left_out(&self, resource: &ResourceId, subject: &Subject) -> Option<LeftOut> {
        self.left_out.get(resource)?.get(subject).copied()
    }

    pub fn was_refused(&self, resource: &ResourceId, subject: &Subject) -> bool {
        self.refused
            .get(resource)
            .is_some_and(|subjects| subjects.contains(subject))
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
