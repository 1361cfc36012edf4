//! A resource as ARM returned it. Planners edit this JSON, so fields unknown here pass through.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{BadResourceId, Family, InternedStr, Kind, ResourceId, Sku, lower};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct Document {
    pub id: ResourceId,
    pub json: Value,
}

impl TryFrom<Value> for Document {
    type Error = BadResourceId;
    fn try_from(json: Value) -> Result<Self, BadResourceId> {
        Ok(Self {
            id: json["id"].text().parse()?,
            json,
        })
    }
}

impl From<Document> for Value {
    fn from(document: Document) -> Self {
        document.json
    }
}

impl Document {
    pub fn etag(&self) -> Option<String> {
        self.json["etag"].as_str().map(String::from)
    }

    pub fn property(&self, name: &str) -> &Value {
        self.json.property(name)
    }

    pub fn provisioning(&self) -> Provisioning {
        Provisioning::of(&self.json)
    }

    pub fn sku(&self) -> Sku {
        match self.json["sku"]["name"].as_str() {
            Some(name) if !name.eq_ignore_ascii_case("Basic") => Sku::Standard,
            _ => Sku::Basic,
        }
    }

    /// Of a public IP, once Azure has allocated it.
    pub fn ip_address(&self) -> Option<IpAddr> {
        self.json.ip_address()
    }

    /// Of a public IP.
    pub fn family(&self) -> Family {
        Family::from_arm(self.property("publicIPAddressVersion").text())
    }

    /// Of a private link service: the load balancer that it leads to, and the frontend's name in lower case.
    pub fn linked_frontend(&self) -> Option<(ResourceId, InternedStr)> {
        let id = self
            .property("loadBalancerFrontendIpConfigurations")
            .items()
            .first()?
            .reference()?;
        Some((id.parent()?, lower(id.name())))
    }

    /// Tag keys match in any letter case.
    pub fn tag(&self, key: &str) -> Option<&str> {
        let tags = self.json["tags"].as_object()?;
        tags.iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(key))?
            .1
            .as_str()
    }

    /// A copy to edit and send back.
    pub fn writable(&self) -> Value {
        let mut json = self.json.clone();
        strip_read_only(&mut json, self.id.kind());
        json
    }
}

/// Removes the fields that Azure derives, from a resource and the sub-resources that it embeds.
pub fn strip_read_only(resource: &mut Value, kind: Kind) {
    let (resource_fields, child_fields): (&[&str], &[&str]) = match kind {
        Kind::LoadBalancer => (
            &[],
            &[
                "loadBalancingRules",
                "outboundRule",
                "outboundRules",
                "inboundNatRules",
                "inboundNatPools",
            ],
        ),
        Kind::Pool => (
            &[
                "loadBalancingRules",
                "outboundRule",
                "outboundRules",
                "inboundNatRules",
            ],
            &[],
        ),
        Kind::PublicIp => (&["ipConfiguration"], &[]),
        Kind::SecurityGroup => (
            &[
                "defaultSecurityRules",
                "subnets",
                "networkInterfaces",
                "flowLogs",
            ],
            &[],
        ),
        Kind::Nic => (&["virtualMachine", "macAddress", "primary"], &[]),
        Kind::RouteTable => (&["subnets"], &[]),
        Kind::Subnet => (
            &[
                "ipConfigurations",
                "ipConfigurationProfiles",
                "privateEndpoints",
            ],
            &[],
        ),
        Kind::PrivateLinkService => (
            &["alias", "privateEndpointConnections", "networkInterfaces"],
            &[],
        ),
        _ => (&[], &[]),
    };
    strip(resource, resource_fields);
    let lists = resource
        .get_mut("properties")
        .and_then(Value::as_object_mut)
        .into_iter()
        .flat_map(|p| p.values_mut());
    for child in lists.filter_map(Value::as_array_mut).flatten() {
        strip(child, child_fields);
    }
}

fn strip(resource: &mut Value, properties: &[&str]) {
    resource.remove("etag");
    if let Some(found) = resource.get_mut("properties") {
        for name in properties
            .iter()
            .chain(&["provisioningState", "resourceGuid"])
        {
            found.remove(name);
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Provisioning {
    #[default]
    Succeeded,
    Creating,
    Updating,
    Deleting,
    Failed,
}

impl Provisioning {
    /// A resource without a `provisioningState` counts as Succeeded, and one with an unknown state as Updating.
    pub fn of(resource: &Value) -> Self {
        let text = resource.property("provisioningState").text();
        let states = [
            ("Succeeded", Self::Succeeded),
            ("", Self::Succeeded),
            ("Creating", Self::Creating),
            ("Deleting", Self::Deleting),
            ("Failed", Self::Failed),
            ("Canceled", Self::Failed),
        ];
        let known = states
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(text));
        known.map_or(Self::Updating, |(_, state)| *state)
    }

    /// Whether an operation is still running on the resource.
    pub fn is_transient(self) -> bool {
        !matches!(self, Self::Succeeded | Self::Failed)
    }
}

/// Lenient access to ARM's JSON, in which an absent field means empty.
pub trait ArmJson {
    fn property(&self, name: &str) -> &Value;
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    /// Of a public IP, or of an entry in an IP-based pool.
    fn ip_address(&self) -> Option<IpAddr>;
    /// The id in a `{"id": ...}` reference.
    fn reference(&self) -> Option<ResourceId>;
    /// The last name of that id.
    fn referenced_name(&self) -> Option<&str>;
    fn remove(&mut self, key: &str) -> Option<Value>;
    /// The value at `key`, made if need be. Unlike indexing, this never panics on an unexpected type.
    fn entry(&mut self, key: &str) -> &mut Value;
    /// The list `properties.<name>`, made if need be.
    fn list_mut(&mut self, name: &str) -> &mut Vec<Value>;
}

impl ArmJson for Value {
    fn property(&self, name: &str) -> &Value {
        &self["properties"][name]
    }

    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn ip_address(&self) -> Option<IpAddr> {
        self.property("ipAddress").text().parse().ok()
    }

    fn reference(&self) -> Option<ResourceId> {
        self["id"].as_str()?.parse().ok()
    }

    fn referenced_name(&self) -> Option<&str> {
        self["id"].as_str()?.rsplit('/').next()
    }

    fn remove(&mut self, key: &str) -> Option<Value> {
        self.as_object_mut()?.remove(key)
    }

    fn entry(&mut self, key: &str) -> &mut Value {
        if !self.is_object() {
            *self = Value::Null;
        }
        &mut self[key]
    }

    fn list_mut(&mut self, name: &str) -> &mut Vec<Value> {
        let list = self.entry("properties").entry(name);
        if !list.is_array() {
            *list = Value::Array(Vec::new());
        }
        list.as_array_mut().expect("just made a list")
    }
}
