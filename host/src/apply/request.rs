//! From a change to the request that makes it.

use std::collections::BTreeSet;

use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Candidate, Effect, PendingWrite};
use crate::{
    azure::{Condition, Write},
    model::{Action, ArmJson, Change, FRONTENDS, Inventory, Kind, POOLS, ResourceId},
};

/// `None` if the holder to edit is not in the inventory.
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
    let (affected_public_ips, drops_pools) = (
        affected_public_ips(&change, inventory),
        drops_pools(&change, inventory),
    );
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
    let effect = match action {
        Action::Create(body) => {
            write.body = Some(body);
            // A new pool is guarded by its load balancer's ETag instead.
            if matches!(write.condition, Condition::None) {
                write.condition = Condition::Absent;
            }
            Effect::Create
        }
        Action::Update(body) => {
            write.body = Some(body);
            Effect::Update
        }
        Action::Delete => {
            write.method = Method::DELETE;
            Effect::Delete
        }
        Action::EditPools(edits) => {
            write.body = Some(inventory.profiles.get(&target)?.edited(&edits).body());
            Effect::EditPools(edits)
        }
        Action::MigratePools(pools) => {
            let (path, body) = (
                format!("{target}/migrateToIpBased"),
                Some(json!({"pools": pools})),
            );
            write = Write {
                method: Method::POST,
                path,
                body,
                condition: Condition::None,
            };
            Effect::MigratePools
        }
    };
    Some((
        write,
        PendingWrite {
            is_urgent,
            creates_resource,
            was_turned_down: false,
            target,
            effect,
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

fn affected_public_ips(change: &Change, inventory: &Inventory) -> Vec<(ResourceId, bool)> {
    if change.target.kind() != Kind::LoadBalancer
        || matches!(change.action, Action::MigratePools(_))
    {
        return Vec::new();
    }
    let held = inventory
        .load_balancers
        .get(&change.target)
        .into_iter()
        .flat_map(|found| &found.frontends);
    let before: BTreeSet<_> = held
        .filter_map(|frontend| frontend.public_ip.clone())
        .collect();
    let wanted = body(change).property(FRONTENDS).items().iter();
    let after = wanted
        .filter_map(|frontend| frontend.property("publicIPAddress").reference())
        .collect();
    before
        .symmetric_difference(&after)
        .filter(|id| inventory.contains(id))
        .map(|id| (id.clone(), after.contains(id)))
        .collect()
}

fn drops_pools(change: &Change, inventory: &Inventory) -> bool {
    let kept = body(change).property(POOLS).items();
    let is_kept = |name: &str| {
        kept.iter()
            .any(|pool| pool["name"].text().eq_ignore_ascii_case(name))
    };
    match inventory.load_balancers.get(&change.target) {
        Some(found) => !found.pools.iter().all(|pool| is_kept(pool.id.name())),
        None => change.target.kind() == Kind::Pool && matches!(change.action, Action::Delete),
    }
}
