//! The failed writes to one resource: when to try again, and without whom.
//!
//! When Azure refuses a write that serves several Services or nodes, half of them sit out the next one, and so on until
//! one is refused alone. That one is left out and retried on its own schedule, and the rest land.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::Version;
use crate::{
    azure::{ArmError, Class, inventory::Backoff},
    model::{Activity, Cluster, ResourceId, StepKey, Subject, time::later},
};

const CONFLICT: Backoff = Backoff::seconds(1, 30);
const OUTAGE: Backoff = Backoff::seconds(1, 60);
const REFUSAL: Backoff = Backoff::seconds(5, 300);
const FRUITLESS_SEARCH: Backoff = Backoff::seconds(1, 30);
/// A stale ETag is cured by the read that follows it.
const CONFLICTS_WITHOUT_PAUSE: u32 = 2;
const CONFLICTS_BEFORE_WARNING: u32 = 6;
const CONFLICTS_WORTH_GIVING_WAY: std::ops::RangeInclusive<u32> = 2..=10;
const OUTAGES_BEFORE_WARNING: u32 = 2;
/// A passing error that comes this often in a row may be caused by one part of the write after all.
const REPEATS_BEFORE_SEARCH: u32 = 3;

pub(super) struct Failure<'a> {
    pub error: &'a ArmError,
    pub subjects: &'a BTreeSet<StepKey>,
    /// The one of them that the error names.
    pub named: Option<StepKey>,
    pub cluster: &'a Cluster,
    pub now: Timestamp,
}

/// The counts are of failures since the last write that landed.
pub(super) struct Trouble {
    pub lock: ResourceId,
    conflicts: u32,
    outages: u32,
    refusals: u32,
    /// How many refusals it may take to find two culprits.
    search_budget: u32,
    paused_until: Option<Timestamp>,
    /// Azure's last answer, once it is clear that the write is not about to land.
    failing: Option<String>,
    /// Who is told of that, unless they have a refusal of their own.
    affected: BTreeSet<StepKey>,
    deferred: Vec<StepKey>,
    /// How many of the last of those were in the last write to be refused.
    suspects: usize,
    refused: BTreeMap<StepKey, Refusal>,
}

struct Refusal {
    times: u32,
    retry_at: Timestamp,
    answer: String,
    version: Option<Version>,
}

impl Trouble {
    pub fn new(lock: ResourceId) -> Self {
        Self {
            lock,
            conflicts: 0,
            outages: 0,
            refusals: 0,
            search_budget: 0,
            paused_until: None,
            failing: None,
            affected: BTreeSet::new(),
            deferred: Vec::new(),
            suspects: 0,
            refused: BTreeMap::new(),
        }
    }

    pub fn failed(&mut self, failure: &Failure, random: &mut fastrand::Rng) {
        let error = failure.error;
        let may_be_one_part = error.accepted || error.status == 500 || failure.named.is_some();
        let is_repeat_offender = |named: &StepKey| {
            self.conflicts >= REPEATS_BEFORE_SEARCH || self.refused.contains_key(named)
        };
        match error.class {
            Class::Busy if failure.named.as_ref().is_some_and(is_repeat_offender) => {
                self.refusal(failure, random);
            }
            Class::Precondition | Class::Busy => self.conflict(failure, random),
            // The read that follows will most likely find it gone, and end the matter.
            Class::NotFound if self.conflicts == 0 => self.conflict(failure, random),
            Class::Unavailable if self.outages >= REPEATS_BEFORE_SEARCH && may_be_one_part => {
                self.refusal(failure, random);
            }
            Class::Forbidden if error.code.starts_with("Linked") => self.refusal(failure, random),
            Class::Unavailable | Class::Forbidden => self.outage(failure, random),
            Class::Refused | Class::NotFound => self.refusal(failure, random),
        }
        if let Some(pause) = error.retry_after {
            self.paused_until = self.paused_until.max(Some(later(failure.now, pause)));
        }
    }

    fn conflict(&mut self, failure: &Failure, random: &mut fastrand::Rng) {
        self.conflicts += 1;
        let free = if failure.error.class == Class::Busy {
            0
        } else {
            CONFLICTS_WITHOUT_PAUSE
        };
        if self.conflicts > free {
            self.paused_until = Some(later(
                failure.now,
                CONFLICT.after(self.conflicts - free, random),
            ));
        }
        if self.conflicts >= CONFLICTS_BEFORE_WARNING {
            self.report(failure);
        }
    }

