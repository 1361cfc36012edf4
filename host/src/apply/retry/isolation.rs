//! Keeps the steps that Azure may refuse apart from the healthy steps of one resource.
//!
//! The steps of a refused write are split into two groups of suspects. Each group gets a trial, which is a write of
//! its own, and is split again if that is refused too. Only a step that is refused alone is blamed. Plans leave out
//! suspects and blamed steps except for their trial, so they never spoil a healthy write.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::causes::{RefusalCause, RetryBudgets};
use crate::{
    apply::OwnerVersion,
    backoff::Backoff,
    model::{Cluster, Intent, StepKey, time::later},
};

const AFTER_REFUSAL: Backoff = Backoff::seconds(5, 300);
const AFTER_REFUSED_TIGHTENING: Backoff = Backoff::seconds(5, 60);
/// After this many refusals with no trial landing, the fault probably lies with the resource, and the search slows.
const REFUSALS_AT_FULL_SPEED: u32 = 32;
const IN_A_SLOW_SEARCH: Backoff = Backoff::seconds(2, 2);
/// How many healthy writes may go before a trial that is ready. Most suspects are innocent.
const WRITES_BEFORE_SUSPECTS: u32 = 1;
const WRITES_BEFORE_A_RETRY: u32 = 8;

pub(super) type Steps = BTreeSet<StepKey>;

/// Whether the steps that plans must leave out are still those that the last plan was told. If not, its change is not sent.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Exclusions {
    Changed,
    Unchanged,
}

#[derive(Default)]
pub(super) struct Isolation {
    suspects: Vec<Group>,
    /// The steps that were refused alone and have not landed since.
    blamed: BTreeMap<StepKey, Blame>,
    trial: Option<Trial>,
    /// The healthy writes that have landed while a trial was ready.
    passed_over: u32,
    /// The refused writes of this search since a trial last landed.
    refusals: u32,
    paused_until: Option<Timestamp>,
}

struct Group {
    steps: Steps,
    /// How many refused writes they have been in. The least suspect go first.
    refusals: u32,
}

struct Trial {
    group: Group,
    /// Healthy steps that wait for the trial to end.
    postponed: Steps,
    /// Set if this is the scheduled retry of a blamed step, which draws on that cause's budget.
    cause: Option<Arc<RefusalCause>>,
}

struct Blame {
    cause: Arc<RefusalCause>,
    times: u32,
    retry_at: Timestamp,
    version: Option<OwnerVersion>,
}

/// A write that Azure refused.
pub(super) struct Refused<'a> {
    pub steps: &'a Steps,
    /// The steps whose owner the error names.
    pub named: &'a Steps,
    pub cause: Arc<RefusalCause>,
    pub cluster: &'a Cluster,
    pub now: Timestamp,
}

fn tightens(steps: &Steps) -> bool {
    steps.iter().any(|step| step.intent == Intent::Tighten)
}

impl Isolation {
    pub fn refused(&mut self, refused: Refused, random: &mut fastrand::Rng) {
        let Refused {
            steps,
            named,
            cause,
            cluster,
            now,
        } = refused;
        let trial = self.trial.take();
        let refusals = trial.as_ref().map_or(0, |trial| trial.group.refusals) + 1;
        if let Some(step) = steps.first().filter(|_| steps.len() == 1) {
            let times = self.blamed.get(step).map_or(0, |blame| blame.times) + 1;
            let backoff = if tightens(steps) {
                AFTER_REFUSED_TIGHTENING
            } else {
                AFTER_REFUSAL
            };
            let retry_at = later(now, backoff.after(times, random));
            let version = OwnerVersion::of_step(step, cluster);
            self.blamed.insert(
                step.clone(),
                Blame {
                    cause,
                    times,
                    retry_at,
                    version,
                },
            );
        } else {
            let groups = self.split(steps, named, random);
            self.suspects
                .extend(groups.map(|steps| Group { steps, refusals }));
        }
        self.refusals = if self.suspects.is_empty() {
            0
        } else {
            self.refusals + 1
        };
        if self.is_slow() {
            self.paused_until = Some(later(now, IN_A_SLOW_SEARCH.after(1, random)));
        }
    }

