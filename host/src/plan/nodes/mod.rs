//! Keeps each Node true to its machine, from registration to deletion.

mod addresses;
mod deletion;
#[cfg(test)]
pub(super) mod fixture;
mod initialise;
mod power;
#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::Timestamp;

pub(super) use self::addresses::{Lookup, private_addresses};
use crate::model::{Node, Plan, ProviderId, Snapshot, Topology, time::between};

pub fn plan(topology: &Topology, plan: &mut Plan) {
    let controllers = topology.snapshot.settings.controllers;
    if controllers.node_initialisation {
        for node_machine in &topology.node_machines {
            initialise::plan(topology.snapshot, node_machine, plan);
        }
    }
    if controllers.node_lifecycle {
        power::plan(topology, plan);
        for node_machine in &topology.node_machines {
            deletion::plan(topology, node_machine, plan);
        }
    }
}

pub(super) fn is_managed(node: &Node) -> bool {
    !node.is_labelled_unmanaged() && !matches!(node.spec.provider_id, ProviderId::Foreign(_))
}

fn created(node: &Node) -> Timestamp {
    node.metadata.creation_timestamp.unwrap_or(Timestamp::MIN)
}

/// When the Node was created or first seen. A read that began later is about its own machine, not an earlier one of
/// that name. Unlike the Node's arrival, this time does not move when the controller edits the Node.
pub(super) fn appeared(snapshot: &Snapshot, node: &Node) -> Timestamp {
    snapshot.cluster.arrival(&node.subject()).min(created(node))
}

/// `None` while the Node is Ready.
fn unready_since(node: &Node) -> Option<Timestamp> {
    let changed = node.condition("Ready").and_then(|ready| ready.since);
    (!node.is_ready()).then(|| changed.unwrap_or(Timestamp::MIN).max(created(node)))
}

/// How often to read something that has been awaited since `since`: a quarter of the time so far, within the bounds.
fn poll_interval(
    since: Timestamp,
    now: Timestamp,
    shortest: Duration,
    longest: Duration,
) -> Duration {
    Duration::from_secs(between(since, now).as_secs() / 4)
        .min(longest)
        .max(shortest)
}
