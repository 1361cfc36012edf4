//! `poolkeeper explain`: the facts about one node, Service or pool, and the part of the plan that concerns it. The
//! text and the JSON are made from one value.

mod controller;
mod node;
mod pool;
mod service;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde::Serialize;

use self::controller::ControllerFacts;
use super::{
    Outcome, Output,
    names::no_such,
    page::{Page, mode_suffix},
    plan::{
        report::{self, Warning, Write},
        text,
    },
    print, print_json,
    survey::{Survey, SurveySource},
};
use crate::{
    input,
    model::{InternedStr, ResourceId, Subject, Topology},
    policy::{Evaluation, Mode},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show a node's machine, and why it is in or out of each pool
    #[command(aliases = ["nodes", "no"], after_help = "\
Examples:
  poolkeeper explain node web000001
  poolkeeper explain node web000001 --cloud-config azure.json --cluster-name prod")]
    Node {
        /// The Node's name
        name: String,
        #[command(flatten)]
        common: Common,
    },
    /// Show what a Service has in Azure, where it is placed, and what stands in its way
    #[command(
        visible_alias = "svc",
        alias = "services",
        after_help = "\
Examples:
  poolkeeper explain svc web -n shop
  poolkeeper explain service shop/web --snapshot prod.json"
    )]
    Service {
        /// The Service's name
        #[arg(value_name = "[NAMESPACE/]NAME")]
        name: String,
        /// Its namespace [default: that of the kubeconfig's context]
        #[arg(short, long)]
        namespace: Option<String>,
        #[command(flatten)]
        common: Common,
    },
    /// Show a backend pool's members, and why each node is in or out
    #[command(
        alias = "pools",
        after_help = "\
Example:
  poolkeeper explain pool prod-internal/prod"
    )]
    Pool {
        /// As `poolkeeper pools` lists it
        #[arg(value_name = "[LOAD-BALANCER/]NAME")]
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
    source: SurveySource,
}

/// What is particular to one kind of object.
trait Explainable: Serialize {
    fn related(&self) -> RelatedObjects;
    fn show(&self, page: &mut Page);
}

/// The Services, Nodes and Azure resources whose changes, warnings and failed writes an explanation shows.
#[derive(Clone)]
struct RelatedObjects {
    subjects: BTreeSet<Subject>,
    resources: BTreeSet<ResourceId>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum Title {
    Node(InternedStr),
    Service(InternedStr),
    Pool(String),
}

#[derive(Serialize)]
struct Explanation<F> {
    version: u32,
    #[serde(flatten)]
    title: Title,
    #[serde(flatten)]
    facts: F,
    changes: Vec<Write>,
    waiting: Vec<String>,
    warnings: Vec<Warning>,
    problems: Vec<String>,
    controller: Option<ControllerFacts>,
}

/// What one policy of the chain said.
#[derive(Serialize)]
struct PolicyAnswer {
    policy: InternedStr,
    mode: Mode,
    /// Absent if it said nothing, or failed.
    says: Option<String>,
    error: Option<String>,
}

impl PolicyAnswer {
    fn of_each_policy(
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
        let name = format!("policy {}{}", self.policy, mode_suffix(self.mode));
        match (&self.error, &self.says) {
            (Some(error), _) => page.field(&name, format_args!("fails: {error}")),
            (None, Some(says)) => page.field(&name, says),
            (None, None) => page.field(&name, "says nothing"),
        }
    }
}

pub async fn run(command: Command) -> Result<Outcome> {
    let (Command::Node { common, .. }
    | Command::Service { common, .. }
    | Command::Pool { common, .. }) = &command;
    let survey = common.source.survey(|_| {}).await?;
    let topology = Topology::new(&survey.snapshot);
    let evaluation = survey.chain.explain(&topology);
    let cluster = &survey.snapshot.cluster;
    match &command {
        Command::Node { name, .. } => {
            let position = topology.node_position(name).ok_or_else(|| {
                not_found("node", name, cluster.nodes.keys().map(InternedStr::as_str))
            })?;
            let facts = node::NodeFacts::new(&topology, &evaluation, position);
            let title = Title::Node(name.as_str().into());
            Explanation::new(&survey, &evaluation, title, facts).print(&common.output)
        }
        Command::Service {
            name, namespace, ..
        } => {
            let key = service_key(&survey, name, namespace.as_deref())?;
            let known = cluster.services.keys().map(InternedStr::as_str);
            let found =
                (cluster.services.get(&*key)).ok_or_else(|| not_found("Service", &key, known))?;
            let facts = service::ServiceFacts::new(&topology, &evaluation, found);
            let title = Title::Service(found.key.clone());
            Explanation::new(&survey, &evaluation, title, facts).print(&common.output)
        }
        Command::Pool { name, .. } => {
            let facts = pool::PoolFacts::find(&topology, &evaluation.decision, name)?;
            let title = Title::Pool(facts.overview.name.clone());
            Explanation::new(&survey, &evaluation, title, facts).print(&common.output)
        }
    }
}

fn service_key(survey: &Survey, name: &str, namespace: Option<&str>) -> Result<String> {
    if let Some((own, _)) = name.split_once('/') {
        ensure!(
            namespace.is_none_or(|flag| flag == own),
            "{name} and --namespace name two namespaces; give one"
        );
        return Ok(name.into());
    }
    let usual = (survey.client.as_ref()).map_or("default", |client| client.default_namespace());
    Ok(format!("{}/{name}", namespace.unwrap_or(usual)))
}

fn not_found<'a>(
    kind: &str,
    name: &str,
    mut known: impl Iterator<Item = &'a str> + Clone,
) -> anyhow::Error {
    let close = input::closest(name, known.clone());
    // The same name in another namespace or load balancer is a better guess than a similar spelling.
    let namesake = known.find(|other| other.rsplit('/').next() == name.rsplit('/').next());
    no_such(kind, name, namesake.or(close))
}

