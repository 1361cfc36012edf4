//! One run of some entries, all of which count as enforced: every entry places, then every entry selects. The
//! decision that comes out has passed every guard rail.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    ChainEntry, Evaluation, PoolVerdicts, Report, Scope,
    answers::{self, printable},
    impact::deferred_verdicts,
    input::{PlaceInput, SelectInput},
    program::settings_text,
    rails::{self, Removals},
    verdicts::{by_no_policy, compact, keep, unchanged},
};
use crate::model::{
    Decision, Drain, InternedStr, Placement, Pool, PoolDecision, Target, Topology, Why,
};

/// The error with which the `place` hook asks to be called again with the nodes, as `wit/policy.wit` lays down.
const PLACE_NEEDS_NODES: &str = "place needs nodes";

struct Run<'a> {
    topology: &'a Topology<'a>,
    explain: bool,
    /// Where each of the topology's Services is now.
    current: Vec<Option<Target>>,
}

pub fn evaluate(entries: &[ChainEntry], topology: &Topology, explain: bool) -> Evaluation {
    let current: Vec<_> = topology
        .services
        .iter()
        .map(|service| topology.current_target(service))
        .collect();
    let mut input = PlaceInput::new(topology, &current);
    let mut reports: Vec<_> = entries.iter().map(Report::new).collect();
    let run = Run {
        topology,
        explain,
        current,
    };

    let mut proposed = run.place(entries, &mut reports, &mut input);
    for (scope, why) in failures(entries, &reports) {
        rails::refuse_governed(topology, scope, &mut proposed, &why);
    }
    let unplaced = by_no_policy("no policy placed it; add the default policy to the chain");
    let mut placements = run.placements(proposed, &unplaced);
    rails::guard_placements(topology, &mut placements);

    let pools = topology.pools(&placements);
    let mut input = input.into_select(topology, &pools);
    let unguarded = run.select(entries, &mut reports, &mut input, pools);
    let mut decisions = rails::guard_members(topology, entries, unguarded.clone());
    let deferred = deferred_verdicts(topology, entries, unguarded, &decisions);
    for (scope, why) in failures(entries, &reports) {
        decisions = rails::freeze(
            topology,
            scope,
            &run.current,
            &mut placements,
            decisions,
            &why,
        );
    }
    placements.extend(rails::close_unserved(
        topology,
        entries,
        &placements,
        &decisions,
    ));
    let default = entries
        .iter()
        .find(|entry| entry.is_default())
        .map(|entry| &entry.name);
    rails::hold_moves_to_empty_pools(
        topology,
        &run.current,
        default,
        &mut placements,
        &mut decisions,
    );
    rails::keep_abandoned_pools_unchanged(&placements, &mut decisions);
    rails::warn_of_empty_pools(topology, &mut decisions);
    let pools = decisions
        .into_iter()
        .map(|decision| (decision.pool.id.clone(), decision))
        .collect();
    let is_provisional = failures(entries, &reports).next().is_some();
    let warnings = reports.iter().flat_map(|report| report.warnings.clone());
    Evaluation {
        decision: Decision {
            placements,
            pools,
            warnings: warnings.collect(),
            ask_again_at: reports.iter().filter_map(|one| one.ask_again_at).min(),
            drains: drains(&reports),
            is_provisional,
        },
        reports,
        deferred,
    }
}

/// The scope and error of each entry that has failed. They come last first, so that where scopes overlap the first
/// entry's error is the one that stays.
fn failures<'a>(
    entries: &'a [ChainEntry],
    reports: &[Report],
) -> impl Iterator<Item = (&'a Scope, Why)> {
    let all = entries.iter().zip(reports).rev();
    all.filter_map(|(entry, report)| {
        let (policy, error) = (entry.name.clone(), report.error.as_ref()?);
        let reason = format!("policy {policy} failed: {error}. Fix or remove it").into();
        Some((&entry.scope, Why { policy, reason }))
    })
}

