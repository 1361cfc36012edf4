//! A plan is data: the changes that can be made now, each with its reasons. Those that depend on them appear in the
//! plan made after they land.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::{ClusterChange, Edit, InternedStr, PoolEdit, Read, ResourceId, Subject, time::soonest};

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// At most one for each target. Of those that share a lock, the first goes first.
    pub changes: Vec<Change>,
    pub cluster_changes: Vec<ClusterChange>,
    /// What cannot be done yet.
    pub held: Vec<Held>,
    /// What is wrong now. Each becomes a Warning event.
    pub notices: BTreeSet<Notice>,
    /// What must be known about Azure, and how fresh.
    pub wants: WantedReads,
    /// The Services that are not yet as they should be.
    pub unfinished: BTreeSet<InternedStr>,
    /// By `namespace/name`, the state of each Service once `cluster_changes` are made. A served Service has no entry
    /// while Azure is being written for it.
    pub states: BTreeMap<InternedStr, ServiceState>,
    /// When time alone will change the plan.
    pub revisit_at: Option<Timestamp>,
}

/// Whether Azure matches a Service's manifest, with the message for the Service's condition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServiceState {
    /// Azure matches, and a member can take its traffic.
    Programmed(String),
    /// Azure matches, and no member can.
    NoMember(String),
    /// The Service waits for something that needs nobody's action.
    Pending(String),
    /// Nothing will change until someone acts.
    Blocked(String),
    Invalid(String),
    Paused,
}

/// The reason of the Warning about a step that stays held.
pub const CHANGE_HELD: &str = "ChangeHeld";

/// The reason of the one notice whose event is Normal. A route may give the node another way, so nothing need be wrong.
pub const OUTBOUND_ACCESS_LOST: &str = "OutboundAccessLost";

/// A step that must wait.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Held {
    pub subject: Option<Subject>,
    /// `None` for a change to the Kubernetes object, or for all that a Service asks.
    pub target: Option<ResourceId>,
    pub step: String,
    /// What it waits for.
    pub because: String,
}

impl std::fmt::Display for Held {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Some(target) = &self.target {
            write!(f, "{}: ", target.describe())?;
        }
        write!(f, "{}: {}", self.step, self.because)
    }
}

/// One write to Azure.
#[derive(Clone, Debug, Serialize)]
pub struct Change {
    pub target: ResourceId,
    pub action: Action,
    /// The version that the change was planned on. `None` for a new resource.
    pub etag: Option<String>,
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Create(Value),
    Update(Value),
    Delete,
    /// Applied to the target's network profile as it was read.
    EditPools(Vec<PoolEdit>),
    /// Azure turns these NIC-based pools of a load balancer into IP-based ones without dropping traffic.
    MigratePools(Vec<String>),
}

/// One reason for a change.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Part {
    pub subject: Option<Subject>,
    pub reason: String,
    /// Set when the part moves a node, which is worth an event on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub movement: Option<Movement>,
    #[serde(skip)]
    pub intent: Intent,
    /// What it does, for the plans that are made while it is in flight.
    #[serde(skip)]
    pub edits: Vec<Edit>,
}

/// What a part is for, in order of urgency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Intent {
    /// Withdraws access, or deletes something for a Service that is leaving.
    Tighten,
    /// Adds or updates.
    Loosen,
    /// Any other removal.
    Remove,
}

/// Names a step: all parts of one change that have the same owner and intent. A step lands or is left out whole.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepKey {
    /// `None` for upkeep that nobody asked for, such as tags and repair.
    pub owner: Option<Subject>,
    pub intent: Intent,
}

impl StepKey {
    pub fn new(owner: Option<Subject>, intent: Intent) -> Self {
        Self { owner, intent }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Movement {
    Joins,
    Leaves,
}

impl Part {
    pub fn new(subject: Option<Subject>, reason: impl Into<String>) -> Self {
        Self {
            subject,
            reason: reason.into(),
            movement: None,
            intent: Intent::Loosen,
            edits: Vec::new(),
        }
    }

    pub fn key(&self) -> StepKey {
        StepKey::new(self.subject.clone(), self.intent)
    }
}

impl Change {
    pub fn lock(&self) -> ResourceId {
        self.target.lock()
    }

    pub fn steps(&self) -> BTreeSet<StepKey> {
        self.parts.iter().map(Part::key).collect()
    }

    pub fn subjects(&self) -> BTreeSet<Subject> {
        self.parts
            .iter()
            .filter_map(|part| part.subject.clone())
            .collect()
    }
}

/// A problem to report as an event on a Service or a Node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Notice {
    pub subject: Subject,
    /// The event's reason.
    pub reason: &'static str,
    pub message: String,
}

/// How fresh an answer must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Freshness {
    /// The read must have begun after this.
    pub after: Timestamp,
    /// If set, the read is repeated this often.
    pub every: Option<Duration>,
}

impl Freshness {
    pub const ONCE: Self = Self {
        after: Timestamp::MIN,
        every: None,
    };

    pub fn after(after: Timestamp) -> Self {
        Self { after, every: None }
    }

    pub fn every(period: Duration) -> Self {
        Self {
            every: Some(period),
            ..Self::ONCE
        }
    }
}

/// The reads that a plan asks the inventory to make or repeat.
#[derive(Clone, Debug, Default)]
pub struct WantedReads(pub BTreeMap<Read, Freshness>);

impl WantedReads {
    /// If the read is wanted already, the later `after` and the shorter `every` apply.
    pub fn add(&mut self, read: Read, freshness: Freshness) {
        let known = self.0.entry(read).or_insert(freshness);
        known.after = known.after.max(freshness.after);
        known.every = known.every.into_iter().chain(freshness.every).min();
    }
}

impl Plan {
    /// Asks for another plan at `time`, unless that has passed or an earlier one is asked for.
    pub fn revisit(&mut self, now: Timestamp, time: Timestamp) {
        self.revisit_at = soonest(now, self.revisit_at.into_iter().chain([time]));
    }

    pub fn warn(&mut self, subject: Subject, reason: &'static str, message: impl Into<String>) {
        self.notices.insert(Notice {
            subject,
            reason,
            message: message.into(),
        });
    }
}
