//! Limits each pool to a few members, balanced over zones. A member stays for as long as the balance allows.

use std::collections::BTreeMap;

use common::{Eligibility, Pools, applies_to, stable_hash};
use poolkeeper_sdk::{Cluster, Membership, Node, Policy, Pool, PoolKind, Selection};
use schemars::JsonSchema;
use serde::Deserialize;

/// Limits each pool to a few members, balanced over zones.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Spread {
    /// The most members that a pool may have.
    #[serde(default, deserialize_with = "common::not_null")]
    #[schemars(range(min = 1))]
    max: Option<u32>,
    /// The most members that a pool may have in one zone.
    #[serde(default, deserialize_with = "common::not_null")]
    #[schemars(range(min = 1))]
    max_per_zone: Option<u32>,
    /// The pools that are limited. By default, all but per-Service ones.
    #[serde(default, deserialize_with = "common::not_null")]
    pools: Option<Pools>,
    /// Also limit a pool that serves a Service with externalTrafficPolicy Local, whose pods may all be on nodes left out.
    #[serde(default)]
    limit_local_traffic: bool,
}

impl Policy for Spread {
    type Settings = Self;

    fn validate(settings: &Self) -> Result<(), String> {
        match (settings.max, settings.max_per_zone) {
            (None, None) => Err("missing field `max`; give it, `maxPerZone` or both".into()),
            (Some(0), _) => Err("max: must be at least 1".into()),
            (_, Some(0)) => Err("maxPerZone: must be at least 1".into()),
            _ => Ok(()),
        }
    }

    fn select(settings: &Self, selection: &mut Selection) {
        let limits = [
            settings
                .max
                .map(|max| format!("{max} members, balanced over zones")),
            settings
                .max_per_zone
                .map(|max| format!("{max} in each zone")),
        ];
        let limits: Vec<_> = limits.into_iter().flatten().collect();
        let reason = format!("the pool is limited to {}", limits.join(", and "));
        for pool in &mut selection.pools {
            if pool.kind == PoolKind::PerService || !applies_to(&settings.pools, pool) {
                continue;
            }
            let local = pool
                .services
                .iter()
                .find(|service| service.traffic_policy == "Local");
            match local.filter(|_| !settings.limit_local_traffic) {
                Some(service) => {
                    let (namespace, name) = (service.namespace, service.name);
                    let reason = format!(
                        "{namespace}/{name} has Local traffic and limitLocalTraffic is false"
                    );
                    // The verdicts stay as proposed. Repeating them makes `explain` say why the pool is not limited.
                    for node in pool.proposed_members() {
                        pool.set(node, pool.proposed(node), &reason);
                    }
                }
                None => {
                    for node in surplus(selection.cluster, pool, settings) {
                        pool.leave(node, &reason);
                    }
                }
            }
        }
    }
}

/// Orders nodes from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    cannot_serve: bool,
    /// How many better nodes its zone has.
    position_in_zone: usize,
    is_not_member: bool,
    /// Arbitrary, but the same in every call and every pool.
    hash: u64,
}

/// The proposed members that are past a limit.
fn surplus(cluster: &Cluster, pool: &Pool, settings: &Spread) -> Vec<&'static Node> {
    let rank = |node: &'static Node| {
        let can_join = pool.has_member(node) || pool.member_type == "ip" || node.machine.is_some();
        let can_serve = can_join
            && node.is_ready()
            && pool.proposed(node) == Membership::Join
            && !Eligibility::of(node, cluster).is_being_deleted();
        (
            Rank {
                cannot_serve: !can_serve,
                position_in_zone: 0,
                is_not_member: !pool.has_member(node),
                hash: stable_hash(node.name),
            },
            node,
        )
    };
    let mut ranked: Vec<_> = pool.proposed_members().into_iter().map(rank).collect();
    ranked.sort_unstable_by_key(|(rank, _)| *rank);
    let mut taken = BTreeMap::new();
    for (rank, node) in &mut ranked {
        let count = taken.entry(zone(node)).or_insert(0);
        rank.position_in_zone = *count;
        *count += 1;
    }
    ranked.sort_unstable_by_key(|(rank, _)| *rank);
    let limit = |max: Option<u32>| max.map_or(usize::MAX, |max| max as usize);
    let mut room = limit(settings.max);
    let mut surplus = Vec::new();
    for (rank, node) in ranked {
        if room > 0 && rank.position_in_zone < limit(settings.max_per_zone) {
            room -= 1;
        } else {
            surplus.push(node);
        }
    }
    surplus
}

fn zone(node: &Node) -> &'static str {
    let by_machine = node
        .machine
        .map(|machine| machine.zone)
        .filter(|zone| !zone.is_empty());
    // The label is `<region>-<zone>`, or a fault domain for a machine in no zone.
    let by_label = || {
        node.labels
            .get("topology.kubernetes.io/zone")?
            .rsplit('-')
            .next()
    };
    by_machine.or_else(by_label).unwrap_or_default()
}

poolkeeper_sdk::export_policy!(Spread);
