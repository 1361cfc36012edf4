//! Makes a plan's changes to Services and Nodes. No write reaches an object that was made again under the same name, and
//! none starts once the fence has closed.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use ipnet::IpNet;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::{
    Api, Client,
    api::{DeleteParams, GetParams, Patch, PatchParams, Preconditions},
    core::Request,
};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{
    Event, Recorder,
    api::{describe, status_code, within},
    kinds::Watched,
    node_patch::{NodePatch, node_patch},
    range_claims::RangeClaims,
};
use crate::{
    fence::Fence,
    model::{ClusterChange, ClusterEdit, Node, Subject, service::PROGRAMMED},
};

/// Bounds connections, not the rate: the API server's own fairness does that.
const CONCURRENCY: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(20);
const CONFLICT_RETRIES: usize = 5;

/// Where the controller's changes to Kubernetes go.
#[async_trait]
pub trait Sink: Send + Sync {
    async fn write(&self, change: &ClusterChange) -> Result<(), WriteError>;

    fn event(&self, event: Event);
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WriteError {
    /// Not a fault: the watch will report the change, and the next plan takes it into account.
    #[error("the cluster has changed since the plan was made")]
    Outdated,
    #[error("this process is no longer the leader")]
    Fenced,
    #[error("{0}")]
    Failed(String),
}

impl From<kube::Error> for WriteError {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = &error else {
            return Self::Failed(describe(&error));
        };
        // The object was made again, or is being deleted and takes no new finalizer.
        let mut causes = status.details.iter().flat_map(|details| &details.causes);
        let was_replaced = causes
            .any(|cause| ["metadata.uid", "metadata.finalizers"].contains(&cause.field.as_str()));
        if was_replaced || matches!(status.code, 404 | 409) {
            Self::Outdated
        } else {
            Self::Failed(describe(&error))
        }
    }
}

#[derive(Clone)]
pub struct Writer {
    client: Client,
    fence: Fence,
    recorder: Recorder,
    slots: Arc<Semaphore>,
    claims: Arc<RangeClaims>,
}

#[async_trait]
impl Sink for Writer {
    async fn write(&self, change: &ClusterChange) -> Result<(), WriteError> {
        let write = async {
            let _slot = self.slots.acquire().await;
            match &change.subject {
                Subject::Service(key) => self.write_service(key, change).await,
                Subject::Node(name) => self.write_node(name, change).await,
            }
        };
        tokio::select! {
            biased;
            () = self.fence.wait_until_closed() => Err(WriteError::Fenced),
            outcome = write => outcome,
        }
    }

    fn event(&self, event: Event) {
        self.recorder
            .record(event.object(), event.warning, event.reason, event.message);
    }
}

impl Writer {
    pub fn new(client: Client, fence: Fence) -> Self {
        let recorder = Recorder::new(client.clone());
        Self {
            client,
            fence,
            recorder,
            slots: Semaphore::new(CONCURRENCY).into(),
            claims: Arc::default(),
        }
    }

