//! A plan for the terminal. It opens with the dangers. The summaries come last, where a long list of changes leaves
//! them in view.

use super::{
    outline::{Line, Outline, Writes},
    report::{Report, Verb, Warning, Write},
};
use crate::cli::page::{BAD, GOOD, NOTABLE, Page, count};

pub fn render(report: &Report) -> Page {
    let (outline, mut page) = (Outline::of(report), Page::default());
    if !outline.dangers.is_empty() {
        page.heading("Dangerous");
    }
    for danger in &outline.dangers {
        page.marked(BAD, "  ! ", &danger.text);
    }
    list(&mut page, "Planned as if applied", &outline.preview);
    for step in outline.changes.chunk_by(|a, b| a.step == b.step) {
        page.heading(format_args!("Step {}", step[0].step));
        for writes in step {
            show(&mut page, writes);
        }
    }
    list(&mut page, "Waiting", &outline.waiting);
    list(&mut page, "Pools", &outline.pools);
    list(
        &mut page,
        "Policies, each against those before it",
        &outline.policies,
    );
    list(&mut page, "Warnings", &outline.warnings);
    list(&mut page, "The plan is incomplete", &outline.problems);
    page.gap();
    for line in &outline.totals {
        page.line(line);
    }
    page
}

fn list(page: &mut Page, heading: &str, lines: &[Line]) {
    page.list(heading, lines.iter().map(|line| &line.text));
}

pub fn show_write(page: &mut Page, write: &Write) {
    for writes in Writes::grouped([write]) {
        show(page, &writes);
    }
}

fn show(page: &mut Page, writes: &Writes) {
    let (style, mark) = match writes.action {
        Verb::Create => (GOOD, '+'),
        Verb::Update => (NOTABLE, '~'),
        Verb::Delete => (BAD, '-'),
    };
    let mark = format_args!("  {mark} {} ", writes.action.word());
    page.marked(style, mark, &writes.resources.text);
    for reason in &writes.reasons {
        page.line(format_args!("      {}", reason.text));
    }
    for value in &writes.values {
        page.marked(NOTABLE, "      ~ ", value);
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
