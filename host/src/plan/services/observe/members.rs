//! Who is in each pool, and whose machine runs.

use std::{net::IpAddr, sync::Arc, time::Duration};

use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Backend, Bounds, Contents, Drains, MemberSet, PoolMembers, Traffic, World};
use crate::{
    model::{
        AdminState, BackendPool, Family, Kind, LoadBalancer, NetworkProfile, NodeMachine,
        PoolMember, PoolType, ProviderId, Provisioning, Read, ResourceId, ScaleSet, Service,
        Snapshot, Topology, UpgradeMode, is_private,
    },
    plan::{
        fact::{Doubt, Fact, answered},
        knowledge::running_operation,
        machines::machine_of,
    },
};

const WHILE_CHANGING: Duration = Duration::from_secs(15);

/// Of a member that is no Node. It may be a machine that is about to register.
const MAY_RUN: Bounds<bool> = Bounds {
    sure: false,
    possible: true,
};

#[derive(Default)]
pub(super) struct MemberIndex<'a> {
    /// The backend that each NIC or instance is.
    by_profile: FxHashMap<&'a ResourceId, usize>,
    /// Per scale set that brings its instances to its model by itself, its Nodes.
    following_model: FxHashMap<&'a ResourceId, MemberSet>,
    /// The pools that exist.
    listed: FxHashSet<&'a ResourceId>,
    /// Nodes for which Azure has yet to say which pools their machines are in.
    pub unread: FxHashMap<usize, Doubt>,
    /// The Nodes that show no InternalIP.
    without_address: Vec<usize>,
    /// Where a holder and its load balancer disagree, and the holder was read first.
    disagreements: Vec<Doubt>,
}

fn runs(snapshot: &Snapshot, node_machine: &NodeMachine) -> Bounds<bool> {
    let is_ready = node_machine.node.is_ready();
    match machine_of(snapshot, node_machine) {
        Fact::Present(machine) => {
            let is_stopped = machine
                .power
                .as_deref()
                .is_some_and(|power| !matches!(power, "running" | "starting"));
            let is_going = is_stopped || machine.provisioning == Provisioning::Deleting;
            // A power state can be minutes old, so it counts only when the kubelet agrees.
            Bounds {
                sure: is_ready && !is_going,
                possible: is_ready || !is_going,
            }
        }
        Fact::Absent if matches!(node_machine.node.spec.provider_id, ProviderId::Azure(_)) => {
            Bounds {
                sure: false,
                possible: false,
            }
        }
        // Such a Node, as one on premises, may never have had a machine in Azure.
        Fact::Absent => Bounds {
            sure: is_ready,
            possible: true,
        },
        Fact::Unknown(_) => MAY_RUN,
    }
}

/// A provider ID names the scale set even while the instance is unread.
fn scale_set_of<'a>(
    snapshot: &'a Snapshot,
    node_machine: &NodeMachine<'a>,
) -> Option<&'a ScaleSet> {
    match &node_machine.node.spec.provider_id {
        ProviderId::Azure(id)
            if node_machine.machine.is_none() && !snapshot.azure.is_absent(id) =>
        {
            snapshot
                .azure
                .scale_sets
                .get(&id.parent()?)
                .map(AsRef::as_ref)
        }
        _ => node_machine.scale_set,
    }
}

/// The Nodes whose machines run.
pub fn running_nodes(topology: &Topology) -> Bounds<MemberSet> {
    let none = MemberSet::with_capacity(topology.node_machines.len());
    let mut running = Bounds {
        sure: none.clone(),
        possible: none,
    };
    for (position, node_machine) in topology.node_machines.iter().enumerate() {
        let runs = runs(topology.snapshot, node_machine);
        running.sure.set(position, runs.sure);
        running.possible.set(position, runs.possible);
    }
    running
}

/// For a Local Service, the only Nodes that can take its traffic, ascending. Endpoints that are not ready count only
/// while none is, since they may be about to start.
pub fn endpoints(topology: &Topology, service: &Service) -> Option<Vec<usize>> {
    service.has_local_traffic().then(|| {
        let cluster = &topology.snapshot.cluster;
        let mut names = cluster.endpoint_nodes(&service.key);
        let unready = cluster.unready_endpoint_nodes(&service.key);
        if unready.len() < names.len() {
            names.retain(|name| !unready.contains(name));
        }
        let positions = names
            .into_iter()
            .filter_map(|name| topology.host_position(name));
        positions.map(|position| position as usize).collect()
    })
}

