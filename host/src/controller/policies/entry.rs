//! What is known about one `PoolPolicy`: which version is in use, what went wrong, and when to look again. No I/O.

use std::time::Duration;

use tokio::time::Instant;

use super::load::{Attempt, Failure, Outcome, unloaded};
use crate::{
    cluster::pool_policy::{PoolPolicySpec, Source},
    policy::{Link, Mode, Report},
};

const CONFIG_MAP_POLL: Duration = Duration::from_secs(10);
const TAG_POLL: Duration = Duration::from_secs(300);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// A trial can fail for a passing reason, so a rejection is not for ever.
const REJECTION_LIFE: Duration = Duration::from_secs(300);

/// The version that is in the chain.
pub(super) struct Active {
    pub link: Link,
    pub order: i32,
    pub generation: i64,
    source: Source,
}

struct Judgement {
    digest: String,
    rejection: Option<(Failure, Instant)>,
}

pub(super) struct Entry {
    pub name: String,
    pub generation: i64,
    pub spec: PoolPolicySpec,
    pub active: Option<Active>,
    /// From the active version's latest run.
    pub report: Option<Report>,
    /// When to look at the source next. `None` during a look, and when nothing can change.
    due: Option<Instant>,
    judgement: Option<Judgement>,
    unfetched: Option<Failure>,
    failures: u32,
}

impl Entry {
    /// One that is `inherited` from before the controller started may have been in force, so it freezes until it loads.
    pub fn new(name: String, generation: i64, spec: PoolPolicySpec, inherited: bool) -> Self {
        let due = Some(Instant::now());
        let mut entry = Self {
            name,
            generation,
            spec,
            active: None,
            report: None,
            due,
            judgement: None,
            unfetched: None,
            failures: 0,
        };
        if inherited && entry.spec.mode == Mode::Enforce {
            entry.activate(unloaded(
                &entry.name,
                &entry.spec,
                "it is still loading".into(),
            ));
        }
        entry
    }

    /// Takes up a new spec. Returns whether the chain has changed.
    pub fn respecify(&mut self, generation: i64, spec: PoolPolicySpec) -> bool {
        (self.generation, self.spec, self.due) = (generation, spec, Some(Instant::now()));
        (self.judgement, self.unfetched, self.failures) = (None, None, 0);
        // Switching to monitor is the way out of trouble, so it must work even if nothing loads.
        let Some(active) = self
            .active
            .as_mut()
            .filter(|_| self.spec.mode == Mode::Monitor)
        else {
            return false;
        };
        std::mem::replace(&mut active.link.mode, Mode::Monitor) == Mode::Enforce
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    pub fn failure(&self) -> Option<&Failure> {
        let rejection = self
            .judgement
            .as_ref()
            .and_then(|judgement| judgement.rejection.as_ref());
        self.unfetched
            .as_ref()
            .or(rejection.map(|(failure, _)| failure))
    }

    /// Whether the first attempt at this spec has yet to end.
    pub fn is_loading(&self) -> bool {
        self.judgement.is_none() && self.unfetched.is_none()
    }

    pub fn begin(&mut self) -> Attempt {
        self.due = None;
        let stands = |judgement: &&Judgement| {
            judgement
                .rejection
                .as_ref()
                .is_none_or(|(_, since)| since.elapsed() < REJECTION_LIFE)
        };
        let same_source = self
            .active
            .as_ref()
            .filter(|active| active.source == self.spec.source);
        Attempt {
            name: self.name.clone(),
            spec: self.spec.clone(),
            at_hand: same_source.and_then(|active| active.link.program.clone().ok()),
            judged: self
                .judgement
                .as_ref()
                .filter(stands)
                .map(|judgement| judgement.digest.clone()),
        }
    }

    /// Returns whether the chain has changed.
    pub fn finish(&mut self, outcome: Outcome) -> bool {
        self.unfetched = None;
        let mut changed = false;
        match outcome {
            Outcome::Unchanged => {}
            Outcome::Unfetched(failure) => self.unfetched = Some(failure),
            Outcome::Rejected { digest, failure } => {
                self.judgement = Some(Judgement {
                    digest,
                    rejection: Some((failure, Instant::now())),
                });
            }
            Outcome::Accepted {
                digest,
                link,
                report,
            } => {
                self.judgement = Some(Judgement {
                    digest,
                    rejection: None,
                });
                self.activate(link);
                (self.report, changed) = (report.map(|report| *report), true);
            }
        }
        let cause = self.failure().map(|failure| failure.message.clone());
        self.failures = if cause.is_some() {
            self.failures.saturating_add(1)
        } else {
            0
        };
        if let (
            Some(cause),
            Some(Active {
                link: Link {
                    program: Err(told), ..
                },
                ..
            }),
        ) = (cause, &mut self.active)
        {
            changed = *told != cause;
            *told = cause;
        }
        self.due = self.pause().map(|pause| Instant::now() + pause);
        changed
    }

    fn activate(&mut self, link: Link) {
        let (order, generation, source) =
            (self.spec.order, self.generation, self.spec.source.clone());
        self.active = Some(Active {
            link,
            order,
            generation,
            source,
        });
    }

    fn pause(&self) -> Option<Duration> {
        let Source {
            config_map, oci, ..
        } = &self.spec.source;
        if self.failures > 0 {
            let longest = if config_map.is_some() {
                CONFIG_MAP_POLL
            } else {
                LONGEST_BACKOFF
            };
            return Some(
                longest.min(Duration::from_millis(500) * 2_u32.pow(self.failures.min(10))),
            );
        }
        let has_moving_tag = oci.as_ref().is_some_and(|oci| !oci.reference.contains('@'));
        let poll = if config_map.is_some() {
            Some(CONFIG_MAP_POLL)
        } else {
            has_moving_tag.then_some(TAG_POLL)
        };
        poll.filter(|_| self.spec.sha256.is_none())
    }
}
