//! All entries, and the chain that they make. No I/O.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::{AbortHandle, AbortRegistration};
use jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::Instant;

use super::{
    assessment::Assessment,
    entry::Entry,
    load::{Attempt, Ended, unloaded},
    reporter::{Statuses, Wanted},
    status::describe,
};
use crate::{
    cluster::pool_policy::{Listing, PoolPolicy, PoolPolicyStatus},
    policy::{Chain, ChainEntry, Mode, Report},
    telemetry::metrics,
};

/// An object's name and UID.
type Key = (String, String);
/// The chain entries that run before a policy, and those that run after it.
type Neighbours = (Vec<ChainEntry>, Vec<ChainEntry>);

struct Slot {
    entry: Entry,
    status: PoolPolicyStatus,
    /// The status that the object had when it was first listed.
    found: Arc<PoolPolicyStatus>,
    /// The field manager that last wrote to the spec.
    manager: Option<String>,
    attempt: Option<Running>,
}

/// Dropping it cancels the attempt.
struct Running(AbortHandle);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A [`Listing`] without its objects.
#[derive(PartialEq)]
enum Objects {
    Unknown,
    Unreadable(String),
    Forbidden,
    Listed,
}

pub(super) struct PolicySet {
    from_flags: Chain,
    slots: BTreeMap<Key, Slot>,
    objects: Objects,
    /// `None` once it is out of date.
    chain: Option<Arc<Chain>>,
}

impl PolicySet {
    pub fn new(from_flags: Chain) -> Self {
        Self {
            from_flags,
            slots: BTreeMap::new(),
            objects: Objects::Unknown,
            chain: None,
        }
    }

    pub fn take_listing(&mut self, listing: &Listing) {
        let (objects, changed) = match listing {
            Listing::Unknown => return,
            Listing::Unreadable(cause) => (Objects::Unreadable(cause.clone()), false),
            Listing::Forbidden => (Objects::Forbidden, false),
            Listing::Known(policies) => (Objects::Listed, self.take_policies(policies)),
        };
        if changed || objects != self.objects {
            self.chain = None;
        }
        self.objects = objects;
    }

    fn take_policies(&mut self, policies: &[PoolPolicy]) -> bool {
        let (mut gone, mut changed) = (std::mem::take(&mut self.slots), false);
        for policy in policies {
            let key = (policy.name_any(), policy.uid().unwrap_or_default());
            let generation = policy.metadata.generation.unwrap_or_default();
            let mut slot = gone.remove(&key).unwrap_or_else(|| Slot {
                entry: Entry::new(policy, self.objects != Objects::Listed),
                found: policy.status.clone().unwrap_or_default().into(),
                manager: None,
                status: policy.status.clone().unwrap_or_default(),
                attempt: None,
            });
            if slot.entry.generation != generation {
                slot.attempt = None;
                changed |= slot.entry.respecify(generation, policy.spec.clone());
            }
            slot.manager = last_manager(policy);
            self.slots.insert(key, slot);
        }
        changed || gone.values().any(|slot| slot.entry.active.is_some())
    }

    /// The active chain entries in the order in which they run.
    fn active(&self) -> Vec<(&Key, &ChainEntry)> {
        let mut chain_entries = Vec::new();
        for (key, slot) in &self.slots {
            chain_entries.extend(
                slot.entry
                    .active
                    .as_ref()
                    .map(|active| (key, &active.chain_entry)),
            );
        }
        chain_entries.sort_by_key(|(_, chain_entry)| chain_entry.rank());
        chain_entries
    }

    /// The chain, if there is one and it has not been given out before.
    pub fn changed_chain(&mut self) -> Option<Arc<Chain>> {
        if self.chain.is_some() || self.objects == Objects::Unknown {
            return None;
        }
        let unreadable = match &self.objects {
            Objects::Unreadable(cause) => Some(cause.clone()),
            _ => None,
        };
        let unreadable = unreadable.map(|cause| ChainEntry {
            name: "poolpolicies".into(),
            program: Err(cause),
            settings: Default::default(),
            mode: Mode::Enforce,
            allow: Default::default(),
            scope: Default::default(),
            order: Some(i32::MAX),
            replaces: None,
        });
        let own = self
            .active()
            .into_iter()
            .map(|(_, chain_entry)| chain_entry);
        let chain_entries = self
            .from_flags
            .entries()
            .iter()
            .chain(own)
            .cloned()
            .chain(unreadable)
            .collect();
        Some(
            self.chain
                .insert(Arc::new(Chain::new(chain_entries)))
                .clone(),
        )
    }

