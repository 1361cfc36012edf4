//! What the nodes of each VM set have in common.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    nodes::{load_balancer_name, machine_kind},
    strings::{NONE, Strings},
};
use crate::{
    model::{InternedStr, Labels, Machine, NetworkProfile, ResourceId, Topology, names},
    policy::wire,
};

struct VmSet<'a> {
    first: &'a Machine,
    node_count: u32,
    labels: SharedLabels<'a>,
    pools: FxHashSet<&'a ResourceId>,
}

pub fn vm_sets<'a>(topology: &Topology<'a>, strings: &mut Strings<'a>) -> Vec<wire::VmSet> {
    let mut sets = FxHashMap::default();
    for node_machine in &topology.node_machines {
        let Some(first) = node_machine.machine else {
            continue;
        };
        let labels = &node_machine.node.metadata.labels;
        let new = || VmSet {
            first,
            node_count: 0,
            labels: SharedLabels::new(labels),
            pools: FxHashSet::default(),
        };
        let set = sets.entry(&first.vm_set).or_insert_with(new);
        set.node_count += 1;
        set.pools.extend(
            node_machine
                .profile
                .into_iter()
                .flat_map(NetworkProfile::pools),
        );
        set.labels.narrow(labels);
    }
    let mut by_name = BTreeMap::new();
    for (id, set) in sets {
        by_name.insert((id.as_ref().map_or("", ResourceId::name), id), set);
    }
    let mut records = Vec::new();
    for ((name, _), set) in by_name {
        let mut load_balancers: Vec<_> = set
            .pools
            .into_iter()
            .map(|pool| names::base_name(load_balancer_name(pool)))
            .collect();
        load_balancers.sort_unstable();
        load_balancers.dedup();
        records.push(wire::VmSet {
            name: strings.word(name),
            kind: strings.word(machine_kind(set.first.kind)),
            resource_group: strings.word(set.first.id.group()),
            node_count: set.node_count,
            labels: strings.pairs(set.labels.iter()),
            load_balancers: strings.list(load_balancers, Strings::word),
            extensions: NONE,
        });
    }
    records
}

/// The labels of the first node that all others have too.
struct SharedLabels<'a> {
    first: &'a Labels,
    positions: Vec<usize>,
}

impl<'a> SharedLabels<'a> {
    fn new(first: &'a Labels) -> Self {
        Self {
            first,
            positions: (0..first.keys().len()).collect(),
        }
    }

    fn narrow(&mut self, other: &Labels) {
        let (keys, values) = (self.first.keys(), self.first.values());
        if other.has_the_keys_of(self.first) {
            self.positions
                .retain(|at| other.values()[*at] == values[*at]);
        } else {
            self.positions
                .retain(|at| other.iter().any(|pair| pair == (&keys[*at], &values[*at])));
        }
    }

    fn iter(&self) -> impl Iterator<Item = (&'a InternedStr, &'a InternedStr)> + Clone {
        self.positions
            .iter()
            .map(|at| (&self.first.keys()[*at], &self.first.values()[*at]))
    }
}
