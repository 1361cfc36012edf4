//! Which Nodes can take traffic. A Node surely runs only if its kubelet and Azure both say so, and it may run until both
//! say otherwise or its VM is known to be gone.

use super::{Bounds, MemberSet};
use crate::{
    model::{NodeMachine, ProviderId, Provisioning, Service, Snapshot, Topology},
    plan::{fact::Fact, machines::machine_of},
};

/// For a member that is no Node, which may be a VM whose kubelet is about to register.
pub(super) const MAY_RUN: Bounds<bool> = Bounds {
    sure: false,
    possible: true,
};

pub(super) fn runs(snapshot: &Snapshot, node_machine: &NodeMachine) -> Bounds<bool> {
    let is_ready = node_machine.node.is_ready();
    match machine_of(snapshot, node_machine) {
        Fact::Present(machine) => {
            let is_stopped = machine
                .power
                .as_ref()
                .is_some_and(|power| !(power.is_running() || power.is_starting()));
            let is_going = is_stopped || machine.provisioning == Provisioning::Deleting;
            // A power state can be minutes old, so it counts only when the kubelet agrees.
            Bounds {
                sure: is_ready && !is_going,
                possible: is_ready || !is_going,
            }
        }
        Fact::Absent if matches!(node_machine.node.spec.provider_id, ProviderId::Azure(_)) => {
            Bounds {
                sure: false,
                possible: false,
            }
        }
        // Such a Node, as one on premises, may never have had a machine in Azure.
        Fact::Absent => Bounds {
            sure: is_ready,
            possible: true,
        },
        Fact::Unknown(_) => MAY_RUN,
    }
}

/// The Nodes whose machines run.
pub fn running_nodes(topology: &Topology) -> Bounds<MemberSet> {
    let none = MemberSet::with_capacity(topology.node_machines.len());
    let mut running = Bounds {
        sure: none.clone(),
        possible: none,
    };
    for (position, node_machine) in topology.node_machines.iter().enumerate() {
        let runs = runs(topology.snapshot, node_machine);
        running.sure.set(position, runs.sure);
        running.possible.set(position, runs.possible);
    }
    running
}

/// For a Local Service, the only Nodes that can take its traffic, ascending. Endpoints that are not ready count only
/// while none is, since they may be about to start.
pub fn endpoints(topology: &Topology, service: &Service) -> Option<Vec<usize>> {
    service.has_local_traffic().then(|| {
        let cluster = &topology.snapshot.cluster;
        let mut names = cluster.endpoint_nodes(&service.key);
        let unready = cluster.unready_endpoint_nodes(&service.key);
        if unready.len() < names.len() {
            names.retain(|name| !unready.contains(name));
        }
        let positions = names
            .into_iter()
            .filter_map(|name| topology.node_position(name));
        positions.map(|position| position as usize).collect()
    })
}
