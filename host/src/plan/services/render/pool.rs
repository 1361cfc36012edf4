//! The write to an IP-based pool. Members are written on the pool itself, because reports differ on what a load
//! balancer's PUT does to them.

use rustc_hash::FxHashSet;
use serde_json::{Value, json};

use crate::{
    model::{
        ArmJson, Document, Edit, Kind, POOL_ADDRESSES, POOLS, ResourceId, is_resource_name,
        strip_read_only,
    },
    plan::services::observe::World,
};

const NAME_LENGTH: usize = 80;

pub fn body(world: &World, load_balancer: &Document, id: &ResourceId, edits: &[&Edit]) -> Value {
    let mut pools = load_balancer.property(POOLS).items().iter();
    let mut body = pools
        .find(|pool| pool["name"].text().eq_ignore_ascii_case(id.name()))
        .cloned()
        .unwrap_or_default();
    strip_read_only(&mut body, Kind::Pool);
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
            let can_use_name = node.len() <= NAME_LENGTH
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
            &mut body,
            json!({"virtualNetwork": network.map(|id| json!({"id": id}))}),
        );
    }
    body
}