    /// Splits the steps into those that are likelier to land, and the rest. Neither group is empty.
    fn split(&self, steps: &Steps, named: &Steps, random: &mut fastrand::Rng) -> [Steps; 2] {
        let tests: [&dyn Fn(&StepKey) -> bool; 3] = [
            &|step| !named.contains(step),
            &|step| !self.blamed.contains_key(step),
            &|step| step.intent == Intent::Tighten,
        ];
        for goes_first in tests {
            let (first, second): (Steps, Steps) =
                steps.iter().cloned().partition(|step| goes_first(step));
            if !first.is_empty() && !second.is_empty() {
                return [first, second];
            }
        }
        // The split is random, so steps that Azure accepts only together end up in one group sooner or later.
        let mut first: Vec<StepKey> = steps.iter().cloned().collect();
        random.shuffle(&mut first);
        let second = first.split_off(first.len() / 2);
        [first, second].map(Steps::from_iter)
    }

    /// Blames steps that were never sent, for a cause that would refuse them as it has many others.
    pub fn presume_refused(
        &mut self,
        steps: &Steps,
        cause: &Arc<RefusalCause>,
        cluster: &Cluster,
        now: Timestamp,
    ) {
        for step in steps {
            let version = OwnerVersion::of_step(step, cluster);
            let blame = Blame {
                cause: cause.clone(),
                times: 0,
                retry_at: now,
                version,
            };
            self.blamed.insert(step.clone(), blame);
        }
    }

    pub fn landed(&mut self, steps: &Steps, budgets: &mut RetryBudgets, now: Timestamp) {
        self.blamed.retain(|step, _| !steps.contains(step));
        let Some(trial) = self.trial.take() else {
            let was_ready = !self.suspects.is_empty() || self.next_retry(now).is_some();
            self.passed_over += u32::from(was_ready);
            return;
        };
        (self.refusals, self.paused_until) = (0, None);
        if let Some(cause) = trial.cause {
            // The step is unchanged, so the cause has passed, and probably for the others too.
            budgets.of(&cause, now).succeeded();
            self.try_again(|_, blame| blame.cause.code == cause.code);
        }
    }

    /// A user who edits or deletes the object need not wait out the pause.
    pub fn notice_new_versions(&mut self, cluster: &Cluster) {
        self.try_again(|step, blame| {
            let version = OwnerVersion::of_step(step, cluster);
            let is_new = std::mem::replace(&mut blame.version, version) != version;
            if is_new {
                blame.times = 0;
            }
            is_new
        });
    }

    pub fn retry_now(&mut self) {
        self.paused_until = None;
        self.try_again(|_, _| true);
    }

    /// Makes one group of suspects of the chosen blamed steps.
    fn try_again(&mut self, mut is_chosen: impl FnMut(&StepKey, &mut Blame) -> bool) {
        let mut steps = Steps::new();
        for (step, blame) in &mut self.blamed {
            if is_chosen(step, blame) {
                steps.insert(step.clone());
            }
        }
        steps.retain(|step| !self.is_suspect(step));
        if !steps.is_empty() {
            self.suspects.push(Group { steps, refusals: 0 });
        }
    }

    /// To be called with the steps of each plan that was free to write the resource. Begins the next trial if it is
    /// time.
    pub fn take_turn(
        &mut self,
        planned: &Steps,
        budgets: &mut RetryBudgets,
        now: Timestamp,
    ) -> Exclusions {
        let Some(mut trial) = self.trial.take() else {
            return self.begin_trial(planned, budgets, now);
        };
        // A step that a plan could have asked for, and did not, is no longer wanted.
        self.blamed
            .retain(|step, _| planned.contains(step) || !trial.group.steps.contains(step));
        trial.group.steps.retain(|step| planned.contains(step));
        if !trial.group.steps.is_empty() {
            self.trial = Some(trial);
            return Exclusions::Unchanged;
        }
        if let Some(cause) = &trial.cause {
            budgets.of(cause, now).give_back();
        }
        Exclusions::Changed
    }

