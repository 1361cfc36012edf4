//! A copy of each policy's component, kept in the cluster. It has a resource of its own so that the controller needs no
//! right to write ConfigMaps, which would let it change other programs.

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{
    Api, CustomResource, Resource,
    api::{DeleteParams, ListParams, PostParams},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{PoolPolicy, Store, store::TIMEOUT};
use crate::{
    cluster::api::{plain_error, within},
    components, input,
};

/// In base64 this is 1 MiB, and etcd takes objects of 1.5 MiB.
const PART_SIZE: usize = 768 << 10;
/// Enough for a policy with an interpreter in it.
const MAX_STORED: usize = 24 << 20;
const POLICY_LABEL: &str = "poolkeeper.io/policy-uid";
const DIGEST_LABEL: &str = "poolkeeper.io/digest";

/// Written by the controller.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "poolkeeper.io",
    version = "v1alpha1",
    kind = "PoolPolicyPart",
    plural = "poolpolicyparts",
    doc = "A part of the component that a PoolPolicy last loaded, for when its source cannot be reached."
)]
pub struct PoolPolicyPartSpec {
    /// In base64.
    pub data: String,
}

/// One component of one PoolPolicy.
#[derive(Clone, Copy)]
pub struct StoredComponent<'a> {
    pub store: &'a Store,
    pub policy_uid: &'a str,
    pub digest: &'a str,
}

impl StoredComponent<'_> {
    fn parts(self) -> Api<PoolPolicyPart> {
        Api::all(self.store.client.clone())
    }

    /// The start of the digest, since a label's value has at most 63 characters.
    fn label(self) -> String {
        let hash = self.digest.trim_start_matches("sha256:").chars();
        hash.filter(char::is_ascii_hexdigit).take(32).collect()
    }

    fn name(self, part: usize) -> String {
        format!("{}.{}.{part}", self.policy_uid, self.label())
    }

    /// The whole component. Fails unless it has the digest.
    pub async fn read(self, size: usize) -> Result<Vec<u8>> {
        let mut component = Vec::new();
        for part in 0..size.min(MAX_STORED).div_ceil(PART_SIZE) {
            let part = within(TIMEOUT, self.parts().get(&self.name(part))).await;
            let data = STANDARD.decode(part.map_err(plain_error)?.spec.data);
            component.extend(data.unwrap_or_default());
        }
        ensure!(
            components::digest(&component) == self.digest,
            "its PoolPolicyPart objects do not have the digest {}",
            self.digest
        );
        Ok(component)
    }

    /// Writes nothing if a sound copy is there. Kubernetes deletes the parts with their PoolPolicy.
    pub async fn write(self, policy_name: &str, component: &[u8]) -> Result<()> {
        ensure!(
            component.len() <= MAX_STORED,
            "it is larger than {}; make it smaller",
            input::size(MAX_STORED)
        );
        if self.read(component.len()).await.is_ok() {
            return Ok(());
        }
        self.delete_selected(&format!("{DIGEST_LABEL}={}", self.label()))
            .await?;
        for (at, data) in component.chunks(PART_SIZE).enumerate() {
            let data = STANDARD.encode(data);
            let mut part = PoolPolicyPart::new(&self.name(at), PoolPolicyPartSpec { data });
            let labels = [
                (POLICY_LABEL.into(), self.policy_uid.into()),
                (DIGEST_LABEL.into(), self.label()),
            ];
            part.metadata.labels = Some(labels.into());
            part.metadata.owner_references = Some(vec![OwnerReference {
                api_version: PoolPolicy::api_version(&()).into(),
                kind: PoolPolicy::kind(&()).into(),
                name: policy_name.into(),
                uid: self.policy_uid.into(),
                ..OwnerReference::default()
            }]);
            within(TIMEOUT, self.parts().create(&PostParams::default(), &part))
                .await
                .map_err(plain_error)
                .context("cannot create a PoolPolicyPart")?;
        }
        Ok(())
    }

    /// Deletes the parts of the policy's other components.
    pub async fn delete_others(self) -> Result<()> {
        self.delete_selected(&format!("{DIGEST_LABEL}!={}", self.label()))
            .await
    }

    /// Deletes those of the policy's parts that match a label selector.
    async fn delete_selected(self, selector: &str) -> Result<()> {
        let selected =
            ListParams::default().labels(&format!("{POLICY_LABEL}={},{selector}", self.policy_uid));
        let (parts, options) = (self.parts(), DeleteParams::default());
        let deleted = within(TIMEOUT, parts.delete_collection(&options, &selected)).await;
        deleted.map(drop).map_err(plain_error).context(
            "cannot delete PoolPolicyPart objects, which need the CRDs and the role of the controller's version",
        )
    }
}
