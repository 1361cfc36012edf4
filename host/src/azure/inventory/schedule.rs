//! Chooses which reads to start. Reads that a write or a plan waits for go first, and many GETs of one collection become
//! one list.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{EndedRead, Reader, fetch::fetch};
use crate::model::{
    Collection, Freshness, Inventory, Kind, Read, ResourceId, WantedReads,
    time::{later, soonest},
};

const MOST_IN_FLIGHT: usize = 64;
/// A large scale-in or many failing reads must not crowd out what plans wait for.
const MOST_IN_FLIGHT_FOR_LOW_PRIORITY: usize = 16;
/// This many Gets of one collection become a list, and one more for each page that the list is likely to take.
const FEWEST_TO_FOLD: usize = 4;
const LIKELY_PAGE_SIZE: usize = 100;
const TIDY_EVERY: Duration = Duration::from_secs(15 * 60);

/// The order in which reads that are due are started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    /// The next write to the resource waits for it.
    Reread,
    /// A list that has worked before.
    KnownList,
    Single,
    /// A list that has never worked. A mistyped annotation may have asked for it.
    NewList,
    MissingFromList,
    /// These share the retry budget, in turn. Reads that Azure has always refused come last.
    Failing {
        was_always_refused: bool,
        since: Timestamp,
    },
}

/// A Get that is to be made, now or a little later.
struct WantedGet {
    id: ResourceId,
    after: Timestamp,
    is_due: bool,
    priority: Priority,
}

impl Reader {
    /// Starts the reads that are due, and returns when the next one will be.
    pub fn request(&mut self, wants: &WantedReads, inventory: &Inventory) -> Option<Timestamp> {
        let now = self.clock.now();
        let mut times = vec![later(self.tidied, TIDY_EVERY)];
        let mut gets = BTreeMap::<Collection, Vec<WantedGet>>::new();
        let mut reads = Vec::new();
        for (read, freshness) in &wants.0 {
            let Some((due, after)) = self.due(read, *freshness, inventory) else {
                continue;
            };
            match read {
                _ if due > now => times.push(due),
                Read::Get(id) => gets.entry(id.collection()).or_default().push(WantedGet {
                    id: id.clone(),
                    after,
                    is_due: true,
                    priority: Priority::Single,
                }),
                Read::Direct(_) => reads.push((Priority::Single, read.clone())),
                _ if inventory.answered(read).is_some() => {
                    reads.push((Priority::KnownList, read.clone()))
                }
                _ => reads.push((Priority::NewList, read.clone())),
            }
        }
        for (id, reread) in &self.rereads {
            let due = reread.due.max(self.retry_at(&Read::Get(id.clone())));
            times.push(due);
            gets.entry(id.collection()).or_default().push(WantedGet {
                id: id.clone(),
                after: reread.after,
                is_due: due <= now,
                priority: if reread.missing_from_list {
                    Priority::MissingFromList
                } else {
                    Priority::Reread
                },
            });
        }
        for (collection, needs) in gets {
            self.fold(collection, needs, now, inventory, &mut reads);
        }
        for (priority, read) in &mut reads {
            *priority = self.failing_priority(read, inventory).unwrap_or(*priority);
        }
        reads.sort_by_key(|(priority, _)| *priority);
        for (priority, read) in reads {
            self.start(read, priority, now);
        }
        times.push(self.retry_budget.available_at());
        soonest(now, times)
    }

    /// `None` unless the read failed last time, or found no resource group.
    fn failing_priority(&self, read: &Read, inventory: &Inventory) -> Option<Priority> {
        let reading = inventory.readings.get(read)?;
        let (was_always_refused, since) = match self.retries.get(read) {
            Some(retry) => (
                retry.is_refusal && inventory.answered(read).is_none(),
                retry.at,
            ),
            None if reading.group_missing => (true, reading.answered?),
            None => return None,
        };
        Some(Priority::Failing {
            was_always_refused,
            since,
        })
    }

    /// When the read is to be made, and what it must begin after.
    fn due(
        &mut self,
        read: &Read,
        freshness: Freshness,
        inventory: &Inventory,
    ) -> Option<(Timestamp, Timestamp)> {
        // What an earlier GET found has since been dropped or put in doubt.
        let is_unknown =
            matches!(read, Read::Direct(id) if !inventory.contains(id) && !inventory.is_absent(id));
        // The re-read that follows a write will show the resource, and may share a list with others.
        if is_unknown && matches!(read, Read::Direct(id) if self.is_rereading(id)) {
            return None;
        }
        let (due, after) = match inventory
            .answered(read)
            .filter(|answered| *answered > freshness.after && !is_unknown)
        {
            // An error stands in the inventory until the read succeeds.
            Some(answered) if self.retries.contains_key(read) => (answered, answered),
            Some(answered) => (
                self.refresh.next(
                    read,
                    answered,
                    freshness.every?,
                    self.settings.refresh_interval,
                ),
                answered,
            ),
            None => (freshness.after, freshness.after),
        };
        Some((due.max(self.retry_at(read)), after))
    }

