//! What a policy changes: the difference between the whole chain's decision with it and without it, guard rails
//! included. A monitored policy is compared in just that way, so its report is the one that enforcing it would give.

use std::{borrow::Cow, collections::BTreeMap};

use super::{
    ChainEntry, Evaluation, Mode, PoolEffect, PoolVerdicts, Report, evaluation::evaluate,
    node_set::NodeSet, rails,
};
use crate::{
    model::{
        Decision, InternedStr, Placement, Pool, PoolChoice, PoolDecision, ResourceId, Topology,
        names,
    },
    plan::past_limits,
};

/// Runs the chosen entries as if they were enforced. The others get empty reports.
pub(super) fn run(
    entries: &[ChainEntry],
    is_chosen: impl Fn(usize, &ChainEntry) -> bool,
    topology: &Topology,
    explain: bool,
) -> Evaluation {
    let (mut positions, mut chosen) = (Vec::new(), Vec::new());
    for (at, entry) in entries.iter().enumerate() {
        if is_chosen(at, entry) {
            positions.push(at);
            chosen.push(entry.clone());
        }
    }
    let mut evaluation = evaluate(&chosen, topology, explain);
    let mut reports: Vec<_> = entries.iter().map(Report::new).collect();
    for (at, report) in positions.into_iter().zip(evaluation.reports) {
        reports[at] = report;
    }
    evaluation.reports = reports;
    evaluation
}

/// The full report on one entry. `enforced` is the run of the enforced entries. It costs one more run of the chain.
pub(super) fn report_on(
    entries: &[ChainEntry],
    position: usize,
    enforced: &Evaluation,
    topology: &Topology,
    explain: bool,
) -> Report {
    let entry = &entries[position];
    match entry.mode {
        Mode::Enforce => {
            let mut report = enforced.reports[position].clone();
            if report.error.is_none() && report.has_verdicts {
                let is_other = |at, other: &ChainEntry| at != position && other.is_enforced();
                let before = run(entries, is_other, topology, false);
                compare(&mut report, topology, &before, enforced);
            }
            report.frozen_by = frozen_by(entry, entries, enforced, topology);
            report
        }
        Mode::Monitor => {
            let would_run = |at, other: &ChainEntry| {
                at == position
                    || (other.is_enforced() && entry.replaces.as_ref() != Some(&other.name))
            };
            let tried = run(entries, would_run, topology, explain);
            let mut report = tried.reports[position].clone();
            if report.error.is_none() {
                compare(&mut report, topology, enforced, &tried);
            }
            report.frozen_by = frozen_by(entry, entries, &tried, topology);
            report
        }
    }
}

/// Another policy that has failed, and governs something that this one does.
fn frozen_by(
    entry: &ChainEntry,
    entries: &[ChainEntry],
    evaluation: &Evaluation,
    topology: &Topology,
) -> Option<InternedStr> {
    for (other, report) in entries.iter().zip(&evaluation.reports) {
        if report.error.is_none() || other.name == entry.name {
            continue;
        }
        let (ours, theirs) = (&entry.scope, &other.scope);
        let mut pools = evaluation.decision.pools.values().map(|one| &one.pool);
        let mut services = topology.services.iter();
        if pools.any(|pool| ours.has_pool(pool) && theirs.has_pool(pool))
            || services.any(|service| ours.has_service(service) && theirs.has_service(service))
        {
            return Some(other.name.clone());
        }
    }
    None
}

