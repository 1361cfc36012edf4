//! Compares a decision with what a case expects, and describes each difference. A name in `expect` that matches nothing
//! is a failure, so a misspelt expectation cannot pass.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    time::Duration,
};

use super::format::{AskAgainIn, Expectations, service_key};
use crate::{
    model::{Decision, Membership, Placement, PoolDecision, Subject, Topology, Verdict},
    policy::Evaluation,
};

/// The most lines that one difference takes.
const MAX_LINES: usize = 20;

pub fn failures(
    expect: &Expectations,
    topology: &Topology,
    evaluation: &Evaluation,
) -> Vec<String> {
    let actual = Actual {
        topology,
        decision: &evaluation.decision,
    };
    let mut checks = Vec::new();
    for (pool, names) in &expect.members {
        checks.push(actual.members(pool, names));
    }
    for (pool, count) in &expect.member_count {
        checks.push(actual.member_count(pool, *count));
    }
    for (service, placement) in &expect.placement {
        checks.push(actual.placement(service, placement));
    }
    for (name, text) in &expect.reasons {
        checks.push(actual.reason(name, text));
    }
    for (pool, names) in &expect.down {
        checks.push(actual.down(pool, names));
    }
    checks.extend(expect.draining.iter().map(|names| actual.draining(names)));
    checks.extend(expect.held.iter().map(|names| actual.held(names)));
    checks.extend(expect.warnings.iter().map(|texts| actual.warnings(texts)));
    checks.extend(expect.ask_again_in.map(|wait| actual.ask_again(wait)));
    match check_error(expect.error.as_deref(), evaluation) {
        // A policy's failure causes the other differences, so it alone is reported.
        Err(failure) => vec![failure],
        Ok(()) => checks.into_iter().filter_map(Result::err).collect(),
    }
}

/// The error describes the difference.
type Check = Result<(), String>;

fn check_error(expected: Option<&str>, evaluation: &Evaluation) -> Check {
    let found = evaluation
        .reports
        .iter()
        .find_map(|report| Some((&report.name, report.error.as_ref()?)));
    match (expected, found) {
        (None, None) => Ok(()),
        (None, Some((name, error))) => Err(format!("policy {name} failed: {error}")),
        (Some(text), Some((_, error))) if error.contains(text) => Ok(()),
        (Some(text), found) => mismatch("error", text, found.map_or("none", |(_, error)| error)),
    }
}

fn mismatch(what: &str, expected: &str, actual: &str) -> Check {
    Err(format!(
        "{what} (- expected, + actual)\n  - {expected}\n  + {actual}"
    ))
}

fn explain(verdict: &Verdict) -> String {
    let said = format!("{}: {}", verdict.why.policy, verdict.why.reason);
    verdict
        .held
        .as_ref()
        .map_or(said.clone(), |held| format!("{said}; held: {held}"))
}

struct Actual<'a> {
    topology: &'a Topology<'a>,
    decision: &'a Decision,
}

