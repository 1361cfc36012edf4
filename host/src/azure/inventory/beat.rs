//! When a periodic read is next due.
//!
//! Reads keep to one beat, so that their answers make one plan and not several. A read with a longer period has a
//! turn of its own among the beats, so that the scale sets of a large cluster are not all listed at once.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use crate::model::{
    Collection, Read,
    time::{between, later},
};

pub(super) struct Beat {
    origin: Timestamp,
    /// By collection, so that Gets that can become one list share a turn.
    turns: BTreeMap<Collection, u32>,
}

impl Beat {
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
        beat: Duration,
    ) -> Timestamp {
        let collection = match read {
            _ if period < beat || beat.is_zero() => return later(answered, period),
            Read::Get(id) | Read::Own(id) => id.collection(),
            Read::Addresses(set) => set.children("networkInterfaces"),
            Read::List(collection) => collection.clone(),
            Read::Zones | Read::Survey(_) => return later(answered, period),
        };
        let beats_per_period =
            u32::try_from(period.as_nanos() / beat.as_nanos()).unwrap_or(u32::MAX);
        let taken = self.turns.len() as u32;
        let turn = if beats_per_period > 1 {
            *self.turns.entry(collection).or_insert(taken)
        } else {
            0
        };
        // An answer from just before a beat serves for that beat.
        let next =
            ((between(self.origin, answered) + beat / 8).as_nanos() / beat.as_nanos()) as u64 + 1;
        let cycle = u64::from(beats_per_period);
        let own = next + (u64::from(turn) % cycle + cycle - next % cycle) % cycle;
        later(
            self.origin,
            beat.saturating_mul(u32::try_from(own).unwrap_or(u32::MAX)),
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

    fn next(beat: &mut Beat, group: &str, answered: i64, period: u64) -> i64 {
        let read = Read::List(Collection::new("s", group, Kind::Vm));
        let answered = Timestamp::from_second(answered).unwrap();
        beat.next(
            &read,
            answered,
            Duration::from_secs(period),
            Duration::from_secs(40),
        )
        .as_second()
    }

    #[test]
    fn reads_answered_at_different_times_fall_due_together() {
        let beat = &mut Beat::new(Timestamp::UNIX_EPOCH);
        assert_eq!(
            [0, 17, 34, 36, 40].map(|answered| next(beat, "a", answered, 40)),
            [40, 40, 40, 80, 80]
        );
    }

    #[test]
    fn a_short_period_is_kept_exactly() {
        assert_eq!(next(&mut Beat::new(Timestamp::UNIX_EPOCH), "a", 17, 5), 22);
    }

    #[test]
    fn slow_reads_take_turns_and_keep_their_period() {
        let beat = &mut Beat::new(Timestamp::UNIX_EPOCH);
        assert_eq!(
            ["a", "b", "c", "d"].map(|group| next(beat, group, 0, 160)),
            [160, 40, 80, 120]
        );
        assert_eq!(next(beat, "c", 80, 160), 240);
    }
}
