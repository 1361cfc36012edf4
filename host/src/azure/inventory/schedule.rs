//! Which reads to start.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{Answer, Reader, fetch::fetch};
use crate::model::{
    Collection, Freshness, Inventory, Kind, Read, ResourceId, Wants,
    time::{later, soonest},
};

const MOST_IN_FLIGHT: usize = 64;
/// A large scale-in leaves many resources in doubt, and their GETs must not crowd out what plans wait for.
const MOST_IN_FLIGHT_FOR_DOUBTS: usize = 16;
/// This many Gets of one collection become a list, and one more for each page that the list is likely to take.
const FEWEST_TO_FOLD: usize = 4;
const LIKELY_PAGE_SIZE: usize = 100;
const TIDY_EVERY: Duration = Duration::from_secs(15 * 60);

/// A Get that is to be made, now or a little later.
struct Need<'a> {
    id: &'a ResourceId,
    after: Timestamp,
    is_due: bool,
}

impl Reader {
    /// Starts the reads that are due, and returns when the next one will be.
    pub fn request(&mut self, wants: &Wants, inventory: &Inventory) -> Option<Timestamp> {
        let now = self.clock.now();
        let mut times = vec![later(self.tidied, TIDY_EVERY)];
        let mut foldable = BTreeMap::<Collection, Vec<Need>>::new();
        let mut alone = Vec::new();
        for (read, freshness) in &wants.0 {
            let Some((due, after)) = self.due(read, *freshness, inventory) else {
                continue;
            };
            match read {
                _ if due > now => times.push(due),
                Read::Get(id) if id.kind() != Kind::Other => {
                    foldable.entry(id.collection()).or_default().push(Need {
                        id,
                        after,
                        is_due: true,
                    });
                }
                Read::Get(_) | Read::Own(_) => alone.push(read.clone()),
                _ => self.start(read.clone()),
            }
        }
        let owed: Vec<_> = self
            .owed
            .iter()
            .map(|(id, owed)| (id.clone(), *owed))
            .collect();
        let mut doubted = Vec::new();
        for (id, owed) in &owed {
            let due = owed.due.max(self.retry_at(&Read::Get(id.clone())));
            times.push(due);
            if !owed.doubted {
                foldable.entry(id.collection()).or_default().push(Need {
                    id,
                    after: owed.after,
                    is_due: due <= now,
                });
            } else if due <= now {
                doubted.push(id);
            }
        }
        for (collection, needs) in foldable {
            alone.extend(self.fold(collection, needs, now, inventory));
        }
        alone.into_iter().for_each(|read| self.start(read));
        for id in doubted {
            if self.flights.len() < MOST_IN_FLIGHT_FOR_DOUBTS {
                self.start(Read::Get(id.clone()));
            }
        }
        soonest(now, times)
    }

    /// When the read is to be made, and what it must begin after.
    fn due(
        &mut self,
        read: &Read,
        freshness: Freshness,
        inventory: &Inventory,
    ) -> Option<(Timestamp, Timestamp)> {
        let (due, after) = match inventory
            .answered(read)
            .filter(|answered| *answered > freshness.after)
        {
            // An error stands in the inventory until the read succeeds.
            Some(answered) if self.retries.contains_key(read) => (answered, answered),
            Some(answered) => (
                self.beat.next(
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
        self.retries
            .get(read)
            .map_or(Timestamp::MIN, |retry| retry.at)
    }

    /// Lists the collection if that takes fewer calls. Returns the Gets to make otherwise.
    fn fold(
        &mut self,
        collection: Collection,
        mut needs: Vec<Need>,
        now: Timestamp,
        inventory: &Inventory,
    ) -> Vec<Read> {
        let list = Read::List(collection.clone());
        let listing_since = self.flights.get(&list).copied().unwrap_or(Timestamp::MIN);
        needs.retain(|need| {
            need.after >= listing_since
                && !self.is_being_written(need.id)
                && !self.flights.contains_key(&Read::Get(need.id.clone()))
        });
        needs.sort_by_key(|need| (need.id, !need.is_due));
        needs.dedup_by_key(|need| need.id);
        let is_worth_it = needs.len() >= FEWEST_TO_FOLD
            && needs.iter().any(|need| need.is_due)
            // The identity may have rights to single resources only.
            && self.retry_at(&list) <= now
            && needs.len() >= FEWEST_TO_FOLD + inventory.members(&collection).len() / LIKELY_PAGE_SIZE;
        if is_worth_it {
            self.start(list);
            return Vec::new();
        }
        needs
            .iter()
            .filter(|need| need.is_due)
            .map(|need| Read::Get(need.id.clone()))
            .collect()
    }

    fn start(&mut self, read: Read) {
        let is_pointless =
            matches!(&read, Read::Get(id) | Read::Own(id) if self.is_being_written(id));
        if is_pointless || self.flights.len() >= MOST_IN_FLIGHT || self.flights.contains_key(&read)
        {
            return;
        }
        let (arm, settings, began) = (self.arm.clone(), self.settings.clone(), self.clock.now());
        self.flights.insert(read.clone(), began);
        self.tasks.spawn(async move {
            let result = fetch(&arm, &settings, &read).await;
            Answer {
                read,
                began,
                result,
            }
        });
    }

    /// Now and then, forgets reads that nothing refers to and looks again at resources that nothing has refreshed, so
    /// that the inventory does not grow as machines come and go.
    pub fn tidy(&mut self, wants: &Wants, inventory: &mut Inventory) {
        let (now, last_time) = (self.clock.now(), self.tidied);
        if now < later(last_time, TIDY_EVERY) {
            return;
        }
        self.tidied = now;
        let is_live = |read: &Read| {
            wants.0.contains_key(read)
                || match read {
                    Read::Get(id) => inventory.contains(id) || self.owed.contains_key(id),
                    Read::List(collection) => collection
                        .parent()
                        .is_none_or(|parent| inventory.contains(&parent)),
                    Read::Addresses(set) => inventory.contains(set),
                    Read::Own(_) => false,
                    Read::Zones | Read::Survey(_) => true,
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
        self.outdated.retain(|id, _| inventory.contains(id));
        self.beat.retain(|collection| {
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
        .chain(inventory.holders.keys());
        for id in known.filter(|id| inventory.answered(&Read::Get((*id).clone())) < Some(last_time))
        {
            self.read_again(id, Duration::ZERO);
        }
    }
}
