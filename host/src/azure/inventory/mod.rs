//! Keeps the [`Inventory`] as fresh as plans want it, with as few calls as will do.

mod absorb;
mod clock;
mod fetch;
mod refresh;
mod schedule;
mod versions;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use rustc_hash::FxHashSet;
use tokio::task::JoinSet;

pub use self::{clock::Clock, versions::Expected};
use self::{
    fetch::{Found, ReadFailure},
    refresh::RefreshSchedule,
    versions::{Source, Versions},
};
use super::Arm;
use crate::{
    backoff::RetryBudget,
    model::{
        Freshness, Inventory, Read, Resource, ResourceId, Settings, Snapshot, WantedReads,
        time::later,
    },
    tasks::{joined, next_ended},
};

/// All reads that keep failing share one retry in this time.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub struct Reader {
    arm: Arm,
    settings: Arc<Settings>,
    clock: Clock,
    random: fastrand::Rng,
    refresh: RefreshSchedule,
    tasks: JoinSet<EndedRead>,
    /// The reads under way, and when each began.
    in_flight: BTreeMap<Read, Timestamp>,
    retries: BTreeMap<Read, Retry>,
    retry_budget: RetryBudget,
    /// Resources to read again whether or not a plan wants them.
    rereads: BTreeMap<ResourceId, PendingReread>,
    versions: Versions,
    tidied: Timestamp,
    /// How often a read or a write has changed a resource in the inventory.
    changes: u64,
}

/// A read that has ended, for [`Reader::absorb`].
pub struct EndedRead {
    read: Read,
    began: Timestamp,
    result: Result<Found, ReadFailure>,
}

struct Retry {
    failures: u32,
    at: Timestamp,
    is_refusal: bool,
}

#[derive(Clone, Copy)]
struct PendingReread {
    /// Only a read that began after this counts.
    after: Timestamp,
    due: Timestamp,
    /// The only reason for the re-read is that a list left the resource out, so no write waits for it.
    missing_from_list: bool,
}

impl Reader {
    pub fn new(arm: Arm, settings: Arc<Settings>, clock: Clock, seed: u64) -> Self {
        let now = clock.now();
        Self {
            arm,
            settings,
            clock,
            random: fastrand::Rng::with_seed(seed),
            refresh: RefreshSchedule::new(now),
            tasks: JoinSet::new(),
            in_flight: BTreeMap::new(),
            retries: BTreeMap::new(),
            retry_budget: RetryBudget::one_every(RETRY_INTERVAL, now),
            rereads: BTreeMap::new(),
            versions: Versions::default(),
            tidied: now,
            changes: 0,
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
        self.in_flight.clear();
    }

    /// Waits for a read to end; for ever, if none is under way.
    pub async fn next(&mut self) -> EndedRead {
        next_ended(&mut self.tasks).await
    }

    pub fn try_next(&mut self) -> Option<EndedRead> {
        self.tasks.try_join_next().map(joined)
    }

    /// Grows whenever a resource in the inventory changes.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    /// From now until [`Self::write_ended`], what reads say of this resource is ignored.
    pub fn write_began(&mut self, id: &ResourceId) {
        self.versions.write_began(id);
    }

    /// `expected` is `None` if the resource is as it was read. Otherwise the inventory's version has been replaced.
    pub fn write_ended(
        &mut self,
        id: &ResourceId,
        expected: Option<Expected>,
        inventory: &mut Inventory,
    ) {
        let now = self.clock.now();
        self.versions.write_ended(id, now);
        if let Some(expected) = expected {
            self.rereads.remove(id);
            self.versions.replace(id, inventory.etag(id), now);
            self.versions.expect(id, expected, now);
            inventory.forget_absence(id);
        }
    }

    /// Stores the result of a write as its reply showed it: `None` for a deletion.
    pub fn store_result(
        &mut self,
        id: &ResourceId,
        result: Option<Resource>,
        inventory: &mut Inventory,
    ) {
        self.store(id, self.clock.now(), result, Source::Direct, inventory);
    }

    /// Has a resource read again until it shows the effect of a write to another.
    pub fn await_side_effect(&mut self, id: &ResourceId, expected: Expected) {
        self.versions.expect(id, expected, self.clock.now());
        self.read_again(id, Duration::ZERO);
    }

    /// Notes that the inventory shows a change which lists may not show yet, perhaps under the same ETag.
    pub fn distrust_lists(&mut self, id: &ResourceId) {
        self.versions.distrust_lists(id, self.clock.now());
    }

    /// Has the resource read again, within `pause`.
    pub fn read_again(&mut self, id: &ResourceId, pause: Duration) {
        let after = self.clock.now();
        let due = later(after, pause);
        let due = self.rereads.get(id).map_or(due, |known| known.due.min(due));
        self.rereads.insert(
            id.clone(),
            PendingReread {
                after,
                due,
                missing_from_list: false,
            },
        );
    }

    /// Brings forward a re-read that a write waits for.
    pub fn expedite(&mut self, id: &ResourceId) {
        if let Some(reread) = self.rereads.get_mut(id) {
            (reread.due, reread.missing_from_list) = (reread.after, false);
        }
    }

    /// Whether no read has yet been believed since [`Self::read_again`].
    pub fn is_rereading(&self, id: &ResourceId) -> bool {
        self.rereads.contains_key(id)
    }

    /// Whether Azure would no longer accept the ETag in the inventory.
    pub fn is_outdated(&self, id: &ResourceId, inventory: &Inventory) -> bool {
        self.versions.is_replaced(id, inventory.etag(id))
    }

    /// Whether this copy is known to be older than the one in the inventory.
    pub fn is_superseded(&self, copy: &Resource, inventory: &Inventory) -> bool {
        copy.etag() != inventory.etag(copy.id())
            && self.versions.is_replaced(copy.id(), copy.etag())
    }

    /// Among the reads under way that `wants` waits for and that have not failed before, when the newest began.
    pub fn awaited_since(&self, wants: &WantedReads, inventory: &Inventory) -> Option<Timestamp> {
        if self.in_flight.is_empty() {
            return None;
        }
        let unmet = wants.0.iter().filter(|(read, freshness)| {
            inventory.error(read).is_none()
                && inventory
                    .answered(read)
                    .is_none_or(|at| at <= freshness.after)
        });
        let began = |read: &Read| match read {
            Read::Get(id) => self
                .in_flight
                .get(read)
                .or_else(|| self.in_flight.get(&Read::List(id.collection()))),
            _ => self.in_flight.get(read),
        };
        unmet.filter_map(|(read, _)| began(read)).max().copied()
    }
}

/// For one-shot commands: reads until `wanted` asks for nothing new, and sets `snapshot.now`.
///
/// Each read is made once. One that fails has its error in `snapshot.azure.readings`.
pub async fn read_until_settled(
    arm: &Arm,
    snapshot: &mut Snapshot,
    mut wanted: impl FnMut(&Snapshot) -> WantedReads,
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
        for freshness in wants.0.values_mut() {
            *freshness = Freshness::after(freshness.after);
        }
        tried.extend(wants.0.keys().cloned());
        reader.request(&wants, &snapshot.azure);
        if reader.is_idle() {
            return;
        }
        while !reader.is_idle() {
            let answer = reader.next().await;
            if let Read::Get(id) = &answer.read {
                reader.rereads.remove(id);
            }
            wants.0.remove(&answer.read);
            reader.absorb(answer, &mut snapshot.azure);
            reader.request(&wants, &snapshot.azure);
        }
    }
}
