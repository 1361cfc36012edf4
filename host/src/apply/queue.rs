//! Changes that share a lock take turns, oldest first. An urgent one may overtake, but never twice in a row.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Candidate;
use crate::model::ResourceId;

/// A queue for each lock that several changes wait for.
#[derive(Default)]
pub(super) struct LockQueues(BTreeMap<ResourceId, Queue>);

#[derive(Default)]
struct Queue {
    /// By target.
    waiting_since: BTreeMap<ResourceId, Timestamp>,
    was_overtaken: bool,
}

impl LockQueues {
    /// Puts a plan's changes in the order in which they should start. Plans leave out busy resources, so the queues
    /// of those stay as they are.
    pub fn sort(
        &mut self,
        candidates: &mut [Candidate],
        is_busy: impl Fn(&ResourceId) -> bool,
        now: Timestamp,
    ) {
        let mut planned = BTreeMap::<&ResourceId, Vec<&ResourceId>>::new();
        for candidate in candidates.iter() {
            planned
                .entry(&candidate.lock)
                .or_default()
                .push(&candidate.change.target);
        }
        planned.retain(|lock, targets| targets.len() > 1 && !is_busy(lock));
        self.0
            .retain(|lock, _| planned.contains_key(lock) || is_busy(lock));
        for (lock, targets) in planned {
            let queue = self.0.entry(lock.clone()).or_default();
            let before = std::mem::take(&mut queue.waiting_since);
            for target in targets {
                let since = before.get(target).copied().unwrap_or(now);
                queue.waiting_since.insert(target.clone(), since);
            }
        }
        candidates.sort_by_cached_key(|candidate| {
            let queue = self.0.get(&candidate.lock);
            let may_overtake =
                candidate.is_urgent && queue.is_none_or(|queue| !queue.was_overtaken);
            let since = queue.and_then(|queue| queue.waiting_since.get(&candidate.change.target));
            (!may_overtake, since.copied().unwrap_or(now))
        });
    }

    pub fn started(&mut self, lock: &ResourceId, target: &ResourceId) {
        if let Some(queue) = self.0.get_mut(lock) {
            let since = queue.waiting_since.remove(target);
            queue.was_overtaken = queue
                .waiting_since
                .values()
                .any(|other| Some(*other) < since);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::model::{Action, Activity, Change, Intent, Kind, POOLS, Part};

    /// Which pool is written in each of six turns, if all of them always have a change.
    fn turns(pools: &[(&str, Intent)]) -> String {
        let lock = ResourceId::new("s", "g", Kind::LoadBalancer, "alpha");
        let mut queues = LockQueues::default();
        let turn = |second| {
            let changes = pools.iter().map(|(name, intent)| {
                let mut part = Part::new(None, "a node moves");
                part.intent = *intent;
                Change {
                    target: lock.child(POOLS, name),
                    action: Action::Update(Value::Null),
                    etag: None,
                    parts: vec![part],
                }
            });
            let mut candidates: Vec<_> = changes
                .map(|change| Candidate::new(change, &Activity::default()))
                .collect();
            let now = Timestamp::from_second(second).unwrap();
            queues.sort(&mut candidates, |_| false, now);
            let first = &candidates[0].change.target;
            queues.started(&lock, first);
            // While the lock is held, plans have no change for it.
            queues.sort(&mut [], |_| true, now);
            first.name().to_owned()
        };
        (0..6).map(turn).collect()
    }

    #[test]
    fn pools_that_keep_changing_take_turns() {
        assert_eq!(
            turns(&["a", "b", "c"].map(|name| (name, Intent::Loosen))),
            "abcabc"
        );
    }

    #[test]
    fn a_withdrawal_goes_first_and_starves_nobody() {
        let pools = [
            ("a", Intent::Loosen),
            ("b", Intent::Loosen),
            ("c", Intent::Tighten),
        ];
        assert_eq!(turns(&pools), "ccacbc");
    }
}
