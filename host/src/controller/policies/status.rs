//! An entry as its object's status. No I/O.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::entry::Entry;
use crate::{
    cluster::pool_policy::{Changes, LastError, PoolChange, PoolPolicyStatus, Revision},
    model::Placement,
    policy::{Mode, Report},
};

/// How many pools, nodes and Services a status names.
const EXAMPLES: usize = 20;
const REVISIONS: usize = 10;
const LONGEST_MESSAGE: usize = 2000;

/// Times are carried over from `old` for whatever is still so.
pub(super) fn describe(entry: &Entry, old: &PoolPolicyStatus, now: Timestamp) -> PoolPolicyStatus {
    let active = entry.active.as_ref();
    let program = entry.program();
    let report = entry.report.as_ref().filter(|_| program.is_some());
    let run_error = report.and_then(|report| report.error.as_deref());
    let enforced = active.is_some_and(|active| active.link.mode == Mode::Enforce);
    let frozen = enforced && (program.is_none() || run_error.is_some());
    let problem = (entry
        .failure()
        .map(|failure| (failure.reason, &*failure.message)))
    .or(run_error.map(|error| ("RunFailed", error)))
    .map(|(reason, message)| {
        (
            reason,
            message.chars().take(LONGEST_MESSAGE).collect::<String>(),
        )
    });

    let condition = |kind: &str, holds: bool, reason: &str, message: String| {
        let status = if holds { "True" } else { "False" };
        let before = old
            .conditions
            .iter()
            .find(|old| old.type_ == kind && old.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message,
            observed_generation: Some(entry.generation),
            last_transition_time: before
                .map_or(Time(now), |before| before.last_transition_time.clone()),
        }
    };
    let ready = match &problem {
        _ if entry.is_loading() => condition("Ready", false, "Loading", String::new()),
        Some((reason, message)) => {
            let consequence = match entry.spec.mode {
                _ if frozen => {
                    "What it governs is frozen until it is fixed, deleted or set to monitor"
                }
                Mode::Monitor => "It changes nothing, being in monitor mode",
                Mode::Enforce if program.is_some() => "The last good version stays in use",
                Mode::Enforce => {
                    "It is not in use, and would freeze what it governs after a restart"
                }
            };
            condition(
                "Ready",
                false,
                reason,
                format!("{}. {consequence}.", message.trim_end_matches('.')),
            )
        }
        None => condition(
            "Ready",
            true,
            if enforced { "Enforcing" } else { "Monitoring" },
            String::new(),
        ),
    };
    let frozen = match (frozen, run_error) {
        (false, _) => condition("Frozen", false, "NotFrozen", String::new()),
        (true, None) => condition("Frozen", true, "NotLoaded", String::new()),
        (true, Some(error)) => condition(
            "Frozen",
            true,
            "RunFailed",
            error.chars().take(LONGEST_MESSAGE).collect(),
        ),
    };
    let held = match report.and_then(why_held) {
        Some(message) => condition("Held", true, "GuardRail", message),
        None => condition("Held", false, "NothingHeld", String::new()),
    };

    let earlier = old
        .last_error
        .clone()
        .filter(|_| old.observed_generation == Some(entry.generation));
    let last_error = match problem.filter(|_| !entry.is_loading()) {
        Some((_, message))
            if earlier
                .as_ref()
                .is_none_or(|earlier| earlier.message != message) =>
        {
            Some(LastError {
                message,
                time: Time(now),
            })
        }
        _ => earlier,
    };
    PoolPolicyStatus {
        observed_generation: Some(entry.generation),
        active_generation: program.and(active).map(|active| active.generation),
        conditions: vec![ready, frozen, held],
        digest: program.map(|program| program.digest.clone()),
        component: program.map(|program| format!("{} {}", program.name, program.version)),
        resolved: entry.manifest.as_ref().map(|known| known.digest.clone()),
        history: history(entry, &old.history, now),
        last_good: entry.last_good.clone(),
        last_error,
        changes: report.filter(|_| run_error.is_none()).map(changes),
    }
}

/// One entry for each component, so that changes of settings push none out.
fn history(entry: &Entry, old: &[Revision], now: Timestamp) -> Vec<Revision> {
    let mut history = old.to_vec();
    if let (Some(active), Some(program)) = (&entry.active, entry.program())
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
    of_members.or_else(|| Some(report.held_closures.as_ref()?.1.to_string()))
}

fn changes(report: &Report) -> Changes {
    let first = |nodes: &[_]| {
        nodes
            .iter()
            .take(EXAMPLES)
            .map(ToString::to_string)
            .collect()
    };
    let changed = report
        .effects
        .iter()
        .filter(|effect| !effect.joins.is_empty() || !effect.leaves.is_empty());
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
        held: report.held() as i64,
        moves: report.moves.len() as i64,
        pools: (changed.take(EXAMPLES))
            .map(|effect| PoolChange {
                name: effect.pool.short_name(),
                joins: first(&effect.joins),
                leaves: first(&effect.leaves),
            })
            .collect(),
        services: services(|_| true),
        refused: services(|placement| matches!(placement, Placement::Refused(_))),
        closed: services(Placement::is_closed),
        warned: warned.map(|(subject, _)| subject.to_string()).collect(),
    }
}