impl<'a> MemberIndex<'a> {
    pub fn observe(topology: &Topology<'a>, drains: &Drains, traffic: &mut Traffic) -> Self {
        let snapshot = topology.snapshot;
        let mut index = Self::default();
        let mut by_profiles = FxHashMap::<&ResourceId, MemberSet>::default();
        let mut in_doubt = MemberSet::new();
        let nodes = topology
            .node_machines
            .iter()
            .map(|node_machine| (node_machine, true));
        for (node_machine, is_node) in nodes.chain(
            topology
                .departed
                .iter()
                .map(|(node_machine, _)| (node_machine, false)),
        ) {
            let is_taken = |profile: &NetworkProfile| index.by_profile.contains_key(&profile.id);
            if !is_node && node_machine.profile.is_none_or(is_taken) {
                continue;
            }
            let backend = Backend {
                addresses: node_machine.node.internal_ips().collect(),
                is_node,
            };
            let position = traffic.add_backend(
                backend,
                if is_node {
                    runs(snapshot, node_machine)
                } else {
                    MAY_RUN
                },
            );
            if is_node && traffic.backends[position].addresses.is_empty() {
                index.without_address.push(position);
            }
            if let Some(set) = scale_set_of(snapshot, node_machine)
                .filter(|set| is_node && set.upgrade_mode != UpgradeMode::Manual)
            {
                index
                    .following_model
                    .entry(&set.id)
                    .or_default()
                    .grow_and_insert(position);
            }
            match (node_machine.profile, machine_of(snapshot, node_machine)) {
                (Some(profile), _) => {
                    index.by_profile.insert(&profile.id, position);
                    profile.pools().for_each(|pool| {
                        by_profiles
                            .entry(pool)
                            .or_default()
                            .grow_and_insert(position)
                    });
                    if profile.provisioning.is_transient() {
                        in_doubt.grow_and_insert(position);
                    }
                }
                (None, Fact::Unknown(doubt)) => {
                    index.unread.insert(position, doubt);
                }
                (None, Fact::Present(machine)) => {
                    let nic = machine.profile.iter().map(|id| Read::Get(id.clone()));
                    let doubts = nic
                        .filter_map(|read| answered(&snapshot.azure, read, Timestamp::MIN).err());
                    index.unread.extend(doubts.map(|doubt| (position, doubt)));
                }
                (None, Fact::Absent) => {}
            }
        }
        for load_balancer in snapshot.azure.load_balancers.values() {
            for listed in &load_balancer.pools {
                let by_profiles = by_profiles.remove(&listed.id).unwrap_or_default();
                let mut pool =
                    index.observe_pool(topology, traffic, load_balancer, listed, by_profiles);
                pool.members.sure.difference_with(&in_doubt);
                // The operation may be an earlier leader's, whose end of a drain is not in effect yet.
                if running_operation(snapshot, load_balancer.id()).is_some() {
                    let recorded = drains
                        .statuses
                        .iter()
                        .filter(|(_, status)| status.has_pool(&listed.id));
                    pool.down.possible.extend(recorded.map(|(node, _)| *node));
                }
                for (set, nodes) in &index.following_model {
                    let is_automatic =
                        |set: &Arc<ScaleSet>| set.upgrade_mode == UpgradeMode::Automatic;
                    match snapshot.azure.profiles.get(*set) {
                        Some(model) if model.is_in(&listed.id) => {
                            pool.members.possible.union_with(nodes)
                        }
                        // Azure may take them out at any moment.
                        Some(_)
                            if !pool.is_ip_based
                                && snapshot
                                    .azure
                                    .scale_sets
                                    .get(*set)
                                    .is_some_and(is_automatic) =>
                        {
                            pool.members.sure.difference_with(nodes)
                        }
                        _ => {}
                    }
                }
                traffic.pools.insert(listed.id.clone(), pool);
                index.listed.insert(&listed.id);
            }
        }
        index
    }

