//! Describing a cluster's Azure resources, in Rust or YAML, and building them with the Nodes that match.

mod machines;
mod network;
mod node;

use anyhow::{Result, ensure};
use serde::Deserialize;

pub use self::{
    machines::{MachineKind, Machines},
    network::{AzureEnvironment, LoadBalancer, PublicIp, Sku},
    node::FleetMachine,
};
use super::{Cloud, Refusal};

/// Something to create in Azure, as the cluster's provisioner would.
pub trait Part {
    /// Creates it, and returns the machines that this made.
    fn build(&self, cloud: &mut Cloud) -> Result<Vec<FleetMachine>, Refusal>;
}

/// What exists before any controller runs.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Fleet {
    /// The version of this format: 1.
    pub version: u32,
    pub site: AzureEnvironment,
    pub public_ips: Vec<PublicIp>,
    pub load_balancers: Vec<LoadBalancer>,
    pub machines: Vec<Machines>,
}

impl Default for Fleet {
    fn default() -> Self {
        Self {
            version: 1,
            site: AzureEnvironment::default(),
            public_ips: vec![],
            load_balancers: vec![],
            machines: vec![],
        }
    }
}

impl Fleet {
    pub fn from_yaml(text: &str) -> Result<Self> {
        let fleet: Self = serde_saphyr::from_str(text)?;
        ensure!(
            fleet.version == 1,
            "fleet version {} is unknown: write `version: 1`",
            fleet.version
        );
        Ok(fleet)
    }

    pub fn with(mut self, machines: Machines) -> Self {
        self.machines.push(machines);
        self
    }

    pub fn build(&self) -> Result<(Cloud, Vec<FleetMachine>), Refusal> {
        let mut cloud = Cloud::empty(self.site.clone());
        self.site.build(&mut cloud)?;
        let mut hosts = Vec::new();
        for address in &self.public_ips {
            address.build(&mut cloud)?;
        }
        for load_balancer in &self.load_balancers {
            load_balancer.build(&mut cloud)?;
        }
        for machines in &self.machines {
            hosts.extend(machines.build(&mut cloud)?);
        }
        Ok((cloud, hosts))
    }
}
