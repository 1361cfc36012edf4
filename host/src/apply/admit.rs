//! Which of a plan's changes go now.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tracing::debug;

use super::{Effect, Ended, Executor, contest, edited_pool, request};
use crate::{
    azure::inventory::Reader,
    model::{Action, Change, Read, ResourceId, Snapshot, Subject},
};

/// Across all sets. More would only queue for quota, growing stale.
const MOST_HOLDER_WRITES: usize = 256;

#[derive(Default)]
pub struct Started {
    /// Whom the writes just begun concern.
    pub subjects: BTreeSet<Subject>,
    /// The activity has changed, so the next plan may differ.
    pub plan_again: bool,
}

impl Executor {
    /// Starts every change that can go now. `snapshot` is what they were planned from.
    pub fn start(
        &mut self,
        changes: Vec<Change>,
        snapshot: &Snapshot,
        reader: &mut Reader,
    ) -> Started {
        let mut started = Started {
            plan_again: self.forget_past_troubles(&changes, snapshot),
            ..Started::default()
        };
        let outrun: Vec<ResourceId> = self
            .troubles
            .values()
            .filter(|trouble| trouble.is_outrun())
            .map(|trouble| trouble.lock.clone())
            .collect();
        let mut holder_writes = self
            .flights
            .values()
            .filter(|f| matches!(f.effect, Effect::EditPools(_)))
            .count();
        for change in changes {
            let lock = change.lock();
            if self.is_locked(&lock)
                || self.is_backing_off(&change, &lock, snapshot)
                || waits_for_a_read(&lock, snapshot, reader)
            {
                continue;
            }
            if let Action::EditPools(edits) = &change.action {
                // Each member that joins or leaves changes the load balancer's ETag, so a long run of them would make
                // every write to it stale.
                let gives_way = edits
                    .iter()
                    .any(|edit| outrun.iter().any(|held| edited_pool(edit).is_under(held)));
                if gives_way
                    || holder_writes >= MOST_HOLDER_WRITES
                    || !self.lanes.has_room(&lock, snapshot)
                {
                    continue;
                }
                holder_writes += 1;
            }
            let fingerprint = contest::fingerprint(&change, &snapshot.cluster);
            if let Some(is_news) = self.contests.holds(&change, fingerprint, snapshot) {
                started.plan_again |= is_news;
                continue;
            }
            let Some((write, flight)) =
                request::prepare(change, &snapshot.azure, fingerprint, self.clock.now())
            else {
                continue;
            };
            debug!("writing {}", flight.target.describe());
            started.subjects.extend(flight.subjects.iter().cloned());
            reader.write_began(&lock);
            self.lanes.enter(&lock);
            self.flights.insert(lock.clone(), flight);
            let arm = self.arm.clone();
            self.tasks.spawn(async move {
                Ended {
                    lock,
                    result: arm.write(write).await,
                }
            });
        }
        started
    }

    /// Returns whether anything was forgotten.
    fn forget_past_troubles(&mut self, changes: &[Change], snapshot: &Snapshot) -> bool {
        let troubled = changes
            .iter()
            .filter(|change| self.troubles.contains_key(&change.target));
        let planned: BTreeMap<_, _> = troubled
            .map(|change| (&change.target, change.steps()))
            .collect();
        let mut troubles = std::mem::take(&mut self.troubles);
        let mut forgot = false;
        troubles.retain(|target, trouble| {
            if self.is_locked(&trouble.lock) {
                return true;
            }
            forgot |= trouble.forget_unplanned(planned.get(target), snapshot.now);
            !trouble.is_over()
        });
        self.troubles = troubles;
        forgot
    }

    fn is_backing_off(&self, change: &Change, lock: &ResourceId, snapshot: &Snapshot) -> bool {
        self.troubles
            .get(&change.target)
            .is_some_and(|trouble| trouble.is_pausing(snapshot.now))
            || (!change.parts.is_empty()
                && change
                    .parts
                    .iter()
                    .all(|part| snapshot.activity.excluded(lock, &part.key()).is_some()))
    }
}

/// A write with an ETag that is known to be old would only spend quota.
fn waits_for_a_read(lock: &ResourceId, snapshot: &Snapshot, reader: &mut Reader) -> bool {
    if reader.is_outdated(lock) && !reader.owes(lock) {
        reader.read_again(lock, Duration::ZERO);
    }
    reader.hurry(lock);
    reader.owes(lock) && snapshot.azure.error(&Read::Get(lock.clone())).is_none()
}
