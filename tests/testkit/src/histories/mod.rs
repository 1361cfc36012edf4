//! Deterministic simulation: random histories played on a [`Rig`](crate::in_process::Rig), and checked after every
//! write and at their end.
//!
//! A seed always gives the same history. The tests replay seeds that have found faults, so a change to the order or
//! number of random draws makes those seeds test something else. docs/testing.md lists the checks.

mod access;
mod checker;
mod drains;
mod driver;
mod ending;
mod foreign;
mod history;
mod leaks;
mod nodes;
mod outside_edits;
mod paths;
mod policies;
mod served;
mod services;
mod setup;
mod sources;
mod spec;

use std::{fmt, ops::AddAssign, panic::AssertUnwindSafe, time::Duration};

use self::driver::Driver;
pub use self::history::History;
use crate::in_process::Tamper;

/// A guarantee of the controller that a history checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    ForeignUnchanged,
    CapacityUnchanged,
    AddressKept,
    BackendsKept,
    AccessKept,
    ProbesKept,
    NodesConnected,
    NeverLooser,
    LiveNodeKept,
    DrainedGetsNothing,
    DrainEnds,
    RestrictionApplied,
    EveryMemberAdmitted,
    Settles,
    ServedAsAsked,
    NextPlanEmpty,
    NothingLeaks,
    EqualsFreshRun,
    NoPanic,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub check: Check,
    pub detail: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.check, self.detail)
    }
}

type CheckResult<T = ()> = Result<T, Failure>;

/// Returns a failure of that check unless the condition holds.
macro_rules! check {
    ($check:ident, $condition:expr, $($detail:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::histories::Failure { check: $crate::histories::Check::$check, detail: format!($($detail)+) });
        }
    };
}
use check;

/// How much a clean run did.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub steps: usize,
    pub calls: usize,
    pub writes: usize,
    pub virtual_time: Duration,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.steps += other.steps;
        self.calls += other.calls;
        self.writes += other.writes;
        self.virtual_time += other.virtual_time;
    }
}

impl History {
    /// Plays the history on a clock of its own, so not from inside a runtime.
    pub fn run(&self) -> CheckResult<Tally> {
        self.run_tampered(None)
    }

    /// Plays it with the controller's requests altered on their way to Azure.
    pub fn run_tampered(&self, tamper: Option<Tamper>) -> CheckResult<Tally> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build();
        let play = async {
            let mut driver = Driver::start(self, tamper).await;
            for step in &self.steps {
                driver.take(step).await?;
            }
            driver.end().await?;
            Ok(Tally {
                steps: self.steps.len(),
                ..driver.tally()
            })
        };
        let run = || {
            runtime
                .expect("a runtime without I/O starts")
                .block_on(play)
        };
        std::panic::catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|panic| {
            let detail = panic.downcast_ref::<String>().cloned().unwrap_or_default();
            Err(Failure {
                check: Check::NoPanic,
                detail,
            })
        })
    }

    /// Drops every step without which the same check still fails.
    pub fn shrink(&mut self, check: Check) {
        loop {
            let length = self.steps.len();
            for at in (0..length).rev() {
                let step = self.steps.remove(at);
                if !self.run().is_err_and(|failure| failure.check == check) {
                    self.steps.insert(at, step);
                }
            }
            if self.steps.len() == length {
                return;
            }
        }
    }
}

fn pick<T: Clone>(random: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

/// The item at `number`, wrapping around. Steps name things this way so that they stay valid when shrinking drops
/// earlier steps.
fn nth<T>(items: impl IntoIterator<Item = T>, number: usize) -> Option<T> {
    let items: Vec<T> = items.into_iter().collect();
    let at = number.checked_rem(items.len())?;
    items.into_iter().nth(at)
}
