//! Limits each pool to a few members, balanced over zones. A member stays for as long as the balance allows.

use std::collections::BTreeMap;

use common::{Pools, Standing, stable_hash};
use poolkeeper_sdk::{Cluster, Membership, Node, Policy, Pool, PoolKind, Selection};
use schemars::JsonSchema;
use serde::Deserialize;

/// Limits each pool to a few members, balanced over zones.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Spread {
    /// The most members that a pool may have.
    #[serde(default, deserialize_with = "common::given")]
    #[schemars(range(min = 1))]
    max: Option<u32>,
    /// The most members that a pool may have in one zone.
    #[serde(default, deserialize_with = "common::given")]
    #[schemars(range(min = 1))]
    max_per_zone: Option<u32>,
    /// The pools that are limited. By default, all but per-Service ones.
    #[serde(default, deserialize_with = "common::given")]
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
            if pool.kind == PoolKind::PerService
                || !settings
                    .pools
                    .as_ref()
                    .is_none_or(|pools| pools.contains(pool))
            {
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
                    pool.proposed_members()
                        .into_iter()
                        .for_each(|node| pool.set(node, pool.proposed(node), &reason));
                }
                None => surplus(selection.cluster, pool, settings)
                    .for_each(|node| pool.leave(node, &reason)),
            }
        }
    }
}

/// Orders nodes from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    unfit: bool,
    /// How many better nodes its zone has.
    turn: usize,
    outsider: bool,
    /// Arbitrary, but the same in every call and every pool.
    hash: u64,
}

/// The proposed members that are past a limit.
fn surplus(
    cluster: &Cluster,
    pool: &Pool,
    settings: &Spread,
) -> impl Iterator<Item = &'static Node> + use<> {
    let rank = |node: &'static Node| {
        let can_join = pool.has_member(node) || pool.member_type == "ip" || node.machine.is_some();
        let is_fit = can_join
            && node.is_ready()
            && pool.proposed(node) == Membership::Join
            && !Standing::of(node, cluster).is_departing();
        (
            Rank {
                unfit: !is_fit,
                turn: 0,
                outsider: !pool.has_member(node),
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
        rank.turn = *count;
        *count += 1;
    }
    ranked.sort_unstable_by_key(|(rank, _)| *rank);
    let limit = |max: Option<u32>| max.map_or(usize::MAX, |max| max as usize);
    let (mut room, per_zone) = (limit(settings.max), limit(settings.max_per_zone));
    ranked.retain(|(rank, _)| {
        let fits = room > 0 && rank.turn < per_zone;
        room -= usize::from(fits);
        !fits
    });
    ranked.into_iter().map(|(_, node)| node)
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
