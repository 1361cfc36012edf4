//! `poolkeeper check`: a read-only pre-flight.

mod findings;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::{
    Outcome, Output,
    page::{BAD, GOOD, NOTABLE, Page, count},
    plan::report::VERSION,
    print, print_json,
    survey::{Reached, Source},
};

/// The most details of one finding that the text shows.
const MAX_DETAILS: usize = 10;

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  poolkeeper check --cloud-config azure.json --cluster-name prod")]
pub struct Args {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    source: Source,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    level: Level,
    summary: String,
    details: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
enum Level {
    Ok,
    /// The controller can run, but look at this first.
    Warning,
    Failed,
}

impl Finding {
    fn ok(check: &'static str, summary: impl Into<String>) -> Self {
        Self {
            check,
            level: Level::Ok,
            summary: summary.into(),
            details: Vec::new(),
        }
    }

    /// This finding, or a worse one if there are any details.
    fn unless(self, details: Vec<String>, level: Level, summary: impl Into<String>) -> Self {
        if details.is_empty() {
            self
        } else {
            Self {
                level,
                summary: summary.into(),
                details,
                ..self
            }
        }
    }
}

pub async fn run(Args { output, source }: Args) -> Result<Outcome> {
    let mut found = Vec::new();
    let mut under_way = if source.is_live() {
        "configuration"
    } else {
        "snapshot"
    };
    let survey = source.survey(|reached| {
        let finding;
        (finding, under_way) = match reached {
            Reached::Configuration(notes) => {
                let valid = Finding::ok("configuration", "valid");
                (
                    valid.unless(notes.to_vec(), Level::Warning, "valid, but look at these"),
                    "kubernetes",
                )
            }
            Reached::Kubernetes => (
                Finding::ok("kubernetes", "Nodes and Services can be listed"),
                "sign-in",
            ),
            Reached::SignIn => (Finding::ok("sign-in", "Azure gave a token"), "policies"),
        };
        found.push(finding);
    });
    match survey.await {
        Ok(survey) => found.extend(findings::of(&survey)),
        Err(error) => found.push(Finding {
            level: Level::Failed,
            ..Finding::ok(under_way, format!("{error:#}"))
        }),
    }
    let passed = found.iter().all(|finding| finding.level != Level::Failed);
    if output.is_json() {
        print_json(&json!({"version": VERSION, "passed": passed, "findings": found}))?;
    } else {
        print(page(&found));
    }
    Ok(if passed {
        Outcome::Done
    } else {
        Outcome::Failed
    })
}

fn page(found: &[Finding]) -> Page {
    let mut page = Page::default();
    for Finding {
        check,
        level,
        summary,
        details,
    } in found
    {
        let (style, mark) = match level {
            Level::Ok => (GOOD, "ok       "),
            Level::Warning => (NOTABLE, "warning  "),
            Level::Failed => (BAD, "FAILED   "),
        };
        page.marked(style, mark, format_args!("{check}: {summary}"));
        let more = (details.len() > MAX_DETAILS).then(|| {
            format!(
                "and {} more; -o json lists all",
                details.len() - MAX_DETAILS
            )
        });
        details
            .iter()
            .take(MAX_DETAILS)
            .chain(&more)
            .for_each(|detail| page.line(format_args!("           {detail}")));
    }
    let total = |level| {
        found
            .iter()
            .filter(|finding| finding.level == level)
            .count()
    };
    page.gap();
    page.line(format_args!(
        "{}, {}. Nothing was changed.",
        count(total(Level::Failed), "failure"),
        count(total(Level::Warning), "warning")
    ));
    page
}
