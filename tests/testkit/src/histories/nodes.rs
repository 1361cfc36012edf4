//! Applies a history's events to Nodes and their VMs, and suspends the checks that each event would upset.

use arm_simulator::{FleetMachine, Power};
use serde_json::json;

use super::{driver::Driver, history::NodeEvent};

pub const EXCLUSION_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

impl Driver {
    pub fn scale_out(&mut self, group: &str) {
        for host in self
            .outside(|cloud| cloud.scale_out(group, 1))
            .unwrap_or_default()
        {
            self.hosts.push(host.clone());
            self.checker()
                .exceptions
                .new_machines
                .insert(host.name.clone());
            self.apply_node_event(host, NodeEvent::Register);
        }
    }

    pub fn apply_node_event(&mut self, host: FleetMachine, event: NodeEvent) {
        let name = host.name.as_str();
        let node = self
            .rig
            .kubernetes(|store| store.node(name).cloned())
            .unwrap_or_default();
        let patch = |patch| self.rig.kubernetes(|store| store.patch_node(name, patch));
        let toggle = |key: &str, value: &str| {
            patch(
                json!({"metadata": {"labels": {key: node.metadata.labels.get(key).is_none().then_some(value)}}}),
            );
        };
        if matches!(
            event,
            NodeEvent::ToggleReady | NodeEvent::Deallocate | NodeEvent::Register
        ) {
            self.checker()
                .exceptions
                .unnoticed_stops
                .insert(name.into());
        }
        self.has_lost_a_drain_record |= node.records_admin_state()
            && matches!(
                event,
                NodeEvent::Register
                    | NodeEvent::Unregister
                    | NodeEvent::LoseMachine
                    | NodeEvent::ScaleIn
            );
        match event {
            NodeEvent::ToggleExclusion => toggle(EXCLUSION_LABEL, "true"),
            NodeEvent::ToggleTier => toggle("tier", "front"),
            NodeEvent::ToggleCordon => {
                patch(json!({"spec": {"unschedulable": !node.spec.unschedulable}}))
            }
            NodeEvent::ToggleReady => self
                .rig
                .kubernetes(|store| store.set_ready(name, !node.is_ready())),
            NodeEvent::Deallocate => {
                self.outside(|cloud| cloud.set_power(name, Power::Deallocated));
                self.rig.kubernetes(|store| store.set_ready(name, false));
            }
            NodeEvent::Register => {
                let mut checker = self.checker();
                let replaces_a_node = !checker.nodes.insert(name.into());
                checker.exceptions.lost_members |= replaces_a_node;
                drop(checker);
                self.rig.kubernetes(|store| {
                    store.delete_node(name);
                    store.create_node(host.node);
                });
            }
            NodeEvent::Unregister | NodeEvent::LoseMachine | NodeEvent::ScaleIn => {
                self.has_lost_a_node = true;
                self.checker().nodes.remove(name);
                self.checker().exceptions.lost_members = true;
                if !matches!(event, NodeEvent::Unregister) {
                    self.outside(|cloud| cloud.remove_machine(name));
                    self.hosts.retain(|other| other.name != name);
                }
                self.rig.kubernetes(|store| match event {
                    NodeEvent::LoseMachine => store.set_ready(name, false),
                    _ => store.delete_node(name),
                });
            }
        }
    }
}
