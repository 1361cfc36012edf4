//! What the built-in policies share.

mod standing;

use poolkeeper_sdk::{LabelSelector, Pool};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error};

pub use self::standing::Standing;

/// Which pools a policy applies to. A pool must meet every key that is given.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pools {
    /// true for the pools of internal load balancers, false for those of public ones.
    #[serde(default, deserialize_with = "given")]
    internal: Option<bool>,
    /// Load balancer names. `NAME` means the public and the internal one, `NAME-internal` the internal one alone.
    #[serde(default, deserialize_with = "given")]
    load_balancers: Option<Vec<String>>,
    /// The pool must serve a Service whose labels match.
    #[serde(default, deserialize_with = "given")]
    services: Option<LabelSelector>,
}

impl Pools {
    pub fn contains(&self, pool: &Pool) -> bool {
        let names_it = |name: &String| {
            let (start, end) = name
                .split_at_checked(pool.load_balancer.len())
                .unwrap_or_default();
            start.eq_ignore_ascii_case(pool.load_balancer)
                && (end.is_empty() || (pool.internal && end.eq_ignore_ascii_case("-internal")))
        };
        let is_named = |names: &Vec<String>| names.iter().any(names_it);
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

/// Reads a setting that narrows, and whose absence means "all". Such a key without a value is a mistake, as when a
/// template renders nothing for it.
pub fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let missing =
        || D::Error::custom("it has no value; give it one, or remove the key to mean all");
    Option::deserialize(deserializer)?
        .ok_or_else(missing)
        .map(Some)
}

/// FNV-1a with a final mix. It must never change: pool names and the choice of members depend on it.
pub fn stable_hash(text: &str) -> u64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    let hash = text.bytes().fold(0xcbf2_9ce4_8422_2325, step);
    (hash ^ (hash >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
