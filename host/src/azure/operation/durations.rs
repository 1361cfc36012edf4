//! Learns how long each type of write takes, so that no poll is sent before the operation can have ended.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

const REMEMBERED: usize = 16;
/// No estimate is made from fewer operations than this.
const FEWEST: usize = 3;
const LONGEST_FIRST_PAUSE: Duration = Duration::from_secs(30);

/// A resource type, and whether the write deletes.
pub type WriteType = (&'static str, bool);

/// For each type of write, how long the latest ones are known to have run.
#[derive(Default)]
pub struct Durations(BTreeMap<WriteType, VecDeque<Duration>>);

impl Durations {
    /// The shortest of the latest operations, or zero if there were too few.
    pub fn shortest(&self, write: WriteType) -> Duration {
        let known = self.0.get(&write).filter(|known| known.len() >= FEWEST);
        let shortest = known.and_then(|known| known.iter().min().copied());
        shortest.unwrap_or_default().min(LONGEST_FIRST_PAUSE)
    }

    /// `last_seen_running` is `None` if the first look found it ended. The estimate then halves, so it follows an Azure
    /// that has become faster.
    pub fn record(&mut self, write: WriteType, last_seen_running: Option<Duration>) {
        let duration = last_seen_running.unwrap_or(self.shortest(write) / 2);
        let known = self.0.entry(write).or_default();
        known.truncate(REMEMBERED - 1);
        known.push_front(duration);
    }
}
