//! Which frontends and pools no Service wants any more. A load balancer goes with its last frontend.

use std::{collections::BTreeSet, net::IpAddr};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Desired, DesiredService, Fate, Findings, KEPT, Readiness, was_refused};
use crate::{
    model::{
        BackendPool, Frontend, InternedStr, LoadBalancer, PoolChoice, Probe, ResourceId, Rule,
        Service, Subject, lower, names,
    },
    plan::{
        services::observe::{FrontendUsage, Ownership, RemainingMembers, World},
        tags,
    },
};

pub struct DesiredLoadBalancer<'a> {
    pub present: &'a LoadBalancer,
    /// Some Service is on it or about to be.
    pub is_wanted: bool,
    /// With the Service that waits for each to go.
    pub unused_frontends: Vec<(&'a Frontend, Subject)>,
    pub unused_pools: Vec<UnusedPool<'a>>,
    /// By name in lower case.
    pub unused_probes: Vec<(InternedStr, Option<Subject>)>,
    /// The resource groups, other than the configured one, that hold its private link services.
    pub link_groups: BTreeSet<String>,
}

/// One of the cluster's pools that no rule is to use.
pub struct UnusedPool<'a> {
    pub id: &'a ResourceId,
    /// False if the pool must stay, as when someone else made it. Only the Nodes leave it then.
    pub is_removed: bool,
    /// Of a pool that is named after its Service, and so must go with that Service's rules.
    pub owner: Option<Subject>,
    pub remaining_members: RemainingMembers<'a>,
    /// The addresses of Nodes in a pool that stays.
    pub addresses: Vec<IpAddr>,
}

/// What the Services that can be written now are to have.
#[derive(Default)]
struct WantedParts<'d> {
    load_balancers: FxHashSet<&'d ResourceId>,
    pools: FxHashSet<&'d ResourceId>,
    frontends: FxHashSet<(&'d ResourceId, InternedStr)>,
}

impl<'a> Desired<'a> {
    pub(super) fn find_unused_parts(&mut self, world: &World<'a>, findings: &mut Findings) {
        let mut wanted = WantedParts::default();
        for desired in &self.services {
            let id = &desired.load_balancer;
            wanted.frontends.extend(
                desired
                    .frontends
                    .iter()
                    .map(|frontend| (id, lower(&frontend.spec.name))),
            );
            // A newcomer that Azure refuses must not keep another Service from being deleted.
            let can_arrive =
                desired.readiness() == Readiness::Ready && !was_refused(world, id, desired.service);
            if can_arrive
                || world
                    .topology
                    .service_frontends(&desired.service.prefix)
                    .iter()
                    .any(|used| used.load_balancer.id() == id)
            {
                wanted.load_balancers.insert(id);
                wanted
                    .pools
                    .extend(desired.frontends.iter().map(|frontend| &frontend.pool));
            }
        }
        let mut removed_rules = FxHashMap::<&ResourceId, FxHashSet<&InternedStr>>::default();
        for flow in &world.traffic.flows {
            let is_ready = || {
                self.service(&flow.owner)
                    .is_some_and(|desired| desired.readiness() == Readiness::Ready)
            };
            let fate = self.fate(world, flow);
            if fate == Fate::Withdrawn || (fate == Fate::Replaced && is_ready()) {
                removed_rules
                    .entry(&flow.load_balancer)
                    .or_default()
                    .insert(&flow.name);
            }
        }
        let mut load_balancers = std::collections::BTreeMap::new();
        for (id, present) in &world.snapshot.azure.load_balancers {
            let removed_rules = removed_rules.remove(id).unwrap_or_default();
            let stays = |rule: &Rule| rule.owner.is_none() || !removed_rules.contains(&rule.name);
            let mut unused_frontends = Vec::new();
            for usage in world.frontends.on(present) {
                if self.gives_up_unwanted(world, usage.frontend.owner.as_ref(), present)
                    && !wanted
                        .frontends
                        .contains(&(id, usage.frontend.name.clone()))
                {
                    unused_frontends.extend(unused_frontend(world, usage, stays, findings));
                }
            }
            let in_use: FxHashSet<&InternedStr> = present
                .rules
                .iter()
                .filter(|rule| stays(rule))
                .flat_map(|rule| &rule.pools)
                .collect();
            let unwanted = present.pools.iter().filter(|pool| {
                !wanted.pools.contains(&pool.id) && !in_use.contains(&lower(pool.id.name()))
            });
            let unused_pools = unwanted
                .filter_map(|pool| unused_pool(world, present, pool, !unused_frontends.is_empty()))
                .collect();
            let unused_probes = self.unused_probes(
                world,
                present,
                stays,
                unused_frontends.last().map(|(_, owner)| owner),
            );
            let is_wanted = wanted.load_balancers.contains(id);
            // Azure refuses a load balancer without a frontend.
            if unused_frontends.len() == present.frontends.len()
                && !is_wanted
                && must_stay(world, present)
                && let Some((_, subject)) = unused_frontends.pop()
            {
                let message = format!(
                    "its frontend stays because {} needs one, and must stay itself: it is preconfigured, someone else's pool on it \
                     has members, or a scale set with a rolling upgrade policy names it; add another frontend or delete it",
                    id.describe()
                );
                findings.warn(subject, KEPT, message);
            }
            let link_groups = BTreeSet::new();
            load_balancers.insert(
                id.clone(),
                DesiredLoadBalancer {
                    present,
                    is_wanted,
                    unused_frontends,
                    unused_pools,
                    unused_probes,
                    link_groups,
                },
            );
        }
        self.load_balancers = load_balancers;
    }