    fn begin_trial(
        &mut self,
        healthy: &Steps,
        budgets: &mut RetryBudgets,
        now: Timestamp,
    ) -> Exclusions {
        if self.paused_until > Some(now) {
            return Exclusions::Unchanged;
        }
        // A tightening among the trial's steps goes one write sooner, and one among the healthy steps one write later.
        let has_waited = |writes: u32, steps: &Steps| {
            healthy.is_empty()
                || self.passed_over + u32::from(tightens(steps))
                    >= writes + u32::from(tightens(healthy))
        };
        let groups = self.suspects.iter().enumerate();
        let next = groups.min_by_key(|(_, group)| (!tightens(&group.steps), group.refusals));
        let (group, cause) = if let Some((position, group)) = next {
            if !has_waited(WRITES_BEFORE_SUSPECTS, &group.steps) {
                return Exclusions::Unchanged;
            }
            (self.suspects.remove(position), None)
        } else if let Some((step, blame)) = self.next_retry(now) {
            let steps = Steps::from([step.clone()]);
            if !has_waited(WRITES_BEFORE_A_RETRY, &steps)
                || budgets.of(&blame.cause, now).try_take(now).is_err()
            {
                return Exclusions::Unchanged;
            }
            (Group { steps, refusals: 0 }, Some(blame.cause.clone()))
        } else {
            return Exclusions::Unchanged;
        };
        self.trial = Some(Trial {
            group,
            postponed: healthy.clone(),
            cause,
        });
        self.passed_over = 0;
        Exclusions::Changed
    }

    fn next_retry(&self, now: Timestamp) -> Option<(&StepKey, &Blame)> {
        let due = self
            .blamed
            .iter()
            .filter(|(_, blame)| blame.retry_at <= now);
        due.min_by_key(|(step, blame)| (step.intent != Intent::Tighten, blame.retry_at))
    }

    /// Sorts resources in the order in which they should draw on the retry budgets.
    pub fn rank(&self, now: Timestamp) -> Option<(bool, Timestamp)> {
        let (step, blame) = self.next_retry(now)?;
        Some((step.intent != Intent::Tighten, blame.retry_at))
    }

    pub fn is_empty(&self) -> bool {
        self.suspects.is_empty() && self.blamed.is_empty() && self.trial.is_none()
    }

    pub fn is_searching(&self) -> bool {
        !self.suspects.is_empty()
    }

    pub fn is_slow(&self) -> bool {
        self.refusals > REFUSALS_AT_FULL_SPEED
    }

    /// Whether the step waits for a trial or is in one.
    pub fn is_suspect(&self, step: &StepKey) -> bool {
        let trial = self.trial.iter().map(|trial| &trial.group);
        self.suspects
            .iter()
            .chain(trial)
            .any(|group| group.steps.contains(step))
    }

    /// The steps that are held back though they are not blamed.
    pub fn waiting(&self) -> impl Iterator<Item = &StepKey> {
        let suspects = self.suspects.iter().flat_map(|group| &group.steps);
        suspects.chain(self.trial.iter().flat_map(|trial| &trial.postponed))
    }

    pub fn blamed(&self) -> impl Iterator<Item = (&StepKey, &Arc<RefusalCause>)> {
        self.blamed.iter().map(|(step, blame)| (step, &blame.cause))
    }

    pub fn is_blamed(&self, step: &StepKey) -> bool {
        self.blamed.contains_key(step)
    }

    /// The steps that the next plan must leave out, with the earliest time of their trial. A later entry for the
    /// same step overrides an earlier one.
    pub fn exclusions(&self, now: Timestamp) -> impl Iterator<Item = (&StepKey, Timestamp)> {
        let soonest = self.paused_until.map_or(now, |until| until.max(now));
        let blamed = self
            .blamed
            .iter()
            .map(move |(step, blame)| (step, blame.retry_at.max(soonest)));
        let is_on_trial = |step: &StepKey| {
            self.trial
                .as_ref()
                .is_some_and(|trial| trial.group.steps.contains(step))
        };
        blamed
            .chain(self.waiting().map(move |step| (step, soonest)))
            .filter(move |(step, _)| !is_on_trial(step))
    }

    pub fn retry_times(&self) -> impl Iterator<Item = Timestamp> {
        self.blamed
            .values()
            .map(|blame| blame.retry_at)
            .chain(self.paused_until)
    }
}
