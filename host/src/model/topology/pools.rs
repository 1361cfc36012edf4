//! The backend pools that Services use or are about to, with their names, types and members. No two Services get the
//! same name for a pool of their own.

use std::collections::BTreeMap;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::Topology;
use crate::model::{
    AdminState, Egress, Family, InternedStr, Kind, POOLS, Placement, PoolChoice, PoolType,
    ResourceId, Service, Sku, names,
};

/// A pool that a Service uses or is about to.
#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub id: ResourceId,
    pub load_balancer: ResourceId,
    pub choice: PoolChoice,
    pub family: Family,
    pub internal: bool,
    pub sku: Sku,
    pub pool_type: PoolType,
    pub exists: bool,
    /// A node that leaves may lose outbound access to the internet.
    pub outbound: bool,
    /// By `namespace/name`, oldest first.
    pub services: Vec<InternedStr>,
    /// Positions in `Topology::node_machines`, ascending.
    pub members: Vec<u32>,
    /// Those of them whose admin state is `Down`.
    pub down: Vec<u32>,
}

impl Topology<'_> {
    /// Which of the cluster's pools a rule of this Service refers to, if any.
    pub fn pool_choice(&self, service: &Service, pool_name: &str) -> Option<(PoolChoice, Family)> {
        let settings = &self.snapshot.settings;
        settings.pool_choice(pool_name).or_else(|| {
            let is_own = |family: &Family| {
                names::own_pools(service, *family)
                    .iter()
                    .any(|name| name.eq_ignore_ascii_case(pool_name))
            };
            [Family::IPv4, Family::IPv6]
                .into_iter()
                .find(is_own)
                .map(|family| (PoolChoice::PerService, family))
        })
    }

    /// A Service's own pool has upstream's name, unless that is too long or someone else's.
    pub fn pool_name(&self, choice: &PoolChoice, service: &Service, family: Family) -> String {
        let settings = &self.snapshot.settings;
        match choice {
            PoolChoice::Shared => return settings.shared_pool(family),
            PoolChoice::Named(label) => return settings.named_pool(label, family),
            PoolChoice::PerService => {}
        }
        let [upstream_name, unique_name] = names::own_pools(service, family);
        let may_use_upstream_name = names::fits(&upstream_name)
            && settings.pool_choice(&upstream_name).is_none()
            && !self.uses_pool(service, &unique_name)
            && self
                .own_pool_names()
                .get(&upstream_name)
                .and_then(Option::as_ref)
                == Some(&service.prefix);
        if may_use_upstream_name {
            upstream_name
        } else {
            unique_name
        }
    }

    fn uses_pool(&self, service: &Service, name: &str) -> bool {
        let rules = self
            .service_frontends(&service.prefix)
            .iter()
            .flat_map(|used| &used.rules);
        rules
            .flat_map(|rule| &rule.pools)
            .any(|pool| pool.as_str() == name)
    }

    /// Two Services can have the same upstream pool name, as `a-b/c` and `a/b-c` do. The name belongs to the Service
    /// that uses the pool now. If something else uses the pool, no Service may; otherwise the oldest Service may.
    fn own_pool_names(&self) -> &FxHashMap<String, Option<InternedStr>> {
        self.own_pool_names
            .get_or_init(|| self.assign_own_pool_names())
    }

    fn assign_own_pool_names(&self) -> FxHashMap<String, Option<InternedStr>> {
        let mut owners = FxHashMap::default();
        let mut unused = Vec::new();
        for service in &self.services {
            for family in [Family::IPv4, Family::IPv6] {
                let [name, _] = names::own_pools(service, family);
                let owner = Some(service.prefix.clone());
                if self.uses_pool(service, &name) {
                    owners.entry(name).or_insert(owner);
                } else {
                    unused.push((name, owner));
                }
            }
        }
        for load_balancer in self.snapshot.azure.load_balancers.values() {
            for pool in &load_balancer.pools {
                if !pool.nic_members.is_empty() {
                    owners.entry(pool.id.name().to_lowercase()).or_insert(None);
                }
            }
            for name in load_balancer.rules.iter().flat_map(|rule| &rule.pools) {
                owners.entry(name.to_lowercase()).or_insert(None);
            }
        }
        for (name, owner) in unused {
            owners.entry(name).or_insert(owner);
        }
        owners
    }

    /// The pools that these placements need, and those that served Services use now, sorted by id.
    pub fn pools(&self, placements: &BTreeMap<InternedStr, Placement>) -> Vec<Pool> {
        let mut pools = BTreeMap::<(String, bool, String), Pool>::new();
        for service in &self.services {
            let mut add_use =
                |base_name: &str, internal: bool, choice: &PoolChoice, family: Family| {
                    let name = self.pool_name(choice, service, family);
                    let key = (base_name.to_lowercase(), internal, name.clone());
                    let pool = pools
                        .entry(key)
                        .or_insert_with(|| self.pool(base_name, internal, &name, choice, family));
                    if pool.services.last() != Some(&service.key) {
                        pool.services.push(service.key.clone());
                    }
                };
            if let Some(Placement::Placed(target, _)) = placements.get(&service.key) {
                for family in service.families() {
                    add_use(
                        &target.load_balancer,
                        service.options.internal,
                        &target.pool,
                        *family,
                    );
                }
            }
            for service_frontend in self.service_frontends(&service.prefix) {
                let name = service_frontend.load_balancer.id().name();
                let used = service_frontend.rules.iter().flat_map(|rule| &rule.pools);
                for (choice, family) in used
                    .dedup()
                    .filter_map(|pool| self.pool_choice(service, pool))
                {
                    add_use(
                        names::base_name(name),
                        names::is_internal(name),
                        &choice,
                        family,
                    );
                }
            }
        }
        let mut pools: Vec<Pool> = pools.into_values().collect();
        pools.sort_by(|a, b| a.id.cmp(&b.id));
        self.fill_members(&mut pools);
        let egress = Egress::new(self.snapshot);
        for pool in &mut pools {
            pool.outbound = egress.may_be_lost_by_any_member(pool, &self.node_machines);
        }
        pools
    }

    fn pool(
        &self,
        base_name: &str,
        internal: bool,
        name: &str,
        choice: &PoolChoice,
        family: Family,
    ) -> Pool {
        let settings = &self.snapshot.settings;
        let load_balancer = settings.load_balancer_id(base_name, internal);
        let existing = self.snapshot.azure.load_balancers.get(&load_balancer);
        let listed = existing.and_then(|found| found.pool(name));
        // Azure allows no IP-based pool on a load balancer that has a private link service.
        let must_hold_nics = || {
            let mut links = self.snapshot.azure.documents_of(Kind::PrivateLinkService);
            listed.is_none_or(|listed| listed.ip_members.is_empty())
                && links.any(|link| {
                    link.linked_frontend()
                        .is_some_and(|(id, _)| id == load_balancer)
                })
        };
        let pool_type = match settings.pool_type {
            _ if *choice == PoolChoice::PerService => PoolType::Ip,
            PoolType::Ip
                if must_hold_nics() || listed.is_some_and(|listed| listed.is_synchronised) =>
            {
                PoolType::Nic
            }
            configured => configured,
        };
        Pool {
            id: load_balancer.child(POOLS, name),
            choice: choice.clone(),
            family,
            internal,
            sku: existing.map_or(settings.sku, |found| found.document.sku()),
            pool_type,
            exists: listed.is_some(),
            outbound: false,
            services: Vec::new(),
            members: Vec::new(),
            down: Vec::new(),
            load_balancer,
        }
    }

    /// Members of either type count, so that a pool that is changing its type keeps them.
    fn fill_members(&self, pools: &mut [Pool]) {
        let positions: FxHashMap<ResourceId, usize> =
            pools.iter().map(|pool| pool.id.clone()).zip(0..).collect();
        for (node_machine, node) in self.node_machines.iter().zip(0..) {
            let Some(profile) = node_machine.profile else {
                continue;
            };
            for id in profile.pools() {
                if let Some(position) = positions.get(id) {
                    pools[*position].members.push(node);
                }
            }
        }
        // A cluster with only NIC-based pools never needs this index.
        let mut by_address = None;
        for load_balancer in self.snapshot.azure.load_balancers.values() {
            for listed in &load_balancer.pools {
                if !listed.ip_members.is_empty()
                    && let Some(position) = positions.get(&listed.id)
                {
                    let by_address = by_address.get_or_insert_with(|| self.nodes_by_address());
                    for address in &listed.ip_members {
                        pools[*position].members.extend(by_address.get(address));
                    }
                }
            }
        }
        for pool in pools {
            pool.members.sort_unstable();
            pool.members.dedup();
            pool.down = self.down_members(pool);
        }
    }

    fn down_members(&self, pool: &Pool) -> Vec<u32> {
        let load_balancer = self.snapshot.azure.load_balancers.get(&pool.load_balancer);
        let listed = load_balancer.and_then(|found| found.pool(pool.id.name()));
        let Some(listed) = listed.filter(|listed| !listed.admin_states.is_empty()) else {
            return Vec::new();
        };
        let is_down = |node: &u32| {
            let member = listed.member_for(&self.node_machines[*node as usize], pool.family);
            member.and_then(|member| listed.admin_states.get(&member)) == Some(&AdminState::Down)
        };
        pool.members.iter().copied().filter(is_down).collect()
    }
}
