//! Keeps the [`Inventory`] as fresh as plans want it, with as few calls as will do.

mod absorb;
mod beat;
mod clock;
mod fetch;
mod schedule;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::task::JoinSet;

pub use self::clock::{Backoff, Clock};
use self::{
    beat::Beat,
    fetch::{Failure, Found},
};
use super::Arm;
use crate::{
    model::{Freshness, Inventory, Read, ResourceId, Settings, Snapshot, Wants, time::later},
    tasks::{joined, next_ended},
};

pub struct Reader {
    arm: Arm,
    settings: Arc<Settings>,
    clock: Clock,
    random: fastrand::Rng,
    beat: Beat,
    tasks: JoinSet<Answer>,
    /// The reads under way, and when each began.
    flights: BTreeMap<Read, Timestamp>,
    retries: BTreeMap<Read, Retry>,
    /// Resources to read again whether or not a plan wants them.
    owed: BTreeMap<ResourceId, Owed>,
    /// When the last write to a resource ended, kept while a read that overlapped it may still come in.
    /// `Timestamp::MAX` during the write.
    writes: FxHashMap<ResourceId, Timestamp>,
    /// Resources whose ETag has changed since they were read, and when.
    outdated: FxHashMap<ResourceId, Timestamp>,
    tidied: Timestamp,
}

/// A read that has ended, for [`Reader::absorb`].
pub struct Answer {
    read: Read,
    began: Timestamp,
    result: Result<Found, Failure>,
}

struct Retry {
    failures: u32,
    at: Timestamp,
}

#[derive(Clone, Copy)]
struct Owed {
    /// Only a read that began after this counts.
    after: Timestamp,
    due: Timestamp,
    /// A list left it out. Lists can lag behind, so only its own GET can say that it is gone.
    doubted: bool,
}

impl Reader {
    pub fn new(arm: Arm, settings: Arc<Settings>, clock: Clock, seed: u64) -> Self {
        let now = clock.now();
        Self {
            arm,
            settings,
            clock,
            random: fastrand::Rng::with_seed(seed),
            beat: Beat::new(now),
            tasks: JoinSet::new(),
            flights: BTreeMap::new(),
            retries: BTreeMap::new(),
            owed: BTreeMap::new(),
            writes: FxHashMap::default(),
            outdated: FxHashMap::default(),
            tidied: now,
        }
    }

    /// What failed is tried again at once, since new credentials may be the cure.
    pub fn reconfigure(&mut self, arm: Arm, settings: Arc<Settings>) {
        (self.arm, self.settings) = (arm, settings);
        self.retries.clear();
    }

    /// Drops the reads under way, for when the inventory is started afresh.
    pub fn abandon(&mut self) {
        self.tasks = JoinSet::new();
        self.flights.clear();
    }

    /// Waits for a read to end; for ever, if none is under way.
    pub async fn next(&mut self) -> Answer {
        next_ended(&mut self.tasks).await
    }

    pub fn try_next(&mut self) -> Option<Answer> {
        self.tasks.try_join_next().map(joined)
    }

    pub fn is_idle(&self) -> bool {
        self.flights.is_empty()
    }

    /// From now until [`Self::write_ended`], what reads say of this resource is ignored.
    pub fn write_began(&mut self, id: &ResourceId) {
        self.writes.insert(id.clone(), Timestamp::MAX);
    }

    pub fn write_ended(&mut self, id: &ResourceId) {
        self.writes.insert(id.clone(), self.clock.now());
        self.owed.remove(id);
        self.outdated.remove(id);
    }

    /// Has the resource read again, within `pause`.
    pub fn read_again(&mut self, id: &ResourceId, pause: Duration) {
        let after = self.clock.now();
        let due = later(after, pause);
        let owed = self.owed.entry(id.clone()).or_insert(Owed {
            after,
            due,
            doubted: false,
        });
        (owed.after, owed.due) = (after, owed.due.min(due));
    }

    /// Brings forward a read that is owed.
    pub fn hurry(&mut self, id: &ResourceId) {
        if let Some(owed) = self.owed.get_mut(id) {
            owed.due = owed.after;
        }
    }

    /// Whether [`Self::read_again`] is still to be honoured.
    pub fn owes(&self, id: &ResourceId) -> bool {
        self.owed.contains_key(id)
    }

    /// Notes that the ETag in the inventory will no longer be accepted.
    pub fn outdate(&mut self, id: &ResourceId) {
        self.outdated.insert(id.clone(), self.clock.now());
    }

    pub fn is_outdated(&self, id: &ResourceId) -> bool {
        self.outdated.contains_key(id)
    }

    /// When the newest of the reads under way began that one of `wants` is waiting for, and has not yet failed.
    pub fn awaited_since(&self, wants: &Wants, inventory: &Inventory) -> Option<Timestamp> {
        if self.flights.is_empty() {
            return None;
        }
        let unmet = wants.0.iter().filter(|(read, freshness)| {
            inventory.error(read).is_none()
                && inventory
                    .answered(read)
                    .is_none_or(|at| at <= freshness.after)
        });
        let flight = |read: &Read| match read {
            Read::Get(id) => self
                .flights
                .get(read)
                .or_else(|| self.flights.get(&Read::List(id.collection()))),
            _ => self.flights.get(read),
        };
        unmet.filter_map(|(read, _)| flight(read)).max().copied()
    }

    fn is_being_written(&self, id: &ResourceId) -> bool {
        self.writes.get(id) == Some(&Timestamp::MAX)
    }
}

/// For one-shot commands: reads until `wanted` asks for nothing new, and sets `snapshot.now`.
///
/// Each read is made once. One that fails has its error in `snapshot.azure.readings`.
pub async fn read_until_settled(
    arm: &Arm,
    snapshot: &mut Snapshot,
    mut wanted: impl FnMut(&Snapshot) -> Wants,
) {
    let newest = snapshot
        .azure
        .readings
        .values()
        .filter_map(|reading| reading.answered)
        .max();
    let clock = Clock::starting_at(Timestamp::now().max(newest.unwrap_or(Timestamp::MIN)));
    let mut reader = Reader::new(
        arm.clone(),
        snapshot.settings.clone().into(),
        clock.clone(),
        0,
    );
    let mut tried = FxHashSet::default();
    loop {
        snapshot.now = clock.now();
        let mut wants = wanted(snapshot);
        wants.0.retain(|read, _| !tried.contains(read));
        wants
            .0
            .values_mut()
            .for_each(|freshness| *freshness = Freshness::after(freshness.after));
        tried.extend(wants.0.keys().cloned());
        reader.request(&wants, &snapshot.azure);
        if reader.is_idle() {
            return;
        }
        while !reader.is_idle() {
            let answer = reader.next().await;
            if let Read::Get(id) = &answer.read {
                reader.owed.remove(id);
            }
            wants.0.remove(&answer.read);
            reader.absorb(answer, &mut snapshot.azure);
            reader.request(&wants, &snapshot.azure);
        }
    }
}
