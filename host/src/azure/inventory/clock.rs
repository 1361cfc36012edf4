//! The time, and how long to wait after a failure. Both follow tokio's clock, so a test can pause them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use tokio::time::Instant;

use crate::model::time::{between, later};

/// Never gives the same time twice, so "this read began after that write ended" is a comparison of two timestamps.
#[derive(Clone, Debug)]
pub struct Clock {
    origin: Timestamp,
    began: Instant,
    last_nanos: Arc<AtomicU64>,
}

impl Clock {
    pub fn system() -> Self {
        Self::starting_at(Timestamp::now())
    }

    pub fn starting_at(origin: Timestamp) -> Self {
        Self {
            origin,
            began: Instant::now(),
            last_nanos: Arc::default(),
        }
    }

    pub fn now(&self) -> Timestamp {
        let elapsed = self.began.elapsed().as_nanos() as u64;
        self.last_nanos.fetch_max(elapsed, Ordering::Relaxed);
        later(
            self.origin,
            Duration::from_nanos(self.last_nanos.fetch_add(1, Ordering::Relaxed)),
        )
    }

    /// Never returns if there is no time to wait for.
    pub async fn sleep_until(&self, time: Option<Timestamp>) {
        match time.and_then(|time| self.began.checked_add(between(self.origin, time))) {
            Some(deadline) => tokio::time::sleep_until(deadline).await,
            None => std::future::pending().await,
        }
    }
}

/// A pause that doubles with each failure.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    pub const fn seconds(first: u64, longest: u64) -> Self {
        Self {
            first: Duration::from_secs(first),
            longest: Duration::from_secs(longest),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn time_moves_on_even_while_paused() {
        let clock = Clock::starting_at(Timestamp::UNIX_EPOCH);
        let first = clock.now();
        assert!(clock.clone().now() > first);
        let deadline = later(clock.now(), Duration::from_secs(60));
        clock.sleep_until(Some(deadline)).await;
        assert!(clock.now() >= deadline);
    }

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
}