    fn outage(&mut self, failure: &Failure, random: &mut fastrand::Rng) {
        self.outages += 1;
        self.paused_until = Some(later(failure.now, OUTAGE.after(self.outages, random)));
        if self.outages >= OUTAGES_BEFORE_WARNING || failure.error.class == Class::Forbidden {
            self.report(failure);
        }
    }

    fn refusal(&mut self, failure: &Failure, random: &mut fastrand::Rng) {
        let Failure { subjects, now, .. } = *failure;
        self.conflicts = self.conflicts.min(1);
        self.search_budget = self
            .search_budget
            .max(3 + 2 * (subjects.len() + self.deferred.len()).max(1).ilog2());
        let alone = subjects.first().filter(|_| subjects.len() == 1);
        let is_expected = failure.named.is_some()
            || alone.is_some_and(|subject| self.refused.contains_key(subject));
        match failure.named.as_ref().or(alone) {
            Some(culprit) => self.blame(culprit, failure, random),
            None if subjects.is_empty() => {
                self.refusals += 1;
                self.paused_until = Some(later(now, OUTAGE.after(self.refusals + 2, random)));
                return self.report(failure);
            }
            None => self.defer_some(subjects, random),
        }
        if !is_expected {
            self.refusals += 1;
            // Every half fails, so the fault probably lies with the resource. The search goes on, but slowly.
            if self.refusals > self.search_budget {
                self.paused_until = Some(later(
                    now,
                    FRUITLESS_SEARCH.after(self.refusals - self.search_budget, random),
                ));
                self.report(failure);
            }
        }
    }

    fn blame(&mut self, culprit: &StepKey, failure: &Failure, random: &mut fastrand::Rng) {
        let times = self
            .refused
            .get(culprit)
            .map_or(1, |refusal| refusal.times + 1);
        let refusal = Refusal {
            times,
            retry_at: later(failure.now, REFUSAL.after(times, random)),
            answer: failure.error.to_string(),
            version: Version::of_step(culprit, failure.cluster),
        };
        if failure.subjects.len() == 1 && self.deferred.is_empty() {
            self.failing = Some(refusal.answer.clone());
        }
        self.refused.insert(culprit.clone(), refusal);
        self.deferred.clear();
    }

    fn defer_some(&mut self, subjects: &BTreeSet<StepKey>, random: &mut fastrand::Rng) {
        let mut suspects: Vec<StepKey> = subjects
            .iter()
            .filter(|subject| self.refused.contains_key(subject))
            .cloned()
            .collect();
        if suspects.is_empty() || suspects.len() == subjects.len() {
            // At random, in case some cannot be written without each other.
            suspects = subjects.iter().cloned().collect();
            random.shuffle(&mut suspects);
            suspects.truncate(subjects.len() / 2);
        }
        self.deferred.retain(|subject| !suspects.contains(subject));
        self.suspects = suspects.len();
        self.deferred.extend(suspects);
    }

    fn report(&mut self, failure: &Failure) {
        self.failing = Some(failure.error.to_string());
        self.affected = failure
            .subjects
            .iter()
            .chain(&self.deferred)
            .cloned()
            .collect();
    }

    pub fn landed(&mut self, subjects: &BTreeSet<StepKey>) {
        if self.refusals > self.search_budget {
            // They may have been blamed for a fault of the resource, which has now passed.
            self.retry_now();
            self.suspects = 0;
        }
        self.refused
            .retain(|subject, _| !subjects.contains(subject));
        // The culprit is among the suspects, so half of them go next. With none left, the fault has passed.
        let released = if self.suspects == 0 {
            self.deferred.len()
        } else {
            self.suspects.div_ceil(2)
        };
        self.deferred
            .truncate(self.deferred.len().saturating_sub(released));
        let suspects = self.suspects / 2;
        let (deferred, refused) = (
            std::mem::take(&mut self.deferred),
            std::mem::take(&mut self.refused),
        );
        *self = Self {
            deferred,
            suspects,
            refused,
            ..Self::new(self.lock.clone())
        };
    }

