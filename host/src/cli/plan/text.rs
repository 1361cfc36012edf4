//! A plan for the terminal. The summaries come last, where a long list of changes leaves them in view.

use super::report::{PolicySummary, PoolSummary, Reason, Report, Verb, Warning, Write};
use crate::{
    cli::page::{BAD, GOOD, NOTABLE, Page, count, some_of},
    policy::Mode,
};

pub fn render(report: &Report) -> Page {
    let mut page = Page::default();
    for step in report.changes.chunk_by(|a, b| a.step == b.step) {
        page.heading(format_args!("Step {}", step[0].step));
        step.iter().for_each(|write| show_write(&mut page, write));
    }
    page.list("Waiting", report.waiting.iter().map(waiting_line));
    page.list("Pools", report.pools.iter().map(pool_line));
    page.list(
        "Policies, each against those before it",
        report.policies.iter().skip(1).flat_map(policy_lines),
    );
    page.list("Warnings", report.warnings.iter().map(warning_line));
    page.list("The plan is incomplete", &report.problems);
    page.gap();
    page.line(total(&report.changes));
    page
}

pub fn show_write(page: &mut Page, write: &Write) {
    let (style, mark) = match write.action {
        Verb::Create => (GOOD, '+'),
        Verb::Update => (NOTABLE, '~'),
        Verb::Delete => (BAD, '-'),
    };
    page.marked(
        style,
        format_args!("  {mark} {} ", write.action.word()),
        format_args!("{} {}", write.kind, write.name),
    );
    for reason in &write.reasons {
        match reason.subject.as_ref().filter(|_| write.id.is_some()) {
            Some(subject) => page.line(format_args!("      {subject}: {}", reason.reason)),
            None => page.line(format_args!("      {}", reason.reason)),
        }
    }
}

fn waiting_line(waiting: &Reason) -> String {
    match &waiting.subject {
        Some(subject) => format!("{subject}: {}", waiting.reason),
        None => waiting.reason.clone(),
    }
}

pub fn warning_line(warning: &Warning) -> String {
    format!(
        "{}: {}: {}",
        warning.subject, warning.reason, warning.message
    )
}

pub fn total(writes: &[Write]) -> String {
    let Some(last) = writes.last() else {
        return "No changes.".into();
    };
    let in_azure = writes.iter().filter(|write| write.id.is_some()).count();
    let (steps, in_cluster) = (count(last.step, "step"), writes.len() - in_azure);
    format!(
        "{} to Azure and {in_cluster} to Kubernetes, in {steps}.",
        count(in_azure, "write")
    )
}

fn pool_line(pool: &PoolSummary) -> String {
    let mut line = format!("{}: {}", pool.name, count(pool.members_now, "member"));
    if !(pool.joins.is_empty() && pool.leaves.is_empty()) {
        line += &format!(" now, {} after", pool.members_after);
    }
    for (word, nodes) in [
        ("joining", &pool.joins),
        ("leaving", &pool.leaves),
        ("held", &pool.held),
    ] {
        if !nodes.is_empty() {
            line += &format!("; {word}: {}", some_of(nodes));
        }
    }
    line
}

fn policy_lines(policy: &PolicySummary) -> Vec<String> {
    let mut lines: Vec<String> = policy
        .error
        .iter()
        .map(|error| format!("fails: {error}"))
        .collect();
    for pool in &policy.pools {
        lines.extend(
            (!pool.adds.is_empty())
                .then(|| format!("adds to {}: {}", pool.name, some_of(&pool.adds))),
        );
        lines.extend(
            (!pool.removes.is_empty())
                .then(|| format!("removes from {}: {}", pool.name, some_of(&pool.removes))),
        );
        lines.extend(pool.held_because.iter().map(|why| {
            format!(
                "has {} to {} held: {why}",
                count(pool.held, "change"),
                pool.name
            )
        }));
    }
    let said = |verb: &str, said: &Reason| format!("{verb} {}", waiting_line(said));
    lines.extend(policy.placements.iter().map(|placed| {
        let is_moved = !["refused: ", "closed: "]
            .iter()
            .any(|word| placed.reason.starts_with(word));
        said(if is_moved { "moves" } else { "says of" }, placed)
    }));
    lines.extend(
        policy
            .warnings
            .iter()
            .map(|warning| said("warns of", warning)),
    );
    if lines.is_empty() {
        lines.push("changes nothing".into());
    }
    let mode = if policy.mode == Mode::Monitor {
        " (monitor)"
    } else {
        ""
    };
    lines
        .into_iter()
        .map(|line| format!("{}{mode} {line}", policy.name))
        .collect()
}
