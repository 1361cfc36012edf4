//! What is known about one `PoolPolicy`: which version is in use, what went wrong, and when to look again. No I/O.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::Instant;

use super::{
    assessment::Outstanding,
    fetch::{Fetch, Manifest},
    load::{Attempt, EndedAttempt, LoadFailure, LoadOutcome, unloaded},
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
pub(super) struct ActiveVersion {
    pub chain_entry: ChainEntry,
    pub generation: i64,
    pub source: Source,
    pub since: Timestamp,
}

/// Whether a policy's entry in the chain has changed, so that the chain must be built again.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ChainUpdate {
    Needed,
    NotNeeded,
}

/// The last component that was accepted or rejected with the present spec.
struct CheckedComponent {
    digest: String,
    rejection: Option<(LoadFailure, Instant)>,
}

pub(super) struct PolicyState {
    name: String,
    uid: String,
    pub generation: i64,
    pub spec: PoolPolicySpec,
    pub active: Option<ActiveVersion>,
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
    checked: Option<CheckedComponent>,
    fetch_failure: Option<LoadFailure>,
    failures: u32,
}

impl PolicyState {
    /// An `inherited` policy existed before the controller started. It may have been in force, so it freezes what it
    /// governs until it has loaded.
    pub fn new(policy: &PoolPolicy, inherited: bool) -> Self {
        let status = policy.status.clone().unwrap_or_default();
        let is_current = status.observed_generation == policy.metadata.generation;
        let was_applied = (status.conditions.iter())
            .any(|condition| condition.type_ == "Applied" && condition.status == "True");
        let applied = status.active_generation.zip(status.digest);
        let mut state = Self {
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
            due: Some(Instant::now()),
            checked: None,
            fetch_failure: None,
            failures: 0,
        };
        if inherited && state.spec.mode == Mode::Enforce {
            state.activate(unloaded(
                &state.name,
                &state.spec,
                "it is still loading".into(),
            ));
        }
        state
    }

    pub fn set_spec(&mut self, generation: i64, spec: PoolPolicySpec) -> ChainUpdate {
        (self.generation, self.spec, self.due) = (generation, spec, Some(Instant::now()));
        (self.checked, self.fetch_failure, self.failures) = (None, None, 0);
        self.manifest = None;
        let mut update = self.obey_monitor_mode();
        // What a policy that is not loaded freezes can be narrowed without loading it.
        if let Some(active) = &mut self.active
            && active.chain_entry.program.is_err()
        {
            active.chain_entry.scope = self.spec.scope.clone().unwrap_or_default();
            update = ChainUpdate::Needed;
        }
        update
    }

    /// Switching to monitor is how an admin lifts a freeze, so it must work even if nothing loads.
    fn obey_monitor_mode(&mut self) -> ChainUpdate {
        match &mut self.active {
            Some(active)
                if self.spec.mode == Mode::Monitor && active.chain_entry.mode == Mode::Enforce =>
            {
                active.chain_entry.mode = Mode::Monitor;
                ChainUpdate::Needed
            }
            _ => ChainUpdate::NotNeeded,
        }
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

    pub fn failure(&self) -> Option<&LoadFailure> {
        let rejection = self
            .checked
            .as_ref()
            .and_then(|checked| checked.rejection.as_ref());
        self.fetch_failure
            .as_ref()
            .or(rejection.map(|(failure, _)| failure))
    }

    /// Whether the first attempt at this spec has yet to end.
    pub fn is_loading(&self) -> bool {
        self.checked.is_none() && self.fetch_failure.is_none()
    }

    pub fn begin(&mut self) -> Attempt {
        self.due = None;
        let is_still_valid = |checked: &&CheckedComponent| {
            checked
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
            checked_digest: self
                .checked
                .as_ref()
                .filter(is_still_valid)
                .map(|checked| checked.digest.clone()),
        };
        Attempt {
            name: self.name.clone(),
            uid: self.uid.clone(),
            restore: self.last_good.clone().filter(|_| self.program().is_none()),
            fetch,
        }
    }

    pub fn finish(&mut self, (outcome, manifest): EndedAttempt) -> ChainUpdate {
        (self.fetch_failure, self.manifest) = (None, manifest);
        let mut changed = false;
        match outcome {
            LoadOutcome::Restored(spec, chain_entry) => {
                self.restore(*spec, chain_entry);
                return ChainUpdate::Needed;
            }
            LoadOutcome::Unchanged => {}
            LoadOutcome::Unfetched(failure) => self.fetch_failure = Some(failure),
            LoadOutcome::Rejected { digest, failure } => {
                self.checked = Some(CheckedComponent {
                    digest,
                    rejection: Some((failure, Instant::now())),
                });
            }
            LoadOutcome::Accepted {
                digest,
                chain_entry,
                report,
            } => {
                self.checked = Some(CheckedComponent {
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
        // A policy that is not loaded stands in the chain with the cause, which the Warnings of its freeze repeat.
        if let (Some(cause), Some(active)) = (cause, &mut self.active)
            && let Err(shown) = &mut active.chain_entry.program
        {
            changed = *shown != cause;
            *shown = cause;
        }
        self.due = self.pause().map(|pause| Instant::now() + pause);
        if changed {
            ChainUpdate::Needed
        } else {
            ChainUpdate::NotNeeded
        }
    }

    fn restore(&mut self, spec: PoolPolicySpec, chain_entry: ChainEntry) {
        let generation = self.last_good.as_ref().map_or(0, |good| good.generation);
        let is_current = generation == self.generation && spec == self.spec;
        let digest = chain_entry
            .program
            .as_ref()
            .ok()
            .map(|program| program.digest.clone());
        self.active = Some(ActiveVersion {
            chain_entry,
            generation,
            source: spec.source,
            since: Timestamp::now(),
        });
        self.obey_monitor_mode();
        self.checked = digest
            .filter(|_| is_current)
            .map(|digest| CheckedComponent {
                digest,
                rejection: None,
            });
        self.failures = 0;
        self.due = (!is_current || self.spec.follows_source()).then(Instant::now);
    }

    fn activate(&mut self, chain_entry: ChainEntry) {
        self.active = Some(ActiveVersion {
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
