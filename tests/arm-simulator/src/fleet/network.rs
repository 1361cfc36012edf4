//! Builds a fleet's virtual network, security group, public IPs and load balancers.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{FleetMachine, Part};
use crate::{Cloud, Refusal, json::Json};

/// Where the cluster lives. Its virtual network has the dual-stack node subnet (10.224.0.0/16, fd00:224::/64) and a
/// subnet named `spare` (10.225.0.0/24, fd00:225::/64). The route table is named but not created.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct AzureEnvironment {
    pub subscription: String,
    /// Holds every Network resource but the NICs, in a resource group of the same name.
    pub network_subscription: Option<String>,
    pub resource_group: String,
    pub location: String,
    pub zones: Vec<String>,
    pub virtual_network: String,
    pub subnet: String,
    pub security_group: String,
    pub route_table: String,
}

impl Default for AzureEnvironment {
    fn default() -> Self {
        Self {
            subscription: "33333333-3333-4333-8333-333333333333".into(),
            network_subscription: None,
            resource_group: "alpha-rg".into(),
            location: "westeurope".into(),
            zones: ["1", "2", "3"].map(Into::into).into(),
            virtual_network: "alpha-vnet".into(),
            subnet: "nodes".into(),
            security_group: "alpha-nsg".into(),
            route_table: "alpha-routes".into(),
        }
    }
}

impl AzureEnvironment {
    pub fn virtual_network_path(&self) -> String {
        format!("virtualNetworks/{}", self.virtual_network)
    }

    pub fn subnet_path(&self) -> String {
        format!("{}/subnets/{}", self.virtual_network_path(), self.subnet)
    }

    pub fn security_group_path(&self) -> String {
        format!("networkSecurityGroups/{}", self.security_group)
    }
}

impl Cloud {
    /// Creates the site's route table, empty, and makes the node subnet use it.
    pub fn attach_route_table(&mut self) {
        let path = format!("routeTables/{}", self.site.route_table);
        let table = self
            .put(&path, json!({}))
            .expect("an empty route table is valid");
        self.edit(&self.site.subnet_path(), |subnet| {
            *subnet.prop_mut("routeTable") = json!({"id": table["id"]});
        });
    }
}

impl Part for AzureEnvironment {
    fn build(&self, cloud: &mut Cloud) -> Result<Vec<FleetMachine>, Refusal> {
        cloud.add_group(&self.resource_group);
        let group = cloud.put(&self.security_group_path(), json!({}))?;
        let subnet = |name: &str, ranges: [&str; 2]| json!({"name": name, "properties": {"addressPrefixes": ranges, "networkSecurityGroup": {"id": group["id"]}}});
        let properties = json!({
            "addressSpace": {"addressPrefixes": ["10.224.0.0/12", "fd00::/16"]},
            "subnets": [
                subnet(&self.subnet, ["10.224.0.0/16", "fd00:224::/64"]),
                subnet("spare", ["10.225.0.0/24", "fd00:225::/64"]),
            ],
        });
        cloud.put(
            &self.virtual_network_path(),
            json!({"properties": properties}),
        )?;
        Ok(Vec::new())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub enum Sku {
    #[serde(alias = "basic")]
    Basic,
    #[default]
    #[serde(alias = "standard")]
    Standard,
}

/// A static public address that somebody other than the controller made.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PublicIp {
    pub name: String,
    pub sku: Sku,
    pub ipv6: bool,
    pub resource_group: Option<String>,
}

impl PublicIp {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }

    pub fn basic(self) -> Self {
        Self {
            sku: Sku::Basic,
            ..self
        }
    }

    pub fn ipv6(self) -> Self {
        Self { ipv6: true, ..self }
    }

    pub fn in_group(self, group: &str) -> Self {
        Self {
            resource_group: Some(group.into()),
            ..self
        }
    }

    /// Creates it and returns its address.
    pub fn create(&self, cloud: &mut Cloud) -> Result<String, Refusal> {
        let group = self
            .resource_group
            .as_ref()
            .unwrap_or(&cloud.site.resource_group);
        let id = cloud.id_in(group, &format!("publicIPAddresses/{}", self.name));
        let version = if self.ipv6 { "IPv6" } else { "IPv4" };
        let properties =
            json!({"publicIPAllocationMethod": "Static", "publicIPAddressVersion": version});
        let created = cloud.put(
            &id,
            json!({"sku": {"name": self.sku}, "properties": properties}),
        )?;
        Ok(created.prop("ipAddress").text().into())
    }
}

impl Part for PublicIp {
    fn build(&self, cloud: &mut Cloud) -> Result<Vec<FleetMachine>, Refusal> {
        self.create(cloud).map(|_| Vec::new())
    }
}

/// A load balancer with one pool and one frontend, `provisioned`. A public one has the address `<name>-ip`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct LoadBalancer {
    pub name: String,
    pub pool: String,
    pub sku: Sku,
    pub internal: bool,
    /// Gives the pool its way to the internet through an outbound rule, `egress`.
    pub outbound: bool,
}

impl LoadBalancer {
    pub fn new(name: &str, pool: &str) -> Self {
        Self {
            name: name.into(),
            pool: pool.into(),
            ..Self::default()
        }
    }

    pub fn basic(self) -> Self {
        Self {
            sku: Sku::Basic,
            ..self
        }
    }

    pub fn internal(self) -> Self {
        Self {
            internal: true,
            ..self
        }
    }

    pub fn outbound(self) -> Self {
        Self {
            outbound: true,
            ..self
        }
    }
}

impl Part for LoadBalancer {
    fn build(&self, cloud: &mut Cloud) -> Result<Vec<FleetMachine>, Refusal> {
        let id = cloud.id(&format!("loadBalancers/{}", self.name));
        let frontend = if self.internal {
            json!({"subnet": {"id": cloud.id(&cloud.site.subnet_path())}})
        } else {
            let address = PublicIp {
                sku: self.sku,
                ..PublicIp::new(&format!("{}-ip", self.name))
            };
            address.create(cloud)?;
            json!({"publicIPAddress": {"id": cloud.id(&format!("publicIPAddresses/{}", address.name))}})
        };
        let mut body = json!({"sku": {"name": self.sku}, "properties": {
            "frontendIPConfigurations": [{"name": "provisioned", "properties": frontend}],
            "backendAddressPools": [{"name": self.pool}],
        }});
        if self.outbound {
            body.prop_mut("outboundRules").push(json!({"name": "egress", "properties": {
                "protocol": "All",
                "frontendIPConfigurations": [{"id": format!("{id}/frontendIPConfigurations/provisioned")}],
                "backendAddressPool": {"id": format!("{id}/backendAddressPools/{}", self.pool)},
            }}));
        }
        cloud.put(&id, body).map(|_| Vec::new())
    }
}
