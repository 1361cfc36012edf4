//! Tells users, through events on their objects, what is being done and what is wrong.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use tracing::warn;

use crate::{
    cluster::{Event, Sink},
    model::{
        Cluster, ClusterChange, ClusterEdit, Movement, Notice, Part, Snapshot, Subject, Text,
        time::{between, later, soonest},
    },
    telemetry::metrics,
};

/// Events expire after an hour, so a standing warning is repeated.
const REPEAT: Duration = Duration::from_secs(600);
/// A warning that comes and goes is not repeated sooner than this.
const QUIET: Duration = Duration::from_secs(60);

pub(super) struct Events {
    sink: Arc<dyn Sink>,
    /// The Services being worked on, with their UID and whether they are being taken down.
    working_on: BTreeMap<Text, (String, bool)>,
    /// When each was last sent, and to which object of that name.
    warned: BTreeMap<Notice, (Timestamp, String)>,
    warnings: Allowance,
    movements: Allowance,
}

/// Thousands of nodes can change at once, and an event for each would burden the API server.
struct Allowance {
    burst: f64,
    per_second: f64,
    left: f64,
    at: Timestamp,
}

impl Allowance {
    fn new(burst: f64, per_second: f64, at: Timestamp) -> Self {
        Self {
            burst,
            per_second,
            left: burst,
            at,
        }
    }

    fn take(&mut self, now: Timestamp) -> bool {
        self.left =
            (self.left + between(self.at, now).as_secs_f64() * self.per_second).min(self.burst);
        self.at = now;
        let is_allowed = self.left >= 1.0;
        self.left -= f64::from(u8::from(is_allowed));
        is_allowed
    }
}

impl Events {
    pub fn new(sink: Arc<dyn Sink>, now: Timestamp) -> Self {
        Self {
            sink,
            working_on: BTreeMap::new(),
            warned: BTreeMap::new(),
            warnings: Allowance::new(200.0, 5.0, now),
            movements: Allowance::new(50.0, 1.0, now),
        }
    }

    /// A Service gets events only if something is written for it, so a restart brings none.
    pub fn follow_services(
        &mut self,
        started: &BTreeSet<Subject>,
        unfinished: &BTreeSet<Text>,
        snapshot: &Snapshot,
    ) {
        let services = &snapshot.cluster.services;
        for (key, (uid, is_deleting)) in std::mem::take(&mut self.working_on) {
            let Some(service) = services
                .get(&key)
                .filter(|service| service.metadata.uid == uid)
            else {
                continue;
            };
            if service.is_served(&snapshot.settings) == is_deleting {
                continue;
            }
            if is_deleting || unfinished.contains(&key) || started.contains(&service.subject()) {
                self.working_on.insert(key, (uid, is_deleting));
            } else {
                self.normal(
                    service.subject(),
                    &uid,
                    "EnsuredLoadBalancer",
                    "Ensured load balancer",
                );
            }
        }
        for subject in started {
            let Subject::Service(key) = subject else {
                continue;
            };
            let Some(service) = services
                .get(key)
                .filter(|_| !self.working_on.contains_key(key))
            else {
                continue;
            };
            let (uid, is_served) = (&service.metadata.uid, service.is_served(&snapshot.settings));
            match is_served {
                true => self.normal(
                    subject.clone(),
                    uid,
                    "EnsuringLoadBalancer",
                    "Ensuring load balancer",
                ),
                false => self.normal(
                    subject.clone(),
                    uid,
                    "DeletingLoadBalancer",
                    "Deleting load balancer",
                ),
            }
            self.working_on
                .insert(key.clone(), (uid.clone(), !is_served));
        }
    }

    /// For a change that has just been made.
    pub fn cluster_changed(&mut self, change: &ClusterChange, cluster: &Cluster, now: Timestamp) {
        let subject = change.subject.clone();
        match (&change.edit, &change.subject) {
            (ClusterEdit::Release(_), Subject::Service(key)) => {
                self.working_on.remove(key);
                self.normal(
                    subject,
                    &change.uid,
                    "DeletedLoadBalancer",
                    "Deleted load balancer",
                );
            }
            (ClusterEdit::SetIngress(addresses), _) if !addresses.is_empty() => {
                if let Some(arrived) = cluster.arrivals.get(&subject) {
                    metrics().time_to_address(between(*arrived, now));
                }
            }
            (edit, _) => {
                if let (Some(reason), _) = edit.events() {
                    self.normal(subject, &change.uid, reason, &change.reason);
                }
            }
        }
    }

    /// For the parts of a write that has just landed. Past the allowance, the log alone has them.
    pub fn moved<'a>(
        &mut self,
        parts: impl Iterator<Item = &'a Part>,
        cluster: &Cluster,
        now: Timestamp,
    ) {
        for part in parts {
            let (Some(movement), Some(subject)) = (part.movement, &part.subject) else {
                continue;
            };
            if let Some(uid) = uid_of(subject, cluster).filter(|_| self.movements.take(now)) {
                let reason = if movement == Movement::Joins {
                    "JoinedPool"
                } else {
                    "LeftPool"
                };
                self.normal(subject.clone(), uid, reason, &part.reason);
            }
        }
    }

    /// Sends those of the standing notices that are due, Services' first. Returns when more will be.
    pub fn warn(
        &mut self,
        notices: BTreeSet<Notice>,
        cluster: &Cluster,
        now: Timestamp,
    ) -> Option<Timestamp> {
        self.warned
            .retain(|notice, (sent, _)| notices.contains(notice) || later(*sent, QUIET) > now);
        let mut times = Vec::new();
        for notice in notices {
            let uid = uid_of(&notice.subject, cluster).unwrap_or_default();
            let last = self.warned.get(&notice).filter(|(_, warned)| warned == uid);
            let due = last.map_or(now, |(sent, _)| later(*sent, REPEAT));
            if due > now {
                times.push(due);
            } else if !self.warnings.take(now) {
                times.push(later(now, Duration::from_secs(5)));
            } else {
                let Notice {
                    subject,
                    reason,
                    message,
                } = notice.clone();
                warn!("{subject}: {reason}: {message}");
                // What a Service left behind has no object to bear an event.
                if !uid.is_empty() {
                    self.sink.event(Event {
                        subject,
                        uid: uid.into(),
                        warning: true,
                        reason,
                        message,
                    });
                }
                self.warned.insert(notice, (now, uid.into()));
                times.push(later(now, REPEAT));
            }
        }
        soonest(now, times)
    }

    fn normal(&self, subject: Subject, uid: &str, reason: &'static str, message: &str) {
        self.sink.event(Event {
            subject,
            uid: uid.into(),
            warning: false,
            reason,
            message: message.into(),
        });
    }
}

fn uid_of<'a>(subject: &Subject, cluster: &'a Cluster) -> Option<&'a str> {
    Some(match subject {
        Subject::Service(key) => &cluster.services.get(key)?.metadata.uid,
        Subject::Node(name) => &cluster.nodes.get(name)?.metadata.uid,
    })
}
