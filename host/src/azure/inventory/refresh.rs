//! When a periodic read is next due.
//!
//! Reads fall due at multiples of the refresh interval, so that their answers make one plan and not several. A read
//! with a longer period has a turn of its own among those times, so that the scale sets of a large cluster are not all
//! listed at once.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use crate::model::{
    Collection, Read,
    time::{between, later},
};

pub(super) struct RefreshSchedule {
    origin: Timestamp,
    /// By collection, so that Gets that can become one list share a turn.
    turns: BTreeMap<Collection, u32>,
}

impl RefreshSchedule {
    pub fn new(origin: Timestamp) -> Self {
        Self {
            origin,
            turns: BTreeMap::new(),
        }
    }

    pub fn next(
        &mut self,
        read: &Read,
        answered: Timestamp,
        period: Duration,
        interval: Duration,
    ) -> Timestamp {
        let collection = match read {
            _ if period < interval || interval.is_zero() => return later(answered, period),
            Read::Get(id) | Read::Direct(id) => id.collection(),
            Read::Addresses(set) => set.children("networkInterfaces"),
            Read::List(collection) => collection.clone(),
            Read::Zones => return later(answered, period),
        };
        let intervals_per_period =
            u32::try_from(period.as_nanos() / interval.as_nanos()).unwrap_or(u32::MAX);
        let next_turn = self.turns.len() as u32;
        let turn = if intervals_per_period > 1 {
            *self.turns.entry(collection).or_insert(next_turn)
        } else {
            0
        };
        // An answer from just before a due time serves for that time.
        let served_until = between(self.origin, answered) + interval / 8;
        let next = (served_until.as_nanos() / interval.as_nanos()) as u64 + 1;
        let cycle = u64::from(intervals_per_period);
        // The first interval from `next` on that is this read's turn.
        let own = next + (u64::from(turn) % cycle + cycle - next % cycle) % cycle;
        later(
            self.origin,
            interval.saturating_mul(u32::try_from(own).unwrap_or(u32::MAX)),
        )
    }

    pub fn retain(&mut self, keep: impl Fn(&Collection) -> bool) {
        self.turns.retain(|collection, _| keep(collection));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Kind;

    fn next(schedule: &mut RefreshSchedule, group: &str, answered: i64, period: u64) -> i64 {
        let read = Read::List(Collection::new("s", group, Kind::Vm));
        let answered = Timestamp::from_second(answered).unwrap();
        schedule
            .next(
                &read,
                answered,
                Duration::from_secs(period),
                Duration::from_secs(40),
            )
            .as_second()
    }

    #[test]
    fn reads_answered_at_different_times_fall_due_together() {
        let schedule = &mut RefreshSchedule::new(Timestamp::UNIX_EPOCH);
        assert_eq!(
            [0, 17, 34, 36, 40].map(|answered| next(schedule, "a", answered, 40)),
            [40, 40, 40, 80, 80]
        );
    }

    #[test]
    fn a_short_period_is_kept_exactly() {
        assert_eq!(
            next(&mut RefreshSchedule::new(Timestamp::UNIX_EPOCH), "a", 17, 5),
            22
        );
    }

    #[test]
    fn slow_reads_take_turns_and_keep_their_period() {
        let schedule = &mut RefreshSchedule::new(Timestamp::UNIX_EPOCH);
        assert_eq!(
            ["a", "b", "c", "d"].map(|group| next(schedule, group, 0, 160)),
            [160, 40, 80, 120]
        );
        assert_eq!(next(schedule, "c", 80, 160), 240);
    }
}
