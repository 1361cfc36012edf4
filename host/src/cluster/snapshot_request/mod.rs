//! The `SnapshotRequest` resource, by which a command asks the leader what it knows.
//!
//! The command creates one and watches it. The leader writes its name into the status, then each part of the answer in
//! turn, and deletes the object. Both sides talk to the API server alone, so RBAC decides who may ask and who may
//! answer, and no route to the controller's pod is needed.

mod asking;
mod serving;

use std::time::Duration;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{asking::ask, serving::Server};

/// Of one call to the API server.
const TIMEOUT: Duration = Duration::from_secs(20);
/// In base64 this is 683 KiB, and etcd takes objects of 1.5 MiB.
const PART_SIZE: usize = 512 << 10;
const MAX_ANSWER: usize = 32 << 20;

/// Which controller is asked.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "poolkeeper.io",
    version = "v1alpha1",
    kind = "SnapshotRequest",
    plural = "snapshotrequests",
    status = "SnapshotRequestStatus",
    doc = "A question from the poolkeeper command to the running controller. It is deleted once it is answered."
)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotRequestSpec {
    /// The class that it serves, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_balancer_class: Option<String>,
}

/// Written by the controller.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct SnapshotRequestStatus {
    /// The host of the controller that has taken the request.
    pub controller: String,
    /// Why there will be no answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The part of the answer that was written last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part: Option<AnswerPart>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AnswerPart {
    /// From 1.
    pub number: i32,
    /// How many parts the answer has.
    pub of: i32,
    /// In base64.
    pub data: String,
}
