//! Pure planners: from a snapshot and a decision to the changes that can be made now.

mod fact;
pub mod forecast;
mod knowledge;
mod machines;
mod nodes;
mod pod_ranges;
mod routes;
mod services;
mod tags;

pub use self::{
    machines::{first_reads as machine_reads, is_machine_unread},
    services::{Servers, contradicted_name, endpoints, past_limits, running_nodes},
};
use crate::model::{Decision, Plan, Topology, WantedReads};

/// The reads that must have ended, with an answer or an error, before a policy is asked.
pub fn first_reads(topology: &Topology) -> WantedReads {
    let mut wants = WantedReads::default();
    machines::first_reads(topology, &mut wants);
    if topology.snapshot.settings.controllers.services {
        services::first_reads(topology, &mut wants);
    }
    wants
}

/// Runs every enabled planner. The plan's `wants` include [`first_reads`].
pub fn plan(topology: &Topology, decision: &Decision) -> Plan {
    let mut plan = Plan::default();
    machines::plan(topology, &mut plan);
    let services = match topology.snapshot.settings.controllers.services {
        true => services::plan(topology, decision, &mut plan),
        false => Ok(()),
    };
    nodes::plan(topology, &mut plan);
    pod_ranges::plan(topology, &mut plan);
    routes::plan(topology, &mut plan);
    if let Err(services::Contradicted) = services {
        plan.changes.clear();
    }
    plan
}
