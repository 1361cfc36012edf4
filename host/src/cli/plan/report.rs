//! A forecast in the words that `plan`, `explain` and `check` print. Its JSON form is a public format.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Serialize;

pub use super::policies::describe_placement;
use super::{overlay::Preview, policies::PolicySummary, pools::PoolSummary};
use crate::{
    cli::survey::Survey,
    model::{
        Action, Change, ClusterChange, ClusterEdit, Held, InternedStr, Movement, Placement,
        PoolDecision, ResourceId, Snapshot, Subject, Topology,
    },
    plan::forecast::{Consequences, Danger, Difference, Forecast, without_placeholders},
    policy::{Evaluation, Mode},
};

/// The version of the JSON that the read-only commands print.
pub const VERSION: u32 = 1;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub version: u32,
    pub cluster: String,
    pub time: Timestamp,
    pub dangers: Vec<Danger>,
    pub summary: Summary,
    pub preview: Preview,
    pub changes: Vec<Write>,
    pub waiting: Vec<Waiting>,
    /// The Services that a policy or a guard rail leaves as they are.
    pub refused: Vec<InternedStr>,
    pub pools: Vec<PoolSummary>,
    pub policies: Vec<PolicySummary>,
    pub warnings: Vec<Warning>,
    /// Why the list of changes may not be whole.
    pub problems: Vec<String>,
}

/// Counts resources in Azure, each once, and the Nodes that are deleted.
#[derive(Serialize)]
pub struct Summary {
    pub add: usize,
    pub change: usize,
    pub destroy: usize,
}

