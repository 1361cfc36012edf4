//! The limits that azure.json puts on calls to ARM. Each resource type is counted apart.

use super::document::Section;

/// Each resource type of ARM, with the key of azure.json that limits it.
const LIMIT_KEYS: [(&str, &str); 9] = [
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

const DEFAULT_BURST: f64 = 5.0;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RateLimits(Vec<TypeLimit>);

#[derive(Clone, Debug, PartialEq)]
struct TypeLimit {
    resource_type: &'static str,
    reads: Option<Rate>,
    writes: Option<Rate>,
}

impl RateLimits {
    pub(super) fn read(file: Section) -> Self {
        let mut limits = Vec::new();
        for (resource_type, key) in LIMIT_KEYS {
            // A type's own object inherits from the top of the file what it leaves out.
            let sections: Vec<Section> = file.section(key).into_iter().chain([file]).collect();
            let is_enabled = sections
                .iter()
                .find_map(|section| section.boolean("cloudProviderRateLimit"));
            let reads = rate(&sections, &[""]);
            let writes = rate(&sections, &["Write", ""]);
            if is_enabled == Some(true) && (reads.is_some() || writes.is_some()) {
                limits.push(TypeLimit {
                    resource_type,
                    reads,
                    writes,
                });
            }
        }
        Self(limits)
    }

    pub fn of(&self, resource_type: &str, is_write: bool) -> Option<Rate> {
        let limit = self
            .0
            .iter()
            .find(|limit| limit.resource_type == resource_type)?;
        if is_write { limit.writes } else { limit.reads }
    }
}

/// `suffixes` end the keys, in order of preference: writes fall back on the figures for reads.
fn rate(sections: &[Section], suffixes: &[&str]) -> Option<Rate> {
    Some(Rate {
        per_second: first_number(sections, "cloudProviderRateLimitQPS", suffixes)?,
        burst: first_number(sections, "cloudProviderRateLimitBucket", suffixes)
            .unwrap_or(DEFAULT_BURST),
    })
}

fn first_number(sections: &[Section], stem: &str, suffixes: &[&str]) -> Option<f64> {
    for suffix in suffixes {
        for section in sections {
            if let Some(number) = section.number(&format!("{stem}{suffix}")) {
                return Some(number);
            }
        }
    }
    None
}
