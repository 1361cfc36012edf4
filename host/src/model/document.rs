//! A resource as ARM returned it. Planners edit this JSON, so fields unknown here pass through.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{BadResourceId, Family, InternedStr, Kind, ResourceId, Sku, lower};

/// The fields that every plan reads are parsed once. `json` is private so that they cannot come to differ from it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct Document {
    pub id: ResourceId,
    json: Value,
    provisioning: Provisioning,
    sku: Sku,
    ip_address: Option<IpAddr>,
    family: Family,
    tags: Box<[(InternedStr, InternedStr)]>,
}

impl TryFrom<Value> for Document {
    type Error = BadResourceId;
    fn try_from(json: Value) -> Result<Self, BadResourceId> {
        Ok(Self::new(json["id"].text().parse()?, json))
    }
}

impl From<Document> for Value {
    fn from(document: Document) -> Self {
        document.json
    }
}

impl Document {
    pub fn new(id: ResourceId, json: Value) -> Self {
        let tags = json["tags"].as_object().into_iter().flatten();
        Self {
            id,
            provisioning: Provisioning::of(&json),
            sku: match json["sku"]["name"].as_str() {
                Some(name) if !name.eq_ignore_ascii_case("Basic") => Sku::Standard,
                _ => Sku::Basic,
            },
            ip_address: json.ip_address(),
            family: Family::from_arm(json.property("publicIPAddressVersion").text()),
            tags: tags
                .filter_map(|(key, value)| Some((key.as_str().into(), value.as_str()?.into())))
                .collect(),
            json,
        }
    }

    pub fn json(&self) -> &Value {
        &self.json
    }

    pub fn edit(&mut self, edit: impl FnOnce(&mut Value)) {
        edit(&mut self.json);
        *self = Self::new(self.id.clone(), self.json.take());
    }

    pub fn etag(&self) -> Option<&str> {
        self.json["etag"].as_str()
    }

    pub fn property(&self, name: &str) -> &Value {
        self.json.property(name)
    }

    pub fn provisioning(&self) -> Provisioning {
        self.provisioning
    }

    pub fn sku(&self) -> Sku {
        self.sku
    }

    /// Of a public IP, once Azure has allocated it.
    pub fn ip_address(&self) -> Option<IpAddr> {
        self.ip_address
    }

    /// Of a public IP.
    pub fn family(&self) -> Family {
        self.family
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
        let mut tags = self.tags.iter();
        let (_, value) = tags.find(|(name, _)| name.eq_ignore_ascii_case(key))?;
        Some(value)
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_edit_shows_in_the_fields_that_are_parsed_once() {
        let id = ResourceId::new("s", "g", Kind::PublicIp, "web");
        let mut document = Document::new(id, json!({"tags": {"Team": "shop", "empty": null}}));
        assert_eq!(document.tag("team"), Some("shop"));
        assert_eq!((document.tag("empty"), document.ip_address()), (None, None));

        document.edit(|json| {
            json["tags"] = json!({"owner": "me"});
            json["properties"] = json!({"ipAddress": "192.0.2.1", "provisioningState": "Failed"});
        });
        assert_eq!(
            (document.tag("team"), document.tag("owner")),
            (None, Some("me"))
        );
        assert_eq!(document.ip_address(), Some([192, 0, 2, 1].into()));
        assert_eq!(document.provisioning(), Provisioning::Failed);
    }
}