    /// Patches without reading first, which is all that upstream's role allows. A UID cannot be changed, so naming it
    /// makes the patch fail on any other object.
    async fn write_service(&self, key: &str, change: &ClusterChange) -> Result<(), WriteError> {
        let (namespace, name) = key.split_once('/').ok_or(WriteError::Outdated)?;
        let (services, parameters) = (
            Api::<core::Service>::namespaced(self.client.clone(), namespace),
            parameters(),
        );
        // A strategic patch replaces the addresses, and merges conditions by their type.
        let patch_status = async |status: Value| {
            let patch = json!({"metadata": {"uid": change.uid}, "status": status});
            within(
                TIMEOUT,
                services.patch_status(name, &parameters, &Patch::Strategic(patch)),
            )
            .await
        };
        let edit_finalizers = async |directive: &str, finalizer: &str| {
            let patch = json!({"metadata": {"uid": change.uid, directive: [finalizer]}});
            within(
                TIMEOUT,
                services.patch(name, &parameters, &Patch::Strategic(patch)),
            )
            .await
        };
        match &change.edit {
            ClusterEdit::AddFinalizer(finalizer) => {
                edit_finalizers("finalizers", finalizer).await?
            }
            ClusterEdit::SetIngress(addresses) => {
                let ingress: Value = addresses.iter().map(|ip| json!({"ip": ip})).collect();
                let mut status = json!({"loadBalancer": {"ingress": ingress}});
                if let Some(condition) = &change.with_condition {
                    status["conditions"] = json!([condition]);
                }
                patch_status(status).await?
            }
            ClusterEdit::SetProgrammed(Some(condition)) => {
                patch_status(json!({"conditions": [condition]})).await?
            }
            ClusterEdit::SetProgrammed(None) => {
                patch_status(json!({"conditions": [{"type": PROGRAMMED, "$patch": "delete"}]}))
                    .await?
            }
            ClusterEdit::Release(finalizer) => {
                patch_status(json!({"loadBalancer": {"ingress": null}})).await?;
                edit_finalizers("$deleteFromPrimitiveList/finalizers", finalizer).await?
            }
            other => {
                return Err(WriteError::Failed(format!(
                    "{other:?} is not a change to a Service"
                )));
            }
        };
        Ok(())
    }

    /// Judges the edit against the Node as it is now, and writes only if it is still that version.
    async fn write_node(&self, name: &str, change: &ClusterChange) -> Result<(), WriteError> {
        for _ in 0..CONFLICT_RETRIES {
            let old = self
                .node(name)
                .await?
                .filter(|node| node.metadata.uid == change.uid);
            let old = old.ok_or(WriteError::Outdated)?;
            let now = Timestamp::now();
            let new = change
                .edit
                .edited_node(&old, now)
                .ok_or(WriteError::Outdated)?;
            if new == old {
                return Ok(());
            }
            if let ClusterEdit::SetPodRanges(ranges) = &change.edit {
                self.claim(&old, ranges).await?;
            }
            match within(TIMEOUT, self.send_node(&old, &new, &change.edit, now)).await {
                Err(error) if status_code(&error) == Some(409) => {}
                outcome => return Ok(outcome?),
            }
        }
        Err(WriteError::Outdated)
    }

    async fn send_node(
        &self,
        old: &Node,
        new: &Node,
        edit: &ClusterEdit,
        now: Timestamp,
    ) -> kube::Result<()> {
        let nodes = Api::<core::Node>::all(self.client.clone());
        if *edit == ClusterEdit::DeleteNode {
            let unchanged = Preconditions {
                uid: Some(old.metadata.uid.clone()),
                resource_version: old.metadata.resource_version.clone(),
            };
            return nodes
                .delete(
                    old.name(),
                    &DeleteParams::default().preconditions(unchanged),
                )
                .await
                .map(drop);
        }
        match node_patch(old, new, edit, now) {
            NodePatch::Object(patch) => nodes
                .patch(old.name(), &parameters(), &patch)
                .await
                .map(drop),
            NodePatch::Status(patch) => nodes
                .patch_status(old.name(), &parameters(), &patch)
                .await
                .map(drop),
        }
    }

    /// Reserves the podCIDRs for this Node. Fails if another Node has one of them, or may be about to get it.
    async fn claim(&self, node: &Node, ranges: &[IpNet]) -> Result<(), WriteError> {
        while let Err((range, other)) = self.claims.claim(node, ranges) {
            if other.is_valid(&range, self.node(&other.node).await?.as_ref()) {
                return Err(WriteError::Outdated);
            }
            self.claims.forget(&range, &other);
        }
        Ok(())
    }

    async fn node(&self, name: &str) -> kube::Result<Option<Node>> {
        let request = Request::new(Node::PATH)
            .get(name, &GetParams::default())
            .map_err(kube::Error::BuildRequest)?;
        match within(TIMEOUT, self.client.request(request)).await {
            Err(error) if status_code(&error) == Some(404) => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

fn parameters() -> PatchParams {
    PatchParams {
        field_manager: Some("poolkeeper".into()),
        ..PatchParams::default()
    }
}
