//! What Azure does with a write, as far as the next plan can tell.

use std::{collections::BTreeMap, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value, json};

use super::placeholders::Placeholders;
use crate::model::{
    Action, AdminState, ArmJson, Change, Document, Edit, FRONTENDS, Family, InternedStr, Inventory,
    Kind, LoadBalancer, POOL_ADDRESSES, POOLS, PoolEdit, PoolMember, Resource, ResourceId,
    Snapshot, Topology, lower,
};

/// By load balancer, then by name in lower case: a pool's new body, or `None` if it is deleted.
type PoolWrites = BTreeMap<ResourceId, BTreeMap<InternedStr, Option<Value>>>;

#[derive(Default)]
pub struct AssumedWrites {
    placeholders: Placeholders,
    written: FxHashSet<ResourceId>,
}

impl AssumedWrites {
    pub fn wrote(&self, id: &ResourceId) -> bool {
        self.written.contains(id)
    }

    /// The pools of one load balancer are stored together, since each store parses all of it.
    pub fn apply(&mut self, snapshot: &mut Snapshot, changes: &[Change]) {
        let mut pools = PoolWrites::default();
        for change in changes {
            self.apply_one(snapshot, change, &mut pools);
        }
        for (load_balancer, written) in pools {
            put_pools(&mut snapshot.azure, &load_balancer, written);
        }
        let parts = changes.iter().flat_map(|change| &change.parts);
        for edit in parts.flat_map(|part| &part.edits) {
            set_nic_admin_state(&mut snapshot.azure, edit);
        }
    }

    fn apply_one(&mut self, snapshot: &mut Snapshot, change: &Change, pools: &mut PoolWrites) {
        let Change { target, action, .. } = change;
        let mut put_pool = |id: &ResourceId, body| {
            let written = pools.entry(id.lock()).or_default();
            written.insert(lower(id.name()), body);
        };
        self.written.insert(target.clone());
        let body = match action {
            Action::EditPools(edits) => return snapshot.azure.edit_pools(target, edits),
            Action::MigratePools(names) => {
                for id in names.iter().map(|name| target.child(POOLS, name)) {
                    put_pool(&id, Some(migrate(snapshot, &id)));
                }
                return;
            }
            Action::Create(body) | Action::Update(body) => Some(as_returned(target, body.clone())),
            Action::Delete => None,
        };
        let azure = &mut snapshot.azure;
        match (target.kind(), body) {
            (Kind::Pool, body) => put_pool(target, body),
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

    fn put_public_ip(&mut self, azure: &mut Inventory, id: &ResourceId, mut json: Value) {
        let old = azure.documents.get(id);
        for derived in ["ipAddress", "ipConfiguration"] {
            if let Some(value) = old
                .map(|old| old.property(derived))
                .filter(|value| !value.is_null())
            {
                *json.entry("properties").entry(derived) = value.clone();
            }
        }
        let mut new = Document::new(id.clone(), json);
        if new.ip_address().is_none() {
            let address = self.placeholders.next(new.family());
            new.edit(|json| *json.entry("properties").entry("ipAddress") = json!(address));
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
        Arc::make_mut(document).edit(edit);
    }
}

/// A load balancer's body never holds its NIC members, so they carry over from the old one.
fn store(azure: &mut Inventory, id: &ResourceId, json: Value, old: Option<&LoadBalancer>) {
    let mut new = LoadBalancer::from_arm(id.clone(), json);
    let old_pools = old.iter().flat_map(|old| &old.pools);
    let old_pools: FxHashMap<_, _> = old_pools.map(|old| (&old.id, old)).collect();
    for pool in &mut new.pools {
        if let Some(old) = old_pools.get(&pool.id) {
            pool.nic_members.clone_from(&old.nic_members);
            pool.nic_entries.clone_from(&old.nic_entries);
            let states = old.admin_states.iter();
            let of_nics = states.filter(|(member, _)| matches!(member, PoolMember::Nic(_)));
            pool.admin_states
                .extend(of_nics.map(|(member, state)| (member.clone(), *state)));
        }
    }
    azure.load_balancers.insert(id.clone(), new.into());
}

/// From the edit, since the pool's body lacks the NICs that joined during the forecast.
fn set_nic_admin_state(azure: &mut Inventory, edit: &Edit) {
    let Edit::SetAdminState {
        pool,
        member: member @ PoolMember::Nic(_),
        is_down,
    } = edit
    else {
        return;
    };
    let load_balancer = azure.load_balancers.get_mut(&pool.lock()).into_iter();
    let pools = load_balancer.flat_map(|found| &mut Arc::make_mut(found).pools);
    for listed in pools.filter(|listed| listed.id == *pool) {
        match is_down {
            true => listed.admin_states.insert(member.clone(), AdminState::Down),
            false => listed.admin_states.remove(member),
        };
    }
}

fn put_pools(
    azure: &mut Inventory,
    id: &ResourceId,
    written: BTreeMap<InternedStr, Option<Value>>,
) {
    let Some(old) = azure.load_balancers.get(id).cloned() else {
        return;
    };
    let mut json = old.document.json().clone();
    let pools = json.list_mut(POOLS);
    pools.retain(|pool| !written.contains_key(&lower(pool["name"].text())));
    pools.extend(written.into_values().flatten());
    store(azure, id, json, Some(&old));
}

/// Takes the NIC members out of the pool, and returns a body that lists their addresses.
fn migrate(snapshot: &mut Snapshot, id: &ResourceId) -> Value {
    let topology = Topology::new(snapshot);
    let addresses = topology.node_machines.iter().filter_map(|node_machine| {
        let family = node_machine.profile?.configs.iter().find(|config| config.pools.contains(id))?.family;
        Some(json!({"name": node_machine.node.name(), "properties": {"ipAddress": node_machine.node.internal_ip(family)?}}))
    });
    let network = json!({"id": snapshot.settings.virtual_network});
    let body = json!({"properties": {"virtualNetwork": network, POOL_ADDRESSES: addresses.collect::<Value>()}});
    let azure = &mut snapshot.azure;
    let members: Vec<ResourceId> = azure
        .profiles
        .values()
        .filter(|held| held.is_in(id))
        .map(|held| held.id.clone())
        .collect();
    for member in members {
        azure.edit_pools(&member, &[PoolEdit::Leave { pool: id.clone() }]);
    }
    as_returned(id, body)
}
