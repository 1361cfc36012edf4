//! Azure's limits on load balancers and NICs, counted before writing. What exists keeps its room, and the rest goes to
//! the oldest Services that fit.

use std::{cell::OnceCell, collections::BTreeSet};

use rustc_hash::FxHashMap;

use super::{members, needs_fix};
use crate::{
    model::{
        Decision, InternedStr, POOLS, PoolType, RULES_PER_NIC, ResourceId, RuleKind, Service, Sku,
        Topology,
    },
    plan::services::{
        observe::{MemberSet, World},
        step::Wait,
    },
};

/// Azure's limit on the rules of one frontend, times the members of their pools.
pub const PAIRS_PER_FRONTEND: usize = 10_000;

/// All that a Service wants on a load balancer, apart from the frontends that exist.
pub struct Demand<'a> {
    pub service: &'a Service,
    pub load_balancer: ResourceId,
    pub sku: Sku,
    pub frontends: usize,
    /// By pool.
    pub rules: Vec<(ResourceId, usize)>,
}

/// What a demand adds to what exists.
pub struct Growth {
    load_balancer: ResourceId,
    usage: Counts,
    rules: Vec<(ResourceId, usize)>,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    frontends: usize,
    rules: usize,
}

pub struct Limits<'w, 'a> {
    world: &'w World<'a>,
    decision: &'w Decision,
    members: &'w FxHashMap<ResourceId, MemberSet>,
    load_balancers: FxHashMap<ResourceId, Counts>,
    rules_by_pool: FxHashMap<ResourceId, usize>,
    /// Each combination of pools that some NIC is in, or is to be in.
    nics: OnceCell<BTreeSet<BTreeSet<&'w ResourceId>>>,
}

impl<'w, 'a> Limits<'w, 'a> {
    pub fn new(
        world: &'w World<'a>,
        decision: &'w Decision,
        members: &'w FxHashMap<ResourceId, MemberSet>,
    ) -> Self {
        let mut load_balancers = FxHashMap::<ResourceId, Counts>::default();
        let mut rules_by_pool = FxHashMap::<ResourceId, usize>::default();
        for (id, found) in &world.snapshot.azure.load_balancers {
            let usage = load_balancers.entry(id.clone()).or_default();
            usage.frontends = found.frontends.len();
            for rule in found.rules.iter().filter(|rule| rule.owner.is_none()) {
                usage.rules += usize::from(rule.kind != RuleKind::Outbound);
                for pool in &rule.pools {
                    *rules_by_pool.entry(found.pool_id(pool)).or_default() += 1;
                }
            }
        }
        for flow in world
            .traffic
            .flows
            .iter()
            .filter(|flow| flow.exists.planned)
        {
            load_balancers
                .entry(flow.load_balancer.clone())
                .or_default()
                .rules += 1;
            *rules_by_pool.entry(flow.pool.clone()).or_default() += 1;
        }
        Self {
            world,
            decision,
            members,
            load_balancers,
            rules_by_pool,
            nics: OnceCell::new(),
        }
    }

