//! Checking what a policy answered. Nothing in it is trusted.

use std::{collections::BTreeMap, sync::Arc};

use super::{Opinion, verdicts::overlay, wire};
use crate::model::{
    Membership, Placement, PoolChoice, Target, Text, Verdict, Why, is_resource_name, names,
};

/// Short enough to leave room in an event.
const MAX_TEXT: usize = 600;
/// Azure allows 80, and the host may append `-internal`.
const MAX_LOAD_BALANCER_NAME: usize = 80;

/// A policy's words as one short line that is safe for logs and terminals.
pub fn printable(text: &str) -> String {
    let (kept, rest) = text.split_at(text.floor_char_boundary(MAX_TEXT));
    kept.replace(char::is_control, " ") + if rest.is_empty() { "" } else { "..." }
}

fn position(index: u32, count: usize, noun: &str) -> Result<usize, String> {
    let known = Some(index as usize).filter(|index| *index < count);
    known.ok_or_else(|| format!("its answer names an unknown {noun}: number {index}, of {count}"))
}

/// By the position of each Service.
pub fn placements(
    policy: &Text,
    output: wire::PlaceOutput,
    services: usize,
) -> Result<BTreeMap<usize, Placement>, String> {
    let placements = output.placements.into_iter().map(|placement| {
        let why = |reason: &str| Why {
            policy: policy.clone(),
            reason: printable(reason).into(),
        };
        let placed = match placement.target.map(target) {
            Some(Ok(target)) => Placement::Placed(target, why(&placement.reason)),
            Some(Err(problem)) => Placement::Refused(why(&problem)),
            None => Placement::Refused(why(&placement.reason)),
        };
        Ok((position(placement.service, services, "Service")?, placed))
    });
    placements.collect()
}

/// A bad name may come from one Service's annotation, so it fails that Service and not the policy.
fn target(
    wire::Target {
        load_balancer,
        pool_kind,
        pool_name,
    }: wire::Target,
) -> Result<Target, String> {
    if !is_resource_name(&load_balancer) || load_balancer.len() > MAX_LOAD_BALANCER_NAME {
        return Err(format!(
            "a load balancer's name has up to 80 letters, digits and `-_.`, unlike {load_balancer:?}"
        ));
    }
    if names::is_internal(&load_balancer) {
        return Err(format!(
            "name the load balancer without `-internal`, unlike {load_balancer:?}"
        ));
    }
    let pool = match pool_kind.as_str() {
        "shared" => PoolChoice::Shared,
        "per-service" => PoolChoice::PerService,
        "named" if names::is_pool_label(&pool_name) => PoolChoice::Named(pool_name),
        "named" => {
            return Err(format!(
                "a pool's name has lower-case letters, digits and `-_.`, unlike {pool_name:?}"
            ));
        }
        _ => {
            return Err(format!(
                "a pool's kind is shared, per-service or named, unlike {pool_kind:?}"
            ));
        }
    };
    Ok(Target {
        load_balancer,
        pool,
    })
}

/// By the position of each pool.
pub fn opinions(
    policy: &Text,
    output: &wire::SelectOutput,
    pools: usize,
    nodes: usize,
) -> Result<BTreeMap<usize, Opinion>, String> {
    let verdicts = output.verdicts.iter().map(|verdict| {
        let membership = match verdict.membership {
            wire::Membership::Join => Membership::Join,
            wire::Membership::Leave => Membership::Leave,
            wire::Membership::Keep => Membership::Keep,
        };
        let why = Why {
            policy: policy.clone(),
            reason: printable(&verdict.reason).into(),
        };
        Arc::new(Verdict {
            membership,
            why,
            held: None,
        })
    });
    let verdicts: Vec<_> = verdicts.collect();
    let verdict =
        |index: u32| position(index, verdicts.len(), "verdict").map(|at| verdicts[at].clone());
    let mut opinions = BTreeMap::new();
    for answer in &output.pools {
        let listed = answer.nodes.iter().map(|one| {
            position(one.node, nodes, "node").and(Ok((one.node, verdict(one.verdict)?)))
        });
        let mut opinion = Opinion {
            listed: listed.collect::<Result<_, String>>()?,
            rest: answer.rest.map(verdict).transpose()?,
        };
        overlay(&mut opinion.listed, []);
        if opinions
            .insert(position(answer.pool, pools, "pool")?, opinion)
            .is_some()
        {
            return Err(format!(
                "its answer names pool number {} twice",
                answer.pool
            ));
        }
    }
    Ok(opinions)
}