    fn observe_pool(
        &mut self,
        topology: &Topology<'a>,
        traffic: &mut Traffic,
        load_balancer: &LoadBalancer,
        listed: &'a BackendPool,
        by_profiles: MemberSet,
    ) -> PoolMembers {
        let snapshot = topology.snapshot;
        let mut by_list = MemberSet::new();
        let mut has_unread = false;
        for id in &listed.nic_members {
            let position = *self
                .by_profile
                .entry(id)
                .or_insert_with(|| traffic.add_backend(Backend::default(), MAY_RUN));
            by_list.grow_and_insert(position);
            has_unread |= !traffic.backends[position].is_node;
        }
        let mut members = Contents::exactly(by_profiles.clone());
        let listed_at = listed_at(snapshot, load_balancer.id());
        for position in by_profiles.symmetric_difference(&by_list) {
            let profile = topology
                .node_machines
                .get(position)
                .and_then(|node_machine| node_machine.profile);
            let doubt = profile
                .map(|profile| answered(&snapshot.azure, Read::Get(profile.id.clone()), listed_at));
            if doubt != Some(Ok(())) {
                self.disagreements.extend(doubt.and_then(Result::err));
                members.possible.grow_and_insert(position);
                members.sure.grow(position + 1);
                members.sure.remove(position);
            }
        }
        let unread: MemberSet = self.unread.keys().copied().filter(|_| has_unread).collect();
        members.possible.union_with(&unread);
        let is_at_rest = running_operation(snapshot, load_balancer.id()).is_none();
        for address in &listed.ip_members {
            let position = backend_listed_as(traffic, *address);
            members.start_adding(|members| members.grow_and_insert(position));
            if is_at_rest {
                members.sure.grow_and_insert(position);
            }
        }
        let is_ip_based =
            !listed.ip_members.is_empty() || snapshot.settings.pool_type == PoolType::Ip;
        let down = listed
            .admin_states
            .iter()
            .filter(|(_, state)| **state == AdminState::Down);
        let down = down.filter_map(|(member, _)| self.backend_of(traffic, member));
        PoolMembers {
            members,
            down: Contents::exactly(down.collect()),
            unread,
            is_ip_based,
            is_shrinking: false,
        }
    }

    fn of_profile(&self, id: &ResourceId) -> Option<usize> {
        self.by_profile.get(id).copied()
    }

    fn backend_of(&self, traffic: &Traffic, member: &PoolMember) -> Option<usize> {
        match member {
            PoolMember::Address(address) => backend_at(traffic, *address),
            PoolMember::Nic(id) => self.of_profile(id),
        }
    }

    /// A model is no member itself, but its instances may follow it.
    pub fn joining_with(&self, id: &ResourceId) -> Vec<usize> {
        let following = self
            .following_model
            .get(id)
            .into_iter()
            .flat_map(MemberSet::ones);
        following.chain(self.of_profile(id)).collect()
    }

    /// A scale set that upgrades by itself takes its instances out of a pool that its model leaves.
    pub fn leaving_with(&self, id: &ResourceId) -> Vec<usize> {
        if id.kind() != Kind::ScaleSet {
            return self.of_profile(id).into_iter().collect();
        }
        let instances = self
            .by_profile
            .iter()
            .filter(|(profile, _)| profile.is_under(id));
        let mut members: Vec<usize> = instances.map(|(_, position)| *position).collect();
        members.sort_unstable();
        members
    }
}

/// The backend that an IP-based pool means by this address. A Node whose machine is gone may still show the address of
/// its successor.
fn backend_at(traffic: &Traffic, address: IpAddr) -> Option<usize> {
    let is_first = |backend: &usize| {
        let mut addresses = traffic.backends[*backend].addresses.iter();
        addresses.find(|own| Family::of(**own) == Family::of(address)) == Some(&address)
    };
    let candidates = traffic
        .backends_at(address)
        .iter()
        .copied()
        .filter(is_first);
    candidates.min_by_key(|backend| !traffic.running.sure.contains(*backend))
}

/// An address that is no Node's becomes a backend of its own.
fn backend_listed_as(traffic: &mut Traffic, address: IpAddr) -> usize {
    backend_at(traffic, address).unwrap_or_else(|| {
        traffic.add_backend(
            Backend {
                addresses: vec![address],
                is_node: false,
            },
            MAY_RUN,
        )
    })
}

fn listed_at(snapshot: &Snapshot, load_balancer: &ResourceId) -> Timestamp {
    snapshot
        .azure
        .answered(&Read::Get(load_balancer.clone()))
        .unwrap_or(Timestamp::MIN)
}

impl<'a> World<'a> {
    pub(super) fn backend_listed_as(&mut self, address: IpAddr) -> usize {
        backend_listed_as(&mut self.traffic, address)
    }

    pub fn backend_of(&self, member: &PoolMember) -> Option<usize> {
        self.members.backend_of(&self.traffic, member)
    }

