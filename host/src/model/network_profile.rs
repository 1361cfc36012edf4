//! The resources that record membership of a NIC-based pool: a NIC, a scale-set instance or a scale set's model. An
//! edit changes their lists of pools, and keeps every other field of the network profile as it was read.

use std::net::IpAddr;

use internment::ArcIntern;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    ArmJson, Family, InternedStr, Kind, Provisioning, ResourceId,
    compute::{is_flexible, primary},
    strip_read_only,
};

const POOLS: &str = "loadBalancerBackendAddressPools";

/// A resource whose IP configurations name pools.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredProfile", into = "StoredProfile")]
pub struct NetworkProfile {
    pub id: ResourceId,
    pub etag: Option<String>,
    pub provisioning: Provisioning,
    /// The instances of a set share one copy, which keeps a walk over thousands of them in the processor's cache.
    pub configs: ArcIntern<Vec<IpConfig>>,
    /// What a write sends, as JSON. For Compute that is the network profile alone, so that a write can never change
    /// capacity; the instances of a set then share one copy.
    body: InternedStr,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct IpConfig {
    pub family: Family,
    pub on_primary_nic: bool,
    pub primary: bool,
    pub pools: Vec<ResourceId>,
    /// Only a NIC resource shows its addresses.
    pub address: Option<IpAddr>,
    pub public_ip: Option<ResourceId>,
    /// Set for a scale-set instance too, whose profile does not name the public IP.
    pub has_public_ip: bool,
    pub subnet: Option<ResourceId>,
}

impl IpConfig {
    fn from_arm(config: &Value, on_primary_nic: bool) -> Self {
        let pools = config.property(POOLS).items();
        Self {
            family: Family::from_arm(config.property("privateIPAddressVersion").text()),
            on_primary_nic,
            primary: config.property("primary") == true,
            pools: pools.iter().filter_map(Value::reference).collect(),
            address: config.property("privateIPAddress").text().parse().ok(),
            public_ip: config.property("publicIPAddress").reference(),
            has_public_ip: !config.property("publicIPAddress").is_null()
                || !config.property("publicIPAddressConfiguration").is_null(),
            subnet: config.property("subnet").reference(),
        }
    }
}

/// A NIC, an instance or a model joins or leaves one pool.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum PoolEdit {
    Join { pool: ResourceId, family: Family },
    Leave { pool: ResourceId },
}

impl PoolEdit {
    pub fn pool(&self) -> &ResourceId {
        let (Self::Join { pool, .. } | Self::Leave { pool }) = self;
        pool
    }
}

impl NetworkProfile {
    /// From a NIC, an instance or a scale set. A flexible scale set may have no network profile.
    pub fn from_arm(id: ResourceId, mut json: Value) -> Option<Self> {
        let (etag, provisioning) = (
            json["etag"].as_str().map(String::from),
            Provisioning::of(&json),
        );
        // ARM reads a write that lacks the location or edge zone as a move, and refuses it.
        let mut body = json!({"location": json["location"]});
        if let Some(zone) = json.get("extendedLocation") {
            body["extendedLocation"] = zone.clone();
        }
        let body = match id.kind() {
            Kind::Instance => {
                let profile = json
                    .get_mut("properties")?
                    .remove("networkProfileConfiguration")?;
                body["properties"] = json!({"networkProfileConfiguration": profile});
                body
            }
            Kind::ScaleSet => {
                let mut profile = json
                    .pointer_mut("/properties/virtualMachineProfile")?
                    .remove("networkProfile")?;
                if is_flexible(&json) && profile["networkApiVersion"].is_null() {
                    *profile.entry("networkApiVersion") = "2020-11-01".into();
                }
                body["properties"] = json!({"virtualMachineProfile": {"networkProfile": profile}});
                body
            }
            _ => {
                strip_read_only(&mut json, Kind::Nic);
                json
            }
        };
        Some(
            StoredProfile {
                id,
                etag,
                provisioning,
                body,
            }
            .into(),
        )
    }

    pub fn pools(&self) -> impl Iterator<Item = &ResourceId> {
        self.configs.iter().flat_map(|config| &config.pools)
    }

    pub fn is_in(&self, pool: &ResourceId) -> bool {
        self.pools().any(|existing| existing == pool)
    }

    /// The IP configuration that joins a pool of this family, with its position in `configs`.
    pub fn config_for(&self, family: Family) -> Option<(usize, &IpConfig)> {
        let candidates = self
            .configs
            .iter()
            .enumerate()
            .filter(|(_, c)| c.on_primary_nic && c.family == family);
        candidates.min_by_key(|(_, config)| !config.primary)
    }

    pub fn body(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    /// This profile as it will be once the edits are written.
    pub fn edited(&self, edits: &[PoolEdit]) -> Self {
        let mut body = self.body();
        let nics = match body.pointer_mut(nics_pointer(self.id.kind())) {
            Some(Value::Array(nics)) => nics.as_mut_slice(),
            Some(nic) => std::slice::from_mut(nic),
            None => &mut [],
        };
        for (position, config) in nics
            .iter_mut()
            .flat_map(|nic| nic.list_mut("ipConfigurations"))
            .enumerate()
        {
            for edit in edits {
                match edit {
                    PoolEdit::Join { pool, family }
                        if self
                            .config_for(*family)
                            .is_some_and(|(at, _)| at == position) =>
                    {
                        config.list_mut(POOLS).push(json!({"id": pool}));
                    }
                    PoolEdit::Leave { pool } if self.configs[position].pools.contains(pool) => {
                        config
                            .list_mut(POOLS)
                            .retain(|existing| existing.reference().as_ref() != Some(pool));
                    }
                    _ => {}
                }
            }
        }
        StoredProfile {
            id: self.id.clone(),
            etag: self.etag.clone(),
            provisioning: self.provisioning,
            body,
        }
        .into()
    }
}

/// The JSON pointer to a profile's list of NICs. A NIC resource has no list: its whole body is the one NIC.
fn nics_pointer(kind: Kind) -> &'static str {
    match kind {
        Kind::Instance => "/properties/networkProfileConfiguration/networkInterfaceConfigurations",
        Kind::ScaleSet => {
            "/properties/virtualMachineProfile/networkProfile/networkInterfaceConfigurations"
        }
        _ => "",
    }
}

/// The form in snapshot files, from which the rest is derived.
#[derive(Serialize, Deserialize)]
struct StoredProfile {
    id: ResourceId,
    etag: Option<String>,
    provisioning: Provisioning,
    body: Value,
}

impl From<StoredProfile> for NetworkProfile {
    fn from(
        StoredProfile {
            id,
            etag,
            provisioning,
            body,
        }: StoredProfile,
    ) -> Self {
        let nics = match body.pointer(nics_pointer(id.kind())) {
            Some(Value::Array(nics)) => nics.as_slice(),
            Some(nic) => std::slice::from_ref(nic),
            None => &[],
        };
        let primary_nic = primary(nics).map(|(position, _)| position);
        let mut configs = Vec::new();
        for (position, nic) in nics.iter().enumerate() {
            for config in nic.property("ipConfigurations").items() {
                configs.push(IpConfig::from_arm(config, Some(position) == primary_nic));
            }
        }
        configs.shrink_to_fit();
        Self {
            id,
            etag,
            provisioning,
            configs: configs.into(),
            body: body.to_string().into(),
        }
    }
}

impl From<NetworkProfile> for StoredProfile {
    fn from(profile: NetworkProfile) -> Self {
        Self {
            body: profile.body(),
            id: profile.id,
            etag: profile.etag,
            provisioning: profile.provisioning,
        }
    }
}
