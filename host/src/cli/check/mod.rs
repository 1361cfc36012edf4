//! `poolkeeper check`: tests whether the controller could run, and changes nothing. A step that fails becomes a
//! finding, so that the findings before it are still shown.

mod findings;
mod takeover;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use self::takeover::{Takeover, TakeoverFlags};
use super::{
    Outcome, Output,
    page::{BAD, GOOD, NOTABLE, Page, count},
    plan::{FailOn, report::VERSION},
    print, print_json,
    run::ProcessFlags,
    survey::{CompletedStep, SurveySource},
};

/// The most details of one finding that the text shows.
const MAX_DETAILS: usize = 10;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  poolkeeper check --cloud-config azure.json --cluster-name prod
  poolkeeper check --cloud-config azure.json --cluster-name prod --service-account kube-system/cloud-controller-manager

It takes every flag of `run`.")]
pub struct Args {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    source: SurveySource,
    #[command(flatten)]
    fail_on: FailOn,
    #[command(flatten)]
    takeover: Box<TakeoverFlags>,
    #[command(flatten)]
    process: Box<ProcessFlags>,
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
        Self::new(check, Level::Ok, summary)
    }

    fn new(check: &'static str, level: Level, summary: impl Into<String>) -> Self {
        Self {
            check,
            level,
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

async fn examine(args: &Args) -> Result<Vec<Finding>> {
    if let Err(error) = args.process.check() {
        return Ok(vec![Finding::new(
            "configuration",
            Level::Failed,
            format!("{error:#}"),
        )]);
    }
    let source = &args.source;
    let mut found = Vec::new();
    let mut has_reached_cluster = false;
    // The check that has failed if the survey ends in an error.
    let mut current_check = if source.is_live() {
        "configuration"
    } else {
        "snapshot"
    };
    let survey = source.survey_directly(|step| {
        has_reached_cluster |= matches!(step, CompletedStep::Kubernetes);
        let finding;
        (finding, current_check) = match step {
            CompletedStep::Configuration(notes) => {
                let valid = Finding::ok("configuration", "valid");
                (
                    valid.unless(notes.to_vec(), Level::Warning, "valid, but look at these"),
                    "kubernetes",
                )
            }
            CompletedStep::Kubernetes => (
                Finding::ok("kubernetes", "Nodes and Services can be listed"),
                "sign-in",
            ),
            CompletedStep::SignIn => (Finding::ok("sign-in", "Azure gave a token"), "policies"),
        };
        found.push(finding);
    });
    let survey = survey.await;
    match &survey {
        Ok(survey) => found.extend(findings::of(survey)),
        Err(error) => found.push(Finding::new(
            current_check,
            Level::Failed,
            format!("{error:#}"),
        )),
    }
    if has_reached_cluster {
        let takeover =
            Takeover::new(&args.takeover, &args.process, &source.live.connection).await?;
        let cluster = survey.as_ref().ok().map(|survey| &survey.snapshot.cluster);
        found.extend(takeover.findings(cluster).await);
    }
    if let Ok(survey) = &survey {
        let details = args.fail_on.failures_in(survey);
        if !details.is_empty() {
            let summary = "the plan has what --fail-on names";
            found.push(Finding {
                details,
                ..Finding::new("fail-on", Level::Failed, summary)
            });
        }
    }
    Ok(found)
}

pub async fn run(args: Args) -> Result<Outcome> {
    let found = examine(&args).await?;
    let has = |level| found.iter().any(|finding| finding.level == level);
    let fails_on_warning = args.fail_on.includes_warning() && has(Level::Warning);
    if fails_on_warning {
        eprintln!("error: --fail-on warning: the check has warnings");
    }
    let passed = !has(Level::Failed) && !fails_on_warning;
    if args.output.is_json() {
        print_json(&json!({"version": VERSION, "passed": passed, "findings": found}))?;
    } else {
        print(page(&found));
    }
    Ok(Outcome::done_if(passed))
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
        for detail in details.iter().take(MAX_DETAILS) {
            page.line(format_args!("           {detail}"));
        }
        if details.len() > MAX_DETAILS {
            let more = details.len() - MAX_DETAILS;
            page.line(format_args!(
                "           and {more} more; -o json lists all"
            ));
        }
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
