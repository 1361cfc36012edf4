//! Finds each Node's VM or scale-set instance, by provider ID or else by name. A name that several machines have
//! matches none of them.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::model::{
    Kind, Machine, MachineKind, NetworkProfile, Node, ProviderId, ResourceId, ScaleSet, Snapshot,
};

/// A Node and what Azure knows of it.
#[derive(Clone, Copy)]
pub struct NodeMachine<'a> {
    pub node: &'a Node,
    pub machine: Option<&'a Machine>,
    pub profile: Option<&'a NetworkProfile>,
    pub scale_set: Option<&'a ScaleSet>,
    /// The Node is matched by name, and several machines have that name.
    pub ambiguous: bool,
}

pub(super) fn node_machines<'a>(
    snapshot: &'a Snapshot,
    nodes: impl Iterator<Item = &'a Arc<Node>>,
) -> Vec<NodeMachine<'a>> {
    let azure = &snapshot.azure;
    // Most clusters have no Node that is matched by name, so this index is built on first use.
    let mut by_name = None;
    let node_machines = nodes.map(|node| {
        let (machine, ambiguous) = match &node.spec.provider_id {
            ProviderId::Azure(id) => (machine_by_id(snapshot, id), false),
            _ if !node.is_matched_by_name() => (None, false),
            _ => machine_by_name(
                by_name.get_or_insert_with(|| machines_by_name(snapshot)),
                node.name(),
            ),
        };
        NodeMachine {
            node,
            machine,
            profile: machine
                .and_then(|machine| azure.profiles.get(machine.profile.as_ref()?))
                .map(AsRef::as_ref),
            scale_set: machine
                .and_then(|machine| azure.scale_sets.get(machine.vm_set.as_ref()?))
                .map(AsRef::as_ref),
            ambiguous,
        }
    });
    node_machines.collect()
}

fn machine_by_id<'a>(snapshot: &'a Snapshot, id: &ResourceId) -> Option<&'a Machine> {
    let machines = &snapshot.azure.machines;
    machines
        .get(id)
        .or_else(|| machines.get(&flexible_vm_id(snapshot, id)?))
        .map(AsRef::as_ref)
}

/// The VM behind a provider ID that names a member of a flexible scale set as if it were an instance.
pub fn flexible_vm_id(snapshot: &Snapshot, id: &ResourceId) -> Option<ResourceId> {
    let set = snapshot
        .azure
        .scale_sets
        .get(&id.parent()?)
        .filter(|set| set.flexible)?;
    Some(ResourceId::new(
        id.subscription(),
        id.group(),
        Kind::Vm,
        &format!("{}_{}", set.id.name(), id.name()),
    ))
}

/// By computer name, and for plain VMs by resource name too: Windows cuts a computer name to 15 characters.
fn machines_by_name(snapshot: &Snapshot) -> FxHashMap<String, Vec<&Machine>> {
    let mut by_name = FxHashMap::<_, Vec<&Machine>>::default();
    for machine in snapshot.azure.machines.values() {
        let (computer_name, name) = (&machine.computer_name, machine.id.name());
        by_name
            .entry(computer_name.to_string())
            .or_default()
            .push(machine);
        if machine.kind != MachineKind::UniformScaleSet && !name.eq_ignore_ascii_case(computer_name)
        {
            by_name
                .entry(name.to_lowercase())
                .or_default()
                .push(machine);
        }
    }
    by_name
}

/// The only machine of this name, if any, and whether there are several.
fn machine_by_name<'a>(
    by_name: &FxHashMap<String, Vec<&'a Machine>>,
    name: &str,
) -> (Option<&'a Machine>, bool) {
    let without_domain = || by_name.get(name.split_once('.')?.0);
    match by_name.get(name).or_else(without_domain).map(Vec::as_slice) {
        Some([only]) => (Some(only), false),
        found => (None, found.is_some()),
    }
}
