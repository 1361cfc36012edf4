//! The `PoolPolicy` resource. Its doc comments are what `kubectl explain` shows.

mod parts;
mod record;
mod status;
mod store;

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::{
    parts::{PoolPolicyPart, StoredComponent},
    status::{Changes, LastError, LastGood, PoolChange, PoolPolicyStatus, Revision},
    store::{Listing, Store},
};
use crate::{
    components::BUILT_IN,
    model::{Allowances, Mode, Scope},
};

pub const DEFAULT_NAMESPACE: &str = "kube-system";
pub const DEFAULT_KEY: &str = "policy.wasm";

/// Where the policy comes from, and how it runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "poolkeeper.io",
    version = "v1alpha1",
    kind = "PoolPolicy",
    plural = "poolpolicies",
    shortname = "pp",
    status = "PoolPolicyStatus",
    doc = "A Wasm policy that decides which nodes serve which load balancer pools.",
    printcolumn = r#"{"name":"Mode","type":"string","jsonPath":".spec.mode"}"#,
    printcolumn = r#"{"name":"Order","type":"integer","jsonPath":".spec.order"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type=='Ready')].status"}"#,
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.conditions[?(@.type=='Ready')].reason"}"#,
    printcolumn = r#"{"name":"Frozen","type":"string","jsonPath":".status.conditions[?(@.type=='Frozen')].status"}"#,
    printcolumn = r#"{"name":"Joins","type":"integer","jsonPath":".status.changes.joins"}"#,
    printcolumn = r#"{"name":"Leaves","type":"integer","jsonPath":".status.changes.leaves"}"#,
    printcolumn = r#"{"name":"Held","type":"integer","jsonPath":".status.changes.held"}"#,
    printcolumn = r#"{"name":"Moves","type":"integer","jsonPath":".status.changes.moves"}"#,
    printcolumn = r#"{"name":"Applied","type":"string","jsonPath":".status.conditions[?(@.type=='Applied')].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Digest","type":"string","jsonPath":".status.digest","priority":1}"#,
    printcolumn = r#"{"name":"Last error","type":"string","jsonPath":".status.lastError.message","priority":1}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.replaces) || self.mode == 'monitor'",
    "message": "replaces needs mode: monitor; to enforce this version, apply it under the name of the policy that it replaces",
}]))]
pub struct PoolPolicySpec {
    pub source: Source,
    /// The component's SHA-256, as `sha256sum` or `poolkeeper policy inspect` prints it. No other is loaded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^(sha256:)?[0-9a-fA-F]{64}$"))]
    pub sha256: Option<String>,
    /// The policy's own settings. `poolkeeper policy inspect` prints their schema.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "any_object")]
    pub settings: Value,
    /// Policies run after the controller's flags, by order and then by name. A later one overrides an earlier one.
    #[serde(default)]
    #[schemars(range(min = -1_000_000, max = 1_000_000))]
    pub order: i32,
    /// `monitor` changes nothing, and reports in the status what `enforce` would change.
    #[serde(default)]
    pub mode: Mode,
    /// In monitor mode, the policy that this is the next version of. The status then says what the upgrade would change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub replaces: Option<String>,
    /// What this policy may do that a guard rail would otherwise hold back.
    #[serde(default)]
    pub allow: Allowances,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<Scope>,
}

/// Exactly one of builtin, configMap and oci.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.builtin), has(self.configMap), has(self.oci)].exists_one(given, given)",
    "message": "give exactly one of builtin, configMap and oci",
}]))]
pub struct Source {
    /// The name of a policy that comes with the controller.
    #[schemars(extend("enum" = BUILT_IN.map(|(name, _)| name)))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub builtin: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_map: Option<ConfigMapKey>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oci: Option<OciSource>,
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.builtin, &self.config_map, &self.oci) {
            (Some(name), ..) => write!(f, "built-in {name}"),
            (_, Some(key), _) => write!(f, "ConfigMap {}", key.object),
            (.., Some(oci)) => f.write_str(&oci.reference),
            _ => f.write_str("no source"),
        }
    }
}

/// A component in a ConfigMap's binaryData.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConfigMapKey {
    #[serde(flatten)]
    pub object: ObjectName,
    #[serde(default = "default_key")]
    pub key: String,
}

/// A component in a registry, as `poolkeeper policy push` publishes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OciSource {
    /// REGISTRY/REPOSITORY, then `:TAG`, `@DIGEST` or both.
    pub reference: String,
    /// A Secret of type kubernetes.io/dockerconfigjson.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_secret: Option<ObjectName>,
    /// Use HTTP without TLS.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub plain_http: bool,
    /// Load whatever the tag comes to name. Otherwise an unsigned tag is resolved once for each change of the spec.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follow_tag: bool,
    /// The text of cosign.pub. Only an artifact that this key has signed is loaded, and a tag is followed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = r"^\s*-----BEGIN PUBLIC KEY-----"))]
    pub public_key: Option<String>,
}

impl OciSource {
    pub fn has_digest(&self) -> bool {
        self.reference.contains('@')
    }
}

// The patterns keep a name from changing the path that it is put into.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ObjectName {
    #[schemars(regex(pattern = "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub name: String,
    #[serde(default = "default_namespace")]
    #[schemars(regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: String,
}

impl std::fmt::Display for ObjectName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl PoolPolicySpec {
    /// Whether new content in the source is loaded with no change of the spec.
    pub fn follows_source(&self) -> bool {
        let follows =
            |oci: &OciSource| !oci.has_digest() && (oci.follow_tag || oci.public_key.is_some());
        self.sha256.is_none()
            && (self.source.config_map.is_some() || self.source.oci.as_ref().is_some_and(follows))
    }

    /// The pin, in the form of a program's digest.
    pub fn pinned_digest(&self) -> Option<String> {
        self.sha256.as_ref().map(|pin| {
            format!(
                "sha256:{}",
                pin.trim_start_matches("sha256:").to_lowercase()
            )
        })
    }
}

fn default_namespace() -> String {
    DEFAULT_NAMESPACE.into()
}

fn default_key() -> String {
    DEFAULT_KEY.into()
}

fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}
