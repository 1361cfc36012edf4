//! Keeps the engine's chain in step with the cluster's `PoolPolicy` objects, and their status in step with the chain.

mod assessment;
mod events;
mod fetch;
mod load;
mod policy_set;
mod policy_state;
mod reporter;
mod standby;
mod status;
#[cfg(test)]
mod tests;

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::Context;
use futures::{
    StreamExt,
    future::{Abortable, join_all},
    stream::FuturesUnordered,
};
use kube::ResourceExt;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use self::{
    assessment::Assessment,
    fetch::{Content, Fetch},
    load::TrialContext,
    policy_set::{DueAttempt, PolicySet},
    policy_state::PolicyState,
    reporter::Statuses,
};
pub use self::{load::unloaded, standby::stand_by};
use super::Handle;
use crate::{
    cluster::{
        Client, Recorder,
        pool_policy::{Listing, PoolPolicySpec, Store},
    },
    policy::{Chain, ChainEntry, Program},
    telemetry::metrics,
};

/// How long the first chain waits for enforced policies. Those still loading then freeze what they govern.
const LOAD_WAIT_AT_START: Duration = Duration::from_secs(20);

/// The chain entries that a controller starting now would add to those of its flags. Writes nothing.
pub async fn read_once(client: &Client) -> anyhow::Result<Vec<ChainEntry>> {
    let store = Store::new(client.clone());
    let mut policies = store.list().await?;
    policies.sort_by_key(ResourceExt::name_any);
    let chain_entries = policies.iter().map(async |policy| {
        let mut state = PolicyState::new(policy, true);
        while state.is_loading() {
            let ended = state.begin().run(&store, async { None }).await;
            state.finish(ended);
        }
        let cause = state.failure().map(|failure| failure.message.clone());
        match state.active {
            Some(active) => active.chain_entry,
            None => unloaded(&policy.name_any(), &policy.spec, cause.unwrap_or_default()),
        }
    });
    let mut chain_entries = join_all(chain_entries).await;
    chain_entries.sort_by(|one, other| one.rank().cmp(&other.rank()));
    Ok(chain_entries)
}

/// The component that a spec's source holds now. Writes nothing.
pub async fn fetch_once(client: &Client, spec: &PoolPolicySpec) -> anyhow::Result<Arc<Program>> {
    let mut fetch = Fetch {
        spec: spec.clone(),
        loaded: None,
        checked_digest: None,
        manifest: None,
    };
    let content = fetch.run(&Store::new(client.clone())).await?;
    match content.context("its source gave no component")? {
        Content::Compiled(program) => Ok(program),
        Content::Bytes(bytes) => Ok(blocking(move || Program::load(&bytes)).await??),
    }
}

/// Publishes the chain of `from_flags` followed by the cluster's policies, until the engine ends. In shadow mode
/// it writes nothing.
pub async fn run(
    client: Client,
    from_flags: Chain,
    chains: watch::Sender<Option<Arc<Chain>>>,
    engine: Handle,
    shadow: bool,
) {
    let store = Store::new(client.clone());
    let (listing, listed) = watch::channel(Listing::Unknown);
    let (statuses, to_write) = watch::channel(Statuses::new());
    let to_record = listed.clone();
    let every_write = async {
        let report = reporter::report(&store, Recorder::new(client), to_write);
        tokio::join!(report, store.record_enforced_policies(to_record));
    };
    tokio::select! {
        () = store.watch(listing) => {}
        () = every_write, if !shadow => {}
        () = reconcile(&store, PolicySet::new(from_flags), listed, &engine, chains, statuses) => {}
    }
}

/// Loads policies as they come due, and publishes the chain and the statuses whenever they change.
async fn reconcile(
    store: &Store,
    mut policy_set: PolicySet,
    mut listed: watch::Receiver<Listing>,
    engine: &Handle,
    chains: watch::Sender<Option<Arc<Chain>>>,
    statuses: watch::Sender<Statuses>,
) {
    let (mut decided, mut attempts) = (engine.decided(), FuturesUnordered::new());
    let awaits_azure = watch::Sender::new(false);
    let (assessments, mut assessed) = watch::channel(None::<Assessment>);
    let mut assessing = pin!(assessment::run(
        engine,
        awaits_azure.subscribe(),
        assessments
    ));
    let wait_ends = Instant::now() + LOAD_WAIT_AT_START;
    loop {
        // Until the engine has decided once, it has no picture of the cluster to try a policy on.
        let can_try = decided.borrow().is_some();
        for due in policy_set.begin_due() {
            let DueAttempt {
                key,
                attempt,
                neighbours: (before, after),
                registration,
            } = due;
            let trial = async move {
                let snapshot = if can_try {
                    engine.snapshot().await
                } else {
                    None
                };
                snapshot.map(|snapshot| TrialContext {
                    snapshot,
                    before,
                    after,
                })
            };
            attempts.push(Abortable::new(
                async move { (key, attempt.run(store, trial).await) },
                registration,
            ));
        }
        let is_waiting =
            chains.borrow().is_none() && Instant::now() < wait_ends && policy_set.awaits_enforced();
        if !is_waiting {
            let awaits = policy_set.awaits_azure();
            awaits_azure.send_if_modified(|old| std::mem::replace(old, awaits) != awaits);
            if let Some(chain) = policy_set.changed_chain() {
                chains.send_replace(Some(chain));
            }
            let wanted = policy_set.statuses();
            statuses.send_if_modified(|current| std::mem::replace(current, wanted) != *current);
            metrics().set_policies_not_loaded(policy_set.not_loaded());
        }
        let wake = policy_set
            .next_due()
            .into_iter()
            .chain(is_waiting.then_some(wait_ends))
            .min();
        tokio::select! {
            Ok(()) = listed.changed() => policy_set.take_listing(&listed.borrow_and_update()),
            Some(ended) = attempts.next() => {
                if let Ok((key, outcome)) = ended {
                    policy_set.finish(&key, outcome);
                }
            }
            changed = decided.changed() => {
                let Some(latest) = changed.ok().and_then(|()| decided.borrow_and_update().clone()) else { return };
                policy_set.take_run(&latest.chain, &latest.reports);
            }
            () = &mut assessing => return,
            Ok(()) = assessed.changed() => {
                if let Some(assessment) = &*assessed.borrow_and_update() {
                    policy_set.take_assessment(assessment);
                }
            }
            () = sleep_until(wake.unwrap_or(wait_ends)), if wake.is_some() => {}
        }
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> anyhow::Result<T> {
    Ok(tokio::task::spawn_blocking(work).await?)
}