    /// Whether the Service with this prefix gives up what it has on the load balancer and does not want again.
    fn gives_up_unwanted(
        &self,
        world: &World,
        prefix: Option<&InternedStr>,
        load_balancer: &LoadBalancer,
    ) -> bool {
        match world.owners.of(prefix) {
            Ownership::Leaving(_) | Ownership::Abandoned => true,
            Ownership::Served(owner) => self.service(&owner.prefix).is_some_and(|desired| {
                match desired.load_balancer == *load_balancer.id() {
                    true => desired.readiness() == Readiness::Ready,
                    false => desired.may_leave(world, load_balancer.is_internal()),
                }
            }),
            Ownership::Foreign => false,
        }
    }

    fn unused_probes(
        &self,
        world: &World,
        load_balancer: &LoadBalancer,
        stays: impl Fn(&Rule) -> bool,
        losing_frontend: Option<&Subject>,
    ) -> Vec<(InternedStr, Option<Subject>)> {
        let is_rewritten = |rule: &Rule| {
            !stays(rule) || self.gives_up_unwanted(world, rule.owner.as_ref(), load_balancer)
        };
        let kept = load_balancer
            .rules
            .iter()
            .filter(|rule| !is_rewritten(rule))
            .filter_map(|rule| rule.probe.as_deref());
        let here = self
            .services
            .iter()
            .filter(|desired| desired.load_balancer == *load_balancer.id());
        // Only a rule that uses the shared probe proves it to be ours, so it is not kept for rules that may never come.
        let uses_shared_probe = |desired: &DesiredService| {
            let used = world
                .topology
                .service_frontends(&desired.service.prefix)
                .iter();
            used.filter(|used| used.load_balancer.id() == load_balancer.id())
                .flat_map(|used| &used.rules)
                .any(|rule| rule.probe.as_deref() == Some(names::SHARED_PROBE))
        };
        let mut wanted = Vec::new();
        for desired in here {
            for probe in desired
                .frontends
                .iter()
                .flat_map(|frontend| &frontend.probes)
            {
                if probe.name != names::SHARED_PROBE || uses_shared_probe(desired) {
                    wanted.push(probe.name.as_str());
                }
            }
        }
        let in_use: FxHashSet<String> = kept.chain(wanted).map(str::to_ascii_lowercase).collect();
        let mut unused = Vec::new();
        for Probe { name, owner, .. } in &load_balancer.probes {
            if in_use.contains(name.as_str()) {
                continue;
            }
            // Nothing in its name says whose the shared probe is, so it goes only with something of ours.
            let has_our_rule = || {
                load_balancer
                    .rules
                    .iter()
                    .any(|rule| rule.probe.as_ref() == Some(name))
            };
            if self.gives_up_unwanted(world, owner.as_ref(), load_balancer)
                || (name.as_str() == names::SHARED_PROBE
                    && (losing_frontend.is_some()
                        || has_our_rule()
                        || world.owners.has_only_our_frontends(load_balancer)))
            {
                // The shared probe goes in the same step as the frontend, which is the proof that it is the cluster's.
                let owner = owner.as_ref().map(|prefix| world.owners.subject(prefix));
                unused.push((name.clone(), owner.or_else(|| losing_frontend.cloned())));
            }
        }
        unused
    }

    pub fn is_unused(&self, usage: &FrontendUsage) -> bool {
        let desired = self.load_balancers.get(usage.load_balancer.id());
        desired.is_some_and(|desired| {
            desired
                .unused_frontends
                .iter()
                .any(|(unused, _)| unused.name == usage.frontend.name)
        })
    }
}

