//! Nodes and their machines, which are most of the input.

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::strings::{NONE, PreviousList, Strings, span};
use crate::{
    model::{
        Family, InternedStr, Machine, MachineKind, NetworkProfile, NodeMachine, Provisioning,
        ResourceId, Topology,
    },
    plan::is_machine_unread,
    policy::wire,
};

#[derive(Default)]
pub struct Nodes {
    pub nodes: Vec<wire::Node>,
    pub taints: Vec<wire::Taint>,
    pub times: Vec<i64>,
    pub machines: Vec<wire::Machine>,
}

/// Wasmtime writes a record field by field but copies a list of numbers whole, so what repeats is kept in the latter.
pub fn nodes<'a>(topology: &Topology<'a>, strings: &mut Strings<'a>) -> Nodes {
    let node_machines = &topology.node_machines;
    let mut all = Nodes {
        nodes: Vec::with_capacity(node_machines.len()),
        ..Nodes::default()
    };
    let labels = node_machines.first().map_or(0, |node_machine| {
        node_machine.node.metadata.labels.keys().len()
    });
    strings
        .table
        .items
        .reserve((labels + 10) * node_machines.len());
    let (mut last_labels, mut last_annotations) = Default::default();
    let [mut last_conditions, mut last_address_kinds] = <[PreviousList; 2]>::default();
    let mut machines = Machines::default();
    let mut unread = None;
    for node_machine in node_machines {
        let node = node_machine.node;
        let (metadata, status) = (&node.metadata, &node.status);
        let (first_taint, first_time) = (all.taints.len(), all.times.len());
        all.taints
            .extend(node.spec.taints.iter().map(|taint| wire::Taint {
                key: strings.text(&taint.key),
                value: strings.text(&taint.value),
                effect: strings.text(&taint.effect),
                added_at: taint.time_added.map(Timestamp::as_second),
            }));
        all.times.extend(
            status
                .conditions
                .iter()
                .map(|condition| condition.since.map_or(0, Timestamp::as_second)),
        );
        let conditions = status
            .conditions
            .iter()
            .flat_map(|one| [&one.kind, &one.status, &one.reason]);
        let address_kinds = strings.list_like(
            status.addresses.iter().map(|one| &one.kind),
            &mut last_address_kinds,
        );
        let addresses = strings.list(&status.addresses, |strings, one| {
            strings.unique(&one.address)
        });
        all.nodes.push(wire::Node {
            name: strings.unique(node.name()),
            labels: strings.pairs_like(&metadata.labels, &mut last_labels),
            annotations: strings.pairs_like(&metadata.annotations, &mut last_annotations),
            taints: span(first_taint, all.taints.len()),
            conditions: wire::Conditions {
                texts: strings.list_like(conditions, &mut last_conditions).start,
                times: first_time as u32,
                count: status.conditions.len() as u32,
            },
            addresses: wire::Pairs {
                keys: address_kinds.start,
                values: addresses.start,
                count: addresses.count,
            },
            cordoned: node.spec.unschedulable,
            deleting: metadata.deletion_timestamp.is_some(),
            created_at: metadata.creation_timestamp.map(Timestamp::as_second),
            machine: node_machine
                .machine
                .map(|machine| machines.position(node_machine, machine, strings)),
            extensions: if is_machine_unread(topology.snapshot, node_machine) {
                *unread
                    .get_or_insert_with(|| strings.word_pairs([("machine", "unread")].into_iter()))
            } else {
                NONE
            },
        });
    }
    Nodes {
        machines: machines.records,
        ..all
    }
}

#[derive(Default)]
struct Machines<'a> {
    records: Vec<wire::Machine>,
    positions: FxHashMap<MachineKey<'a>, u32>,
}

/// All that a machine's record is made from.
#[derive(PartialEq, Eq, Hash)]
struct MachineKey<'a> {
    /// A VM set has one kind of machine, in one resource group. A standalone VM stands for itself.
    owner: &'a ResourceId,
    /// Zone, size, OS and power state, by identity.
    texts: [Option<usize>; 4],
    spot: bool,
    provisioning: &'static str,
    families: [Option<Family>; 2],
    pools: SmallVec<[&'a ResourceId; 4]>,
}

impl<'a> Machines<'a> {
    fn position(
        &mut self,
        node_machine: &NodeMachine<'a>,
        machine: &'a Machine,
        strings: &mut Strings<'a>,
    ) -> u32 {
        let texts = [
            machine.zone.as_ref(),
            Some(&machine.size),
            Some(&machine.os),
            machine.power.as_ref().map(|power| &power.0),
        ];
        let key = MachineKey {
            owner: machine.vm_set.as_ref().unwrap_or(&machine.id),
            texts: texts.map(|text| text.map(InternedStr::identity)),
            spot: machine.spot
                || node_machine
                    .scale_set
                    .is_some_and(|set| set.spot && !set.flexible),
            provisioning: provisioning(machine.provisioning),
            families: [Family::IPv4, Family::IPv6]
                .map(|family| node_machine.profile?.config_for(family).map(|_| family)),
            pools: node_machine
                .profile
                .into_iter()
                .flat_map(NetworkProfile::pools)
                .collect(),
        };
        *self.positions.entry(key).or_insert_with_key(|key| {
            let [zone, size, os, power] =
                texts.map(|text| text.map_or(0, |text| strings.text(text)));
            let mut load_balancers: Vec<_> = key
                .pools
                .iter()
                .map(|pool| load_balancer_name(pool))
                .collect();
            load_balancers.sort_unstable();
            load_balancers.dedup();
            let families = key.families.into_iter().flatten();
            self.records.push(wire::Machine {
                kind: strings.word(machine_kind(machine.kind)),
                vm_set: strings.word(machine.vm_set.as_ref().map_or("", ResourceId::name)),
                resource_group: strings.word(machine.id.group()),
                zone,
                size,
                os,
                spot: key.spot,
                power,
                provisioning: strings.word(key.provisioning),
                families: strings.list(families, |strings, family| {
                    strings.word(super::family(family))
                }),
                load_balancers: strings.list(load_balancers, Strings::word),
                extensions: NONE,
            });
            self.records.len() as u32 - 1
        })
    }
}

pub fn load_balancer_name(pool: &ResourceId) -> &str {
    pool.as_str().rsplit('/').nth(2).unwrap_or_default()
}

pub fn machine_kind(kind: MachineKind) -> &'static str {
    match kind {
        MachineKind::UniformScaleSet => "uniform-scale-set",
        MachineKind::FlexibleScaleSet => "flexible-scale-set",
        MachineKind::AvailabilitySet => "availability-set",
        MachineKind::Standalone => "standalone",
    }
}

fn provisioning(state: Provisioning) -> &'static str {
    match state {
        Provisioning::Succeeded => "succeeded",
        Provisioning::Creating => "creating",
        Provisioning::Updating => "updating",
        Provisioning::Deleting => "deleting",
        Provisioning::Failed => "failed",
    }
}
