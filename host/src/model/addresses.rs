//! The private and public addresses of a machine's primary NIC. A VM's come with its NIC; those of scale-set instances
//! need [`Read::Addresses`](super::Read::Addresses).

use std::net::IpAddr;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ArmJson, Family, Inventory, Kind, Machine, NetworkProfile, ResourceId};

/// The primary NIC's address of one family.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NicAddress {
    pub private: IpAddr,
    pub public_ip: Option<ResourceId>,
}

/// The answer to `Read::Addresses`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InstanceAddresses {
    instances: FxHashMap<ResourceId, Box<[NicAddress]>>,
    public_ips: FxHashMap<ResourceId, IpAddr>,
}

impl InstanceAddresses {
    /// Takes one entry of the scale set's `networkInterfaces`. An instance keeps its primary NIC, or else its first.
    pub fn add_nic(&mut self, nic: Value) {
        let Some((id, instance)) = nic
            .reference()
            .zip(nic.property("virtualMachine").reference())
        else {
            return;
        };
        let is_preferred =
            nic.property("primary") == true || !self.instances.contains_key(&instance);
        if is_preferred && let Some(profile) = NetworkProfile::from_arm(id, nic) {
            self.instances
                .insert(instance, addresses_of(&profile).into());
        }
    }

    /// Whether the set's `publicIPAddresses` must be listed too.
    pub fn has_public_ips(&self) -> bool {
        self.instances
            .values()
            .flatten()
            .any(|address| address.public_ip.is_some())
    }

    /// Takes one entry of the scale set's `publicIPAddresses`.
    pub fn add_public_ip(&mut self, public_ip: &Value) {
        self.public_ips
            .extend(public_ip.reference().zip(public_ip.ip_address()));
    }
}

fn addresses_of(nic: &NetworkProfile) -> Vec<NicAddress> {
    let mut addresses = Vec::new();
    for family in [Family::IPv4, Family::IPv6] {
        if let Some((_, config)) = nic.config_for(family)
            && let Some(private) = config.address
        {
            addresses.push(NicAddress {
                private,
                public_ip: config.public_ip.clone(),
            });
        }
    }
    addresses
}

impl Inventory {
    /// IPv4 first. Empty until they have been read.
    pub fn addresses(&self, machine: &Machine) -> Vec<NicAddress> {
        if machine.id.kind() == Kind::Instance {
            let found = self
                .addresses_in_set(machine)
                .and_then(|set| set.instances.get(&machine.id));
            return found
                .map(|addresses| addresses.to_vec())
                .unwrap_or_default();
        }
        machine
            .profile
            .as_ref()
            .and_then(|id| self.profiles.get(id))
            .map(|nic| addresses_of(nic))
            .unwrap_or_default()
    }

    /// The address of a public IP on this machine's NIC.
    pub fn public_address(&self, machine: &Machine, public_ip: &ResourceId) -> Option<IpAddr> {
        match self.documents.get(public_ip) {
            Some(document) => document.ip_address(),
            None => self
                .addresses_in_set(machine)?
                .public_ips
                .get(public_ip)
                .copied(),
        }
    }

    fn addresses_in_set(&self, machine: &Machine) -> Option<&InstanceAddresses> {
        self.instance_addresses
            .get(machine.vm_set.as_ref()?)
            .map(AsRef::as_ref)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_instance_has_the_private_and_public_address_of_its_primary_nic() {
        let set = ResourceId::new("s", "g", Kind::ScaleSet, "pool");
        let instance = set.child("virtualMachines", "3");
        let public_ip = instance
            .child("networkInterfaces", "main")
            .child("publicIPAddresses", "outside");
        let nic = |name: &str, address: &str| {
            let configuration =
                json!({"privateIPAddress": address, "publicIPAddress": {"id": public_ip}});
            json!({"id": instance.child("networkInterfaces", name), "properties": {
                "primary": name == "main",
                "virtualMachine": {"id": instance},
                "ipConfigurations": [{"properties": configuration}],
            }})
        };
        let mut found = InstanceAddresses::default();
        for (name, address) in [
            ("before", "10.0.0.1"),
            ("main", "10.0.0.2"),
            ("after", "10.0.0.3"),
        ] {
            found.add_nic(nic(name, address));
        }
        assert!(found.has_public_ips());
        found.add_public_ip(&json!({"id": public_ip, "properties": {"ipAddress": "203.0.113.2"}}));

        let azure = Inventory {
            instance_addresses: [(set, found.into())].into(),
            ..Inventory::default()
        };
        let machine = Machine::from_arm(instance, &json!({}));
        assert_eq!(azure.addresses(&machine)[0].private.to_string(), "10.0.0.2");
        assert_eq!(
            azure.public_address(&machine, &public_ip),
            "203.0.113.2".parse().ok()
        );
    }
}
