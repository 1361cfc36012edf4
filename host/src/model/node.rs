//! A Node in the shape of its manifest, without heartbeats, images and capacity. Two versions that differ only in those
//! are equal here, so they cause no new plan.

use std::net::IpAddr;

use compact_str::CompactString;
use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Family, InternedStr, Metadata, ResourceId, Subject};

/// The kubelet's request that a cloud controller complete its Node.
pub const UNINITIALISED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub const NETWORK_UNAVAILABLE: &str = "NetworkUnavailable";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Metadata,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    #[serde(rename = "providerID")]
    pub provider_id: ProviderId,
    pub unschedulable: bool,
    pub taints: Vec<Taint>,
    #[serde(rename = "podCIDRs")]
    pub pod_ranges: Vec<IpNet>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum ProviderId {
    #[default]
    Unset,
    Azure(ResourceId),
    /// Another provider's form, such as a virtual node's or an on-premises machine's.
    Foreign(String),
}

impl From<String> for ProviderId {
    fn from(text: String) -> Self {
        match ResourceId::from_provider_id(&text) {
            Some(id) => Self::Azure(id),
            None if text.is_empty() => Self::Unset,
            None => Self::Foreign(text),
        }
    }
}

impl From<ProviderId> for String {
    fn from(provider_id: ProviderId) -> Self {
        match provider_id {
            ProviderId::Unset => Self::new(),
            ProviderId::Azure(id) => format!("azure://{id}"),
            ProviderId::Foreign(text) => text,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Taint {
    pub key: InternedStr,
    pub value: InternedStr,
    pub effect: InternedStr,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    pub conditions: Vec<Condition>,
    pub addresses: Vec<NodeAddress>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: InternedStr,
    pub status: InternedStr,
    pub reason: InternedStr,
    /// Kept only for the controller's own conditions.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub message: InternedStr,
    #[serde(rename = "lastTransitionTime", skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeAddress {
    #[serde(rename = "type")]
    pub kind: InternedStr,
    /// Stored inline, since every plan reads the addresses of all nodes.
    pub address: CompactString,
}

impl Node {
    pub fn name(&self) -> &InternedStr {
        &self.metadata.name
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status
            .conditions
            .iter()
            .find(|condition| condition.kind.as_str() == kind)
    }

    pub fn subject(&self) -> Subject {
        Subject::Node(self.name().clone())
    }

    pub fn taint(&self, key: &str) -> Option<&Taint> {
        self.spec
            .taints
            .iter()
            .find(|taint| taint.key.as_str() == key)
    }

    /// The admin's way to say that a Node has no machine for this controller to look after.
    pub fn is_labelled_unmanaged(&self) -> bool {
        let managed = self.metadata.labels.get("kubernetes.azure.com/managed");
        managed.is_some_and(|value| value.eq_ignore_ascii_case("false"))
    }

    /// Whether its machine is looked for by computer name. k3s gives Azure machines provider IDs of its own.
    pub fn is_matched_by_name(&self) -> bool {
        match self.spec.provider_id {
            ProviderId::Azure(_) => false,
            ProviderId::Foreign(_) => !self.is_labelled_unmanaged(),
            ProviderId::Unset => true,
        }
    }

    /// From the condition, not the `not-ready` taint, which only a controller manager removes.
    pub fn is_ready(&self) -> bool {
        self.condition("Ready")
            .is_some_and(|ready| ready.status.as_str() == "True")
    }

    pub fn internal_ips(&self) -> impl Iterator<Item = IpAddr> {
        let internal = self
            .status
            .addresses
            .iter()
            .filter(|address| address.kind.as_str() == "InternalIP");
        internal.filter_map(|address| address.address.parse().ok())
    }

    /// The address by which an IP-based pool of this family lists the node.
    pub fn internal_ip(&self, family: Family) -> Option<IpAddr> {
        self.internal_ips()
            .find(|address| Family::of(*address) == family)
    }
}
