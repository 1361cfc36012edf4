//! Turns a step that stays held into a Warning that says what it waits for.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use crate::model::{
    CHANGE_HELD, Held, Notice, Subject,
    time::{later, soonest},
};

/// Longer than most of Azure's operations take.
const WARN_AFTER: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(super) struct HeldSteps {
    since: BTreeMap<Held, Timestamp>,
}

impl HeldSteps {
    /// Adds one notice for each object that has waited long and has none yet. Returns when the next will be due.
    pub fn report(
        &mut self,
        held: Vec<Held>,
        notices: &mut BTreeSet<Notice>,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let mut earlier = std::mem::take(&mut self.since);
        for held in held.into_iter().filter(|held| held.subject.is_some()) {
            let since = earlier.remove(&held).unwrap_or(now);
            self.since.insert(held, since);
        }
        let mut warned: BTreeSet<Subject> = notices
            .iter()
            .map(|notice| notice.subject.clone())
            .collect();
        // A held step names its resource, so it makes a better Warning than the wait of its Service as a whole.
        let (steps, without_target): (Vec<_>, Vec<_>) = self
            .since
            .iter()
            .partition(|(held, _)| held.target.is_some());
        for (held, since) in steps.into_iter().chain(without_target) {
            if let Some(subject) = &held.subject
                && later(*since, WARN_AFTER) <= now
                && !warned.contains(subject)
            {
                warned.insert(subject.clone());
                notices.insert(Notice {
                    subject: subject.clone(),
                    reason: CHANGE_HELD,
                    message: held.to_string(),
                });
            }
        }
        soonest(
            now,
            self.since.values().map(|since| later(*since, WARN_AFTER)),
        )
    }
}
