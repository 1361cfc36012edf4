//! What is known about one `PoolPolicy`: which version is in use, what went wrong, and when to look again. No I/O.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::Instant;

use super::{
    assessment::Outstanding,
    fetch::{Fetch, Manifest},
    load::{Attempt, Ended, Failure, Outcome, unloaded},
};
use crate::{
    backoff::Backoff,
    cluster::pool_policy::{LastGood, PoolPolicy, PoolPolicySpec, Source},
    policy::{ChainEntry, Mode, Program, Report},
};

const CONFIG_MAP_POLL: Duration = Duration::from_secs(10);
const TAG_POLL: Duration = Duration::from_secs(300);
const CONFIG_MAP_RETRY: Backoff = Backoff::seconds(1, 10);
const REGISTRY_RETRY: Backoff = Backoff::seconds(1, 60);
/// A trial can fail for a passing reason, so a rejection is not for ever.
const REJECTION_LIFE: Duration = Duration::from_secs(300);

/// The version that is in the chain.
pub(super) struct Active {
    pub chain_entry: ChainEntry,
    pub generation: i64,
    pub source: Source,
    pub since: Timestamp,
}

struct Judgement {
    digest: String,
    rejection: Option<(Failure, Instant)>,
}

pub(super) struct Entry {
    name: String,
    uid: String,
    pub generation: i64,
    pub spec: PoolPolicySpec,
    pub active: Option<Active>,
    /// The version in use, or else the one that an earlier controller used.
    pub last_good: Option<LastGood>,
    pub manifest: Option<Manifest>,
    /// What the active version was last found to change.
    pub report: Option<Report>,
    /// Why the engine's latest run of the active version failed.
    pub run_error: Option<String>,
    /// The generation and the digest that Azure has carried out.
    applied: Option<(i64, String)>,
    /// What Azure has yet to do for the active version.
    pub waits_for: Option<String>,
    /// When to look at the source next. `None` during a look, and when nothing can change.
    due: Option<Instant>,
    judgement: Option<Judgement>,
    unfetched: Option<Failure>,
    failures: u32,
}

