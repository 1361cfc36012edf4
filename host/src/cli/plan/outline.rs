//! A report as lines to read, with each repeated cause given once. The terminal and the page both show these.

use std::hash::Hash;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{
    overlay::{Applied, Preview},
    policies::{PlacementOutcome, PolicySummary},
    pools::PoolSummary,
    report::{Report, Summary, Verb, Write},
    text::total,
    values,
};
use crate::{
    cli::page::{count, mode_suffix, some_of},
    model::Subject,
    plan::forecast::{Danger, Loss, Obstacle},
};

/// With more pools than this that stay as they are, they share a line.
const MAX_UNCHANGED_POOLS: usize = 8;

#[derive(Serialize)]
pub struct Outline {
    pub dangers: Vec<Line>,
    pub problems: Vec<Line>,
    pub preview: Vec<Line>,
    pub changes: Vec<Writes>,
    pub waiting: Vec<Line>,
    pub pools: Vec<Line>,
    pub policies: Vec<Line>,
    pub warnings: Vec<Line>,
    pub totals: Vec<String>,
}

#[derive(Serialize)]
pub struct Line {
    pub text: String,
    /// All that it is about, since the text names only the first few.
    pub names: Vec<String>,
}

/// The writes of one step that do the same to resources of one kind.
#[derive(Serialize)]
pub struct Writes {
    pub step: usize,
    pub action: Verb,
    pub resources: Line,
    pub reasons: Vec<Line>,
    pub values: Vec<String>,
}

impl From<String> for Line {
    fn from(text: String) -> Self {
        let names = Vec::new();
        Self { text, names }
    }
}

impl Outline {
    pub fn of(report: &Report) -> Self {
        let waiting =
            (report.waiting.iter()).map(|held| (held.subject.as_ref(), held.reason.clone()));
        let warnings = (report.warnings.iter()).map(|one| {
            (
                Some(&one.subject),
                format!("{}: {}", one.reason, one.message),
            )
        });
        let plain = |texts: &[String]| Vec::from_iter(texts.iter().cloned().map(Line::from));
        let mut all_warnings = plain(&report.preview.warnings);
        all_warnings.extend(by_cause(warnings));
        Self {
            dangers: report.dangers.iter().map(danger).collect(),
            problems: plain(&report.problems),
            preview: preview(&report.preview),
            changes: Writes::grouped(&report.changes),
            waiting: by_cause(waiting),
            pools: pools(&report.pools),
            policies: report.policies.iter().skip(1).flat_map(policy).collect(),
            warnings: all_warnings,
            totals: totals(report),
        }
    }
}

impl Writes {
    pub fn grouped<'a>(writes: impl IntoIterator<Item = &'a Write>) -> Vec<Self> {
        let keyed = writes.into_iter().map(|write| {
            let reasons = Vec::from_iter(write.reasons.iter().map(|reason| &reason.reason));
            (
                (
                    write.step,
                    write.action,
                    write.kind,
                    reasons,
                    values::lines(write),
                ),
                write,
            )
        });
        let mut all = Vec::new();
        for ((step, action, kind, _, values), writes) in grouped(keyed) {
            let mut reasons = Vec::new();
            for write in &writes {
                for reason in &write.reasons {
                    // A write to Kubernetes is named after its subject.
                    let subject = reason.subject.as_ref().filter(|_| write.id.is_some());
                    reasons.push((subject, reason.reason.clone()));
                }
            }
            all.push(Self {
                step,
                action,
                resources: named(
                    kind,
                    writes.iter().map(|write| write.name.clone()).collect(),
                ),
                reasons: by_cause(reasons),
                values,
            });
        }
        all
    }
}

