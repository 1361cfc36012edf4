//! Makes up the VM or scale-set instance behind a case's node, and marks the reads that would find it as answered.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::format::{CaseMachine, CaseNode, Os};
use crate::{
    model::{
        Family, Kind, Machine, MachineKind, NetworkProfile, Node, NodeAddress, PowerState,
        ProviderId, Read, ReadStatus, Resource, ResourceId, Snapshot, Topology, WantedReads,
    },
    plan,
};

const DEFAULT_VM_SET: &str = "nodes";

/// Puts a machine into Azure and ties the node to it. What the description leaves open follows the node's provider ID and
/// labels, if it has any. `serial` keeps ids and addresses apart.
pub fn attach(snapshot: &mut Snapshot, node: &mut Node, description: &CaseNode, serial: u32) {
    let known = match &node.spec.provider_id {
        ProviderId::Azure(id) => Some(id.clone()),
        ProviderId::Foreign(_) if description.machine.is_none() => return,
        _ => None,
    };
    let families =
        description
            .families
            .clone()
            .unwrap_or_else(|| match node.internal_ip(Family::IPv6) {
                Some(_) => vec![Family::IPv4, Family::IPv6],
                None => vec![Family::IPv4],
            });
    for family in &families {
        if node.internal_ip(*family).is_none() {
            let address = address(*family, serial).to_string();
            node.status.addresses.push(NodeAddress {
                kind: "InternalIP".into(),
                address: address.into(),
            });
        }
    }
    let kind = match description.machine {
        Some(CaseMachine::Foreign) => {
            node.spec.provider_id = ProviderId::Foreign(format!("other://{}", node.name()));
            return;
        }
        Some(CaseMachine::UniformScaleSet) => MachineKind::UniformScaleSet,
        Some(CaseMachine::FlexibleScaleSet) => MachineKind::FlexibleScaleSet,
        Some(CaseMachine::AvailabilitySet) => MachineKind::AvailabilitySet,
        Some(CaseMachine::Standalone) => MachineKind::Standalone,
        _ if known.as_ref().is_some_and(|id| id.kind() == Kind::Vm) => MachineKind::Standalone,
        _ => MachineKind::UniformScaleSet,
    };
    let (id, vm_set) =
        machine_and_set_ids(snapshot, node, description, known.as_ref(), kind, serial);
    node.spec.provider_id = ProviderId::Azure(id.clone());
    match description.machine {
        Some(CaseMachine::None) => {
            snapshot.azure.remove(&id);
            return;
        }
        Some(CaseMachine::Unread) => {
            snapshot.azure.remove(&id);
            // Only a read that began after the Node arrived says anything about its machine.
            snapshot
                .cluster
                .arrivals
                .insert(node.subject(), Timestamp::MAX);
            return;
        }
        _ => {}
    }
    let spot = description.spot.unwrap_or_default();
    if let Some(set) = vm_set.as_ref().filter(|set| set.kind() == Kind::ScaleSet) {
        add_scale_set(snapshot, set, kind, spot, &families);
    }
    let profile = match kind {
        MachineKind::UniformScaleSet => id.clone(),
        _ => ResourceId::new(
            id.subscription(),
            id.group(),
            Kind::Nic,
            &format!("{}-nic", id.name()),
        ),
    };
    let body = match kind {
        MachineKind::UniformScaleSet => {
            json!({"properties": {"networkProfileConfiguration": network_profile(&families)}})
        }
        _ => nic(&families),
    };
    snapshot.azure.profiles.extend(
        NetworkProfile::from_arm(profile.clone(), body)
            .map(|found| (profile.clone(), found.into())),
    );
    let label = |key: &str| node.metadata.labels.get(key);
    let labelled_zone =
        label("topology.kubernetes.io/zone").and_then(|zone| Some(zone.rsplit_once('-')?.1.into()));
    let machine = Machine {
        id: id.clone(),
        kind,
        computer_name: node.name().to_lowercase().into(),
        vm_set,
        profile: Some(profile),
        location: snapshot.settings.location.as_str().into(),
        size: label("node.kubernetes.io/instance-type")
            .unwrap_or("Standard_D4s_v5")
            .into(),
        zone: description.zone.clone().or(labelled_zone),
        fault_domain: None,
        os: match description.os {
            Some(Os::Linux) => "linux".into(),
            Some(Os::Windows) => "windows".into(),
            None => label("kubernetes.io/os").unwrap_or("linux").into(),
        },
        spot,
        power: Some(PowerState(
            description
                .power
                .clone()
                .map_or("running".into(), |power| power.0),
        )),
        provisioning: description.provisioning.unwrap_or_default(),
    };
    snapshot.azure.machines.insert(id, machine.into());
}