impl Entry {
    /// One that is `inherited` from before the controller started may have been in force, so it freezes until it loads.
    pub fn new(policy: &PoolPolicy, inherited: bool) -> Self {
        let (due, status) = (
            Some(Instant::now()),
            policy.status.clone().unwrap_or_default(),
        );
        let is_current = status.observed_generation == policy.metadata.generation;
        let was_applied = (status.conditions.iter())
            .any(|condition| condition.type_ == "Applied" && condition.status == "True");
        let applied = status.active_generation.zip(status.digest);
        let mut entry = Self {
            applied: applied.filter(|_| was_applied),
            run_error: None,
            waits_for: None,
            name: policy.name_any(),
            uid: policy.uid().unwrap_or_default(),
            generation: policy.metadata.generation.unwrap_or_default(),
            spec: policy.spec.clone(),
            last_good: status.last_good,
            manifest: status.resolved.filter(|_| is_current).map(Manifest::unread),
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
        self.manifest = None;
        // What a policy that is not loaded freezes can be narrowed without loading it.
        let unloaded = self
            .active
            .as_mut()
            .filter(|active| active.chain_entry.program.is_err());
        let scope = self.spec.scope.clone().unwrap_or_default();
        let rescoped = unloaded
            .map(|active| active.chain_entry.scope = scope)
            .is_some();
        self.obey_monitor_mode() || rescoped
    }

    /// Switching to monitor is the way out of trouble, so it must work even if nothing loads.
    fn obey_monitor_mode(&mut self) -> bool {
        let Some(active) = self
            .active
            .as_mut()
            .filter(|_| self.spec.mode == Mode::Monitor)
        else {
            return false;
        };
        std::mem::replace(&mut active.chain_entry.mode, Mode::Monitor) == Mode::Enforce
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    pub fn program(&self) -> Option<&Arc<Program>> {
        self.active.as_ref()?.chain_entry.program.as_ref().ok()
    }

    /// The current generation and its digest, if that is the version in use.
    pub fn version_in_use(&self) -> Option<(i64, String)> {
        let is_current = self.active.as_ref()?.generation == self.generation;
        let digest = self.program()?.digest.clone();
        is_current.then_some((self.generation, digest))
    }

    pub fn is_applied(&self) -> bool {
        self.applied.is_some() && self.applied == self.version_in_use()
    }

    /// Once applied, a version stays so, whatever nodes come and go.
    pub fn take_assessment(&mut self, report: Report, outstanding: Option<&[Outstanding]>) {
        if let (Some(active), Some(outstanding)) = (&self.active, outstanding) {
            let is_blocked = active.chain_entry.is_enforced()
                && (report.error.is_some() || report.frozen_by.is_some() || report.held() > 0);
            self.waits_for = Outstanding::summary(outstanding, &self.name, active.since);
            if self.waits_for.is_none() && !is_blocked {
                self.applied = self.version_in_use();
            }
        }
        self.report = Some(report);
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
        let fetch = Fetch {
            manifest: self.manifest.clone(),
            spec: self.spec.clone(),
            loaded: same_source.and_then(|active| active.chain_entry.program.clone().ok()),
            judged: self
                .judgement
                .as_ref()
                .filter(stands)
                .map(|judgement| judgement.digest.clone()),
        };
        Attempt {
            name: self.name.clone(),
            uid: self.uid.clone(),
            restore: self.last_good.clone().filter(|_| self.program().is_none()),
            fetch,
        }
    }

    /// Returns whether the chain has changed.
    pub fn finish(&mut self, (outcome, manifest): Ended) -> bool {
        (self.unfetched, self.manifest) = (None, manifest);
        let mut changed = false;
        match outcome {
            Outcome::Restored(spec, chain_entry) => {
                self.restore(*spec, chain_entry);
                return true;
            }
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
                chain_entry,
                report,
            } => {
                self.judgement = Some(Judgement {
                    digest,
                    rejection: None,
                });
                self.activate(chain_entry);
                (self.run_error, self.waits_for) = (None, None);
                self.last_good = self.program().map(|program| LastGood {
                    generation: self.generation,
                    spec: serde_json::to_string(&self.spec).unwrap_or_default(),
                    digest: program.digest.clone(),
                    size: program.size as i64,
                    manifest: self.manifest.as_ref().map(|known| known.digest.clone()),
                    stored: false,
                });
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
                chain_entry:
                    ChainEntry {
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

    fn restore(&mut self, spec: PoolPolicySpec, chain_entry: ChainEntry) {
        let generation = self.last_good.as_ref().map_or(0, |good| good.generation);
        let is_current = generation == self.generation && spec == self.spec;
        let digest = chain_entry
            .program
            .as_ref()
            .ok()
            .map(|program| program.digest.clone());
        self.active = Some(Active {
            chain_entry,
            generation,
            source: spec.source,
            since: Timestamp::now(),
        });
        self.obey_monitor_mode();
        self.judgement = digest.filter(|_| is_current).map(|digest| Judgement {
            digest,
            rejection: None,
        });
        self.failures = 0;
        self.due = (!is_current || self.spec.follows_source()).then(Instant::now);
    }

    fn activate(&mut self, chain_entry: ChainEntry) {
        self.active = Some(Active {
            chain_entry,
            generation: self.generation,
            source: self.spec.source.clone(),
            since: Timestamp::now(),
        });
    }

    fn pause(&self) -> Option<Duration> {
        let (poll, retry) = match self.spec.source.config_map {
            Some(_) => (CONFIG_MAP_POLL, CONFIG_MAP_RETRY),
            None => (TAG_POLL, REGISTRY_RETRY),
        };
        let Some(failure) = self.failure() else {
            return self.spec.follows_source().then_some(poll);
        };
        let pause = retry.after(self.failures, &mut fastrand::Rng::new());
        Some(pause.max(failure.retry_after.unwrap_or_default()))
    }
}
