//! Where traffic may go: load-balancing rules, security rules and members, each within bounds.

use std::{net::IpAddr, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::Security;
use crate::model::{Family, InternedStr, ResourceId, RuleProtocol, SecurityFilter, is_private};

/// Positions in `Traffic::backends`.
pub type MemberSet = fixedbitset::FixedBitSet;

/// Positions in a list. Most keys have one or two, and there are thousands of keys.
type Positions = SmallVec<[usize; 2]>;

/// The truth includes `sure`, and lies within `possible`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bounds<S> {
    pub sure: S,
    pub possible: S,
}

/// The bounds of something that steps change.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents<S> {
    pub sure: S,
    pub possible: S,
    /// The contents if every write that was started lands. Steps on one resource share a write, so they can count on each other.
    pub planned: S,
}

impl<S: Clone> Contents<S> {
    pub fn exactly(contents: S) -> Self {
        Self {
            sure: contents.clone(),
            possible: contents.clone(),
            planned: contents,
        }
    }

    pub(super) fn start_adding(&mut self, add: impl Fn(&mut S)) {
        add(&mut self.possible);
        add(&mut self.planned);
    }

    pub(super) fn start_removing(&mut self, remove: impl Fn(&mut S)) {
        remove(&mut self.sure);
        remove(&mut self.planned);
    }
}

/// One version of one load-balancing rule, as a client meets it.
#[derive(Clone, Debug, PartialEq)]
pub struct Flow {
    /// The prefix of its Service.
    pub owner: InternedStr,
    pub load_balancer: ResourceId,
    /// The names of the rule and of its frontend, in lower case.
    pub name: InternedStr,
    pub frontend: InternedStr,
    /// The frontend's address, or `None` while that is unread or yet to be allocated.
    pub address: Option<IpAddr>,
    pub internal: bool,
    pub family: Family,
    pub protocol: RuleProtocol,
    pub port: u16,
    pub pool: ResourceId,
    pub target: PacketTarget,
    pub has_probe: bool,
    pub exists: Contents<bool>,
}

/// What a packet is addressed to when it meets the security group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PacketTarget {
    /// With floating IP, the frontend's address and port.
    Frontend,
    /// Without, this port of a member's own address.
    NodePort(u16),
}

impl Flow {
    pub fn is_on_nodes(&self) -> bool {
        self.target != PacketTarget::Frontend
    }

    pub fn destination_port(&self) -> u16 {
        match self.target {
            PacketTarget::Frontend => self.port,
            PacketTarget::NodePort(port) => port,
        }
    }

    /// Whether Azure's default rules let the virtual network reach it.
    pub fn is_in_network(&self) -> bool {
        self.internal || self.is_on_nodes()
    }

    pub fn is_covered_by(&self, filter: &SecurityFilter) -> bool {
        filter.covers(self.protocol, self.destination_port())
    }

    /// Whether a client cannot tell the two apart.
    pub fn is_same_to_clients(&self, other: &Self) -> bool {
        (
            &self.load_balancer,
            &self.frontend,
            self.address,
            self.protocol,
            self.port,
        ) == (
            &other.load_balancer,
            &other.frontend,
            other.address,
            other.protocol,
            other.port,
        )
    }

    /// Whether the same security rules decide about both.
    pub fn has_destinations_of(&self, other: &Self) -> bool {
        self.target == other.target && (!self.is_on_nodes() || self.pool == other.pool)
    }

    pub fn describe(&self) -> String {
        let protocol = self.protocol.in_security_group().to_uppercase();
        format!("{protocol} port {}", self.port)
    }
}

/// Something that can be a member. The Nodes come first, in the order of `Topology::node_machines`.
#[derive(Clone, Debug, Default)]
pub struct Backend {
    pub addresses: SmallVec<[IpAddr; 2]>,
    pub is_node: bool,
}

#[derive(Clone, Debug, Default)]
pub struct PoolMembers {
    pub members: Contents<MemberSet>,
    /// The members whose admin state is `Down`.
    pub down: Contents<MemberSet>,
    /// Nodes that are possible members only because their machines are unread.
    pub unread: MemberSet,
    /// It lists one address of each member, where a NIC-based pool may send to any.
    pub is_ip_based: bool,
    /// A member is being taken out or set down.
    pub is_shrinking: bool,
}