    /// What the demand would add, or the limit that it would pass. Nothing counts until [`Self::reserve`].
    pub fn check(&self, demand: &Demand) -> Result<Growth, Wait> {
        let own = self.world.flows_of(&demand.service.prefix);
        let own: Vec<_> = own.filter(|flow| flow.exists.planned).collect();
        let wanted: usize = demand.rules.iter().map(|(_, rules)| rules).sum();
        let here = own
            .iter()
            .filter(|flow| flow.load_balancer == demand.load_balancer)
            .count();
        let added = Counts {
            frontends: demand.frontends,
            rules: wanted.saturating_sub(here),
        };
        let used = self
            .load_balancers
            .get(&demand.load_balancer)
            .copied()
            .unwrap_or_default();
        let (most_rules, most_frontends) = if demand.sku == Sku::Basic {
            (250, 200)
        } else {
            (1500, 600)
        };
        let exceeds = |added: usize, used: usize, most: usize| added > 0 && used + added > most;
        let name = demand.load_balancer.name();
        if exceeds(added.rules, used.rules, most_rules)
            || exceeds(added.frontends, used.frontends, most_frontends)
        {
            return needs_fix(format!(
                "load balancer {name} would pass Azure's limit of {most_rules} rules or {most_frontends} frontends; \
                 spread the Services over several load balancers"
            ));
        }

        let in_pool = |pool: &ResourceId| own.iter().filter(|flow| flow.pool == *pool).count();
        let rules = demand
            .rules
            .iter()
            .map(|(pool, rules)| (pool.clone(), rules.saturating_sub(in_pool(pool))));
        let rules: Vec<_> = rules.filter(|(_, added)| *added > 0).collect();
        for (pool, wanted) in &demand.rules {
            let members = self
                .members
                .get(pool)
                .map_or(0, |members| members.count_ones(..));
            if *wanted > in_pool(pool) && wanted * members > PAIRS_PER_FRONTEND {
                return needs_fix(format!(
                    "{wanted} ports on {members} nodes would pass Azure's limit of {PAIRS_PER_FRONTEND} pairs of rule and \
                     member on one frontend; split the Service, or give it a smaller pool"
                ));
            }
        }
        let exceeds_on_nic = |pools: &BTreeSet<&ResourceId>| {
            let used: usize = pools
                .iter()
                .filter_map(|pool| self.rules_by_pool.get(*pool))
                .sum();
            let had: usize = pools.iter().map(|pool| in_pool(pool)).sum();
            let wanted = demand
                .rules
                .iter()
                .filter(|(pool, _)| pools.contains(pool))
                .map(|(_, rules)| rules);
            exceeds(
                wanted.sum::<usize>().saturating_sub(had),
                used,
                RULES_PER_NIC,
            )
        };
        if !rules.is_empty() && self.nics().iter().any(exceeds_on_nic) {
            return needs_fix(format!(
                "more than Azure's {RULES_PER_NIC} rules would reach each NIC behind load balancer {name}; spread the \
                 Services over several load balancers"
            ));
        }
        Ok(Growth {
            load_balancer: demand.load_balancer.clone(),
            usage: added,
            rules,
        })
    }

    pub fn reserve(&mut self, growth: Growth) {
        let usage = self.load_balancers.entry(growth.load_balancer).or_default();
        usage.frontends += growth.usage.frontends;
        usage.rules += growth.usage.rules;
        for (pool, rules) in growth.rules {
            *self.rules_by_pool.entry(pool).or_default() += rules;
        }
    }

    fn nics(&self) -> &BTreeSet<BTreeSet<&'w ResourceId>> {
        self.nics.get_or_init(|| {
            let node_machines = &self.world.topology.node_machines;
            let mut pools_of: Vec<Vec<&ResourceId>> = node_machines
                .iter()
                .map(|node_machine| {
                    node_machine
                        .profile
                        .iter()
                        .flat_map(|profile| profile.pools())
                        .collect()
                })
                .collect();
            for (id, _) in self
                .decision
                .pools
                .iter()
                .filter(|(_, decided)| decided.pool.pool_type == PoolType::Nic)
            {
                // A pool without members must still have room for one.
                pools_of.push(vec![id]);
                for node in self.members.get(id).into_iter().flat_map(MemberSet::ones) {
                    pools_of[node].push(id);
                }
            }
            pools_of.dedup();
            pools_of.into_iter().map(BTreeSet::from_iter).collect()
        })
    }
}

/// The placed Services that would not fit if each could be made, with the reason. For callers that make no plan.
pub fn past_limits(topology: &Topology, decision: &Decision) -> Vec<(InternedStr, String)> {
    let (world, members) = (
        World::observe(topology),
        members::wanted(topology, decision),
    );
    let mut limits = Limits::new(&world, decision, &members);
    let mut refused = Vec::new();
    for service in &topology.services {
        let Some(target) = decision
            .placements
            .get(&service.key)
            .and_then(|placement| placement.target())
        else {
            continue;
        };
        let load_balancer = world
            .settings
            .load_balancer_id(&target.load_balancer, service.options.internal);
        let sku = world.sku_of(&load_balancer);
        let families = service.families();
        let has_frontend = topology.pinned_load_balancer(service).is_some()
            || topology
                .service_frontends(&service.prefix)
                .iter()
                .any(|used| *used.load_balancer.id() == load_balancer);
        let pools = families.iter().map(|family| {
            load_balancer.child(POOLS, &topology.pool_name(&target.pool, service, *family))
        });
        let rules = pools
            .map(|pool| (pool, service.rule_count(sku) / families.len()))
            .collect();
        let frontends = if has_frontend { 0 } else { families.len() };
        match limits.check(&Demand {
            service,
            load_balancer,
            sku,
            frontends,
            rules,
        }) {
            Ok(growth) => limits.reserve(growth),
            Err(Wait::Fix(reason)) => refused.push((service.key.clone(), reason)),
            Err(_) => {}
        }
    }
    refused
}
