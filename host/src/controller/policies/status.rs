//! Describes what is known about a `PoolPolicy` as the status of its object. No I/O.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::policy_state::PolicyState;
use crate::{
    cluster::pool_policy::{Changes, LastError, PoolChange, PoolPolicyStatus, Revision},
    model::{InternedStr, Placement},
    policy::{Mode, Report},
};

/// How many pools, nodes and Services a status names.
const EXAMPLES: usize = 20;
const REVISIONS: usize = 10;
const LONGEST_MESSAGE: usize = 2000;

/// Whether a condition holds, its reason and its message.
type ConditionState = (bool, &'static str, String);

/// Times are carried over from `old` for whatever is still so. `enforced` names the chain's enforced policies.
pub(super) fn describe(
    policy: &PolicyState,
    enforced: &[InternedStr],
    old: &PoolPolicyStatus,
    now: Timestamp,
) -> PoolPolicyStatus {
    let (active, program) = (policy.active.as_ref(), policy.program());
    let report = policy.report.as_ref().filter(|_| program.is_some());
    let is_enforced = active.is_some_and(|active| active.chain_entry.is_enforced());
    let run_error = match is_enforced {
        true => policy.run_error.as_ref().filter(|_| program.is_some()),
        false => report.and_then(|report| report.error.as_ref()),
    };
    let is_frozen = is_enforced && (program.is_none() || run_error.is_some());
    let run_problem = run_error
        .map(|error| ("RunFailed", shortened(error)))
        .or_else(|| nothing_to_replace(policy, enforced));
    let problem = match policy.failure() {
        Some(failure) => Some((failure.reason, shortened(&failure.message))),
        None => run_problem.clone(),
    };
    let report = report.filter(|report| run_problem.is_none() && report.error.is_none());

    let ready = match &problem {
        _ if policy.is_loading() => (false, "Loading", String::new()),
        Some((reason, message)) => {
            let (cause, effect) = (
                message.trim_end_matches('.'),
                consequence(policy, is_frozen),
            );
            (false, *reason, format!("{cause}. {effect}."))
        }
        None if is_enforced => (true, "Enforcing", String::new()),
        None => (true, "Monitoring", String::new()),
    };
    let frozen = match (is_frozen, run_error) {
        (false, _) => (false, "NotFrozen", String::new()),
        (true, None) => (true, "NotLoaded", String::new()),
        (true, Some(error)) => (true, "RunFailed", shortened(error)),
    };
    let held = match report.and_then(why_held) {
        Some(message) => (true, "GuardRail", shortened(&message)),
        None => (false, "NothingHeld", String::new()),
    };
    let applied = applied(policy, is_frozen, report.filter(|_| is_enforced));
    let states = [
        ("Ready", ready),
        ("Frozen", frozen),
        ("Held", held),
        ("Applied", applied),
    ];
    let condition = |(kind, state)| condition(kind, state, policy.generation, old, now);
    let problem = problem.filter(|_| !policy.is_loading());
    let mut status = PoolPolicyStatus {
        observed_generation: Some(policy.generation),
        active_generation: program.and(active).map(|active| active.generation),
        conditions: states.map(condition).into(),
        digest: program.map(|program| program.digest.clone()),
        component: program.map(|program| format!("{} {}", program.name, program.version)),
        resolved: policy.manifest.as_ref().map(|known| known.digest.clone()),
        history: history(policy, &old.history, now),
        last_good: policy.last_good.clone(),
        last_error: last_error(problem.map(|(_, message)| message), policy, old, now),
        changes: report.map(changes),
    };
    // After a restart, what the last leader found stands until the first assessment.
    let version = old.observed_generation.zip(old.digest.clone());
    if policy.report.is_none() && version.is_some() && version == policy.version_in_use() {
        status.changes.clone_from(&old.changes);
        let is_held = |condition: &Condition| condition.type_ == "Held";
        let held = status.conditions.iter_mut().find(|new| is_held(new));
        if let Some((new, old)) = held.zip(old.conditions.iter().find(|old| is_held(old))) {
            new.clone_from(old);
        }
    }
    status
}

fn shortened(message: &str) -> String {
    message.chars().take(LONGEST_MESSAGE).collect()
}

/// A misspelt `spec.replaces` is a fault, since the report would then describe the new version running beside the old.
fn nothing_to_replace(
    policy: &PolicyState,
    enforced: &[InternedStr],
) -> Option<(&'static str, String)> {
    let name = policy.active.as_ref()?.chain_entry.replaces.as_ref()?;
    let message = format!(
        "spec.replaces names {name}, which is not an enforced policy; give one of {}, or remove the field",
        enforced.join(", ")
    );
    (!enforced.contains(name)).then(|| ("NothingToReplace", shortened(&message)))
}

fn consequence(policy: &PolicyState, is_frozen: bool) -> &'static str {
    match policy.spec.mode {
        _ if is_frozen => "What it governs is frozen until it is fixed, deleted or set to monitor",
        Mode::Monitor => "It changes nothing, being in monitor mode",
        Mode::Enforce if policy.program().is_some() => "The last good version stays in use",
        Mode::Enforce => "It is not in use, and would freeze what it governs after a restart",
    }
}

