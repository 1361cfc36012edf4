//! What Azure does with a write, as far as the next plan can tell.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use serde_json::{Value, json};

use super::placeholders::Placeholders;
use crate::model::{
    Action, ArmJson, Change, Document, FRONTENDS, Family, Inventory, Kind, LoadBalancer,
    POOL_ADDRESSES, POOLS, PoolEdit, Resource, ResourceId, Snapshot, Topology,
};

#[derive(Default)]
pub struct Effects {
    placeholders: Placeholders,
    written: FxHashSet<ResourceId>,
}

impl Effects {
    pub fn wrote(&self, id: &ResourceId) -> bool {
        self.written.contains(id)
    }

    pub fn apply(&mut self, snapshot: &mut Snapshot, Change { target, action, .. }: &Change) {
        self.written.insert(target.clone());
        let body = match action {
            Action::EditPools(edits) => return snapshot.azure.edit_pools(target, edits),
            Action::MigratePools(pools) => return migrate(snapshot, target, pools),
            Action::Create(body) | Action::Update(body) => Some(as_returned(target, body.clone())),
            Action::Delete => None,
        };
        let azure = &mut snapshot.azure;
        match (target.kind(), body) {
            (Kind::Pool, body) => put_pool(azure, target, body),
            (Kind::LoadBalancer, body) => self.put_load_balancer(azure, target, body),
            (Kind::PublicIp, Some(body)) => self.put_public_ip(azure, target, body),
            (_, Some(body)) => {
                if let Some(resource) = Resource::from_arm(body) {
                    azure.insert(resource);
                }
            }
            (_, None) => {}
        }
        if matches!(action, Action::Delete) {
            azure.mark_absent(target);
        }
    }

    fn put_public_ip(&mut self, azure: &mut Inventory, id: &ResourceId, json: Value) {
        let (old, mut new) = (
            azure.documents.get(id),
            Document {
                id: id.clone(),
                json,
            },
        );
        for derived in ["ipAddress", "ipConfiguration"] {
            if let Some(value) = old
                .map(|old| old.property(derived))
                .filter(|value| !value.is_null())
            {
                *new.json.entry("properties").entry(derived) = value.clone();
            }
        }
        if new.ip_address().is_none() {
            *new.json.entry("properties").entry("ipAddress") =
                json!(self.placeholders.next(new.family()));
        }
        azure.insert(Resource::Document(new));
    }

    fn put_load_balancer(&mut self, azure: &mut Inventory, id: &ResourceId, json: Option<Value>) {
        let old = azure.load_balancers.remove(id);
        for public_ip in old
            .iter()
            .flat_map(|old| &old.frontends)
            .filter_map(|frontend| frontend.public_ip.as_ref())
        {
            edit_document(azure, public_ip, |json| {
                drop(json.entry("properties").remove("ipConfiguration"))
            });
        }
        let Some(mut json) = json else { return };
        for frontend in json.list_mut(FRONTENDS) {
            if let Some(public_ip) = frontend.property("publicIPAddress").reference() {
                let user = json!({"id": frontend["id"]});
                edit_document(azure, &public_ip, |json| {
                    *json.entry("properties").entry("ipConfiguration") = user
                });
            } else if frontend.property("privateIPAddress").is_null()
                && !frontend.property("subnet").is_null()
            {
                let family = Family::from_arm(frontend.property("privateIPAddressVersion").text());
                *frontend.entry("properties").entry("privateIPAddress") =
                    json!(self.placeholders.next(family));
            }
        }
        store(azure, id, json, old.as_deref());
    }
}

/// The body with the ids, names and state that Azure adds.
fn as_returned(id: &ResourceId, mut json: Value) -> Value {
    *json.entry("id") = json!(id);
    *json.entry("name") = id.name().into();
    *json.entry("properties").entry("provisioningState") = "Succeeded".into();
    for (field, list) in json
        .entry("properties")
        .as_object_mut()
        .into_iter()
        .flatten()
    {
        for child in list
            .as_array_mut()
            .into_iter()
            .flatten()
            .filter(|child| child["name"].is_string())
        {
            *child.entry("id") = json!(id.child(field, child["name"].text()));
        }
    }
    json
}

fn edit_document(azure: &mut Inventory, id: &ResourceId, edit: impl FnOnce(&mut Value)) {
    if let Some(document) = azure.documents.get_mut(id) {
        edit(&mut Arc::make_mut(document).json);
    }
}

/// A load balancer's body never holds its NIC members, so they carry over from the old one.
fn store(azure: &mut Inventory, id: &ResourceId, json: Value, old: Option<&LoadBalancer>) {
    let mut new = LoadBalancer::from_arm(Document {
        id: id.clone(),
        json,
    });
    for pool in &mut new.pools {
        pool.nic_members = old
            .and_then(|old| old.pool(pool.id.name()))
            .map(|old| old.nic_members.clone())
            .unwrap_or_default();
    }
    azure.load_balancers.insert(id.clone(), new.into());
}

fn put_pool(azure: &mut Inventory, id: &ResourceId, body: Option<Value>) {
    let Some(old) = id
        .parent()
        .and_then(|parent| azure.load_balancers.get(&parent))
        .cloned()
    else {
        return;
    };
    let mut json = old.document.json.clone();
    let pools = json.list_mut(POOLS);
    pools.retain(|pool| !pool["name"].text().eq_ignore_ascii_case(id.name()));
    pools.extend(body);
    store(azure, old.id(), json, Some(&old));
}

/// Each NIC member becomes an address in the same pool.
fn migrate(snapshot: &mut Snapshot, balancer: &ResourceId, pools: &[String]) {
    for name in pools {
        let id = balancer.child(POOLS, name);
        let topology = Topology::new(snapshot);
        let addresses = topology.hosts.iter().filter_map(|host| {
            let family = host.holder?.configs.iter().find(|config| config.pools.contains(&id))?.family;
            Some(json!({"name": host.node.name(), "properties": {"ipAddress": host.node.internal_ip(family)?}}))
        });
        let network = json!({"id": snapshot.settings.virtual_network});
        let body = json!({"properties": {"virtualNetwork": network, POOL_ADDRESSES: addresses.collect::<Value>()}});
        let azure = &mut snapshot.azure;
        let members: Vec<ResourceId> = azure
            .holders
            .values()
            .filter(|held| held.is_in(&id))
            .map(|held| held.id.clone())
            .collect();
        for member in members {
            azure.edit_pools(&member, &[PoolEdit::Leave { pool: id.clone() }]);
        }
        put_pool(azure, &id, Some(as_returned(&id, body)));
    }
}
