//! What the controller says about a policy.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the controller made of the spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolPolicyStatus {
    /// The generation that this status is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The generation in use. It is older than observedGeneration while the last good version stays.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub active_generation: Option<i64>,
    /// Ready: this spec is in use and runs. Frozen: it cannot run, so nothing in its scope is loosened. Held: a guard rail overrides it. Applied: Azure has carried out this generation.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The SHA-256 of the component in use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// The name and version that the component in use gives itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub component: Option<String>,
    /// The digest of the manifest that source.oci.reference was found to name, for observedGeneration.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resolved: Option<String>,
    /// The last 10 components that were in use, newest first. To roll back, apply the manifest that has that digest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Revision>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_good: Option<LastGood>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_error: Option<LastError>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changes: Option<Changes>,
}

/// A component that has been in use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Revision {
    /// The component's SHA-256.
    pub digest: String,
    /// The name and version that it gives itself.
    pub component: String,
    /// The built-in policy, ConfigMap or OCI reference that it came from.
    pub source: String,
    /// The generation that last put it to use.
    pub generation: i64,
    pub time: Time,
}

/// The version that a controller starts with after a restart or a failover.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LastGood {
    pub generation: i64,
    /// The spec of that generation, as JSON.
    pub spec: String,
    /// The component's SHA-256.
    pub digest: String,
    /// The component's size in bytes.
    pub size: i64,
    /// The digest of the OCI manifest that it came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manifest: Option<String>,
    /// It loads without its source, being built in or kept in PoolPolicyPart objects.
    pub stored: bool,
}

/// The latest failure since the spec last changed. It stays after a recovery.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LastError {
    pub message: String,
    pub time: Time,
}

/// What the policy changes, or in monitor mode would change, in Azure, compared with the chain without it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Changes {
    /// Memberships that it adds, over all pools.
    pub joins: i64,
    /// Memberships that it removes, over all pools.
    pub leaves: i64,
    /// Memberships that it sets down by admin state.
    #[serde(default)]
    pub downs: i64,
    /// Its joins, leaves, moves and closures that a guard rail holds back.
    pub held: i64,
    /// Services that it places elsewhere, refuses or closes.
    pub moves: i64,
    /// The first few pools, each with its first few nodes. `poolkeeper plan` lists all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<PoolChange>,
    /// The first few of the Services.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<String>,
    /// The first few Services that it refuses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<String>,
    /// The first few Services that it closes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub closed: Vec<String>,
    /// The first few Services and nodes that it warns of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warned: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolChange {
    /// LOAD-BALANCER/POOL.
    pub name: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub joins: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub leaves: Vec<String>,
    /// Members that it sets down by admin state.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub downs: Vec<String>,
    /// Members that would be down without it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ups: Vec<String>,
}
