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
        id::{key, owner_of, subscription_of},
    },
    refusal::Verdict,
};

/// How an operation will end.
pub(super) struct Ending {
    /// `None` for never.
    pub after: Option<Duration>,
    pub applies: bool,
    pub error: Option<Refusal>,
}

struct Operation {
    id: String,
    /// Dropped when the operation ends.
    call: Option<Call>,
    due: Option<Instant>,
    error: Option<Refusal>,
    /// The state in which the resource is left, unless the write never touched it.
    leaves: Option<&'static str>,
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
        self.all.get(number).map(|operation| operation.id.as_str())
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
        // Callers advance before they change the cloud, so what is new dates from the last time.
        let advanced = std::mem::replace(&mut self.advanced, now);
        self.record_state(advanced);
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
        numbers.into_iter().for_each(|number| self.end(number));
    }

    /// When the last running operation that will end does so.
    pub fn busy_until(&self) -> Option<Instant> {
        self.operations.by_due_time.last().map(|(due, _)| *due)
    }

    pub(super) fn begin(&mut self, id: &str, call: &Call, change: Change, ending: Ending) -> usize {
        let number = self.operations.all.len();
        if ending.applies {
            if let Some(earlier) = self
                .operations
                .running_by_resource
                .insert(key(owner_of(id)), number)
            {
                let operation = &mut self.operations.all[earlier];
                (operation.error, operation.leaves) = (Kind::of(id).map(cancellation), None);
                self.end(earlier);
            }
            if self.settings.land_at_end {
                self.cloud.commit_without_landing(change);
            } else {
                self.cloud.commit(change);
            }
        }
        let due = ending.after.map(|after| Instant::now() + after);
        let leaves = ending.applies.then_some(if ending.error.is_some() {
            "Failed"
        } else {
            "Succeeded"
        });
        self.operations.all.push(Operation {
            id: id.into(),
            call: Some(call.clone()),
            due,
            error: ending.error,
            leaves,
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
        let (Some(call), Some(state)) = (operation.call.take(), operation.leaves) else {
            return;
        };
        self.operations
            .running_by_resource
            .remove(&key(owner_of(&operation.id)));
        self.cloud.settle(&operation.id, state);
        if let Some(hook) = &mut self.after_write {
            hook(&mut self.cloud, &call);
        }
    }

    pub(super) fn operation_url(&self, number: usize, list: &str) -> String {
        let id = &self.operations.all[number].id;
        let kind = Kind::of(id).unwrap_or(Kind::LoadBalancer);
        format!(
            "{}/subscriptions/{}/providers/{}/locations/{}/{list}/00000000-0000-4000-8000-{number:012x}\
             ?api-version={}&t=1&c=signed&s=signed&h=signed",
            self.origin,
            subscription_of(id),
            kind.provider(),
            self.cloud.site.location.replace(' ', ""),
            if kind.is_compute() {
                "2025-04-01"
            } else {
                "2025-05-01"
            },
        )
    }

    /// The reply at an `Azure-AsyncOperation` URL, or with `result` at a `Location`.
    pub(super) fn poll(&self, number: usize, result: bool) -> Verdict<Answer> {
        let operation = self
            .operations
            .all
            .get(number)
            .ok_or_else(|| Refusal::missing_child("operation"))?;
        if operation.call.is_some() {
            let answer = match result {
                true => Answer::new(202, Value::Null).with(
                    "location",
                    Some(self.operation_url(number, "operationResults")),
                ),
                false => Answer::ok(json!({"status": "InProgress"})),
            };
            return Ok(answer.with("retry-after", self.settings.poll_hint));
        }
        Ok(match (&operation.error, result) {
            (None, false) => Answer::ok(json!({"status": "Succeeded"})),
            (None, true) => self
                .cloud
                .find(&operation.id)
                .map_or(Answer::new(204, Value::Null), Answer::ok),
            (Some(error), true) => return Err(error.clone()),
            (Some(error), false) => {
                let cancelled = matches!(error.code.as_str(), "Canceled" | "OperationPreempted");
                Answer::ok(
                    json!({"status": if cancelled { "Canceled" } else { "Failed" }, "error": error.to_json()}),
                )
            }
        })
    }
}
