//! Puts the results of reads into the inventory. No stale copy replaces a newer one, and neither an error nor a list that
//! leaves a resource out is taken for its absence.

use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashSet;
use tracing::{debug, warn};

use super::{
    EndedRead, Reader, Retry,
    fetch::{Found, ReadFailure},
    versions::{Observation, ReadVerdict, Source},
};
use crate::{
    backoff::Backoff,
    model::{Collection, Inventory, Kind, Read, ReadStatus, Resource, ResourceId, time::later},
};

const RETRY: Backoff = Backoff::seconds(1, 30);

impl Reader {
    pub fn absorb(&mut self, answer: EndedRead, inventory: &mut Inventory) {
        let EndedRead {
            read,
            began,
            result,
        } = answer;
        self.in_flight.remove(&read);
        match result {
            Ok(found) => {
                let before = self.changes;
                self.take(&read, began, found, inventory);
                debug!(?read, changed = self.changes > before, "read");
            }
            Err(failure) => self.note_failure(read, failure, inventory),
        }
    }

    fn take(&mut self, read: &Read, began: Timestamp, found: Found, inventory: &mut Inventory) {
        let group_missing = matches!(
            found,
            Found::Absent {
                group_missing: true
            }
        );
        if self.retries.contains_key(read) && !group_missing {
            self.retry_budget.succeeded();
        }
        self.clear_failure(read, inventory);
        match (read, found) {
            (_, Found::Zones(zones)) => {
                self.changes += u64::from(zones != inventory.zones);
                inventory.zones = zones;
            }
            (_, Found::Addresses(set, addresses)) => {
                let old = inventory
                    .instance_addresses
                    .insert(set.clone(), addresses.into());
                self.changes += u64::from(old.as_ref() != inventory.instance_addresses.get(&set));
            }
            (Read::List(collection), Found::Resources(listed)) => {
                self.take_list(collection, began, listed, inventory)
            }
            (Read::List(collection), Found::Absent { .. }) => {
                self.take_missing_list(collection, began, inventory)
            }
            (Read::Get(id) | Read::Direct(id), found) => {
                let shown = match found {
                    Found::Resources(mut one) => one.pop(),
                    _ => None,
                };
                let absent = shown.is_none();
                if self.take_one(id, began, shown, inventory) != ReadVerdict::Take {
                    return;
                }
                let get = Read::Get(id.clone());
                self.clear_failure(&get, inventory);
                for read in [get, read.clone()] {
                    let reading = inventory.readings.entry(read).or_default();
                    (reading.answered, reading.absent) = (Some(began), absent);
                    reading.group_missing = group_missing;
                }
                return;
            }
            (Read::Addresses(_) | Read::Zones, _) => {}
        }
        let reading = ReadStatus {
            answered: Some(began),
            group_missing,
            ..ReadStatus::default()
        };
        inventory.readings.insert(read.clone(), reading);
    }

    /// Judges the answer to a resource's own GET, and acts on the verdict.
    fn take_one(
        &mut self,
        id: &ResourceId,
        began: Timestamp,
        shown: Option<Resource>,
        inventory: &mut Inventory,
    ) -> ReadVerdict {
        let now = self.clock.now();
        let observation = Observation {
            id,
            shown: shown.as_ref(),
            source: Source::Direct,
            began,
        };
        let verdict = self.judge(observation, inventory);
        match verdict {
            ReadVerdict::Take => self.store(id, began, shown, Source::Direct, inventory),
            ReadVerdict::Ignore => {}
            ReadVerdict::Stale => {
                self.versions.distrust_lists(id, now);
                self.versions.pause(id, now);
            }
            ReadVerdict::Unsure => self.confirm(id),
        }
        verdict
    }

    fn take_list(
        &mut self,
        collection: &Collection,
        began: Timestamp,
        listed: Vec<Resource>,
        inventory: &mut Inventory,
    ) {
        let mut ids = FxHashSet::default();

        for resource in listed {
            let id = resource.id().clone();
            let observation = Observation {
                id: &id,
                shown: Some(&resource),
                source: Source::List,
                began,
            };
            let verdict = self.judge(observation, inventory);
            match verdict {
                ReadVerdict::Take => {
                    self.store(&id, began, Some(resource), Source::List, inventory);
                    self.clear_failure(&Read::Get(id.clone()), inventory);
                }
                ReadVerdict::Ignore => {}
                ReadVerdict::Stale => self.versions.distrust_lists(&id, self.clock.now()),
                ReadVerdict::Unsure => self.confirm(&id),
            }
            inventory.set_listed(&id, verdict == ReadVerdict::Take);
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
            None => self.take_list(collection, began, Vec::new(), inventory),
        }
    }

    fn judge(&self, observation: Observation, inventory: &Inventory) -> ReadVerdict {
        let stored = inventory.etag(observation.id);
        let verdict = self.versions.judge(observation, stored);
        if verdict != ReadVerdict::Take
            || last_seen(observation.id, inventory) < Some(observation.began)
        {
            return verdict;
        }
        // A read that began later has already been taken. If it was a list, it may have lagged behind this GET.
        let differs = observation.shown.and_then(Resource::etag) != stored;
        if differs && observation.source == Source::Direct {
            ReadVerdict::Unsure
        } else {
            ReadVerdict::Ignore
        }
    }

    /// Has the resource's own GET settle what a list has put in doubt.
    fn confirm(&mut self, id: &ResourceId) {
        self.versions.distrust_lists(id, self.clock.now());
        if !self.rereads.contains_key(id) {
            self.read_again(id, Duration::ZERO);
        }
    }

    /// Puts a resource, or its absence, in the inventory.
    pub(super) fn store(
        &mut self,
        id: &ResourceId,
        began: Timestamp,
        shown: Option<Resource>,
        source: Source,
        inventory: &mut Inventory,
    ) {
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
        let has_changed = match shown {
            Some(resource) => inventory.insert(resource),
            None => {
                if id.kind() == Kind::ScaleSet {
                    self.rereads.retain(|instance, _| !instance.is_under(id));
                }
                inventory.mark_absent(id)
            }
        };
        self.changes += u64::from(has_changed);
    }

    fn clear_failure(&mut self, read: &Read, inventory: &mut Inventory) {
        self.retries.remove(read);
        if let Some(reading) = inventory.readings.get_mut(read) {
            (reading.error, reading.is_refused) = (None, false);
        }
    }

    fn note_failure(&mut self, read: Read, failure: ReadFailure, inventory: &mut Inventory) {
        let ReadFailure {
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
