//! The writes that are in flight or have failed, so that a plan can allow for them. It is never saved: after a restart,
//! reads show an earlier leader's writes within [`LAG_BOUND`].

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Kind, Part, ResourceId, StepKey, Subject};

/// How long after a write has ended Azure's reads may still fail to show it.
pub const LAG_BOUND: Duration = Duration::from_secs(10);

/// Every map is keyed by the locked resource: see [`ResourceId::lock`].
#[derive(Clone, Debug)]
pub struct Activity {
    /// When this controller began. An earlier leader's writes may show up until [`LAG_BOUND`] after it.
    pub started: Timestamp,
    /// The parts of each write that is in flight, or whose result the inventory does not show yet. The list is empty
    /// if Azure rejected the write without applying it, and only a new read of the resource is awaited.
    pub pending: BTreeMap<ResourceId, Arc<[Part]>>,
    /// See [`Self::excluded`].
    pub exclusions: BTreeMap<ResourceId, BTreeMap<StepKey, Timestamp>>,
    /// See [`Self::refusal`].
    pub refusals: BTreeMap<ResourceId, BTreeMap<StepKey, Arc<str>>>,
    /// Resources whose last write failed, with Azure's answer. A step waits for one of these only if it must.
    pub failing: BTreeMap<ResourceId, String>,
}

impl Default for Activity {
    fn default() -> Self {
        Self {
            started: Timestamp::MIN,
            pending: BTreeMap::new(),
            exclusions: BTreeMap::new(),
            refusals: BTreeMap::new(),
            failing: BTreeMap::new(),
        }
    }
}

impl Activity {
    /// Whether a controller is running. False in a forecast, where time stands still and nothing is read again.
    pub fn is_live(&self) -> bool {
        self.started > Timestamp::MIN
    }

    /// When reads show all that an earlier leader wrote.
    pub fn earlier_writes_show_at(&self) -> Option<Timestamp> {
        self.is_live()
            .then(|| super::time::later(self.started, LAG_BOUND))
    }

    /// `Some` if the step must be left out of this plan, with about when it will be tried again.
    pub fn excluded(&self, lock: &ResourceId, step: &StepKey) -> Option<Timestamp> {
        self.exclusions.get(lock)?.get(step).copied()
    }

    /// Azure's answer, if it refused the step and has not taken it since. This also holds while the step is retried.
    pub fn refusal(&self, lock: &ResourceId, step: &StepKey) -> Option<&str> {
        self.refusals.get(lock)?.get(step).map(Arc::as_ref)
    }

    /// The load balancer that is being written for this subject.
    pub fn load_balancer_written_for(&self, subject: &Subject) -> Option<&ResourceId> {
        for (id, parts) in &self.pending {
            if id.kind() == Kind::LoadBalancer
                && parts
                    .iter()
                    .any(|part| part.subject.as_ref() == Some(subject))
            {
                return Some(id);
            }
        }
        None
    }
}
