//! Applies admitted steps to the JSON that Azure returned, so that all else passes through. One write for each resource.

mod load_balancer;
mod pool;
mod private_link;
mod public_ip;
mod security_group;
#[cfg(test)]
mod tests;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::{gate::Admitted, observe::World};
use crate::{
    model::{Action, ArmJson, Change, Document, Edit, Kind, Part, ResourceId, Sku},
    plan::tags::Tags,
};

/// In the order of each resource's first step.
pub fn changes(world: &World, admitted: Vec<Admitted>) -> Vec<Change> {
    let mut positions = FxHashMap::<ResourceId, usize>::default();
    let mut writes: Vec<(ResourceId, Vec<Part>)> = Vec::new();
    for step in admitted.into_iter().map(Admitted::into_step) {
        let position = *positions
            .entry(step.resource.clone())
            .or_insert(writes.len());
        match writes.get_mut(position) {
            Some((_, parts)) => parts.extend(step.parts),
            None => writes.push((step.resource, step.parts)),
        }
    }
    writes
        .into_iter()
        .filter_map(|(target, parts)| change(world, target, parts))
        .collect()
}

fn change(world: &World, target: ResourceId, parts: Vec<Part>) -> Option<Change> {
    let azure = &world.snapshot.azure;
    let edits: Vec<&Edit> = parts.iter().flat_map(|part| &part.edits).collect();
    let document = azure.documents.get(&target).map(AsRef::as_ref);
    let (action, etag) = match target.kind() {
        _ if edits.contains(&&Edit::Delete) => (Action::Delete, document.and_then(Document::etag)),
        Kind::Nic | Kind::Instance | Kind::ScaleSet => {
            let edits = edits.iter().filter_map(|edit| {
                if let Edit::Pools(edit) = edit {
                    Some(edit.clone())
                } else {
                    None
                }
            });
            (
                Action::EditPools(edits.collect()),
                azure.profiles.get(&target)?.etag.as_deref(),
            )
        }
        Kind::Pool => {
            let load_balancer = azure.load_balancers.get(&target.parent()?)?;
            (
                Action::Update(pool::body(world, load_balancer, &target, &edits)),
                load_balancer.document.etag(),
            )
        }
        Kind::LoadBalancer => {
            let present = azure.load_balancers.get(&target).map(AsRef::as_ref);
            (
                load_balancer::action(world, &target, present, &edits),
                present.and_then(|present| present.document.etag()),
            )
        }
        kind => {
            let mut write = ResourceBody::of(world, document, &edits);
            match kind {
                Kind::SecurityGroup => security_group::apply(world, &mut write.body, &edits),
                Kind::PublicIp => public_ip::apply(world, document, &mut write, &edits),
                _ => private_link::apply(&target, &mut write.body, &edits),
            }
            (write.into_action(), document.and_then(Document::etag))
        }
    };
    Some(Change {
        target,
        action,
        etag: etag.map(String::from),
        parts,
    })
}

/// The body of a network resource that is being edited or made.
struct ResourceBody<'a> {
    body: Value,
    tags: Tags<'a>,
    is_new: bool,
}

impl<'a> ResourceBody<'a> {
    fn of(world: &World, present: Option<&'a Document>, edits: &[&Edit]) -> Self {
        let mut body = present.map_or_else(
            || json!({"location": world.settings.location, "properties": {}}),
            Document::writable,
        );
        if let Some(zone) = world
            .settings
            .edge_zone
            .as_ref()
            .filter(|_| present.is_none())
        {
            body["extendedLocation"] = json!(zone);
        }
        let mut tags = Tags::of(present);
        for edit in edits {
            tags.apply(edit);
        }
        Self {
            body,
            tags,
            is_new: present.is_none(),
        }
    }

    fn into_action(mut self) -> Action {
        self.tags.write_to(&mut self.body);
        if self.is_new {
            Action::Create(self.body)
        } else {
            Action::Update(self.body)
        }
    }
}

/// Spreads a new address over every zone of the region.
fn add_zones(world: &World, sku: Sku, resource: &mut Value) {
    let zones = &world.snapshot.azure.zones;
    if world.settings.has_zones(sku) && !zones.is_empty() {
        resource["zones"] = json!(zones);
    }
}

/// Lays properties over those that an entry has. A null one is removed.
fn set_properties(entry: &mut Value, properties: Value) {
    let Value::Object(properties) = properties else {
        return;
    };
    let present = entry.entry("properties");
    for (name, value) in properties {
        if value.is_null() {
            present.remove(&name);
        } else {
            *present.entry(&name) = value;
        }
    }
}
