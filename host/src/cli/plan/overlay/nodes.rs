//! Nodes as they would be after a manifest or a cordon.

use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;

use super::Applied;
use crate::{
    cli::names::no_such,
    input::{
        closest,
        manifests::{check_keys, convert, remove_nulls},
    },
    model::{ArmJson, InternedStr, Node, Snapshot, Taint, names},
};

const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";
const SPEC_KEYS: [&str; 7] = [
    "configSource",
    "externalID",
    "podCIDR",
    "podCIDRs",
    "providerID",
    "taints",
    "unschedulable",
];

/// The kubelet wrote most of a Node, so a manifest is a merge patch. One with a UID came from the cluster, and is whole.
pub fn apply(snapshot: &mut Snapshot, object: &Value) -> Result<Applied> {
    check_keys(&object["spec"], &SPEC_KEYS)?;
    let name = object["metadata"]["name"].text();
    let old = snapshot.cluster.nodes.get(name).cloned();
    let mut merged = match &old {
        Some(old) if object["metadata"]["uid"].is_null() => serde_json::to_value(old)?,
        _ => Value::Null,
    };
    json_patch::merge(&mut merged, object);
    remove_nulls(&mut merged);
    let mut node: Node = convert(&merged)?;
    let metadata = &mut node.metadata;
    metadata.resource_version = None;
    match &old {
        Some(old) => {
            metadata.uid.clone_from(&old.metadata.uid);
            // An update of the object leaves its status alone.
            node.status = old.status.clone();
        }
        None => {
            metadata.uid = names::md5_hex(name);
            metadata.creation_timestamp = Some(snapshot.now);
        }
    }
    if node.spec.unschedulable != old.as_ref().is_some_and(|old| old.spec.unschedulable) {
        match_taint_to_cordon(&mut node, snapshot);
    }
    let applied = Applied::between(old.as_deref(), Some(&node));
    snapshot.cluster.nodes.insert(name.into(), node.into());
    Ok(applied)
}

pub fn cordon(snapshot: &mut Snapshot, name: &str) -> Result<()> {
    let nodes = &snapshot.cluster.nodes;
    let Some(old) = nodes.get(name) else {
        let suggestion = closest(name, nodes.keys().map(InternedStr::as_str));
        return Err(no_such("node", name, suggestion));
    };
    let mut node = Node::clone(old);
    node.spec.unschedulable = true;
    match_taint_to_cordon(&mut node, snapshot);
    snapshot.cluster.nodes.insert(name.into(), Arc::new(node));
    Ok(())
}

/// Adds or removes the taint of a cordon, as kube-controller-manager would.
fn match_taint_to_cordon(node: &mut Node, snapshot: &Snapshot) {
    if !node.spec.unschedulable {
        node.spec.taints.retain(|taint| *taint.key != *CORDON_TAINT);
    } else if node.taint(CORDON_TAINT).is_none() {
        node.spec.taints.push(Taint {
            key: CORDON_TAINT.into(),
            effect: "NoSchedule".into(),
            time_added: Some(snapshot.now),
            ..Taint::default()
        });
    }
}
