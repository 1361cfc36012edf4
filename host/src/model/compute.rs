//! VMs, scale-set instances and scale sets, reduced to the fields that decisions need. Parsing never fails: a field
//! that ARM leaves out takes its default.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ArmJson, InternedStr, Kind, Labels, Provisioning, ResourceId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MachineKind {
    UniformScaleSet,
    FlexibleScaleSet,
    AvailabilitySet,
    Standalone,
}

/// Azure's word in lower case, such as `running`. Policies get it as it is, so one that Azure adds reaches them too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PowerState(pub InternedStr);

impl PowerState {
    pub fn is_running(&self) -> bool {
        self.0.as_str() == "running"
    }

    pub fn is_starting(&self) -> bool {
        self.0.as_str() == "starting"
    }

    pub fn is_deallocating(&self) -> bool {
        self.0.as_str() == "deallocating"
    }

    pub fn is_off(&self) -> bool {
        matches!(self.0.as_str(), "stopped" | "deallocated")
    }
}

/// A VM or a scale-set instance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Machine {
    pub id: ResourceId,
    pub kind: MachineKind,
    /// Lower-case, as a Node's name is.
    pub computer_name: InternedStr,
    /// Its scale set or availability set.
    pub vm_set: Option<ResourceId>,
    /// The resource that names the machine's pools: its primary NIC, or the instance itself.
    #[serde(rename = "holder")]
    pub profile: Option<ResourceId>,
    pub location: InternedStr,
    pub size: InternedStr,
    pub zone: Option<InternedStr>,
    pub fault_domain: Option<u64>,
    /// `linux`, `windows`, or empty if Azure does not say.
    pub os: InternedStr,
    /// An instance of a uniform scale set has its set's priority instead.
    pub spot: bool,
    /// Known only from a read with the instance view.
    pub power: Option<PowerState>,
    pub provisioning: Provisioning,
}

impl Machine {
    pub fn from_arm(id: ResourceId, json: &Value) -> Self {
        let scale_set = json.property("virtualMachineScaleSet").reference();
        let (kind, vm_set) = match (
            id.kind(),
            scale_set,
            json.property("availabilitySet").reference(),
        ) {
            (Kind::Instance, ..) => (MachineKind::UniformScaleSet, id.parent()),
            (_, Some(set), _) => (MachineKind::FlexibleScaleSet, Some(set)),
            (_, _, Some(set)) => (MachineKind::AvailabilitySet, Some(set)),
            _ => (MachineKind::Standalone, None),
        };
        let profile = match kind {
            MachineKind::UniformScaleSet => Some(id.clone()),
            _ => primary(json.property("networkProfile")["networkInterfaces"].items())
                .and_then(|(_, nic)| nic.reference()),
        };
        let view = json.property("instanceView");
        // A VM made from a specialised disk has no OS profile.
        let names = [
            &json.property("osProfile")["computerName"],
            &view["computerName"],
            &json["name"],
        ];
        let sizes = [
            &json.property("hardwareProfile")["vmSize"],
            &json["sku"]["name"],
        ];
        let power = view["statuses"]
            .items()
            .iter()
            .find_map(|status| status["code"].text().strip_prefix("PowerState/"));
        Self {
            kind,
            computer_name: names
                .iter()
                .find_map(|name| name.as_str())
                .unwrap_or(id.name())
                .to_lowercase()
                .into(),
            vm_set,
            profile,
            location: json["location"].text().into(),
            size: sizes
                .iter()
                .find_map(|size| size.as_str())
                .unwrap_or_default()
                .into(),
            zone: json["zones"][0].as_str().map(InternedStr::from),
            fault_domain: view["platformFaultDomain"]
                .as_u64()
                .or(json.property("platformFaultDomain").as_u64()),
            os: json.property("storageProfile")["osDisk"]["osType"]
                .text()
                .to_lowercase()
                .into(),
            spot: is_spot(json.property("priority")),
            power: power.map(|state| PowerState(state.to_lowercase().into())),
            provisioning: Provisioning::of(json),
            id,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ScaleSet {
    pub id: ResourceId,
    pub flexible: bool,
    /// Lower-case.
    pub computer_name_prefix: InternedStr,
    pub capacity: u64,
    pub spot: bool,
    /// Spread over zones or placement groups, which a Basic load balancer cannot serve.
    pub large_or_zonal: bool,
    /// Built from a Windows Server 2019 gallery image, which has no IPv6.
    pub windows_2019: bool,
    #[serde(default)]
    pub upgrade_mode: UpgradeMode,
    /// Only the tags that the controller reads, with keys in lower case.
    pub tags: Labels,
    pub provisioning: Provisioning,
}

/// What a scale set does to its instances when its model is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum UpgradeMode {
    #[default]
    Manual,
    /// Azure updates all instances to the model at once.
    Automatic,
    /// Azure updates them in batches, and resumes an upgrade that was halted.
    Rolling,
}

impl ScaleSet {
    pub fn from_arm(id: ResourceId, json: &Value) -> Self {
        let profile = json.property("virtualMachineProfile");
        let image = profile["storageProfile"]["imageReference"]["id"]
            .text()
            .to_lowercase();
        let mut tags = Vec::new();
        for (key, value) in json["tags"].as_object().into_iter().flatten() {
            let key = key.to_lowercase();
            if key == COORDINATION_TAG || key.starts_with(NODE_CIDR_MASK_TAG_PREFIX) {
                tags.push((key, value.text()));
            }
        }
        Self {
            flexible: is_flexible(json),
            computer_name_prefix: profile["osProfile"]["computerNamePrefix"]
                .as_str()
                .unwrap_or(id.name())
                .to_lowercase()
                .into(),
            capacity: json["sku"]["capacity"].as_u64().unwrap_or_default(),
            spot: is_spot(&profile["priority"]),
            large_or_zonal: json["zones"].items().len() > 1
                || json.property("singlePlacementGroup") == false,
            upgrade_mode: match json.property("upgradePolicy")["mode"]
                .text()
                .to_ascii_lowercase()
                .as_str()
            {
                "automatic" => UpgradeMode::Automatic,
                "rolling" => UpgradeMode::Rolling,
                _ => UpgradeMode::Manual,
            },
            windows_2019: image.contains("/galleries/") && image.contains("windows-2019"),
            tags: Labels::from_iter(tags),
            provisioning: Provisioning::of(json),
            id,
        }
    }

    /// Whether `putVMSSVMBatchSize` applies.
    pub fn is_coordinated(&self) -> bool {
        self.tags.get(COORDINATION_TAG).is_some()
    }
}

const COORDINATION_TAG: &str = "aks-managed-coordination";
const NODE_CIDR_MASK_TAG_PREFIX: &str = "kubernetesnodecidrmask";

pub(super) fn is_flexible(scale_set: &Value) -> bool {
    scale_set
        .property("orchestrationMode")
        .text()
        .eq_ignore_ascii_case("Flexible")
}

fn is_spot(priority: &Value) -> bool {
    ["Spot", "Low"]
        .iter()
        .any(|name| priority.text().eq_ignore_ascii_case(name))
}

/// The entry marked primary, else the first, with its position.
pub(super) fn primary(entries: &[Value]) -> Option<(usize, &Value)> {
    let position = entries
        .iter()
        .position(|entry| entry.property("primary") == true)
        .unwrap_or(0);
    Some((position, entries.get(position)?))
}
