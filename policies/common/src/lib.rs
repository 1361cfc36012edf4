//! What the built-in policies share.

mod standing;

use poolkeeper_sdk::{LabelSelector, Pool, PoolKind, Service};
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
    /// The kinds of pool.
    #[serde(default, deserialize_with = "given")]
    kinds: Option<Vec<Kind>>,
    /// The pool's name in Azure, or the one that a policy gave it.
    #[serde(default, deserialize_with = "given")]
    names: Option<Vec<String>>,
    /// The pool must serve a Service in one of these namespaces.
    #[serde(default, deserialize_with = "given")]
    namespaces: Option<Vec<String>>,
    /// The pool must serve a Service whose namespace's labels match.
    #[serde(default, deserialize_with = "given")]
    namespace_labels: Option<LabelSelector>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    Shared,
    Named,
    PerService,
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
        let has_kind = |kind: &Kind| {
            matches!(
                (kind, &pool.kind),
                (Kind::Shared, PoolKind::Shared)
                    | (Kind::Named, PoolKind::Named(_))
                    | (Kind::PerService, PoolKind::PerService)
            )
        };
        let has_name = |name: &String| {
            name.eq_ignore_ascii_case(pool.name)
                || matches!(&pool.kind, PoolKind::Named(given) if given.eq_ignore_ascii_case(name))
        };
        let is_chosen = |service: &&Service| {
            let has_namespace =
                |names: &Vec<String>| names.iter().any(|name| name == service.namespace);
            let matches = |selector: &Option<LabelSelector>, labels| {
                selector
                    .as_ref()
                    .is_none_or(|selector| selector.matches(labels))
            };
            matches(&self.services, service.labels)
                && matches(&self.namespace_labels, service.namespace_labels)
                && self.namespaces.as_ref().is_none_or(has_namespace)
        };
        self.internal
            .is_none_or(|internal| internal == pool.internal)
            && self.load_balancers.as_ref().is_none_or(is_named)
            && self
                .kinds
                .as_ref()
                .is_none_or(|kinds| kinds.iter().any(has_kind))
            && self
                .names
                .as_ref()
                .is_none_or(|names| names.iter().any(has_name))
            && pool.services.iter().any(is_chosen)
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