/// The held verdicts that the rails will let through once each pool's joins have landed.
pub(super) fn deferred_verdicts(
    topology: &Topology,
    entries: &[ChainEntry],
    unguarded: Vec<PoolDecision>,
    guarded: &[PoolDecision],
) -> BTreeMap<ResourceId, PoolVerdicts> {
    let mut deferred = BTreeMap::new();
    for (mut asked, now) in unguarded.into_iter().zip(guarded) {
        let is_held = |node: &&u32| now.verdict(**node).held.is_some();
        let held = Vec::from_iter(now.pool.members.iter().filter(is_held));
        if held.is_empty() {
            continue;
        }
        asked.pool.members = now.members_after(&topology.node_machines);
        asked.pool.members.extend(&now.pool.members);
        asked.pool.members.sort_unstable();
        asked.pool.members.dedup();
        let then = rails::guard_members(topology, entries, vec![asked]).remove(0);
        let mut listed = Vec::new();
        for &node in held {
            let verdict = then.verdict(node);
            if verdict.held.is_none() {
                listed.push((node, verdict.clone().into()));
            }
        }
        if !listed.is_empty() {
            deferred.insert(now.pool.id.clone(), PoolVerdicts { listed, rest: None });
        }
    }
    deferred
}

/// The decision without the holds that end by themselves.
fn after_joins(evaluation: &Evaluation) -> Cow<'_, Decision> {
    let mut decision = Cow::Borrowed(&evaluation.decision);
    for (pool, verdicts) in &evaluation.deferred {
        let decided = decision.to_mut().pools.get_mut(pool);
        // A frozen pool has all its verdicts held.
        if let Some(decided) = decided.filter(|decided| decided.rest.held.is_none()) {
            verdicts.clone().apply(decided);
        }
    }
    decision
}

/// Fills the report with how the chain's decision differs without the policy (`before`) and with it (`after`).
fn compare(report: &mut Report, topology: &Topology, before: &Evaluation, after: &Evaluation) {
    let (before, after) = (&*after_joins(before), &*after_joins(after));
    let placements = compare_placements(report, topology, before, after);
    compare_members(report, topology, before, after, &placements);
}

/// Returns the placements of `after`, with the moves that pass a limit of Azure turned into refusals.
fn compare_placements(
    report: &mut Report,
    topology: &Topology,
    before: &Decision,
    after: &Decision,
) -> BTreeMap<InternedStr, Placement> {
    let moves_some = after.placements.iter().any(|(service, placement)| {
        placement.target().is_some() && !is_alike(placement, &before.placements[service])
    });
    let limited = match moves_some {
        true => BTreeMap::from_iter(past_limits(topology, after)),
        false => BTreeMap::new(),
    };
    let mut placements = after.placements.clone();
    for (service, placement) in &mut placements {
        let was_placed = matches!(report.placements.get(service), Some(Placement::Placed(..)));
        let is_own = was_placed && placement.why().policy == report.name;
        let earlier = &before.placements[service];
        let only_lifts_refusal =
            matches!(earlier, Placement::Refused(_)) && is_in_place(topology, service, placement);
        let is_changed = !is_alike(placement, earlier) && !only_lifts_refusal;
        match (&*placement, limited.get(service)) {
            (Placement::Refused(why), _) if is_own => {
                report
                    .held_moves
                    .push((service.clone(), why.reason.clone()));
            }
            (Placement::Placed(_, why), Some(limit)) if is_own && is_changed => {
                report
                    .held_moves
                    .push((service.clone(), limit.as_str().into()));
                *placement = Placement::Refused(why.clone());
            }
            _ if is_changed => report.moves.push((service.clone(), placement.clone())),
            _ => {}
        }
    }
    placements
}

fn compare_members(
    report: &mut Report,
    topology: &Topology,
    before: &Decision,
    after: &Decision,
    placements: &BTreeMap<InternedStr, Placement>,
) {
    let names = |nodes: &NodeSet| {
        let nodes = nodes
            .iter()
            .map(|at| topology.node_machines[at as usize].node);
        nodes.map(|node| node.name().clone()).collect()
    };
    let mut pools = BTreeMap::new();
    for (id, decided) in before.pools.iter().chain(&after.pools) {
        pools.insert(id, &decided.pool);
    }
    for (id, pool) in pools {
        let old = Members::after_moves(topology, pool, before, &before.placements);
        let new = Members::after_moves(topology, pool, after, placements);
        let used =
            (after.pools.get(id)).filter(|one| stays_in_use(topology, &one.pool, placements));
        let verdicts = used.into_iter().flat_map(|one| &one.listed);
        let own = verdicts.filter(|(_, verdict)| verdict.why.policy == report.name);
        let holds = Vec::from_iter(own.filter_map(|(_, verdict)| verdict.held.as_ref()));
        let (joins, leaves) = (new.all.without(&old.all), old.all.without(&new.all));
        let downs = new.down.without(&old.down);
        let ups = old.down.without(&new.down).without(&leaves);
        let is_changed = [&joins, &leaves, &downs, &ups]
            .iter()
            .any(|nodes| !nodes.is_empty());
        if is_changed || !holds.is_empty() {
            report.effects.push(PoolEffect {
                pool: id.clone(),
                joins: names(&joins),
                leaves: names(&leaves),
                downs: names(&downs),
                ups: names(&ups),
                held: holds.len(),
                held_because: holds.first().copied().cloned(),
            });
        }
    }
}

