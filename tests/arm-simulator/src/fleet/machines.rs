//! Groups of like machines, and scaling them.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{FleetMachine, Part};
use crate::{
    Cloud, Kind, Refusal,
    cloud::{
        guid,
        links::{POOLS, nic_configurations},
    },
    json::{Json, merge, references},
    resources::compute,
};

const SIZE: &str = "Standard_D2s_v3";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum MachineKind {
    /// Uniform. Its machines are named `<name>000000`, `<name>000001` and so on; those of other kinds `<name>-0`.
    #[default]
    ScaleSet,
    FlexibleScaleSet,
    AvailabilitySet,
    Standalone,
}

/// A scale set, an availability set or some standalone VMs, and how their Nodes look. A VM's NIC is `<vm>-nic`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Machines {
    pub name: String,
    pub kind: MachineKind,
    pub count: usize,
    pub resource_group: Option<String>,
    pub zones: Vec<String>,
    pub dual_stack: bool,
    pub windows: bool,
    pub spot: bool,
    /// The scale set applies a change of model to its instances by itself.
    pub automatic_upgrades: bool,
    /// The pools that they start in, each as `load-balancer/pool`.
    pub pools: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub control_plane: bool,
    pub without_provider_id: bool,
    /// Nodes as a kubelet registers them, before a cloud controller has seen them.
    pub uninitialised: bool,
    /// No Node is registered for them.
    pub unregistered: bool,
    /// A merge patch for each Node.
    pub node: Option<Value>,
}

impl Machines {
    fn new(kind: MachineKind, name: &str, count: usize) -> Self {
        Self {
            name: name.into(),
            kind,
            count,
            ..Self::default()
        }
    }

    pub fn scale_set(name: &str, count: usize) -> Self {
        Self::new(MachineKind::ScaleSet, name, count)
    }

    pub fn flexible(name: &str, count: usize) -> Self {
        Self::new(MachineKind::FlexibleScaleSet, name, count)
    }

    pub fn availability_set(name: &str, count: usize) -> Self {
        Self::new(MachineKind::AvailabilitySet, name, count)
    }

    pub fn standalone(name: &str, count: usize) -> Self {
        Self::new(MachineKind::Standalone, name, count)
    }

    pub fn in_group(self, group: &str) -> Self {
        Self {
            resource_group: Some(group.into()),
            ..self
        }
    }

    pub fn in_zones(self, zones: &[&str]) -> Self {
        Self {
            zones: zones.iter().map(|&zone| zone.into()).collect(),
            ..self
        }
    }

