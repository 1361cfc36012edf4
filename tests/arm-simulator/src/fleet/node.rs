//! The Kubernetes Node that goes with a machine.

use serde_json::{Value, json};

use super::Machines;
use crate::{
    Cloud, Kind,
    cloud::{id::key, links::ip_configurations},
    json::{Json, merge},
};

/// One VM or scale-set instance, and the Node that its kubelet would register.
#[derive(Clone, Debug)]
pub struct FleetMachine {
    /// The computer name in lower case, which is also the Node's name.
    pub name: String,
    /// The VM's or instance's resource id.
    pub id: String,
    pub addresses: Vec<String>,
    /// Whether the Node is meant to exist from the start.
    pub registered: bool,
    pub node: Value,
}

impl FleetMachine {
    pub(super) fn describe(cloud: &Cloud, machines: &Machines, id: &str) -> Self {
        let machine = cloud.body(id).unwrap_or(&Value::Null);
        let name = key(machine.prop("osProfile")["computerName"].text());
        // A VM names its NIC, and an instance holds its own configurations.
        let nic_id = machine.prop("networkProfile")["networkInterfaces"][0]["id"].as_str();
        let configurations = match nic_id.and_then(|id| cloud.body(id)) {
            Some(nic) => ip_configurations(Kind::Nic, nic),
            None => ip_configurations(Kind::Instance, machine),
        };
        let addresses: Vec<String> = configurations
            .iter()
            .filter_map(|(member, _)| cloud.address_of(member))
            .collect();
        let os = if machines.windows { "windows" } else { "linux" };
        let mut node = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": os}},
            "spec": {},
            "status": {"conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}]},
        });
        let labels = &mut node["metadata"]["labels"];
        merge(labels, &json!(machines.labels));
        if machines.control_plane {
            labels["node-role.kubernetes.io/control-plane"] = "".into();
        }
        if machines.uninitialised {
            let taint = "node.cloudprovider.kubernetes.io/uninitialized";
            node["spec"]["taints"] =
                json!([{"key": taint, "value": "true", "effect": "NoSchedule"}]);
        } else {
            let location = &cloud.site.location;
            let zone = machine["zones"][0]
                .as_str()
                .map_or("0".into(), |zone| format!("{location}-{zone}"));
            labels["topology.kubernetes.io/region"] = location.as_str().into();
            labels["topology.kubernetes.io/zone"] = zone.into();
            labels["node.kubernetes.io/instance-type"] =
                machine.prop("hardwareProfile")["vmSize"].clone();
            let internal = addresses
                .iter()
                .map(|address| json!({"type": "InternalIP", "address": address}));
            node["status"]["addresses"] = internal
                .chain([json!({"type": "Hostname", "address": name})])
                .collect();
            if !machines.without_provider_id {
                node["spec"]["providerID"] = format!("azure://{id}").into();
            }
        }
        if let Some(patch) = &machines.node {
            merge(&mut node, patch);
        }
        Self {
            name,
            id: id.into(),
            addresses,
            registered: !machines.unregistered,
            node,
        }
    }
}