/// Marks every read that looks for a machine as answered. A node without a machine then counts as having none, and not
/// as unread.
pub fn answer_reads(snapshot: &mut Snapshot) {
    loop {
        let mut wants = WantedReads::default();
        plan::machine_reads(&Topology::new(snapshot), &mut wants);
        wants.0.retain(|read, _| !snapshot.azure.attempted(read));
        if wants.0.is_empty() {
            return;
        }
        mark_answered(snapshot, wants.0.into_keys());
    }
}

/// Records that Azure has just answered these reads, with whatever the snapshot holds.
pub fn mark_answered(snapshot: &mut Snapshot, reads: impl IntoIterator<Item = Read>) {
    let reading = ReadStatus {
        answered: Some(snapshot.now),
        ..ReadStatus::default()
    };
    for read in reads {
        snapshot.azure.readings.insert(read, reading.clone());
    }
}

/// The ids of the machine and of its VM set.
fn machine_and_set_ids(
    snapshot: &Snapshot,
    node: &Node,
    description: &CaseNode,
    known: Option<&ResourceId>,
    kind: MachineKind,
    serial: u32,
) -> (ResourceId, Option<ResourceId>) {
    let settings = &snapshot.settings;
    let subscription = known.map_or(&*settings.subscription, ResourceId::subscription);
    let group = description
        .resource_group
        .as_deref()
        .or(known.map(ResourceId::group))
        .unwrap_or(&settings.resource_group);
    let known_set = known.and_then(ResourceId::parent);
    let set_name = description
        .vm_set
        .as_deref()
        .or(known_set.as_ref().map(ResourceId::name))
        .unwrap_or(DEFAULT_VM_SET);
    let named = |kind: Kind, name: &str| ResourceId::new(subscription, group, kind, name);
    let vm = named(
        Kind::Vm,
        known
            .filter(|id| id.kind() == Kind::Vm)
            .map_or(node.name(), |id| id.name()),
    );
    match kind {
        MachineKind::UniformScaleSet => {
            let set = named(Kind::ScaleSet, set_name);
            let mut numbers =
                (serial..).map(|number| set.child("virtualMachines", &number.to_string()));
            let kept = known.filter(|id| id.is_under(&set)).cloned();
            (
                kept.or_else(|| numbers.find(|id| !snapshot.azure.machines.contains_key(id)))
                    .unwrap_or(vm),
                Some(set),
            )
        }
        MachineKind::FlexibleScaleSet => (vm, Some(named(Kind::ScaleSet, set_name))),
        MachineKind::AvailabilitySet => (vm, Some(named(Kind::AvailabilitySet, set_name))),
        MachineKind::Standalone => (vm, None),
    }
}

fn add_scale_set(
    snapshot: &mut Snapshot,
    id: &ResourceId,
    kind: MachineKind,
    spot: bool,
    families: &[Family],
) {
    if !snapshot.azure.scale_sets.contains_key(id) {
        let json = json!({"id": id, "properties": {
            "orchestrationMode": if kind == MachineKind::FlexibleScaleSet { "Flexible" } else { "Uniform" },
            "virtualMachineProfile": {"priority": if spot { "Spot" } else { "Regular" }, "networkProfile": network_profile(families)},
        }});
        if let Some(resource) = Resource::from_arm(json) {
            snapshot.azure.insert(resource);
        }
    }
}

fn network_profile(families: &[Family]) -> Value {
    json!({"networkInterfaceConfigurations": [nic(families)]})
}

fn nic(families: &[Family]) -> Value {
    let mut configurations = Vec::new();
    for family in families {
        let properties =
            json!({"primary": *family == Family::IPv4, "privateIPAddressVersion": family});
        configurations.push(json!({"name": family, "properties": properties}));
    }
    json!({"properties": {"primary": true, "ipConfigurations": configurations}})
}

/// An address from the ranges reserved for benchmarks and documentation, which no real manifest or snapshot uses.
pub fn address(family: Family, serial: u32) -> IpAddr {
    match family {
        Family::IPv4 => Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 1).to_bits() + serial).into(),
        Family::IPv6 => Ipv6Addr::from_bits((0x2001_0db8 << 96) + 1 + u128::from(serial)).into(),
    }
}
