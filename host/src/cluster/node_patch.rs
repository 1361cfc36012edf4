//! Builds the patch that turns one version of a Node into another. Every patch names the old resource version, so it
//! cannot overwrite a concurrent change.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::Patch;
use serde_json::{Map, Value, json};

use crate::model::{ClusterEdit, NETWORK_UNAVAILABLE, Node};

pub enum NodePatch {
    Object(Patch<Value>),
    Status(Patch<Value>),
}

/// The patch fails unless the Node is still at `old`'s version, because it replaces lists such as the taints whole.
pub fn node_patch(old: &Node, new: &Node, edit: &ClusterEdit, now: Timestamp) -> NodePatch {
    let mut patch = json!({"metadata": {"resourceVersion": old.metadata.resource_version}});
    match edit {
        ClusterEdit::SetAddresses(addresses) => {
            patch["status"]["addresses"] = json!(addresses);
            return NodePatch::Status(Patch::Merge(patch));
        }
        ClusterEdit::SetRouted(routed) => {
            let mut condition = json!(new.condition(NETWORK_UNAVAILABLE));
            condition["lastHeartbeatTime"] = json!(Time(now));
            condition["message"] = json!(if *routed {
                "Azure routes the node's podCIDRs"
            } else {
                "A podCIDR has no route in Azure"
            });
            patch["status"]["conditions"] = json!([condition]);
            // A strategic patch merges conditions by type.
            return NodePatch::Status(Patch::Strategic(patch));
        }
        ClusterEdit::SetDrainStatus(update) => {
            let keys = &update.keys;
            let mut condition = json!(new.condition(&keys.condition));
            condition["lastHeartbeatTime"] = json!(Time(now));
            patch["status"]["conditions"] = json!([condition]);
            // A write of the status may change annotations too, so both change together.
            let pools = new.metadata.annotations.get(&keys.annotation);
            patch["metadata"]["annotations"][keys.annotation.as_str()] = json!(pools);
            return NodePatch::Status(Patch::Strategic(patch));
        }
        _ => {}
    }
    let changed = new
        .metadata
        .labels
        .iter()
        .filter(|(key, value)| old.metadata.labels.get(key) != Some(value));
    let labels: Map<String, Value> = changed
        .map(|(key, value)| (key.to_string(), json!(value)))
        .collect();
    if !labels.is_empty() {
        patch["metadata"]["labels"] = labels.into();
    }
    if new.spec.provider_id != old.spec.provider_id {
        patch["spec"]["providerID"] = json!(new.spec.provider_id);
    }
    if new.spec.taints != old.spec.taints {
        patch["spec"]["taints"] = json!(new.spec.taints);
    }
    if new.spec.pod_ranges != old.spec.pod_ranges {
        patch["spec"]["podCIDR"] = json!(new.spec.pod_ranges.first());
        patch["spec"]["podCIDRs"] = json!(new.spec.pod_ranges);
    }
    NodePatch::Object(Patch::Merge(patch))
}
