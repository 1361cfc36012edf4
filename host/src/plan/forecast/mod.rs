//! Every change that the controller would make. A plan holds only those that are possible now, so this applies them to
//! a copy of the snapshot and plans again until nothing is left.

mod assumed_writes;
mod differences;
mod losses;
mod placeholders;
mod reach;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use self::assumed_writes::AssumedWrites;
pub use self::{
    differences::Difference,
    losses::{Consequences, Danger, Loss, Members},
    placeholders::without_placeholders,
    reach::Obstacle,
};
use crate::model::{
    Change, ClusterChange, Decision, Freshness, Held, InternedStr, Kind, Notice, Read, ResourceId,
    Snapshot, Topology, WantedReads,
};

/// Far more than any chain of dependent writes. Only a policy that keeps changing its mind gets here.
const MAX_ROUNDS: usize = 40;
/// Waits this short are sat out, such as the one between the two reads that confirm that a machine is gone.
const HORIZON: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(1);

#[derive(Debug, Default)]
pub struct Forecast {
    /// Each step needs the ones before it.
    pub steps: Vec<ForecastStep>,
    /// What would still be wrong at the end.
    pub notices: BTreeSet<Notice>,
    pub unfinished: BTreeSet<InternedStr>,
    /// The steps that would still be held at the end.
    pub held: Vec<Held>,
    /// What the planners asked for and the snapshot has never tried to read.
    pub unread: BTreeSet<Read>,
    /// The GETs that would confirm that what a list left out does not exist. Without them, the list is believed.
    pub unconfirmed: BTreeSet<Read>,
    /// Whether the changes came to an end.
    pub settles: bool,
}

#[derive(Debug)]
pub struct ForecastStep {
    pub changes: Vec<Change>,
    pub cluster_changes: Vec<ClusterChange>,
    /// One list for each of `changes`.
    pub differences: Vec<Vec<Difference>>,
    /// One list for each of `cluster_changes`.
    pub cluster_differences: Vec<Vec<Difference>>,
}

impl Forecast {
    /// Assumes that Azure accepts every write, and that nothing else happens meanwhile.
    pub fn of(snapshot: &Snapshot, mut decide: impl FnMut(&Topology) -> Decision) -> Self {
        let (mut forecast, mut future, mut assumed_writes) =
            (Self::default(), snapshot.clone(), AssumedWrites::default());
        let horizon = snapshot.now.saturating_add(HORIZON).unwrap_or(snapshot.now);
        for _ in 0..MAX_ROUNDS {
            let topology = Topology::new(&future);
            let plan = super::plan(&topology, &decide(&topology));
            (forecast.notices, forecast.unfinished, forecast.held) =
                (plan.notices, plan.unfinished, plan.held);
            future.now = future.now.saturating_add(TICK).unwrap_or(future.now);
            let reread = forecast.read_again(&mut future, plan.wants, &assumed_writes);
            let (changes, cluster_changes) = (independent(plan.changes), plan.cluster_changes);
            if changes.is_empty() && cluster_changes.is_empty() {
                match plan.revisit_at.filter(|at| *at <= horizon) {
                    _ if reread => {}
                    Some(soon) => future.now = future.now.max(soon),
                    None => {
                        return Self {
                            settles: true,
                            ..forecast
                        };
                    }
                }
                continue;
            }
            let differences = differences::of_changes(&future.azure, &changes);
            assumed_writes.apply(&mut future, &changes);
            let mut cluster_differences = Vec::new();
            for change in &cluster_changes {
                cluster_differences.push(differences::of_applying(change, &mut future));
            }
            forecast.steps.push(ForecastStep {
                changes,
                cluster_changes,
                differences,
                cluster_differences,
            });
        }
        forecast
    }

    /// What a live command must still read to complete the forecast.
    pub fn wants(&self) -> WantedReads {
        WantedReads(
            self.unread
                .union(&self.unconfirmed)
                .map(|read| (read.clone(), Freshness::ONCE))
                .collect(),
        )
    }

    /// Azure would answer a repeated read as before, apart from the changes applied here. Returns whether any was due.
    fn read_again(
        &mut self,
        future: &mut Snapshot,
        wants: WantedReads,
        assumed_writes: &AssumedWrites,
    ) -> bool {
        let mut any = false;
        for (read, freshness) in wants.0 {
            let answered = future.azure.answered(&read);
            let is_known = answered.is_some()
                || matches!(&read, Read::Get(id) | Read::Direct(id) if assumed_writes.wrote(id));
            if is_known && answered <= Some(freshness.after) && freshness.after < future.now {
                future.azure.readings.entry(read).or_default().answered = Some(future.now);
                any = true;
            } else if !future.azure.attempted(&read) {
                match &read {
                    Read::Direct(id) if is_unlisted(future, id) => {
                        future.azure.mark_absent(id);
                        future
                            .azure
                            .readings
                            .entry(read.clone())
                            .or_default()
                            .answered = Some(future.now);
                        self.unconfirmed.insert(read);
                        any = true;
                    }
                    _ => {
                        self.unread.insert(read);
                    }
                }
            }
        }
        any
    }
}

/// Whether it is something that the controller makes, and that the list of its kind left out.
fn is_unlisted(snapshot: &Snapshot, id: &ResourceId) -> bool {
    matches!(
        id.kind(),
        Kind::LoadBalancer | Kind::PublicIp | Kind::PrivateLinkService
    ) && !snapshot.azure.contains(id)
        && snapshot
            .azure
            .answered(&Read::List(id.collection()))
            .is_some()
}

/// Of a load balancer's write and those of its pools, whichever comes first; the others are planned again after it.
fn independent(mut changes: Vec<Change>) -> Vec<Change> {
    let mut first_is_pool = BTreeMap::<ResourceId, bool>::new();
    changes.retain(|change| {
        let is_pool = change.target.kind() == Kind::Pool;
        *first_is_pool.entry(change.lock()).or_insert(is_pool) == is_pool
    });
    changes
}
