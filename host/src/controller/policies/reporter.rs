//! Writes statuses, their events and the copies of components. This runs apart from the loading of policies, so that a
//! slow API server delays no policy.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;
use tokio::{sync::watch, time::sleep};

use super::events::{self, PolicyEvent};
use crate::{
    cluster::{
        Recorder,
        pool_policy::{PoolPolicy, PoolPolicyStatus, Store, StoredComponent},
    },
    policy::Program,
};

/// The least time between writes, since the counts in a status change with every node that comes or goes.
const PACE: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(5);

/// By the object's name and UID.
pub(super) type Statuses = BTreeMap<(String, String), WantedStatus>;

#[derive(Clone)]
pub(super) struct WantedStatus {
    pub status: PoolPolicyStatus,
    /// The status that an earlier leader left, whose events have been sent.
    pub found: Arc<PoolPolicyStatus>,
    /// The field manager that last wrote to the spec.
    pub manager: Option<String>,
    /// The one in use, which the status names as the last good version.
    pub program: Option<Arc<Program>>,
    pub is_built_in: bool,
}

impl PartialEq for WantedStatus {
    fn eq(&self, other: &Self) -> bool {
        self.status == other.status
    }
}

/// What the cluster holds for one policy.
#[derive(Default)]
struct Published {
    status: Option<PoolPolicyStatus>,
    /// The digest of the component that has a copy.
    stored: Option<String>,
    /// The digest of the component for which the copies of all others have been deleted.
    tidied: Option<String>,
    /// Why there is no copy, as last reported.
    store_error: Option<String>,
}

pub(super) async fn report(
    store: &Store,
    recorder: Recorder,
    mut wanted: watch::Receiver<Statuses>,
) {
    let mut published = BTreeMap::<_, Published>::new();
    loop {
        let statuses = wanted.borrow_and_update().clone();
        for (object, gone) in published.extract_if(.., |object, _| !statuses.contains_key(object)) {
            let message = events::of_removal(gone.status.as_ref());
            record(
                &recorder,
                &object,
                PolicyEvent::normal("PolicyRemoved", message),
            );
        }
        let mut failed = false;
        for (object, wanted) in statuses {
            let (name, uid) = &object;
            let published = published.entry(object.clone()).or_default();
            let record = |event| record(&recorder, &object, event);
            if let Err(error) = published.update(store, (name, uid), wanted, record).await {
                tracing::warn!(
                    policy = name,
                    "cannot write the PoolPolicy's status: {error:#}"
                );
                failed = true;
            }
            failed |= published.store_error.is_some();
        }
        sleep(if failed { RETRY } else { PACE }).await;
        if !failed && wanted.changed().await.is_err() {
            return;
        }
    }
}

impl Published {
    /// Writes the new copy, then the status that names it, and then deletes the old copy. So after a crash the status
    /// always names a complete copy.
    async fn update(
        &mut self,
        store: &Store,
        (name, policy_uid): (&str, &str),
        wanted: WantedStatus,
        record: impl Fn(PolicyEvent),
    ) -> anyhow::Result<()> {
        let WantedStatus {
            mut status,
            found,
            manager,
            program,
            is_built_in,
        } = wanted;
        let copy = program.as_ref().map(|program| StoredComponent {
            store,
            policy_uid,
            digest: &program.digest,
        });
        let mut store_error = None;
        if let (Some(program), Some(copy), Some(good)) = (&program, copy, &mut status.last_good) {
            if !is_built_in && self.stored.as_deref() != Some(copy.digest) {
                let stored = copy.write(name, &program.bytes).await;
                self.stored = stored.is_ok().then(|| copy.digest.into());
                store_error = stored.err().map(|error| {
                    format!("The cluster has no copy of the component, so a restart needs its source: {error:#}")
                });
            }
            good.stored = store_error.is_none();
        }
        if let Some(new) = store_error
            .clone()
            .filter(|_| store_error != self.store_error)
        {
            record(PolicyEvent::warning("PolicyNotStored", new));
        }
        self.store_error = store_error;
        if self.status.as_ref() != Some(&status) {
            store.write_status(name, policy_uid, &status).await?;
            let old = self.status.as_ref().unwrap_or(&found);
            for event in events::of_status(old, &status, manager.as_deref()) {
                record(event);
            }
            self.status = Some(status);
        }
        if let Some(copy) = copy.filter(|copy| self.tidied.as_deref() != Some(copy.digest)) {
            self.stored.take_if(|stored| stored != copy.digest);
            match copy.delete_others().await {
                Ok(()) => self.tidied = Some(copy.digest.into()),
                // Old copies do no harm, and the next change of the status tries again.
                Err(error) => tracing::debug!(policy = name, "{error:#}"),
            }
        }
        Ok(())
    }
}

fn record(recorder: &Recorder, (name, uid): &(String, String), event: PolicyEvent) {
    let PolicyEvent {
        is_warning,
        reason,
        message,
    } = event;
    if is_warning {
        tracing::warn!(policy = name, "{message}");
    } else {
        tracing::info!(policy = name, "{message}");
    }
    recorder.record(reference(name, uid), is_warning, reason, message);
}

fn reference(name: &str, uid: &str) -> ObjectReference {
    ObjectReference {
        api_version: Some(PoolPolicy::api_version(&()).into()),
        kind: Some(PoolPolicy::kind(&()).into()),
        name: Some(name.into()),
        uid: Some(uid.into()),
        ..ObjectReference::default()
    }
}
