//! All entries, and the chain that they make. No I/O.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::{AbortHandle, AbortRegistration};
use jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::Instant;

use super::{
    entry::Entry,
    load::{Attempt, Ended},
    reporter::{Statuses, Wanted},
    status::describe,
};
use crate::{
    cluster::pool_policy::{Listing, PoolPolicy, PoolPolicyStatus},
    policy::{Chain, Link, Mode, Report},
    telemetry::metrics,
};

/// An object's name and UID.
type Key = (String, String);
/// The links that run before a policy, and those that run after it.
type Neighbours = (Vec<Link>, Vec<Link>);

struct Slot {
    entry: Entry,
    status: PoolPolicyStatus,
    attempt: Option<Running>,
}

/// Dropping it cancels the attempt.
struct Running(AbortHandle);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub(super) struct Roster {
    from_flags: Chain,
    slots: BTreeMap<Key, Slot>,
    listed: bool,
    /// Why the objects cannot be listed, while they never have been.
    unreadable: Option<String>,
    /// `None` once it is out of date.
    chain: Option<Arc<Chain>>,
}

impl Roster {
    pub fn new(from_flags: Chain) -> Self {
        Self {
            from_flags,
            slots: BTreeMap::new(),
            listed: false,
            unreadable: None,
            chain: None,
        }
    }

    pub fn take_listing(&mut self, listing: &Listing) {
        let changed = match listing {
            Listing::Unknown => false,
            Listing::Unreadable(cause) => {
                self.unreadable.replace(cause.clone()).as_ref() != Some(cause)
            }
            Listing::Known(policies) => {
                self.take_policies(policies) | self.unreadable.take().is_some()
            }
        };
        self.chain.take_if(|_| changed);
    }

    fn take_policies(&mut self, policies: &[PoolPolicy]) -> bool {
        let (mut gone, mut changed) = (std::mem::take(&mut self.slots), false);
        for policy in policies {
            let key = (policy.name_any(), policy.uid().unwrap_or_default());
            let generation = policy.metadata.generation.unwrap_or_default();
            let mut slot = gone.remove(&key).unwrap_or_else(|| Slot {
                entry: Entry::new(policy, !self.listed),
                status: policy.status.clone().unwrap_or_default(),
                attempt: None,
            });
            if slot.entry.generation != generation {
                slot.attempt = None;
                changed |= slot.entry.respecify(generation, policy.spec.clone());
            }
            self.slots.insert(key, slot);
        }
        self.listed = true;
        changed || gone.values().any(|slot| slot.entry.active.is_some())
    }

    /// The active links in the order in which they run, each after its rank.
    fn active(&self) -> Vec<((i32, &Key), &Link)> {
        let ranked = self.slots.iter().filter_map(|(key, slot)| {
            slot.entry
                .active
                .as_ref()
                .map(|active| ((active.order, key), &active.link))
        });
        let mut ranked: Vec<_> = ranked.collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked
    }

    /// The chain, if there is one and it has not been given out before.
    pub fn changed_chain(&mut self) -> Option<Arc<Chain>> {
        if self.chain.is_some() || !(self.listed || self.unreadable.is_some()) {
            return None;
        }
        let unreadable = self.unreadable.clone().map(|cause| Link {
            name: "poolpolicies".into(),
            program: Err(cause),
            settings: Default::default(),
            mode: Mode::Enforce,
            allow: Default::default(),
            scope: Default::default(),
            order: Some(i32::MAX),
            replaces: None,
        });
        let own = self.active().into_iter().map(|(_, link)| link);
        let links = self
            .from_flags
            .links()
            .iter()
            .chain(own)
            .cloned()
            .chain(unreadable)
            .collect();
        Some(self.chain.insert(Arc::new(Chain::new(links))).clone())
    }

    pub fn begin_due(&mut self) -> Vec<(Key, Attempt, Neighbours, AbortRegistration)> {
        let now = Instant::now();
        let due = self
            .slots
            .iter()
            .filter(|(_, slot)| slot.entry.due().is_some_and(|due| due <= now));
        let due: Vec<_> = due
            .map(|(key, slot)| (key.clone(), self.neighbours(key, slot.entry.spec.order)))
            .collect();
        let begin = |(key, neighbours)| {
            let (slot, (handle, registration)) =
                (self.slots.get_mut(&key)?, AbortHandle::new_pair());
            slot.attempt = Some(Running(handle));
            Some((key, slot.entry.begin(), neighbours, registration))
        };
        due.into_iter().filter_map(begin).collect()
    }

    fn neighbours(&self, key: &Key, order: i32) -> Neighbours {
        let (mut before, mut after) = (self.from_flags.links().to_vec(), Vec::new());
        for (rank, link) in self
            .active()
            .into_iter()
            .filter(|((_, other), _)| *other != key)
        {
            if rank < (order, key) {
                &mut before
            } else {
                &mut after
            }
            .push(link.clone());
        }
        (before, after)
    }

    pub fn finish(&mut self, key: &Key, ended: Ended) {
        if self
            .slots
            .get_mut(key)
            .is_some_and(|slot| slot.entry.finish(ended))
        {
            self.chain = None;
        }
    }

    pub fn take_reports(&mut self, chain: &Arc<Chain>, reports: &[Report]) {
        let frozen = reports
            .iter()
            .filter(|report| report.mode == Mode::Enforce && report.error.is_some());
        metrics().set_frozen_by(frozen.map(|report| &*report.name));
        if self
            .chain
            .as_ref()
            .is_some_and(|current| Arc::ptr_eq(current, chain))
        {
            let keys: Vec<Key> = self
                .active()
                .into_iter()
                .map(|((_, key), _)| key.clone())
                .collect();
            for (key, report) in keys
                .into_iter()
                .zip(reports.iter().skip(self.from_flags.links().len()))
            {
                self.slots
                    .entry(key)
                    .and_modify(|slot| slot.entry.report = Some(report.clone()));
            }
        }
    }

    pub fn statuses(&mut self) -> Statuses {
        let now = Timestamp::now();
        let refresh = |(key, slot): (&Key, &mut Slot)| {
            slot.status = describe(&slot.entry, &slot.status, now);
            let source = slot.entry.active.as_ref().map(|active| &active.source);
            let wanted = Wanted {
                status: slot.status.clone(),
                program: slot.entry.program().cloned(),
                is_built_in: source.is_some_and(|source| source.builtin.is_some()),
            };
            (key.clone(), wanted)
        };
        self.slots.iter_mut().map(refresh).collect()
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.slots.values().map(|slot| &slot.entry)
    }

    pub fn awaits_enforced(&self) -> bool {
        self.entries()
            .filter(|entry| entry.program().is_none())
            .any(|entry| entry.is_loading() && entry.spec.mode == Mode::Enforce)
    }

    pub fn not_loaded(&self) -> usize {
        self.entries()
            .filter(|entry| entry.failure().is_some())
            .count()
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.entries().filter_map(Entry::due).min()
    }
}
