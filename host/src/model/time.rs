//! Arithmetic on times that cannot overflow.

use std::time::Duration;

use jiff::Timestamp;

pub fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

/// Zero if `to` comes first.
pub fn between(from: Timestamp, to: Timestamp) -> Duration {
    to.duration_since(from).try_into().unwrap_or_default()
}

/// The first of the times that are still to come.
pub fn soonest(now: Timestamp, times: impl IntoIterator<Item = Timestamp>) -> Option<Timestamp> {
    times.into_iter().filter(|time| *time > now).min()
}
