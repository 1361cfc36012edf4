//! The failed writes to one resource. A conflict or an outage pauses them all, and a refusal is isolated by step.

use jiff::Timestamp;

use super::{
    causes::{RefusalCause, RetryBudgets},
    isolation::{Exclusions, Isolation, Refused, Steps},
};
use crate::{
    azure::{ArmError, Class},
    backoff::Backoff,
    model::{Activity, Cluster, ResourceId, Subject, time::later},
};

const AFTER_CONFLICT: Backoff = Backoff::seconds(1, 30);
const AFTER_OUTAGE: Backoff = Backoff::seconds(1, 30);
/// A stale ETag is cured by the read that follows it.
const CONFLICTS_WITHOUT_PAUSE: u32 = 2;
const CONFLICTS_BEFORE_WARNING: u32 = 6;
const CONFLICTS_WORTH_GIVING_WAY: std::ops::RangeInclusive<u32> = 2..=10;
const OUTAGES_BEFORE_WARNING: u32 = 2;
/// A passing error that comes this often in a row may be caused by one step after all.
const REPEATS_BEFORE_ISOLATION: u32 = 3;

pub struct FailedWrite<'a> {
    pub error: &'a ArmError,
    pub steps: &'a Steps,
    /// The steps whose owner the error names.
    pub named: Steps,
    /// The write would have made a new top-level resource.
    pub creates_resource: bool,
    pub cluster: &'a Cluster,
    pub now: Timestamp,
}

pub(super) struct RetryState {
    pub lock: ResourceId,
    pub isolation: Isolation,
    streak: Streak,
}

/// The failures since the last write that landed.
#[derive(Default)]
struct Streak {
    conflicts: u32,
    outages: u32,
    paused_until: Option<Timestamp>,
    /// Azure's last answer, once it is clear that the write is not about to land.
    failing: Option<String>,
    /// The steps whose owners are told that answer, unless a step has a refusal of its own.
    affected: Steps,
}

impl RetryState {
    pub fn new(lock: ResourceId) -> Self {
        Self {
            lock,
            isolation: Isolation::default(),
            streak: Streak::default(),
        }
    }

    pub fn failed(&mut self, failure: &FailedWrite, random: &mut fastrand::Rng) {
        let FailedWrite {
            error,
            steps,
            named,
            ..
        } = failure;
        let is_repeated = |count: u32, steps: &Steps| {
            count >= REPEATS_BEFORE_ISOLATION
                || steps.iter().all(|step| self.isolation.is_suspect(step))
        };
        let may_be_one_step = error.accepted || error.status == 500 || !named.is_empty();
        // The identity may not write this resource at all. A policy's or a linked resource's 403 is about the body.
        let lacks_access = error.status == 401 || error.code == "AuthorizationFailed";
        match error.class {
            Class::Busy if !named.is_empty() && is_repeated(self.streak.conflicts, named) => {
                self.isolate(failure, random);
            }
            Class::Precondition | Class::Busy => self.count_conflict(failure, random),
            // The read that follows will most likely find it gone, and end the matter.
            Class::NotFound if self.streak.conflicts == 0 => self.count_conflict(failure, random),
            Class::Unavailable
                if may_be_one_step && !error.unsent && is_repeated(self.streak.outages, steps) =>
            {
                self.isolate(failure, random);
            }
            Class::Unavailable => self.count_outage(failure, random),
            Class::Forbidden if lacks_access && (steps.len() > 1 || error.status == 401) => {
                self.count_outage(failure, random)
            }
            Class::Forbidden | Class::Refused | Class::NotFound => self.isolate(failure, random),
        }
        let asked = error.retry_after.map(|pause| later(failure.now, pause));
        self.streak.paused_until = self.streak.paused_until.max(asked);
    }

    fn count_conflict(&mut self, failure: &FailedWrite, random: &mut fastrand::Rng) {
        let streak = &mut self.streak;
        streak.conflicts += 1;
        let free = if failure.error.class == Class::Busy {
            0
        } else {
            CONFLICTS_WITHOUT_PAUSE
        };
        if streak.conflicts > free {
            let pause = AFTER_CONFLICT.after(streak.conflicts - free, random);
            streak.paused_until = Some(later(failure.now, pause));
        }
        if streak.conflicts >= CONFLICTS_BEFORE_WARNING {
            self.report(failure);
        }
    }