/// If several policies drain a node, the longest wait counts.
fn drains(reports: &[Report]) -> BTreeMap<InternedStr, Drain> {
    let mut drains = BTreeMap::<InternedStr, Drain>::new();
    for (node, drain) in reports.iter().flat_map(|report| &report.drains) {
        if drains.get(node).is_none_or(|other| other.wait < drain.wait) {
            drains.insert(node.clone(), drain.clone());
        }
    }
    drains
}

impl Run<'_> {
    fn place(
        &self,
        entries: &[ChainEntry],
        reports: &mut [Report],
        input: &mut PlaceInput,
    ) -> Vec<Option<Placement>> {
        let services = &self.topology.services;
        let mut proposed: Vec<Option<Placement>> = vec![None; services.len()];
        for (entry, report) in entries.iter().zip(reports) {
            input.propose(&proposed);
            let mut answer = match call_place(self.topology, entry, report, input) {
                Ok(answer) => answer,
                Err(error) => {
                    report.error = Some(error);
                    continue;
                }
            };
            // No later policy can open a Service that an earlier one has closed.
            answer.retain(|at, _| !proposed[*at].as_ref().is_some_and(Placement::is_closed));
            report.held_closures =
                rails::guard_closures(entries, entry, &self.current, &proposed, &mut answer);
            report.has_verdicts = !answer.is_empty();
            for (at, placement) in answer {
                let service = services[at].key.clone();
                report.placements.insert(service, placement.clone());
                proposed[at] = Some(placement);
            }
        }
        proposed
    }

    /// A Service that nothing was proposed for stays where it is, if it is anywhere.
    fn placements(
        &self,
        proposed: Vec<Option<Placement>>,
        unplaced: &Why,
    ) -> BTreeMap<InternedStr, Placement> {
        let mut placements = BTreeMap::new();
        for (at, proposed) in proposed.into_iter().enumerate() {
            let placement = match (proposed, &self.current[at]) {
                (Some(proposed), _) => proposed,
                (None, Some(current)) => Placement::Placed(current.clone(), unplaced.clone()),
                (None, None) => Placement::Refused(unplaced.clone()),
            };
            placements.insert(self.topology.services[at].key.clone(), placement);
        }
        placements
    }

    /// Entries after a failed one still run, so that their reports are of use.
    fn select(
        &self,
        entries: &[ChainEntry],
        reports: &mut [Report],
        input: &mut SelectInput,
        pools: Vec<Pool>,
    ) -> Vec<PoolDecision> {
        let undecided = keep(by_no_policy("no policy decided about it"), None);
        let mut proposed: Vec<_> = pools
            .into_iter()
            .map(|pool| unchanged(pool, &undecided))
            .collect();
        let (mut default, mut removals) = (None, None);
        for (entry, report) in entries
            .iter()
            .zip(reports)
            .filter(|(_, report)| report.error.is_none())
        {
            let answer = call_select(self.topology, entry, report, input, &proposed);
            let (by_pool, ask_again_at) = match answer {
                Ok(answer) => answer,
                Err(error) => {
                    report.error = Some(error);
                    continue;
                }
            };
            report.ask_again_at = ask_again_at.and_then(|at| self.not_too_soon(at));
            report.has_verdicts |= !by_pool.is_empty();
            if self.explain {
                report.verdicts = by_pool
                    .iter()
                    .map(|(at, one)| (proposed[*at].pool.id.clone(), one.clone()))
                    .collect();
            }
            let mut next = proposed.clone();
            for (at, verdicts) in by_pool {
                verdicts.apply(&mut next[at]);
                if !entry.is_default() {
                    let removals = removals.get_or_insert_with(|| {
                        let default = default
                            .take()
                            .unwrap_or_else(|| default_verdicts(self.topology, input, &proposed));
                        Removals::new(self.topology, entries, &default)
                    });
                    removals.guard(entry, at, &proposed[at], &mut next[at]);
                }
                compact(&mut next[at], self.topology.node_machines.len());
            }
            if entry.is_default() && entries.len() > 1 {
                default = Some(next.clone());
            }
            proposed = next;
        }
        proposed
    }

    /// Policies see the time in whole seconds, so asking again before the next one would give the same answer.
    fn not_too_soon(&self, second: i64) -> Option<Timestamp> {
        let soonest = self.topology.snapshot.now.as_second() + 1;
        Timestamp::from_second(second.max(soonest)).ok()
    }
}

