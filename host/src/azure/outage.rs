//! Notices that a resource provider answers no call, and then lets only a few through until one succeeds.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::{Instant, sleep_until};

use super::ArmError;

const FAILURES_IN_AN_OUTAGE: u32 = 10;
const PROBE_SPACING: Duration = Duration::from_millis(400);
/// A call that waited longer would keep its caller from reporting the outage.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct CircuitBreaker(Mutex<Option<Failures>>);

/// Since the last call that was answered.
struct Failures {
    count: u32,
    last: ArmError,
    next_probe: Instant,
}

impl CircuitBreaker {
    fn failures(&self) -> MutexGuard<'_, Option<Failures>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns when the call may be sent, or with the outage's last error if its turn does not come soon.
    pub async fn admit(&self) -> Result<(), ArmError> {
        let deadline = Instant::now() + LONGEST_WAIT;
        loop {
            let now = Instant::now();
            let next_probe = match &mut *self.failures() {
                Some(failures) if failures.count >= FAILURES_IN_AN_OUTAGE => {
                    if now >= failures.next_probe {
                        failures.next_probe = now + PROBE_SPACING;
                        return Ok(());
                    }
                    if now >= deadline {
                        return Err(ArmError::unsent(
                            &failures.last.code,
                            &failures.last.message,
                        ));
                    }
                    failures.next_probe
                }
                _ => return Ok(()),
            };
            sleep_until(next_probe).await;
        }
    }

    /// For any usable reply, a refusal too.
    pub fn answered(&self) {
        *self.failures() = None;
    }

    pub fn failed(&self, error: &ArmError) {
        let mut failures = self.failures();
        let count = failures.as_ref().map_or(0, |failures| failures.count);
        *failures = Some(Failures {
            count: count.saturating_add(1),
            last: error.clone(),
            next_probe: Instant::now() + PROBE_SPACING,
        });
    }
}
