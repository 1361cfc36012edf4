//! What refers to what on one load balancer, as the steps that were admitted so far leave it.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    model::{Edit, InternedStr, LoadBalancer, lower},
    plan::services::observe::AddressKey,
};

/// Names are lower-case.
#[derive(Default)]
pub struct Layout {
    /// The address of each frontend, or `None` if Azure is to choose it.
    pub frontends: FxHashMap<InternedStr, Option<AddressKey>>,
    pub pools: FxHashSet<InternedStr>,
    rules: FxHashMap<InternedStr, References>,
}

pub struct References {
    pub frontends: Vec<InternedStr>,
    pub pools: Vec<InternedStr>,
    pub probe: Option<InternedStr>,
}

impl Layout {
    pub fn of(load_balancer: Option<&LoadBalancer>) -> Self {
        let Some(LoadBalancer {
            frontends,
            pools,
            rules,
            ..
        }) = load_balancer
        else {
            return Self::default();
        };
        let rules = rules.iter().map(|rule| {
            // Rules of different kinds may share a name.
            let name = if rule.owner.is_some() {
                rule.name.clone()
            } else {
                format!("{:?}/{}", rule.kind, rule.name).into()
            };
            (
                name,
                References {
                    frontends: rule.frontends.clone(),
                    pools: rule.pools.clone(),
                    probe: rule.probe.clone(),
                },
            )
        });
        Self {
            frontends: frontends
                .iter()
                .map(|frontend| (frontend.name.clone(), AddressKey::of(frontend)))
                .collect(),
            pools: pools.iter().map(|pool| lower(pool.id.name())).collect(),
            rules: rules.collect(),
        }
    }

    pub fn has_rule(&self, refers: impl Fn(&References) -> bool) -> bool {
        self.rules.values().any(refers)
    }

    pub fn apply(&mut self, edit: &Edit) {
        match edit {
            Edit::PutFrontend(frontend) => {
                self.frontends
                    .insert(lower(&frontend.name), AddressKey::wanted(&frontend.address));
            }
            Edit::RemoveFrontend(name) => {
                self.frontends.remove(name);
            }
            Edit::AddPool(pool) => {
                self.pools.insert(lower(pool.name()));
            }
            Edit::RemovePool(pool) => {
                self.pools.remove(&lower(pool.name()));
            }
            Edit::PutRule(rule) => {
                let references = References {
                    frontends: vec![lower(&rule.frontend.name)],
                    pools: vec![lower(rule.pool.name())],
                    probe: rule.probe.as_deref().map(lower),
                };
                self.rules.insert(lower(&rule.name), references);
            }
            Edit::RemoveRule(name) => {
                self.rules.remove(name);
            }
            _ => {}
        }
    }
}
