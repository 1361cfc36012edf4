//! Kubernetes events. Unlike kube's recorder, this one folds repeats only when their message is the same too, so
//! users always see the current cause.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{self as core, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
};
use serde_json::json;
use tokio::{sync::mpsc, time::sleep};
use tracing::{debug, warn};

use super::api::{describe, status_code, within};
use crate::{backoff::Backoff, model::Subject};

const COMPONENT: &str = "poolkeeper";
const QUEUE: usize = 4096;
const EVENTS_PER_GENERATION: usize = 2048;
pub const MAX_MESSAGE_BYTES: usize = 4096;
const ATTEMPTS: u32 = 4;
const RETRY: Backoff = Backoff::seconds(1, 4);
const TIMEOUT: Duration = Duration::from_secs(10);

/// An event on a Service or a Node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub subject: Subject,
    pub uid: String,
    pub warning: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Event {
    pub(super) fn object(&self) -> ObjectReference {
        let (kind, namespace, name) = match &self.subject {
            Subject::Node(name) => ("Node", None, name.as_str()),
            Subject::Service(key) => {
                let (namespace, name) = key.split_once('/').unwrap_or(("default", key));
                ("Service", Some(namespace), name)
            }
        };
        ObjectReference {
            api_version: Some("v1".into()),
            kind: Some(kind.into()),
            namespace: namespace.map(String::from),
            name: Some(name.into()),
            uid: Some(self.uid.clone()),
            ..ObjectReference::default()
        }
    }
}

/// Sends events in the background, warnings first. Recording never waits.
#[derive(Clone)]
pub struct Recorder {
    warnings: mpsc::Sender<QueuedEvent>,
    others: mpsc::Sender<QueuedEvent>,
}

struct QueuedEvent {
    object: ObjectReference,
    warning: bool,
    reason: &'static str,
    message: String,
    time: Timestamp,
}

impl Recorder {
    pub fn new(client: Client) -> Self {
        let (warnings, mut queued_warnings) = mpsc::channel(QUEUE);
        let (others, mut queued_others) = mpsc::channel(QUEUE);
        let mut sender = EventSender {
            client,
            recent: HashMap::new(),
            older: HashMap::new(),
        };
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    biased;
                    Some(entry) = queued_warnings.recv() => sender.deliver(entry).await,
                    Some(entry) = queued_others.recv() => sender.deliver(entry).await,
                    else => break,
                }
            }
        });
        Self { warnings, others }
    }

    pub fn record(
        &self,
        object: ObjectReference,
        warning: bool,
        reason: &'static str,
        message: impl Into<String>,
    ) {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        let queue = if warning {
            &self.warnings
        } else {
            &self.others
        };
        if queue
            .try_send(QueuedEvent {
                object,
                warning,
                reason,
                message,
                time: Timestamp::now(),
            })
            .is_err()
        {
            debug!(reason, "dropped an event, because too many are waiting");
        }
    }
}

/// The object's UID, the reason and the message.
type Key = (Option<String>, &'static str, String);

/// Remembers each event's name and count, in two generations so that memory is bounded.
struct EventSender {
    client: Client,
    recent: HashMap<Key, (String, i32)>,
    older: HashMap<Key, (String, i32)>,
}

impl EventSender {
    async fn deliver(&mut self, entry: QueuedEvent) {
        let key = (
            entry.object.uid.clone(),
            entry.reason,
            entry.message.clone(),
        );
        let known = self.recent.remove(&key).or_else(|| self.older.remove(&key));
        let (name, count) = known.map_or_else(
            || (event_name(&entry), 1),
            |(name, count)| (name, count + 1),
        );
        for attempt in 1..=ATTEMPTS {
            match within(TIMEOUT, self.send(&entry, &name, count)).await {
                Err(error)
                    if attempt < ATTEMPTS && status_code(&error).is_none_or(|code| code >= 500) =>
                {
                    sleep(RETRY.after(attempt, &mut fastrand::Rng::new())).await;
                    continue;
                }
                Err(error) if !is_harmless(&error) => {
                    warn!(
                        reason = entry.reason,
                        "cannot record an event: {}",
                        describe(&error)
                    );
                }
                _ => {}
            }
            break;
        }
        if self.recent.len() >= EVENTS_PER_GENERATION {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(key, (name, count));
    }

    async fn send(&self, entry: &QueuedEvent, name: &str, count: i32) -> kube::Result<()> {
        let namespace = entry.object.namespace.as_deref().unwrap_or("default");
        let events = Api::<core::Event>::namespaced(self.client.clone(), namespace);
        let time = Some(Time(entry.time));
        if count > 1 {
            let patch = Patch::Merge(json!({"count": count, "lastTimestamp": time}));
            match events.patch(name, &PatchParams::default(), &patch).await {
                // Events expire.
                Err(error) if status_code(&error) == Some(404) => {}
                outcome => return outcome.map(drop),
            }
        }
        let event = core::Event {
            metadata: ObjectMeta {
                name: Some(name.into()),
                ..ObjectMeta::default()
            },
            involved_object: entry.object.clone(),
            type_: Some(if entry.warning { "Warning" } else { "Normal" }.into()),
            reason: Some(entry.reason.into()),
            message: Some(entry.message.clone()),
            count: Some(count),
            first_timestamp: time.clone(),
            last_timestamp: time,
            source: Some(EventSource {
                component: Some(COMPONENT.into()),
                host: None,
            }),
            reporting_component: Some(COMPONENT.into()),
            ..core::Event::default()
        };
        events
            .create(&PostParams::default(), &event)
            .await
            .map(drop)
    }
}

/// Whether the error only means that an earlier attempt got through, or that the namespace is going or gone.
fn is_harmless(error: &kube::Error) -> bool {
    let kube::Error::Api(status) = error else {
        return false;
    };
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    matches!(status.code, 404 | 409) || causes.any(|cause| cause.reason == "NamespaceTerminating")
}

/// Sorts by time, and fits the 253 characters of a name.
fn event_name(entry: &QueuedEvent) -> String {
    let object = entry.object.name.as_deref().unwrap_or(COMPONENT);
    let object = object[..object.floor_char_boundary(200)].trim_end_matches(['.', '-']);
    format!(
        "{object}.{:x}{:04x}",
        entry.time.as_nanosecond(),
        fastrand::u16(..)
    )
}
