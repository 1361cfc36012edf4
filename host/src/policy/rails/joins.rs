//! Holds every join that Azure would refuse, counting the joins that were let through earlier in the same decision.

use std::fmt;

use rustc_hash::FxHashMap;

use crate::{
    model::{
        Family, NetworkProfile, NodeMachine, Pool, PoolDecision, PoolType, RULES_PER_NIC,
        ResourceId, RuleKind, Sku, Topology, names,
    },
    policy::verdicts::{hold, name_nodes},
};

const MAX_BASIC_MEMBERS: usize = 300;
const MAX_STANDARD_MEMBERS: usize = 5000;

pub struct Joins<'a> {
    topology: &'a Topology<'a>,
    /// Each pool that has been looked at so far.
    pools: Vec<PoolFacts>,
    /// Into `pools`.
    positions: FxHashMap<ResourceId, usize>,
    /// Per node, the NIC-based pools that it was let into earlier in this pass.
    admitted: Vec<Admissions>,
    /// Per Basic load balancer, the one VM set or standalone VM that it serves.
    served: FxHashMap<ResourceId, Option<&'a ResourceId>>,
}

/// One pool, as a position in `pools`, for each `slot`.
type Admissions = [Option<usize>; 3];

struct PoolFacts {
    load_balancer: ResourceId,
    internal: bool,
    /// Unknown for a load balancer in another resource group.
    sku: Option<Sku>,
    rules: usize,
}

#[derive(PartialEq)]
enum JoinError {
    NoAddress(Family),
    NoIpConfiguration(Family),
    Windows2019,
    SameType(ResourceId),
    OtherSku(ResourceId),
    TooManyRules,
    LargeScaleSet,
    OtherSet(ResourceId),
    Full(usize),
}

/// A NIC may be in one internal load balancer, and in one public one for each IP family.
fn slot(internal: bool, family: Family) -> usize {
    if internal {
        0
    } else {
        1 + usize::from(family == Family::IPv6)
    }
}

fn vm_set<'a>(node_machine: &NodeMachine<'a>) -> Option<&'a ResourceId> {
    node_machine
        .machine
        .map(|machine| machine.vm_set.as_ref().unwrap_or(&machine.id))
}

impl<'a> Joins<'a> {
    pub fn new(topology: &'a Topology<'a>) -> Self {
        Self {
            topology,
            pools: Vec::new(),
            positions: FxHashMap::default(),
            admitted: Vec::new(),
            served: FxHashMap::default(),
        }
    }

    /// Holds the joiners that cannot join.
    pub fn guard(&mut self, decision: &mut PoolDecision, joiners: &[u32]) {
        if joiners.is_empty() {
            return;
        }
        let pool = &decision.pool;
        let limit = match pool.sku {
            Sku::Basic => MAX_BASIC_MEMBERS,
            Sku::Standard => MAX_STANDARD_MEMBERS,
        };
        let listed = self
            .topology
            .snapshot
            .azure
            .load_balancers
            .get(&pool.load_balancer)
            .and_then(|lb| lb.pool(pool.id.name()));
        let taken = pool
            .members
            .len()
            .max(listed.map_or(0, |listed| listed.nic_members.len()));
        let (mut admitted, mut blocked) = (0, Vec::<(JoinError, Vec<u32>)>::new());
        for node in joiners {
            let node_machine = self.topology.node_machines[*node as usize];
            let outcome = match (pool.pool_type, node_machine.profile) {
                _ if taken + admitted >= limit => Err(JoinError::Full(limit)),
                (PoolType::Ip, _) => node_machine
                    .node
                    .internal_ip(pool.family)
                    .map(drop)
                    .ok_or(JoinError::NoAddress(pool.family)),
                (PoolType::Nic, Some(profile)) => self.admit(*node as usize, profile, pool),
                // The planner looks for it, and reports a machine that is missing.
                (PoolType::Nic, None) => continue,
            };
            match outcome {
                Ok(()) => admitted += 1,
                Err(error) => match blocked.iter_mut().find(|(known, _)| *known == error) {
                    Some((_, nodes)) => nodes.push(*node),
                    None => blocked.push((error, vec![*node])),
                },
            }
        }
        for (error, nodes) in blocked {
            hold(decision, &nodes, &error.to_string());
            let (nodes, pool) = (
                name_nodes(self.topology, &nodes),
                decision.pool.id.describe(),
            );
            decision
                .warnings
                .push(format!("{nodes} cannot join {pool}: {error}"));
        }
    }

