//! What an answer means for the inventory.

use jiff::Timestamp;
use rustc_hash::FxHashSet;
use tracing::{debug, warn};

use super::{
    Answer, Backoff, Owed, Reader, Retry,
    fetch::{Failure, Found},
};
use crate::model::{Collection, Inventory, Read, Reading, Resource, ResourceId, time::later};

const RETRY: Backoff = Backoff::seconds(1, 60);

impl Reader {
    /// Returns whether any resource changed.
    pub fn absorb(
        &mut self,
        Answer {
            read,
            began,
            result,
        }: Answer,
        inventory: &mut Inventory,
    ) -> bool {
        self.flights.remove(&read);
        let changed = match result {
            Ok(found) => self.take(read, began, found, inventory),
            Err(failure) => {
                self.note_failure(read, failure, inventory);
                false
            }
        };
        let oldest = self
            .flights
            .values()
            .min()
            .copied()
            .unwrap_or_else(|| self.clock.now());
        self.writes.retain(|_, ended| *ended > oldest);
        changed
    }

    fn take(
        &mut self,
        read: Read,
        began: Timestamp,
        found: Found,
        inventory: &mut Inventory,
    ) -> bool {
        let reading = Reading {
            answered: Some(began),
            error: None,
            group_missing: matches!(
                found,
                Found::Absent {
                    group_missing: true
                }
            ),
            absent: matches!(found, Found::Absent { .. })
                && matches!(read, Read::Get(_) | Read::Own(_)),
        };
        let changed = match (&read, found) {
            (_, Found::Zones(zones)) => {
                std::mem::replace(&mut inventory.zones, zones) != inventory.zones
            }
            (_, Found::Survey(kind, holders)) => {
                inventory.surveyed.insert(kind, holders).as_ref() != inventory.surveyed.get(&kind)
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
                let gone = self.unlisted(collection, &FxHashSet::default(), began, inventory);
                gone.iter().fold(false, |changed, id| {
                    self.remove(id, began, inventory) | changed
                })
            }
            (Read::Get(id) | Read::Own(id), _) if !self.is_news(id, began, inventory) => {
                return false;
            }
            (Read::Get(id), _) if self.was_listed_since(id, began, inventory) => return false,
            (Read::Get(id) | Read::Own(id), found) => {
                self.retries.remove(&Read::Get(id.clone()));
                inventory
                    .readings
                    .insert(Read::Get(id.clone()), reading.clone());
                match found {
                    Found::Resources(mut one) => one
                        .pop()
                        .is_some_and(|one| self.insert(one, began, inventory)),
                    _ => self.remove(id, began, inventory),
                }
            }
            (Read::Addresses(_) | Read::Zones | Read::Survey(_), _) => false,
        };
        debug!(?read, changed, "read");
        self.retries.remove(&read);
        inventory.readings.insert(read, reading);
        changed
    }

    fn take_list(
        &mut self,
        collection: &Collection,
        began: Timestamp,
        listed: Vec<Resource>,
        inventory: &mut Inventory,
    ) -> bool {
        let ids: FxHashSet<ResourceId> = listed
            .iter()
            .map(|resource| resource.id().clone())
            .collect();
        let mut changed = false;
        for resource in listed {
            if self.is_news(resource.id(), began, inventory) {
                changed |= self.insert(resource, began, inventory);
            }
        }
        for id in self.unlisted(collection, &ids, began, inventory) {
            self.owed
                .entry(id)
                .or_insert(Owed {
                    after: began,
                    due: began,
                    doubted: true,
                })
                .doubted = true;
        }
        self.retries.retain(|read, _| {
            let is_answered = matches!(read, Read::Get(id) if ids.contains(id));
            if let Some(reading) = inventory.readings.get_mut(read).filter(|_| is_answered) {
                reading.error = None;
            }
            !is_answered
        });
        changed
    }

    /// What a list leaves out although it is known, or may just have been created.
    fn unlisted(
        &self,
        collection: &Collection,
        listed: &FxHashSet<ResourceId>,
        began: Timestamp,
        inventory: &Inventory,
    ) -> Vec<ResourceId> {
        let mut expected = inventory.members(collection);
        expected.extend(
            self.owed
                .keys()
                .filter(|id| collection.contains(id))
                .cloned(),
        );
        expected.retain(|id| !listed.contains(id) && self.is_news(id, began, inventory));
        expected
    }

    /// A read says nothing about a resource if it overlapped a write to it, or if a later read has come in first.
    fn is_news(&self, id: &ResourceId, began: Timestamp, inventory: &Inventory) -> bool {
        let newest = inventory
            .readings
            .get(&Read::Get(id.clone()))
            .and_then(|own| own.answered);
        self.writes.get(id).is_none_or(|ended| *ended < began) && newest < Some(began)
    }

    /// No list settles a doubt.
    fn was_listed_since(&self, id: &ResourceId, began: Timestamp, inventory: &Inventory) -> bool {
        !self.owed.get(id).is_some_and(|owed| owed.doubted)
            && inventory.answered(&Read::List(id.collection())) > Some(began)
    }

    fn insert(&mut self, resource: Resource, began: Timestamp, inventory: &mut Inventory) -> bool {
        self.settle(resource.id(), began);
        inventory.insert(resource)
    }

    fn remove(&mut self, id: &ResourceId, began: Timestamp, inventory: &mut Inventory) -> bool {
        self.settle(id, began);
        inventory.remove(id)
    }

    fn settle(&mut self, id: &ResourceId, began: Timestamp) {
        if self.owed.get(id).is_some_and(|owed| owed.after < began) {
            self.owed.remove(id);
        }
        if self.outdated.get(id).is_some_and(|since| *since < began) {
            self.outdated.remove(id);
        }
    }

    fn note_failure(
        &mut self,
        read: Read,
        Failure {
            message,
            retry_after,
        }: Failure,
        inventory: &mut Inventory,
    ) {
        let failures = self
            .retries
            .get(&read)
            .map_or(1, |retry| retry.failures + 1);
        let pause = RETRY
            .after(failures, &mut self.random)
            .max(retry_after.unwrap_or_default());
        warn!(
            "cannot read {}, trying again in {pause:.0?}: {message}",
            read.describe()
        );
        self.retries.insert(
            read.clone(),
            Retry {
                failures,
                at: later(self.clock.now(), pause),
            },
        );
        inventory.readings.entry(read).or_default().error = Some(message);
    }
}
