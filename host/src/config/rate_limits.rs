//! The limits that azure.json puts on calls to ARM. Each resource type is counted apart.

use super::document::Section;

/// The keys that set the limit for one resource type.
const OWN_LIMITS: [(&str, &str); 9] = [
    ("loadBalancers", "loadBalancerRateLimit"),
    ("publicIPAddresses", "publicIPAddressRateLimit"),
    ("networkSecurityGroups", "securityGroupRateLimit"),
    ("networkInterfaces", "interfaceRateLimit"),
    ("virtualNetworks", "subnetsRateLimit"),
    ("routeTables", "routeTableRateLimit"),
    ("privateLinkServices", "privateLinkServiceRateLimit"),
    ("virtualMachines", "virtualMachineRateLimit"),
    ("virtualMachineScaleSets", "virtualMachineScaleSetRateLimit"),
];

/// A token bucket's size and refill.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub burst: f64,
    pub per_second: f64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RateLimits(Vec<(&'static str, [Option<Rate>; 2])>);

impl RateLimits {
    pub(super) fn read(file: Section) -> Self {
        let mut limits = Vec::from(
            OWN_LIMITS.map(|(resource_type, key)| (resource_type, rates(file.section(key), file))),
        );
        limits.retain(|(_, rates)| *rates != [None; 2]);
        Self(limits)
    }

    pub fn of(&self, resource_type: &str, is_write: bool) -> Option<Rate> {
        self.0.iter().find(|(known, _)| *known == resource_type)?.1[usize::from(is_write)]
    }
}

/// The rates for reads and for writes. A type's own object inherits what it leaves out.
fn rates(own: Option<Section>, file: Section) -> [Option<Rate>; 2] {
    let sections = || own.into_iter().chain([file]);
    if sections().find_map(|section| section.flag("cloudProviderRateLimit")) != Some(true) {
        return [None; 2];
    }
    let number = |name: &str, suffix: &str| {
        [suffix, ""].iter().find_map(|suffix| {
            sections().find_map(|section| {
                section.fraction(&format!("cloudProviderRateLimit{name}{suffix}"))
            })
        })
    };
    ["", "Write"].map(|suffix| {
        Some(Rate {
            per_second: number("QPS", suffix)?,
            burst: number("Bucket", suffix).unwrap_or(5.0),
        })
    })
}
