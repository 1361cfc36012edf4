use std::time::Duration;

use super::*;
use crate::model::{Intent, Kind};

/// Plays the planner and Azure: writes whatever is pending and not left out, and refuses a write with a bad part.
struct Search {
    trouble: Trouble,
    pending: BTreeSet<StepKey>,
    bad: BTreeSet<StepKey>,
    writes: usize,
    now: Timestamp,
    random: fastrand::Rng,
}

fn services(numbers: impl IntoIterator<Item = usize>) -> BTreeSet<StepKey> {
    numbers
        .into_iter()
        .map(|number| Subject::Service(format!("default/web-{number}").into()))
        .map(|owner| StepKey::new(Some(owner), Intent::Loosen))
        .collect()
}

impl Search {
    fn new(count: usize, bad: BTreeSet<StepKey>, seed: u64) -> Self {
        Self {
            trouble: Trouble::new(ResourceId::new("s", "g", Kind::LoadBalancer, "alpha")),
            pending: services(0..count),
            bad,
            writes: 0,
            now: Timestamp::UNIX_EPOCH,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    fn run_for(&mut self, seconds: u64) {
        let end = later(self.now, Duration::from_secs(seconds));
        while self.now < end {
            self.now = later(self.now, Duration::from_millis(100));
            let mut activity = Activity::default();
            self.trouble.describe(self.now, &mut activity);
            let mut subjects = self.pending.clone();
            subjects.retain(|subject| activity.excluded(&self.trouble.lock, subject).is_none());
            self.trouble.forget_unplanned(
                Some(&subjects).filter(|subjects| !subjects.is_empty()),
                self.now,
            );
            if !subjects.is_empty() && !self.trouble.is_pausing(self.now) {
                self.write(&subjects);
            }
        }
    }

    fn write(&mut self, subjects: &BTreeSet<StepKey>) {
        self.writes += 1;
        if subjects.is_disjoint(&self.bad) {
            self.pending.retain(|subject| !subjects.contains(subject));
            return self.trouble.landed(subjects);
        }
        let (code, message) = ("Invalid".into(), "no hint".into());
        let error = ArmError {
            class: Class::Refused,
            status: 400,
            code,
            message,
            retry_after: None,
            accepted: false,
        };
        let failure = Failure {
            error: &error,
            subjects,
            named: None,
            cluster: &Cluster::default(),
            now: self.now,
        };
        self.trouble.failed(&failure, &mut self.random);
    }

    fn warned(&self) -> BTreeSet<StepKey> {
        self.trouble
            .complaints(&self.trouble.lock)
            .map(|(subject, _)| StepKey::new(Some(subject.clone()), Intent::Loosen))
            .collect()
    }
}

#[test]
fn one_culprit_in_a_hundred_is_found_in_a_few_writes_and_only_it_is_warned() {
    for seed in 0..20 {
        let mut search = Search::new(100, services([seed as usize]), seed);
        search.run_for(3);
        assert_eq!(
            (&search.pending, &search.warned()),
            (&search.bad, &search.bad),
            "seed {seed}"
        );
        assert!(
            search.writes <= 16,
            "seed {seed} took {} writes",
            search.writes
        );
    }
}

#[test]
fn several_culprits_are_all_found() {
    for seed in 0..20 {
        let mut search = Search::new(40, services([3, 4, 17, 30, 39]), seed);
        search.run_for(120);
        assert_eq!(search.pending, search.bad, "seed {seed}");
    }
}

#[test]
fn a_lasting_culprit_is_retried_seldom_and_delays_no_newcomer() {
    let mut search = Search::new(1, services([0]), 1);
    search.run_for(3600);
    assert!(
        (10..25).contains(&search.writes),
        "{} writes",
        search.writes
    );
    search.pending.extend(services([1]));
    search.run_for(1);
    assert_eq!(search.pending, search.bad);
}

#[test]
fn a_fault_of_the_whole_resource_slows_the_search_and_all_land_once_it_passes() {
    for seed in 0..3 {
        let mut search = Search::new(30, services(0..30), seed);
        search.run_for(300);
        assert!(
            search.writes < 60,
            "seed {seed} took {} writes",
            search.writes
        );
        assert!(search.warned().len() >= 29);
        search.bad.clear();
        search.run_for(35);
        assert!(
            search.pending.is_empty() && search.trouble.is_over(),
            "seed {seed}"
        );
    }
}
