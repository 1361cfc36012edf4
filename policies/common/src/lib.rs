//! What the built-in policies share.

mod standing;

use poolkeeper_sdk::{LabelSelector, Pool};
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::standing::Standing;

/// Which pools a policy applies to. A pool must meet every key that is given.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pools {
    /// true for the pools of internal load balancers, false for those of public ones.
    internal: Option<bool>,
    /// Load balancer names, without `-internal`.
    load_balancers: Option<Vec<String>>,
    /// The pool must serve a Service whose labels match.
    services: Option<LabelSelector>,
}

impl Pools {
    pub fn contains(&self, pool: &Pool) -> bool {
        let is_named = |names: &Vec<String>| {
            names
                .iter()
                .any(|name| name.eq_ignore_ascii_case(pool.load_balancer))
        };
        let serves = |selector: &LabelSelector| {
            pool.services
                .iter()
                .any(|service| selector.matches(service.labels))
        };
        self.internal
            .is_none_or(|internal| internal == pool.internal)
            && self.load_balancers.as_ref().is_none_or(is_named)
            && self.services.as_ref().is_none_or(serves)
    }
}

/// FNV-1a with a final mix. It must never change: pool names and the choice of members depend on it.
pub fn stable_hash(text: &str) -> u64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    let hash = text.bytes().fold(0xcbf2_9ce4_8422_2325, step);
    (hash ^ (hash >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