impl PoolMembers {
    /// Whether a rule on this pool may send the member a new connection. Admin state only overrides a probe.
    pub fn may_reach(&self, flow: &Flow, member: usize) -> bool {
        self.members.possible.contains(member)
            && !(flow.has_probe && self.down.sure.contains(member))
    }

    /// The members that the flow may send a new connection.
    pub fn reached_by(&self, flow: &Flow) -> MemberSet {
        let mut reached = self.members.possible.clone();
        if flow.has_probe {
            reached.difference_with(&self.down.sure);
        }
        reached
    }

    /// Whether it is surely a member that is not down.
    pub fn surely_serves(&self, member: usize) -> bool {
        self.members.sure.contains(member) && !self.down.possible.contains(member)
    }
}

fn without(member: usize) -> impl Fn(&mut MemberSet) {
    move |members| {
        members.grow(member + 1);
        members.remove(member);
    }
}

/// What an edit does to traffic.
#[derive(Clone, Debug)]
pub enum Effect {
    AddFlow(Flow),
    /// By position in `Traffic::flows`.
    RemoveFlow(usize),
    Join(ResourceId, usize),
    Leave(ResourceId, usize),
    SetDown(ResourceId, usize),
    ClearAdminState(ResourceId, usize),
    AddFilter(Arc<SecurityFilter>, Vec<IpAddr>),
    RemoveFilter(Arc<SecurityFilter>, Vec<IpAddr>),
}

#[derive(Clone, Debug, Default)]
pub struct Traffic {
    pub flows: Vec<Flow>,
    pub security: Security,
    pub pools: FxHashMap<ResourceId, PoolMembers>,
    pub backends: Vec<Backend>,
    /// The backends whose machines run.
    pub running: Bounds<MemberSet>,
    /// The addresses of frontends and public IPs, which a flow with an unknown address cannot have.
    pub(super) identified: FxHashSet<IpAddr>,
    backends_by_address: FxHashMap<IpAddr, Positions>,
    by_owner: FxHashMap<InternedStr, Positions>,
    by_pool: FxHashMap<ResourceId, Positions>,
    /// Under `None`, the flows whose address is unknown.
    by_address: FxHashMap<Option<IpAddr>, Positions>,
    on_nodes: Vec<usize>,
}

impl Traffic {
    pub(super) fn reserve_backends(&mut self, count: usize) {
        self.backends.reserve(count);
        self.backends_by_address.reserve(count);
    }

    pub fn add_backend(&mut self, backend: Backend, running: Bounds<bool>) -> usize {
        let position = self.backends.len();
        for address in &backend.addresses {
            self.backends_by_address
                .entry(*address)
                .or_default()
                .push(position);
        }
        self.backends.push(backend);
        if running.sure {
            self.running.sure.grow_and_insert(position);
        }
        if running.possible {
            self.running.possible.grow_and_insert(position);
        }
        position
    }

    pub fn add_flow(&mut self, flow: Flow) {
        let position = self.flows.len();
        self.by_owner
            .entry(flow.owner.clone())
            .or_default()
            .push(position);
        self.by_pool
            .entry(flow.pool.clone())
            .or_default()
            .push(position);
        self.identified.extend(flow.address);
        match flow.target {
            PacketTarget::Frontend => self
                .by_address
                .entry(flow.address)
                .or_default()
                .push(position),
            PacketTarget::NodePort(_) => self.on_nodes.push(position),
        }
        self.flows.push(flow);
    }