/// Whether Azure would hold the same for a Service under both.
fn is_alike(one: &Placement, other: &Placement) -> bool {
    match (one, other) {
        (Placement::Placed(one, _), Placement::Placed(other, _)) => {
            one.pool == other.pool && one.load_balancer.eq_ignore_ascii_case(&other.load_balancer)
        }
        _ => std::mem::discriminant(one) == std::mem::discriminant(other),
    }
}

/// Whether the Service already has its rules where it is placed.
fn is_in_place(topology: &Topology, key: &InternedStr, placement: &Placement) -> bool {
    let service = &topology.snapshot.cluster.services[key];
    let mut places = topology.service_frontends(&service.prefix).iter();
    places.any(|at| !at.rules.is_empty())
        && placement.target() == topology.current_target(service).as_ref()
}

#[derive(Default)]
struct Members {
    all: NodeSet,
    down: NodeSet,
}

impl Members {
    /// Who is in a pool once every Service has moved.
    fn after_moves(
        topology: &Topology,
        pool: &Pool,
        decision: &Decision,
        placements: &BTreeMap<InternedStr, Placement>,
    ) -> Self {
        let decided = decision.pools.get(&pool.id);
        let is_used = decided.is_some_and(|one| stays_in_use(topology, &one.pool, placements));
        match decided {
            _ if !is_used && !outlives_its_services(pool, placements) => Self::default(),
            Some(decided) => {
                let all = NodeSet::of(&decided.members_after(&topology.node_machines));
                let serving = decided.serving_members(topology.node_machines.len());
                let down = all.without(&NodeSet::of(&serving));
                Self { all, down }
            }
            None => Self {
                all: NodeSet::of(&pool.members),
                down: NodeSet::of(&pool.down),
            },
        }
    }
}

/// Whether a pool that no Service uses keeps its members. The planner never empties a pool that gives egress, and
/// empties a shared one only when a Service leaves its load balancer.
fn outlives_its_services(pool: &Pool, placements: &BTreeMap<InternedStr, Placement>) -> bool {
    let load_balancer = names::base_name(pool.load_balancer.name());
    let stays = |key: &InternedStr| {
        let target = placements[key].target();
        target.is_none_or(|target| target.load_balancer.eq_ignore_ascii_case(load_balancer))
    };
    let is_shared = pool.choice == PoolChoice::Shared;
    pool.exists && (pool.outbound || (is_shared && pool.services.iter().all(stays)))
}

fn stays_in_use(
    topology: &Topology,
    pool: &Pool,
    placements: &BTreeMap<InternedStr, Placement>,
) -> bool {
    pool.services.iter().any(|key| {
        let service = &topology.snapshot.cluster.services[key];
        match &placements[key] {
            Placement::Placed(target, _) => {
                rails::names_pool(target, pool) && service.options.internal == pool.internal
            }
            Placement::Refused(_) => topology
                .service_frontends(&service.prefix)
                .iter()
                .any(|at| {
                    let mut used = at.rules.iter().flat_map(|rule| &rule.pools);
                    *at.load_balancer.id() == pool.load_balancer
                        && used.any(|name| name.eq_ignore_ascii_case(pool.id.name()))
                }),
            Placement::Closed(_) => false,
        }
    })
}
