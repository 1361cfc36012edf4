//! Completes a new Node: its addresses, and only then its provider ID and labels, which release it for scheduling.

use std::collections::BTreeMap;

use super::{Lookup, addresses, appeared, is_managed};
use crate::model::{
    ClusterChange, ClusterEdit, InternedStr, Kind, Machine, Node, NodeMachine, Plan, ProviderId,
    Read, ResourceId, Snapshot, UNINITIALISED_TAINT,
};
use crate::plan::{
    knowledge::require,
    machines::{require_sure_match, warn_missing},
};

const FAILED: &str = "UpdateNodeFailed";
/// Each label is set under its current key and its deprecated one.
const INSTANCE_TYPE: [&str; 2] = [
    "node.kubernetes.io/instance-type",
    "beta.kubernetes.io/instance-type",
];
const REGION: [&str; 2] = [
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/region",
];
const ZONE: [&str; 2] = [
    "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/zone",
];

pub fn plan(snapshot: &Snapshot, node_machine: &NodeMachine, plan: &mut Plan) {
    let node = node_machine.node;
    let is_new = node.taint(UNINITIALISED_TAINT).is_some();
    if is_new && node.is_labelled_unmanaged() {
        let edit = ClusterEdit::Initialise {
            provider_id: ProviderId::Unset,
            labels: BTreeMap::new(),
        };
        plan.cluster_changes.push(ClusterChange::of_node(
            node,
            edit,
            "it is labelled as not managed by Azure",
        ));
    }
    if is_new && is_managed(node) && node_machine.machine.is_none() {
        warn_missing(snapshot, node_machine, plan);
    }
    let Some(machine) = node_machine.machine.filter(|_| is_managed(node)) else {
        return;
    };
    if let Err(doubt) = require_sure_match(snapshot, node_machine, appeared(snapshot, node), plan) {
        if let Some(cause) = doubt.failure(&snapshot.azure).filter(|_| is_new) {
            plan.warn(node.subject(), FAILED, cause);
        }
        return;
    }
    let labels = if is_new {
        labels(snapshot, node, machine, plan)
    } else {
        None
    };
    match addresses::correction(snapshot, node, machine, &mut plan.wants) {
        Lookup::Pending => {}
        Lookup::Failed(cause) if is_new || node.is_ready() => {
            plan.warn(node.subject(), FAILED, cause)
        }
        Lookup::Failed(_) => {}
        Lookup::Found(Some(addresses)) => {
            let reason = format!("these are the addresses of {}", machine.id.describe());
            plan.cluster_changes.push(ClusterChange::of_node(
                node,
                ClusterEdit::SetAddresses(addresses),
                reason,
            ));
        }
        Lookup::Found(None) => plan.cluster_changes.extend(labels.map(|labels| {
            let edit = ClusterEdit::Initialise {
                provider_id: provider_id(&machine.id),
                labels,
            };
            ClusterChange::of_node(
                node,
                edit,
                format!("initialised from {}", machine.id.describe()),
            )
        })),
    }
}

/// `None` until the machine has been read since the Node appeared: a VM may have been made again under its old name.
fn labels(
    snapshot: &Snapshot,
    node: &Node,
    machine: &Machine,
    plan: &mut Plan,
) -> Option<BTreeMap<InternedStr, InternedStr>> {
    let settings = &snapshot.settings;
    let appeared = appeared(snapshot, node);
    let has_zone = machine.zone.is_some() && !settings.azure_stack;
    // The fault domain stands in for the zone, and only some lists have it.
    let is_listed_in_full =
        machine.id.kind() == Kind::Instance && !settings.list_instances_without_power_state;
    let read = if has_zone || is_listed_in_full {
        Read::Get(machine.id.clone())
    } else {
        Read::Direct(machine.id.clone())
    };
    if let Err(doubt) = require(&snapshot.azure, plan, read, appeared) {
        if let Some(cause) = doubt.failure(&snapshot.azure) {
            plan.warn(node.subject(), FAILED, cause);
        }
        return None;
    }
    let location = if machine.location.is_empty() {
        settings.location.as_str()
    } else {
        &machine.location
    };
    let region = location.to_lowercase().replace(' ', "");
    let zone = match &machine.zone {
        Some(zone) if has_zone => format!("{region}-{zone}"),
        _ => machine.fault_domain.unwrap_or(0).to_string(),
    };
    let values = [
        (INSTANCE_TYPE, machine.size.clone()),
        (REGION, region.into()),
        (ZONE, zone.into()),
    ];
    let values = values.into_iter().filter(|(_, value)| !value.is_empty());
    Some(
        values
            .flat_map(|(keys, value)| keys.map(|key| (key.into(), value.clone())))
            .collect(),
    )
}

/// Spelt as upstream does, with the resource group in lower case: other tools compare it as text.
fn provider_id(machine: &ResourceId) -> ProviderId {
    let top_level = |kind, name| {
        ResourceId::new(
            machine.subscription(),
            &machine.group().to_lowercase(),
            kind,
            name,
        )
    };
    ProviderId::Azure(match machine.parent() {
        Some(set) => top_level(Kind::ScaleSet, set.name()).child("virtualMachines", machine.name()),
        None => top_level(Kind::Vm, machine.name()),
    })
}
