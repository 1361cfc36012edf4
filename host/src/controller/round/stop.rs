//! The stop on all writes, which holds in shadow mode and while the cluster is paused.
//!
//! Plans are made as usual, and their changes are taken out before anything starts them. A fence catches the writes
//! that were already waiting for quota.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;
use tracing::{info, warn};

use super::differences::{Differences, Withheld};
use crate::{
    azure::Arm,
    cluster::{Event, Sink, WriteError},
    fence::Fence,
    model::{
        Cluster, ClusterChange, Freshness, Held, PAUSE_SERVICE, Plan, Read, Snapshot, Subject,
    },
};

pub const PAUSED_BY: &str =
    "all writes are paused until Service kube-system/poolkeeper-pause is deleted";
const IN_SHADOW: &str = "nothing is written in shadow mode";
/// Someone else may make a change that is withheld, and the usual reads could take long to show that.
const REREAD: Duration = Duration::from_secs(60);

pub struct WriteStop {
    pub is_shadow: bool,
    /// Closed while the stop holds.
    fence: Fence,
    differences: Differences,
}

#[derive(Default)]
pub struct Stopped {
    /// What the plan asked for.
    pub withheld: Vec<Held>,
    /// When time alone will change what is reported.
    pub revisit_at: Option<Timestamp>,
}

impl WriteStop {
    pub fn new(is_shadow: bool) -> Self {
        Self {
            is_shadow,
            fence: if is_shadow {
                Fence::closed()
            } else {
                Fence::open()
            },
            differences: Differences::default(),
        }
    }

    pub fn guard_azure(&self, arm: &Arm) -> Arm {
        arm.fenced(self.fence.clone())
    }

    /// Events and conditions go on during a pause, since they are how it is seen.
    pub fn guard_cluster(&self, sink: Arc<dyn Sink>) -> Arc<dyn Sink> {
        if self.is_shadow {
            Arc::new(NoWrites)
        } else {
            sink
        }
    }

    /// Whether the cluster has been paused or resumed since the fence was last set.
    pub fn is_outdated(&self, cluster: &Cluster) -> bool {
        self.fence.is_open() == (self.is_shadow || cluster.is_paused())
    }

    pub fn pause_or_resume(&mut self, cluster: &Cluster) {
        self.differences = Differences::default();
        if cluster.is_paused() {
            self.fence.close();
            warn!("{PAUSED_BY}");
        } else {
            self.fence.reopen();
            info!("writes are resumed");
        }
    }

    /// Takes the changes out of the plan, if the stop holds.
    pub fn apply(&mut self, plan: &mut Plan, snapshot: &Snapshot) -> Stopped {
        if self.fence.is_open() {
            return Stopped::default();
        }
        let because = if self.is_shadow { IN_SHADOW } else { PAUSED_BY };
        let mut withheld = Vec::new();
        for change in plan.changes.drain(..) {
            plan.wants
                .add(Read::Get(change.lock()), Freshness::every(REREAD));
            withheld.extend(Withheld::in_azure(change, because));
        }
        let changes = (plan.cluster_changes).extract_if(.., |change| !change.edit.is_report());
        for change in changes {
            if let Subject::Service(key) = &change.subject {
                plan.states.remove(key);
            }
            withheld.push(Withheld::in_kubernetes(change, because));
        }

        let mut stopped = Stopped::default();
        self.differences.log_changes(&withheld);
        if self.is_shadow {
            plan.cluster_changes.clear();
            stopped.revisit_at = self.differences.count(&withheld, plan, snapshot);
        } else {
            plan.warn(
                Subject::Service(PAUSE_SERVICE.into()),
                "WritesPaused",
                PAUSED_BY,
            );
        }
        stopped.withheld = withheld.into_iter().map(|withheld| withheld.step).collect();
        stopped
    }
}

struct NoWrites;

#[async_trait]
impl Sink for NoWrites {
    async fn write(&self, _: &ClusterChange) -> Result<(), WriteError> {
        Err(WriteError::Fenced)
    }

    fn event(&self, _: Event) {}
}
