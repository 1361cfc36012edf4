//! Deletes a Node once Azure has said twice that its machine is gone. A wrong deletion evicts live pods, and a late
//! one costs little, so every doubt keeps the Node.

use std::time::Duration;

use super::{created, is_managed, unready_since};
use crate::model::{
    ClusterChange, ClusterEdit, Freshness, NodeMachine, Plan, ProviderId, Read, ResourceId,
    Topology, flexible_vm_id, time::later,
};

/// The least time between the two answers, so that one brief fault in Azure cannot cause both.
const GAP: Duration = Duration::from_secs(3);
/// An older answer is asked for again.
const MAX_AGE: Duration = Duration::from_secs(120);

pub fn plan(topology: &Topology, node_machine: &NodeMachine, plan: &mut Plan) {
    let (snapshot, node) = (topology.snapshot, node_machine.node);
    let (azure, settings) = (&snapshot.azure, &snapshot.settings);
    // Without a provider ID, a machine that cannot be found may only have another name.
    let (None, ProviderId::Azure(id), Some(unready)) = (
        node_machine.machine,
        &node.spec.provider_id,
        unready_since(node),
    ) else {
        return;
    };
    // To this identity, another subscription may look empty.
    let is_visible = id
        .subscription()
        .eq_ignore_ascii_case(&settings.subscription);
    if !is_visible || !is_managed(node) || node.metadata.deletion_timestamp.is_some() {
        return;
    }
    let grace_ends = later(created(node), settings.nodes.not_found_grace);
    let from = grace_ends
        .max(unready)
        .max(snapshot.cluster.arrival(&node.subject()));
    if from > snapshot.now {
        return plan.revisit(snapshot.now, from);
    }
    let Some(missing) = missing_resource(topology, node.name(), id) else {
        return;
    };

    let first = Read::Direct(missing.clone());
    let reading = azure
        .readings
        .get(&first)
        .filter(|reading| reading.absent && reading.error.is_none());
    let absent_at = reading.and_then(|reading| reading.answered);
    let Some(absent_at) = absent_at.filter(|at| *at > from && later(*at, MAX_AGE) > snapshot.now)
    else {
        let every = settings.nodes.monitor_period.min(MAX_AGE);
        return plan.wants.add(
            first,
            Freshness {
                after: from,
                every: Some(every),
            },
        );
    };
    plan.wants.add(
        first,
        Freshness {
            after: from,
            every: Some(MAX_AGE),
        },
    );

    let (second, second_from) = (Read::Get(missing.clone()), later(absent_at, GAP));
    if second_from > snapshot.now {
        return plan.revisit(snapshot.now, second_from);
    }
    plan.wants
        .add(second.clone(), Freshness::after(second_from));
    if azure.answered(&second) > Some(second_from) {
        let reason = format!("{} no longer exists", missing.describe());
        plan.cluster_changes.push(ClusterChange::of_node(
            node,
            ClusterEdit::DeleteNode,
            reason,
        ));
    }
}

/// What must be shown not to exist. For the Nodes of a deleted scale set that is the set, so one answer serves all.
fn missing_resource(topology: &Topology, node_name: &str, id: &ResourceId) -> Option<ResourceId> {
    let azure = &topology.snapshot.azure;
    let Some(set) = id.parent() else {
        return Some(id.clone());
    };
    if !azure.scale_sets.contains_key(&set) {
        return Some(set);
    }
    let Some(vm) = flexible_vm_id(topology.snapshot, id) else {
        return Some(id.clone());
    };
    // That VM's name is inferred, so any member of the set that could be meant keeps the Node.
    azure.answered(&Read::List(vm.collection()))?;
    let mut members = azure
        .machines
        .values()
        .filter(|machine| machine.vm_set.as_ref() == Some(&set));
    let could_be_meant = members.any(|machine| {
        machine.computer_name.as_str() == node_name
            || machine.id.name().eq_ignore_ascii_case(id.name())
    });
    (!could_be_meant).then_some(vm)
}
