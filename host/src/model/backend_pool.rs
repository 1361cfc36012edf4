//! A backend pool as its load balancer lists it: its members, and their admin states.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{ArmJson, Family, InternedStr, Kind, NodeMachine, POOL_ADDRESSES, ResourceId};

const NIC_CONFIGURATION: &str = "networkInterfaceIPConfiguration";

#[derive(Clone, Debug, PartialEq)]
pub struct BackendPool {
    pub id: ResourceId,
    /// The NICs and instances that Azure lists as members.
    pub nic_members: BTreeSet<ResourceId>,
    /// The same members as the pool's list of addresses shows them. A Basic pool has no such list.
    pub nic_entries: Vec<NicEntry>,
    pub ip_members: Vec<IpAddr>,
    /// Only for the members whose admin state is set.
    pub admin_states: BTreeMap<PoolMember, AdminState>,
    /// Its `syncMode` is Automatic: Azure lists its NIC members itself, and refuses edits of the list.
    pub is_synchronised: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PoolMember {
    Address(IpAddr),
    /// A NIC or a scale-set instance.
    Nic(ResourceId),
}

/// Overrides the health probe of one member of one pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AdminState {
    Up,
    /// The member gets no new connection, and keeps its established TCP connections.
    Down,
}

/// A NIC member in a pool's `loadBalancerBackendAddresses`. A write of the pool must repeat every entry, so each is
/// kept, in a compact form since there may be thousands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NicEntry {
    name: Box<str>,
    #[serde(rename = "holder")]
    pub profile: ResourceId,
    /// What follows `profile` in the id of the IP configuration.
    configuration: InternedStr,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    admin_state: Option<AdminState>,
}

impl BackendPool {
    /// `json` is the pool without its NIC members.
    pub(super) fn new(
        id: ResourceId,
        json: &Value,
        nic_members: BTreeSet<ResourceId>,
        nic_entries: Vec<NicEntry>,
    ) -> Self {
        let is_synchronised = json.property("syncMode") == "Automatic";
        let (mut ip_members, mut admin_states) = (Vec::new(), BTreeMap::new());
        for entry in json.property(POOL_ADDRESSES).items() {
            if let Some(address) = entry.ip_address().filter(|_| !is_synchronised) {
                ip_members.push(address);
                if let Some(state) = AdminState::of(entry) {
                    admin_states.insert(PoolMember::Address(address), state);
                }
            }
        }
        for entry in &nic_entries {
            if let Some(state) = entry.admin_state {
                admin_states.insert(PoolMember::Nic(entry.profile.clone()), state);
            }
        }
        // A NIC with two IP configurations in the pool is down only if both are.
        if !admin_states.is_empty() {
            for entry in &nic_entries {
                let member = PoolMember::Nic(entry.profile.clone());
                if entry.admin_state != Some(AdminState::Down)
                    && admin_states.get(&member) == Some(&AdminState::Down)
                {
                    admin_states.remove(&member);
                }
            }
        }
        Self {
            id,
            nic_members,
            nic_entries,
            ip_members,
            admin_states,
            is_synchronised,
        }
    }

    /// How the pool would list this node.
    pub fn member_for(&self, node_machine: &NodeMachine, family: Family) -> Option<PoolMember> {
        match self.ip_members.is_empty() {
            true => node_machine
                .profile
                .map(|profile| PoolMember::Nic(profile.id.clone())),
            false => node_machine
                .node
                .internal_ip(family)
                .map(PoolMember::Address),
        }
    }

    /// A NIC that leaves loses its admin state.
    pub(super) fn remove_nic(&mut self, id: &ResourceId) {
        self.nic_members.remove(id);
        self.nic_entries.retain(|entry| entry.profile != *id);
        self.admin_states.remove(&PoolMember::Nic(id.clone()));
    }
}

impl PoolMember {
    /// From an entry of a pool's list of addresses.
    pub fn of(entry: &Value) -> Option<Self> {
        match profile_of(entry.property(NIC_CONFIGURATION)) {
            Some(profile) => Some(Self::Nic(profile)),
            None => entry.ip_address().map(Self::Address),
        }
    }
}

impl AdminState {
    fn of(entry: &Value) -> Option<Self> {
        let text = entry.property("adminState").text();
        let mut all = [("Up", Self::Up), ("Down", Self::Down)].into_iter();
        all.find_map(|(name, state)| name.eq_ignore_ascii_case(text).then_some(state))
    }
}

impl NicEntry {
    /// Takes the NIC members out of a pool's list of addresses.
    pub(super) fn take_all(addresses: &mut Vec<Value>) -> Vec<Self> {
        let is_nic = |entry: &mut Value| !entry.property(NIC_CONFIGURATION).is_null();
        let taken = addresses.extract_if(.., is_nic);
        let mut entries: Vec<Self> = taken.filter_map(|entry| Self::from_arm(&entry)).collect();
        entries.shrink_to_fit();
        addresses.shrink_to_fit();
        entries
    }

    fn from_arm(entry: &Value) -> Option<Self> {
        let configuration = entry.property(NIC_CONFIGURATION);
        let profile = profile_of(configuration)?;
        Some(Self {
            name: entry["name"].text().into(),
            configuration: configuration["id"]
                .text()
                .get(profile.as_str().len()..)?
                .into(),
            admin_state: AdminState::of(entry),
            profile,
        })
    }

    pub fn to_arm(&self) -> Value {
        let id = format!("{}{}", self.profile, self.configuration);
        let mut properties = json!({NIC_CONFIGURATION: {"id": id}});
        if let Some(state) = self.admin_state {
            properties["adminState"] = json!(state);
        }
        json!({"name": self.name, "properties": properties})
    }
}

/// The NIC or instance that an IP configuration belongs to.
pub(super) fn profile_of(ip_configuration: &Value) -> Option<ResourceId> {
    let path = ip_configuration["id"].as_str()?;
    let ancestor = |levels: usize| {
        path.rsplitn(2 * levels + 1, '/')
            .last()?
            .parse::<ResourceId>()
            .ok()
    };
    ancestor(2)
        .filter(|id| id.kind() == Kind::Instance)
        .or_else(|| ancestor(1))
}
