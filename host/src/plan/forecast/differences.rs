//! The old and new values of a write, found by comparing bodies, so that no kind of edit can be left out.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::without_placeholders;
use crate::model::{
    Action, ArmJson, Change, Cluster, ClusterChange, Document, Inventory, Kind, NetworkProfile,
    NicEntry, POOL_ADDRESSES, POOLS, ResourceId, Snapshot, Subject, strip_read_only,
};

/// One value that a write changes. An absent one is null.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Difference {
    /// Such as `probes[NAME].port`. ARM's level `properties` is left out.
    pub path: String,
    pub old: Value,
    pub new: Value,
}

/// For each change in turn.
pub fn of_changes(azure: &Inventory, changes: &[Change]) -> Vec<Vec<Difference>> {
    let mut pools = FxHashMap::default();
    if changes.iter().any(|one| one.target.kind() == Kind::Pool) {
        for found in azure.load_balancers.values() {
            let bodies = found.document.property(POOLS).items();
            for (pool, body) in found.pools.iter().zip(bodies) {
                pools.insert(&pool.id, (pool, body));
            }
        }
    }
    let old_body = |id: &ResourceId| match id.kind() {
        Kind::Pool => pools.get(id).map(|(pool, body)| {
            let mut body = Value::clone(body);
            // A write of a NIC-based pool repeats these, which the stored document lacks.
            let nics = pool.nic_entries.iter().map(NicEntry::to_arm);
            body.list_mut(POOL_ADDRESSES).extend(nics);
            strip_read_only(&mut body, Kind::Pool);
            body
        }),
        Kind::LoadBalancer => (azure.load_balancers.get(id)).map(|found| found.document.writable()),
        _ => (azure.documents.get(id)).map(|found| Document::writable(found)),
    };
    let mut all = Vec::new();
    for Change { target, action, .. } in changes {
        let old = || old_body(target).unwrap_or_else(|| json!({}));
        all.push(match action {
            Action::Create(new) | Action::Update(new) => between(&old(), new),
            Action::Delete => between(&old(), &json!({})),
            Action::EditPools(edits) => azure.profiles.get(target).map_or(Vec::new(), |profile| {
                between(&memberships(profile), &memberships(&profile.edited(edits)))
            }),
            Action::MigratePools(names) => names.iter().map(|name| migration(name)).collect(),
        });
    }
    all
}

fn memberships(profile: &NetworkProfile) -> Value {
    json!({"loadBalancerBackendAddressPools": profile.pools().collect::<Vec<_>>()})
}

fn migration(pool: &str) -> Difference {
    Difference {
        path: format!("{POOLS}[{pool}].type"),
        old: "nodeIPConfiguration".into(),
        new: "nodeIP".into(),
    }
}

/// Makes the change. An object that goes has no differences, since its annotations may hold secrets.
pub fn of_applying(change: &ClusterChange, snapshot: &mut Snapshot) -> Vec<Difference> {
    let old = object(&snapshot.cluster, &change.subject);
    change.apply(&mut snapshot.cluster, snapshot.now);
    let both = old.zip(object(&snapshot.cluster, &change.subject));
    both.map_or(Vec::new(), |(old, new)| between(&old, &new))
}

fn object(cluster: &Cluster, subject: &Subject) -> Option<Value> {
    match subject {
        Subject::Service(key) => cluster.services.get(key).map(|found| json!(found)),
        Subject::Node(name) => cluster.nodes.get(name).map(|found| json!(found)),
    }
}

fn between(old: &Value, new: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    compare("", old, new, &mut found);
    found
}

fn compare(path: &str, old: &Value, new: &Value, found: &mut Vec<Difference>) {
    if old == new || (is_empty(old) && is_empty(new)) {
        return;
    }
    let or_none = |value| fields(value).or(value.is_null().then(BTreeMap::new));
    if let (Some(old), Some(new)) = (or_none(old), or_none(new)) {
        for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            let path = match path {
                "" => (*key).to_owned(),
                _ => format!("{path}.{key}"),
            };
            compare(&path, at(&old, key), at(&new, key), found);
        }
    } else if let (Some(old), Some(new)) = (entries(old), entries(new)) {
        for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            let (path, old, new) = (format!("{path}[{name}]"), at(&old, name), at(&new, name));
            if old.is_null() || new.is_null() {
                found.push(Difference::new(path, old, new));
            } else {
                compare(&path, old, new, found);
            }
        }
    } else if old.reference().is_none_or(|id| Some(id) != new.reference()) {
        found.push(Difference::new(path.into(), old, new));
    }
}

