//! `poolkeeper explain`.

mod node;
mod service;

use anyhow::{Result, anyhow};
use serde::Serialize;

use super::{
    Outcome, Output,
    page::Page,
    plan::{
        report::{self, Warning, Write},
        text,
    },
    print, print_json,
    survey::{Source, Survey},
};
use crate::{
    input,
    model::{Subject, Text, Topology},
    policy::{Evaluation, Mode},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show a node's machine, and why it is in or out of each pool
    #[command(after_help = "\
Example:
  poolkeeper explain node web000001 --cloud-config azure.json --cluster-name prod")]
    Node {
        /// The Node's name
        name: String,
        #[command(flatten)]
        common: Common,
    },
    /// Show where a Service is placed and why, and what it has in Azure
    #[command(after_help = "\
Example:
  poolkeeper explain service shop/web --snapshot prod.json")]
    Service {
        /// Without a namespace, `default` is meant
        #[arg(value_name = "NAMESPACE/NAME")]
        name: String,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    source: Source,
}

/// What is particular to one kind of object.
trait Facts: Serialize {
    fn show(&self, page: &mut Page);
}

#[derive(Serialize)]
struct Explanation<F> {
    version: u32,
    #[serde(flatten)]
    subject: Subject,
    #[serde(flatten)]
    facts: F,
    changes: Vec<Write>,
    waiting: Vec<String>,
    warnings: Vec<Warning>,
    problems: Vec<String>,
}

/// What one policy of the chain said.
#[derive(Serialize)]
struct Said {
    policy: Text,
    mode: Mode,
    /// Absent if it said nothing, or failed.
    says: Option<String>,
    error: Option<String>,
}

impl Said {
    fn by_each(
        evaluation: &Evaluation,
        says: impl Fn(&crate::policy::Report) -> Option<String>,
    ) -> Vec<Self> {
        let said = |report| Self {
            says: says(report),
            policy: report.name.clone(),
            mode: report.mode,
            error: report.error.clone(),
        };
        evaluation.reports.iter().map(said).collect()
    }

    fn show(&self, page: &mut Page) {
        let mode = if self.mode == Mode::Monitor {
            " (monitor)"
        } else {
            ""
        };
        let says = self
            .error
            .as_ref()
            .map(|error| format!("fails: {error}"))
            .or(self.says.clone());
        page.field(
            &format!("policy {}{mode}", self.policy),
            says.as_deref().unwrap_or("says nothing"),
        );
    }
}

pub async fn run(command: Command) -> Result<Outcome> {
    let (Command::Node { name, common } | Command::Service { name, common }) = &command;
    let survey = common.source.survey(|_| {}).await?;
    let topology = Topology::new(&survey.snapshot);
    let evaluation = survey.chain.explain(&topology);
    let cluster = &survey.snapshot.cluster;
    match command {
        Command::Node { .. } => {
            let position = topology
                .host_position(name)
                .ok_or_else(|| not_found("node", name, cluster.nodes.keys()))?;
            let facts = node::NodeFacts::new(&topology, &evaluation, position);
            finish(
                &survey,
                &evaluation,
                Subject::Node(name.as_str().into()),
                facts,
                &common.output,
            )
        }
        Command::Service { .. } => {
            let key = if name.contains('/') {
                name.clone()
            } else {
                format!("default/{name}")
            };
            let found = cluster
                .services
                .get(&*key)
                .ok_or_else(|| not_found("Service", &key, cluster.services.keys()))?;
            let facts = service::ServiceFacts::new(&topology, &evaluation, found);
            finish(&survey, &evaluation, found.subject(), facts, &common.output)
        }
    }
}

fn not_found<'a>(
    kind: &str,
    name: &str,
    known: impl Iterator<Item = &'a Text> + Clone,
) -> anyhow::Error {
    let mut known = known.map(Text::as_str);
    let close = input::closest(name, known.clone());
    match known
        .find(|other| other.rsplit('/').next() == name.rsplit('/').next())
        .or(close)
    {
        Some(meant) => anyhow!("there is no {kind} {name}; did you mean {meant}?"),
        None => anyhow!("there is no {kind} {name}"),
    }
}

fn finish(
    survey: &Survey,
    evaluation: &Evaluation,
    subject: Subject,
    facts: impl Facts,
    output: &Output,
) -> Result<Outcome> {
    let (mut changes, mut warnings) = (
        report::writes(&survey.forecast),
        report::warnings(&survey.forecast),
    );
    changes.retain_mut(|write| {
        write
            .reasons
            .retain(|reason| reason.subject.as_ref() == Some(&subject));
        !write.reasons.is_empty()
    });
    warnings.retain(|warning| warning.subject == subject);
    let waiting = report::waiting(&survey.forecast)
        .into_iter()
        .filter(|held| held.subject.as_ref() == Some(&subject));
    let waiting = waiting.map(|held| held.reason).collect();
    let problems = report::problems(survey, evaluation);
    let explanation = Explanation {
        version: report::VERSION,
        subject,
        facts,
        changes,
        waiting,
        warnings,
        problems,
    };
    if output.is_json() {
        print_json(&explanation)?
    } else {
        print(explanation.page())
    }
    Ok(if explanation.problems.is_empty() {
        Outcome::Done
    } else {
        Outcome::Failed
    })
}

impl<F: Facts> Explanation<F> {
    fn page(&self) -> Page {
        let mut page = Page::default();
        page.heading(&self.subject);
        self.facts.show(&mut page);
        page.heading("Pending changes");
        self.changes
            .iter()
            .for_each(|write| text::show_write(&mut page, write));
        if self.changes.is_empty() {
            page.line("  none");
        }
        page.list("Waiting", &self.waiting);
        page.list("Warnings", self.warnings.iter().map(text::warning_line));
        page.list("This may be incomplete", &self.problems);
        page
    }
}
