//! No placement that Azure would refuse, and no move that takes a Service off the air.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{RULES_PER_NIC, why_empty};
use crate::model::{
    Family, POOLS, Placement, PoolChoice, PoolDecision, PoolType, ResourceId, RuleKind, Service,
    Sku, Target, Text, Topology, Why, names,
};

/// What a load balancer has, counting the Services that were let on so far.
struct Load {
    sku: Sku,
    rules: usize,
    frontends: usize,
}

struct Capacity<'a> {
    topology: &'a Topology<'a>,
    /// By lower-case name and whether it is internal.
    loads: FxHashMap<(String, bool), Load>,
    /// The rules that reach a NIC-based pool's members, from both twins of a load balancer. By the names of both.
    reaching: FxHashMap<(String, String), usize>,
}

/// Refuses the youngest of the Services that arrive on a load balancer until the rest fit.
pub fn guard_placements(topology: &Topology, placements: &mut BTreeMap<Text, Placement>) {
    let mut capacity = Capacity {
        topology,
        loads: FxHashMap::default(),
        reaching: FxHashMap::default(),
    };
    for service in &topology.services {
        if let Some(placement) = placements.get_mut(&service.key)
            && let Placement::Placed(target, why) = placement
            && let Err(reason) = capacity.admit(service, target)
        {
            *placement = Placement::Refused(Why {
                policy: why.policy.clone(),
                reason: reason.into(),
            });
        }
    }
}

impl Capacity<'_> {
    fn admit(&mut self, service: &Service, target: &Target) -> Result<(), String> {
        let (settings, existing) = (
            &self.topology.snapshot.settings,
            &self.topology.snapshot.azure.load_balancers,
        );
        let (name, internal) = (&target.load_balancer, service.options.internal);
        let load = self
            .loads
            .entry((name.to_lowercase(), internal))
            .or_insert_with(|| {
                let found = existing.get(&settings.load_balancer_id(name, internal));
                let rules = found
                    .iter()
                    .flat_map(|found| &found.rules)
                    .filter(|rule| rule.kind != RuleKind::Outbound);
                let frontends = found.map_or(0, |found| found.frontends.len());
                Load {
                    sku: found.map_or(settings.sku, |found| found.document.sku()),
                    rules: rules.count(),
                    frontends,
                }
            });
        if load.sku == Sku::Basic && target.pool == PoolChoice::PerService {
            return Err(format!(
                "a per-Service pool lists addresses, which Basic load balancer {name} cannot; use a named pool"
            ));
        }
        let here = |name_there: &str| names::base_name(name_there).eq_ignore_ascii_case(name);
        let mut attachments = self
            .topology
            .attachments(&service.prefix)
            .iter()
            .map(|attachment| attachment.load_balancer);
        if attachments.any(|found| here(found.id().name()) && found.is_internal() == internal) {
            return Ok(());
        }
        if load.sku != settings.sku {
            return Err(format!(
                "load balancer {name} is {}, but loadBalancerSku is {}; change that setting, or migrate the load balancer",
                load.sku, settings.sku
            ));
        }
        let rules = service.rule_count(load.sku);
        let frontends = if self.topology.pinned_load_balancer(service).is_some() {
            0
        } else {
            service.families().len()
        };
        let (most_rules, most_frontends) = if load.sku == Sku::Basic {
            (250, 200)
        } else {
            (1500, 600)
        };
        if load.rules + rules > most_rules || load.frontends + frontends > most_frontends {
            return Err(format!(
                "load balancer {name} would pass Azure's limit of {most_rules} rules or {most_frontends} frontends; \
                 spread the Services over several load balancers"
            ));
        }
        if settings.pool_type == PoolType::Nic && target.pool != PoolChoice::PerService {
            let pool = settings.pool_name(&target.pool, service, Family::IPv4);
            let reaching = self
                .reaching
                .entry((name.to_lowercase(), pool))
                .or_insert_with(|| {
                    let twins = [false, true]
                        .map(|internal| existing.get(&settings.load_balancer_id(name, internal)));
                    let is_pool = |pool: &Text| {
                        settings
                            .pool_choice(pool)
                            .is_some_and(|(choice, _)| choice == target.pool)
                    };
                    let rules = twins
                        .into_iter()
                        .flatten()
                        .flat_map(|twin| twin.load_balancing_rules());
                    rules.filter(|rule| rule.pools.iter().any(is_pool)).count()
                });
            if *reaching + rules > RULES_PER_NIC {
                return Err(format!(
                    "more than Azure's {RULES_PER_NIC} rules would reach each NIC behind load balancer {name}; spread \
                     the Services over several load balancers"
                ));
            }
            *reaching += rules;
        }
        load.rules += rules;
        load.frontends += frontends;
        Ok(())
    }
}

/// A Service that works stays where it is if a policy other than the default moves it to a pool without members.
pub fn hold_moves_to_empty_pools(
    topology: &Topology,
    current: &[Option<Target>],
    default_policy: Option<&Text>,
    placements: &mut BTreeMap<Text, Placement>,
    decisions: &mut Vec<PoolDecision>,
) {
    let settings = &topology.snapshot.settings;
    let position = |decisions: &[PoolDecision], id: &ResourceId| {
        decisions.binary_search_by(|one| one.pool.id.cmp(id)).ok()
    };
    let mut any_held = false;
    for (service, current) in topology.services.iter().zip(current) {
        let (Some(current), Some(placement)) = (current, placements.get_mut(&service.key)) else {
            continue;
        };
        let Placement::Placed(target, why) = placement else {
            continue;
        };
        let stays = target
            .load_balancer
            .eq_ignore_ascii_case(&current.load_balancer)
            && target.pool == current.pool;
        if stays || Some(&why.policy) == default_policy {
            continue;
        }
        let pool_of = |target: &Target, family| {
            let load_balancer =
                settings.load_balancer_id(&target.load_balancer, service.options.internal);
            let id = load_balancer.child(POOLS, &settings.pool_name(&target.pool, service, family));
            position(decisions, &id).map(|at| &decisions[at])
        };
        let problem = service.families().iter().find_map(|family| {
            pool_of(current, *family).filter(|old| !old.pool.members.is_empty())?;
            let new = pool_of(target, *family)?;
            let cause = why_empty(topology, new)?;
            Some(format!(
                "it stays where it is, since {} would have no member; {cause}",
                new.pool.id.describe()
            ))
        });
        if let Some(reason) = problem {
            *placement = Placement::Refused(Why {
                policy: why.policy.clone(),
                reason: reason.into(),
            });
            any_held = true;
        }
    }
    if any_held {
        let remaining = topology.pools(placements).into_iter();
        let remaining = remaining.filter_map(|pool| {
            position(decisions, &pool.id).map(|at| PoolDecision {
                pool,
                ..decisions[at].clone()
            })
        });
        *decisions = remaining.collect();
    }
}
