//! Finds the nodes that would lose outbound access to the internet by leaving or joining a pool. A subnet that has not
//! been read counts as having no default outbound access, so a node in it is taken to need its pool's SNAT.

use std::net::IpAddr;

use rustc_hash::FxHashSet;

use super::{
    Family, InternedStr, IpConfig, Kind, NodeMachine, Pool, PoolType, ResourceId, RuleKind, Sku,
    Snapshot,
};

pub struct Egress<'a> {
    /// The subnets that have been read, and have default outbound access.
    with_default_access: FxHashSet<&'a ResourceId>,
    with_nat_gateway: FxHashSet<&'a ResourceId>,
    /// The pools of outbound rules.
    outbound: FxHashSet<ResourceId>,
    /// The pools of public load-balancing rules with SNAT.
    snat: FxHashSet<ResourceId>,
    /// The members of IP-based pools of outbound rules.
    outbound_addresses: FxHashSet<IpAddr>,
}

impl<'a> Egress<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let (mut outbound, mut snat) = (FxHashSet::default(), FxHashSet::default());
        let mut outbound_addresses = FxHashSet::default();
        for load_balancer in snapshot.azure.load_balancers.values() {
            if load_balancer.is_internal() {
                continue;
            }
            let (mut outbound_pools, mut snat_pools) = (
                FxHashSet::<&InternedStr>::default(),
                FxHashSet::<&InternedStr>::default(),
            );
            for rule in &load_balancer.rules {
                if rule.kind == RuleKind::Outbound {
                    outbound_pools.extend(&rule.pools);
                }
                if rule.has_snat {
                    snat_pools.extend(&rule.pools);
                }
            }
            for name in outbound_pools {
                outbound.insert(load_balancer.pool_id(name));
                if let Some(pool) = load_balancer.pool(name) {
                    outbound_addresses.extend(pool.ip_members.iter().copied());
                }
            }
            for name in snat_pools {
                snat.insert(load_balancer.pool_id(name));
            }
        }
        let (mut with_default_access, mut with_nat_gateway) =
            (FxHashSet::default(), FxHashSet::default());
        for subnet in snapshot.azure.documents_of(Kind::Subnet) {
            if subnet.property("defaultOutboundAccess") != false {
                with_default_access.insert(&subnet.id);
            }
            if !subnet.property("natGateway").is_null() {
                with_nat_gateway.insert(&subnet.id);
            }
        }
        Self {
            with_default_access,
            with_nat_gateway,
            outbound,
            snat,
            outbound_addresses,
        }
    }

    /// Whether some member may lose outbound access if it leaves the pool.
    pub fn may_be_lost_by_any_member(&self, pool: &Pool, node_machines: &[NodeMachine]) -> bool {
        let mut members = pool
            .members
            .iter()
            .map(|member| &node_machines[*member as usize]);
        self.outbound.contains(&pool.id)
            || (self.snat.contains(&pool.id)
                && members.any(|node_machine| self.needs_snat(node_machine)))
    }

    /// Whether this member may lose outbound access if it leaves the pool.
    pub fn may_be_lost_by_leaving(&self, pool: &Pool, node_machine: &NodeMachine) -> bool {
        self.outbound.contains(&pool.id)
            || (self.snat.contains(&pool.id) && self.needs_snat(node_machine))
    }

    /// Whether the node has no outbound access but through the SNAT of a load-balancing rule. An unread subnet counts as
    /// private, with no default outbound access.
    fn needs_snat(&self, node_machine: &NodeMachine) -> bool {
        let subnet = node_machine
            .primary_config()
            .and_then(|config| config.subnet.as_ref());
        subnet.is_some_and(|id| !self.with_default_access.contains(id))
            && !self.has_explicit_outbound(node_machine)
    }

    /// Whether the node loses outbound access by joining the pool. Azure gives no default outbound access to a machine
    /// that is behind an internal Standard load balancer alone.
    pub fn is_lost_by_joining(&self, pool: &Pool, node_machine: &NodeMachine) -> bool {
        if !pool.internal || (pool.sku, pool.pool_type) != (Sku::Standard, PoolType::Nic) {
            return false;
        }
        let Some(config) = node_machine
            .primary_config()
            .filter(|config| config.pools.is_empty())
        else {
            return false;
        };
        let subnet = config.subnet.as_ref();
        subnet.is_some_and(|id| self.with_default_access.contains(id))
            && !self.has_explicit_outbound(node_machine)
    }

    /// Whether the node has a NAT gateway, a public IP or an outbound rule.
    fn has_explicit_outbound(&self, node_machine: &NodeMachine) -> bool {
        let by_config = node_machine.primary_config().is_some_and(|config| {
            let subnet = config.subnet.as_ref();
            config.has_public_ip
                || config.pools.iter().any(|pool| self.outbound.contains(pool))
                || subnet.is_some_and(|id| self.with_nat_gateway.contains(id))
        });
        by_config
            || node_machine
                .node
                .internal_ips()
                .any(|address| self.outbound_addresses.contains(&address))
    }
}

impl<'a> NodeMachine<'a> {
    /// The IP configuration by which the node reaches the internet.
    pub fn primary_config(&self) -> Option<&'a IpConfig> {
        Some(self.profile?.config_for(Family::IPv4)?.1)
    }
}