    fn retry_at(&self, read: &Read) -> Timestamp {
        let after_failure = self.retries.get(read).map(|retry| retry.at);
        let after_stale_answer = match read {
            Read::Get(id) | Read::Direct(id) => self.versions.paused_until(id),
            _ => None,
        };
        after_failure
            .max(after_stale_answer)
            .unwrap_or(Timestamp::MIN)
    }

    /// Adds the Gets of one collection to `reads`, or a list in place of some if that takes fewer calls.
    fn fold(
        &self,
        collection: Collection,
        mut needs: Vec<WantedGet>,
        now: Timestamp,
        inventory: &Inventory,
        reads: &mut Vec<(Priority, Read)>,
    ) {
        needs.retain(|need| {
            !self.versions.is_being_written(&need.id)
                && !self.in_flight.contains_key(&Read::Get(need.id.clone()))
        });
        let (mut listable, mut singles): (Vec<WantedGet>, Vec<WantedGet>) =
            needs.into_iter().partition(|need| {
                need.id.kind() != Kind::Other
                    && need.priority != Priority::MissingFromList
                    && self.versions.trusts_lists(&need.id, now)
            });
        let list = Read::List(collection.clone());
        let listing_since = self.in_flight.get(&list).copied().unwrap_or(Timestamp::MIN);
        listable.retain(|need| need.after >= listing_since);
        listable.sort_by_key(|need| (need.id.clone(), !need.is_due, need.priority));
        listable.dedup_by(|one, other| one.id == other.id);
        let is_worth_it = listable.len() >= FEWEST_TO_FOLD
            // The identity may have rights to single resources only.
            && self.retry_at(&list) <= now
            && listable.len() >= FEWEST_TO_FOLD + inventory.members(&collection).len() / LIKELY_PAGE_SIZE;
        if is_worth_it {
            let due = listable.iter().filter(|need| need.is_due);
            reads.extend(
                due.map(|need| need.priority)
                    .min()
                    .map(|priority| (priority, list)),
            );
        } else {
            singles.append(&mut listable);
        }
        let due = singles.into_iter().filter(|need| need.is_due);
        reads.extend(due.map(|need| (need.priority, Read::Get(need.id))));
    }

    fn start(&mut self, read: Read, priority: Priority, now: Timestamp) {
        let is_being_written =
            matches!(&read, Read::Get(id) | Read::Direct(id) if self.versions.is_being_written(id));
        let most = match priority {
            Priority::MissingFromList
            | Priority::Failing {
                was_always_refused: true,
                ..
            } => MOST_IN_FLIGHT_FOR_LOW_PRIORITY,
            _ => MOST_IN_FLIGHT,
        };
        if is_being_written || self.in_flight.len() >= most || self.in_flight.contains_key(&read) {
            return;
        }
        if matches!(priority, Priority::Failing { .. }) && self.retry_budget.try_take(now).is_err()
        {
            return;
        }
        let arm = self.arm.with_urgency(priority == Priority::Reread);
        let (settings, began) = (self.settings.clone(), self.clock.now());
        self.in_flight.insert(read.clone(), began);
        self.tasks.spawn(async move {
            let result = fetch(&arm, &settings, &read).await;
            EndedRead {
                read,
                began,
                result,
            }
        });
    }

    /// Now and then, forgets reads that nothing refers to and looks again at resources that nothing has refreshed, so
    /// that the inventory does not grow as machines come and go.
    pub fn tidy(&mut self, wants: &WantedReads, inventory: &mut Inventory) {
        let (now, last_time) = (self.clock.now(), self.tidied);
        if now < later(last_time, TIDY_EVERY) {
            return;
        }
        self.tidied = now;
        let is_live = |read: &Read| {
            wants.0.contains_key(read)
                || match read {
                    Read::Get(id) => inventory.contains(id) || self.rereads.contains_key(id),
                    Read::List(collection) => collection
                        .parent()
                        .is_none_or(|parent| inventory.contains(&parent)),
                    Read::Addresses(set) => inventory.contains(set),
                    Read::Direct(_) => false,
                    Read::Zones => true,
                }
        };
        let dead: Vec<Read> = inventory
            .readings
            .keys()
            .filter(|read| !is_live(read))
            .cloned()
            .collect();
        for read in dead {
            inventory.readings.remove(&read);
            self.retries.remove(&read);
        }
        self.versions.tidy(now, |id| inventory.etag(id));
        self.refresh.retain(|collection| {
            collection
                .parent()
                .is_none_or(|parent| inventory.contains(&parent))
        });

        let known = (inventory
            .load_balancers
            .keys()
            .chain(inventory.documents.keys()))
        .chain(inventory.scale_sets.keys())
        .chain(inventory.machines.keys())
        .chain(inventory.profiles.keys());
        for id in known.filter(|id| inventory.answered(&Read::Get((*id).clone())) < Some(last_time))
        {
            self.read_again(id, Duration::ZERO);
        }
    }
}
