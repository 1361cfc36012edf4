//! Taints the Nodes of stopped machines, so that their pods and disks can move.

use std::time::Duration;

use jiff::Timestamp;

use super::{created, is_managed, poll_interval, unready_since};
use crate::model::{
    ClusterChange, ClusterEdit, Freshness, Kind, Machine, Node, Plan, Provisioning, Read, Snapshot,
    Taint, Topology, time::later,
};

pub const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";
pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
/// The value that tells our out-of-service taint from an admin's.
pub const OURS: &str = "poolkeeper";

/// How long a new Node whose kubelet says that it is not Ready is taken to be starting.
const STARTING: Duration = Duration::from_secs(60);
/// A power state older than this is no ground for a taint.
const MAX_AGE: Duration = Duration::from_secs(60);
const SLOWEST_IF_RUNNING: Duration = Duration::from_secs(60);
const SLOWEST_IF_TAINTED: Duration = Duration::from_secs(300);
/// Each plain VM takes a call of its own. When a whole zone fails, these must not use up the quota.
const DIRECT_READ_SPACING: Duration = Duration::from_millis(500);

pub fn plan(topology: &Topology, plan: &mut Plan) {
    let snapshot = topology.snapshot;
    let mut unready = Vec::new();
    for node_machine in &topology.node_machines {
        match (unready_since(node_machine.node), node_machine.machine) {
            (None, _) => remove_taints(node_machine.node, plan),
            (Some(since), Some(machine)) if is_managed(node_machine.node) => {
                unready.push((node_machine.node, machine, since))
            }
            _ => {}
        }
    }
    let direct_reads = unready
        .iter()
        .filter(|(_, machine, _)| matches!(power_read(snapshot, machine), Read::Direct(_)))
        .count();
    for (node, machine, since) in unready {
        let read = power_read(snapshot, machine);
        let answered = snapshot.azure.answered(&read);
        if answered
            .is_some_and(|answered| answered > since && later(answered, MAX_AGE) > snapshot.now)
        {
            add_taints(node, machine, plan);
        }
        let spacing = if matches!(read, Read::Direct(_)) {
            DIRECT_READ_SPACING * direct_reads as u32
        } else {
            Duration::ZERO
        };
        want_power_state(snapshot, node, since, read, spacing, plan);
    }
}

fn power_read(snapshot: &Snapshot, machine: &Machine) -> Read {
    let is_listed = machine.id.kind() == Kind::Instance
        && !snapshot.settings.list_instances_without_power_state;
    if is_listed {
        Read::Get(machine.id.clone())
    } else {
        Read::Direct(machine.id.clone())
    }
}

fn want_power_state(
    snapshot: &Snapshot,
    node: &Node,
    since: Timestamp,
    read: Read,
    spacing: Duration,
    plan: &mut Plan,
) {
    let kubelet_reports = node
        .condition("Ready")
        .is_none_or(|ready| ready.status.as_str() == "False");
    let from = if kubelet_reports {
        since.max(later(created(node), STARTING))
    } else {
        since
    };
    if from > snapshot.now {
        return plan.revisit(snapshot.now, from);
    }
    let slowest = if node.taint(OUT_OF_SERVICE).is_some() {
        SLOWEST_IF_TAINTED
    } else {
        SLOWEST_IF_RUNNING
    };
    let period = poll_interval(
        since,
        snapshot.now,
        snapshot.settings.nodes.monitor_period.max(spacing),
        slowest,
    );
    plan.wants.add(
        read,
        Freshness {
            after: since,
            every: Some(period),
        },
    );
}

fn add_taints(node: &Node, machine: &Machine, plan: &mut Plan) {
    let taint = |key: &str, value: &str, effect: &str| Taint {
        key: key.into(),
        value: value.into(),
        effect: effect.into(),
        time_added: None,
    };
    let Some(power) = machine
        .power
        .as_ref()
        .filter(|_| machine.provisioning == Provisioning::Succeeded)
    else {
        return;
    };
    if !power.is_off() && !power.is_deallocating() {
        return;
    }
    let mut taints = vec![taint(SHUTDOWN, "", "NoSchedule")];
    // Out of service detaches disks by force, which is safe only once the machine is off.
    if power.is_off() {
        taints.push(taint(OUT_OF_SERVICE, OURS, "NoExecute"));
    }
    taints.retain(|taint| node.taint(&taint.key).is_none());
    if !taints.is_empty() {
        let reason = format!("{} is {}", machine.id.describe(), power.0);
        plan.cluster_changes.push(ClusterChange::of_node(
            node,
            ClusterEdit::AddTaints(taints),
            reason,
        ));
    }
}

fn remove_taints(node: &Node, plan: &mut Plan) {
    let is_ours = |taint: &&Taint| match taint.key.as_str() {
        SHUTDOWN => is_managed(node),
        // Upstream's has no value, and comes with the shutdown taint.
        OUT_OF_SERVICE if taint.value.is_empty() => {
            is_managed(node) && node.taint(SHUTDOWN).is_some()
        }
        OUT_OF_SERVICE => taint.value.as_str() == OURS,
        _ => false,
    };
    let taints: Vec<Taint> = node.spec.taints.iter().filter(is_ours).cloned().collect();
    if !taints.is_empty() {
        plan.cluster_changes.push(ClusterChange::of_node(
            node,
            ClusterEdit::RemoveTaints(taints),
            "it is Ready again",
        ));
    }
}
