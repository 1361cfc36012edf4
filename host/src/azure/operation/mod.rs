//! Follows an accepted write to its end, with few polls.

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
    batch::{Batch, Look, Member},
    durations::Durations,
    progress::{
        Monitor, Progress, predates, progress_at_once, read_poll, resource_in, resource_url,
    },
};
use super::{
    Arm, ArmError, Class, Condition, Written, error::retry_after, exchange::Call, route::Verb,
};
use crate::{
    backoff::Backoff,
    model::{ArmJson, LAG_BOUND},
};

const PATIENCE: Duration = Duration::from_secs(15 * 60);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// Operations share the read quota, so unprompted polls are spaced by this much for each that is running.
const PAUSE_PER_OPERATION: Duration = Duration::from_millis(20);
const SHORTEST_LIST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_OWN_PAUSE: Duration = Duration::from_secs(15);
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(120);
/// A failed poll says nothing about the operation, so a few in a row are borne.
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
    pub(super) async fn finish(
        &self,
        write: Call<'_>,
        reply: Response<Bytes>,
    ) -> Result<Written, ArmError> {
        // A link to another host is not followed: the resource tells the same, without the cause of a failure.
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
                match self.parsed(write.route, progress_at_once(&reply, &write.method))? {
                    Progress::Running => Monitor::Resource,
                    Progress::Done(resource) => {
                        return Ok(Written {
                            resource,
                            is_final: true,
                        });
                    }
                    Progress::Failed(error) => return Err(error),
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
        let ending = timeout(PATIENCE, self.follow(polls, guid.as_deref())).await;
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
        let first = pause(polls.hint, Duration::ZERO, running());
        let mut next_poll = began + first.max(self.operations().durations.shortest(write_type));
        // A list that lags may show an operation as running long after its end.
        let mut poll_by = next_poll + LAG_BOUND;
        let (mut next_look, mut last_look, mut last_seen_running) = (next_poll, began, None);
        let resource = loop {
            sleep_until(next_look).await;
            let member = Member {
                name,
                created,
                last_look,
                max_list_age: list_pause(began.elapsed()),
                running: running(),
            };
            let look = match Instant::now() < poll_by {
                true => batch.look(self, member).await,
                false => Look::Poll(None),
            };
            match look {
                Look::Created => break None,
                Look::Running(listed_at) => {
                    last_look = listed_at;
                    next_look = listed_at + list_pause(listed_at - began);
                }
                Look::Poll(first_of_batch) => {
                    sleep_until(next_poll).await;
                    last_look = Instant::now();
                    let progress = self.poll(&mut polls).await;
                    let is_running = matches!(progress, Progress::Running);
                    match first_of_batch {
                        Some(mut state) => state.are_polls_early = Some(is_running),
                        None if is_running => batch.found_running().await,
                        None => {}
                    }
                    match progress {
                        Progress::Running => {}
                        Progress::Done(resource) => break resource,
                        Progress::Failed(error) => return Err(error),
                    }
                    next_poll = Instant::now() + pause(polls.hint, began.elapsed(), running());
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

    async fn poll(&self, polls: &mut Polls<'_>) -> Progress {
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
            return Progress::Running;
        }
        let polled = answer.and_then(|reply| {
            let progress = self.parsed(route, read_poll(monitor, &reply, method))?;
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
                Progress::Done(None)
            }
            // A Location answers for a failed operation with that failure.
            (Err(error), Monitor::Location(_) | Monitor::Resource)
                if error.class != Class::Unavailable =>
            {
                Progress::Failed(error)
            }
            (Err(error), _) if polls.failures >= FAILED_POLLS => Progress::Failed(ArmError {
                class: Class::Unavailable,
                message: format!("the operation's end is unknown: {}", error.message),
                ..error
            }),
            (Err(error), _) => {
                polls.failures += 1;
                polls.hint = error
                    .retry_after
                    .max(Some(self.pause(AFTER_FAILED_POLL, polls.failures)));
                Progress::Running
            }
        }
    }
}

/// The longer an operation has run, the less a late look costs.
fn own_pause(age: Duration) -> Duration {
    (age / 8).min(LONGEST_OWN_PAUSE)
}

fn list_pause(age: Duration) -> Duration {
    own_pause(age).max(SHORTEST_LIST_PAUSE)
}

/// Azure's hint is obeyed.
fn pause(hint: Option<Duration>, age: Duration, running: usize) -> Duration {
    match hint.filter(|hint| !hint.is_zero()) {
        Some(hint) => hint.min(LONGEST_ASKED_PAUSE).max(own_pause(age)),
        None => {
            let alone = FIRST_PAUSE + age.min(Duration::from_secs(1)).max(age / 2);
            alone
                .max(PAUSE_PER_OPERATION * running as u32)
                .min(LONGEST_OWN_PAUSE)
        }
    }
}
