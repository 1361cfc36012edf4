//! Writes statuses, their events and the copies of components, apart from the loop so that a slow API server delays no policy.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;
use tokio::{sync::watch, time::sleep};

use super::news;
use crate::{
    cluster::{
        Recorder,
        pool_policy::{PoolPolicy, PoolPolicyStatus, Store, StoredComponent},
    },
    policy::Program,
};

/// Counts change with every node that comes or goes.
const PACE: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(5);

/// By the object's name and UID.
pub(super) type Statuses = BTreeMap<(String, String), Wanted>;

#[derive(Clone)]
pub(super) struct Wanted {
    pub status: PoolPolicyStatus,
    /// The status that an earlier leader left, whose news has been told.
    pub found: Arc<PoolPolicyStatus>,
    /// The field manager that last wrote to the spec.
    pub manager: Option<String>,
    /// The one in use, which the status names as the last good version.
    pub program: Option<Arc<Program>>,
    pub is_built_in: bool,
}

impl PartialEq for Wanted {
    fn eq(&self, other: &Self) -> bool {
        self.status == other.status
    }
}

/// What the cluster holds for one policy.
#[derive(Default)]
struct Written {
    status: Option<PoolPolicyStatus>,
    /// The digest of the component that has a copy.
    stored: Option<String>,
    /// The digest of a component whose copy is the only one.
    tidied: Option<String>,
    /// Why there is no copy, as last reported.
    complaint: Option<String>,
}

pub(super) async fn report(
    store: &Store,
    recorder: Recorder,
    mut wanted: watch::Receiver<Statuses>,
) {
    let mut written = BTreeMap::<_, Written>::new();
    loop {
        let statuses = wanted.borrow_and_update().clone();
        for (object, gone) in written.extract_if(.., |object, _| !statuses.contains_key(object)) {
            let message = news::of_removal(gone.status.as_ref());
            tell(&recorder, &object, false, "PolicyRemoved", message);
        }
        let mut failed = false;
        for (object, wanted) in statuses {
            let (name, uid) = &object;
            let written = written.entry(object.clone()).or_default();
            let tell =
                |warning, reason, message| tell(&recorder, &object, warning, reason, message);
            if let Err(error) = written.update(store, (name, uid), wanted, tell).await {
                tracing::warn!(
                    policy = name,
                    "cannot write the PoolPolicy's status: {error:#}"
                );
                failed = true;
            }
            failed |= written.complaint.is_some();
        }
        sleep(if failed { RETRY } else { PACE }).await;
        if !failed && wanted.changed().await.is_err() {
            return;
        }
    }
}

impl Written {
    /// The new copy, then the status that names it, then the end of the old copy: a crash leaves one that is whole.
    async fn update(
        &mut self,
        store: &Store,
        (name, policy_uid): (&str, &str),
        wanted: Wanted,
        tell: impl Fn(bool, &'static str, String),
    ) -> anyhow::Result<()> {
        let Wanted {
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
        let mut complaint = None;
        if let (Some(program), Some(copy), Some(good)) = (&program, copy, &mut status.last_good) {
            if !is_built_in && self.stored.as_deref() != Some(copy.digest) {
                let stored = copy.write(name, &program.bytes).await;
                self.stored = stored.is_ok().then(|| copy.digest.into());
                complaint = stored.err().map(|error| {
                    format!("The cluster has no copy of the component, so a restart needs its source: {error:#}")
                });
            }
            good.stored = complaint.is_none();
        }
        if let Some(new) = complaint.clone().filter(|_| complaint != self.complaint) {
            tell(true, "PolicyNotStored", new);
        }
        self.complaint = complaint;
        if self.status.as_ref() != Some(&status) {
            store.write_status(name, policy_uid, &status).await?;
            let old = self.status.as_ref().unwrap_or(&found);
            for (warning, reason, message) in news::of_status(old, &status, manager.as_deref()) {
                tell(warning, reason, message);
            }
            self.status = Some(status);
        }
        if let Some(copy) = copy.filter(|copy| self.tidied.as_deref() != Some(copy.digest)) {
            self.stored.take_if(|stored| stored != copy.digest);
            match copy.delete_others().await {
                Ok(()) => self.tidied = Some(copy.digest.into()),
                // They do no harm, and the next change of the status tries again.
                Err(error) => tracing::debug!(policy = name, "{error:#}"),
            }
        }
        Ok(())
    }
}

fn tell(
    recorder: &Recorder,
    (name, uid): &(String, String),
    warning: bool,
    reason: &'static str,
    message: String,
) {
    if warning {
        tracing::warn!(policy = name, "{message}");
    } else {
        tracing::info!(policy = name, "{message}");
    }
    recorder.record(reference(name, uid), warning, reason, message);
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
