//! What follows when a write ends.

use std::{sync::Arc, time::Duration};

use tracing::{info, warn};

use super::{Effect, Ended, Executor, PendingWrite, culprit, retry::Failure};
use crate::{
    azure::{
        ArmError, Class, Written,
        inventory::{Expected, Reader},
    },
    model::{Inventory, Part, Provisioning, Resource, ResourceId, Snapshot},
};

/// How long a read waits for like writes to end, so that one list can serve them all.
const GATHER: Duration = Duration::from_millis(250);
const FEWEST_TO_GATHER: usize = 3;
const REASONS_IN_LOG: usize = 3;

impl Executor {
    /// Updates the inventory, and returns the parts of the write if it landed.
    pub fn finish(
        &mut self,
        ended: Ended,
        snapshot: &mut Snapshot,
        reader: &mut Reader,
    ) -> Option<Arc<[Part]>> {
        let Ended { lock, result } = ended;
        let mut write = self.in_flight.remove(&lock)?;
        let error = result.as_ref().err();
        reader.write_ended(
            &lock,
            expected_after(&write, &lock, error),
            &mut snapshot.azure,
        );
        self.concurrency.leave(
            &lock,
            write.began,
            self.clock.now(),
            error.map(|error| error.class),
            snapshot,
        );
        let landed = result.is_ok().then(|| write.parts.clone());
        let is_known = match result {
            Ok(written) => self.land(&lock, &write, written, &mut snapshot.azure, reader),
            Err(error) => {
                self.fail(&lock, &write, &error, snapshot, reader);
                write.was_turned_down = !error.may_have_applied();
                // A refusal may mean that the resource has changed, unless there was none.
                let is_refusal = matches!(error.class, Class::Refused | Class::Forbidden);
                write.was_turned_down && (error.unsent || (write.creates_resource && is_refusal))
            }
        };
        if !is_known {
            let alike = self
                .in_flight
                .keys()
                .filter(|other| other.kind() == lock.kind());
            let pause = if alike.count() >= FEWEST_TO_GATHER {
                GATHER
            } else {
                Duration::ZERO
            };
            reader.read_again(&lock, pause);
            self.unread.insert(lock, write);
        }
        landed
    }

    /// Returns whether the inventory now shows the result.
    fn land(
        &mut self,
        lock: &ResourceId,
        write: &PendingWrite,
        written: Written,
        inventory: &mut Inventory,
        reader: &mut Reader,
    ) -> bool {
        let verb = match write.effect {
            Effect::Create => "created",
            Effect::Delete => "deleted",
            Effect::Update | Effect::EditPools(_) | Effect::MigratePools => "updated",
        };
        info!(
            "{verb} {}: {}",
            write.target.describe(),
            summary(&write.parts)
        );
        let now = self.clock.now();
        self.retries.landed(&write.target, &write.steps, now);
        self.conflicts.landed(write, now, &mut self.random);
        for (public_ip, is_attached) in &write.affected_public_ips {
            reader.await_side_effect(public_ip, Expected::Attached(*is_attached));
        }
        match &write.effect {
            _ if write.target != *lock => false,
            Effect::Delete => {
                reader.store_result(lock, None, inventory);
                true
            }
            Effect::EditPools(edits) => {
                for load_balancer in edits.iter().filter_map(|edit| edit.pool().parent()) {
                    reader.distrust_lists(&load_balancer);
                    if !self.is_editing_pools_of(&load_balancer)
                        && inventory.contains(&load_balancer)
                    {
                        reader.read_again(&load_balancer, GATHER);
                    }
                }
                // This saves a read for each of thousands of members. A write to one that was not healthy may have
                // done more than the edits.
                let profile = inventory.profiles.get(lock);
                let was_healthy =
                    profile.is_some_and(|profile| profile.provisioning == Provisioning::Succeeded);
                inventory.edit_pools(lock, edits);
                was_healthy
            }
            Effect::Create | Effect::Update => {
                let result = written
                    .resource
                    .filter(|_| written.is_final)
                    .and_then(Resource::from_arm);
                let Some(result) = result.filter(|resource| resource.id() == lock) else {
                    return false;
                };
                reader.store_result(lock, Some(result), inventory);
                true
            }
            Effect::MigratePools => false,
        }
    }

    fn is_editing_pools_of(&self, load_balancer: &ResourceId) -> bool {
        let mut edits = self.in_flight.values().flat_map(PendingWrite::pool_edits);
        edits.any(|edit| edit.pool().is_under(load_balancer))
    }

    fn fail(
        &mut self,
        lock: &ResourceId,
        write: &PendingWrite,
        error: &ArmError,
        snapshot: &Snapshot,
        reader: &mut Reader,
    ) {
        let what = write.target.describe();
        if error.accepted {
            self.busy_since.insert(lock.clone(), write.began);
        }
        match error.class {
            Class::Precondition | Class::Busy => {
                info!("another writer got to {what} first: {error}")
            }
            _ => warn!("cannot write {what} ({}): {error}", summary(&write.parts)),
        }
        // The plan may have relied on something that is no longer so.
        for id in culprit::resources_in(&error.message).filter(|id| *id != write.target) {
            if snapshot.azure.contains(&id) {
                reader.read_again(&id, Duration::ZERO);
            }
        }
        let owner = culprit::named_in(&error.message, &write.subjects, snapshot);
        let named = write
            .steps
            .iter()
            .filter(|step| owner.is_some() && step.owner == owner);
        let failure = Failure {
            error,
            steps: &write.steps,
            named: named.cloned().collect(),
            creates_resource: write.creates_resource,
            cluster: &snapshot.cluster,
            now: self.clock.now(),
        };
        self.retries
            .failed(&write.target, lock, &failure, &mut self.random);
    }
}

/// What reads of the lock show once they have caught up. `None` if nothing says that it has changed.
fn expected_after(
    write: &PendingWrite,
    lock: &ResourceId,
    error: Option<&ArmError>,
) -> Option<Expected> {
    let deletes = matches!(write.effect, Effect::Delete) && write.target == *lock;
    match error {
        None if deletes => Some(Expected::Absent),
        None => Some(Expected::Present),
        // If the write may have been applied, a read that shows no change proves nothing until the lag has passed.
        Some(error) if error.may_have_applied() && deletes => Some(Expected::Changed),
        Some(error) if error.may_have_applied() => Some(Expected::Present),
        Some(error) if error.class != Class::Precondition => None,
        Some(_) if write.creates_resource => Some(Expected::Present),
        Some(_) => Some(Expected::Changed),
    }
}

fn summary(parts: &[Part]) -> String {
    let describe = |part: &Part| match &part.subject {
        Some(subject) => format!("{subject}: {}", part.reason),
        None => part.reason.clone(),
    };
    let mut reasons: Vec<String> = parts.iter().take(REASONS_IN_LOG).map(describe).collect();
    if parts.len() > REASONS_IN_LOG {
        reasons.push(format!("and {} more", parts.len() - REASONS_IN_LOG));
    }
    reasons.join("; ")
}