impl Actual<'_> {
    fn pool(&self, name: &str) -> Result<&PoolDecision, String> {
        let pools = &self.decision.pools;
        for (id, pool) in pools {
            if id.short_name().eq_ignore_ascii_case(name) {
                return Ok(pool);
            }
        }
        let in_use: Vec<String> = pools
            .keys()
            .take(MAX_LINES)
            .map(|id| id.short_name())
            .collect();
        let mut message = format!(
            "no Service uses pool {name}; the pools in use are [{}]",
            in_use.join(", ")
        );
        for (service, placement) in self.decision.placements.iter().take(MAX_LINES) {
            if let Placement::Refused(why) | Placement::Closed(why) = placement {
                let _ = write!(
                    message,
                    "\n  {service} is refused by {}: {}",
                    why.policy, why.reason
                );
            }
        }
        Err(message)
    }

    fn positions(&self, names: &[String]) -> Result<BTreeSet<u32>, String> {
        names.iter().map(|name| self.position(name)).collect()
    }

    fn position(&self, name: &str) -> Result<u32, String> {
        self.topology
            .node_position(name)
            .ok_or_else(|| format!("`expect` names {name}, but there is no such node"))
    }

    /// A line for each node that is in only one of the two sets.
    fn diff(
        &self,
        what: &str,
        expected: &BTreeSet<u32>,
        actual: &BTreeSet<u32>,
        why: impl Fn(u32) -> String,
    ) -> Check {
        let different: Vec<u32> = expected.symmetric_difference(actual).copied().collect();
        if different.is_empty() {
            return Ok(());
        }
        let mut message = format!("{what} (- expected, + actual)");
        for node in different.iter().take(MAX_LINES) {
            let sign = if expected.contains(node) { '-' } else { '+' };
            let _ = write!(
                message,
                "\n  {sign} {}  ({})",
                self.topology.node_machines[*node as usize].node.name(),
                why(*node)
            );
        }
        if different.len() > MAX_LINES {
            let _ = write!(message, "\n  and {} more", different.len() - MAX_LINES);
        }
        Err(message)
    }

    fn members(&self, name: &str, expected: &[String]) -> Check {
        let pool = self.pool(name)?;
        let actual: BTreeSet<u32> = pool
            .members_after(&self.topology.node_machines)
            .into_iter()
            .collect();
        let why = |node| match pool.verdict(node) {
            verdict if verdict.membership == Membership::Join && !actual.contains(&node) => {
                format!(
                    "{}; but it has no machine or address to join with",
                    explain(verdict)
                )
            }
            verdict => explain(verdict),
        };
        self.diff(
            &format!("members of {name}"),
            &self.positions(expected)?,
            &actual,
            why,
        )
    }

    fn down(&self, name: &str, expected: &[String]) -> Check {
        let (pool, nodes) = (self.pool(name)?, self.topology.node_machines.len());
        let mut actual = BTreeSet::from_iter(pool.wanted_members(nodes));
        for node in pool.serving_members(nodes) {
            actual.remove(&node);
        }
        let why = |node| explain(pool.verdict(node));
        let what = format!("members of {name} that are down");
        self.diff(&what, &self.positions(expected)?, &actual, why)
    }

    fn draining(&self, expected: &[String]) -> Check {
        let drains = &self.decision.drains;
        let actual = drains
            .keys()
            .filter_map(|name| self.topology.node_position(name));
        let why =
            |node: u32| match drains.get(self.topology.node_machines[node as usize].node.name()) {
                Some(drain) => format!("{}: {}", drain.why.policy, drain.why.reason),
                None => "no policy drains it".into(),
            };
        self.diff(
            "draining nodes",
            &self.positions(expected)?,
            &actual.collect(),
            why,
        )
    }

    fn member_count(&self, name: &str, expected: usize) -> Check {
        let actual = self
            .pool(name)?
            .members_after(&self.topology.node_machines)
            .len();
        if actual == expected {
            return Ok(());
        }
        mismatch(
            &format!("number of members of {name}"),
            &expected.to_string(),
            &actual.to_string(),
        )
    }

    fn placement_of(&self, name: &str) -> Result<&Placement, String> {
        let placement = self.decision.placements.get(&service_key(name));
        placement.ok_or_else(|| {
            format!("`expect` names {name}, but there is no such Service of type LoadBalancer")
        })
    }

    fn placement(&self, name: &str, expected: &str) -> Check {
        let snapshot = self.topology.snapshot;
        let (actual, why) = match self.placement_of(name)? {
            Placement::Refused(why) => ("refused".into(), why),
            Placement::Closed(why) => ("closed".into(), why),
            Placement::Placed(target, why) => {
                let service = &snapshot.cluster.services[&service_key(name)];
                let balancer = snapshot
                    .settings
                    .load_balancer_id(&target.load_balancer, service.options.internal);
                let pool = self
                    .topology
                    .pool_name(&target.pool, service, service.families()[0]);
                (format!("{}/{pool}", balancer.name()), why)
            }
        };
        let balancer = actual.split('/').next().unwrap_or_default();
        if [&actual, balancer]
            .iter()
            .any(|form| form.eq_ignore_ascii_case(expected))
        {
            return Ok(());
        }
        mismatch(
            &format!("placement of {name}"),
            expected,
            &format!("{actual}  ({}: {})", why.policy, why.reason),
        )
    }

    fn verdicts(&self, node: u32) -> impl Iterator<Item = &Verdict> {
        self.decision
            .pools
            .values()
            .map(move |pool| pool.verdict(node))
    }

    fn reason(&self, name: &str, expected: &str) -> Check {
        let is_service =
            self.topology.node_position(name).is_none() && self.placement_of(name).is_ok();
        let reasons: BTreeSet<String> = if is_service || name.contains('/') {
            let why = self.placement_of(name)?.why();
            [format!("{}: {}", why.policy, why.reason)].into()
        } else {
            self.verdicts(self.position(name)?).map(explain).collect()
        };
        if reasons.iter().any(|reason| reason.contains(expected)) {
            return Ok(());
        }
        let actual: Vec<String> = reasons.into_iter().take(MAX_LINES).collect();
        mismatch(
            &format!("reason for {name}"),
            expected,
            &actual.join("\n  + "),
        )
    }

    fn held(&self, expected: &[String]) -> Check {
        let held = |node: u32| self.verdicts(node).find(|verdict| verdict.held.is_some());
        let actual = (0..self.topology.node_machines.len() as u32)
            .filter(|node| held(*node).is_some())
            .collect();
        let why = |node| {
            held(node)
                .or_else(|| self.verdicts(node).next())
                .map_or("no pool is in use".into(), explain)
        };
        self.diff(
            "nodes held by a guard rail",
            &self.positions(expected)?,
            &actual,
            why,
        )
    }

    /// Exactly these Services and nodes are warned of, each with its text.
    fn warnings(&self, expected: &BTreeMap<String, String>) -> Check {
        let is_about = |name: &str, subject: &Subject| match subject {
            Subject::Node(node) => **node == *name,
            Subject::Service(key) => *key == service_key(name),
        };
        let actual = &self.decision.warnings;
        let mut missing = Vec::new();
        for (name, text) in expected {
            if !actual
                .iter()
                .any(|(subject, why)| is_about(name, subject) && why.reason.contains(text))
            {
                missing.push(format!("\n  - {name}: {text}"));
            }
        }
        let is_named = |subject| expected.keys().any(|name| is_about(name, subject));
        if missing.is_empty() && actual.iter().all(|(subject, _)| is_named(subject)) {
            return Ok(());
        }
        let actual = actual.iter().take(MAX_LINES);
        let actual: String = actual
            .map(|(subject, why)| format!("\n  + {subject}: {}", why.reason))
            .collect();
        Err(format!(
            "warnings (- expected, + actual){}{actual}",
            missing.concat()
        ))
    }

    fn ask_again(&self, AskAgainIn(expected): AskAgainIn) -> Check {
        let actual = self
            .decision
            .ask_again_at
            .map(|at| at.duration_since(self.topology.snapshot.now).unsigned_abs());
        let show = |wait: Option<Duration>| {
            wait.map_or("never".into(), |wait| {
                humantime::format_duration(wait).to_string()
            })
        };
        if actual == expected {
            Ok(())
        } else {
            mismatch("askAgainIn", &show(expected), &show(actual))
        }
    }
}
