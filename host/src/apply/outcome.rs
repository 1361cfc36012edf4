//! What follows when a write ends.

use std::{sync::Arc, time::Duration};

use tracing::{info, warn};

use super::{
    Effect, Ended, Executor, Flight, Unread, culprit, edited_pool,
    trouble::{Failure, Trouble},
};
use crate::{
    azure::{ArmError, Class, Written, inventory::Reader},
    model::{Inventory, Part, Provisioning, Read, Resource, ResourceId, Snapshot},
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
        let flight = self.flights.remove(&lock)?;
        let now = self.clock.now();
        reader.write_ended(&lock);
        self.lanes.leave(
            &lock,
            flight.began,
            now,
            result.as_ref().err().map(|error| error.class),
            snapshot,
        );
        let (landed, is_untouched) = match &result {
            Ok(_) => (true, false),
            Err(error) => (false, !error.accepted && error.class != Class::Unavailable),
        };
        let is_known = match result {
            Ok(written) => self.land(&lock, &flight, written, &mut snapshot.azure, reader),
            Err(error) => {
                self.fail(&lock, &flight, &error, snapshot, reader);
                false
            }
        };
        if !is_known {
            let alike = self
                .flights
                .keys()
                .filter(|other| other.kind() == lock.kind())
                .count();
            reader.read_again(
                &lock,
                if alike >= FEWEST_TO_GATHER {
                    GATHER
                } else {
                    Duration::ZERO
                },
            );
            self.unread.insert(
                lock,
                Unread {
                    target: flight.target,
                    subjects: flight.subjects,
                    parts: if is_untouched {
                        Arc::default()
                    } else {
                        flight.parts.clone()
                    },
                    is_untouched,
                },
            );
        }
        landed.then_some(flight.parts)
    }

    /// Returns whether the inventory now shows the result.
    fn land(
        &mut self,
        lock: &ResourceId,
        flight: &Flight,
        written: Written,
        inventory: &mut Inventory,
        reader: &mut Reader,
    ) -> bool {
        let verb = match flight.effect {
            Effect::Create => "created",
            Effect::Delete => "deleted",
            Effect::Update | Effect::EditPools(_) | Effect::MigratePools => "updated",
        };
        info!(
            "{verb} {}: {}",
            flight.target.describe(),
            summary(&flight.parts)
        );
        if let Some(trouble) = self.troubles.get_mut(&flight.target) {
            trouble.landed(&flight.steps);
        }
        self.contests
            .landed(flight, self.clock.now(), &mut self.random);
        flight
            .bystanders
            .iter()
            .for_each(|id| reader.read_again(id, Duration::ZERO));
        match &flight.effect {
            _ if flight.target != *lock => false,
            Effect::Delete => {
                inventory.mark_absent(lock);
                true
            }
            Effect::EditPools(edits) => {
                for load_balancer in edits.iter().filter_map(|edit| edited_pool(edit).parent()) {
                    if !self.is_editing_pools_of(&load_balancer)
                        && inventory.contains(&load_balancer)
                    {
                        reader.read_again(&load_balancer, GATHER);
                    }
                }
                reader.outdate(lock);
                inventory
                    .readings
                    .entry(Read::Get(lock.clone()))
                    .or_default()
                    .answered = Some(self.clock.now());
                let was_healthy = inventory
                    .holders
                    .get(lock)
                    .is_some_and(|holder| holder.provisioning == Provisioning::Succeeded);
                inventory.edit_pools(lock, edits);
                was_healthy
            }
            Effect::Create | Effect::Update => {
                let last_word = written
                    .resource
                    .filter(|_| written.is_final)
                    .and_then(Resource::from_arm);
                last_word
                    .filter(|resource| resource.id() == lock)
                    .map(|resource| inventory.insert(resource))
                    .is_some()
            }
            Effect::MigratePools => false,
        }
    }

    fn is_editing_pools_of(&self, load_balancer: &ResourceId) -> bool {
        self.flights.values().any(|flight| match &flight.effect {
            Effect::EditPools(edits) => edits
                .iter()
                .any(|edit| edited_pool(edit).is_under(load_balancer)),
            _ => false,
        })
    }

    fn fail(
        &mut self,
        lock: &ResourceId,
        flight: &Flight,
        error: &ArmError,
        snapshot: &Snapshot,
        reader: &mut Reader,
    ) {
        let what = flight.target.describe();
        if error.accepted {
            self.busy_since.insert(lock.clone(), flight.began);
        }
        match error.class {
            Class::Precondition | Class::Busy => {
                info!("another writer got to {what} first: {error}")
            }
            _ => warn!("cannot write {what} ({}): {error}", summary(&flight.parts)),
        }
        // The plan may have relied on something that is no longer so.
        for id in culprit::resources_in(&error.message).filter(|id| *id != flight.target) {
            if snapshot.azure.contains(&id) {
                reader.read_again(&id, Duration::ZERO);
            }
        }
        let failure = Failure {
            error,
            subjects: &flight.steps,
            named: culprit::named_in(&error.message, &flight.subjects, snapshot).and_then(
                |owner| {
                    let mut steps = flight
                        .steps
                        .iter()
                        .filter(|step| step.owner.as_ref() == Some(&owner));
                    steps.next().filter(|_| steps.next().is_none()).cloned()
                },
            ),
            cluster: &snapshot.cluster,
            now: self.clock.now(),
        };
        let trouble = self
            .troubles
            .entry(flight.target.clone())
            .or_insert_with(|| Trouble::new(lock.clone()));
        trouble.failed(&failure, &mut self.random);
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