    pub fn retry_now(&mut self) {
        self.paused_until = None;
        self.refused
            .values_mut()
            .for_each(|refusal| refusal.retry_at = Timestamp::MIN);
    }

    /// A user who edits or deletes the object need not wait out the pause.
    pub fn notice_new_versions(&mut self, cluster: &Cluster) {
        for (subject, refusal) in &mut self.refused {
            let version = Version::of_step(subject, cluster);
            if version != refusal.version {
                (refusal.version, refusal.times, refusal.retry_at) = (version, 0, Timestamp::MIN);
            }
        }
    }

    /// Drops what a plan no longer asks for although it could. `planned` are the subjects of its change to the
    /// resource, if it has one. Returns whether anything was dropped.
    pub fn forget_unplanned(
        &mut self,
        planned: Option<&BTreeSet<StepKey>>,
        now: Timestamp,
    ) -> bool {
        if self.is_pausing(now) {
            return false;
        }
        let before = (
            self.refused.len(),
            self.deferred.len(),
            self.failing.is_some(),
        );
        self.refused.retain(|subject, refusal| {
            refusal.retry_at > now
                || self.deferred.contains(subject)
                || planned.is_some_and(|planned| planned.contains(subject))
        });
        let sits_out = |subject| self.deferred.contains(subject) || self.is_refused(subject, now);
        if planned.is_none_or(|planned| !planned.is_empty() && planned.iter().all(sits_out)) {
            if self.deferred.is_empty() && self.refused.is_empty() {
                *self = Self::new(self.lock.clone());
            }
            self.deferred.clear();
            self.affected.clear();
        }
        before
            != (
                self.refused.len(),
                self.deferred.len(),
                self.failing.is_some(),
            )
    }

    fn is_refused(&self, subject: &StepKey, now: Timestamp) -> bool {
        self.refused
            .get(subject)
            .is_some_and(|refusal| refusal.retry_at > now)
    }

    pub fn is_over(&self) -> bool {
        self.conflicts + self.outages + self.refusals == 0
            && self.deferred.is_empty()
            && self.refused.is_empty()
    }

    pub fn is_pausing(&self, now: Timestamp) -> bool {
        self.paused_until.is_some_and(|until| until > now)
    }

    /// Whether the resource keeps changing between a read and the write planned from it.
    pub fn is_outrun(&self) -> bool {
        CONFLICTS_WORTH_GIVING_WAY.contains(&self.conflicts)
    }

    pub fn retry_times(&self) -> impl Iterator<Item = Timestamp> {
        self.refused
            .values()
            .map(|refusal| refusal.retry_at)
            .chain(self.paused_until)
    }

    pub fn describe(&self, now: Timestamp, activity: &mut Activity) {
        let deferred = self
            .deferred
            .iter()
            .map(|step| (step, self.paused_until.unwrap_or(now)));
        let refused = self
            .refused
            .iter()
            .map(|(step, refusal)| (step, refusal.retry_at));
        for (step, until) in deferred.chain(refused.filter(|(_, until)| *until > now)) {
            activity
                .exclusions
                .entry(self.lock.clone())
                .or_default()
                .insert(step.clone(), until);
        }
        for (step, refusal) in &self.refused {
            activity
                .refusals
                .entry(self.lock.clone())
                .or_default()
                .insert(step.clone(), refusal.answer.as_str().into());
        }
        if let Some(answer) = &self.failing {
            activity.failing.insert(self.lock.clone(), answer.clone());
        }
    }

    pub fn complaints(&self, target: &ResourceId) -> impl Iterator<Item = (&Subject, String)> {
        let refused = self
            .refused
            .iter()
            .map(move |(subject, Refusal { answer, .. })| {
                (
                    subject,
                    format!(
                        "Azure refused the change to {}, which will be tried again. {answer}",
                        target.describe()
                    ),
                )
            });
        let affected = self
            .affected
            .iter()
            .filter(|subject| !self.refused.contains_key(subject));
        refused
            .chain(affected.filter_map(move |subject| {
                Some((
                    subject,
                    format!(
                        "Cannot write {}, and trying again. {}",
                        target.describe(),
                        self.failing.as_ref()?
                    ),
                ))
            }))
            .filter_map(|(step, message)| Some((step.owner.as_ref()?, message)))
    }
}

#[cfg(test)]
mod tests;
