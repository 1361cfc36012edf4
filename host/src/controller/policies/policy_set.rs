//! The state of every `PoolPolicy`, and the chain that they make. No I/O.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::{AbortHandle, AbortRegistration};
use jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::Instant;

use super::{
    assessment::Assessment,
    load::{Attempt, EndedAttempt, unloaded},
    policy_state::{ChainUpdate, PolicyState},
    reporter::{Statuses, WantedStatus},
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

struct TrackedPolicy {
    state: PolicyState,
    status: PoolPolicyStatus,
    /// The status that the object had when it was first listed.
    found: Arc<PoolPolicyStatus>,
    /// The field manager that last wrote to the spec.
    manager: Option<String>,
    attempt: Option<AbortOnDrop>,
}

/// A look at a policy's source that is to be made now.
pub(super) struct DueAttempt {
    pub key: Key,
    pub attempt: Attempt,
    pub neighbours: Neighbours,
    pub registration: AbortRegistration,
}

struct AbortOnDrop(AbortHandle);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A [`Listing`] without its objects.
#[derive(PartialEq)]
enum ListingState {
    Unknown,
    Unreadable(String),
    Forbidden,
    Listed,
}

pub(super) struct PolicySet {
    from_flags: Chain,
    tracked: BTreeMap<Key, TrackedPolicy>,
    listing: ListingState,
    /// `None` once it is out of date.
    chain: Option<Arc<Chain>>,
}

impl PolicySet {
    pub fn new(from_flags: Chain) -> Self {
        Self {
            from_flags,
            tracked: BTreeMap::new(),
            listing: ListingState::Unknown,
            chain: None,
        }
    }

    pub fn take_listing(&mut self, listing: &Listing) {
        let state = match listing {
            Listing::Unknown => return,
            Listing::Unreadable(cause) => ListingState::Unreadable(cause.clone()),
            Listing::Forbidden => ListingState::Forbidden,
            Listing::Known(policies) => {
                self.take_policies(policies);
                ListingState::Listed
            }
        };
        if state != self.listing {
            self.chain = None;
        }
        self.listing = state;
    }

    fn take_policies(&mut self, policies: &[PoolPolicy]) {
        let mut gone = std::mem::take(&mut self.tracked);
        for policy in policies {
            let key = (policy.name_any(), policy.uid().unwrap_or_default());
            let generation = policy.metadata.generation.unwrap_or_default();
            let mut tracked = gone.remove(&key).unwrap_or_else(|| TrackedPolicy {
                state: PolicyState::new(policy, self.listing != ListingState::Listed),
                found: policy.status.clone().unwrap_or_default().into(),
                manager: None,
                status: policy.status.clone().unwrap_or_default(),
                attempt: None,
            });
            if tracked.state.generation != generation {
                tracked.attempt = None;
                if tracked.state.set_spec(generation, policy.spec.clone()) == ChainUpdate::Needed {
                    self.chain = None;
                }
            }
            tracked.manager = last_manager(policy);
            self.tracked.insert(key, tracked);
        }
        if gone.values().any(|tracked| tracked.state.active.is_some()) {
            self.chain = None;
        }
    }

    /// The active chain entries in the order in which they run.
    fn active(&self) -> Vec<(&Key, &ChainEntry)> {
        let mut chain_entries = Vec::new();
        for (key, tracked) in &self.tracked {
            if let Some(active) = &tracked.state.active {
                chain_entries.push((key, &active.chain_entry));
            }
        }
        chain_entries.sort_by_key(|(_, chain_entry)| chain_entry.rank());
        chain_entries
    }

    /// The chain, if there is one and it has not been given out before.
    pub fn changed_chain(&mut self) -> Option<Arc<Chain>> {
        if self.chain.is_some() || self.listing == ListingState::Unknown {
            return None;
        }
        let mut entries = self.from_flags.entries().to_vec();
        for (_, entry) in self.active() {
            entries.push(entry.clone());
        }
        // Policies that cannot be listed may govern anything, so an entry that is not loaded freezes everything.
        if let ListingState::Unreadable(cause) = &self.listing {
            entries.push(ChainEntry {
                name: "poolpolicies".into(),
                program: Err(cause.clone()),
                settings: Default::default(),
                mode: Mode::Enforce,
                allow: Default::default(),
                scope: Default::default(),
                order: Some(i32::MAX),
                replaces: None,
            });
        }
        let chain = Arc::new(Chain::new(entries));
        self.chain = Some(chain.clone());
        Some(chain)
    }

    pub fn begin_due(&mut self) -> Vec<DueAttempt> {
        let now = Instant::now();
        let mut due = Vec::new();
        for (key, tracked) in &self.tracked {
            if tracked.state.due().is_some_and(|due| due <= now) {
                due.push((key.clone(), self.neighbours(key, &tracked.state)));
            }
        }
        let mut attempts = Vec::new();
        for (key, neighbours) in due {
            if let Some(tracked) = self.tracked.get_mut(&key) {
                let (handle, registration) = AbortHandle::new_pair();
                tracked.attempt = Some(AbortOnDrop(handle));
                attempts.push(DueAttempt {
                    key,
                    attempt: tracked.state.begin(),
                    neighbours,
                    registration,
                });
            }
        }
        attempts
    }

    fn neighbours(&self, key: &Key, state: &PolicyState) -> Neighbours {
        let candidate = unloaded(&key.0, &state.spec, String::new());
        let (mut before, mut after) = (self.from_flags.entries().to_vec(), Vec::new());
        for (_, chain_entry) in self.active().into_iter().filter(|(other, _)| *other != key) {
            match chain_entry.rank() < candidate.rank() {
                true => before.push(chain_entry.clone()),
                false => after.push(chain_entry.clone()),
            }
        }
        (before, after)
    }

    pub fn finish(&mut self, key: &Key, ended: EndedAttempt) {
        if let Some(tracked) = self.tracked.get_mut(key)
            && tracked.state.finish(ended) == ChainUpdate::Needed
        {
            self.chain = None;
        }
    }

    /// Takes in how the engine's own run went, which decides what is frozen.
    pub fn take_run(&mut self, chain: &Arc<Chain>, reports: &[Report]) {
        let frozen = reports.iter().filter(|report| report.error.is_some());
        metrics().set_frozen_by(frozen.map(|report| &*report.name));
        self.with_reports(chain, reports, |state, report| {
            state.run_error.clone_from(&report.error);
        });
    }

    pub fn take_assessment(&mut self, assessment: &Assessment) {
        self.with_reports(&assessment.chain, &assessment.reports, |state, report| {
            state.take_assessment(report.clone(), assessment.outstanding.as_deref());
        });
    }

    /// Pairs each active entry with its report, unless the reports are about an earlier chain.
    fn with_reports(
        &mut self,
        chain: &Arc<Chain>,
        reports: &[Report],
        take: impl Fn(&mut PolicyState, &Report),
    ) {
        if !(self.chain.as_ref()).is_some_and(|current| Arc::ptr_eq(current, chain)) {
            return;
        }
        let keys = Vec::from_iter(self.active().into_iter().map(|(key, _)| key.clone()));
        for (key, report) in keys.iter().zip(&reports[self.from_flags.entries().len()..]) {
            if let Some(tracked) = self.tracked.get_mut(key) {
                take(&mut tracked.state, report);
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
        let refresh = |(key, tracked): (&Key, &mut TrackedPolicy)| {
            tracked.status = describe(&tracked.state, &enforced, &tracked.status, now);
            let source = tracked.state.active.as_ref().map(|active| &active.source);
            let wanted = WantedStatus {
                status: tracked.status.clone(),
                found: tracked.found.clone(),
                manager: tracked.manager.clone(),
                program: tracked.state.program().cloned(),
                is_built_in: source.is_some_and(|source| source.builtin.is_some()),
            };
            (key.clone(), wanted)
        };
        self.tracked.iter_mut().map(refresh).collect()
    }

    fn states(&self) -> impl Iterator<Item = &PolicyState> {
        self.tracked.values().map(|tracked| &tracked.state)
    }

    pub fn awaits_enforced(&self) -> bool {
        self.states()
            .filter(|state| state.program().is_none())
            .any(|state| state.is_loading() && state.spec.mode == Mode::Enforce)
    }

    pub fn not_loaded(&self) -> usize {
        let failing = self.states().filter(|state| state.failure().is_some());
        failing.count() + usize::from(self.listing == ListingState::Forbidden)
    }

    /// Whether some policy in use has yet to be applied.
    pub fn awaits_azure(&self) -> bool {
        self.states()
            .any(|state| state.version_in_use().is_some() && !state.is_applied())
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.states().filter_map(PolicyState::due).min()
    }
}

fn last_manager(policy: &PoolPolicy) -> Option<String> {
    let of_spec = policy.managed_fields().iter().filter(|entry| {
        (entry.fields_v1.as_ref()).is_some_and(|fields| fields.0.get("f:spec").is_some())
    });
    of_spec.max_by_key(|entry| &entry.time)?.manager.clone()
}
