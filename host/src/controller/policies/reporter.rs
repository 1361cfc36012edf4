//! Writes statuses and their events, apart from the loop so that a slow API server delays no policy.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;
use tokio::{sync::watch, time::sleep};

use crate::cluster::{
    Recorder,
    pool_policy::{PoolPolicy, PoolPolicyStatus, Store},
};

/// Counts change with every node that comes or goes.
const PACE: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(5);

/// By the object's name and UID.
pub(super) type Statuses = BTreeMap<(String, String), PoolPolicyStatus>;

pub(super) async fn report(
    store: &Store,
    recorder: Recorder,
    mut wanted: watch::Receiver<Statuses>,
) {
    let mut written = Statuses::new();
    loop {
        let statuses = wanted.borrow_and_update().clone();
        written.retain(|object, _| statuses.contains_key(object));
        let mut failed = false;
        for (object, status) in statuses {
            let ((name, uid), old) = (&object, written.get(&object));
            if old == Some(&status) {
                continue;
            }
            if let Err(error) = store.write_status(name, uid, &status).await {
                tracing::warn!(
                    policy = name,
                    "cannot write the PoolPolicy's status: {error:#}"
                );
                failed = true;
                continue;
            }
            for (warning, reason, message) in news(old, &status) {
                if warning {
                    tracing::warn!(policy = name, "{message}");
                } else {
                    tracing::info!(policy = name, "{message}");
                }
                recorder.record(reference(name, uid), warning, reason, message);
            }
            written.insert(object, status);
        }
        sleep(if failed { RETRY } else { PACE }).await;
        if !failed && wanted.changed().await.is_err() {
            return;
        }
    }
}

/// Each event that a change of status deserves: whether it is a Warning, its reason and its message.
fn news(
    old: Option<&PoolPolicyStatus>,
    new: &PoolPolicyStatus,
) -> Vec<(bool, &'static str, String)> {
    let same_version = old.filter(|old| {
        old.digest == new.digest && old.observed_generation == new.observed_generation
    });
    let known = same_version.map_or(&[][..], |old| &old.conditions);
    let fresh = (new.conditions.iter()).filter(|new| {
        !known
            .iter()
            .any(|old| old.type_ == new.type_ && old.reason == new.reason)
    });
    let event =
        fresh.filter_map(
            |condition| match (&*condition.type_, condition.status == "True") {
                ("Ready", true) => {
                    let (component, digest) = new.component.as_ref().zip(new.digest.as_ref())?;
                    Some((
                        false,
                        "PolicyLoaded",
                        format!("{} with {component} ({digest})", condition.reason),
                    ))
                }
                ("Ready", false) if condition.reason != "Loading" => {
                    Some((true, "PolicyFailed", condition.message.clone()))
                }
                ("Held", true) => Some((true, "MembershipHeld", condition.message.clone())),
                _ => None,
            },
        );
    event.collect()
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