/// The values of each key, in the order in which the keys first appear.
fn grouped<K: Clone + Eq + Hash, V>(items: impl IntoIterator<Item = (K, V)>) -> Vec<(K, Vec<V>)> {
    let (mut groups, mut positions) = (Vec::new(), FxHashMap::default());
    for (key, value) in items {
        let position = *positions.entry(key).or_insert_with_key(|key| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[position].1.push(value);
    }
    groups
}

/// `node a`, or `2 nodes (a, b)`.
fn named(noun: &str, names: Vec<String>) -> Line {
    let names: Vec<String> = names.into_iter().unique().collect();
    let text = match &names[..] {
        [only] => format!("{noun} {only}"),
        _ => format!("{} ({})", count(names.len(), noun), some_of(&names)),
    };
    Line { text, names }
}

/// One line for each cause and kind of subject, such as `2 nodes (a, b): cause`.
fn by_cause<'a>(said: impl IntoIterator<Item = (Option<&'a Subject>, String)>) -> Vec<Line> {
    let keyed = said.into_iter().map(|(subject, cause)| match subject {
        Some(Subject::Service(key)) => ((Some("service"), cause), key.to_string()),
        Some(Subject::Node(name)) => ((Some("node"), cause), name.to_string()),
        None => ((None, cause), String::new()),
    });
    let line = |((noun, cause), names)| match noun {
        Some(noun) => named(noun, names).wrapped("", &format!(": {cause}")),
        None => Line::from(cause),
    };
    grouped(keyed).into_iter().map(line).collect()
}

impl Line {
    fn wrapped(self, before: &str, after: &str) -> Self {
        let text = format!("{before}{}{after}", self.text);
        Self { text, ..self }
    }
}

fn danger(Danger { service, loss }: &Danger) -> Line {
    let loss = match loss {
        Loss::Address { old, new } if new.is_empty() => {
            format!("loses its address {}", some_of(old))
        }
        Loss::Address { old, new } => format!(
            "loses its address {}, and gets {}",
            some_of(old),
            some_of(new)
        ),
        Loss::Traffic {
            ports,
            cause,
            temporary,
        } => {
            let cause = match cause {
                Obstacle::NoRule => "it has no load-balancing rule",
                Obstacle::NoMember => "its pool has no running member",
                Obstacle::NoEndpoint => "no running member of its pool has an endpoint",
                Obstacle::NoSource => "no security rule lets a client in",
            };
            let when = if *temporary {
                " for a time, while"
            } else {
                ", since"
            };
            format!("loses its traffic on {}{when} {cause}", some_of(ports))
        }
        Loss::Restriction { old, new } => {
            // What is new comes first, in case the list is cut.
            let mut new = Vec::from_iter(new);
            let known = rustc_hash::FxHashSet::from_iter(old);
            new.sort_by_key(|source| known.contains(source));
            format!(
                "loses a restriction: its sources go from {} to {}",
                some_of(old),
                some_of(&new)
            )
        }
    };
    format!("service {service} {loss}").into()
}

fn preview(preview: &Preview) -> Vec<Line> {
    let objects =
        (preview.objects.iter()).map(|object| ((object.action, &object.kind), object.name.clone()));
    let mut groups = grouped(objects);
    groups.sort_by_key(|((action, _), _)| *action == Applied::Unchanged);
    let mut lines = Vec::new();
    for ((action, kind), names) in groups {
        lines.push(named(kind, names).wrapped("", &format!(": {}", action.word())));
    }
    if !preview.ignored.is_empty() {
        lines.push(format!("ignored: {}", some_of(&Vec::from_iter(&preview.ignored))).into());
    }
    lines
}

fn pools(pools: &[PoolSummary]) -> Vec<Line> {
    let stays = |pool: &&PoolSummary| {
        !(pool.created || pool.removed)
            && pool.joins.is_empty()
            && pool.leaves.is_empty()
            && pool.held.is_empty()
            && pool.down_now == pool.down_after
    };
    let (unchanged, changed): (Vec<_>, Vec<_>) = pools.iter().partition(stays);
    let mut lines: Vec<Line> = changed.into_iter().map(pool).collect();
    if unchanged.len() <= MAX_UNCHANGED_POOLS {
        lines.extend(unchanged.into_iter().map(pool));
    } else {
        let names = unchanged.iter().map(|pool| pool.name.clone());
        lines.push(named("pool", names.collect()).wrapped("", " stay as they are"));
    }
    lines
}

