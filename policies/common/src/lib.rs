//! What the built-in policies share.

mod eligibility;

use poolkeeper_sdk::{LabelSelector, Labels, Membership, Pool, PoolKind, Service};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error};

pub use self::eligibility::Eligibility;

/// Which pools a policy applies to. A pool must meet every key that is given.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pools {
    /// true for the pools of internal load balancers, false for those of public ones.
    #[serde(default, deserialize_with = "not_null")]
    internal: Option<bool>,
    /// Load balancer names. `NAME` means the public and the internal one, `NAME-internal` the internal one alone.
    #[serde(default, deserialize_with = "not_null")]
    load_balancers: Option<Vec<String>>,
    /// The pool must serve a Service whose labels match.
    #[serde(default, deserialize_with = "not_null")]
    services: Option<LabelSelector>,
    /// The kinds of pool.
    #[serde(default, deserialize_with = "not_null")]
    kinds: Option<Vec<Kind>>,
    /// The pool's name in Azure, or the one that a policy gave it.
    #[serde(default, deserialize_with = "not_null")]
    names: Option<Vec<String>>,
    /// The pool must serve a Service in one of these namespaces.
    #[serde(default, deserialize_with = "not_null")]
    namespaces: Option<Vec<String>>,
    /// The pool must serve a Service whose namespace's labels match.
    #[serde(default, deserialize_with = "not_null")]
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
    fn contains(&self, pool: &Pool) -> bool {
        self.internal
            .is_none_or(|internal| internal == pool.internal)
            && any_or_absent(&self.load_balancers, |name| is_load_balancer_of(name, pool))
            && any_or_absent(&self.kinds, |kind| kind.matches(&pool.kind))
            && any_or_absent(&self.names, |name| is_name_of(name, pool))
            && pool
                .services
                .iter()
                .any(|service| self.matches_service(service))
    }

    fn matches_service(&self, service: &Service) -> bool {
        matches_or_absent(&self.services, service.labels)
            && matches_or_absent(&self.namespace_labels, service.namespace_labels)
            && any_or_absent(&self.namespaces, |name| name == service.namespace)
    }
}

impl Kind {
    fn matches(&self, kind: &PoolKind) -> bool {
        matches!(
            (self, kind),
            (Self::Shared, PoolKind::Shared)
                | (Self::Named, PoolKind::Named(_))
                | (Self::PerService, PoolKind::PerService)
        )
    }
}

/// Whether a policy with this setting `pools` applies to the pool. Without the setting it applies to all.
pub fn applies_to(pools: &Option<Pools>, pool: &Pool) -> bool {
    pools.as_ref().is_none_or(|pools| pools.contains(pool))
}

/// A selector that is not given matches everything.
pub fn matches_or_absent(selector: &Option<LabelSelector>, labels: Labels) -> bool {
    selector
        .as_ref()
        .is_none_or(|selector| selector.matches(labels))
}

fn any_or_absent<T>(list: &Option<Vec<T>>, test: impl Fn(&T) -> bool) -> bool {
    list.as_ref().is_none_or(|list| list.iter().any(test))
}

fn is_load_balancer_of(name: &str, pool: &Pool) -> bool {
    let (start, end) = name
        .split_at_checked(pool.load_balancer.len())
        .unwrap_or_default();
    start.eq_ignore_ascii_case(pool.load_balancer)
        && (end.is_empty() || (pool.internal && end.eq_ignore_ascii_case("-internal")))
}

fn is_name_of(name: &str, pool: &Pool) -> bool {
    name.eq_ignore_ascii_case(pool.name)
        || matches!(&pool.kind, PoolKind::Named(given) if given.eq_ignore_ascii_case(name))
}

/// Whether a node will be a member if the earlier policies' verdict stands.
pub fn is_proposed_member(proposed: Membership, is_member: bool) -> bool {
    proposed == Membership::Join || (proposed == Membership::Keep && is_member)
}

/// Reads a setting whose absence means "all". The key without a value is refused: a template that renders nothing for it
/// would otherwise silently widen the policy.
pub fn not_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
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
