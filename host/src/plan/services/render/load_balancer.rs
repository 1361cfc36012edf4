//! The write to a load balancer.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::{ResourceBody, add_zones, pool::edit_addresses, set_properties};
use crate::{
    model::{
        Action, ArmJson, Edit, FRONTENDS, Family, FrontendAddress, FrontendSpec, LoadBalancer,
        POOLS, PROBES, PoolChoice, ProbeSpec, RULES, ResourceId, RuleSpec, names, service_prefixes,
    },
    plan::{
        services::observe::{World, cluster_id_tag, services_digest},
        tags,
    },
};

/// One of a load balancer's lists, by name. A removed entry keeps its place, in case a later step puts it back.
struct NamedList {
    entries: Vec<(Value, bool)>,
    positions: FxHashMap<String, usize>,
}

impl NamedList {
    fn take(body: &mut Value, name: &str) -> Self {
        let entries: Vec<_> = std::mem::take(body.list_mut(name))
            .into_iter()
            .map(|entry| (entry, true))
            .collect();
        let names = entries
            .iter()
            .map(|(entry, _)| entry["name"].text().to_ascii_lowercase());
        Self {
            positions: names.zip(0..).collect(),
            entries,
        }
    }

    /// `new` is the entry if there is none of this name. Only properties change: a frontend's zones are fixed.
    fn put(&mut self, name: &str, mut new: Value, properties: Value) {
        let position = *self
            .positions
            .entry(name.to_ascii_lowercase())
            .or_insert(self.entries.len());
        if position == self.entries.len() {
            new["name"] = name.into();
            new["properties"] = json!({});
            self.entries.push((new, true));
        }
        let (entry, is_kept) = &mut self.entries[position];
        set_properties(entry, properties);
        *is_kept = true;
    }

    fn remove(&mut self, name: &str) {
        if let Some(position) = self.positions.get(&name.to_ascii_lowercase()) {
            self.entries[*position].1 = false;
        }
    }
}

pub fn action(
    world: &World,
    id: &ResourceId,
    present: Option<&LoadBalancer>,
    edits: &[&Edit],
) -> Action {
    if let Some(Edit::MigratePool(pool)) = edits.first() {
        return Action::MigratePools(vec![pool.name().into()]);
    }
    let mut write = ResourceBody::of(world, present.map(|present| &present.document), edits);
    let sku = world.sku_of(id);
    if present.is_none() {
        write.body["sku"] = json!({"name": sku});
        write.tags.configure(world.settings, &[]);
    }
    let names = [FRONTENDS, POOLS, RULES, PROBES];
    let mut lists = names.map(|name| NamedList::take(&mut write.body, name));
    let [frontends, pools, rules, probes] = &mut lists;
    let first_members = edits
        .iter()
        .filter_map(|edit| match edit {
            Edit::AddAddress { pool, .. } => Some((pool, *edit)),
            _ => None,
        })
        .into_group_map();
    for edit in edits {
        match edit {
            Edit::PutFrontend(frontend) => {
                let mut new = json!({});
                if matches!(frontend.address, FrontendAddress::Private { .. }) {
                    add_zones(world, sku, &mut new);
                }
                frontends.put(&frontend.name, new, frontend_properties(frontend));
            }
            Edit::AddPool(pool) => {
                let mut new = json!({"properties": {}});
                if let Some(members) = first_members.get(pool) {
                    edit_addresses(world, &mut new, members);
                }
                pools.put(pool.name(), json!({}), new["properties"].take());
            }
            Edit::PutRule(rule) => rules.put(&rule.name, json!({}), rule_properties(id, rule)),
            Edit::PutProbe(probe) => probes.put(&probe.name, json!({}), probe_properties(probe)),
            Edit::RemoveFrontend(name) => frontends.remove(name),
            Edit::RemovePool(pool) => pools.remove(pool.name()),
            Edit::RemoveRule(name) => rules.remove(name),
            Edit::RemoveProbe(name) => probes.remove(name),
            _ => {}
        }
    }
    for (name, list) in names.into_iter().zip(lists) {
        let kept = list
            .entries
            .into_iter()
            .filter_map(|(entry, is_kept)| is_kept.then_some(entry));
        *write.body.list_mut(name) = kept.collect();
    }
    if write.body.property(FRONTENDS).items().is_empty()
        && edits
            .iter()
            .any(|edit| matches!(edit, Edit::RemoveFrontend(_)))
    {
        return Action::Delete;
    }
    record_made_pools(world, id, present, edits, &mut write);
    record_services(world, &mut write);
    write.into_action()
}

