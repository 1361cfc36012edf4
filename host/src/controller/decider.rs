//! Runs the policies beside the engine, so that no plan waits for a slow one or for a chain that has yet to load.

use std::{sync::Arc, time::Duration};

use tokio::{
    runtime::{Handle, RuntimeFlavor},
    sync::watch,
    task::JoinSet,
    time::{Instant, timeout},
};

use super::Decided;
use crate::{
    model::{Decision, Movement, PoolDecision, Topology},
    plan,
    policy::{Chain, ChainEntry, DecisionInputs, Evaluation, Mode, Report},
    tasks::{joined, next_ended},
    telemetry::metrics,
};

/// How long a plan waits for policies that last time were faster than this.
const POLICY_WAIT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Decider {
    pub latest: watch::Sender<Option<Arc<Decided>>>,
    /// Something that policies can see has changed since they were last asked.
    pub must_decide: bool,
    /// How many decisions the policies have made.
    pub runs: u64,
    running: JoinSet<Decided>,
    is_waiting: bool,
}

impl Decider {
    /// The policies' decision for this topology. Runs them if their last decision is out of date. `None` while they are
    /// still running, or while there is no chain.
    pub fn current(
        &mut self,
        chain: Option<Arc<Chain>>,
        topology: &Topology,
    ) -> Option<Arc<Decided>> {
        let current = chain.and_then(|chain| self.ask(chain, topology));
        self.is_waiting = current.is_none();
        current
    }

    fn ask(&mut self, chain: Arc<Chain>, topology: &Topology) -> Option<Arc<Decided>> {
        if !self.running.is_empty() {
            return None;
        }
        let last = self.latest.borrow().clone();
        let is_current = |last: &Arc<Decided>| {
            Arc::ptr_eq(&last.chain, &chain)
                && last.unread_machines == unread_machines(topology)
                && (last.decision.ask_again_at).is_none_or(|time| time > topology.snapshot.now)
        };
        if !std::mem::take(&mut self.must_decide) && last.as_ref().is_some_and(is_current) {
            return last;
        }
        // Policies run in place if all are the default, which is fast, or if the runtime has one thread, as in tests
        // that must repeat exactly.
        let runtime = Handle::current();
        let mut enforced = chain.entries().iter().filter(|entry| entry.is_enforced());
        if enforced.all(ChainEntry::is_default)
            || runtime.runtime_flavor() != RuntimeFlavor::MultiThread
        {
            return Some(self.publish(decide(chain, topology)));
        }
        let snapshot = topology.snapshot.clone();
        self.running
            .spawn_blocking(move || decide(chain, &Topology::new(&snapshot)));
        if last.is_some_and(|last| last.took > POLICY_WAIT) {
            return None;
        }
        let ended = runtime.block_on(timeout(POLICY_WAIT, self.running.join_next()));
        Some(self.publish(joined(ended.ok()??)))
    }

    /// The decision to plan with while there is no current one: the last decision, for the objects that have not
    /// changed.
    pub fn carried_over(&self, topology: &Topology) -> Decision {
        match self.latest.borrow().clone() {
            Some(last) => last
                .inputs
                .carry_over(&last.chain, &last.decision, topology),
            None => DecisionInputs::default().carry_over(
                &Chain::new(Vec::new()),
                &Decision::default(),
                topology,
            ),
        }
    }

    /// Ends when policies that no plan waited for have answered.
    pub async fn answered(&mut self) {
        let decided = next_ended(&mut self.running).await;
        self.publish(decided);
    }

    /// Whether the last plan had the policies' answer.
    pub fn is_idle(&self) -> bool {
        !self.is_waiting
    }

    fn publish(&mut self, decided: Decided) -> Arc<Decided> {
        let decided = Arc::new(decided);
        self.runs += 1;
        self.latest.send_replace(Some(decided.clone()));
        decided
    }
}

fn decide(chain: Arc<Chain>, topology: &Topology) -> Decided {
    let began = Instant::now();
    let Evaluation {
        decision, reports, ..
    } = chain.run(topology);
    for report in reports.iter().filter(|one| one.mode == Mode::Enforce) {
        count_run(report);
    }
    update_gauges(&decision, topology.node_machines.len());
    Decided {
        chain,
        decision,
        reports,
        inputs: DecisionInputs::of(&topology.snapshot.cluster),
        took: began.elapsed(),
        unread_machines: unread_machines(topology),
    }
}

/// The nodes that are to join the pool and then those that are to leave it, each by its position in the topology.
pub(super) fn movements(decided: &PoolDecision, topology: &Topology) -> Vec<(Movement, u32)> {
    let members = &decided.pool.members;
    let wanted = decided.members_after(&topology.node_machines);
    let mut movements = Vec::new();
    for node in &wanted {
        if members.binary_search(node).is_err() {
            movements.push((Movement::Joins, *node));
        }
    }
    for node in members {
        if wanted.binary_search(node).is_err() {
            movements.push((Movement::Leaves, *node));
        }
    }
    movements
}

pub(super) fn count_run(report: &Report) {
    let has_failed = report.error.is_some();
    metrics().policy_run(&report.name, report.time, report.fuel, has_failed);
}

/// Policies see which machines are unread. A read that finds nothing changes that without changing any resource, so the
/// count is compared to notice it.
fn unread_machines(topology: &Topology) -> usize {
    let node_machines = topology.node_machines.iter();
    node_machines
        .filter(|node_machine| plan::is_machine_unread(topology.snapshot, node_machine))
        .count()
}

fn update_gauges(decision: &Decision, node_count: usize) {
    let pools = decision.pools.values().map(|decided| &decided.pool);
    let sizes: Vec<_> = pools
        .map(|pool| {
            (
                pool.load_balancer.name(),
                pool.id.name(),
                pool.members.len(),
            )
        })
        .collect();
    metrics().set_pools(&sizes);
    let mut held = 0;
    for pool in decision.pools.values() {
        held += pool
            .listed
            .iter()
            .filter(|(_, verdict)| verdict.held.is_some())
            .count();
        if pool.rest.held.is_some() {
            held += node_count.saturating_sub(pool.listed.len());
        }
    }
    metrics().set_held_changes(held);
}
