//! The command's side of a `SnapshotRequest`. It gives a whole answer or an error, and never waits for ever.

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use futures::TryStreamExt;
use jiff::SignedDuration;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, PostParams, WatchEvent, WatchParams},
};
use tokio::time::timeout;

use super::{MAX_ANSWER, SnapshotRequest, SnapshotRequestSpec, TIMEOUT};
use crate::cluster::{
    api::{describe, status_code, within},
    leader::Election,
    takeover::current_holder,
};

/// A leader takes a request at once, even if it cannot answer yet.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(10);
const PART_TIMEOUT: Duration = Duration::from_secs(90);
const DIRECT_READ_ADVICE: &str =
    "To read Azure directly, give --cloud-config and the controller's flags";

/// The answer of the leader that serves this class.
pub async fn ask(client: &Client, class: Option<&str>) -> Result<Vec<u8>> {
    let requests = Api::<SnapshotRequest>::all(client.clone());
    let load_balancer_class = class.map(Into::into);
    let mut request = SnapshotRequest::new(
        "",
        SnapshotRequestSpec {
            load_balancer_class,
        },
    );
    (request.metadata.name, request.metadata.generate_name) = (None, Some("ask-".into()));
    let request = within(TIMEOUT, requests.create(&PostParams::default(), &request))
        .await
        .map_err(cannot_ask)?;
    let received = receive(&requests, &request).await;
    if !matches!(received, Ok(Some(_))) {
        // If this fails, the next leader deletes it.
        let (name, options) = (request.name_any(), DeleteParams::default());
        let _ = within(TIMEOUT, requests.delete(&name, &options)).await;
    }
    match received? {
        Some(answer) => Ok(answer),
        None => bail!(
            "{}. {DIRECT_READ_ADVICE}",
            why_unanswered(client, class).await
        ),
    }
}

/// `None` if no controller takes the request.
async fn receive(
    requests: &Api<SnapshotRequest>,
    request: &SnapshotRequest,
) -> Result<Option<Vec<u8>>> {
    let only_this = WatchParams::default().fields(&format!("metadata.name={}", request.name_any()));
    let version = request.resource_version().unwrap_or_default();
    let watch = within(TIMEOUT, requests.watch(&only_this, &version)).await;
    let mut events = pin!(watch.map_err(cannot_ask)?);
    let (mut controller, mut answer, mut parts) = (None, Vec::new(), 0);
    loop {
        let limit = match controller {
            None => ACCEPT_TIMEOUT,
            Some(_) => PART_TIMEOUT,
        };
        let Ok(event) = timeout(limit, events.try_next()).await else {
            return match controller {
                None => Ok(None),
                Some(name) => bail!("the controller on {name} has stopped answering; ask again"),
            };
        };
        let status = match event.map_err(cannot_ask)? {
            Some(WatchEvent::Added(now) | WatchEvent::Modified(now)) => now.status,
            Some(WatchEvent::Bookmark(_)) => None,
            Some(WatchEvent::Error(status)) => return Err(cannot_ask(kube::Error::Api(status))),
            Some(WatchEvent::Deleted(_)) | None => bail!("the answer broke off; ask again"),
        };
        let Some(status) = status else { continue };
        let name = controller.insert(status.controller.escape_debug().to_string());
        if let Some(error) = status.error {
            let error = error.replace(char::is_control, " ");
            bail!("the controller on {name} cannot answer: {error}");
        }
        let Some(part) = status.part.filter(|part| part.number > parts) else {
            continue;
        };
        parts += 1;
        ensure!(part.number == parts, "the answer lacks a part; ask again");
        (STANDARD.decode_vec(part.data, &mut answer)).context("the answer is damaged")?;
        ensure!(answer.len() <= MAX_ANSWER, "the answer is too large");
        if parts >= part.of {
            return Ok(Some(answer));
        }
    }
}

fn cannot_ask(error: kube::Error) -> anyhow::Error {
    let cause = match status_code(&error) {
        Some(404) => format!(
            "the cluster lacks the CRD snapshotrequests.poolkeeper.io, which is among the chart's. {DIRECT_READ_ADVICE}"
        ),
        Some(403) => "you need the rights to create, watch and delete \
                      snapshotrequests.poolkeeper.io, which an administrator can grant"
            .into(),
        _ => describe(&error),
    };
    anyhow!("cannot ask the controller: {cause}")
}

/// Why no controller took the request, as far as the default Lease shows it to the caller.
async fn why_unanswered(client: &Client, class: Option<&str>) -> String {
    if let Some(class) = class {
        return format!("no controller for class {class} is running, or it has no right to answer");
    }
    let usual = Election::default();
    let leases = Api::<Lease>::namespaced(client.clone(), &usual.namespace);
    let lease = within(TIMEOUT, leases.get(&usual.name)).await;
    match lease.ok().and_then(|lease| current_holder(lease, SignedDuration::from_secs(1))) {
        Some(holder) => format!(
            "no controller answered. {} holds the Lease {}/{}: it has just stopped, is not a poolkeeper of this \
             version, or lacks the chart's rights to snapshotrequests",
            holder.escape_debug(),
            usual.namespace,
            usual.name
        ),
        None => "no controller is running, or it has no right to answer. One that serves a class answers only \
                 to --load-balancer-class, and one in shadow mode never does"
            .into(),
    }
}