    pub fn begin_due(&mut self) -> Vec<(Key, Attempt, Neighbours, AbortRegistration)> {
        let now = Instant::now();
        let due = self
            .slots
            .iter()
            .filter(|(_, slot)| slot.entry.due().is_some_and(|due| due <= now));
        let due: Vec<_> = due
            .map(|(key, slot)| (key.clone(), self.neighbours(key, &slot.entry)))
            .collect();
        let begin = |(key, neighbours)| {
            let (slot, (handle, registration)) =
                (self.slots.get_mut(&key)?, AbortHandle::new_pair());
            slot.attempt = Some(Running(handle));
            Some((key, slot.entry.begin(), neighbours, registration))
        };
        due.into_iter().filter_map(begin).collect()
    }

    fn neighbours(&self, key: &Key, entry: &Entry) -> Neighbours {
        let candidate = unloaded(&key.0, &entry.spec, String::new());
        let (mut before, mut after) = (self.from_flags.entries().to_vec(), Vec::new());
        for (_, chain_entry) in self.active().into_iter().filter(|(other, _)| *other != key) {
            match chain_entry.rank() < candidate.rank() {
                true => before.push(chain_entry.clone()),
                false => after.push(chain_entry.clone()),
            }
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

    /// Takes in how the engine's own run went, which decides what is frozen.
    pub fn take_run(&mut self, chain: &Arc<Chain>, reports: &[Report]) {
        let frozen = reports.iter().filter(|report| report.error.is_some());
        metrics().set_frozen_by(frozen.map(|report| &*report.name));
        self.with_reports(chain, reports, |entry, report| {
            entry.run_error.clone_from(&report.error);
        });
    }

    pub fn take_assessment(&mut self, assessment: &Assessment) {
        self.with_reports(&assessment.chain, &assessment.reports, |entry, report| {
            entry.take_assessment(report.clone(), assessment.outstanding.as_deref());
        });
    }

    /// Pairs each active entry with its report, unless the reports are about an earlier chain.
    fn with_reports(
        &mut self,
        chain: &Arc<Chain>,
        reports: &[Report],
        take: impl Fn(&mut Entry, &Report),
    ) {
        if !(self.chain.as_ref()).is_some_and(|current| Arc::ptr_eq(current, chain)) {
            return;
        }
        let keys = Vec::from_iter(self.active().into_iter().map(|(key, _)| key.clone()));
        for (key, report) in keys.iter().zip(&reports[self.from_flags.entries().len()..]) {
            if let Some(slot) = self.slots.get_mut(key) {
                take(&mut slot.entry, report);
            }
        }
    }

    pub fn statuses(&mut self) -> Statuses {
        let now = Timestamp::now();
        let own = self
            .active()
            .into_iter()
            .map(|(_, chain_entry)| chain_entry);
        let chain_entries = self.from_flags.entries().iter().chain(own);
        let enforced = chain_entries.filter(|chain_entry| chain_entry.is_enforced());
        let enforced = Vec::from_iter(enforced.map(|chain_entry| chain_entry.name.clone()));
        let refresh = |(key, slot): (&Key, &mut Slot)| {
            slot.status = describe(&slot.entry, &enforced, &slot.status, now);
            let source = slot.entry.active.as_ref().map(|active| &active.source);
            let wanted = Wanted {
                status: slot.status.clone(),
                found: slot.found.clone(),
                manager: slot.manager.clone(),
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
        let failing = self.entries().filter(|entry| entry.failure().is_some());
        failing.count() + usize::from(self.objects == Objects::Forbidden)
    }

    /// Whether some policy in use has yet to be applied.
    pub fn awaits_azure(&self) -> bool {
        self.entries()
            .any(|entry| entry.version_in_use().is_some() && !entry.is_applied())
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.entries().filter_map(Entry::due).min()
    }
}

fn last_manager(policy: &PoolPolicy) -> Option<String> {
    let of_spec = policy.managed_fields().iter().filter(|entry| {
        (entry.fields_v1.as_ref()).is_some_and(|fields| fields.0.get("f:spec").is_some())
    });
    of_spec.max_by_key(|entry| &entry.time)?.manager.clone()
}
