//! A small cluster for the tests of the node, pod-range and route planners.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::model::{
    ClusterEdit, Controllers, Kind, Node, Plan, Read, ReadStatus, Resource, ResourceId, Snapshot,
    Topology,
};

pub fn id(kind: Kind, name: &str) -> ResourceId {
    ResourceId::new("s", "Cluster", kind, name)
}

pub fn instance_id(number: u8) -> ResourceId {
    id(Kind::ScaleSet, "pool").child("virtualMachines", &number.to_string())
}

pub fn edits(plan: &Plan) -> Vec<&ClusterEdit> {
    plan.cluster_changes
        .iter()
        .map(|change| &change.edit)
        .collect()
}

pub fn warnings(plan: &Plan) -> String {
    plan.notices
        .iter()
        .map(|notice| {
            format!(
                "{}: {}: {}\n",
                notice.subject, notice.reason, notice.message
            )
        })
        .collect()
}

pub struct Fixture {
    pub snapshot: Snapshot,
    planner: fn(&Topology, &mut Plan),
}

impl Fixture {
    pub fn new(planner: fn(&Topology, &mut Plan)) -> Self {
        let mut snapshot = Snapshot {
            now: "2030-01-02T00:00:00Z".parse().unwrap(),
            ..Snapshot::default()
        };
        let settings = &mut snapshot.settings;
        (
            settings.subscription,
            settings.resource_group,
            settings.location,
        ) = ("s".into(), "cluster".into(), "westeurope".into());
        settings.controllers = Controllers {
            services: false,
            node_initialisation: true,
            node_lifecycle: true,
            pod_ranges: true,
            routes: true,
        };
        settings.nodes.cluster_ranges = vec!["10.244.0.0/16".parse().unwrap()];
        settings.route_table = Some(id(Kind::RouteTable, "routes"));
        Self { snapshot, planner }
    }

    pub fn plan(&self) -> Plan {
        let mut plan = Plan::default();
        (self.planner)(&Topology::new(&self.snapshot), &mut plan);
        plan
    }

    /// Plans, and makes the changes to Kubernetes.
    pub fn step(&mut self) -> Plan {
        let plan = self.plan();
        for change in &plan.cluster_changes {
            assert!(
                change.apply(&mut self.snapshot.cluster, self.snapshot.now),
                "{change:?} changes nothing"
            );
        }
        plan
    }

    pub fn wait(&mut self, seconds: u64) -> Timestamp {
        self.snapshot.now += Duration::from_secs(seconds);
        self.snapshot.now
    }

    /// Records that a read began a second from now and succeeded.
    pub fn answer(&mut self, read: Read) -> &mut ReadStatus {
        let reading = ReadStatus {
            answered: Some(self.wait(1)),
            ..ReadStatus::default()
        };
        self.snapshot
            .azure
            .readings
            .entry(read)
            .insert_entry(reading)
            .into_mut()
    }

    pub fn fail(&mut self, read: Read) {
        self.snapshot.azure.readings.entry(read).or_default().error =
            Some("AuthorizationFailed".into());
    }

    pub fn insert(&mut self, resource: Value) {
        self.snapshot
            .azure
            .insert(Resource::from_arm(resource).unwrap());
    }

    /// An instance whose computer name is `pool<number>`, just listed with its addresses.
    pub fn instance(&mut self, number: u8, power: &str, addresses: &[&str]) {
        let (set, instance) = (id(Kind::ScaleSet, "pool"), instance_id(number));
        if !self.snapshot.azure.scale_sets.contains_key(&set) {
            self.insert(json!({"id": set}));
        }
        self.insert(
            json!({"id": instance, "location": "westeurope", "zones": ["2"], "sku": {"name": "D2"}, "properties": {
                "osProfile": {"computerName": format!("Pool{number}")},
                "instanceView": {"statuses": [{"code": format!("PowerState/{power}")}]},
            }}),
        );
        let mut nic = nic(&instance.child("networkInterfaces", "nic"), addresses);
        nic["properties"]["virtualMachine"] = json!({"id": instance});
        Arc::make_mut(
            self.snapshot
                .azure
                .instance_addresses
                .entry(set.clone())
                .or_default(),
        )
        .add_nic(nic);
        self.answer(Read::List(instance.collection()));
        self.answer(Read::Addresses(set));
    }

    /// A Ready Node, a day old.
    pub fn node(&mut self, name: &str, machine: Option<ResourceId>) -> &mut Node {
        let node: Node = serde_json::from_value(json!({
            "metadata": {"name": name, "uid": name, "creationTimestamp": "2030-01-01T00:00:00Z"},
            "spec": {"providerID": machine.map(|id| format!("azure://{id}")).unwrap_or_default()},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        }))
        .unwrap();
        self.snapshot.cluster.nodes.insert(name.into(), node.into());
        self.edit(name)
    }

    pub fn edit(&mut self, name: &str) -> &mut Node {
        Arc::make_mut(self.snapshot.cluster.nodes.get_mut(name).unwrap())
    }

    pub fn set_ready(&mut self, name: &str, status: &str) {
        let now = self.wait(1);
        let ready = &mut self.edit(name).status.conditions[0];
        (ready.status, ready.since) = (status.into(), Some(now));
    }
}

pub fn nic(id: &ResourceId, addresses: &[&str]) -> Value {
    let configuration = |address: &&str| {
        let version = if address.contains(':') {
            "IPv6"
        } else {
            "IPv4"
        };
        json!({"properties": {"privateIPAddress": address, "privateIPAddressVersion": version}})
    };
    json!({"id": id, "properties": {"primary": true, "ipConfigurations": addresses.iter().map(configuration).collect::<Value>()}})
}
