//! What an answer means for the inventory.

use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashSet;
use tracing::{debug, warn};

use super::{
    Answer, Reader, Retry,
    fetch::{Failure, Found},
    versions::{Sighting, Source, Verdict},
};
use crate::{
    backoff::Backoff,
    model::{Collection, Inventory, Kind, Read, Reading, Resource, ResourceId, time::later},
};

const RETRY: Backoff = Backoff::seconds(1, 30);

impl Reader {
    /// Returns whether any resource changed.
    pub fn absorb(&mut self, answer: Answer, inventory: &mut Inventory) -> bool {
        let Answer {
            read,
            began,
            result,
        } = answer;
        self.in_flight.remove(&read);
        match result {
            Ok(found) => {
                let changed = self.take(&read, began, found, inventory);
                debug!(?read, changed, "read");
                changed
            }
            Err(failure) => {
                self.note_failure(read, failure, inventory);
                false
            }
        }
    }

    fn take(
        &mut self,
        read: &Read,
        began: Timestamp,
        found: Found,
        inventory: &mut Inventory,
    ) -> bool {
        let group_missing = matches!(
            found,
            Found::Absent {
                group_missing: true
            }
        );
        if self.clear_failure(read, inventory) && !group_missing {
            self.retry_budget.succeeded();
        }
        let changed = match (read, found) {
            (_, Found::Zones(zones)) => {
                std::mem::replace(&mut inventory.zones, zones) != inventory.zones
            }
            (_, Found::Addresses(set, new)) => {
                inventory
                    .instance_addresses
                    .insert(set.clone(), new.into())
                    .as_ref()
                    != inventory.instance_addresses.get(&set)
            }
            (Read::List(collection), Found::Resources(listed)) => {
                self.take_list(collection, began, listed, inventory)
            }
            (Read::List(collection), Found::Absent { .. }) => {
                self.take_missing_list(collection, began, inventory);
                false
            }
            (Read::Get(id) | Read::Direct(id), found) => {
                let shown = match found {
                    Found::Resources(mut one) => one.pop(),
                    _ => None,
                };
                let absent = shown.is_none();
                let Some(changed) = self.take_one(id, began, shown, inventory) else {
                    return false;
                };
                let get = Read::Get(id.clone());
                self.clear_failure(&get, inventory);
                for read in [get, read.clone()] {
                    let reading = inventory.readings.entry(read).or_default();
                    (reading.answered, reading.absent) = (Some(began), absent);
                    reading.group_missing = group_missing;
                }
                return changed;
            }
            (Read::Addresses(_) | Read::Zones, _) => false,
        };
        let reading = Reading {
            answered: Some(began),
            group_missing,
            ..Reading::default()
        };
        inventory.readings.insert(read.clone(), reading);
        changed
    }

    /// The answer to a resource's own GET. `None` if it is not believed.
    fn take_one(
        &mut self,
        id: &ResourceId,
        began: Timestamp,
        shown: Option<Resource>,
        inventory: &mut Inventory,
    ) -> Option<bool> {
        let now = self.clock.now();
        let sighting = Sighting {
            id,
            shown: shown.as_ref(),
            source: Source::Direct,
            began,
        };
        match self.judge(sighting, inventory) {
            Verdict::Take => return Some(self.store(id, began, shown, Source::Direct, inventory)),
            Verdict::Ignore => {}
            Verdict::Stale => {
                self.versions.distrust_lists(id, now);
                self.versions.pause(id, now);
            }
            Verdict::Unsure => self.confirm(id),
        }
        None
    }

    fn take_list(
        &mut self,
        collection: &Collection,
        began: Timestamp,
        listed: Vec<Resource>,
        inventory: &mut Inventory,
    ) -> bool {
        let mut ids = FxHashSet::default();
        let mut changed = false;
        for resource in listed {
            let id = resource.id().clone();
            let sighting = Sighting {
                id: &id,
                shown: Some(&resource),
                source: Source::List,
                began,
            };
            let verdict = self.judge(sighting, inventory);
            match verdict {
                Verdict::Take => {
                    changed |= self.store(&id, began, Some(resource), Source::List, inventory);
                    self.clear_failure(&Read::Get(id.clone()), inventory);
                }
                Verdict::Ignore => {}
                Verdict::Stale => self.versions.distrust_lists(&id, self.clock.now()),
                Verdict::Unsure => self.confirm(&id),
            }
            inventory.set_listed(&id, verdict == Verdict::Take);
            ids.insert(id);
        }
        let mut expected = inventory.members(collection);
        let awaited = self.rereads.keys().filter(|id| collection.contains(id));
        expected.extend(awaited.cloned());
        for id in expected.iter().filter(|id| !ids.contains(*id)) {
            inventory.set_listed(id, false);
            if self.versions.is_being_written(id) || last_seen(id, inventory) > Some(began) {
                continue;
            }
            match self.rereads.get(id) {
                // The list may be older than the resource.
                Some(reread) if reread.after > began => {}
                Some(_) => self.confirm(id),
                None => {
                    self.confirm(id);
                    self.rereads
                        .entry(id.clone())
                        .and_modify(|reread| reread.missing_from_list = true);
                }
            }
        }
        changed
    }

