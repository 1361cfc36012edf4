//! Members of IP-based pools. They are written on the pool itself: reports differ on what a load balancer's PUT does to them.

use std::{collections::BTreeMap, net::IpAddr};

use rustc_hash::FxHashSet;
use serde_json::{Value, json};

use super::movement_part;
use crate::{
    model::{
        Action, ArmJson, BackendPool, Change, Kind, LoadBalancer, Membership, Movement,
        POOL_ADDRESSES, POOLS, Part, Plan, PoolChoice, PoolDecision, ResourceId, Subject,
        strip_read_only,
    },
    plan::{
        knowledge::is_at_rest,
        services::{Scene, firewall::Firewall},
    },
};

/// Returns whether a node is about to join.
pub fn fill(
    scene: &Scene,
    firewall: &Firewall,
    plan: &mut Plan,
    decided: &PoolDecision,
    load_balancer: &LoadBalancer,
    listed: &BackendPool,
) -> bool {
    let (hosts, pool) = (&scene.topology.hosts, &decided.pool);
    let present: FxHashSet<IpAddr> = listed.ip_members.iter().copied().collect();
    let sits_out = |position: u32| {
        scene.is_left_out(
            &pool.load_balancer,
            &Subject::Node(hosts[position as usize].node.name().clone()),
        )
    };
    let (mut parts, mut added, mut of_nodes) = (Vec::new(), BTreeMap::new(), FxHashSet::default());
    let (mut kept, mut any_join, mut any_admitted) = (FxHashSet::default(), false, false);
    for position in decided.wanted_members(hosts.len()) {
        let (host, verdict) = (&hosts[position as usize], decided.verdict(position));
        let Some(address) = host.node.internal_ip(pool.family) else {
            continue;
        };
        any_join |= verdict.membership == Membership::Join;
        any_admitted |= firewall.admits(host.node);
        if kept.insert(address) && !present.contains(&address) && !sits_out(position) {
            added.insert(host.node.name(), address);
            parts.push(movement_part(host, Movement::Joins, pool, &verdict.why));
        }
    }
    for position in pool
        .members
        .iter()
        .filter(|position| decided.verdict(**position).membership == Membership::Leave)
    {
        let host = &hosts[*position as usize];
        of_nodes.extend(host.node.internal_ips());
        // The last members stay until the security group lets traffic reach their successors.
        if sits_out(*position) || (any_join && !any_admitted) {
            kept.extend(host.node.internal_ips());
        } else if host
            .node
            .internal_ips()
            .any(|address| present.contains(&address) && !kept.contains(&address))
        {
            parts.push(movement_part(
                host,
                Movement::Leaves,
                pool,
                &decided.verdict(*position).why,
            ));
        }
    }
    // Without a node that the policy admits, strangers may be all that serves the pool.
    let drops_strangers = any_join
        || (pool.choice == PoolChoice::PerService && decided.rest.membership != Membership::Keep);
    for stranger in listed
        .ip_members
        .iter()
        .filter(|address| !of_nodes.contains(address))
    {
        if !drops_strangers {
            kept.insert(*stranger);
        } else if !kept.contains(stranger) {
            parts.push(Part::new(
                None,
                format!("remove {stranger}, which is no member Node's address"),
            ));
        }
    }
    let would_empty = added.is_empty() && kept.is_disjoint(&present) && any_join;
    if parts.is_empty() || would_empty {
        return false;
    }
    let joining = !added.is_empty()
        && !scene
            .snapshot
            .activity
            .failing
            .contains_key(&pool.load_balancer);
    write(scene, plan, load_balancer, &pool.id, parts, |entries| {
        entries.retain(|entry| {
            entry
                .ip_address()
                .is_none_or(|address| kept.contains(&address))
        });
        for (node, address) in added {
            // Azure allows 80 characters, and a kept entry may bear the node's name with another address.
            let taken =
                node.len() > 80 || entries.iter().any(|entry| entry["name"] == node.as_str());
            let name = if taken {
                format!("node-{address}_").replace(':', "-")
            } else {
                node.to_string()
            };
            entries.push(json!({"name": name, "properties": {"ipAddress": address}}));
        }
    });
    joining
}

/// Azure lets no NIC join a pool that lists addresses.
pub fn clear(scene: &Scene, plan: &mut Plan, load_balancer: &LoadBalancer, pool: &ResourceId) {
    let parts = vec![Part::new(
        None,
        "remove its addresses, because the pool is becoming NIC-based",
    )];
    write(scene, plan, load_balancer, pool, parts, Vec::clear);
}

/// Takes the Nodes out of a pool that stays although no Service uses it.
pub fn retire(scene: &Scene, plan: &mut Plan, pool: &ResourceId, addresses: &[IpAddr]) {
    let found = pool
        .parent()
        .and_then(|id| scene.snapshot.azure.load_balancers.get(&id));
    let Some(load_balancer) = found.filter(|_| !addresses.is_empty()) else {
        return;
    };
    let leaving: FxHashSet<&IpAddr> = addresses.iter().collect();
    let parts = vec![Part::new(
        None,
        "remove the Nodes' addresses: no Service uses it any more",
    )];
    write(scene, plan, load_balancer, pool, parts, |entries| {
        entries.retain(|entry| {
            entry
                .ip_address()
                .is_none_or(|address| !leaving.contains(&address))
        });
    });
}

fn write(
    scene: &Scene,
    plan: &mut Plan,
    load_balancer: &LoadBalancer,
    pool: &ResourceId,
    parts: Vec<Part>,
    edit: impl FnOnce(&mut Vec<Value>),
) {
    if !is_at_rest(scene.snapshot, plan, load_balancer.id()) {
        return;
    }
    let document = &load_balancer.document;
    let listed = document
        .property(POOLS)
        .items()
        .iter()
        .find(|found| found["name"].text().eq_ignore_ascii_case(pool.name()));
    let mut body = listed.cloned().unwrap_or_default();
    strip_read_only(&mut body, Kind::Pool);
    let entries = body.list_mut(POOL_ADDRESSES);
    edit(entries);
    // The network is named on the pool or on each entry, never on both.
    for entry in entries
        .iter_mut()
        .filter(|entry| entry.property("subnet").is_null())
    {
        entry.entry("properties").remove("virtualNetwork");
    }
    match scene
        .settings
        .virtual_network
        .as_ref()
        .filter(|_| !entries.is_empty())
    {
        Some(network) => body["properties"]["virtualNetwork"] = json!({"id": network}),
        None => drop(body["properties"].remove("virtualNetwork")),
    }
    plan.changes.push(Change {
        target: pool.clone(),
        action: Action::Update(body),
        etag: document.etag(),
        parts,
    });
}
