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
const ECHO: Duration = Duration::from_millis(250);

pub(super) struct ClusterWrites {
    sink: Arc<dyn Sink>,
    random: fastrand::Rng,
    tasks: JoinSet<Written>,
    /// With whether the watch has brought news of the object since the write began.
    flights: BTreeMap<Subject, bool>,
    pauses: BTreeMap<Subject, Pause>,
}

pub(super) struct Written {
    pub change: ClusterChange,
    pub result: Result<(), WriteError>,
}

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
            flights: BTreeMap::new(),
            pauses: BTreeMap::new(),
        }
    }

    /// Returns the objects whose writes have just begun, apart from mere reports.
    pub fn start(&mut self, changes: Vec<ClusterChange>, now: Timestamp) -> Vec<Subject> {
        let planned: BTreeSet<&Subject> = changes.iter().map(|change| &change.subject).collect();
        self.pauses.retain(|subject, _| planned.contains(subject));
        let is_node = |subject: &Subject| usize::from(matches!(subject, Subject::Node(_)));
        let mut in_flight = [0, 0];
        self.flights
            .keys()
            .for_each(|subject| in_flight[is_node(subject)] += 1);
        let mut started = Vec::new();
        for change in changes {
            let subject = &change.subject;
            let is_pausing = self
                .pauses
                .get(subject)
                .is_some_and(|pause| pause.until > now);
            if is_pausing
                || self.flights.contains_key(subject)
                || in_flight[is_node(subject)] >= MOST_IN_FLIGHT
            {
                continue;
            }
            in_flight[is_node(subject)] += 1;
            self.flights.insert(subject.clone(), false);
            if !change.edit.is_report() {
                started.push(subject.clone());
            }
            let sink = self.sink.clone();
            self.tasks.spawn(async move {
                Written {
                    result: sink.write(&change).await,
                    change,
                }
            });
        }
        started
    }

    /// Waits for a write to end; for ever, if none is under way.
    pub async fn next(&mut self) -> Written {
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
        self.flights
            .entry(subject)
            .and_modify(|has_news| *has_news = true);
    }

    /// Returns whether `cluster` changed.
    pub fn finish(
        &mut self,
        Written { change, result }: Written,
        cluster: &mut Cluster,
        now: Timestamp,
    ) -> bool {
        let subject = &change.subject;
        let has_news = self.flights.remove(subject).unwrap_or_default();
        let failures = self
            .pauses
            .remove(subject)
            .map_or(1, |pause| pause.failures + 1);
        let notice = match result {
            Ok(()) => {
                info!("updated {subject}: {}", change.reason);
                // What the watch brought may be newer than this write, so then it has the last word.
                if !has_news && change.apply(cluster, now) {
                    return true;
                }
                self.pauses.insert(
                    subject.clone(),
                    Pause {
                        until: later(now, ECHO),
                        failures: 0,
                        notice: None,
                    },
                );
                return false;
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
        false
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
        self.flights.is_empty()
    }
}
