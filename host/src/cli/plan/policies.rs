//! What each policy does to a plan. It names members only, so that it does not grow with nodes times pools.

use serde::Serialize;

use super::report::Reason;
use crate::{
    model::{Decision, InternedStr, Placement, PoolChoice, ResourceId, Subject, Target, Topology},
    policy::{self, Mode, PoolEffect},
};

/// What one policy changes, against the chain before it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicySummary {
    pub name: InternedStr,
    pub digest: Option<String>,
    pub mode: Mode,
    pub error: Option<String>,
    pub pools: Vec<PolicyEffect>,
    /// The Services that it places elsewhere, refuses or closes.
    pub placements: Vec<PolicyPlacement>,
    /// The Services that a guard rail or a limit of Azure keeps it from moving.
    pub held_moves: Vec<Reason>,
    /// How many Services a guard rail keeps it from closing.
    pub held_closures: usize,
    pub held_closures_because: Option<InternedStr>,
    pub warnings: Vec<Reason>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyEffect {
    pub name: String,
    pub adds: Vec<InternedStr>,
    /// The present members that it takes out.
    pub removes: Vec<InternedStr>,
    /// How many nodes that are not members would join without the policy.
    pub keeps_out: usize,
    /// The members whose admin state it sets to Down.
    pub sets_down: Vec<InternedStr>,
    pub held: usize,
    pub held_because: Option<InternedStr>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyPlacement {
    pub service: InternedStr,
    /// The other fields as one sentence.
    pub reason: String,
    pub outcome: PlacementOutcome,
    pub load_balancer: Option<String>,
    pub pool: Option<PoolChoice>,
    pub because: InternedStr,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum PlacementOutcome {
    Placed,
    Refused,
    Closed,
}

impl PolicySummary {
    pub fn new(topology: &Topology, decision: &Decision, report: &policy::Report) -> Self {
        let pools =
            (report.effects.iter()).map(|effect| PolicyEffect::new(topology, decision, effect));
        let placements = (report.moves.iter())
            .map(|(service, placement)| PolicyPlacement::new(topology, service, placement));
        let warnings = report.warnings.iter().map(|(subject, why)| Reason {
            subject: Some(subject.clone()),
            reason: why.reason.to_string(),
            movement: None,
        });
        let held_moves = report.held_moves.iter().map(|(service, why)| Reason {
            subject: Some(Subject::Service(service.clone())),
            reason: why.to_string(),
            movement: None,
        });
        let (held_closures, held_closures_because) = report.held_closures.clone().unzip();
        Self {
            name: report.name.clone(),
            digest: report.digest.clone(),
            mode: report.mode,
            error: report.error.clone(),
            pools: pools.collect(),
            placements: placements.collect(),
            held_moves: held_moves.collect(),
            held_closures: held_closures.unwrap_or_default(),
            held_closures_because,
            warnings: warnings.collect(),
        }
    }
}

impl PolicyEffect {
    fn new(topology: &Topology, decision: &Decision, effect: &PoolEffect) -> Self {
        let decided = decision.pools.get(&effect.pool);
        let members = decided.iter().flat_map(|decided| &decided.pool.members);
        let names = members.map(|node| topology.node_machines[*node as usize].node.name());
        let removes = Vec::from_iter(
            names
                .filter(|name| effect.leaves.binary_search(name).is_ok())
                .cloned(),
        );
        Self {
            name: effect.pool.short_name(),
            adds: effect.joins.clone(),
            keeps_out: effect.leaves.len() - removes.len(),
            removes,
            sets_down: effect.downs.clone(),
            held: effect.held,
            held_because: effect.held_because.clone(),
        }
    }
}

impl PolicyPlacement {
    fn new(topology: &Topology, service: &InternedStr, placement: &Placement) -> Self {
        let target = placement.target();
        Self {
            service: service.clone(),
            reason: describe_placement(topology, service, placement),
            outcome: match placement {
                Placement::Placed(..) => PlacementOutcome::Placed,
                Placement::Refused(_) => PlacementOutcome::Refused,
                Placement::Closed(_) => PlacementOutcome::Closed,
            },
            load_balancer: target
                .map(|target| load_balancer(topology, service, target).name().into()),
            pool: target.map(|target| target.pool.clone()),
            because: placement.why().reason.clone(),
        }
    }
}

fn load_balancer(topology: &Topology, service: &str, target: &Target) -> ResourceId {
    let found = topology.snapshot.cluster.services.get(service);
    let internal = found.is_some_and(|found| found.options.internal);
    (topology.snapshot.settings).load_balancer_id(&target.load_balancer, internal)
}

pub fn describe_placement(topology: &Topology, service: &str, placement: &Placement) -> String {
    match placement {
        Placement::Placed(target, why) => {
            let pool = match &target.pool {
                PoolChoice::Shared => "the shared pool".into(),
                PoolChoice::PerService => "a pool of its own".into(),
                PoolChoice::Named(label) => format!("the pool named {label}"),
            };
            let load_balancer = load_balancer(topology, service, target);
            format!("{}, {pool}: {}", load_balancer.describe(), why.reason)
        }
        Placement::Refused(why) => format!("refused: {}", why.reason),
        Placement::Closed(why) => format!("closed: {}", why.reason),
    }
}
