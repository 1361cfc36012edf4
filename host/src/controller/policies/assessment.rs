//! Finds what each policy changes, and what Azure has yet to do. This takes a run of the chain for each policy, so it
//! is done apart from the engine, and no plan waits for it or for a monitored policy.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::blocking;
use crate::{
    controller::{
        Handle,
        decider::{count_run, movements},
    },
    model::{
        Decision, Edit, InternedStr, Kind, Movement, Part, Placement, ResourceId, Subject,
        Topology, time::between,
    },
    plan,
    policy::{Chain, Report},
};

/// The pause after an assessment, as a multiple of the time that it took. A new chain ends the pause.
const REST_FACTOR: u32 = 4;
const SHORTEST_REST: Duration = Duration::from_millis(250);

pub(super) struct Assessment {
    pub chain: Arc<Chain>,
    /// One for each chain entry. Only those of PoolPolicies say what they change.
    pub reports: Vec<Report>,
    /// `None` if no policy was waiting to know.
    pub outstanding: Option<Vec<Outstanding>>,
}

/// Something that the chain has decided and Azure does not show yet.
pub(super) struct Outstanding {
    what: String,
    /// When its Node or Service was created.
    created: Option<Timestamp>,
    /// For a Service that has never had an address, the policy that placed it. No other waits for it.
    only_for: Option<InternedStr>,
}

impl Outstanding {
    /// What a version that came into use at `since` waits for. Newer objects do not count, so that a cluster which
    /// keeps growing cannot keep it waiting.
    pub fn summary(all: &[Self], policy: &str, since: Timestamp) -> Option<String> {
        let mut own = all.iter().filter(|one| {
            one.created.is_none_or(|created| created <= since)
                && one
                    .only_for
                    .as_ref()
                    .is_none_or(|name| name.as_str() == policy)
        });
        let first = &own.next()?.what;
        Some(format!("Not yet done, for one: {first}"))
    }
}

/// Assesses the engine's chain whenever it decides, and while `awaits_azure` whenever it plans. Ends with the engine.
pub(super) async fn run(
    engine: &Handle,
    mut awaits_azure: watch::Receiver<bool>,
    assessments: watch::Sender<Option<Assessment>>,
) {
    let (mut decided, mut progress) = (engine.decided(), engine.progress());
    loop {
        let is_awaited = *awaits_azure.borrow_and_update();
        let chain = (decided.borrow_and_update().as_ref()).map(|latest| latest.chain.clone());
        progress.mark_unchanged();
        let mut ask_again_at = None;
        let has_pool_policies = |chain: &Arc<Chain>| {
            chain
                .entries()
                .iter()
                .any(|chain_entry| chain_entry.order.is_some())
        };
        if let Some(chain) = chain.filter(has_pool_policies) {
            let Some(snapshot) = engine.snapshot().await else {
                return;
            };
            let (began, assessed) = (Instant::now(), chain.clone());
            let work = move || assess(assessed, &Topology::new(&snapshot), is_awaited);
            let Ok(assessment) = blocking(work).await else {
                return;
            };
            let reports = assessment.reports.iter();
            ask_again_at = reports.filter_map(|report| report.ask_again_at).min();
            assessments.send_replace(Some(assessment));

            let mut later = engine.decided();
            let new_chain = later.wait_for(|latest| {
                (latest.as_ref()).is_some_and(|latest| !Arc::ptr_eq(&latest.chain, &chain))
            });
            let _ = timeout(SHORTEST_REST.max(began.elapsed() * REST_FACTOR), new_chain).await;
        }
        let pause = ask_again_at.map(|time| between(Timestamp::now(), time));
        tokio::select! {
            Ok(()) = decided.changed() => {}
            Ok(()) = awaits_azure.changed() => {}
            Ok(()) = progress.changed(), if is_awaited => {}
            () = sleep(pause.unwrap_or_default()), if pause.is_some() => {}
            else => return,
        }
    }
}

fn assess(chain: Arc<Chain>, topology: &Topology, is_awaited: bool) -> Assessment {
    let run = chain.run(topology);
    let mut reports = Vec::new();
    for (at, chain_entry) in chain.entries().iter().enumerate() {
        let report = match chain_entry.order {
            Some(_) => chain.report_on(at, &run, topology),
            None => Report::default(),
        };
        // The engine counts the runs of enforced policies.
        if !chain_entry.is_enforced() {
            count_run(&report);
        }
        reports.push(report);
    }
    Assessment {
        outstanding: is_awaited.then(|| outstanding(topology, &run.decision)),
        chain,
        reports,
    }
}

