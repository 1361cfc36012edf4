//! The write to a backend pool. The members of a pool that exists change only by a write of the pool itself, because
//! reports differ on what a load balancer's PUT does to them.

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value, json};

use crate::{
    model::{
        ArmJson, Edit, Kind, LoadBalancer, NicEntry, POOL_ADDRESSES, POOLS, PoolMember, ResourceId,
        is_resource_name, names, strip_read_only,
    },
    plan::services::observe::World,
};

pub fn body(
    world: &World,
    load_balancer: &LoadBalancer,
    id: &ResourceId,
    edits: &[&Edit],
) -> Value {
    let mut pools = load_balancer.document.property(POOLS).items().iter();
    let mut body = pools
        .find(|pool| pool["name"].text().eq_ignore_ascii_case(id.name()))
        .cloned()
        .unwrap_or_default();
    strip_read_only(&mut body, Kind::Pool);
    let entries = body.list_mut(POOL_ADDRESSES);
    let nics = load_balancer
        .pool(id.name())
        .map_or(&[][..], |pool| &pool.nic_entries);
    // Azure refuses a list that would add or remove a NIC, so each is repeated as it was read.
    let is_nic_based = edits.iter().any(|edit| {
        matches!(
            edit,
            Edit::SetAdminState {
                member: PoolMember::Nic(_),
                ..
            }
        )
    });
    if is_nic_based {
        entries.extend(nics.iter().map(NicEntry::to_arm));
    }
    set_admin_states(entries, edits);
    if !is_nic_based {
        edit_addresses(world, &mut body, edits);
    }
    body
}

/// Adds and removes the addresses of an IP-based pool.
pub(super) fn edit_addresses(world: &World, body: &mut Value, edits: &[&Edit]) {
    let entries = body.list_mut(POOL_ADDRESSES);
    let removed = edits.iter().filter_map(|edit| {
        if let Edit::RemoveAddress { address, .. } = edit {
            Some(*address)
        } else {
            None
        }
    });
    let removed: FxHashSet<_> = removed.collect();
    entries.retain(|entry| {
        entry
            .ip_address()
            .is_none_or(|address| !removed.contains(&address))
    });
    let taken: FxHashSet<String> = entries
        .iter()
        .map(|entry| entry["name"].text().to_lowercase())
        .collect();
    for edit in edits {
        if let Edit::AddAddress { node, address, .. } = edit {
            // A kept entry may bear the node's name with another address.
            let can_use_name = node.len() <= names::MAX_LENGTH
                && is_resource_name(node)
                && !taken.contains(node.as_str());
            let name = if can_use_name {
                node.to_string()
            } else {
                format!("node-{address}_").replace(':', "-")
            };
            entries.push(json!({"name": name, "properties": {"ipAddress": address}}));
        }
    }
    // The network is named on the pool or on each entry, never on both.
    for entry in entries
        .iter_mut()
        .filter(|entry| entry.property("subnet").is_null())
    {
        entry.entry("properties").remove("virtualNetwork");
    }
    let network = world
        .settings
        .virtual_network
        .as_ref()
        .filter(|_| !entries.is_empty());
    // Under a `syncMode` the network is required, and cannot change.
    if body.property("syncMode").is_null() {
        super::set_properties(
            body,
            json!({"virtualNetwork": network.map(|id| json!({"id": id}))}),
        );
    }
}

fn set_admin_states(entries: &mut [Value], edits: &[&Edit]) {
    let mut states = FxHashMap::default();
    for edit in edits {
        if let Edit::SetAdminState {
            member, is_down, ..
        } = edit
        {
            states.insert(member, if *is_down { "Down" } else { "None" });
        }
    }
    for entry in entries.iter_mut().filter(|_| !states.is_empty()) {
        if let Some(state) = PoolMember::of(entry).and_then(|member| states.get(&member)) {
            entry["properties"]["adminState"] = json!(state);
        }
    }
}