    /// Whether the Node's scale set brings it to a model that names the pool.
    pub fn follows_model_into(&self, node: usize, pool: &ResourceId) -> bool {
        let set = scale_set_of(self.snapshot, &self.topology.node_machines[node]);
        let set = set.filter(|set| self.members.following_model.contains_key(&set.id));
        let model = set.and_then(|set| self.snapshot.azure.profiles.get(&set.id));
        model.is_some_and(|model| model.is_in(pool))
    }

    /// Whether Azure has yet to say which machine the Node is, or which pools that is in.
    pub fn is_unread(&self, node: usize) -> bool {
        self.members.unread.contains_key(&node)
    }

    /// Holders to read again, because a load balancer that was read since disagrees with them.
    pub fn disagreements(&self) -> &[Doubt] {
        &self.members.disagreements
    }

    pub fn is_node(&self, profile: &ResourceId) -> bool {
        self.members
            .of_profile(profile)
            .is_some_and(|member| self.traffic.backends[member].is_node)
    }

    pub fn host_of(&self, profile: &ResourceId) -> Option<&'a NodeMachine<'a>> {
        self.topology
            .node_machines
            .get(self.members.of_profile(profile)?)
    }

    /// When the Node of this NIC or instance was deleted, if it has none now.
    pub fn deletion_of_node(&self, profile: &ResourceId) -> Option<Timestamp> {
        let mut departed = self
            .topology
            .departed
            .iter()
            .filter(|_| !self.is_node(profile));
        departed
            .find(|(node_machine, _)| node_machine.profile.is_some_and(|its| its.id == *profile))
            .map(|(_, deleted)| *deleted)
    }

    /// `Some` if the Node's NIC or instance was last read while someone was writing it.
    pub fn change_under_way(&self, node: usize) -> Option<Doubt> {
        let profile = self.topology.node_machines.get(node)?.profile?;
        profile
            .provisioning
            .is_transient()
            .then(|| Doubt::recurring(&profile.id, WHILE_CHANGING))
    }

    /// Succeeds once Azure has said whether the Nodes at this address are in the pool.
    pub fn require_known_membership(
        &self,
        pool: &ResourceId,
        address: IpAddr,
    ) -> Result<(), Doubt> {
        let is_ip_based = self
            .traffic
            .pools
            .get(pool)
            .is_some_and(|pool| pool.is_ip_based);
        for node in self.traffic.backends_at(address) {
            // A new instance may have taken the pool from its scale set's model.
            let unread = self.members.unread.get(node).filter(|_| !is_ip_based);
            if let Some(doubt) = self.change_under_way(*node).or(unread.cloned()) {
                return Err(doubt);
            }
        }
        Ok(())
    }

    /// Whether a private address that no Node shows may be that of a member whose Node shows none.
    pub fn may_be_of_node_without_address(&self, pool: &ResourceId, address: IpAddr) -> bool {
        let Some(observed) = self.traffic.pools.get(pool) else {
            return false;
        };
        if !is_private(address) || self.is_node_address(address) {
            return false;
        }
        let is_member = |backend: &usize| observed.members.possible.contains(*backend);
        let others = self.traffic.backends_at(address);
        let is_listed = observed.is_ip_based && others.iter().any(is_member);
        let mut nodes = self.members.without_address.iter();
        nodes.any(|node| is_listed || (others.is_empty() && is_member(node)))
    }

    /// Adds the Nodes that would follow these into a pool, through their scale set's model.
    pub fn add_followers(&self, nodes: &mut MemberSet) {
        for set in self.members.following_model.values() {
            if !set.is_disjoint(nodes) {
                nodes.union_with(set);
            }
        }
    }

    /// Any write of such a model resumes an upgrade that was halted, which may replace every machine.
    pub fn is_rolling_model(&self, id: &ResourceId) -> bool {
        let set = self.snapshot.azure.scale_sets.get(id);
        !self.settings.allow_rolling_upgrades
            && set.is_some_and(|set| set.upgrade_mode == UpgradeMode::Rolling)
    }

    pub fn has_pool(&self, id: &ResourceId) -> bool {
        self.members.listed.contains(id)
    }

    /// Succeeds once the resource has been read after the load balancer was.
    pub fn read_since_listed(&self, read: Read, load_balancer: &ResourceId) -> Result<(), Doubt> {
        answered(
            &self.snapshot.azure,
            read,
            listed_at(self.snapshot, load_balancer),
        )
    }
}