/// The plan has every step, even the emptying of a pool that the decision no longer names. But the plan lacks a step
/// while a read that it needs is missing, so members and placements are also compared with the decision directly.
fn outstanding(topology: &Topology, decision: &Decision) -> Vec<Outstanding> {
    let mut work = steps(topology, decision);
    work.extend(differences(topology, decision));
    let cluster = &topology.snapshot.cluster;
    let mut all = Vec::new();
    for (subject, what) in work {
        let (mut created, mut only_for) = (None, None);
        match &subject {
            Some(Subject::Node(name)) => {
                let Some(node) = cluster.nodes.get(name) else {
                    continue;
                };
                created = node.metadata.creation_timestamp;
            }
            Some(Subject::Service(key)) => {
                let Some(placement) = decision.placements.get(key) else {
                    continue;
                };
                let service = &cluster.services[key];
                created = service.metadata.creation_timestamp;
                let is_new = service.ingress().next().is_none()
                    && topology.service_frontends(&service.prefix).is_empty();
                only_for = is_new.then(|| placement.why().policy.clone());
            }
            None => {}
        }
        let what = subject.map_or(what.clone(), |subject| format!("{subject}: {what}"));
        all.push(Outstanding {
            what,
            created,
            only_for,
        });
    }
    all
}

/// The writes to pools, rules and NSGs that are in flight, planned or held.
fn steps(topology: &Topology, decision: &Decision) -> Vec<(Option<Subject>, String)> {
    let plan = plan::plan(topology, decision);
    let concerns_traffic = |target: &ResourceId| {
        matches!(
            target.kind(),
            Kind::LoadBalancer
                | Kind::Pool
                | Kind::SecurityGroup
                | Kind::Nic
                | Kind::Instance
                | Kind::ScaleSet
        )
    };
    let changes_pools = |part: &Part| {
        let mut edits = part.edits.iter();
        edits.any(|edit| matches!(edit, Edit::Pools(_) | Edit::RemovePool(_)))
    };
    let pending = topology.snapshot.activity.pending.iter();
    let pending = pending.map(|(lock, parts)| (lock, &parts[..]));
    let planned = (plan.changes.iter()).map(|change| (&change.target, &change.parts[..]));
    let mut work = Vec::new();
    for (target, parts) in pending.chain(planned) {
        if !concerns_traffic(target) {
            continue;
        }
        for part in parts {
            if part.subject.is_some() || changes_pools(part) {
                work.push((part.subject.clone(), part.reason.clone()));
            }
        }
    }
    for held in &plan.held {
        if held.subject.is_some() && held.target.as_ref().is_some_and(concerns_traffic) {
            work.push((held.subject.clone(), held.to_string()));
        }
    }
    work
}

fn differences(topology: &Topology, decision: &Decision) -> Vec<(Option<Subject>, String)> {
    let mut work = Vec::new();
    for service in &topology.services {
        let mut places = topology.service_frontends(&service.prefix).iter();
        let is_done = match decision.placements.get(&service.key) {
            Some(Placement::Placed(target, _)) => {
                topology.current_target(service).is_some_and(|now| {
                    now.pool == target.pool
                        && now
                            .load_balancer
                            .eq_ignore_ascii_case(&target.load_balancer)
                })
            }
            Some(Placement::Closed(_)) => places.all(|at| at.rules.is_empty()),
            Some(Placement::Refused(_)) | None => true,
        };
        if !is_done {
            let what = "its rules are not yet as the policies decided";
            work.push((Some(service.subject()), what.into()));
        }
    }
    for decided in decision.pools.values().filter(|one| one.pool.exists) {
        for (movement, node) in movements(decided, topology) {
            let verb = match movement {
                Movement::Joins => "joins",
                Movement::Leaves => "leaves",
            };
            let subject = topology.node_machines[node as usize].node.subject();
            let what = format!("{verb} {}", decided.pool.id.describe());
            work.push((Some(subject), what));
        }
    }
    for node_machine in &topology.node_machines {
        if plan::is_machine_unread(topology.snapshot, node_machine) {
            let what = "its machine has not been read";
            work.push((Some(node_machine.node.subject()), what.into()));
        }
    }
    work
}
