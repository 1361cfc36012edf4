//! Follows an accepted write to its end, with few polls. No poll is sent sooner than Azure's `Retry-After` asks, and a
//! write whose end cannot be learnt fails as one that may have been applied.

mod batch;
mod durations;
mod progress;

use std::{
    collections::BTreeMap,
    sync::{Arc, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use bytes::Bytes;
use http::{Method, Response, StatusCode};
use serde_json::Value;
use tokio::time::{Instant, sleep_until, timeout};

use self::{
    batch::{Batch, BatchedOperation, ListResult},
    durations::Durations,
    progress::{
        Monitor, OperationState, predates, progress_at_once, read_poll, resource_in, resource_url,
    },
};
use super::{
    Arm, ArmError, Class, Condition, Written, error::retry_after, exchange::Call, route::Verb,
};
use crate::{
    backoff::Backoff,
    model::{ArmJson, LAG_BOUND},
};

const OPERATION_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// Operations share the read quota, so unprompted polls are spaced by this much for each that is running.
const PAUSE_PER_OPERATION: Duration = Duration::from_millis(20);
const SHORTEST_LIST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_UNASKED_PAUSE: Duration = Duration::from_secs(15);
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(120);
/// A failed poll says nothing about the operation, so a few in a row are retried.
const FAILED_POLLS: u32 = 3;
const AFTER_FAILED_POLL: Backoff = Backoff::millis(1500, 6000);

/// The operations that are being followed, and how long earlier ones took.
#[derive(Default)]
pub(super) struct Operations {
    /// By the path of the collection.
    batches: BTreeMap<String, Weak<Batch>>,
    durations: Durations,
}

/// The polls of one operation.
struct Polls<'a> {
    write: &'a Call<'a>,
    monitor: Monitor,
    began: Instant,
    /// Azure's last `Retry-After`, or the pause after a failed poll.
    hint: Option<Duration>,
    failures: u32,
}

impl Arm {
    pub(super) async fn await_operation(
        &self,
        write: Call<'_>,
        reply: Response<Bytes>,
    ) -> Result<Written, ArmError> {
        // A link to another host is not followed, since that would send it the token. GETs of the resource then show the
        // end of the operation, though not the cause of a failure.
        let link = |name| {
            reply
                .headers()
                .get(name)
                .and_then(|link| self.own_url(link.to_str().ok()?))
        };
        let is_pending = reply.status() == StatusCode::ACCEPTED
            || reply.headers().contains_key("azure-asyncoperation");
        let monitor = match (link("azure-asyncoperation"), link("location")) {
            (Some(url), _) => Monitor::Status(url),
            (None, Some(url)) => Monitor::Location(url),
            (None, None) if is_pending => Monitor::Resource,
            (None, None) => {
                match self.record_parsing(write.route, progress_at_once(&reply, &write.method))? {
                    OperationState::Running => Monitor::Resource,
                    OperationState::Done(resource) => {
                        return Ok(Written {
                            resource,
                            is_final: true,
                        });
                    }
                    OperationState::Failed(error) => return Err(error),
                }
            }
        };
        self.breaker(write.route).answered();
        // Headers share the connection's buffer, which a long wait should not keep alive.
        let (hint, accepted) = (retry_after(reply.headers()), reply.into_body());
        let deletes = write.verb == Verb::Delete;
        let created = (write.condition == Condition::Absent)
            .then(|| resource_in(&accepted))
            .flatten();
        let guid = created.map(|created| created.property("resourceGuid").text().to_owned());
        let polls = Polls {
            write: &write,
            monitor,
            began: Instant::now(),
            hint,
            failures: 0,
        };
        let ending = timeout(OPERATION_TIMEOUT, self.follow(polls, guid.as_deref())).await;
        let late = |_| {
            ArmError::unavailable(
                "OperationTimedOut",
                "Azure has not finished the operation in 15 minutes",
            )
        };
        match ending.map_err(late).flatten() {
            Ok(Some(resource)) => Ok(Written {
                resource: Some(resource),
                is_final: true,
            }),
            Ok(None) => Ok(Written {
                resource: resource_in(&accepted),
                is_final: deletes,
            }),
            Err(error) => Err(ArmError {
                accepted: true,
                ..error.without_absence()
            }),
        }
    }

    fn operations(&self) -> MutexGuard<'_, Operations> {
        self.shared
            .operations
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn batch(&self, collection: &str) -> Arc<Batch> {
        let batches = &mut self.operations().batches;
        batches.retain(|_, batch| batch.strong_count() > 0);
        let running = batches.get(collection).and_then(Weak::upgrade);
        let batch = running.unwrap_or_else(|| Arc::new(Batch::new(collection.into())));
        batches.insert(collection.into(), Arc::downgrade(&batch));
        batch
    }

    /// `created` is the `resourceGuid` of a resource that the write creates.
    async fn follow(
        &self,
        mut polls: Polls<'_>,
        created: Option<&str>,
    ) -> Result<Option<Value>, ArmError> {
        let (route, began) = (polls.write.route, polls.began);
        let (collection, name) = route.path.rsplit_once('/').unwrap_or_default();
        let batch = self.batch(collection);
        let write_type = (route.resource_type, polls.write.verb == Verb::Delete);
        let running = || Arc::strong_count(&batch);
        let first = poll_pause(polls.hint, Duration::ZERO, running());
        let mut next_poll = began + first.max(self.operations().durations.shortest(write_type));
        // A list that lags may show an operation as running long after its end, so past this time it is polled.
        let mut poll_by = next_poll + LAG_BOUND;
        let mut next_look = next_poll;
        let mut last_look = began;
        let mut last_seen_running = None;
        let resource = loop {
            sleep_until(next_look).await;
            let operation = BatchedOperation {
                name,
                created,
                last_look,
                max_list_age: list_pause(began.elapsed()),
                running: running(),
            };
            let look = match Instant::now() < poll_by {
                true => batch.look(self, operation).await,
                false => ListResult::Poll(None),
            };
            match look {
                ListResult::Created => break None,
                ListResult::Running(listed_at) => {
                    last_look = listed_at;
                    next_look = listed_at + list_pause(listed_at - began);
                }
                ListResult::Poll(first_of_batch) => {
                    sleep_until(next_poll).await;
                    last_look = Instant::now();
                    let progress = self.poll(&mut polls).await;
                    let is_running = matches!(progress, OperationState::Running);
                    match first_of_batch {
                        Some(mut state) => state.are_polls_early = Some(is_running),
                        None if is_running => batch.found_running().await,
                        None => {}
                    }
                    match progress {
                        OperationState::Running => {}
                        OperationState::Done(resource) => break resource,
                        OperationState::Failed(error) => return Err(error),
                    }
                    next_poll = Instant::now() + poll_pause(polls.hint, began.elapsed(), running());
                    (next_look, poll_by) = (next_poll, next_poll + LAG_BOUND);
                }
            }
            last_seen_running = Some(last_look - began);
        };
        self.operations()
            .durations
            .record(write_type, last_seen_running);
        Ok(resource)
    }

    async fn poll(&self, polls: &mut Polls<'_>) -> OperationState {
        let (write, monitor) = (polls.write, &polls.monitor);
        let (route, method) = (write.route, &write.method);
        let poll = match monitor {
            Monitor::Status(url) | Monitor::Location(url) => {
                Call::read(route, Verb::Poll, url.clone())
            }
            Monitor::Resource => Call::read(route, Verb::Get, resource_url(write)),
        };
        let may_lag = matches!(monitor, Monitor::Resource) && polls.began.elapsed() < LAG_BOUND;
        let answer = self.exchange(&poll).await;
        if may_lag && predates(&answer, write) {
            return OperationState::Running;
        }
        let polled = answer.and_then(|reply| {
            let progress = self.record_parsing(route, read_poll(monitor, &reply, method))?;
            Ok((progress, retry_after(reply.headers())))
        });
        match (polled, monitor) {
            (Ok((progress, asked)), _) => {
                (polls.hint, polls.failures) = (asked, 0);
                progress
            }
            (Err(error), Monitor::Resource)
                if method == Method::DELETE && error.class == Class::NotFound =>
            {
                OperationState::Done(None)
            }
            // A Location answers for a failed operation with that failure.
            (Err(error), Monitor::Location(_) | Monitor::Resource)
                if error.class != Class::Unavailable =>
            {
                OperationState::Failed(error)
            }
            (Err(error), _) if polls.failures >= FAILED_POLLS => OperationState::Failed(ArmError {
                class: Class::Unavailable,
                message: format!("the operation's end is unknown: {}", error.message),
                ..error
            }),
            (Err(error), _) => {
                polls.failures += 1;
                polls.hint = error
                    .retry_after
                    .max(Some(self.backoff_pause(AFTER_FAILED_POLL, polls.failures)));
                OperationState::Running
            }
        }
    }
}

/// Grows with the age of the operation, so its end is noticed at most an eighth late.
fn pause_for_age(age: Duration) -> Duration {
    (age / 8).min(LONGEST_UNASKED_PAUSE)
}

fn list_pause(age: Duration) -> Duration {
    pause_for_age(age).max(SHORTEST_LIST_PAUSE)
}

/// The pause before the next poll: Azure's `Retry-After` if it gave one, and longer for an old operation.
fn poll_pause(hint: Option<Duration>, age: Duration, running: usize) -> Duration {
    match hint.filter(|hint| !hint.is_zero()) {
        Some(hint) => hint.min(LONGEST_ASKED_PAUSE).max(pause_for_age(age)),
        None => {
            let alone = FIRST_PAUSE + age.min(Duration::from_secs(1)).max(age / 2);
            alone
                .max(PAUSE_PER_OPERATION * running as u32)
                .min(LONGEST_UNASKED_PAUSE)
        }
    }
}
