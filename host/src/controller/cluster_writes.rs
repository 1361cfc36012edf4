//! Makes a plan's changes to Kubernetes: many objects at once, and one change at a time to each.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use tokio::task::JoinSet;
use tracing::{debug, info, warn};

use crate::{
    backoff::Backoff,
    cluster::{Observed, Sink, WriteError},
    model::{
        Cluster, ClusterChange, Notice, Subject,
        time::{later, soonest},
    },
    tasks::next_ended,
};

/// For Services and for Nodes each, so that an address does not queue behind thousands of new Nodes.
const MOST_IN_FLIGHT: usize = 128;
const RETRY: Backoff = Backoff::seconds(1, 60);
/// Time for the watch to bring the result of a write.
const WATCH_DELAY: Duration = Duration::from_millis(250);

pub(super) struct ClusterWrites {
    sink: Arc<dyn Sink>,
    random: fastrand::Rng,
    tasks: JoinSet<EndedClusterWrite>,
    in_flight: BTreeMap<Subject, InFlight>,
    pauses: BTreeMap<Subject, Pause>,
}

pub(super) struct EndedClusterWrite {
    pub change: ClusterChange,
    pub result: Result<(), WriteError>,
}

#[derive(Default)]
struct InFlight {
    /// The watch has brought a version of the object since the write began.
    was_observed: bool,
}

/// What the end of a write did to the controller's copy of the cluster.
#[derive(PartialEq)]
pub(super) enum ClusterView {
    Updated,
    Unchanged,
}

/// A time in which an object is not written: a back-off after a failure, or a wait for the watch after a success.
struct Pause {
    until: Timestamp,
    failures: u32,
    notice: Option<Notice>,
}

impl ClusterWrites {
    pub fn new(sink: Arc<dyn Sink>, seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self {
            sink,
            random,
            tasks: JoinSet::new(),
            in_flight: BTreeMap::new(),
            pauses: BTreeMap::new(),
        }
    }

    /// Starts each change whose object has no write in flight and no pause. Returns the objects whose writes began,
    /// except where the write only reports a state, such as a condition.
    pub fn start(&mut self, changes: Vec<ClusterChange>, now: Timestamp) -> Vec<Subject> {
        let planned: BTreeSet<&Subject> = changes.iter().map(|change| &change.subject).collect();
        self.pauses.retain(|subject, _| planned.contains(subject));
        let is_node = |subject: &&Subject| matches!(subject, Subject::Node(_));
        let mut to_nodes = self.in_flight.keys().filter(is_node).count();
        let mut to_services = self.in_flight.len() - to_nodes;
        let mut started = Vec::new();
        for change in changes {
            let subject = &change.subject;
            let of_same_kind = match subject {
                Subject::Node(_) => &mut to_nodes,
                Subject::Service(_) => &mut to_services,
            };
            let is_pausing = self
                .pauses
                .get(subject)
                .is_some_and(|pause| pause.until > now);
            if is_pausing || self.in_flight.contains_key(subject) || *of_same_kind >= MOST_IN_FLIGHT
            {
                continue;
            }
            *of_same_kind += 1;
            self.in_flight.insert(subject.clone(), InFlight::default());
            if !change.edit.is_report() {
                started.push(subject.clone());
            }
            let sink = self.sink.clone();
            self.tasks.spawn(async move {
                EndedClusterWrite {
                    result: sink.write(&change).await,
                    change,
                }
            });
        }
        started
    }

    /// Waits for a write to end; for ever, if none is under way.
    pub async fn next(&mut self) -> EndedClusterWrite {
        next_ended(&mut self.tasks).await
    }

    pub fn observe(&mut self, observed: &Observed) {
        let subject = match observed {
            Observed::Node(node) => node.subject(),
            Observed::NodeGone(name) => Subject::Node(name.clone()),
            Observed::Service(service) => service.subject(),
            Observed::ServiceGone(key) => Subject::Service(key.clone()),
            _ => return,
        };
        if let Some(write) = self.in_flight.get_mut(&subject) {
            write.was_observed = true;
        }
    }

    /// Applies a write that has succeeded to `cluster`, so that the next plan need not wait for the watch.
    pub fn finish(
        &mut self,
        EndedClusterWrite { change, result }: EndedClusterWrite,
        cluster: &mut Cluster,
        now: Timestamp,
    ) -> ClusterView {
        let subject = &change.subject;
        let InFlight { was_observed } = self.in_flight.remove(subject).unwrap_or_default();
        let failures = self
            .pauses
            .remove(subject)
            .map_or(1, |pause| pause.failures + 1);
        let notice = match result {
            Ok(()) => {
                info!("updated {subject}: {}", change.reason);
                // What the watch brought may be newer than this write, so it is not overwritten.
                if !was_observed && change.apply(cluster, now) {
                    return ClusterView::Updated;
                }
                self.pauses.insert(
                    subject.clone(),
                    Pause {
                        until: later(now, WATCH_DELAY),
                        failures: 0,
                        notice: None,
                    },
                );
                return ClusterView::Unchanged;
            }
            Err(WriteError::Failed(error)) => {
                warn!("cannot update {subject}: {error}");
                let message = format!(
                    "Cannot update this object ({}), and trying again. {error}",
                    change.reason
                );
                Some(Notice {
                    subject: subject.clone(),
                    reason: change.edit.events().1,
                    message,
                })
            }
            Err(error) => {
                debug!("did not update {subject}: {error}");
                None
            }
        };
        let until = later(now, RETRY.after(failures, &mut self.random));
        self.pauses.insert(
            subject.clone(),
            Pause {
                until,
                failures,
                notice,
            },
        );
        ClusterView::Unchanged
    }

    pub fn notices(&self) -> impl Iterator<Item = Notice> {
        self.pauses
            .values()
            .filter_map(|pause| pause.notice.clone())
    }

    pub fn next_retry(&self, planned: Timestamp) -> Option<Timestamp> {
        soonest(planned, self.pauses.values().map(|pause| pause.until))
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }
}
