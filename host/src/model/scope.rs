//! Whether a policy is enforced, and the Services and pools that it governs. Nothing else of its answer counts, and its
//! failure holds nothing else.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Pool, PoolChoice, Service, names};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Mode {
    /// What the policy decides is done.
    #[default]
    Enforce,
    /// What the policy would change is only reported.
    Monitor,
}

/// What the policy governs: none of a kind that is left out. Without a scope it governs everything.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.services) || has(self.pools)",
    "message": "give services, pools or both; {} means all of that kind",
}]))]
pub struct Scope {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    services: Option<Services>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pools: Option<Pools>,
}

/// The Services that it may place, warn of, refuse and close. One must meet every key that is given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Services {
    /// true for internal Services, false for public ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    internal: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    namespaces: Option<Vec<String>>,
}

/// The pools whose members it may choose. One must meet every key that is given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Pools {
    /// true for the pools of internal load balancers, false for those of public ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    internal: Option<bool>,
    /// `NAME` means the public and the internal load balancer, `NAME-internal` the internal one alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    load_balancers: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    kinds: Option<Vec<Kind>>,
    /// The pool's name in Azure, or the one that a policy gave it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    names: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    Shared,
    Named,
    PerService,
}

/// Everything.
impl Default for Scope {
    fn default() -> Self {
        Self {
            services: Some(Services::default()),
            pools: Some(Pools::default()),
        }
    }
}

impl Scope {
    pub fn is_everything(&self) -> bool {
        *self == Self::default()
    }

    pub fn has_service(&self, service: &Service) -> bool {
        let namespace = service.key.split('/').next().unwrap_or_default();
        self.services.as_ref().is_some_and(|wanted| {
            wanted
                .internal
                .is_none_or(|internal| internal == service.options.internal)
                && lists_any(&wanted.namespaces, &[namespace])
        })
    }

    pub fn has_pool(&self, pool: &Pool) -> bool {
        let (kind, name) = match &pool.choice {
            PoolChoice::Shared => (Kind::Shared, pool.id.name()),
            PoolChoice::PerService => (Kind::PerService, pool.id.name()),
            PoolChoice::Named(given) => (Kind::Named, given.as_str()),
        };
        let load_balancer = pool.load_balancer.name();
        self.pools.as_ref().is_some_and(|wanted| {
            wanted
                .internal
                .is_none_or(|internal| internal == pool.internal)
                && lists_any(
                    &wanted.load_balancers,
                    &[load_balancer, names::base_name(load_balancer)],
                )
                && wanted
                    .kinds
                    .as_ref()
                    .is_none_or(|kinds| kinds.contains(&kind))
                && lists_any(&wanted.names, &[name, pool.id.name()])
        })
    }

    pub fn has_pools(&self) -> bool {
        self.pools.is_some()
    }
}

/// Whether the list has one of the names. A list that is left out has every name.
fn lists_any(list: &Option<Vec<String>>, names: &[&str]) -> bool {
    let is_one = |listed: &String| names.iter().any(|name| name.eq_ignore_ascii_case(listed));
    list.as_ref().is_none_or(|list| list.iter().any(is_one))
}
