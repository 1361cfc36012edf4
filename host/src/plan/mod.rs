//! Pure planners: from a snapshot and a decision to the changes that can be made now.

pub mod forecast;
mod knowledge;
mod machines;
mod nodes;
mod pod_ranges;
mod routes;
mod services;
mod tags;

pub use self::machines::is_machine_unread;
use crate::model::{Decision, Plan, Topology, Wants};

/// What must have been read, well or badly, before a policy is asked.
pub fn first_reads(topology: &Topology) -> Wants {
    let mut wants = Wants::default();
    machines::first_reads(topology, &mut wants);
    if topology.snapshot.settings.controllers.services {
        services::first_reads(topology, &mut wants);
    }
    wants
}

/// Its wants include the first reads.
pub fn plan(topology: &Topology, decision: &Decision) -> Plan {
    let mut plan = Plan::default();
    machines::plan(topology, &mut plan);
    if topology.snapshot.settings.controllers.services {
        services::plan(topology, decision, &mut plan);
    }
    nodes::plan(topology, &mut plan);
    pod_ranges::plan(topology, &mut plan);
    routes::plan(topology, &mut plan);
    plan
}
