//! The metadata that Kubernetes objects share, cut to the fields that matter here.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};

use super::{InternedStr, Labels};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: InternedStr,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<InternedStr>,
    pub uid: String,
    /// The watch removes it from what it reports, because it changes with every heartbeat.
    #[serde(skip_serializing)]
    pub resource_version: Option<String>,
    /// Kubernetes gives a Service none, but keeps one that its manifest came with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub creation_timestamp: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_timestamp: Option<Timestamp>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    #[serde(
        skip_serializing_if = "Labels::is_empty",
        deserialize_with = "without_applied_copy"
    )]
    pub annotations: Labels,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub finalizers: Vec<InternedStr>,
}

impl Metadata {
    /// Whether the object is being deleted and has no finalizer left, so that the API server removes it.
    pub(super) fn is_finalised(&self) -> bool {
        self.deletion_timestamp.is_some() && self.finalizers.is_empty()
    }

    /// `namespace/name`.
    pub fn key(&self) -> InternedStr {
        format!(
            "{}/{}",
            self.namespace.as_deref().unwrap_or("default"),
            self.name
        )
        .into()
    }
}

/// kubectl's copy of the whole object is large and says nothing new.
fn without_applied_copy<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Labels, D::Error> {
    let mut annotations =
        std::collections::BTreeMap::<InternedStr, InternedStr>::deserialize(deserializer)?;
    annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    Ok(annotations.into())
}