/// `enforced` is the policy's report, unless it only monitors.
fn applied(policy: &PolicyState, is_frozen: bool, enforced: Option<&Report>) -> ConditionState {
    if policy.version_in_use().is_none() || is_frozen {
        return (false, "NotInUse", "See the condition Ready.".into());
    }
    if policy.is_applied() {
        return (true, "Applied", String::new());
    }
    if let Some(other) = enforced.and_then(|report| report.frozen_by.as_ref()) {
        let message = format!("Policy {other} has failed, which freezes what this one governs.");
        return (false, "Frozen", message);
    }
    match (&policy.waits_for, enforced.and_then(why_held)) {
        (None, Some(cause)) => (false, "Held", shortened(&cause)),
        (work, _) => (false, "Applying", shortened(work.as_deref().unwrap_or(""))),
    }
}

fn condition(
    kind: &str,
    (holds, reason, message): ConditionState,
    generation: i64,
    old: &PoolPolicyStatus,
    now: Timestamp,
) -> Condition {
    let status = if holds { "True" } else { "False" };
    let before = (old.conditions.iter()).find(|old| old.type_ == kind && old.status == status);
    Condition {
        type_: kind.into(),
        status: status.into(),
        reason: reason.into(),
        message,
        observed_generation: Some(generation),
        last_transition_time: before.map_or(Time(now), |old| old.last_transition_time.clone()),
    }
}

fn last_error(
    problem: Option<String>,
    policy: &PolicyState,
    old: &PoolPolicyStatus,
    now: Timestamp,
) -> Option<LastError> {
    let is_same_spec = old.observed_generation == Some(policy.generation);
    let earlier = old.last_error.clone().filter(|_| is_same_spec);
    let is_new = |message: &String| earlier.as_ref().is_none_or(|old| old.message != *message);
    let time = Time(now);
    let new = problem.filter(is_new);
    new.map(|message| LastError { message, time }).or(earlier)
}

/// One entry for each component, so that changes of settings push none out.
fn history(policy: &PolicyState, old: &[Revision], now: Timestamp) -> Vec<Revision> {
    let mut history = old.to_vec();
    if let (Some(active), Some(program)) = (&policy.active, policy.program())
        && old.first().is_none_or(|last| last.digest != program.digest)
    {
        history.retain(|revision| revision.digest != program.digest);
        let revision = Revision {
            digest: program.digest.clone(),
            component: format!("{} {}", program.name, program.version),
            source: active.source.to_string(),
            generation: active.generation,
            time: Time(now),
        };
        history.insert(0, revision);
        history.truncate(REVISIONS);
    }
    history
}

fn why_held(report: &Report) -> Option<String> {
    let of_members = report.effects.iter().find_map(|effect| {
        Some(format!(
            "{}: {}",
            effect.pool.short_name(),
            effect.held_because.as_ref()?
        ))
    });
    let of_moves = report.held_moves.first();
    let of_moves = of_moves.map(|(service, cause)| format!("Service {service}: {cause}"));
    let of_closures = report.held_closures.as_ref();
    (of_moves.or(of_members)).or(of_closures.map(|(_, cause)| cause.to_string()))
}

fn changes(report: &Report) -> Changes {
    let first = |nodes: &[_]| {
        nodes
            .iter()
            .take(EXAMPLES)
            .map(ToString::to_string)
            .collect()
    };
    let changed = report.effects.iter().filter(|effect| {
        let lists = [&effect.joins, &effect.leaves, &effect.downs, &effect.ups];
        lists.iter().any(|nodes| !nodes.is_empty())
    });
    let services = |is_chosen: fn(&Placement) -> bool| {
        let chosen = report
            .moves
            .iter()
            .filter(|(_, placement)| is_chosen(placement));
        chosen
            .take(EXAMPLES)
            .map(|(service, _)| service.to_string())
            .collect()
    };
    let warned = report.warnings.iter().take(EXAMPLES);
    Changes {
        joins: report.joins() as i64,
        leaves: report.leaves() as i64,
        downs: report
            .effects
            .iter()
            .map(|one| one.downs.len() as i64)
            .sum(),
        held: report.held() as i64,
        moves: report.moves.len() as i64,
        pools: (changed.take(EXAMPLES))
            .map(|effect| PoolChange {
                name: effect.pool.short_name(),
                joins: first(&effect.joins),
                leaves: first(&effect.leaves),
                downs: first(&effect.downs),
                ups: first(&effect.ups),
            })
            .collect(),
        services: services(|_| true),
        refused: services(|placement| matches!(placement, Placement::Refused(_))),
        closed: services(Placement::is_closed),
        warned: warned.map(|(subject, _)| subject.to_string()).collect(),
    }
}
