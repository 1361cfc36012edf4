//! Keeps each Service's condition `poolkeeper.io/Programmed` true to the plan, with few writes.
//!
//! Kubernetes counts no generations of a Service, so a reader cannot tell that a condition predates an edit. So a
//! condition that an edit makes untrue is rewritten at once. Without an edit, a fault or a pending change must last a
//! while before it is reported, so that a restart, a node that joins or a quick repair causes no write.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use super::stop::PAUSED_BY;
use crate::model::{
    ClusterChange, ClusterEdit, InternedStr, Notice, Plan, Service, ServiceState, Snapshot,
    Subject,
    service::{PAUSED_ANNOTATION, PROGRAMMED, ServiceCondition},
    time::{later, soonest},
};

/// How long a condition may stay wrong for work that is under way, or for a new message with the same reason.
const DELAY_FOR_PROGRESS: Duration = Duration::from_secs(60);
/// How long a new fault must last before the condition reports it.
const DELAY_FOR_A_FAULT: Duration = Duration::from_secs(5);
const MAX_MESSAGE_BYTES: usize = 2048;
const TRUE: &str = "True";
const PENDING: &str = "Pending";
const PAUSED: &str = "Paused";

#[derive(Default)]
pub struct Conditions {
    /// By `namespace/name`, for the Services that are served.
    records: BTreeMap<InternedStr, ConditionRecord>,
}

struct ConditionRecord {
    /// When the last version of the Service's manifest arrived.
    arrival: Timestamp,
    /// This process has seen the Service's condition to be right.
    is_confirmed: bool,
    /// The condition is about an earlier version of the manifest.
    is_outdated: bool,
    wrong_since: Option<Timestamp>,
}

/// What the executor knows of the Services.
pub struct ServiceWrites<'a> {
    pub just_started: &'a BTreeSet<Subject>,
    pub failures: &'a [Notice],
}

impl Conditions {
    /// Adds to the plan the writes that are due. Returns when the next will be.
    pub fn plan(
        &mut self,
        plan: &mut Plan,
        writes: ServiceWrites,
        snapshot: &Snapshot,
    ) -> Option<Timestamp> {
        let (cluster, now) = (&snapshot.cluster, snapshot.now);
        let failures: BTreeMap<&Subject, &Notice> = (writes.failures.iter().rev())
            .map(|notice| (&notice.subject, notice))
            .collect();
        let mut planned: BTreeMap<Subject, &mut ClusterChange> = (plan.cluster_changes.iter_mut())
            .filter(|change| matches!(change.subject, Subject::Service(_)))
            .map(|change| (change.subject.clone(), change))
            .collect();
        let mut earlier = std::mem::take(&mut self.records);
        let (mut changes, mut times) = (Vec::new(), Vec::new());
        for service in cluster.services.values() {
            if !service.is_served(&snapshot.settings) {
                if service.condition().is_some() {
                    changes.extend(removal(service, planned.remove(&service.subject())));
                }
                continue;
            }
            let subject = service.subject();
            let failure = failures.get(&subject).map(|notice| notice.message.as_str());
            let state = plan.states.remove(&service.key);
            let wanted = wanted(service, state, failure, snapshot);

            let mut record = earlier
                .remove(&service.key)
                .unwrap_or_else(ConditionRecord::new);
            record.note_version(
                cluster.arrival(&subject),
                writes.just_started.contains(&subject),
            );
            if let Some(due) = record.due(service.condition(), &wanted, now) {
                match planned.remove(&subject) {
                    Some(change) if matches!(change.edit, ClusterEdit::SetIngress(_)) => {
                        change.with_condition = Some(wanted);
                    }
                    _ if due > now => times.push(due),
                    _ => {
                        let reason =
                            format!("{PROGRAMMED} is {}: {}", wanted.status, wanted.message);
                        let edit = ClusterEdit::SetProgrammed(Some(wanted));
                        changes.push(ClusterChange::of_service(service, edit, reason));
                    }
                }
            }
            self.records.insert(service.key.clone(), record);
        }
        plan.cluster_changes.extend(changes);
        soonest(now, times)
    }