    fn count_outage(&mut self, failure: &FailedWrite, random: &mut fastrand::Rng) {
        let streak = &mut self.streak;
        streak.outages += 1;
        streak.paused_until = Some(later(
            failure.now,
            AFTER_OUTAGE.after(streak.outages, random),
        ));
        if streak.outages >= OUTAGES_BEFORE_WARNING || failure.error.class == Class::Forbidden {
            self.report(failure);
        }
    }

    fn isolate(&mut self, failure: &FailedWrite, random: &mut fastrand::Rng) {
        self.streak.conflicts = self.streak.conflicts.min(1);
        let refused = Refused {
            steps: failure.steps,
            named: &failure.named,
            cause: RefusalCause::new(failure.error, failure.creates_resource),
            cluster: failure.cluster,
            now: failure.now,
        };
        self.isolation.refused(refused, random);
        if self.isolation.is_slow() || !self.isolation.is_searching() {
            self.report(failure);
        }
    }

    fn report(&mut self, failure: &FailedWrite) {
        self.streak.failing = Some(failure.error.to_string());
        let affected = failure.steps.iter().chain(self.isolation.waiting());
        self.streak.affected = affected.cloned().collect();
    }

    pub fn landed(&mut self, steps: &Steps, budgets: &mut RetryBudgets, now: Timestamp) {
        self.streak = Streak::default();
        self.isolation.landed(steps, budgets, now);
    }

    pub fn retry_now(&mut self) {
        self.streak.paused_until = None;
        self.isolation.retry_now();
    }

    /// See [`Isolation::take_turn`].
    pub fn take_turn(
        &mut self,
        planned: &Steps,
        budgets: &mut RetryBudgets,
        now: Timestamp,
    ) -> Exclusions {
        let exclusions = self.isolation.take_turn(planned, budgets, now);
        if exclusions == Exclusions::Changed || !planned.is_empty() || self.isolation.is_searching()
        {
            return exclusions;
        }
        // Nothing that failed is wanted any more, except for blamed steps, which have their own schedule.
        let failing = std::mem::take(&mut self.streak).failing;
        if self.isolation.is_empty() && failing.is_some() {
            return Exclusions::Changed;
        }
        self.streak.failing = failing;
        Exclusions::Unchanged
    }

    pub fn is_over(&self) -> bool {
        let Streak {
            conflicts,
            outages,
            failing,
            ..
        } = &self.streak;
        conflicts + outages == 0 && failing.is_none() && self.isolation.is_empty()
    }

    pub fn is_pausing(&self, now: Timestamp) -> bool {
        self.streak.paused_until > Some(now)
    }

    /// Whether the resource keeps changing between a read and the write planned from it.
    pub fn keeps_conflicting(&self) -> bool {
        CONFLICTS_WORTH_GIVING_WAY.contains(&self.streak.conflicts)
    }

    pub fn retry_times(&self) -> impl Iterator<Item = Timestamp> {
        self.isolation.retry_times().chain(self.streak.paused_until)
    }

    pub fn describe(&self, now: Timestamp, activity: &mut Activity) {
        for (step, until) in self.isolation.exclusions(now) {
            let exclusions = activity.exclusions.entry(self.lock.clone()).or_default();
            exclusions.insert(step.clone(), until);
        }
        for (step, cause) in self.isolation.blamed() {
            let refusals = activity.refusals.entry(self.lock.clone()).or_default();
            refusals.insert(step.clone(), cause.answer.clone());
        }
        if let Some(answer) = &self.streak.failing {
            activity.failing.insert(self.lock.clone(), answer.clone());
        }
    }

    /// What to tell the owners of the steps that do not land.
    pub fn warnings(&self, target: &ResourceId) -> Vec<(&Subject, String)> {
        let mut warnings = Vec::new();
        for (step, cause) in self.isolation.blamed() {
            if let Some(owner) = &step.owner {
                warnings.push((owner, cause.warning(target)));
            }
        }
        let Some(answer) = &self.streak.failing else {
            return warnings;
        };
        for step in &self.streak.affected {
            if let Some(owner) = &step.owner
                && !self.isolation.is_blamed(step)
            {
                let what = target.describe();
                warnings.push((
                    owner,
                    format!("Cannot write {what}, and trying again. {answer}"),
                ));
            }
        }
        warnings
    }
}
