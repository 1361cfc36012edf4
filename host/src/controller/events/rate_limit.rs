//! A token bucket for events. Thousands of objects can change at once, and an event for each would burden the API
//! server.

use jiff::Timestamp;

use crate::{backoff::BudgetSpent, model::time::between};

pub struct RateLimit {
    burst: f64,
    per_second: f64,
    left: f64,
    at: Timestamp,
}

impl RateLimit {
    pub fn new(burst: f64, per_second: f64, at: Timestamp) -> Self {
        Self {
            burst,
            per_second,
            left: burst,
            at,
        }
    }

    /// Counts an event, if one may be sent now.
    pub fn try_take(&mut self, now: Timestamp) -> Result<(), BudgetSpent> {
        if self.is_spent(now) {
            return Err(BudgetSpent);
        }
        (self.left, self.at) = (self.left_at(now) - 1.0, now);
        Ok(())
    }

    pub fn is_spent(&self, now: Timestamp) -> bool {
        self.left_at(now) < 1.0
    }

    /// How many of the events taken have not been earned back.
    pub fn used(&self, now: Timestamp) -> usize {
        (self.burst - self.left_at(now)).ceil() as usize
    }

    fn left_at(&self, now: Timestamp) -> f64 {
        (self.left + between(self.at, now).as_secs_f64() * self.per_second).min(self.burst)
    }
}
