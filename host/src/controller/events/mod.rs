//! Tells users, through events on their objects, what is being done and what is wrong.

mod causes;
mod rate_limit;
mod repairs;
mod warnings;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use tracing::{info, warn};

use self::{
    causes::{MoveCause, MoveCauses},
    rate_limit::RateLimit,
    repairs::Repairs,
    warnings::Warnings,
};
use super::Decided;
use crate::{
    cluster::{Event, MAX_MESSAGE_BYTES, Sink},
    model::{
        Cluster, ClusterChange, ClusterEdit, InternedStr, Movement, Notice, OUTBOUND_ACCESS_LOST,
        Part, Plan, Snapshot, Subject, Topology, time::between,
    },
    telemetry::metrics,
};

/// The rate limit on events for moves and repairs. Warnings have their own.
const BURST: f64 = 50.0;
const PER_SECOND: f64 = 1.0;
const DRIFT_REPAIRED: &str = "DriftRepaired";

pub(super) struct Events {
    sink: Arc<dyn Sink>,
    /// The Services that have had an event for the start of their work, and none yet for its end.
    working_on: BTreeMap<InternedStr, Work>,
    warnings: Warnings,
    causes: MoveCauses,
    repairs: Repairs,
    /// Limits on the events for moves and repairs. There are two, so that a thousand Nodes crowd out no Service's event.
    of_nodes: RateLimit,
    of_services: RateLimit,
}

struct Work {
    uid: String,
    is_deleting: bool,
}

impl Events {
    pub fn new(sink: Arc<dyn Sink>, now: Timestamp) -> Self {
        Self {
            sink,
            working_on: BTreeMap::new(),
            warnings: Warnings::new(now),
            causes: MoveCauses::default(),
            repairs: Repairs::default(),
            of_nodes: RateLimit::new(BURST, PER_SECOND, now),
            of_services: RateLimit::new(BURST, PER_SECOND, now),
        }
    }

    /// Reports the start and the end of work on each Service. A Service gets these events only if something is
    /// written for it, so a restart brings none.
    pub fn follow_services(
        &mut self,
        started: &BTreeSet<Subject>,
        unfinished: &BTreeSet<InternedStr>,
        snapshot: &Snapshot,
    ) {
        let services = &snapshot.cluster.services;
        for (key, Work { uid, is_deleting }) in std::mem::take(&mut self.working_on) {
            let Some(service) = services
                .get(&key)
                .filter(|service| service.metadata.uid == uid)
            else {
                continue;
            };
            // The Service was deleted or wanted again meanwhile, so the work that began will not end.
            if service.is_served(&snapshot.settings) == is_deleting {
                continue;
            }
            if is_deleting || unfinished.contains(&key) || started.contains(&service.subject()) {
                self.working_on.insert(key, Work { uid, is_deleting });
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
            let (reason, message) = match is_served {
                true => ("EnsuringLoadBalancer", "Ensuring load balancer"),
                false => ("DeletingLoadBalancer", "Deleting load balancer"),
            };
            self.normal(subject.clone(), uid, reason, message);
            self.working_on.insert(
                key.clone(),
                Work {
                    uid: uid.clone(),
                    is_deleting: !is_served,
                },
            );
        }
    }

    /// Sees each plan before it is carried out, with the policies' answer if that is current.
    pub fn planned(&mut self, topology: &Topology, decided: Option<&Arc<Decided>>, plan: &Plan) {
        let snapshot = topology.snapshot;
        self.repairs.planned(snapshot, plan);
        for (service, message) in self.causes.planned(topology, decided, plan) {
            info!("{service}: {message}");
            self.normal_within_limit(&service, "Moved", &message, &snapshot.cluster, snapshot.now);
        }
    }

    /// Reports a write to Kubernetes that has just succeeded.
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

    /// Reports the joins, leaves and repairs among the parts of a write to Azure that has just succeeded.
    pub fn azure_changed<'a>(
        &mut self,
        parts: impl Iterator<Item = &'a Part>,
        cluster: &Cluster,
        now: Timestamp,
    ) {
        for part in parts {
            let Some(subject) = &part.subject else {
                continue;
            };
            let repair = self.repairs.take(part).map(|what| (DRIFT_REPAIRED, what));
            if let Some((reason, message)) = repair.or_else(|| self.movement(part)) {
                // The write has logged the part's own reason.
                if message != part.reason {
                    info!("{subject}: {message}");
                }
                self.normal_within_limit(subject, reason, &message, cluster, now);
            }
        }
    }

    /// The reason and the message for a part that moves a node.
    fn movement(&mut self, part: &Part) -> Option<(&'static str, String)> {
        let (reason, verb, undone) = match part.movement? {
            Movement::Joins => ("JoinedPool", "joins", "taken it out of"),
            Movement::Leaves => ("LeftPool", "leaves", "put it into"),
        };
        Some(match self.causes.take(part) {
            None => (reason, part.reason.clone()),
            Some((pool, MoveCause::Withdrawn(credit))) => {
                (reason, format!("{verb} {} ({credit})", pool.describe()))
            }
            Some((_, MoveCause::Drift)) => {
                let message = format!(
                    "Something else had {undone} the pool, so it {}",
                    part.reason
                );
                (DRIFT_REPAIRED, message)
            }
        })
    }

    /// Sends a Normal event unless the rate limit is reached. Callers log the message either way.
    fn normal_within_limit(
        &mut self,
        subject: &Subject,
        reason: &'static str,
        message: &str,
        cluster: &Cluster,
        now: Timestamp,
    ) {
        let limit = match subject {
            Subject::Node(_) => &mut self.of_nodes,
            Subject::Service(_) => &mut self.of_services,
        };
        if let Some(uid) = uid_of(subject, cluster)
            && limit.try_take(now).is_ok()
        {
            self.normal(subject.clone(), uid, reason, message);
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
            // A notice about the leftovers of a deleted Service has no object for its event, so it is only logged.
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
