//! Turns a policy's answer into the host's types. Every position is checked against the input, and every text is
//! shortened and made printable.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{ChainEntry, PoolVerdicts, verdicts::sort_keeping_last, wire};
use crate::model::{
    AdminStateChoice, Drain, InternedStr, Membership, Placement, PoolChoice, Target, Verdict, Why,
    is_resource_name, names,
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

/// What the policy said about each Service, by the Service's position.
pub fn placements(
    policy: &InternedStr,
    output: wire::PlaceOutput,
    services: usize,
) -> Result<BTreeMap<usize, Placement>, String> {
    let mut placements = BTreeMap::new();
    for placement in output.placements {
        let placed = match placement.target.map(target) {
            Some(Ok(target)) => Placement::Placed(target, why(policy, &placement.reason)),
            Some(Err(problem)) => Placement::Refused(why(policy, &problem)),
            None => Placement::Refused(why(policy, &placement.reason)),
        };
        placements.insert(position(placement.service, services, "Service")?, placed);
    }
    for (at, why) in extension_values(policy, &output.extensions, "close", services, "Service")? {
        placements.insert(at, Placement::Closed(why));
    }
    Ok(placements)
}

/// The extensions with this key, whose values are `POSITION:REASON`. An object's last one counts.
pub fn extension_values(
    policy: &InternedStr,
    extensions: &[(String, String)],
    key: &str,
    count: usize,
    noun: &str,
) -> Result<BTreeMap<usize, Why>, String> {
    let values = extensions.iter().filter(|(found, _)| found == key);
    let parsed = values.map(|(_, value)| {
        let (index, reason) = value
            .split_once(':')
            .and_then(|(index, reason)| Some((index.parse().ok()?, reason)))
            .ok_or_else(|| {
                format!("its answer has an extension `{key}` that is not POSITION:REASON")
            })?;
        Ok((position(index, count, noun)?, why(policy, reason)))
    });
    parsed.collect()
}

fn why(policy: &InternedStr, reason: &str) -> Why {
    Why {
        policy: policy.clone(),
        reason: printable(reason).into(),
    }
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

/// What the policy said about each pool, by the pool's position.
pub fn pool_verdicts(
    entry: &ChainEntry,
    output: &wire::SelectOutput,
    pools: usize,
    nodes: usize,
) -> Result<BTreeMap<usize, PoolVerdicts>, String> {
    let (policy, count) = (&entry.name, output.verdicts.len());
    let down = extension_values(policy, &output.extensions, "down", count, "verdict")?;
    let verdicts = output.verdicts.iter().enumerate().map(|(at, verdict)| {
        let (membership, admin_state) = match verdict.membership {
            _ if down.contains_key(&at) => (Membership::Keep, AdminStateChoice::Down),
            wire::Membership::Join => (Membership::Join, AdminStateChoice::Clear),
            wire::Membership::Leave => (Membership::Leave, AdminStateChoice::Keep),
            // The default policy keeps nodes that it has no view on, which must not prolong a drain.
            wire::Membership::Keep if entry.is_default() => {
                (Membership::Keep, AdminStateChoice::Clear)
            }
            wire::Membership::Keep => (Membership::Keep, AdminStateChoice::Keep),
        };
        Arc::new(Verdict {
            membership,
            admin_state,
            why: why(policy, &verdict.reason),
            held: None,
        })
    });
    let verdicts: Vec<_> = verdicts.collect();
    let verdict =
        |index: u32| position(index, verdicts.len(), "verdict").map(|at| verdicts[at].clone());
    let mut by_pool = BTreeMap::new();
    for answer in &output.pools {
        if answer
            .rest
            .is_some_and(|rest| down.contains_key(&(rest as usize)))
        {
            return Err("its answer sets all the rest of a pool down; name each node".into());
        }
        let mut listed = Vec::with_capacity(answer.nodes.len());
        for one in &answer.nodes {
            position(one.node, nodes, "node")?;
            listed.push((one.node, verdict(one.verdict)?));
        }
        sort_keeping_last(&mut listed);
        let rest = answer.rest.map(verdict).transpose()?;
        let pool = position(answer.pool, pools, "pool")?;
        if by_pool
            .insert(pool, PoolVerdicts { listed, rest })
            .is_some()
        {
            return Err(format!("its answer names pool number {pool} twice"));
        }
    }
    Ok(by_pool)
}

/// The nodes that the policy drains, by position: those that it sets down, and those of its `drain` extensions.
pub fn drains(
    policy: &InternedStr,
    output: &wire::SelectOutput,
    by_pool: &BTreeMap<usize, PoolVerdicts>,
    nodes: usize,
) -> Result<BTreeMap<usize, Drain>, String> {
    let mut drains = BTreeMap::new();
    for (node, verdict) in by_pool
        .values()
        .flat_map(|pool_verdicts| &pool_verdicts.listed)
    {
        if verdict.admin_state == AdminStateChoice::Down {
            let (why, wait) = (verdict.why.clone(), Duration::ZERO);
            drains.insert(*node as usize, Drain { why, wait });
        }
    }
    for (node, value) in extension_values(policy, &output.extensions, "drain", nodes, "node")? {
        let (seconds, reason) = (value.reason.split_once(':'))
            .and_then(|(seconds, reason)| Some((seconds.parse::<u32>().ok()?, reason)))
            .ok_or("its answer has an extension `drain` that is not POSITION:SECONDS:REASON")?;
        let (why, wait) = (why(policy, reason), Duration::from_secs(seconds.into()));
        drains.insert(node, Drain { why, wait });
    }
    Ok(drains)
}
