//! Follows an accepted write to its end, with few polls.

use std::{
    sync::{Arc, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use http::{Response, StatusCode};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};
use url::Url;

use super::{
    Arm, ArmError, Class, Written,
    error::retry_after,
    exchange::Call,
    route::{Route, Verb},
};

const PATIENCE: Duration = Duration::from_secs(15 * 60);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// Operations share the read quota, so unprompted polls are spaced by this much for each that is running.
const PAUSE_PER_OPERATION: Duration = Duration::from_millis(20);
const LONGEST_OWN_PAUSE: Duration = Duration::from_secs(15);
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(120);
/// A failed poll says nothing about the operation, so a few in a row are borne.
const FAILED_POLLS: u32 = 3;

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
            (None, None) => match progress_of(resource_in(reply.body())) {
                Progress::Running => Monitor::Resource,
                Progress::Done(resource) => {
                    return Ok(Written {
                        resource,
                        is_final: true,
                    });
                }
                Progress::Failed(error) => return Err(error),
            },
        };
        // Headers share the connection's buffer, which a long wait should not keep alive.
        let (hint, accepted) = (retry_after(reply.headers()), reply.into_body());
        let (route, deletes, mut resource) = (write.route, write.verb == Verb::Delete, write.url);
        if write.method == http::Method::POST {
            resource
                .path_segments_mut()
                .into_iter()
                .for_each(|mut segments| _ = segments.pop());
        }
        let ending = timeout(
            PATIENCE,
            self.follow(route, &monitor, &resource, deletes, hint),
        )
        .await;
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
        route: &Route,
        monitor: &Monitor,
        resource: &Url,
        deletes: bool,
        mut hint: Option<Duration>,
    ) -> Result<Option<Value>, ArmError> {
        let poll = match monitor {
            Monitor::Status(url) | Monitor::Location(url) => {
                Call::read(route, Verb::Poll, url.clone())
            }
            Monitor::Resource => Call::read(route, Verb::Get, resource.clone()),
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
            let progress = match (self.exchange(&poll).await, monitor) {
                (Ok(reply), _) => {
                    (hint, failures) = (retry_after(reply.headers()), 0);
                    read_poll(monitor, &reply, deletes)
                }
                (Err(error), Monitor::Resource) if deletes && error.class == Class::NotFound => {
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
                            .max(Some(self.jitter(Duration::from_secs(1)))),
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

fn read_poll(monitor: &Monitor, reply: &Response<Bytes>, deletes: bool) -> Progress {
    match monitor {
        Monitor::Status(_) => {
            let body: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
            ending(body["status"].as_str().unwrap_or_default(), &body)
        }
        Monitor::Location(_) if reply.status() == StatusCode::ACCEPTED => Progress::Running,
        Monitor::Location(_) => progress_of(resource_in(reply.body()).filter(|_| !deletes)),
        Monitor::Resource => match progress_of(resource_in(reply.body())) {
            Progress::Done(resource) if deletes || resource.is_none() => Progress::Running,
            progress => progress,
        },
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
