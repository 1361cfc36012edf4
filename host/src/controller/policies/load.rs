//! Turns a spec into a chain entry: fetches and verifies the component, compiles it, validates its settings and tries
//! it on the cluster. An entry is accepted only if every step succeeds, and a failure names its step.

use std::time::Duration;

use anyhow::anyhow;

use super::{
    blocking,
    fetch::{self, Content, Fetch, Manifest},
};
use crate::{
    cluster::pool_policy::{LastGood, PoolPolicySpec, Store},
    controller::decider::count_run,
    model::{Snapshot, Topology},
    oci::{Unavailable, Unverified},
    policy::{Chain, ChainEntry, Program, Report},
};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct LoadFailure {
    /// The step that failed, as the reason of the Ready condition.
    pub reason: &'static str,
    pub message: String,
    /// The pause that a registry has asked for.
    pub retry_after: Option<Duration>,
}

impl LoadFailure {
    pub fn of<E: std::fmt::Display>(reason: &'static str) -> impl FnOnce(E) -> Self {
        move |error| Self {
            reason,
            message: format!("{error:#}"),
            retry_after: None,
        }
    }

    fn to_fetch(error: anyhow::Error) -> Self {
        let reason = match error.is::<Unverified>() {
            true => "SignatureInvalid",
            false => "FetchFailed",
        };
        Self {
            retry_after: (error.downcast_ref::<Unavailable>()).and_then(|reply| reply.retry_after),
            ..Self::of(reason)(error)
        }
    }
}

/// One look at a policy's source.
pub(super) struct Attempt {
    pub name: String,
    pub uid: String,
    /// The version to load first, while none is in use.
    pub restore: Option<LastGood>,
    pub fetch: Fetch,
}

/// How an attempt ended, and what is then known of the spec's manifest.
pub(super) type EndedAttempt = (LoadOutcome, Option<Manifest>);

pub(super) enum LoadOutcome {
    /// The last good version, and the spec that it had. The source has not been looked at.
    Restored(Box<PoolPolicySpec>, ChainEntry),
    Unfetched(LoadFailure),
    /// The source still holds the component that was last accepted or rejected.
    Unchanged,
    Rejected {
        digest: String,
        failure: LoadFailure,
    },
    Accepted {
        digest: String,
        chain_entry: ChainEntry,
        report: Option<Box<Report>>,
    },
}

/// The cluster and the chain that a candidate is tried in.
pub(super) struct TrialContext {
    pub snapshot: Snapshot,
    pub before: Vec<ChainEntry>,
    pub after: Vec<ChainEntry>,
}

impl Attempt {
    /// `trial` is awaited only if there is something new to try.
    pub async fn run(
        mut self,
        store: &Store,
        trial: impl Future<Output = Option<TrialContext>>,
    ) -> EndedAttempt {
        (self.outcome(store, trial).await, self.fetch.manifest)
    }

    async fn outcome(
        &mut self,
        store: &Store,
        trial: impl Future<Output = Option<TrialContext>>,
    ) -> LoadOutcome {
        if let Some(good) = &self.restore {
            match restore(store, &self.name, &self.uid, good).await {
                Ok((spec, chain_entry)) => return LoadOutcome::Restored(spec.into(), chain_entry),
                Err(error) => {
                    tracing::warn!(
                        policy = self.name,
                        "cannot load the last good version: {error:#}"
                    );
                }
            }
        }
        let content = match self.fetch.run(store).await {
            Ok(Some(content)) => content,
            Ok(None) => return LoadOutcome::Unchanged,
            Err(error) => return LoadOutcome::Unfetched(LoadFailure::to_fetch(error)),
        };
        let digest = content.digest();
        if self.fetch.checked_digest.as_ref() == Some(&digest) {
            return LoadOutcome::Unchanged;
        }
        match self.check(content, &digest, trial).await {
            Ok((chain_entry, report)) => LoadOutcome::Accepted {
                digest,
                chain_entry,
                report: report.map(Box::new),
            },
            Err(failure) => LoadOutcome::Rejected { digest, failure },
        }
    }

    /// The steps after the fetch. The report is that of the trial, if there was a cluster to try the component on.
    async fn check(
        &self,
        content: Content,
        digest: &str,
        trial: impl Future<Output = Option<TrialContext>>,
    ) -> Result<(ChainEntry, Option<Report>), LoadFailure> {
        let spec = &self.fetch.spec;
        if let Some(pin) = spec.pinned_digest().filter(|pin| pin != digest) {
            return Err(LoadFailure::of("DigestMismatch")(format!(
                "the source holds {digest}, but spec.sha256 asks for {pin}; correct one of them"
            )));
        }
        let chain_entry = compile(&self.name, spec, content).await?;
        let Some(trial) = trial.await else {
            return Ok((chain_entry, None));
        };
        let candidate = chain_entry.clone();
        let report = blocking(move || trial.report_on(candidate))
            .await
            .map_err(LoadFailure::of("TrialFailed"))?;
        match report.error {
            Some(message) => Err(LoadFailure::of("TrialFailed")(message)),
            None => Ok((chain_entry, Some(report))),
        }
    }
}

/// The last good version needs no trial: it was in use.
pub(super) async fn restore(
    store: &Store,
    name: &str,
    uid: &str,
    good: &LastGood,
) -> anyhow::Result<(PoolPolicySpec, ChainEntry)> {
    let (spec, content) = fetch::last_good(store, uid, good).await?;
    let chain_entry = compile(name, &spec, content).await;
    Ok((
        spec,
        chain_entry.map_err(|failure| anyhow!(failure.message))?,
    ))
}

/// Compiles the component, and has it check its settings.
async fn compile(
    name: &str,
    spec: &PoolPolicySpec,
    content: Content,
) -> Result<ChainEntry, LoadFailure> {
    let mut chain_entry = unloaded(name, spec, String::new());
    let compiled = blocking(move || {
        let program = match content {
            Content::Compiled(program) => program,
            Content::Bytes(bytes) => {
                Program::load(&bytes).map_err(LoadFailure::of("InvalidComponent"))?
            }
        };
        (program.validate(&chain_entry.settings)).map_err(LoadFailure::of("InvalidSettings"))?;
        chain_entry.program = Ok(program);
        Ok(chain_entry)
    });
    compiled
        .await
        .map_err(LoadFailure::of("InvalidComponent"))?
}

impl TrialContext {
    fn report_on(self, candidate: ChainEntry) -> Report {
        let position = self.before.len();
        let chain = Chain::new(
            self.before
                .into_iter()
                .chain([candidate])
                .chain(self.after)
                .collect(),
        );
        let topology = Topology::new(&self.snapshot);
        let report = chain.report_on(position, &chain.run(&topology), &topology);
        count_run(&report);
        report
    }
}

/// Stands in the chain for a policy that is not loaded. If enforced, it freezes what the policy governs.
pub fn unloaded(name: &str, spec: &PoolPolicySpec, cause: String) -> ChainEntry {
    ChainEntry {
        name: name.into(),
        program: Err(cause),
        settings: spec.settings.clone(),
        mode: spec.mode,
        allow: spec.allow,
        scope: spec.scope.clone().unwrap_or_default(),
        order: Some(spec.order),
        replaces: spec.replaces.as_deref().map(Into::into),
    }
}