    /// `pool` is `load-balancer/pool`.
    pub fn in_pool(mut self, pool: &str) -> Self {
        self.pools.push(pool.into());
        self
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    pub fn node(mut self, patch: Value) -> Self {
        merge(self.node.get_or_insert_default(), &patch);
        self
    }

    pub fn dual_stack(self) -> Self {
        Self {
            dual_stack: true,
            ..self
        }
    }

    pub fn windows(self) -> Self {
        Self {
            windows: true,
            ..self
        }
    }

    pub fn spot(self) -> Self {
        Self { spot: true, ..self }
    }

    pub fn automatic_upgrades(self) -> Self {
        Self {
            automatic_upgrades: true,
            ..self
        }
    }

    pub fn control_plane(self) -> Self {
        Self {
            control_plane: true,
            ..self
        }
    }

    pub fn without_provider_id(self) -> Self {
        Self {
            without_provider_id: true,
            ..self
        }
    }

    pub fn uninitialised(self) -> Self {
        Self {
            uninitialised: true,
            ..self
        }
    }

    pub fn unregistered(self) -> Self {
        Self {
            unregistered: true,
            ..self
        }
    }

    fn id(&self, cloud: &Cloud, collection: &str, name: &str) -> String {
        cloud.id_in(
            self.resource_group
                .as_ref()
                .unwrap_or(&cloud.site.resource_group),
            &format!("{collection}/{name}"),
        )
    }

    fn scale_set_id(&self, cloud: &Cloud) -> String {
        self.id(cloud, "virtualMachineScaleSets", &self.name)
    }

    fn nic(&self, cloud: &Cloud) -> Value {
        let subnet = json!({"id": cloud.id(&cloud.site.subnet_path())});
        let pools = self.pools.iter().map(|pool| cloud.pool_id(pool));
        let mut configurations = vec![json!({"name": "ipconfig1", "properties": {
            "primary": true, "subnet": subnet, "loadBalancerBackendAddressPools": references(pools),
        }})];
        if self.dual_stack {
            let properties =
                json!({"primary": false, "subnet": subnet, "privateIPAddressVersion": "IPv6"});
            configurations.push(json!({"name": "ipconfig-v6", "properties": properties}));
        }
        json!({"name": self.name, "properties": {
            "primary": true, "enableIPForwarding": true, "ipConfigurations": configurations,
        }})
    }

    /// What a VM's properties and a scale set's model have in common.
    fn profile(&self) -> Value {
        let (os, section) = if self.windows {
            ("Windows", "windowsConfiguration")
        } else {
            ("Linux", "linuxConfiguration")
        };
        let mut profile = json!({
            "osProfile": {"adminUsername": "operator", section: {"provisionVMAgent": true}},
            "storageProfile": {
                "imageReference": {"publisher": "example", "offer": os, "sku": "stable", "version": "latest"},
                "osDisk": {"osType": os, "createOption": "FromImage", "diskSizeGB": 128},
            },
        });
        if self.spot {
            profile["priority"] = "Spot".into();
        }
        profile
    }

    fn create_scale_set(&self, cloud: &mut Cloud) -> Result<(), Refusal> {
        let flexible = self.kind == MachineKind::FlexibleScaleSet;
        let mut profile = self.profile();
        profile["osProfile"]["computerNamePrefix"] = self.name.as_str().into();
        profile["networkProfile"] = json!({"networkInterfaceConfigurations": [self.nic(cloud)]});
        if flexible {
            profile["networkProfile"]["networkApiVersion"] = "2020-11-01".into();
        }
        let mut body = json!({"sku": {"name": SIZE, "tier": "Standard", "capacity": 0}, "properties": {
            "orchestrationMode": if flexible { "Flexible" } else { "Uniform" },
            "singlePlacementGroup": !flexible && self.count <= 100 && self.zones.len() <= 1,
            "upgradePolicy": {"mode": if self.automatic_upgrades { "Automatic" } else { "Manual" }},
            "virtualMachineProfile": profile,
        }});
        if !self.zones.is_empty() {
            body["zones"] = self.zones.clone().into();
        }
        cloud.put(&self.scale_set_id(cloud), body).map(drop)
    }

    fn add_vm(&self, cloud: &mut Cloud) -> Result<String, Refusal> {
        let number = cloud.next_number(&self.name);
        let name = format!("{}-{number}", self.name);
        let (id, nic_id) = (
            self.id(cloud, "virtualMachines", &name),
            self.id(cloud, "networkInterfaces", &format!("{name}-nic")),
        );
        let (mut body, mut nic) = (json!({"properties": self.profile()}), self.nic(cloud));
        match self.kind {
            MachineKind::AvailabilitySet => {
                *body.prop_mut("availabilitySet") =
                    json!({"id": self.id(cloud, "availabilitySets", &self.name)});
            }
            MachineKind::FlexibleScaleSet => {
                let set = self.scale_set_id(cloud);
                let model = cloud.body(&set).ok_or_else(|| Refusal::missing(&set))?;
                nic = nic_configurations(Kind::ScaleSet, model)
                    .first()
                    .cloned()
                    .unwrap_or(nic);
                *body.prop_mut("virtualMachineScaleSet") = json!({"id": set});
            }
            MachineKind::ScaleSet | MachineKind::Standalone => {}
        }
        cloud.put(&nic_id, nic)?;
        let own = json!({
            "vmId": guid(cloud.next_serial()),
            "hardwareProfile": {"vmSize": SIZE},
            "osProfile": {"computerName": name},
            "networkProfile": {"networkInterfaces": [{"id": nic_id, "properties": {"primary": true}}]},
        });
        merge(&mut body["properties"], &own);
        if !self.zones.is_empty() {
            body["zones"] = json!([self.zones[number % self.zones.len()]]);
        }
        cloud.put(&id, body).map(|_| id)
    }
}

impl Part for Machines {
    fn build(&self, cloud: &mut Cloud) -> Result<Vec<FleetMachine>, Refusal> {
        if self.name.is_empty() || cloud.machine_groups.contains_key(&self.name) {
            let message = format!(
                "Each group of machines needs a name of its own; '{}' is not one.",
                self.name
            );
            return Err(Refusal::new(400, "InvalidResourceName", message));
        }
        match self.kind {
            MachineKind::ScaleSet | MachineKind::FlexibleScaleSet => {
                self.create_scale_set(cloud)?
            }
            MachineKind::AvailabilitySet => {
                let body = json!({"sku": {"name": "Aligned"}, "properties": {"platformFaultDomainCount": 2}});
                cloud.put(&self.id(cloud, "availabilitySets", &self.name), body)?;
            }
            MachineKind::Standalone => {}
        }
        cloud
            .machine_groups
            .insert(self.name.clone(), Arc::new(self.clone()));
        cloud.scale_out(&self.name, self.count)
    }
}

impl Cloud {
    /// Adds machines to a group. Those of a scale set are made from its model as it is now.
    pub fn scale_out(&mut self, group: &str, count: usize) -> Result<Vec<FleetMachine>, Refusal> {
        let machines = self
            .machine_groups
            .get(group)
            .cloned()
            .ok_or_else(|| Refusal::missing_child(group))?;
        let set = machines.scale_set_id(self);
        let mut hosts = Vec::new();
        for _ in 0..count {
            let id = match machines.kind {
                MachineKind::ScaleSet => compute::add_instance(self, &set)?,
                _ => machines.add_vm(self)?,
            };
            compute::add_capacity(self, &set, 1);
            hosts.push(FleetMachine::describe(self, &machines, &id));
        }
        Ok(hosts)
    }

    /// Deletes a machine and its NICs, as scaling in does. Its Node is not touched.
    pub fn remove_machine(&mut self, host: &str) {
        let id = self.machine_id(host);
        let vm = self.body(&id).cloned().unwrap_or_default();
        self.remove(&id);
        for nic in vm.prop("networkProfile")["networkInterfaces"].items() {
            self.remove(nic["id"].text());
        }
        if let Some(set) = vm.link("virtualMachineScaleSet") {
            compute::add_capacity(self, set, -1);
        }
    }

    /// Takes an instance's first IP configuration out of all its pools, as another writer might.
    pub fn clear_instance_pools(&mut self, host: &str) {
        self.edit(&self.machine_id(host), |instance| {
            let nics = &mut instance.prop_mut("networkProfileConfiguration")["networkInterfaceConfigurations"];
            *nics[0].prop_mut("ipConfigurations")[0].prop_mut(POOLS) = json!([]);
        });
    }

    /// Brings every instance of a scale set to its latest model, which resets their pools to the model's.
    pub fn upgrade_instances(&mut self, scale_set: &str) {
        let set = self
            .machine_groups
            .get(scale_set)
            .unwrap_or_else(|| panic!("no set is named {scale_set}"))
            .scale_set_id(self);
        for instance in self.instance_ids(&set) {
            compute::upgrade(self, &instance);
        }
    }
}