    fn admit(
        &mut self,
        node: usize,
        profile: &NetworkProfile,
        pool: &Pool,
    ) -> Result<(), JoinError> {
        let node_machine = self.topology.node_machines[node];
        profile
            .config_for(pool.family)
            .ok_or(JoinError::NoIpConfiguration(pool.family))?;
        if pool.family == Family::IPv6 && node_machine.scale_set.is_some_and(|set| set.windows_2019)
        {
            return Err(JoinError::Windows2019);
        }
        self.admitted
            .resize(self.topology.node_machines.len(), Admissions::default());
        let (own, own_slot) = (self.remember(&pool.id), slot(pool.internal, pool.family));
        let mut rules = self.pools[own].rules;
        for config in profile
            .configs
            .iter()
            .filter(|config| config.on_primary_nic)
        {
            for held in &config.pools {
                let other = self.remember(held);
                let other = &self.pools[other];
                other.check(pool, slot(other.internal, config.family) == own_slot)?;
                rules += other.rules;
            }
        }
        for (other_slot, other) in self.admitted[node].iter().enumerate() {
            if let Some(other) = other.map(|other| &self.pools[other]) {
                other.check(pool, other_slot == own_slot)?;
                rules += other.rules;
            }
        }
        if rules > RULES_PER_NIC {
            return Err(JoinError::TooManyRules);
        }
        if pool.sku == Sku::Basic {
            self.admit_to_basic(&node_machine, pool)?;
        }
        self.pools[own].sku = Some(pool.sku);
        self.admitted[node][own_slot] = Some(own);
        Ok(())
    }

    fn admit_to_basic(
        &mut self,
        node_machine: &NodeMachine<'a>,
        pool: &Pool,
    ) -> Result<(), JoinError> {
        if node_machine.scale_set.is_some_and(|set| set.large_or_zonal) {
            return Err(JoinError::LargeScaleSet);
        }
        let is_behind = |node_machine: &&NodeMachine| {
            node_machine
                .profile
                .is_some_and(|profile| profile.pools().any(|id| id.is_under(&pool.load_balancer)))
        };
        let first = || {
            self.topology
                .node_machines
                .iter()
                .find(is_behind)
                .and_then(vm_set)
                .or(vm_set(node_machine))
        };
        match *self
            .served
            .entry(pool.load_balancer.clone())
            .or_insert_with(first)
        {
            Some(served) if Some(served) != vm_set(node_machine) => {
                Err(JoinError::OtherSet(served.clone()))
            }
            _ => Ok(()),
        }
    }

    /// Returns the pool's position in `pools`.
    fn remember(&mut self, pool: &ResourceId) -> usize {
        if let Some(position) = self.positions.get(pool) {
            return *position;
        }
        let load_balancer = pool.parent().unwrap_or_else(|| pool.clone());
        let found = self
            .topology
            .snapshot
            .azure
            .load_balancers
            .get(&load_balancer);
        let rules = found
            .into_iter()
            .flat_map(|found| found.rules_using_pool(pool.name()));
        self.pools.push(PoolFacts {
            internal: found.map_or_else(
                || names::is_internal(load_balancer.name()),
                |found| found.is_internal(),
            ),
            sku: found.map(|found| found.document.sku()),
            rules: rules
                .filter(|rule| rule.kind == RuleKind::LoadBalancing)
                .count(),
            load_balancer,
        });
        self.positions.insert(pool.clone(), self.pools.len() - 1);
        self.pools.len() - 1
    }
}

impl PoolFacts {
    /// Whether a NIC that is in this pool may also join `pool`.
    fn check(&self, pool: &Pool, same_slot: bool) -> Result<(), JoinError> {
        if same_slot && self.load_balancer != pool.load_balancer {
            Err(JoinError::SameType(self.load_balancer.clone()))
        } else if self.sku.is_some_and(|sku| sku != pool.sku) {
            Err(JoinError::OtherSku(self.load_balancer.clone()))
        } else {
            Ok(())
        }
    }
}

impl fmt::Display for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoAddress(family) => write!(f, "the Node has no {family} InternalIP; give it one"),
            Self::NoIpConfiguration(family) => write!(f, "the primary NIC has no {family} configuration; add one"),
            Self::Windows2019 => f.write_str("Windows Server 2019 has no IPv6; use a newer image"),
            Self::SameType(other) => write!(
                f,
                "the NIC belongs to {}, and Azure allows it one public and one internal load balancer; take it out \
                 of that one, set loadBalancerName to {}, or set loadBalancerBackendPoolConfigurationType to nodeIP",
                other.describe(),
                names::base_name(other.name()),
            ),
            Self::OtherSku(other) => write!(
                f,
                "the NIC belongs to {}, and Azure does not mix Basic with Standard; set loadBalancerSku to match it",
                other.describe()
            ),
            Self::TooManyRules => {
                write!(f, "more than Azure's {RULES_PER_NIC} rules would reach the NIC; spread the Services over more pools")
            }
            Self::LargeScaleSet => f.write_str(
                "a Basic load balancer cannot serve a scale set that spans zones or placement groups; use the Standard SKU",
            ),
            Self::OtherSet(served) => write!(
                f,
                "a Basic load balancer serves one VM set or one standalone VM, here {}; use the Standard SKU",
                served.describe()
            ),
            Self::Full(limit) => write!(f, "the pool has Azure's limit of {limit} members; narrow it with a policy"),
        }
    }
}