    /// Every condition was right at the last plan.
    pub fn is_idle(&self) -> bool {
        self.records
            .values()
            .all(|record| record.wrong_since.is_none())
    }
}

/// The write that takes the condition off a Service that is not served. A Service of another class may have the
/// condition from another controller, and only our finalizer shows that it is ours. So where the plan would remove the
/// finalizer, the condition is removed first.
fn removal(service: &Service, planned: Option<&mut ClusterChange>) -> Option<ClusterChange> {
    let edit = ClusterEdit::SetProgrammed(None);
    let removal = ClusterChange::of_service(service, edit, "it is no longer served");
    match planned {
        Some(release) => {
            *release = removal;
            None
        }
        None => (!service.wants_load_balancer()).then_some(removal),
    }
}

fn wanted(
    service: &Service,
    state: Option<ServiceState>,
    failure: Option<&str>,
    snapshot: &Snapshot,
) -> ServiceCondition {
    let (status, mut reason, mut message) = match (state, failure) {
        (Some(ServiceState::Programmed(pools)), _) => (TRUE, "Programmed", pools),
        (Some(ServiceState::NoMember(cause)), _) => ("False", "NoMember", cause),
        (_, Some(failure)) => ("False", "AzureError", failure.into()),
        (Some(ServiceState::Blocked(cause)), _) => ("False", "Blocked", cause),
        (Some(ServiceState::Invalid(cause)), _) => ("False", "Invalid", cause),
        (Some(ServiceState::Paused), _) => (
            "Unknown",
            PAUSED,
            format!(
                "it keeps what it has in Azure until annotation {PAUSED_ANNOTATION} is removed"
            ),
        ),
        (Some(ServiceState::Pending(wait)), _) => ("False", PENDING, wait),
        (None, _) => ("False", PENDING, "Azure does not match it yet".into()),
    };
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    if snapshot.cluster.is_paused() {
        message = format!("{message}; {PAUSED_BY}");
        if status == TRUE || reason == PENDING {
            reason = PAUSED;
        }
    }
    let unchanged_since = (service.condition())
        .filter(|shown| shown.status.as_str() == status)
        .and_then(|shown| shown.last_transition_time);
    ServiceCondition {
        kind: PROGRAMMED.into(),
        status: status.into(),
        reason: reason.into(),
        message,
        observed_generation: service.metadata.generation,
        // Kubernetes keeps whole seconds.
        last_transition_time: unchanged_since
            .or_else(|| Timestamp::from_second(snapshot.now.as_second()).ok()),
    }
}

impl ConditionRecord {
    fn new() -> Self {
        Self {
            arrival: Timestamp::MIN,
            is_confirmed: false,
            is_outdated: false,
            wrong_since: None,
        }
    }

    /// Marks the condition as outdated if the Service was edited. No watch shows an edit that was made while no
    /// controller ran, so a write for a Service whose condition was never seen to be right also counts as one.
    fn note_version(&mut self, arrival: Timestamp, is_being_written: bool) {
        self.is_outdated |= arrival != self.arrival || (is_being_written && !self.is_confirmed);
        self.arrival = arrival;
    }

    /// When the condition is to be written, if it is wrong.
    fn due(
        &mut self,
        shown: Option<&ServiceCondition>,
        wanted: &ServiceCondition,
        now: Timestamp,
    ) -> Option<Timestamp> {
        if shown == Some(wanted) {
            (self.is_confirmed, self.is_outdated, self.wrong_since) = (true, false, None);
            return None;
        }
        let is_pending = wanted.reason.as_str() == PENDING;
        let has_same_reason = shown.is_some_and(|shown| {
            (&shown.status, &shown.reason) == (&wanted.status, &wanted.reason)
        });
        let delay = if wanted.status.as_str() == TRUE {
            Duration::ZERO
        } else if is_pending && (shown.is_none() || has_same_reason) {
            DELAY_FOR_PROGRESS
        } else if self.is_outdated {
            Duration::ZERO
        } else if is_pending || has_same_reason {
            DELAY_FOR_PROGRESS
        } else {
            DELAY_FOR_A_FAULT
        };
        Some(later(*self.wrong_since.get_or_insert(now), delay))
    }
}