fn pool(pool: &PoolSummary) -> Line {
    let mut line = format!("{}: {}", pool.name, count(pool.members_now, "member"));
    if pool.removed {
        return format!("{line} now; the pool is removed").into();
    }
    if !(pool.joins.is_empty() && pool.leaves.is_empty()) {
        line += &format!(" now, {} after", pool.members_after);
    }
    if pool.created {
        line += "; the pool is new";
    }
    for (word, nodes) in [
        ("joining", &pool.joins),
        ("leaving", &pool.leaves),
        ("held", &pool.held),
        ("down now", &pool.down_now),
        ("down after", &pool.down_after),
    ] {
        if !nodes.is_empty() {
            line += &format!("; {word}: {}", some_of(nodes));
        }
    }
    line.into()
}

fn policy(policy: &PolicySummary) -> Vec<Line> {
    let mut lines = Vec::new();
    if let Some(error) = &policy.error {
        lines.push(Line::from(format!("fails: {error}")));
    }
    // Keyed by the words before and after the pool's name, so that pools with the same effect share a line.
    let mut effects = Vec::new();
    for pool in &policy.pools {
        let mut add =
            |effect: String, detail: String| effects.push(((effect, detail), pool.name.clone()));
        for (effect, nodes) in [
            ("adds to ", &pool.adds),
            ("removes from ", &pool.removes),
            ("sets down in ", &pool.sets_down),
        ] {
            if !nodes.is_empty() {
                add(effect.into(), format!(": {}", some_of(nodes)));
            }
        }
        if pool.keeps_out > 0 {
            add(
                format!("keeps {} out of ", count(pool.keeps_out, "node")),
                String::new(),
            );
        }
        if let Some(why) = &pool.held_because {
            add(
                format!("has {} to ", count(pool.held, "change")),
                format!(" held: {why}"),
            );
        }
    }
    for ((effect, detail), names) in grouped(effects) {
        lines.push(named("pool", names).wrapped(&effect, &detail));
    }
    let placements = (policy.placements.iter()).map(|one| {
        (
            (one.outcome, &one.reason, &one.because),
            one.service.to_string(),
        )
    });
    for ((outcome, reason, because), names) in grouped(placements) {
        let (verb, detail) = match outcome {
            PlacementOutcome::Placed => ("moves ", format!(" to {reason}")),
            PlacementOutcome::Refused => ("refuses ", format!(": {because}")),
            PlacementOutcome::Closed => ("closes ", format!(": {because}")),
        };
        lines.push(named("service", names).wrapped(verb, &detail));
    }
    let held = (policy.held_moves.iter()).map(|one| (one.subject.as_ref(), one.reason.clone()));
    for line in by_cause(held) {
        lines.push(line.wrapped("is kept from moving ", ""));
    }
    if let Some(why) = &policy.held_closures_because {
        lines.push(
            format!(
                "is kept from closing {}: {why}",
                count(policy.held_closures, "Service")
            )
            .into(),
        );
    }
    let warnings = (policy.warnings.iter()).map(|one| (one.subject.as_ref(), one.reason.clone()));
    lines.extend(
        by_cause(warnings)
            .into_iter()
            .map(|line| line.wrapped("warns of ", "")),
    );
    if lines.is_empty() {
        lines.push(String::from("changes nothing").into());
    }
    let mode = mode_suffix(policy.mode);
    let name = format!("{}{mode} ", policy.name);
    lines
        .into_iter()
        .map(|line| line.wrapped(&name, ""))
        .collect()
}

/// The last lines. They name the Services in danger again, since a long plan has scrolled them away.
fn totals(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    if !report.dangers.is_empty() {
        let services = report
            .dangers
            .iter()
            .map(|danger| danger.service.to_string());
        lines.push(format!(
            "In danger: {}.",
            named("service", services.collect()).text
        ));
    }
    lines.push(total(&report.changes));
    if !report.changes.is_empty() {
        let Summary {
            add,
            change,
            destroy,
        } = report.summary;
        lines.push(format!(
            "Plan: {add} to add, {change} to change, {destroy} to destroy."
        ));
    }
    lines
}