/// What the default policy would decide, for a chain that does not start with it.
fn default_verdicts(
    topology: &Topology,
    input: &mut SelectInput,
    proposed: &[PoolDecision],
) -> Vec<PoolDecision> {
    let mut decisions = proposed.to_vec();
    let answer = ChainEntry::default_policy().ok().and_then(|entry| {
        call_select(topology, &entry, &mut Report::default(), input, proposed).ok()
    });
    for (at, verdicts) in answer.into_iter().flat_map(|(by_pool, _)| by_pool) {
        verdicts.apply(&mut decisions[at]);
    }
    decisions
}

fn call_place(
    topology: &Topology,
    entry: &ChainEntry,
    report: &mut Report,
    input: &PlaceInput,
) -> Result<BTreeMap<usize, Placement>, String> {
    let (program, settings) = (entry.program.as_ref()?, settings_text(&entry.settings));
    let bytes = input.bytes() + settings.len();
    let (answer, usage) = program.sandbox.call(bytes, |hooks, store| {
        hooks.call_place(store, &settings, &input.wire)
    });
    report.add(usage);
    if matches!(&answer, Ok(Err(error)) if error == PLACE_NEEDS_NODES) && !input.has_nodes() {
        return call_place(topology, entry, report, &input.with_nodes(topology));
    }
    let output = answer?.map_err(|error| printable(&error))?;
    let services = &topology.services;
    let mut warnings = answers::extension_values(
        &entry.name,
        &output.extensions,
        "warn",
        services.len(),
        "Service",
    )?;
    let mut placements = answers::placements(&entry.name, output, services.len())?;
    warnings.retain(|at, _| entry.scope.has_service(services[*at]));
    placements.retain(|at, _| entry.scope.has_service(services[*at]));
    report.warn(warnings, |at| services[at].subject());
    Ok(placements)
}

fn call_select(
    topology: &Topology,
    entry: &ChainEntry,
    report: &mut Report,
    input: &mut SelectInput,
    proposed: &[PoolDecision],
) -> Result<(BTreeMap<usize, PoolVerdicts>, Option<i64>), String> {
    let (program, settings) = (entry.program.as_ref()?, settings_text(&entry.settings));
    input.propose(proposed);
    let bytes = input.bytes(proposed) + settings.len();
    let (answer, usage) = program.sandbox.call(bytes, |hooks, store| {
        hooks.call_select(store, &settings, &input.wire)
    });
    report.add(usage);
    let output = answer?.map_err(|error| printable(&error))?;
    let node_machines = &topology.node_machines;
    let warnings = answers::extension_values(
        &entry.name,
        &output.extensions,
        "warn",
        node_machines.len(),
        "node",
    )?;
    let mut by_pool = answers::pool_verdicts(entry, &output, proposed.len(), node_machines.len())?;
    by_pool.retain(|at, _| entry.scope.has_pool(&proposed[*at].pool));
    let drains = answers::drains(&entry.name, &output, &by_pool, node_machines.len())?;
    if entry.scope.has_pools() {
        let named = drains
            .into_iter()
            .map(|(at, drain)| (node_machines[at].node.name().clone(), drain));
        report.drains = named.collect();
        report.warn(warnings, |at| node_machines[at].node.subject());
    }
    Ok((by_pool, output.ask_again_at))
}
