//! Chooses which of a plan's changes are sent now. No resource ever has two writes in flight, and no write is sent with an
//! ETag that is known to be old.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tracing::debug;

use super::{Candidate, EndedWrite, Executor, conflicts, request};
use crate::{
    azure::inventory::Reader,
    model::{Action, Change, Kind, Provisioning, Read, ResourceId, Snapshot, Subject},
};

/// For each kind of resource, and again for its urgent writes. More would only queue for quota, growing stale.
const MOST_IN_FLIGHT: usize = 256;

#[derive(Default)]
pub struct Started {
    /// The Services and Nodes that the new writes are for.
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
        let candidates = changes
            .into_iter()
            .map(|change| Candidate::new(change, &snapshot.activity));
        let mut candidates: Vec<_> = candidates
            .filter(|candidate| !candidate.steps.is_empty() && !self.is_locked(&candidate.lock))
            .collect();
        let is_busy = |lock: &ResourceId| is_busy(lock, snapshot);
        self.queues.sort(&mut candidates, is_busy, snapshot.now);
        let held = self
            .retries
            .admit(&mut candidates, is_busy, &snapshot.cluster, snapshot.now);
        let mut started = Started {
            plan_again: !held.is_empty(),
            ..Started::default()
        };
        self.update_bursts(&candidates, snapshot);

        let conflicting = self.retries.conflicting_locks();
        let mut in_flight = BTreeMap::<(Kind, bool), usize>::new();
        for (lock, write) in &self.in_flight {
            *in_flight.entry((lock.kind(), write.is_urgent)).or_default() += 1;
        }
        for candidate in candidates {
            let Candidate { change, lock, .. } = &candidate;
            let alike = in_flight
                .entry((lock.kind(), candidate.is_urgent))
                .or_default();
            if self.is_locked(lock) || self.bursts.is_waiting(&change.target, snapshot.now) {
                continue;
            }
            reread_if_outdated(lock, snapshot, reader);
            if waits_for_a_read(lock, snapshot, reader)
                || *alike >= MOST_IN_FLIGHT
                || edits_conflicting_load_balancer(change, &conflicting)
                || !self.concurrency.has_room(lock, snapshot)
            {
                continue;
            }
            let fingerprint = conflicts::fingerprint(change, &snapshot.cluster);
            if let Some(until) = self
                .conflicts
                .repeat_allowed_at(change, fingerprint, snapshot.now)
            {
                started.plan_again |= !self.conflicts.is_paused(lock);
                self.conflicts.pause(change, until, &snapshot.cluster);
                continue;
            }
            let lock = lock.clone();
            let Some((request, write)) =
                request::prepare(candidate, &snapshot.azure, fingerprint, self.clock.now())
            else {
                continue;
            };
            debug!("writing {}", write.target.describe());
            *alike += 1;
            started.subjects.extend(write.subjects.iter().cloned());
            reader.write_began(&lock);
            self.concurrency.write_began(&lock);
            self.queues.started(&lock, &write.target);
            let arm = self.arm.with_urgency(write.is_urgent);
            self.in_flight.insert(lock.clone(), write);
            self.tasks.spawn(async move {
                EndedWrite {
                    lock,
                    result: arm.write(request).await,
                }
            });
        }
        started
    }

    fn update_bursts(&mut self, candidates: &[Candidate], snapshot: &Snapshot) {
        let pending = self.in_flight.values().chain(self.unread.values());
        let new_public_ips: Vec<_> = pending
            .filter(|write| write.creates_resource && write.target.kind() == Kind::PublicIp)
            .collect();
        // A retry has waited already, and after a conflict each moment makes another more likely.
        let first_tries = candidates
            .iter()
            .filter(|candidate| !self.retries.has_failed(&candidate.change.target));
        self.bursts.update(
            first_tries,
            &new_public_ips,
            &snapshot.cluster,
            snapshot.now,
        );
    }
}

/// Whether planners hold back their changes to this resource, so that a plan without one says nothing. They wait for
/// a running operation on a Network resource, and Compute orders writes itself.
fn is_busy(
    lock: &ResourceId,
    Snapshot {
        azure, activity, ..
    }: &Snapshot,
) -> bool {
    let is_running = !matches!(lock.kind(), Kind::ScaleSet | Kind::Instance)
        && azure
            .provisioning(lock)
            .is_some_and(Provisioning::is_transient);
    activity.pending.contains_key(lock) || (is_running && !activity.failing.contains_key(lock))
}

/// Each member that joins or leaves changes the load balancer's ETag. A long run of members would make every write to
/// the load balancer stale, so they wait while such a write keeps conflicting.
fn edits_conflicting_load_balancer(change: &Change, conflicting: &[ResourceId]) -> bool {
    let Action::EditPools(edits) = &change.action else {
        return false;
    };
    edits
        .iter()
        .any(|edit| conflicting.iter().any(|lock| edit.pool().is_under(lock)))
}

/// A write with an ETag that is known to be old would only spend quota.
fn reread_if_outdated(lock: &ResourceId, snapshot: &Snapshot, reader: &mut Reader) {
    if reader.is_outdated(lock, &snapshot.azure) && !reader.is_rereading(lock) {
        reader.read_again(lock, Duration::ZERO);
    }
    reader.expedite(lock);
}

fn waits_for_a_read(lock: &ResourceId, snapshot: &Snapshot, reader: &Reader) -> bool {
    reader.is_rereading(lock) && snapshot.azure.error(&Read::Get(lock.clone())).is_none()
}
