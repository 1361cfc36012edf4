use std::time::Duration;

use serde_json::Value;

use super::*;
use crate::{
    azure::{ArmError, Class},
    model::{Action, Change, Intent, Part, StepKey, time::later},
};

/// Plays the planner and Azure. Each tenth of a second it plans the steps that are pending and not excluded, and
/// refuses a write that has a bad one.
struct Run {
    retries: Retries,
    /// Whether each step creates a resource of its own. Otherwise all update one.
    creates: bool,
    pending: Steps,
    bad: Steps,
    error: ArmError,
    writes: Vec<Steps>,
    now: Timestamp,
    random: fastrand::Rng,
}

fn step(number: usize, intent: Intent) -> StepKey {
    let owner = Subject::Service(format!("default/web-{number}").into());
    StepKey::new(Some(owner), intent)
}

fn additions(numbers: impl IntoIterator<Item = usize>) -> Steps {
    numbers
        .into_iter()
        .map(|number| step(number, Intent::Loosen))
        .collect()
}

fn owners(steps: &Steps) -> BTreeSet<Subject> {
    steps.iter().filter_map(|step| step.owner.clone()).collect()
}

impl Run {
    fn new(pending: Steps, bad: Steps, seed: u64) -> Self {
        Self {
            retries: Retries::default(),
            creates: false,
            pending,
            bad,
            error: ArmError {
                class: Class::Refused,
                status: 400,
                code: "Invalid".into(),
                message: "no hint".into(),
                retry_after: None,
                accepted: false,
                unsent: false,
            },
            writes: Vec::new(),
            now: Timestamp::UNIX_EPOCH,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    fn target(&self, step: &StepKey) -> ResourceId {
        match &step.owner {
            Some(Subject::Service(key)) if self.creates => {
                ResourceId::new("s", "g", Kind::PublicIp, &key.replace('/', "-"))
            }
            _ => ResourceId::new("s", "g", Kind::SecurityGroup, "alpha"),
        }
    }

    fn plan(&mut self) -> (Vec<Candidate>, bool) {
        let (cluster, mut activity) = (Cluster::default(), Activity::default());
        self.retries.describe(&cluster, self.now, &mut activity);
        let mut parts = BTreeMap::<ResourceId, Vec<Part>>::new();
        for step in &self.pending {
            let target = self.target(step);
            if activity.excluded(&target, step).is_none() {
                let mut part = Part::new(step.owner.clone(), "asked for");
                part.intent = step.intent;
                parts.entry(target).or_default().push(part);
            }
        }
        let action = if self.creates {
            Action::Create
        } else {
            Action::Update
        };
        let changes = parts.into_iter().map(|(target, parts)| Change {
            target,
            action: action(Value::Null),
            etag: None,
            parts,
        });
        let mut candidates = changes
            .map(|change| Candidate::new(change, &activity))
            .collect();
        let held = self
            .retries
            .admit(&mut candidates, |_| false, &cluster, self.now);
        (candidates, !held.is_empty())
    }

    fn tick(&mut self) {
        self.now = later(self.now, Duration::from_millis(100));
        let candidates = loop {
            let (candidates, plan_again) = self.plan();
            if !plan_again || !candidates.is_empty() {
                break candidates;
            }
        };
        candidates
            .into_iter()
            .take(20)
            .for_each(|candidate| self.write(candidate));
    }

    fn run_for(&mut self, seconds: usize) {
        (0..10 * seconds).for_each(|_| self.tick());
    }

    fn write(&mut self, Candidate { lock, steps, .. }: Candidate) {
        self.writes.push(steps.clone());
        if steps.is_disjoint(&self.bad) {
            self.pending.retain(|step| !steps.contains(step));
            return self.retries.landed(&lock, &steps, self.now);
        }
        let failure = FailedWrite {
            error: &self.error,
            steps: &steps,
            named: Steps::new(),
            creates_resource: self.creates,
            cluster: &Cluster::default(),
            now: self.now,
        };
        self.retries
            .failed(&lock, &lock, &failure, &mut self.random);
    }

    fn warned(&self) -> BTreeSet<Subject> {
        self.retries
            .warnings()
            .map(|(subject, ..)| subject.clone())
            .collect()
    }
}

#[test]
fn one_culprit_in_a_hundred_is_found_in_a_few_writes_and_only_it_is_warned() {
    for seed in 0..20 {
        let mut run = Run::new(additions(0..100), additions([seed as usize]), seed);
        run.run_for(3);
        assert_eq!(
            (&run.pending, run.warned()),
            (&run.bad, owners(&run.bad)),
            "seed {seed}"
        );
        assert!(
            run.writes.len() <= 15,
            "seed {seed} took {} writes",
            run.writes.len()
        );
    }
}

#[test]
fn several_culprits_are_all_found_whether_azure_or_a_policy_refuses_them() {
    for seed in 0..20 {
        let mut run = Run::new(additions(0..40), additions([3, 4, 17, 30, 39]), seed);
        if seed % 2 == 0 {
            (run.error.class, run.error.status) = (Class::Forbidden, 403);
            run.error.code = "RequestDisallowedByPolicy".into();
        }
        run.run_for(6);
        assert_eq!(
            (&run.pending, run.warned()),
            (&run.bad, owners(&run.bad)),
            "seed {seed}"
        );
    }
}

#[test]
fn a_tightening_lands_first_though_its_owners_addition_is_refused() {
    let mut run = Run::new(additions(0..30), additions([7]), 1);
    let tightening = step(7, Intent::Tighten);
    run.pending.insert(tightening.clone());
    run.run_for(3);
    assert_eq!(run.writes[1], [tightening].into());
    assert_eq!(run.pending, run.bad);
}

#[test]
fn a_step_without_an_owner_is_isolated_like_any_other() {
    let tags = Steps::from([StepKey::new(None, Intent::Loosen)]);
    let mut run = Run::new(&additions(0..5) | &tags, tags, 1);
    run.run_for(2);
    assert_eq!((&run.pending, run.warned()), (&run.bad, [].into()));
}

#[test]
fn twenty_refused_steps_delay_no_newcomer_during_the_search_or_after_it() {
    let mut run = Run::new(additions(0..20), additions(0..20), 1);
    for newcomer in 20..120 {
        run.run_for(if newcomer % 2 == 0 { 1 } else { 3 });
        run.pending.extend(additions([newcomer]));
        run.tick();
        assert_eq!(run.writes.last(), Some(&additions([newcomer])));
    }
    assert_eq!((&run.pending, run.warned()), (&run.bad, owners(&run.bad)));
}

#[test]
fn a_stream_of_healthy_steps_stops_neither_a_search_nor_a_retry() {
    let mut run = Run::new(additions(0..8), additions([0]), 1);
    for newcomer in 8..200 {
        run.pending.extend(additions([newcomer]));
        run.tick();
        if newcomer == 30 {
            assert_eq!(&run.pending & &additions(0..8), run.bad);
            run.bad.clear();
        }
    }
    assert!(run.pending.is_empty());
}

#[test]
fn a_lasting_culprit_is_retried_seldom_and_forgotten_once_it_is_not_wanted() {
    let mut run = Run::new(additions([0]), additions([0]), 1);
    run.run_for(3600);
    assert!(
        (10..25).contains(&run.writes.len()),
        "{} writes",
        run.writes.len()
    );
    run.pending.clear();
    run.run_for(300);
    assert!(run.retries.is_empty());
}

#[test]
fn a_fault_of_the_whole_resource_slows_the_search_and_all_land_once_it_passes() {
    for seed in 0..3 {
        let mut run = Run::new(additions(0..30), additions(0..30), seed);
        run.run_for(10);
        assert_eq!(run.warned().len(), 30);
        run.run_for(290);
        assert!(
            run.writes.len() < 150,
            "seed {seed} took {} writes",
            run.writes.len()
        );
        run.bad.clear();
        run.run_for(35);
        assert!(
            run.pending.is_empty() && run.retries.is_empty(),
            "seed {seed}"
        );
    }
}

#[test]
fn a_spent_quota_is_tried_seldom_and_a_raised_one_is_used_at_once() {
    let mut run = Run::new(additions(0..1700), additions(0..1700), 1);
    (run.creates, run.error.code) = (true, "PublicIPCountLimitReached".into());
    run.run_for(12);
    // One batch, the budget's first retries, and one more every four seconds.
    assert!(
        run.writes.len() <= 20 + 10 + 3,
        "{} writes",
        run.writes.len()
    );
    assert_eq!(run.warned().len(), 1700);
    run.bad.clear();
    run.run_for(15);
    assert!(run.pending.is_empty() && run.retries.is_empty());
}
