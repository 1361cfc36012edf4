//! Plans everything that Services of type LoadBalancer need.
//!
//! It asks three questions, each in one place: what may be true ([`observe`]), what should be true ([`desired`]), and
//! which step from the one to the other ([`diff`]) is safe now ([`gate`]). The admitted steps become one write for each
//! resource ([`render`]). A held step is judged again in the next plan.

mod contradiction;
mod desired;
mod diff;
mod drains;
mod gate;
mod lookups;
mod notices;
pub(super) mod observe;
mod render;
mod report;
mod state;
mod status;
mod step;

use self::{
    desired::Desired,
    drains::{DrainReporter, HeldSteps},
    gate::Gate,
    observe::World,
    report::Report,
    step::Wait,
};
pub use self::{
    desired::past_limits,
    gate::Servers,
    observe::{endpoints, first_reads, running_nodes},
};
use crate::model::{Decision, Plan, PoolType, Read, Topology};

/// Azure's state contradicts a configured name, so nothing at all may be written there.
pub struct Contradicted;

/// The configured name that Azure's state contradicts, and the fix.
pub fn contradicted_name(topology: &Topology, decision: &Decision) -> Option<String> {
    contradiction::find(&World::observe(topology), decision)
}

pub fn plan(topology: &Topology, decision: &Decision, plan: &mut Plan) -> Result<(), Contradicted> {
    let snapshot = topology.snapshot;
    let mut world = World::observe(topology);
    let has_nic_pools = decision
        .pools
        .values()
        .any(|decided| decided.pool.pool_type == PoolType::Nic);
    observe::keep_current(&world, has_nic_pools, &mut plan.wants);
    let mut report = Report { snapshot, plan };
    let leaving = world.owners.leaving.clone();
    let hold_all = |report: &mut Report, wait: Wait| {
        for service in topology.services.iter().chain(&leaving) {
            report.waits(service, "bring Azure in line with it", wait.clone());
        }
    };
    if let Some(cause) = contradiction::find(&world, decision) {
        hold_all(
            &mut report,
            Wait::Fix(format!("nothing is written to Azure: {cause}")),
        );
        return Err(Contradicted);
    }
    status::add_finalizers(topology, &mut report);
    if let Err(doubt) = world.require(Read::List(snapshot.settings.load_balancers())) {
        hold_all(&mut report, doubt.into());
        return Ok(());
    }

    let (desired, findings) = Desired::new(&world, decision);
    report.findings(findings);
    notices::of_guard_rails(topology, decision, &desired, report.plan);
    notices::of_missing_machines(&world, decision, report.plan);
    notices::of_joins(topology, &desired, report.plan);
    notices::of_unknown_services(&world, report.plan);
    let steps = diff::steps(&world, &desired);

    let mut gate = Gate::new(&mut world, &desired, &steps);
    let (mut admitted, mut held) = (Vec::new(), HeldSteps::default());
    for step in steps {
        match gate.admit(step) {
            Ok(step) => admitted.push(step),
            Err((step, wait)) => {
                held.add(snapshot, &step, &wait);
                report.held(*step, &wait);
            }
        }
    }
    let pending = snapshot
        .activity
        .pending
        .values()
        .flat_map(|parts| parts.iter());
    for part in admitted
        .iter()
        .flat_map(|admitted| &admitted.step().parts)
        .chain(pending)
    {
        if let Some(subject) = &part.subject {
            report.mark_unfinished(subject);
        }
    }
    notices::of_pools_that_stay_empty(topology, &gate, &desired, report.plan);
    state::record(&gate, &desired, report.plan);
    status::publish(&gate, &desired, &mut report);
    status::release(&gate, &leaving, &snapshot.settings.finalizer(), &mut report);
    let drains = DrainReporter {
        about_to_serve: gate.about_to_serve().clone(),
        world: &world,
        desired: &desired,
        decision,
        held,
    };
    drains.report(&mut report);

    notices::of_automatic_upgrades(&world, &admitted, plan);
    plan.changes.extend(render::changes(&world, admitted));
    Ok(())
}