fn unused_frontend<'a>(
    world: &World<'a>,
    usage: &FrontendUsage<'a>,
    stays: impl Fn(&Rule) -> bool,
    findings: &mut Findings,
) -> Option<(&'a Frontend, Subject)> {
    let frontend = usage.frontend;
    let staying: Vec<&Rule> = usage
        .rules
        .iter()
        .copied()
        .filter(|rule| stays(rule))
        .collect();
    if staying.iter().any(|rule| rule.owner.is_some()) {
        return None;
    }
    let address = world.topology.address_of(frontend);
    let has_used = |service: &&Service| {
        service
            .ingress()
            .any(|published| Some(published) == address)
            || service
                .options
                .pins
                .values()
                .any(|pin| pin.names(address, frontend.public_ip.as_ref()))
    };
    let creator = frontend.owner.as_ref()?;
    let service = world
        .owners
        .of(Some(creator))
        .service()
        .or_else(|| world.owners.leaving.iter().copied().find(has_used));
    let subject = service.map_or_else(|| world.owners.subject(creator), Service::subject);
    let foreign_link = usage
        .private_links
        .iter()
        .find(|link| !world.is_our_link(usage, link));
    let foreign_rule = staying.first().map(|rule| format!("rule {}", rule.name));
    let Some(user) = foreign_rule.or_else(|| foreign_link.map(|link| link.id.describe())) else {
        return Some((frontend, subject));
    };
    findings.warn(
        subject,
        KEPT,
        format!(
            "frontend {} stays because {user} uses it; remove that to free it",
            frontend.name
        ),
    );
    None
}

fn unused_pool<'a>(
    world: &World<'a>,
    load_balancer: &'a LoadBalancer,
    pool: &'a BackendPool,
    loses_frontend: bool,
) -> Option<UnusedPool<'a>> {
    let choice = world
        .owners
        .pool_choice(world.topology, load_balancer, pool.id.name())?;
    let is_removed = match choice {
        PoolChoice::Shared if is_tagged_as_made(load_balancer, &pool.id) => true,
        // An unused shared pool may be the provisioner's, so it is touched only as a Service goes.
        PoolChoice::Shared
            if !loses_frontend || world.settings.is_preconfigured(load_balancer.is_internal()) =>
        {
            return None;
        }
        PoolChoice::Shared => world.owners.has_only_our_frontends(load_balancer),
        PoolChoice::PerService | PoolChoice::Named(_) => true,
    };
    let mut unused = UnusedPool {
        id: &pool.id,
        is_removed,
        owner: None,
        remaining_members: RemainingMembers::default(),
        addresses: Vec::new(),
    };
    if choice == PoolChoice::PerService {
        let user = load_balancer
            .rules_using_pool(pool.id.name())
            .find_map(|rule| rule.owner.as_ref());
        unused.owner = user.map(|prefix| world.owners.subject(prefix));
    } else if is_removed {
        unused.remaining_members = world.remaining_members(load_balancer.id(), pool);
    } else {
        unused.remaining_members = world.remaining_nodes(load_balancer.id(), pool);
        let is_ours = |address: &IpAddr| {
            world.is_node_address(*address) || world.destinations.is_of_deleted_node(*address)
        };
        unused.addresses = pool.ip_members.iter().copied().filter(is_ours).collect();
    }
    // The model of a rolling scale set is never written, and Azure removes no pool that a model names.
    let profiles = &mut unused.remaining_members.profiles;
    let count = profiles.len();
    profiles.retain(|profile| !world.is_rolling_model(&profile.id));
    unused.is_removed &= profiles.len() == count;
    Some(unused)
}

/// Whether the load balancer's tag says that this controller added the pool.
pub fn is_tagged_as_made(load_balancer: &LoadBalancer, pool: &ResourceId) -> bool {
    tags::list(&load_balancer.document, names::MADE_POOLS_TAG)
        .iter()
        .any(|name| name.eq_ignore_ascii_case(pool.name()))
}

/// Whether the load balancer must stay after its last Service has gone.
fn must_stay(world: &World, load_balancer: &LoadBalancer) -> bool {
    let is_foreign = |pool: &&BackendPool| {
        world
            .owners
            .pool_choice(world.topology, load_balancer, pool.id.name())
            .is_none()
    };
    let has_members = |pool: &BackendPool| {
        !(pool.nic_members.is_empty() && pool.ip_members.is_empty())
            || world
                .snapshot
                .azure
                .profiles
                .values()
                .any(|profile| profile.is_in(&pool.id))
    };
    let azure = &world.snapshot.azure;
    let rolling = azure
        .scale_sets
        .keys()
        .filter(|set| world.is_rolling_model(set))
        .filter_map(|set| azure.profiles.get(set));
    world.settings.is_preconfigured(load_balancer.is_internal())
        || rolling
            .flat_map(|model| model.pools())
            .any(|pool| pool.is_under(load_balancer.id()))
        || load_balancer
            .pools
            .iter()
            .filter(is_foreign)
            .any(has_members)
}