/// A provisioner may give its pool the cluster's name too, so on its load balancer a tag lists the pools that the
/// controller added.
fn record_made_pools(
    world: &World,
    id: &ResourceId,
    present: Option<&LoadBalancer>,
    edits: &[&Edit],
    write: &mut ResourceBody,
) {
    let settings = world.settings;
    let is_someone_elses = present
        .is_some_and(|present| !world.owners.has_only_our_frontends(present))
        || settings.is_preconfigured(names::is_internal(id.name()));
    let mut made = present
        .map(|present| tags::list(&present.document, names::MADE_POOLS_TAG))
        .unwrap_or_default();
    for edit in edits.iter().filter(|_| is_someone_elses) {
        if let Edit::AddPool(pool) = edit
            && matches!(
                settings.pool_choice(pool.name()),
                Some((PoolChoice::Shared, _))
            )
            && !made.contains(&pool.name())
        {
            made.push(pool.name());
        }
    }
    let pools = write.body.property(POOLS).items();
    made.retain(|name| {
        pools
            .iter()
            .any(|pool| pool["name"].text().eq_ignore_ascii_case(name))
    });
    write.tags.set_list(names::MADE_POOLS_TAG, made);
}

/// Records that all its Services are this cluster's, which is the proof for removing what one of them leaves behind.
fn record_services(world: &World, write: &mut ResourceBody) {
    let prefixes = service_prefixes(&write.body);
    if prefixes
        .iter()
        .all(|prefix| !world.owners.of(Some(prefix)).is_foreign())
    {
        let id = cluster_id_tag(world.snapshot).filter(|_| !prefixes.is_empty());
        let digest = id.as_ref().map(|_| services_digest(&prefixes));
        write.tags.set_if_room(names::CLUSTER_ID_TAG, id.as_deref());
        write
            .tags
            .set_if_room(names::SERVICES_DIGEST_TAG, digest.as_deref());
    }
}

fn frontend_properties(frontend: &FrontendSpec) -> Value {
    match &frontend.address {
        FrontendAddress::Public(id) => json!({"publicIPAddress": {"id": id}}),
        FrontendAddress::Private { subnet, fixed } => json!({
            "subnet": {"id": subnet},
            "privateIPAllocationMethod": if fixed.is_some() { "Static" } else { "Dynamic" },
            "privateIPAddress": fixed,
            "privateIPAddressVersion": (frontend.family == Family::IPv6).then_some("IPv6"),
        }),
    }
}

fn rule_properties(id: &ResourceId, rule: &RuleSpec) -> Value {
    json!({
        "protocol": rule.protocol.in_load_balancer(),
        "frontendIPConfiguration": {"id": id.child(FRONTENDS, &rule.frontend.name)},
        "frontendPort": rule.frontend_port,
        "backendAddressPool": {"id": rule.pool},
        // ARM repeats the pool here, and refuses a rule in which the two disagree.
        "backendAddressPools": null,
        "backendPort": rule.backend_port,
        "probe": rule.probe.as_ref().map(|name| json!({"id": id.child(PROBES, name)})),
        "loadDistribution": rule.distribution.as_str(),
        "enableFloatingIP": rule.floating_ip,
        "enableTcpReset": rule.tcp_reset,
        "disableOutboundSnat": rule.disable_snat,
        "idleTimeoutInMinutes": rule.idle_timeout,
    })
}

fn probe_properties(probe: &ProbeSpec) -> Value {
    json!({
        "protocol": probe.protocol.as_str(),
        "port": probe.port,
        "requestPath": probe.path,
        "intervalInSeconds": probe.timing.interval,
        "probeThreshold": probe.timing.threshold,
    })
}
