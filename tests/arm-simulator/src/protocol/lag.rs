//! Earlier states of the cloud, for reads that trail behind writes.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use crate::{Cloud, Simulator};

#[derive(Default)]
pub(crate) struct PastStates {
    /// Each state and when it began, oldest first.
    states: VecDeque<(Instant, Cloud)>,
}

impl PastStates {
    /// The state of `lag` ago, or else the oldest that is known.
    pub(super) fn state(&self, lag: Duration) -> Option<&Cloud> {
        let mut newest_first = self.states.iter().rev();
        let state = newest_first.find(|(began, _)| began.elapsed() >= lag);
        state.or(self.states.front()).map(|(_, cloud)| cloud)
    }
}

impl Simulator {
    /// Records the cloud as it has been since `began`, if it has changed and any read lags.
    pub(super) fn record_state(&mut self, began: Instant) {
        let (states, lag) = (&mut self.past_states.states, self.settings.longest_lag());
        if lag.is_zero() {
            return states.clear();
        }
        if states
            .back()
            .is_none_or(|(_, last)| last.version != self.cloud.version)
        {
            states.push_back((began, self.cloud.clone()));
        }
        while states
            .get(1)
            .is_some_and(|(began, _)| began.elapsed() >= lag)
        {
            states.pop_front();
        }
    }

    /// Makes all that has happened so far visible to reads, however much they lag.
    pub fn catch_up(&mut self) {
        self.past_states.states.clear();
        self.record_state(Instant::now());
    }
}
