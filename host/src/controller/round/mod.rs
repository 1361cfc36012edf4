//! One round of the engine: runs the policies on the snapshot, makes a plan, and starts its writes and reads. A round
//! waits for none of them, and sets the time of the next round if time alone can change the plan.

mod conditions;
mod differences;
mod stop;

use std::time::Duration;

use tokio::{
    runtime::{Handle, RuntimeFlavor},
    time::Instant,
};
use tracing::debug;

use self::conditions::ServiceWrites;
pub(super) use self::{conditions::Conditions, stop::WriteStop};
use super::Engine;
use crate::{
    model::{
        Plan, Snapshot, Topology,
        time::{later, soonest},
    },
    plan,
    telemetry::metrics,
};

/// How long a plan waits for the reads that policies need. One that is slow or throttled must not hold up the rest.
const READ_WAIT: Duration = Duration::from_secs(1);
const READ_WAIT_AT_START: Duration = Duration::from_secs(20);
/// The pause after a round, as a multiple of the time that it took.
const REST_FACTOR: u32 = 2;
const LONGEST_REST: Duration = Duration::from_secs(1);

impl Engine {
    pub(super) fn round(&mut self) {
        let began = Instant::now();
        self.plan_at = None;
        self.snapshot.now = self.clock.now();
        self.executor.review(&mut self.snapshot, &self.reader);
        let Some(plan) = run_blocking(|| self.plan()) else {
            return;
        };
        self.rest_until = later(
            self.clock.now(),
            (began.elapsed() * REST_FACTOR).min(LONGEST_REST),
        );
        self.carry_out(plan);
    }

    /// `None` while the plan waits for reads that the policies need.
    fn plan(&mut self) -> Option<Plan> {
        let began = Instant::now();
        let now = self.snapshot.now;
        let topology = Topology::new(&self.snapshot);
        let first_reads = plan::first_reads(&topology);
        self.reader.request(&first_reads, &self.snapshot.azure);

        let read_wait = if self.progress.borrow().rounds == 0 {
            READ_WAIT_AT_START
        } else {
            READ_WAIT
        };
        let awaited_since = self
            .reader
            .awaited_since(&first_reads, &self.snapshot.azure);
        let put_off_since = *self.put_off_since.get_or_insert(now);
        let wait_until = awaited_since
            .map(|since| later(since.min(put_off_since), read_wait))
            .filter(|end| *end > now);
        let chain = self.chain.borrow_and_update().clone();
        if wait_until.is_some() {
            for (read, freshness) in first_reads.0 {
                self.wants.add(read, freshness);
            }
            self.plan_at = wait_until;
            return None;
        }
        self.put_off_since = None;

        let current = self.decider.current(chain, &topology);
        let decision = match &current {
            Some(decided) => &decided.decision,
            None => &self.decider.carried_over(&topology),
        };
        let mut plan = plan::plan(&topology, decision);
        self.events.planned(&topology, current.as_ref(), &plan);
        plan.revisit_at = soonest(
            now,
            plan.revisit_at.into_iter().chain(decision.ask_again_at),
        );
        metrics().plan_duration(began.elapsed());
        debug!(changes = plan.changes.len(), cluster_changes = plan.cluster_changes.len(), took = ?began.elapsed(), "planned");
        Some(plan)
    }

    fn carry_out(&mut self, mut plan: Plan) {
        let (snapshot, now) = (&self.snapshot, self.snapshot.now);
        let is_empty = plan.changes.is_empty() && plan.cluster_changes.is_empty();
        let stopped = self.stop.apply(&mut plan, snapshot);

        let changes = std::mem::take(&mut plan.changes);
        let mut started = self.executor.start(changes, snapshot, &mut self.reader);
        let mut failures = self.executor.notices(snapshot);
        let mut condition_at = None;
        if snapshot.settings.controllers.services && !self.stop.is_shadow {
            let writes = ServiceWrites {
                just_started: &started.subjects,
                failures: &failures,
            };
            condition_at = self.conditions.plan(&mut plan, writes, snapshot);
        }
        let Plan {
            cluster_changes,
            mut held,
            mut notices,
            wants,
            unfinished,
            revisit_at,
            ..
        } = plan;
        self.wants = wants;
        started
            .subjects
            .extend(self.cluster_writes.start(cluster_changes, now));
        self.events
            .follow_services(&started.subjects, &unfinished, snapshot);
        failures.extend(self.cluster_writes.notices());
        notices.extend(failures.iter().cloned());
        let overdue_at = self.held_steps.report(held.clone(), &mut notices, now);
        held.extend(stopped.withheld);
        let warn_at = self.events.warn(notices, &snapshot.cluster, now);
        metrics().set_unfinished_services(unfinished.len());
        metrics().set_shadow(self.stop.is_shadow);
        metrics().set_paused(snapshot.cluster.is_paused(), paused_services(snapshot));
        metrics().set_failing_resources(snapshot.activity.failing.len());

        self.reader.request(&self.wants, &snapshot.azure);
        let is_idle = self.reader.is_idle()
            && self.executor.is_idle()
            && self.cluster_writes.is_idle()
            && self.conditions.is_idle()
            && self.decider.is_idle();
        self.progress.send_modify(|progress| {
            progress.rounds += 1;
            progress.policy_runs = self.decider.runs;
            progress.settled = is_empty && is_idle;
            (progress.held, progress.failures) = (held, failures);
        });
        let times = [
            revisit_at,
            overdue_at,
            warn_at,
            condition_at,
            stopped.revisit_at,
            self.executor.next_retry(now),
            self.cluster_writes.next_retry(now),
        ];
        for time in times.into_iter().flatten() {
            self.plan_by(time);
        }
        if started.plan_again {
            self.plan_soon(false);
        }
    }
}

fn paused_services(snapshot: &Snapshot) -> usize {
    let services = snapshot.cluster.services.values();
    services
        .filter(|service| service.is_paused && service.is_served(&snapshot.settings))
        .count()
}

/// Runs `work`, and lets the other tasks of this thread move to another meanwhile, if the runtime has one.
pub(super) fn run_blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::current().runtime_flavor() {
        RuntimeFlavor::MultiThread => tokio::task::block_in_place(work),
        _ => work(),
    }
}
