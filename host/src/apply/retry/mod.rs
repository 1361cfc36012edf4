//! Decides when a failed write is tried again, and with which steps. One refused step never keeps the others from
//! landing, and retries stay within a budget however many writes fail.

mod causes;
mod isolation;
mod state;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

pub(super) use self::state::FailedWrite;
use self::{
    causes::{RefusalCause, RetryBudgets},
    isolation::{Exclusions, Steps},
    state::RetryState,
};
use super::Candidate;
use crate::model::{Activity, Cluster, Kind, ResourceId, Subject};

/// Once a quota has refused this many new resources of a kind, the rest wait their turn without being sent.
const REFUSALS_THAT_SHOW_A_SPENT_QUOTA: usize = 8;

#[derive(Default)]
pub(super) struct Retries {
    by_target: BTreeMap<ResourceId, RetryState>,
    budgets: RetryBudgets,
}

impl Retries {
    pub fn failed(
        &mut self,
        target: &ResourceId,
        lock: &ResourceId,
        failure: &FailedWrite,
        random: &mut fastrand::Rng,
    ) {
        self.by_target
            .entry(target.clone())
            .or_insert_with(|| RetryState::new(lock.clone()))
            .failed(failure, random);
    }

    pub fn landed(&mut self, target: &ResourceId, steps: &Steps, now: Timestamp) {
        if let Some(state) = self.by_target.get_mut(target) {
            state.landed(steps, &mut self.budgets, now);
        }
    }

    pub fn retry_now(&mut self) {
        self.by_target.values_mut().for_each(RetryState::retry_now);
    }

    /// Tells the next plan what has failed, and what to leave out.
    pub fn describe(&mut self, cluster: &Cluster, now: Timestamp, activity: &mut Activity) {
        for state in self.by_target.values_mut() {
            state.isolation.notice_new_versions(cluster);
            state.describe(now, activity);
        }
    }

    /// Drops those of a plan's changes that must not be sent now, and chooses the steps to try next. Returns the targets
    /// whose excluded steps have changed, which need a new plan.
    pub fn admit(
        &mut self,
        candidates: &mut Vec<Candidate>,
        is_busy: impl Fn(&ResourceId) -> bool,
        cluster: &Cluster,
        now: Timestamp,
    ) -> BTreeSet<ResourceId> {
        let mut held = self.hold_for_spent_quotas(candidates, cluster, now);
        let planned: BTreeMap<&ResourceId, &Steps> = candidates
            .iter()
            .filter(|candidate| self.by_target.contains_key(&candidate.change.target))
            .map(|candidate| (&candidate.change.target, &candidate.steps))
            .collect();
        let mut ready: Vec<_> = self
            .by_target
            .iter_mut()
            .filter(|(target, state)| {
                !held.contains(*target) && !state.is_pausing(now) && !is_busy(&state.lock)
            })
            .collect();
        ready.sort_by_cached_key(|(_, state)| state.isolation.rank(now));
        let none = Steps::new();
        for (target, state) in ready {
            let steps = planned.get(target).copied().unwrap_or(&none);
            if state.take_turn(steps, &mut self.budgets, now) == Exclusions::Changed {
                held.insert(target.clone());
            }
        }
        candidates.retain(|candidate| {
            let target = &candidate.change.target;
            let is_pausing = self
                .by_target
                .get(target)
                .is_some_and(|state| state.is_pausing(now));
            !is_pausing && !held.contains(target)
        });
        self.by_target.retain(|_, state| !state.is_over());
        let causes = self
            .by_target
            .values()
            .flat_map(|state| state.isolation.blamed());
        let codes: BTreeSet<&str> = causes.map(|(_, cause)| cause.code.as_str()).collect();
        self.budgets.retain(|code| codes.contains(code));
        held
    }

    /// Returns the new resources that are now taken to be refused.
    fn hold_for_spent_quotas(
        &mut self,
        candidates: &[Candidate],
        cluster: &Cluster,
        now: Timestamp,
    ) -> BTreeSet<ResourceId> {
        let mut quotas = BTreeMap::<Kind, (Arc<RefusalCause>, usize)>::new();
        for (target, state) in &self.by_target {
            if let Some((_, cause)) = state
                .isolation
                .blamed()
                .find(|(_, cause)| cause.is_spent_quota)
            {
                quotas
                    .entry(target.kind())
                    .or_insert_with(|| (cause.presumed(), 0))
                    .1 += 1;
            }
        }
        quotas.retain(|_, (_, refusals)| *refusals >= REFUSALS_THAT_SHOW_A_SPENT_QUOTA);
        let mut held = BTreeSet::new();
        for candidate in candidates
            .iter()
            .filter(|candidate| candidate.creates_resource())
        {
            let target = &candidate.change.target;
            let Some((cause, _)) = quotas.get(&target.kind()) else {
                continue;
            };
            if !self.by_target.contains_key(target) {
                let mut state = RetryState::new(candidate.lock.clone());
                state
                    .isolation
                    .presume_refused(&candidate.steps, cause, cluster, now);
                self.by_target.insert(target.clone(), state);
                held.insert(target.clone());
            }
        }
        held
    }

    /// The locks of resources that keep changing between a read and the write planned from it.
    pub fn conflicting_locks(&self) -> Vec<ResourceId> {
        let conflicting = self
            .by_target
            .values()
            .filter(|state| state.keeps_conflicting());
        conflicting.map(|state| state.lock.clone()).collect()
    }

    /// For each owner of a step that does not land: the write's target, and what to tell the owner.
    pub fn warnings(&self) -> impl Iterator<Item = (&Subject, &ResourceId, String)> {
        self.by_target.iter().flat_map(|(target, state)| {
            let warnings = state.warnings(target).into_iter();
            warnings.map(move |(subject, message)| (subject, target, message))
        })
    }

    pub fn retry_times(&self) -> impl Iterator<Item = Timestamp> {
        let states = self.by_target.values().flat_map(RetryState::retry_times);
        states.chain(self.budgets.retry_times())
    }

    pub fn has_failed(&self, target: &ResourceId) -> bool {
        self.by_target.contains_key(target)
    }

    pub fn is_empty(&self) -> bool {
        self.by_target.is_empty()
    }
}