    /// Additions become possible, and removals are no longer sure.
    pub fn assume_started(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::AddFlow(flow) => self.add_flow(flow),
                Effect::RemoveFlow(flow) => self.flows[flow]
                    .exists
                    .start_removing(|exists| *exists = false),
                Effect::Join(pool, member) => {
                    let pool = self.pools.entry(pool).or_default();
                    pool.members
                        .start_adding(|members| members.grow_and_insert(member));
                }
                Effect::Leave(pool, member) => {
                    let pool = self.pools.entry(pool).or_default();
                    pool.is_shrinking = true;
                    pool.members.start_removing(without(member));
                }
                Effect::SetDown(pool, member) => {
                    let pool = self.pools.entry(pool).or_default();
                    pool.is_shrinking = true;
                    pool.down.start_adding(|down| down.grow_and_insert(member));
                }
                Effect::ClearAdminState(pool, member) => {
                    let pool = self.pools.entry(pool).or_default();
                    pool.down.start_removing(without(member));
                }
                Effect::AddFilter(filter, addresses) => {
                    self.security.start_adding(&filter, &addresses)
                }
                Effect::RemoveFilter(filter, addresses) => {
                    self.security.start_removing(&filter, &addresses)
                }
            }
        }
    }

    pub fn flows_of(&self, owner: &str) -> &[usize] {
        self.by_owner.get(owner).map_or(&[], Positions::as_slice)
    }

    pub fn flows_to(&self, pool: &ResourceId) -> &[usize] {
        self.by_pool.get(pool).map_or(&[], Positions::as_slice)
    }

    pub fn backends_at(&self, address: IpAddr) -> &[usize] {
        self.backends_by_address
            .get(&address)
            .map_or(&[], Positions::as_slice)
    }

    /// The flows whose packets may be addressed to this destination.
    pub fn flows_at(&self, destination: IpAddr) -> Vec<usize> {
        let with_address = |address| self.by_address.get(&address).into_iter().flatten().copied();
        let mut flows: Vec<usize> = with_address(Some(destination)).collect();
        flows.extend(
            with_address(None).filter(|flow| self.may_have(&self.flows[*flow], destination)),
        );
        for backend in self.backends_at(destination) {
            flows.extend(self.on_nodes.iter().copied().filter(|flow| {
                let flow = &self.flows[*flow];
                let is_member = |pool: &PoolMembers| pool.members.possible.contains(*backend);
                self.pools.get(&flow.pool).is_some_and(is_member)
                    && self
                        .addresses_in(flow, *backend)
                        .any(|address| address == destination)
            }));
        }
        flows
    }

    /// Whether a flow whose address is unknown may turn out to have this one.
    fn may_have(&self, flow: &Flow, address: IpAddr) -> bool {
        Family::of(address) == flow.family
            && is_private(address) == flow.internal
            && !self.identified.contains(&address)
            && self.backends_at(address).is_empty()
    }

    /// Where the flow's packets may be addressed. If its address is unknown, any with security rules that it may have.
    pub fn destinations_of(&self, flow: &Flow) -> Vec<IpAddr> {
        match (flow.target, flow.address) {
            (PacketTarget::NodePort(_), _) => self
                .possible_nodes(&flow.pool)
                .flat_map(|node| self.addresses_in(flow, node))
                .collect(),
            (PacketTarget::Frontend, Some(address)) => vec![address],
            (PacketTarget::Frontend, None) => self
                .security
                .destinations()
                .filter(|address| self.may_have(flow, *address))
                .collect(),
        }
    }

    /// The addresses at which a flow without floating IP reaches a member.
    pub fn addresses_in(
        &self,
        flow: &Flow,
        member: usize,
    ) -> impl Iterator<Item = IpAddr> + use<'_> {
        self.member_addresses(&flow.pool, flow.family, member)
    }

    pub fn member_addresses(
        &self,
        pool: &ResourceId,
        family: Family,
        member: usize,
    ) -> impl Iterator<Item = IpAddr> + use<'_> {
        let is_ip_based = self.pools.get(pool).is_some_and(|pool| pool.is_ip_based);
        let addresses = self.backends[member].addresses.iter().copied();
        addresses
            .filter(move |address| Family::of(*address) == family)
            .take(if is_ip_based { 1 } else { usize::MAX })
    }

    /// The Nodes that may be in a pool.
    pub fn possible_nodes(&self, pool: &ResourceId) -> impl Iterator<Item = usize> + use<'_> {
        let members = self
            .pools
            .get(pool)
            .into_iter()
            .flat_map(|pool| pool.members.possible.ones());
        members.filter(|member| self.backends[*member].is_node)
    }
}