#[derive(Serialize)]
pub struct Write {
    /// From 1. A step needs the ones before it.
    pub step: usize,
    pub action: Verb,
    pub kind: &'static str,
    pub name: String,
    /// Absent for a Kubernetes object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<ResourceId>,
    pub reasons: Vec<Reason>,
    pub fields: Vec<Difference>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verb {
    Create,
    Update,
    Delete,
}

impl Verb {
    pub fn word(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}

#[derive(Serialize)]
pub struct Reason {
    #[serde(flatten)]
    pub subject: Option<Subject>,
    pub reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub movement: Option<Movement>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Waiting {
    #[serde(flatten)]
    pub subject: Option<Subject>,
    /// The other fields as one sentence.
    pub reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<ResourceId>,
    pub change: String,
    pub waits_for: String,
}

#[derive(Serialize)]
pub struct Warning {
    #[serde(flatten)]
    pub subject: Subject,
    pub reason: &'static str,
    pub message: String,
}

impl Report {
    /// `present` is the survey's snapshot as it was before the preview was laid over it.
    pub fn new(
        survey: &Survey,
        topology: &Topology,
        evaluation: &Evaluation,
        present: &Snapshot,
        preview: Preview,
    ) -> Self {
        let Consequences { dangers, members } =
            survey.forecast.consequences(present, &survey.snapshot);
        let (changes, decision) = (writes(&survey.forecast), &evaluation.decision);
        let pool = |decided: &PoolDecision| {
            PoolSummary::new(topology, decided, members.get(&decided.pool.id))
        };
        let policy = |report| PolicySummary::new(topology, decision, report);
        let mut refused = Vec::new();
        for (service, placement) in &decision.placements {
            if matches!(placement, Placement::Refused(_)) {
                refused.push(service.clone());
            }
        }
        Self {
            version: VERSION,
            cluster: survey.snapshot.settings.cluster_name.clone(),
            time: survey.snapshot.now,
            dangers,
            summary: Summary::of(&changes),
            preview,
            changes,
            waiting: waiting(&survey.forecast),
            refused,
            pools: decision.pools.values().map(pool).collect(),
            policies: evaluation.reports.iter().map(policy).collect(),
            warnings: warnings(&survey.forecast),
            problems: problems(survey, evaluation),
        }
    }
}

impl Summary {
    fn of(writes: &[Write]) -> Self {
        let (mut added, mut changed, mut destroyed) =
            (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for write in writes {
            let resource = (&write.id, &write.name);
            match write.action {
                Verb::Create => added.insert(resource),
                Verb::Delete => destroyed.insert(resource),
                Verb::Update if write.id.is_some() => changed.insert(resource),
                Verb::Update => continue,
            };
        }
        changed.retain(|resource| !added.contains(resource) && !destroyed.contains(resource));
        Self {
            add: added.len(),
            change: changed.len(),
            destroy: destroyed.len(),
        }
    }
}

pub fn problems(survey: &Survey, evaluation: &Evaluation) -> Vec<String> {
    let mut problems = Vec::new();
    for report in &evaluation.reports {
        if report.mode == Mode::Enforce
            && let Some(error) = &report.error
        {
            let name = &report.name;
            problems.push(format!(
                "policy {name} fails, so what it governs stays as it is: {error}"
            ));
        }
    }
    problems.extend(survey.gaps());
    problems
}

pub fn writes(forecast: &Forecast) -> Vec<Write> {
    let mut writes = Vec::new();
    for (step, number) in forecast.steps.iter().zip(1..) {
        for (change, fields) in step.cluster_changes.iter().zip(&step.cluster_differences) {
            writes.push(Write::to_cluster(number, change, fields));
        }
        let mut in_azure = Vec::from_iter(step.changes.iter().zip(&step.differences));
        in_azure.sort_by_key(|(change, _)| (change.target.kind(), &change.target));
        for (change, fields) in in_azure {
            writes.push(Write::to_azure(number, change, fields));
        }
    }
    writes
}

/// The steps that stay held after all those changes, each with what it waits for.
pub fn waiting(forecast: &Forecast) -> Vec<Waiting> {
    let waiting = |held: &Held| Waiting {
        subject: held.subject.clone(),
        reason: without_placeholders(&held.to_string()),
        id: held.target.clone(),
        change: without_placeholders(&held.step),
        waits_for: without_placeholders(&held.because),
    };
    forecast.held.iter().map(waiting).collect()
}

pub fn warnings(forecast: &Forecast) -> Vec<Warning> {
    let warnings = forecast.notices.iter().map(|notice| Warning {
        subject: notice.subject.clone(),
        reason: notice.reason,
        message: without_placeholders(&notice.message),
    });
    warnings.collect()
}

impl Write {
    fn to_azure(step: usize, change: &Change, fields: &[Difference]) -> Self {
        let reasons = change.parts.iter().map(|part| Reason {
            subject: part.subject.clone(),
            reason: without_placeholders(&part.reason),
            movement: part.movement,
        });
        Self {
            step,
            action: match change.action {
                Action::Create(_) => Verb::Create,
                Action::Delete => Verb::Delete,
                Action::Update(_) | Action::EditPools(_) | Action::MigratePools(_) => Verb::Update,
            },
            kind: change.target.kind().noun(),
            name: change.target.short_name(),
            id: Some(change.target.clone()),
            reasons: reasons.collect(),
            fields: fields.to_vec(),
        }
    }

    fn to_cluster(step: usize, change: &ClusterChange, fields: &[Difference]) -> Self {
        let (kind, name) = match &change.subject {
            Subject::Service(key) => ("Service", key),
            Subject::Node(name) => ("Node", name),
        };
        let action = if change.edit == ClusterEdit::DeleteNode {
            Verb::Delete
        } else {
            Verb::Update
        };
        let reason =
            without_placeholders(&format!("{}: {}", change.edit.describe(), change.reason));
        let reason = Reason {
            subject: Some(change.subject.clone()),
            reason,
            movement: None,
        };
        Self {
            step,
            action,
            kind,
            name: name.to_string(),
            id: None,
            reasons: vec![reason],
            fields: fields.to_vec(),
        }
    }
}