impl<F: Explainable> Explanation<F> {
    fn new(survey: &Survey, evaluation: &Evaluation, title: Title, facts: F) -> Self {
        let related = facts.related();
        let concerns =
            |subject: &Option<Subject>| subject.iter().any(|it| related.subjects.contains(it));
        let mut changes = report::writes(&survey.forecast);
        for write in &mut changes {
            write.reasons.retain(|reason| concerns(&reason.subject));
        }
        changes.retain(|write| !write.reasons.is_empty());
        let mut warnings = report::warnings(&survey.forecast);
        warnings.retain(|warning| related.subjects.contains(&warning.subject));
        let mut waiting = report::waiting(&survey.forecast);
        waiting.retain(|held| concerns(&held.subject));
        Self {
            version: report::VERSION,
            title,
            facts,
            changes,
            waiting: waiting.into_iter().map(|held| held.reason).collect(),
            warnings,
            problems: report::problems(survey, evaluation),
            controller: ControllerFacts::new(survey, &related),
        }
    }

    fn print(&self, output: &Output) -> Result<Outcome> {
        if output.is_json() {
            print_json(self)?
        } else {
            print(self.page())
        }
        Ok(Outcome::done_if(self.problems.is_empty()))
    }

    fn page(&self) -> Page {
        let mut page = Page::default();
        page.heading(match &self.title {
            Title::Node(name) => format!("node {name}"),
            Title::Service(key) => format!("service {key}"),
            Title::Pool(name) => format!("pool {name}"),
        });
        self.facts.show(&mut page);
        if let Some(controller) = &self.controller {
            controller.show(&mut page);
        }
        page.heading("Pending changes");
        for write in &self.changes {
            text::show_write(&mut page, write);
        }
        if self.changes.is_empty() {
            page.line("  none");
        }
        page.list("Waiting", &self.waiting);
        // Refusals have a section of their own.
        let refused = self.controller.iter().flat_map(|it| &it.state.refused);
        let refused: BTreeSet<&str> = refused.map(|remark| &*remark.message).collect();
        let warnings = (self.warnings.iter()).filter(|it| !refused.contains(&*it.message));
        page.list("Warnings", warnings.map(text::warning_line));
        if let Some(controller) = &self.controller {
            controller.show_remarks(&mut page, &self.facts.related());
        }
        page.list("This may be incomplete", &self.problems);
        page
    }
}