fn at<'a>(values: &BTreeMap<&str, &'a Value>, key: &str) -> &'a Value {
    values.get(key).copied().unwrap_or(&Value::Null)
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || *value == "" || value.as_array().is_some_and(Vec::is_empty)
}

/// The id in `{"id": ...}`, or the address in `{"ip": ...}`.
fn reference(value: &Value) -> Option<&Value> {
    let only = value.as_object().filter(|fields| fields.len() == 1)?;
    only.get("id").or_else(|| only.get("ip"))
}

/// Of an object that is more than a reference: its fields and its properties.
fn fields(value: &Value) -> Option<BTreeMap<&str, &Value>> {
    let own = value.as_object().filter(|_| reference(value).is_none())?;
    let properties = value["properties"].as_object();
    let skipped = match properties {
        // What identifies a resource of ARM's is in the path already.
        Some(_) => &["id", "name", "type", "properties"][..],
        // A forecast has no real times.
        None => &["lastTransitionTime", "timeAdded"],
    };
    let own = own
        .iter()
        .filter(|(key, _)| !skipped.contains(&key.as_str()));
    // Azure repeats a rule's pool in a list, which a write leaves out.
    let is_echo = |key: &str| key == POOLS && !value.property("backendAddressPool").is_null();
    let properties = properties.into_iter().flatten();
    let all = own.chain(properties.filter(|(key, _)| !is_echo(key)));
    Some(all.map(|(key, value)| (key.as_str(), value)).collect())
}

/// Of a list whose entries each have a name of their own, or of none.
fn entries(value: &Value) -> Option<BTreeMap<&str, &Value>> {
    let mut entries = BTreeMap::new();
    if value.is_null() {
        return Some(entries);
    }
    for entry in value.as_array()? {
        let name = ["name", "type", "key"]
            .iter()
            .find_map(|key| entry[key].as_str())?;
        if entries.insert(name, entry).is_some() {
            return None;
        }
    }
    Some(entries)
}

impl Difference {
    fn new(path: String, old: &Value, new: &Value) -> Self {
        let (old, new) = (plain(old), plain(new));
        Self { path, old, new }
    }
}

/// Without ARM's wrapping, and with `<new address>` for each stand-in.
fn plain(value: &Value) -> Value {
    let value = reference(value).unwrap_or(value);
    if let Some(fields) = fields(value) {
        return Value::from_iter(fields.into_iter().map(|(key, value)| (key, plain(value))));
    }
    match value {
        Value::Array(items) => items.iter().map(plain).collect(),
        Value::String(text) => without_placeholders(text).into(),
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_matched_by_name_whatever_their_order() {
        let pool = |name: &str| json!({"id": format!("/subscriptions/s/resourceGroups/g/providers/Microsoft.Network/loadBalancers/l/backendAddressPools/{name}")});
        let rule = |name: &str, timeout: u8, pool: Value| json!({"name": name, "properties": {"timeout": timeout, "pool": pool}});
        let old = json!({"tags": {"name": "x"}, "properties": {"probes": [], "rules": [
            rule("a", 4, pool("p")), rule("b", 4, pool("p")), rule("c", 4, pool("p")),
        ]}});
        let new = json!({"tags": {"name": "y"}, "properties": {"rules": [
            rule("c", 4, pool("P")), rule("a", 30, pool("q")),
        ]}});
        assert_eq!(
            json!(between(&old, &new)),
            json!([
                {"path": "rules[a].pool", "old": pool("p")["id"], "new": pool("q")["id"]},
                {"path": "rules[a].timeout", "old": 4, "new": 30},
                {"path": "rules[b]", "old": {"timeout": 4, "pool": pool("p")["id"]}, "new": null},
                {"path": "tags.name", "old": "x", "new": "y"},
            ])
        );
    }
}
