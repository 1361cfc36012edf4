//! Follows an accepted write to its end, with few polls.

use std::{
    sync::{Arc, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use http::{Method, Response, StatusCode};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};
use url::Url;

use super::{
    Arm, ArmError, Class, Condition, Written,
    error::retry_after,
    exchange::Call,
    route::{Route, Verb},
};
use crate::{backoff::Backoff, model::LAG_BOUND};

const PATIENCE: Duration = Duration::from_secs(15 * 60);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// Operations share the read quota, so unprompted polls are spaced by this much for each that is running.
const PAUSE_PER_OPERATION: Duration = Duration::from_millis(20);
const LONGEST_OWN_PAUSE: Duration = Duration::from_secs(15);
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(120);
/// A failed poll says nothing about the operation, so a few in a row are borne.
const FAILED_POLLS: u32 = 3;
const AFTER_FAILED_POLL: Backoff = Backoff::millis(1500, 6000);

/// Where an operation's progress shows.
enum Monitor {
    Status(Url),
    /// Answers 202 until the end.
    Location(Url),
    Resource,
}

enum Progress {
    Running,
    /// With the resource, if the poll showed it.
    Done(Option<Value>),
    Failed(ArmError),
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
        let ending = timeout(PATIENCE, self.follow(&write, &monitor, hint)).await;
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

    /// By type, so that a large batch slows only its own polls.
    fn running(&self, route: &Route) -> Arc<()> {
        self.shared
            .operations
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(route.resource_type)
            .or_default()
            .clone()
    }

    async fn follow(
        &self,
        write: &Call<'_>,
        monitor: &Monitor,
        mut hint: Option<Duration>,
    ) -> Result<Option<Value>, ArmError> {
        let (route, method) = (write.route, &write.method);
        let poll = match monitor {
            Monitor::Status(url) | Monitor::Location(url) => {
                Call::read(route, Verb::Poll, url.clone())
            }
            Monitor::Resource => Call::read(route, Verb::Get, resource_url(write)),
        };
        let (began, mut failures) = (Instant::now(), 0);
        let running = self.running(route);
        loop {
            sleep(pause(
                hint,
                began.elapsed(),
                Arc::strong_count(&running) - 1,
            ))
            .await;
            let may_lag = matches!(monitor, Monitor::Resource) && began.elapsed() < LAG_BOUND;
            let answer = self.exchange(&poll).await;
            if may_lag && predates(&answer, write) {
                continue;
            }
            let polled = answer.and_then(|reply| {
                let progress = self.parsed(route, read_poll(monitor, &reply, method))?;
                Ok((progress, retry_after(reply.headers())))
            });
            let progress = match (polled, monitor) {
                (Ok((progress, asked)), _) => {
                    (hint, failures) = (asked, 0);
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
                (Err(error), _) if failures >= FAILED_POLLS => {
                    let message = format!("the operation's end is unknown: {}", error.message);
                    Progress::Failed(ArmError {
                        class: Class::Unavailable,
                        message,
                        ..error
                    })
                }
                (Err(error), _) => {
                    (hint, failures) = (
                        error
                            .retry_after
                            .max(Some(self.pause(AFTER_FAILED_POLL, failures + 1))),
                        failures + 1,
                    );
                    Progress::Running
                }
            };
            match progress {
                Progress::Running => {}
                Progress::Done(resource) => return Ok(resource),
                Progress::Failed(error) => return Err(error),
            }
        }
    }
}

/// Azure's hint is obeyed. The longer an operation has run, the less a late look costs, so pauses grow with its age.
fn pause(hint: Option<Duration>, age: Duration, running: usize) -> Duration {
    match hint.filter(|hint| !hint.is_zero()) {
        Some(hint) => hint
            .min(LONGEST_ASKED_PAUSE)
            .max((age / 4).min(LONGEST_OWN_PAUSE)),
        None => {
            let alone = FIRST_PAUSE + age.min(Duration::from_secs(1)).max(age / 2);
            alone
                .max(PAUSE_PER_OPERATION * running as u32)
                .min(LONGEST_OWN_PAUSE)
        }
    }
}

/// A POST is sent to an action below its resource.
fn resource_url(write: &Call) -> Url {
    let mut url = write.url.clone();
    if let (&Method::POST, Ok(mut segments)) = (&write.method, url.path_segments_mut()) {
        segments.pop();
    }
    url
}

/// Whether a GET of the resource shows it as it was before the write.
fn predates(answer: &Result<Response<Bytes>, ArmError>, write: &Call) -> bool {
    match (answer, &write.condition) {
        (Ok(reply), Condition::Matches(etag)) => {
            resource_in(reply.body()).is_some_and(|shown| shown["etag"] == **etag)
        }
        (Ok(_), _) => false,
        (Err(error), _) => error.class == Class::NotFound && write.method == Method::PUT,
    }
}

/// A reply to a write that names no operation to follow.
fn progress_at_once(reply: &Response<Bytes>, method: &Method) -> Result<Progress, ArmError> {
    let resource = result_in(reply.body(), method)?;
    if resource.is_none() && method == Method::PUT {
        return Err(ArmError::unreadable("it names no resource"));
    }
    Ok(progress_of(resource))
}

fn read_poll(
    monitor: &Monitor,
    reply: &Response<Bytes>,
    method: &Method,
) -> Result<Progress, ArmError> {
    let deletes = method == Method::DELETE;
    Ok(match monitor {
        Monitor::Status(_) => {
            let body: Value = serde_json::from_slice(reply.body()).map_err(ArmError::unreadable)?;
            let status = body["status"]
                .as_str()
                .ok_or_else(|| ArmError::unreadable("it gives no status"))?;
            ending(status, &body)
        }
        Monitor::Location(_) if reply.status() == StatusCode::ACCEPTED => Progress::Running,
        Monitor::Location(_) => progress_of(result_in(reply.body(), method)?.filter(|_| !deletes)),
        Monitor::Resource => {
            let resource = resource_in(reply.body())
                .ok_or_else(|| ArmError::unreadable("it names no resource"))?;
            match progress_of(Some(resource)) {
                Progress::Done(_) if deletes => Progress::Running,
                progress => progress,
            }
        }
    })
}

/// The resource in a reply that ends a write, if it has one. A proxy's page with status 200 is no success.
fn result_in(body: &[u8], method: &Method) -> Result<Option<Value>, ArmError> {
    if body.trim_ascii().is_empty() {
        return Ok(None);
    }
    let result: Value = serde_json::from_slice(body).map_err(ArmError::unreadable)?;
    if result["id"].is_string() {
        Ok(Some(result))
    } else if result.is_null()
        || result["status"] == "Succeeded"
        || (method == Method::POST && result.is_object())
    {
        Ok(None)
    } else {
        Err(ArmError::unreadable("it names no resource"))
    }
}

fn resource_in(body: &[u8]) -> Option<Value> {
    serde_json::from_slice::<Value>(body)
        .ok()
        .filter(|resource| resource["id"].is_string())
}

fn progress_of(resource: Option<Value>) -> Progress {
    let state = resource
        .as_ref()
        .and_then(|resource| resource["properties"]["provisioningState"].as_str());
    match ending(state.unwrap_or("Succeeded"), &Value::Null) {
        Progress::Done(_) => Progress::Done(resource),
        progress => progress,
    }
}

fn ending(state: &str, body: &Value) -> Progress {
    match state.to_ascii_lowercase().as_str() {
        "succeeded" => Progress::Done(None),
        "failed" | "canceled" => Progress::Failed(ArmError::from_operation(state, body)),
        _ => Progress::Running,
    }
}