    /// The list's resource group or scale set is not found. One GET of a scale set answers for all of its instances.
    fn take_missing_list(
        &mut self,
        collection: &Collection,
        began: Timestamp,
        inventory: &mut Inventory,
    ) {
        match collection
            .parent()
            .filter(|parent| inventory.contains(parent))
        {
            Some(parent) => {
                for id in inventory.members(collection) {
                    inventory.set_listed(&id, false);
                    self.versions.distrust_lists(&id, self.clock.now());
                }
                self.confirm(&parent);
            }
            None => _ = self.take_list(collection, began, Vec::new(), inventory),
        }
    }

    fn judge(&self, sighting: Sighting, inventory: &Inventory) -> Verdict {
        let held = inventory.etag(sighting.id);
        let verdict = self.versions.judge(sighting, held);
        if verdict != Verdict::Take || last_seen(sighting.id, inventory) < Some(sighting.began) {
            return verdict;
        }
        // A later read came in first. If that was a list, it may yet have been the staler of the two.
        let differs = sighting.shown.and_then(Resource::etag) != held;
        if differs && sighting.source == Source::Direct {
            Verdict::Unsure
        } else {
            Verdict::Ignore
        }
    }

    /// Has the resource's own GET settle what a list has put in doubt.
    fn confirm(&mut self, id: &ResourceId) {
        self.versions.distrust_lists(id, self.clock.now());
        if !self.rereads.contains_key(id) {
            self.read_again(id, Duration::ZERO);
        }
    }

    /// Puts a resource, or its absence, in the inventory. Returns whether that is a change.
    pub(super) fn store(
        &mut self,
        id: &ResourceId,
        began: Timestamp,
        shown: Option<Resource>,
        source: Source,
        inventory: &mut Inventory,
    ) -> bool {
        let etag = shown.as_ref().and_then(Resource::etag);
        self.versions
            .taken(id, inventory.etag(id), etag, source, self.clock.now());
        if self
            .rereads
            .get(id)
            .is_some_and(|reread| reread.after < began)
        {
            self.rereads.remove(id);
        }
        match shown {
            Some(resource) => inventory.insert(resource),
            None => {
                if id.kind() == Kind::ScaleSet {
                    self.rereads.retain(|instance, _| !instance.is_under(id));
                }
                inventory.mark_absent(id)
            }
        }
    }

    /// Returns whether the read had been failing.
    fn clear_failure(&mut self, read: &Read, inventory: &mut Inventory) -> bool {
        let was_failing = self.retries.remove(read).is_some();
        if let Some(reading) = inventory.readings.get_mut(read) {
            (reading.error, reading.is_refused) = (None, false);
        }
        was_failing
    }

    fn note_failure(&mut self, read: Read, failure: Failure, inventory: &mut Inventory) {
        let Failure {
            message,
            retry_after,
            is_refusal,
        } = failure;
        let failures = self
            .retries
            .get(&read)
            .map_or(1, |retry| retry.failures + 1);
        let pause = RETRY
            .after(failures, &mut self.random)
            .max(retry_after.unwrap_or_default());
        warn!(
            "cannot read {}, trying again in {pause:.0?} or later: {message}",
            read.describe()
        );
        let at = later(self.clock.now(), pause);
        self.retries.insert(
            read.clone(),
            Retry {
                failures,
                at,
                is_refusal,
            },
        );
        let reading = inventory.readings.entry(read).or_default();
        (reading.error, reading.is_refused) = (Some(message), is_refusal);
    }
}

/// When the newest read began that showed the resource, or proved its absence.
fn last_seen(id: &ResourceId, inventory: &Inventory) -> Option<Timestamp> {
    let get = Read::Get(id.clone());
    if inventory.contains(id) {
        inventory.answered(&get)
    } else {
        inventory.readings.get(&get)?.answered
    }
}
