//! The time. It follows tokio's clock, so a test can pause it.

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
}
