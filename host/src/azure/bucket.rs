//! An estimate of one of Azure's token buckets.
//!
//! A request holds a token from when it is let through until its reply, and only then is the token taken. Azure took
//! it at some time in between, so the estimate never runs ahead of Azure, however requests bunch up on the way.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{sync::Notify, time::Instant};

use crate::config::Rate;

/// How many requests may be out before a reply has said what is left. An earlier process may have spent the rest.
const REQUESTS_BEFORE_LEVEL_IS_KNOWN: usize = 8;
const MAX_WAIT_SECONDS: f64 = 60.0;
/// While someone else draws on the bucket too, this many seconds' refill is left alone, as room for error.
const RESERVE_SECONDS: f64 = 3.0;
const SHARING_MEMORY: Duration = Duration::from_secs(60);

pub struct Bucket {
    /// Waiting requests pass one by one, in the order of their arrival.
    queue: tokio::sync::Mutex<()>,
    /// Requests that are not urgent queue here first, so an urgent one has at most one of them ahead of it.
    ordinary_queue: tokio::sync::Mutex<()>,
    changed: Notify,
    state: Mutex<State>,
}

struct State {
    rate: Rate,
    level: f64,
    filled: Instant,
    closed_until: Instant,
    /// Until then, another client is taken to draw on the bucket too.
    shared_until: Instant,
    is_level_known: bool,
    /// How many reservations are open, and how many have been settled.
    reserved: usize,
    returned: u64,
}

impl State {
    fn refill(&mut self) -> Instant {
        let now = Instant::now();
        self.level = self
            .rate
            .burst
            .min(self.level + (now - self.filled).as_secs_f64() * self.rate.per_second);
        self.filled = now;
        now
    }

    /// How long until a request may go, unless a reply comes first.
    fn wait(&mut self) -> Option<Duration> {
        let now = self.refill();
        let reserve = if now < self.shared_until {
            RESERVE_SECONDS * self.rate.per_second
        } else {
            0.0
        };
        let lacking = (self.reserved + 1) as f64 + reserve.min(self.rate.burst / 2.0) - self.level;
        if now < self.closed_until {
            Some(self.closed_until - now)
        } else if !self.is_level_known && self.reserved >= REQUESTS_BEFORE_LEVEL_IS_KNOWN {
            Some(Duration::from_secs_f64(MAX_WAIT_SECONDS))
        } else {
            (lacking > 0.0).then(|| {
                Duration::from_secs_f64(
                    (lacking / self.rate.per_second).clamp(0.001, MAX_WAIT_SECONDS),
                )
            })
        }
    }
}

impl Bucket {
    pub fn new(rate: Rate, is_level_known: bool) -> Self {
        let now = Instant::now();
        let state = State {
            rate,
            level: rate.burst,
            filled: now,
            closed_until: now,
            shared_until: now,
            is_level_known,
            reserved: 0,
            returned: 0,
        };
        Self {
            queue: Default::default(),
            ordinary_queue: Default::default(),
            changed: Notify::new(),
            state: Mutex::new(state),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for the front of the queue, which the caller keeps until it drops the result.
    pub async fn turn(&self, is_urgent: bool) -> impl Sized + '_ {
        let ordinary = if is_urgent {
            None
        } else {
            Some(self.ordinary_queue.lock().await)
        };
        (self.queue.lock().await, ordinary)
    }

    /// Waits for a token. The caller has the turn.
    pub async fn take(self: &Arc<Self>) -> Reservation {
        loop {
            let wait = {
                let mut state = self.state();
                let Some(wait) = state.wait() else {
                    state.reserved += 1;
                    let (issued, returned_before) = (state.filled, state.returned);
                    return Reservation {
                        bucket: self.clone(),
                        issued,
                        returned_before,
                        spent: false,
                        remaining: None,
                    };
                };
                wait
            };
            let _ = tokio::time::timeout(wait, self.changed.notified()).await;
        }
    }

    /// Whether forgetting the bucket would lose nothing.
    pub fn is_at_rest(&self) -> bool {
        let mut state = self.state();
        state.refill() >= state.closed_until && state.level >= state.rate.burst
    }
}

/// One request's hold on a token. Dropping it takes the token if it was spent, and corrects the estimate.
pub struct Reservation {
    bucket: Arc<Bucket>,
    issued: Instant,
    returned_before: u64,
    pub spent: bool,
    /// What Azure's reply said is left.
    pub remaining: Option<u32>,
}

impl Reservation {
    pub fn close_for(&self, wait: Duration) {
        let mut state = self.bucket.state();
        state.closed_until = state.closed_until.max(state.refill() + wait);
        state.shared_until = state.closed_until + SHARING_MEMORY;
        state.level = state.level.min(1.0);
    }

    /// When the bucket opens again, if it has been closed.
    pub fn closed_until(&self) -> Option<Instant> {
        Some(self.bucket.state().closed_until).filter(|until| *until > Instant::now())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut state = self.bucket.state();
        let now = state.refill();
        state.reserved -= 1;
        state.level -= f64::from(u8::from(self.spent));
        if let Some(remaining) = self.remaining.map(f64::from) {
            // Azure's figure may already count requests that are still unanswered, and may miss those answered meanwhile.
            let at_most = remaining
                + 1.0
                + state.reserved as f64
                + (now - self.issued).as_secs_f64() * state.rate.per_second;
            let at_least = remaining - (state.returned - self.returned_before) as f64;
            if state.level > at_most {
                (state.level, state.shared_until) = (remaining, now + SHARING_MEMORY);
            } else {
                state.level = state.level.max(at_least).min(state.rate.burst);
            }
        }
        state.returned += 1;
        state.is_level_known = true;
        self.bucket.changed.notify_one();
    }
}
