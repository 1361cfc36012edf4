//! Each pool's members, as the policies decided, and the way in which the pool lists them.

use std::cell::LazyCell;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Desired, Findings, KEPT,
    admin_states::{self, DesiredAdminState},
    limits::PAIRS_PER_FRONTEND,
    load_balancers::is_tagged_as_made,
};
use crate::{
    model::{
        BackendPool, Decision, Kind, LoadBalancer, Membership, PoolChoice, PoolDecision, PoolType,
        Read, ResourceId, Sku, Snapshot, Subject, Topology,
    },
    plan::{
        knowledge::is_broken,
        services::observe::{MemberSet, RemainingMembers, World},
    },
};

pub struct DesiredPool<'a> {
    pub decided: &'a PoolDecision,
    pub listed: &'a BackendPool,
    pub form: PoolForm<'a>,
    /// A Service that is not this cluster's has rules on it.
    pub is_used_by_others: bool,
    /// As many as Azure allows beside the rules of its busiest frontend.
    pub most_members: usize,
    /// Why Azure offers no admin state here, if so.
    pub no_admin_state: Option<&'static str>,
    pub admin_states: Vec<DesiredAdminState>,
    /// A Node that is to be down has yet to record it.
    pub awaits_records: bool,
}

impl DesiredPool<'_> {
    pub fn describe_limit(&self) -> String {
        format!(
            "{} has room for {} members, since Azure allows {PAIRS_PER_FRONTEND} pairs of rule and member on one frontend; \
             split the Service with the most ports, or give it a smaller pool",
            self.listed.id.describe(),
            self.most_members
        )
    }
}

/// Azure lets a pool hold NICs or addresses, never both.
pub enum PoolForm<'a> {
    Nic,
    Ip,
    /// The addresses must leave before NICs join.
    BecomingNic,
    /// These NICs, instances and models must leave before addresses are added.
    BecomingIp(RemainingMembers<'a>),
    /// It becomes IP-based through Azure's migration API, which drops no traffic.
    Migrating,
}

pub(super) fn wanted(topology: &Topology, decision: &Decision) -> FxHashMap<ResourceId, MemberSet> {
    let members = |decided: &PoolDecision| {
        decided
            .wanted_members(topology.node_machines.len())
            .into_iter()
            .map(|node| node as usize)
            .collect()
    };
    decision
        .pools
        .iter()
        .map(|(id, decided)| (id.clone(), members(decided)))
        .collect()
}

impl<'a> Desired<'a> {
    pub(super) fn resolve_pools(
        &mut self,
        world: &World<'a>,
        decision: &'a Decision,
        findings: &mut Findings,
    ) {
        let unused = self
            .load_balancers
            .values()
            .flat_map(|desired| &desired.unused_pools);
        let unused: FxHashSet<&ResourceId> = unused.map(|pool| pool.id).collect();
        let frontends = self.services.iter().flat_map(|desired| &desired.frontends);
        let wanted: FxHashSet<&ResourceId> = frontends.map(|frontend| &frontend.pool).collect();
        let load_balancers = world.snapshot.azure.load_balancers.values();
        let named_by_profiles = LazyCell::new(|| {
            let profiles = world.snapshot.azure.profiles.values();
            FxHashSet::from_iter(profiles.flat_map(|profile| profile.pools()))
        });
        for (load_balancer, listed) in
            load_balancers.flat_map(|found| found.pools.iter().map(move |pool| (found, pool)))
        {
            let Some(decided) = decision
                .pools
                .get(&listed.id)
                .filter(|_| !unused.contains(&listed.id))
            else {
                continue;
            };
            let pool = &decided.pool;
            let is_preconfigured =
                world.settings.is_preconfigured(pool.internal) && pool.choice == PoolChoice::Shared;
            if is_preconfigured && !is_tagged_as_made(load_balancer, &pool.id) {
                continue;
            }
            // A pool is not filled for a Service that cannot be made, since no frontend would prove whose the members are.
            if world.traffic.flows_to(&listed.id).is_empty()
                && pool.members.is_empty()
                && !wanted.contains(&listed.id)
            {
                continue;
            }
            let is_named_by_a_profile = || named_by_profiles.contains(&listed.id);
            let Some(form) = form_of(
                world,
                load_balancer,
                listed,
                decided,
                is_named_by_a_profile,
                findings,
            ) else {
                continue;
            };
            let flows = world.flows_to(&listed.id);
            let is_used_by_others = flows
                .clone()
                .any(|flow| world.owners.of(Some(&flow.owner)).is_foreign());
            let rules = flows
                .filter(|flow| flow.exists.planned)
                .counts_by(|flow| &flow.frontend);
            let most_members = PAIRS_PER_FRONTEND / rules.into_values().max().unwrap_or(1);
            let mut pool = DesiredPool {
                decided,
                listed,
                form,
                is_used_by_others,
                most_members,
                no_admin_state: None,
                admin_states: Vec::new(),
                awaits_records: false,
            };
            admin_states::resolve(world, load_balancer, &mut pool);
            self.pools.push(pool);
        }
        self.pools.sort_by_key(|pool| &pool.listed.id);
    }

