//! Takes in a write that has ended. Its resource stays locked until the inventory shows what the write did.

use std::{sync::Arc, time::Duration};

use tracing::{info, warn};

use super::{EndedWrite, Executor, PendingWrite, WriteKind, culprit, retry::FailedWrite};
use crate::{
    azure::{
        ArmError, Class, Written,
        inventory::{Expected, Reader},
    },
    model::{Inventory, Part, Provisioning, Resource, ResourceId, Snapshot},
};

/// How long a re-read waits for other writes of its kind of resource to end, so that one list can serve them all.
const REREAD_DELAY: Duration = Duration::from_millis(250);
const FEWEST_TO_DELAY_REREAD: usize = 3;
const REASONS_IN_LOG: usize = 3;

/// What the inventory knows of a resource after a write.
#[derive(PartialEq)]
enum Knowledge {
    Current,
    NeedsRead,
}

impl Executor {
    /// Updates the inventory, and returns the parts of the write if it landed.
    pub fn finish(
        &mut self,
        ended: EndedWrite,
        snapshot: &mut Snapshot,
        reader: &mut Reader,
    ) -> Option<Arc<[Part]>> {
        let EndedWrite { lock, result } = ended;
        let mut write = self.in_flight.remove(&lock)?;
        let error = result.as_ref().err();
        reader.write_ended(
            &lock,
            expected_after(&write, &lock, error),
            &mut snapshot.azure,
        );
        self.concurrency.write_ended(
            &lock,
            write.began,
            self.clock.now(),
            error.map(|error| error.class),
            snapshot,
        );
        let landed = result.is_ok().then(|| write.parts.clone());
        let knowledge = match result {
            Ok(written) => self.land(&lock, &write, written, &mut snapshot.azure, reader),
            Err(error) => {
                self.fail(&lock, &write, &error, snapshot, reader);
                write.was_turned_down = !error.may_have_applied();
                knowledge_after_failure(&write, &error)
            }
        };
        if knowledge == Knowledge::NeedsRead {
            let alike = self
                .in_flight
                .keys()
                .filter(|other| other.kind() == lock.kind());
            let pause = if alike.count() >= FEWEST_TO_DELAY_REREAD {
                REREAD_DELAY
            } else {
                Duration::ZERO
            };
            reader.read_again(&lock, pause);
            self.unread.insert(lock, write);
        }
        landed
    }

    fn land(
        &mut self,
        lock: &ResourceId,
        write: &PendingWrite,
        written: Written,
        inventory: &mut Inventory,
        reader: &mut Reader,
    ) -> Knowledge {
        let verb = match write.kind {
            WriteKind::Create => "created",
            WriteKind::Delete => "deleted",
            WriteKind::Update | WriteKind::EditPools(_) | WriteKind::MigratePools => "updated",
        };
        info!(
            "{verb} {}: {}",
            write.target.describe(),
            summary(&write.parts)
        );
        let now = self.clock.now();
        self.retries.landed(&write.target, &write.steps, now);
        self.conflicts.landed(write, now, &mut self.random);
        for (public_ip, expected) in &write.affected_public_ips {
            reader.await_side_effect(public_ip, *expected);
        }
        match &write.kind {
            _ if write.target != *lock => Knowledge::NeedsRead,
            WriteKind::Delete => {
                reader.store_result(lock, None, inventory);
                Knowledge::Current
            }
            WriteKind::EditPools(edits) => {
                for load_balancer in edits.iter().filter_map(|edit| edit.pool().parent()) {
                    reader.distrust_lists(&load_balancer);
                    if !self.is_editing_pools_of(&load_balancer)
                        && inventory.contains(&load_balancer)
                    {
                        reader.read_again(&load_balancer, REREAD_DELAY);
                    }
                }
                // Applying the edits to the inventory saves a read for each of thousands of members. A member that
                // had failed is read all the same, because the write may have repaired it.
                let profile = inventory.profiles.get(lock);
                let was_healthy =
                    profile.is_some_and(|profile| profile.provisioning == Provisioning::Succeeded);
                inventory.edit_pools(lock, edits);
                if was_healthy {
                    Knowledge::Current
                } else {
                    Knowledge::NeedsRead
                }
            }
            WriteKind::Create | WriteKind::Update => {
                let result = written
                    .resource
                    .filter(|_| written.is_final)
                    .and_then(Resource::from_arm);
                // A write that Azure gives no operation for is followed by GETs, which can lag by several writes.
                let is_current = |resource: &Resource| {
                    resource.id() == lock && !reader.is_superseded(resource, inventory)
                };
                let Some(result) = result.filter(is_current) else {
                    return Knowledge::NeedsRead;
                };
                reader.store_result(lock, Some(result), inventory);
                Knowledge::Current
            }
            WriteKind::MigratePools => Knowledge::NeedsRead,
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
        // A resource that the error names may have changed since the plan read it.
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
        let failure = FailedWrite {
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

/// A refusal may mean that the resource has changed since it was read, unless the write was to create it.
fn knowledge_after_failure(write: &PendingWrite, error: &ArmError) -> Knowledge {
    let is_refused_creation =
        write.creates_resource && matches!(error.class, Class::Refused | Class::Forbidden);
    if write.was_turned_down && (error.unsent || is_refused_creation) {
        Knowledge::Current
    } else {
        Knowledge::NeedsRead
    }
}

/// What reads of the lock show once they have caught up. `None` if nothing says that it has changed.
fn expected_after(
    write: &PendingWrite,
    lock: &ResourceId,
    error: Option<&ArmError>,
) -> Option<Expected> {
    let deletes = matches!(write.kind, WriteKind::Delete) && write.target == *lock;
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
