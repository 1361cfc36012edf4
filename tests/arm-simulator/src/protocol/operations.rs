//! Long-running operations. A write is visible once accepted; its resource is `Updating` until the operation ends.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::{Value, json};
use tokio::time::Instant;

use super::Answer;
use crate::{
    Call, Kind, Refusal, Simulator,
    cloud::{
        Change,
        id::{COMPUTE_VERSION, NETWORK_VERSION, key, owner_of, subscription_of},
    },
    refusal::ArmResult,
};

/// The two URLs at which an operation can be polled, each named after the header that gives it.
#[derive(Clone, Copy)]
pub(crate) enum PollUrl {
    AsyncOperation,
    Location,
}

/// How an operation will end.
pub(super) struct PlannedEnd {
    /// `None` for never.
    pub after: Option<Duration>,
    /// Whether the write changes the resource.
    pub applies: bool,
    pub error: Option<Refusal>,
}

struct Operation {
    resource: String,
    /// `None` once the operation has ended.
    call: Option<Call>,
    due: Option<Instant>,
    error: Option<Refusal>,
    /// The resource's `provisioningState` afterwards. `None` if the write was not applied, or a later one replaced it.
    final_state: Option<&'static str>,
}

#[derive(Default)]
pub(crate) struct Operations {
    all: Vec<Operation>,
    by_due_time: BTreeSet<(Instant, usize)>,
    running_by_resource: BTreeMap<String, usize>,
}

impl Operations {
    pub(super) fn is_running_on(&self, id: &str) -> bool {
        self.running_by_resource.contains_key(&key(id))
    }

    pub(super) fn running_under(&self, id: &str) -> usize {
        let prefix = format!("{}/", key(id));
        self.running_by_resource
            .range(prefix.clone()..)
            .take_while(|(id, _)| id.starts_with(&prefix))
            .count()
    }

    pub(super) fn resource_of(&self, number: usize) -> Option<&str> {
        self.all
            .get(number)
            .map(|operation| operation.resource.as_str())
    }
}

pub(super) fn cancellation(kind: Kind) -> Refusal {
    if kind.is_compute() {
        Refusal::new(
            409,
            "OperationPreempted",
            "Operation execution has been preempted by a more recent operation.",
        )
    } else {
        Refusal::new(409, "Canceled", "Operation was canceled.")
            .detail("CanceledAndSupersededDueToAnotherOperation")
    }
}

impl Simulator {
    /// Ends the operations that are due. [`Simulator::handle`] does so itself; call this before looking at the cloud.
    pub fn advance(&mut self) {
        let now = Instant::now();
        // Callers advance before they change the cloud, so any change since the last advance was made at that time.
        let last_advance = std::mem::replace(&mut self.last_advance, now);
        self.record_state(last_advance);
        while let Some(&(due, number)) = self
            .operations
            .by_due_time
            .first()
            .filter(|(due, _)| *due <= now)
        {
            self.end(number);
            self.record_state(due);
        }
    }

    /// Ends every running operation now, even those that would never end.
    pub fn finish_operations(&mut self) {
        let running = self.operations.running_by_resource.values().copied();
        let numbers: BTreeSet<usize> = running
            .chain(self.operations.by_due_time.iter().map(|due| due.1))
            .collect();
        for number in numbers {
            self.end(number);
        }
    }

    /// When the last running operation that will end does so.
    pub fn busy_until(&self) -> Option<Instant> {
        self.operations.by_due_time.last().map(|(due, _)| *due)
    }

    /// Starts the operation of an accepted write, cancelling one that still runs on the resource. Returns its number.
    pub(super) fn begin(
        &mut self,
        id: &str,
        call: &Call,
        change: Change,
        end: PlannedEnd,
    ) -> usize {
        let number = self.operations.all.len();
        if end.applies {
            if let Some(earlier) = self
                .operations
                .running_by_resource
                .insert(key(owner_of(id)), number)
            {
                let operation = &mut self.operations.all[earlier];
                (operation.error, operation.final_state) = (Kind::of(id).map(cancellation), None);
                self.end(earlier);
            }
            if self.settings.land_at_end {
                self.cloud.commit_without_landing(change);
            } else {
                self.cloud.commit(change);
            }
        }
        let due = end.after.map(|after| Instant::now() + after);
        let final_state = end.applies.then_some(if end.error.is_some() {
            "Failed"
        } else {
            "Succeeded"
        });
        self.operations.all.push(Operation {
            resource: id.into(),
            call: Some(call.clone()),
            due,
            error: end.error,
            final_state,
        });
        self.operations
            .by_due_time
            .extend(due.map(|due| (due, number)));
        self.advance();
        number
    }

    fn end(&mut self, number: usize) {
        let operation = &mut self.operations.all[number];
        if let Some(due) = operation.due {
            self.operations.by_due_time.remove(&(due, number));
        }
        let (Some(call), Some(state)) = (operation.call.take(), operation.final_state) else {
            return;
        };
        self.operations
            .running_by_resource
            .remove(&key(owner_of(&operation.resource)));
        self.cloud.finish_write(&operation.resource, state);
        if let Some(hook) = &mut self.after_write {
            hook(&mut self.cloud, &call);
        }
    }

    pub(super) fn operation_url(&self, number: usize, url: PollUrl) -> String {
        let id = &self.operations.all[number].resource;
        let kind = Kind::of(id).unwrap_or(Kind::LoadBalancer);
        let list = match url {
            PollUrl::AsyncOperation => "operations",
            PollUrl::Location => "operationResults",
        };
        format!(
            "{}/subscriptions/{}/providers/{}/locations/{}/{list}/00000000-0000-4000-8000-{number:012x}\
             ?api-version={}&t=1&c=signed&s=signed&h=signed",
            self.origin,
            subscription_of(id),
            kind.provider(),
            self.cloud.site.location.replace(' ', ""),
            if kind.is_compute() {
                COMPUTE_VERSION
            } else {
                NETWORK_VERSION
            },
        )
    }

    pub(super) fn poll(&self, number: usize, url: PollUrl) -> ArmResult<Answer> {
        let operation = self
            .operations
            .all
            .get(number)
            .ok_or_else(|| Refusal::missing_child("operation"))?;
        if operation.call.is_some() {
            let answer = match url {
                PollUrl::Location => Answer::new(202, Value::Null)
                    .with_header("location", Some(self.operation_url(number, url))),
                PollUrl::AsyncOperation => Answer::ok(json!({"status": "InProgress"})),
            };
            return Ok(answer.with_header("retry-after", self.settings.poll_hint));
        }
        Ok(match (&operation.error, url) {
            (None, PollUrl::AsyncOperation) => Answer::ok(json!({"status": "Succeeded"})),
            (None, PollUrl::Location) => self
                .cloud
                .find(&operation.resource)
                .map_or(Answer::new(204, Value::Null), Answer::ok),
            (Some(error), PollUrl::Location) => return Err(error.clone()),
            (Some(error), PollUrl::AsyncOperation) => {
                let cancelled = matches!(error.code.as_str(), "Canceled" | "OperationPreempted");
                Answer::ok(
                    json!({"status": if cancelled { "Canceled" } else { "Failed" }, "error": error.to_json()}),
                )
            }
        })
    }
}
