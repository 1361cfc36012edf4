//! Turns a planned change into the request that makes it, guarded by the ETag that the plan saw.

use std::collections::BTreeSet;

use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Candidate, PendingWrite, WriteKind};
use crate::{
    azure::{Condition, Write, inventory::Expected},
    model::{Action, ArmJson, Change, FRONTENDS, Inventory, Kind, POOLS, ResourceId, lower},
};

/// `None` if the network profile to edit is not in the inventory.
pub(super) fn prepare(
    candidate: Candidate,
    inventory: &Inventory,
    fingerprint: u64,
    began: Timestamp,
) -> Option<(Write, PendingWrite)> {
    let creates_resource = candidate.creates_resource();
    let Candidate {
        change,
        steps,
        is_urgent,
        ..
    } = candidate;
    let subjects = change.subjects();
    let affected_public_ips = affected_public_ips(&change, inventory);
    let drops_pools = drops_pools(&change, inventory);
    let Change {
        target,
        action,
        etag,
        parts,
    } = change;
    let mut write = Write {
        method: Method::PUT,
        path: target.to_string(),
        body: None,
        condition: etag.map_or(Condition::None, Condition::Matches),
    };
    let kind = match action {
        Action::Create(body) => {
            write.body = Some(body);
            // A new pool is guarded by its load balancer's ETag instead.
            if matches!(write.condition, Condition::None) {
                write.condition = Condition::Absent;
            }
            WriteKind::Create
        }
        Action::Update(body) => {
            write.body = Some(body);
            WriteKind::Update
        }
        Action::Delete => {
            write.method = Method::DELETE;
            WriteKind::Delete
        }
        Action::EditPools(edits) => {
            write.body = Some(inventory.profiles.get(&target)?.edited(&edits).body());
            WriteKind::EditPools(edits)
        }
        Action::MigratePools(pools) => {
            write = Write {
                method: Method::POST,
                path: format!("{target}/migrateToIpBased"),
                body: Some(json!({"pools": pools})),
                condition: Condition::None,
            };
            WriteKind::MigratePools
        }
    };
    Some((
        write,
        PendingWrite {
            is_urgent,
            creates_resource,
            was_turned_down: false,
            target,
            kind,
            parts: parts.into(),
            steps,
            subjects,
            fingerprint,
            began,
            affected_public_ips,
            drops_pools,
        },
    ))
}

fn body(change: &Change) -> &Value {
    match &change.action {
        Action::Create(body) | Action::Update(body) => body,
        _ => &Value::Null,
    }
}

fn affected_public_ips(change: &Change, inventory: &Inventory) -> Vec<(ResourceId, Expected)> {
    if change.target.kind() != Kind::LoadBalancer
        || matches!(change.action, Action::MigratePools(_))
    {
        return Vec::new();
    }
    let present = inventory
        .load_balancers
        .get(&change.target)
        .into_iter()
        .flat_map(|found| &found.frontends);
    let before: BTreeSet<_> = present
        .filter_map(|frontend| frontend.public_ip.clone())
        .collect();
    let wanted = body(change).property(FRONTENDS).items().iter();
    let after = wanted
        .filter_map(|frontend| frontend.property("publicIPAddress").reference())
        .collect();
    before
        .symmetric_difference(&after)
        .filter(|id| inventory.contains(id))
        .map(|id| (id.clone(), Expected::Attached(after.contains(id))))
        .collect()
}

fn drops_pools(change: &Change, inventory: &Inventory) -> bool {
    let kept = body(change).property(POOLS).items();
    let kept = BTreeSet::from_iter(kept.iter().map(|pool| lower(pool["name"].text())));
    let is_kept = |name: &str| kept.contains(&lower(name));
    match inventory.load_balancers.get(&change.target) {
        Some(found) => !found.pools.iter().all(|pool| is_kept(pool.id.name())),
        None => change.target.kind() == Kind::Pool && matches!(change.action, Action::Delete),
    }
}
