//! Gives each Node a podCIDR of each family. The Nodes themselves are the only record of what is taken.

mod space;
#[cfg(test)]
mod tests;

use ipnet::IpNet;

use self::space::AddressSpace;
use super::{
    knowledge::require,
    machines::warn_missing,
    nodes::{appeared, is_managed},
};
use crate::model::{
    ClusterChange, ClusterEdit, Family, Freshness, NodeMachine, Plan, Read, Snapshot, Topology,
};

const NOT_AVAILABLE: &str = "CIDRNotAvailable";

pub fn plan(topology: &Topology, plan: &mut Plan) {
    let (snapshot, settings) = (topology.snapshot, &topology.snapshot.settings.nodes);
    if !snapshot.settings.controllers.pod_ranges || settings.cluster_ranges.is_empty() {
        return;
    }
    let needs_ranges = |node_machine: &&NodeMachine| {
        node_machine.node.spec.pod_ranges.is_empty()
            && node_machine.node.metadata.deletion_timestamp.is_none()
    };
    let mut waiting: Vec<&NodeMachine> =
        topology.node_machines.iter().filter(needs_ranges).collect();
    if waiting.is_empty() {
        return;
    }
    // Oldest first, so that a Node that arrives between two plans does not change what the others are offered.
    waiting.sort_by_key(|node_machine| node_machine.node.metadata.creation_timestamp);
    let mut spaces: Vec<AddressSpace> = settings
        .cluster_ranges
        .iter()
        .copied()
        .map(AddressSpace::new)
        .collect();
    let assigned = topology
        .node_machines
        .iter()
        .flat_map(|node_machine| &node_machine.node.spec.pod_ranges);
    for range in assigned.chain(&settings.service_ranges) {
        take(&mut spaces, range);
    }

    for node_machine in waiting {
        let offers: Result<Option<Vec<IpNet>>, String> = spaces
            .iter()
            .map(|space| offer(snapshot, node_machine, space, plan))
            .collect();
        match offers {
            Ok(Some(ranges)) => {
                for range in &ranges {
                    take(&mut spaces, range);
                }
                let edit = ClusterEdit::SetPodRanges(ranges);
                plan.cluster_changes.push(ClusterChange::of_node(
                    node_machine.node,
                    edit,
                    "it has no podCIDR",
                ));
            }
            Ok(None) => {}
            Err(cause) => plan.warn(node_machine.node.subject(), NOT_AVAILABLE, cause),
        }
    }
}

fn take(spaces: &mut [AddressSpace], range: &IpNet) {
    for space in spaces {
        space.take(range);
    }
}

/// `None` while the mask size is not known.
fn offer(
    snapshot: &Snapshot,
    node_machine: &NodeMachine,
    space: &AddressSpace,
    plan: &mut Plan,
) -> Result<Option<IpNet>, String> {
    let Some(mask_size) = mask_size(snapshot, node_machine, &space.range, plan)? else {
        return Ok(None);
    };
    space.lowest_free(mask_size).map(Some).ok_or_else(|| {
        format!(
            "no /{mask_size} is free in {}; widen --cluster-cidr, delete unused Nodes, or give new nodes a longer mask",
            space.range
        )
    })
}

fn mask_size(
    snapshot: &Snapshot,
    node_machine: &NodeMachine,
    within: &IpNet,
    plan: &mut Plan,
) -> Result<Option<u8>, String> {
    let (azure, settings) = (&snapshot.azure, &snapshot.settings.nodes);
    let (usual, tag) = match Family::of(within.addr()) {
        Family::IPv4 => (settings.mask_size_ipv4, "kubernetesNodeCIDRMaskIPV4"),
        Family::IPv6 => (settings.mask_size_ipv6, "kubernetesNodeCIDRMaskIPV6"),
    };
    if !settings.cloud_allocator || !is_managed(node_machine.node) {
        return Ok(Some(usual));
    }
    // A Node's podCIDR cannot be changed, so none is assigned until the tags that may set its size are read.
    let Some(machine) = node_machine.machine else {
        warn_missing(snapshot, node_machine, plan);
        return Ok(None);
    };
    let Some(set) = &machine.vm_set else {
        return Ok(Some(usual));
    };
    // The tag may be corrected while the Node waits.
    plan.wants.add(
        Read::Get(set.clone()),
        Freshness::every(snapshot.settings.refresh_interval),
    );
    if let Err(doubt) = require(
        azure,
        plan,
        Read::Get(set.clone()),
        appeared(snapshot, node_machine.node),
    ) {
        return doubt.failure(azure).map_or(Ok(None), Err);
    }
    let of_scale_set = azure
        .scale_sets
        .get(set)
        .and_then(|set| set.tags.get(&tag.to_lowercase()));
    let Some(text) = of_scale_set.or_else(|| azure.documents.get(set)?.tag(tag)) else {
        return Ok(Some(usual));
    };
    let sizes = within.prefix_len()..=within.max_prefix_len();
    text.trim()
        .parse()
        .ok()
        .filter(|size| sizes.contains(size))
        .map(Some)
        .ok_or_else(|| {
            format!(
                "tag {tag} of {} is {text:?}, but must be a number from {} to {}",
                set.describe(),
                sizes.start(),
                sizes.end()
            )
        })
}
