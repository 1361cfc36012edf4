//! Nodes and their machines, which are most of the input.

use jiff::Timestamp;
use rustc_hash::FxHashMap;

use super::strings::{NONE, Strings, span};
use crate::{
    model::{Family, Holder, Host, Machine, MachineKind, Provisioning, ResourceId, Topology},
    policy::wire,
};

#[derive(Default)]
pub struct Nodes {
    pub nodes: Vec<wire::Node>,
    pub taints: Vec<wire::Taint>,
    pub conditions: Vec<wire::Condition>,
}

/// Parts of resource ids, which are slow to cut out for every node.
#[derive(Default)]
struct Names<'a> {
    set_and_group: FxHashMap<&'a ResourceId, (u32, u32)>,
    load_balancer: FxHashMap<&'a ResourceId, u32>,
}

pub fn nodes<'a>(topology: &Topology<'a>, strings: &mut Strings<'a>) -> Nodes {
    let hosts = &topology.hosts;
    let (mut all, mut names) = (Nodes::default(), Names::default());
    let pairs =
        hosts.iter().map(|host| &host.node.metadata).map(|one| one.labels.iter().len() + one.annotations.iter().len());
    strings.table.items.reserve(2 * pairs.sum::<usize>() + 10 * hosts.len());
    all.nodes.reserve(hosts.len());
    all.conditions.reserve(hosts.iter().map(|host| host.node.status.conditions.len()).sum());
    let (mut last_labels, mut last_annotations) = (None, None);
    for host in hosts {
        let (node, metadata) = (host.node, &host.node.metadata);
        let (first_taint, first_condition) = (all.taints.len(), all.conditions.len());
        all.taints.extend(node.spec.taints.iter().map(|taint| wire::Taint {
            key: strings.text(&taint.key),
            value: strings.text(&taint.value),
            effect: strings.text(&taint.effect),
            added_at: taint.time_added.map(Timestamp::as_second),
        }));
        all.conditions.extend(node.status.conditions.iter().map(|condition| wire::Condition {
            kind: strings.text(&condition.kind),
            status: strings.text(&condition.status),
            reason: strings.text(&condition.reason),
            since: condition.since.map(Timestamp::as_second),
        }));
        let labels = strings.pairs_like(&metadata.labels, last_labels);
        let annotations = strings.pairs_like(&metadata.annotations, last_annotations);
        (last_labels, last_annotations) =
            (Some((&metadata.labels, labels)), Some((&metadata.annotations, annotations)));
        let first_address = strings.table.items.len();
        for address in &node.status.addresses {
            let pair = [strings.text(&address.kind), strings.unique(&address.address)];
            strings.table.items.extend(pair);
        }
        all.nodes.push(wire::Node {
            addresses: strings.since(first_address),
            name: strings.unique(node.name()),
            labels,
            annotations,
            taints: span(first_taint, all.taints.len()),
            conditions: span(first_condition, all.conditions.len()),
            cordoned: node.spec.unschedulable,
            deleting: metadata.deletion_timestamp.is_some(),
            created_at: metadata.creation_timestamp.map(Timestamp::as_second),
            machine: host.machine.map(|found| machine(host, found, &mut names, strings)),
            extensions: NONE,
        });
    }
    all
}

fn machine<'a>(
    host: &Host<'a>,
    machine: &'a Machine,
    names: &mut Names<'a>,
    strings: &mut Strings<'a>,
) -> wire::Machine {
    let group = |strings: &mut Strings<'a>| strings.word(machine.id.group());
    let (vm_set, resource_group) = match &machine.vm_set {
        Some(set) => *names.set_and_group.entry(set).or_insert_with(|| (strings.word(set.name()), group(strings))),
        None => (0, group(strings)),
    };
    let first_holder = strings.table.items.len();
    for pool in host.holder.into_iter().flat_map(Holder::pools) {
        let name = *names.load_balancer.entry(pool).or_insert_with(|| strings.word(load_balancer_name(pool)));
        if !strings.table.items[first_holder..].contains(&name) {
            strings.table.items.push(name);
        }
    }
    let has = |family: &Family| host.holder.is_some_and(|holder| holder.config_for(*family).is_some());
    wire::Machine {
        load_balancers: strings.since(first_holder),
        kind: strings.word(machine_kind(machine.kind)),
        vm_set,
        resource_group,
        zone: machine.zone.as_ref().map_or(0, |zone| strings.text(zone)),
        size: strings.text(&machine.size),
        os: strings.text(&machine.os),
        spot: machine.spot || host.scale_set.is_some_and(|set| set.spot && !set.flexible),
        power: machine.power.as_ref().map_or(0, |power| strings.text(power)),
        provisioning: strings.word(provisioning(machine.provisioning)),
        families: strings
            .list([Family::IPv4, Family::IPv6].into_iter().filter(has).map(super::family), |strings, name| {
                strings.word(name)
            }),
        extensions: NONE,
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
