//! Orders Azure's answers about a resource by version. Reads can lag, so a later read may show an earlier state.
//!
//! An ETag says nothing of its age. What can be known is that one was replaced, what our last write must have done,
//! and that a list may trail a resource's own GET by [`LAG_BOUND`]. Each doubt ends with a GET made after that bound.

use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashMap;

use crate::model::{
    LAG_BOUND, Resource, ResourceId,
    time::{between, later},
};

const MOST_REPLACED: usize = 64;
/// Lists have been seen to lag for this long.
const MEMORY: Duration = Duration::from_secs(20 * 60);
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);

/// What a read shows once it has caught up with a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expected {
    /// The resource, with no operation running.
    Present,
    Absent,
    /// Another version, or none.
    Changed,
    /// A public IP that a frontend uses, or does not use.
    Attached(bool),
}

impl Expected {
    fn is_met_by(self, shown: Option<&Resource>) -> bool {
        match (self, shown) {
            (Self::Changed, _) | (Self::Absent, None) => true,
            (Self::Present, Some(resource)) => !resource.provisioning().is_transient(),
            (Self::Attached(attached), Some(Resource::Document(address))) => {
                address.property("ipConfiguration").is_null() != attached
            }
            _ => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    List,
    /// The resource's own GET, or the reply to a write.
    Direct,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ReadVerdict {
    Take,
    /// It adds nothing to what is known.
    Ignore,
    /// It shows a state that has passed.
    Stale,
    /// A list shows what may be an older or a newer version. Only the resource's own GET can tell.
    Unsure,
}

/// What one read says of one resource.
#[derive(Clone, Copy)]
pub(super) struct Observation<'a> {
    pub id: &'a ResourceId,
    /// `None` if its own GET found nothing.
    pub shown: Option<&'a Resource>,
    pub source: Source,
    pub began: Timestamp,
}

/// Has an entry only for resources that have changed lately.
#[derive(Default)]
pub(super) struct Versions(FxHashMap<ResourceId, History>);

#[derive(Default)]
struct History {
    /// ETags, oldest first, with when each was known to be replaced.
    replaced: Vec<(Box<str>, Timestamp)>,
    is_being_written: bool,
    /// When our last write ended. A read that began before then may show any stage of it.
    written: Option<Timestamp>,
    /// What reads must show, and when the write that causes it ended.
    expected: Option<(Expected, Timestamp)>,
    /// When the resource was first seen. A GET may miss a new resource for a while.
    appeared: Option<Timestamp>,
    lists_lag_until: Option<Timestamp>,
    paused_until: Option<Timestamp>,
}

impl History {
    fn replaced_at(&self, etag: Option<&str>) -> Option<Timestamp> {
        let entry = self.replaced.iter().find(|(old, _)| Some(&**old) == etag);
        entry.map(|(_, at)| *at)
    }

    fn forget_replaced(&mut self, etag: Option<&str>) {
        self.replaced.retain(|(old, _)| Some(&**old) != etag);
    }
}

impl Versions {
    fn entry(&mut self, id: &ResourceId) -> &mut History {
        self.0.entry(id.clone()).or_default()
    }

    /// `stored` is the ETag in the inventory.
    pub fn judge(&self, observation: Observation, stored: Option<&str>) -> ReadVerdict {
        let Observation {
            id,
            shown,
            source,
            began,
        } = observation;
        let Some(history) = self.0.get(id) else {
            return ReadVerdict::Take;
        };
        if history.is_being_written || history.written >= Some(began) {
            return ReadVerdict::Ignore;
        }
        let may_lag_behind = |time: Timestamp| began < later(time, LAG_BOUND);
        let etag = shown.and_then(Resource::etag);
        let replaced_at = history.replaced_at(etag);
        let is_unexpected = history
            .expected
            .is_some_and(|(expected, since)| may_lag_behind(since) && !expected.is_met_by(shown));
        let is_missed = shown.is_none() && history.appeared.is_some_and(may_lag_behind);
        if is_unexpected || is_missed || replaced_at.is_some_and(may_lag_behind) {
            return ReadVerdict::Stale;
        }
        match source {
            Source::Direct => ReadVerdict::Take,
            Source::List if replaced_at.is_some() => ReadVerdict::Unsure,
            Source::List if history.lists_lag_until <= Some(began) => ReadVerdict::Take,
            Source::List if etag == stored => ReadVerdict::Ignore,
            Source::List => ReadVerdict::Unsure,
        }
    }

    /// Notes that the inventory's copy with the ETag `stored` gives way to one with the ETag `new`.
    pub fn taken(
        &mut self,
        id: &ResourceId,
        stored: Option<&str>,
        new: Option<&str>,
        source: Source,
        now: Timestamp,
    ) {
        if stored != new {
            self.replace(id, stored, now);
            if source == Source::Direct {
                self.distrust_lists(id, now);
                let history = self.entry(id);
                history.appeared = match (stored, new) {
                    (_, None) => None,
                    (None, Some(_)) => Some(now),
                    (Some(_), Some(_)) => history.appeared,
                };
            }
        }
        // If a write was thought to have replaced this version, it has not.
        if let Some(history) = self.0.get_mut(id) {
            history.forget_replaced(new);
        }
    }

    pub fn replace(&mut self, id: &ResourceId, etag: Option<&str>, now: Timestamp) {
        let Some(etag) = etag else { return };
        let history = self.entry(id);
        history.forget_replaced(Some(etag));
        if history.replaced.len() >= MOST_REPLACED {
            history.replaced.remove(0);
        }
        history.replaced.reserve_exact(1);
        history.replaced.push((etag.into(), now));
    }

    pub fn is_replaced(&self, id: &ResourceId, etag: Option<&str>) -> bool {
        self.0
            .get(id)
            .is_some_and(|history| history.replaced_at(etag).is_some())
    }

    pub fn write_began(&mut self, id: &ResourceId) {
        self.entry(id).is_being_written = true;
    }

    pub fn write_ended(&mut self, id: &ResourceId, now: Timestamp) {
        let history = self.entry(id);
        (history.is_being_written, history.written) = (false, Some(now));
        history.paused_until = None;
    }

    pub fn is_being_written(&self, id: &ResourceId) -> bool {
        self.0
            .get(id)
            .is_some_and(|history| history.is_being_written)
    }

    pub fn expect(&mut self, id: &ResourceId, expected: Expected, now: Timestamp) {
        let history = self.entry(id);
        history.expected = Some((expected, now));
        history.appeared.take_if(|_| expected == Expected::Absent);
    }

    pub fn distrust_lists(&mut self, id: &ResourceId, now: Timestamp) {
        self.entry(id).lists_lag_until = Some(later(now, LAG_BOUND));
    }

    pub fn trusts_lists(&self, id: &ResourceId, now: Timestamp) -> bool {
        self.0
            .get(id)
            .is_none_or(|history| history.lists_lag_until <= Some(now))
    }

    /// After a stale GET. The pause grows with the lag, and ends when a GET must be believed.
    pub fn pause(&mut self, id: &ResourceId, now: Timestamp) {
        let history = self.entry(id);
        let replaced = history.replaced.last().map(|(_, at)| *at);
        let changed = replaced
            .max(history.expected.map(|(_, since)| since))
            .unwrap_or(now);
        let until = later(now, between(changed, now).max(SHORTEST_PAUSE));
        history.paused_until = Some(until.min(later(changed, LAG_BOUND)));
    }

    pub fn paused_until(&self, id: &ResourceId) -> Option<Timestamp> {
        self.0.get(id)?.paused_until
    }

    /// Forgets what is too old to matter, but not that the ETag in the inventory has been replaced.
    pub fn tidy<'a>(&mut self, now: Timestamp, stored: impl Fn(&ResourceId) -> Option<&'a str>) {
        let is_recent = |time: Timestamp| later(time, MEMORY) > now;
        self.0.retain(|id, history| {
            history
                .replaced
                .retain(|(etag, at)| is_recent(*at) || stored(id) == Some(etag));
            let expected_since = history.expected.map(|(_, since)| since);
            let last_used = history
                .written
                .max(history.lists_lag_until)
                .max(expected_since);
            history.is_being_written
                || !history.replaced.is_empty()
                || last_used.is_some_and(is_recent)
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{ReadVerdict::*, Source::*, *};
    use crate::model::Kind;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn id() -> ResourceId {
        ResourceId::new("s", "g", Kind::PublicIp, "front")
    }

    /// Judges a copy with that ETag, or a 404, while the inventory holds version `b`.
    fn judge(versions: &Versions, source: Source, etag: Option<&str>, second: i64) -> ReadVerdict {
        let shown = etag.and_then(|etag| {
            let state = if etag == "updating" {
                "Updating"
            } else {
                "Succeeded"
            };
            Resource::from_arm(
                json!({"id": id(), "etag": etag, "properties": {"provisioningState": state}}),
            )
        });
        let observation = Observation {
            id: &id(),
            shown: shown.as_ref(),
            source,
            began: at(second),
        };
        versions.judge(observation, Some("b"))
    }

    /// Our write over version `b` ended at second 100.
    fn written(expected: Expected) -> Versions {
        let mut versions = Versions::default();
        versions.write_ended(&id(), at(100));
        versions.replace(&id(), Some("b"), at(100));
        versions.expect(&id(), expected, at(100));
        versions
    }

    #[test]
    fn after_a_write_only_its_result_is_taken_until_the_bound_has_passed() {
        let versions = written(Expected::Present);
        for source in [List, Direct] {
            assert_eq!(judge(&versions, source, Some("c"), 99), Ignore);
            assert_eq!(judge(&versions, source, Some("b"), 109), Stale);
            assert_eq!(judge(&versions, source, Some("updating"), 109), Stale);
            assert_eq!(judge(&versions, source, Some("c"), 101), Take);
        }
        assert_eq!(judge(&versions, Direct, None, 109), Stale);
        assert_eq!(judge(&versions, Direct, None, 110), Take);
        assert_eq!(judge(&versions, Direct, Some("b"), 110), Take);
    }

    #[test]
    fn no_list_brings_back_a_replaced_version_or_a_deleted_resource() {
        let mut versions = written(Expected::Absent);
        assert_eq!(judge(&versions, List, Some("a"), 105), Stale);
        assert_eq!(judge(&versions, Direct, Some("b"), 105), Stale);
        versions.tidy(at(1000), |_| None);
        assert_eq!(judge(&versions, List, Some("b"), 1000), Unsure);
        versions.tidy(at(2000), |_| None);
        assert!(versions.0.is_empty());
    }

    #[test]
    fn a_list_does_not_overrule_what_a_get_has_just_shown() {
        let mut versions = Versions::default();
        versions.taken(&id(), None, Some("b"), Direct, at(100));
        assert_eq!(judge(&versions, List, Some("a"), 105), Unsure);
        assert_eq!(judge(&versions, List, Some("b"), 105), Ignore);
        assert_eq!(judge(&versions, List, Some("c"), 110), Take);
    }

    #[test]
    fn a_version_that_outlives_a_write_is_current_again() {
        let mut versions = written(Expected::Changed);
        assert!(versions.is_replaced(&id(), Some("b")));
        versions.taken(&id(), Some("b"), Some("b"), Direct, at(110));
        assert!(!versions.is_replaced(&id(), Some("b")));
        assert_eq!(judge(&versions, List, Some("b"), 111), Take);
    }

    #[test]
    fn stale_gets_are_repeated_ever_more_slowly_up_to_the_bound() {
        let mut versions = written(Expected::Present);
        let next = [101, 104, 108].map(|second| {
            versions.pause(&id(), at(second));
            versions.paused_until(&id())
        });
        assert_eq!(next, [102, 108, 110].map(|second| Some(at(second))));
    }
}
