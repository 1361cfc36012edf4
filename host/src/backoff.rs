//! Exponential back-off with jitter, and a budget that bounds the total rate of retries. Neither reads a clock: the
//! caller gives the time.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::time::{between, later};

/// A pause that doubles with each failure.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    pub const fn seconds(first: u64, longest: u64) -> Self {
        Self::millis(first * 1000, longest * 1000)
    }

    pub const fn millis(first: u64, longest: u64) -> Self {
        Self {
            first: Duration::from_millis(first),
            longest: Duration::from_millis(longest),
        }
    }

    /// Up to a quarter is taken off at random, so that what failed together is not retried together.
    pub fn after(self, failures: u32, random: &mut fastrand::Rng) -> Duration {
        let doubled = self
            .first
            .saturating_mul(1 << failures.saturating_sub(1).min(20));
        doubled.min(self.longest).mul_f64(1.0 - random.f64() / 4.0)
    }
}

/// Limits the retries of many things that fail, however many they are. Time earns retries slowly and success earns
/// them fast, so a backlog clears soon after its cause has gone.
#[derive(Debug)]
pub struct RetryBudget {
    /// The time that earns one retry.
    interval: Duration,
    /// The retries that are available, times `interval`. Counting in time keeps the arithmetic exact.
    saved: Duration,
    updated: Timestamp,
}

/// No retry is available until [`RetryBudget::available_at`].
pub struct BudgetSpent;

impl RetryBudget {
    const MAX_EARNED_BY_TIME: u32 = 10;
    const MAX_EARNED_BY_SUCCESS: u32 = 256;
    const EARNED_BY_A_SUCCESS: u32 = 4;

    pub fn one_every(interval: Duration, now: Timestamp) -> Self {
        Self {
            interval,
            saved: interval * Self::MAX_EARNED_BY_TIME,
            updated: now,
        }
    }

    /// Counts a retry, if one may be made now.
    pub fn try_take(&mut self, now: Timestamp) -> Result<(), BudgetSpent> {
        let earned = self.saved.saturating_add(between(self.updated, now));
        let most = self.interval * Self::MAX_EARNED_BY_TIME;
        self.saved = self.saved.max(earned.min(most));
        self.updated = now;
        self.saved = self.saved.checked_sub(self.interval).ok_or(BudgetSpent)?;
        Ok(())
    }

    /// For a retry that was counted and then not made.
    pub fn give_back(&mut self) {
        self.saved += self.interval;
    }

    pub fn succeeded(&mut self) {
        let earned = self.saved + self.interval * Self::EARNED_BY_A_SUCCESS;
        self.saved = earned.min(self.interval * Self::MAX_EARNED_BY_SUCCESS);
    }

    /// When [`Self::try_take`] will next succeed.
    pub fn available_at(&self) -> Timestamp {
        later(self.updated, self.interval.saturating_sub(self.saved))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_longest() {
        let mut random = fastrand::Rng::with_seed(1);
        for (failures, most) in [(1, 2.0), (2, 4.0), (4, 16.0), (6, 60.0), (u32::MAX, 60.0)] {
            let pause = Backoff::seconds(2, 60)
                .after(failures, &mut random)
                .as_secs_f64();
            assert!(
                (most * 0.75..=most).contains(&pause),
                "{pause} s after {failures} failures"
            );
        }
    }

    #[test]
    fn retries_are_earned_slowly_by_time_and_fast_by_success() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let spend = |budget: &mut RetryBudget, now| {
            (0..).take_while(|_| budget.try_take(now).is_ok()).count()
        };
        let budget = &mut RetryBudget::one_every(Duration::from_secs(4), at(0));
        assert_eq!(spend(budget, at(3600)), 10);
        assert_eq!(budget.available_at(), at(3604));
        assert_eq!(spend(budget, at(3609)), 2);
        (0..5).for_each(|_| budget.succeeded());
        assert_eq!(spend(budget, at(3609)), 20);
    }
}
