//! Tells users, through events on their objects, what is being done and what is wrong.

mod allowance;
mod warnings;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use tracing::warn;

use self::{allowance::Allowance, warnings::Warnings};
use crate::{
    cluster::{Event, MAX_MESSAGE_BYTES, Sink},
    model::{
        Cluster, ClusterChange, ClusterEdit, Movement, Notice, OUTBOUND_ACCESS_LOST, Part,
        Snapshot, Subject, Text, time::between,
    },
    telemetry::metrics,
};

pub(super) struct Events {
    sink: Arc<dyn Sink>,
    /// The Services being worked on, with their UID and whether they are being taken down.
    working_on: BTreeMap<Text, (String, bool)>,
    warnings: Warnings,
    movements: Allowance,
}

impl Events {
    pub fn new(sink: Arc<dyn Sink>, now: Timestamp) -> Self {
        Self {
            sink,
            working_on: BTreeMap::new(),
            warnings: Warnings::new(now),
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

    /// Sees each plan before it is carried out, with the policies' answer if that is current.
    pub fn planned(
        &mut self,
        _topology: &crate::model::Topology,
        _decided: Option<&Arc<super::Decided>>,
        _plan: &crate::model::Plan,
    ) {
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

    /// Sends those of the standing notices that are due. Returns when more will be.
    pub fn warn(
        &mut self,
        notices: BTreeSet<Notice>,
        cluster: &Cluster,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let uid_of = |subject: &Subject| uid_of(subject, cluster).unwrap_or_default();
        let (due, next) = self.warnings.take_due(notices, uid_of, now);
        for Notice {
            subject,
            reason,
            mut message,
        } in due
        {
            message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
            warn!("{subject}: {reason}: {message}");
            let uid = uid_of(&subject);
            // What a Service left behind has no object to bear an event.
            if !uid.is_empty() {
                self.sink.event(Event {
                    subject,
                    uid: uid.into(),
                    warning: reason != OUTBOUND_ACCESS_LOST,
                    reason,
                    message,
                });
            }
        }
        next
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