    pub fn pool(&self, id: &ResourceId) -> Option<&DesiredPool<'a>> {
        let position = self
            .pools
            .binary_search_by_key(&id, |pool| &pool.listed.id)
            .ok()?;
        Some(&self.pools[position])
    }

    /// Finds the Failed NICs that make Azure refuse writes to a load balancer. Only the members that Azure's error points
    /// at are read, since there may be thousands.
    pub(super) fn find_failed_nics(&mut self, world: &World<'a>, findings: &mut Findings) {
        let Snapshot {
            azure,
            activity,
            settings,
            ..
        } = world.snapshot;
        for (failing, answer) in &activity.failing {
            let Some(load_balancer) = azure.load_balancers.get(failing) else {
                continue;
            };
            let answer = answer.to_lowercase();
            let is_suspect = |id: &&ResourceId| {
                id.kind() == Kind::Nic
                    && (answer.contains(&id.name().to_lowercase())
                        || answer.contains("notprovisioned"))
            };
            for pool in load_balancer
                .pools
                .iter()
                .filter(|pool| settings.pool_choice(pool.id.name()).is_some())
            {
                for id in pool.nic_members.iter().filter(is_suspect) {
                    findings.reads.extend(
                        world
                            .read_since_listed(Read::Get(id.clone()), failing)
                            .err(),
                    );
                    if azure
                        .provisioning(id)
                        .is_some_and(|state| is_broken(world.snapshot, id, state))
                    {
                        self.failed_nics.push((id, &pool.id));
                    }
                }
            }
        }
    }
}

/// `None` if the pool must stay as it is for now.
fn form_of<'a>(
    world: &World<'a>,
    load_balancer: &LoadBalancer,
    listed: &BackendPool,
    decided: &PoolDecision,
    is_named_by_a_profile: impl Fn() -> bool,
    findings: &mut Findings,
) -> Option<PoolForm<'a>> {
    let (pool, settings) = (&decided.pool, world.settings);
    let mut warn = |cause: &str| {
        for service in &pool.services {
            let message = format!(
                "{} keeps its type of member, because {cause}",
                pool.id.describe()
            );
            findings.warn(Subject::Service(service.clone()), KEPT, message);
        }
    };
    let has_addresses = !listed.ip_members.is_empty();
    if pool.pool_type == PoolType::Nic || pool.sku == Sku::Basic {
        if settings.pool_type == PoolType::Ip && pool.sku != Sku::Basic {
            warn(match listed.is_synchronised {
                true => "its syncMode is Automatic, under which Azure takes no addresses",
                false => {
                    "Azure allows no IP-based pool beside a private link service; remove that, or set loadBalancerBackendPoolConfigurationType to nodeIPConfiguration"
                }
            });
        }
        if has_addresses && pool.outbound {
            warn(
                "its members would lose their way to the internet meanwhile; give them another first",
            );
            return Some(PoolForm::Ip);
        }
        return match has_addresses {
            true => can_refill(world, decided).then_some(PoolForm::BecomingNic),
            false => Some(PoolForm::Nic),
        };
    }

    if pool.choice == PoolChoice::PerService
        || (listed.nic_members.is_empty() && !is_named_by_a_profile())
    {
        return Some(PoolForm::Ip);
    }
    let migrates =
        settings.use_pool_migration_api && !listed.nic_members.is_empty() && !has_addresses;
    if pool.outbound && !migrates && !has_addresses {
        warn(
            "its members would lose their way to the internet meanwhile; set enableMigrateToIPBasedBackendPoolAPI",
        );
        return Some(PoolForm::Nic);
    }
    let remaining_members = world.remaining_members(load_balancer.id(), listed);
    if !has_addresses
        && remaining_members
            .profiles
            .iter()
            .any(|profile| world.is_rolling_model(&profile.id))
    {
        warn(
            "the model of a scale set with a rolling upgrade policy names it; pass --allow-rolling-upgrades",
        );
        return Some(PoolForm::Nic);
    }
    if let Err(doubt) = world.require_private_links(load_balancer) {
        findings.reads.push(doubt);
        return None;
    }
    can_refill(world, decided).then(|| match migrates {
        true => PoolForm::Migrating,
        false => PoolForm::BecomingIp(remaining_members),
    })
}

/// A pool changes its type only if a running machine can join it afterwards.
fn can_refill(world: &World, decided: &PoolDecision) -> bool {
    let pool = &decided.pool;
    let mut nodes = world
        .traffic
        .running
        .sure
        .ones()
        .filter_map(|node| Some((node, world.topology.node_machines.get(node)?)));
    nodes.any(|(node, node_machine)| {
        let fits = match pool.pool_type {
            PoolType::Nic => node_machine
                .profile
                .is_some_and(|profile| profile.config_for(pool.family).is_some()),
            PoolType::Ip => node_machine.node.internal_ip(pool.family).is_some(),
        };
        fits && !world.is_unread(node)
            && decided.verdict(node as u32).membership == Membership::Join
    })
}
