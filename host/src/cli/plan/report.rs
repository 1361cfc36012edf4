//! A forecast in the words that `plan`, `explain` and `check` print. Its JSON form is a public format.

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    cli::survey::Survey,
    model::{
        Action, Change, ClusterChange, ClusterEdit, Held, Placement, PoolChoice, PoolDecision,
        ResourceId, Subject, Text, Topology,
    },
    plan::forecast::{Forecast, without_placeholders},
    policy::{self, Evaluation, Mode},
};

/// Of the JSON that the read-only commands print.
pub const VERSION: u32 = 1;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub version: u32,
    pub cluster: String,
    pub time: Timestamp,
    pub changes: Vec<Write>,
    pub waiting: Vec<Reason>,
    pub pools: Vec<PoolSummary>,
    pub policies: Vec<PolicySummary>,
    pub warnings: Vec<Warning>,
    /// Why the list of changes may not be whole.
    pub problems: Vec<String>,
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
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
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
}

#[derive(Serialize)]
pub struct Warning {
    #[serde(flatten)]
    pub subject: Subject,
    pub reason: &'static str,
    pub message: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolSummary {
    pub name: String,
    pub id: ResourceId,
    pub services: Vec<Text>,
    pub members_now: usize,
    pub members_after: usize,
    pub joins: Vec<Text>,
    pub leaves: Vec<Text>,
    pub held: Vec<Text>,
}

/// What one policy changes, against the chain before it.
#[derive(Serialize)]
pub struct PolicySummary {
    pub name: Text,
    pub digest: Option<String>,
    pub mode: Mode,
    pub error: Option<String>,
    pub pools: Vec<PolicyEffect>,
    /// The Services that it places elsewhere, refuses or closes.
    pub placements: Vec<Reason>,
    pub warnings: Vec<Reason>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyEffect {
    pub name: String,
    pub adds: Vec<Text>,
    pub removes: Vec<Text>,
    pub held: usize,
    pub held_because: Option<Text>,
}

impl Report {
    pub fn new(survey: &Survey, topology: &Topology, evaluation: &Evaluation) -> Self {
        Self {
            version: VERSION,
            cluster: survey.snapshot.settings.cluster_name.clone(),
            time: survey.snapshot.now,
            changes: writes(&survey.forecast),
            waiting: waiting(&survey.forecast),
            pools: evaluation
                .decision
                .pools
                .values()
                .map(|pool| PoolSummary::new(topology, pool))
                .collect(),
            policies: evaluation
                .reports
                .iter()
                .map(|report| PolicySummary::new(topology, report))
                .collect(),
            warnings: warnings(&survey.forecast),
            problems: problems(survey, evaluation),
        }
    }
}

pub fn problems(survey: &Survey, evaluation: &Evaluation) -> Vec<String> {
    let enforced = evaluation
        .reports
        .iter()
        .filter(|report| report.mode == Mode::Enforce);
    let failed = enforced.filter_map(|report| {
        Some(format!(
            "policy {} fails, so what it governs stays as it is: {}",
            report.name,
            report.error.as_ref()?
        ))
    });
    failed.chain(survey.gaps()).collect()
}

pub fn writes(forecast: &Forecast) -> Vec<Write> {
    let steps = forecast.steps.iter().zip(1..).flat_map(|(step, number)| {
        let mut in_azure: Vec<&Change> = step.changes.iter().collect();
        in_azure.sort_by_key(|change| (change.target.kind(), &change.target));
        let in_cluster = step
            .cluster_changes
            .iter()
            .map(move |change| Write::to_cluster(number, change));
        in_cluster.chain(
            in_azure
                .into_iter()
                .map(move |change| Write::to_azure(number, change)),
        )
    });
    steps.collect()
}

/// The steps that stay held after all those changes, each with what it waits for.
pub fn waiting(forecast: &Forecast) -> Vec<Reason> {
    let reason = |held: &Held| Reason {
        subject: held.subject.clone(),
        reason: without_placeholders(&held.to_string()),
    };
    forecast.held.iter().map(reason).collect()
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
    fn to_azure(step: usize, change: &Change) -> Self {
        let reasons = change.parts.iter().map(|part| Reason {
            subject: part.subject.clone(),
            reason: without_placeholders(&part.reason),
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
        }
    }

    fn to_cluster(step: usize, change: &ClusterChange) -> Self {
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
        };
        Self {
            step,
            action,
            kind,
            name: name.to_string(),
            id: None,
            reasons: vec![reason],
        }
    }
}

impl PoolSummary {
    fn new(topology: &Topology, decided: &PoolDecision) -> Self {
        let (now, after) = (
            &decided.pool.members,
            decided.members_after(&topology.hosts),
        );
        let name = |node: u32| topology.hosts[node as usize].node.name().clone();
        let only_in = |these: &[u32], those: &[u32]| {
            these
                .iter()
                .filter(|node| those.binary_search(node).is_err())
                .copied()
                .map(name)
                .collect()
        };
        let is_held = |node: &u32| decided.verdict(*node).held.is_some();
        Self {
            name: decided.pool.id.short_name(),
            id: decided.pool.id.clone(),
            services: decided.pool.services.clone(),
            members_now: now.len(),
            members_after: after.len(),
            joins: only_in(&after, now),
            leaves: only_in(now, &after),
            held: (0..topology.hosts.len() as u32)
                .filter(is_held)
                .map(name)
                .collect(),
        }
    }
}

impl PolicySummary {
    fn new(topology: &Topology, report: &policy::Report) -> Self {
        let pools = report.effects.iter().map(|effect| PolicyEffect {
            name: effect.pool.short_name(),
            adds: effect.joins.clone(),
            removes: effect.leaves.clone(),
            held: effect.held,
            held_because: effect.held_because.clone(),
        });
        let placements = report.moves.iter().map(|(service, placement)| Reason {
            subject: Some(Subject::Service(service.clone())),
            reason: describe_placement(topology, service, placement),
        });
        let warnings = report.warnings.iter().map(|(subject, why)| Reason {
            subject: Some(subject.clone()),
            reason: why.reason.to_string(),
        });
        Self {
            name: report.name.clone(),
            digest: report.digest.clone(),
            mode: report.mode,
            error: report.error.clone(),
            pools: pools.collect(),
            placements: placements.collect(),
            warnings: warnings.collect(),
        }
    }
}

pub fn describe_placement(topology: &Topology, service: &str, placement: &Placement) -> String {
    match placement {
        Placement::Placed(target, why) => {
            let pool = match &target.pool {
                PoolChoice::Shared => "the shared pool".into(),
                PoolChoice::PerService => "a pool of its own".into(),
                PoolChoice::Named(label) => format!("the pool named {label}"),
            };
            let internal = topology
                .snapshot
                .cluster
                .services
                .get(service)
                .is_some_and(|found| found.options.internal);
            let load_balancer = topology
                .snapshot
                .settings
                .load_balancer_id(&target.load_balancer, internal);
            format!("{}, {pool}: {}", load_balancer.describe(), why.reason)
        }
        Placement::Refused(why) => format!("refused: {}", why.reason),
        Placement::Closed(why) => format!("closed: {}", why.reason),
    }
}
