//! Finds the bounds of each pool's members. A backend is a sure member only if its NIC or instance and its load balancer
//! agree that it is, and nobody is writing either. It is a possible member if either says so, or if its scale set's
//! model may bring it in.

use std::net::IpAddr;

use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::smallvec;

use super::{
    Backend, Contents, Drains, MemberSet, PoolMembers, Traffic,
    running::{MAY_RUN, runs},
};
use crate::{
    model::{
        AdminState, BackendPool, Family, Kind, LoadBalancer, NodeMachine, PoolMember, PoolType,
        ProviderId, Read, ResourceId, ScaleSet, Snapshot, Topology, UpgradeMode,
    },
    plan::{
        fact::{Doubt, answered},
        knowledge::running_operation,
        machines::machine_of,
    },
};

#[derive(Default)]
pub(super) struct MemberIndex<'a> {
    /// The backend that each NIC or instance is.
    by_profile: FxHashMap<&'a ResourceId, usize>,
    /// Per scale set that brings its instances to its model by itself, its Nodes.
    pub following_model: FxHashMap<&'a ResourceId, MemberSet>,
    /// The pools that exist.
    pub listed: FxHashSet<&'a ResourceId>,
    /// Nodes for which Azure has yet to say which pools their machines are in.
    pub unread: FxHashMap<usize, Doubt>,
    /// The Nodes that show no InternalIP.
    pub without_address: Vec<usize>,
    /// The NICs and instances to read again, because a load balancer that was read later disagrees with them.
    pub disagreements: Vec<Doubt>,
}

/// A provider ID names the scale set even while the instance is unread.
pub(super) fn scale_set_of<'a>(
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

impl<'a> MemberIndex<'a> {
    pub fn observe(topology: &Topology<'a>, drains: &Drains, traffic: &mut Traffic) -> Self {
        let snapshot = topology.snapshot;
        let mut index = Self::default();
        index.by_profile.reserve(topology.node_machines.len());
        traffic.reserve_backends(topology.node_machines.len());
        let mut by_profiles = FxHashMap::<&ResourceId, MemberSet>::default();
        let mut being_written = MemberSet::new();
        let nodes = topology.node_machines.iter().map(|node| (node, true));
        let departed = topology.departed.iter().map(|(node, _)| (node, false));
        for (node_machine, is_node) in nodes.chain(departed) {
            let position = match node_machine.profile {
                _ if is_node => index.add_node(snapshot, node_machine, traffic),
                // A deleted Node matters only while its VM remains and is no other Node's.
                Some(profile) if !index.by_profile.contains_key(&profile.id) => {
                    traffic.add_backend(backend(node_machine, false), MAY_RUN)
                }
                _ => continue,
            };
            let Some(profile) = node_machine.profile else {
                continue;
            };
            index.by_profile.insert(&profile.id, position);
            for pool in profile.pools() {
                by_profiles
                    .entry(pool)
                    .or_default()
                    .grow_and_insert(position);
            }
            if profile.provisioning.is_transient() {
                being_written.grow_and_insert(position);
            }
        }
        for load_balancer in snapshot.azure.load_balancers.values() {
            for listed in &load_balancer.pools {
                let by_profiles = by_profiles.remove(&listed.id).unwrap_or_default();
                let mut pool =
                    index.observe_pool(topology, traffic, load_balancer, listed, by_profiles);
                pool.members.sure.difference_with(&being_written);
                // An earlier leader may be ending a drain with this operation, and the member is down until it ends.
                if running_operation(snapshot, load_balancer.id()).is_some() {
                    let recorded = drains
                        .statuses
                        .iter()
                        .filter(|(_, status)| status.has_pool(&listed.id));
                    pool.down.possible.extend(recorded.map(|(node, _)| *node));
                }
                index.allow_for_upgrades(snapshot, &listed.id, &mut pool);
                traffic.pools.insert(listed.id.clone(), pool);
                index.listed.insert(&listed.id);
            }
        }
        index
    }

    /// Returns the Node's position among the backends.
    fn add_node(
        &mut self,
        snapshot: &'a Snapshot,
        node_machine: &NodeMachine<'a>,
        traffic: &mut Traffic,
    ) -> usize {
        let position =
            traffic.add_backend(backend(node_machine, true), runs(snapshot, node_machine));
        if traffic.backends[position].addresses.is_empty() {
            self.without_address.push(position);
        }
        if let Some(set) = scale_set_of(snapshot, node_machine)
            && set.upgrade_mode != UpgradeMode::Manual
        {
            let followers = self.following_model.entry(&set.id).or_default();
            followers.grow_and_insert(position);
        }
        if let Err(doubt) = require_profile(snapshot, node_machine) {
            self.unread.insert(position, doubt);
        }
        position
    }

    /// A scale set that upgrades its instances by itself may give them its model's pools at any moment.
    fn allow_for_upgrades(&self, snapshot: &Snapshot, id: &ResourceId, pool: &mut PoolMembers) {
        for (set, nodes) in &self.following_model {
            let Some(model) = snapshot.azure.profiles.get(*set) else {
                continue;
            };
            let mode = snapshot
                .azure
                .scale_sets
                .get(*set)
                .map(|set| set.upgrade_mode);
            if model.is_in(id) {
                pool.members.possible.union_with(nodes);
            } else if !pool.is_ip_based && mode == Some(UpgradeMode::Automatic) {
                pool.members.sure.difference_with(nodes);
            }
        }
    }

    /// `by_profiles` are the backends whose NICs or instances name the pool.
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
            // The NIC or instance decides if it was read after the load balancer.
            if doubt != Some(Ok(())) {
                self.disagreements.extend(doubt.and_then(Result::err));
                members.possible.grow_and_insert(position);
                members.sure.grow(position + 1);
                members.sure.remove(position);
            }
        }
        // A listed NIC that is no known Node's may be that of any Node whose VM is unread.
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

    pub fn of_profile(&self, id: &ResourceId) -> Option<usize> {
        self.by_profile.get(id).copied()
    }

    pub fn backend_of(&self, traffic: &Traffic, member: &PoolMember) -> Option<usize> {
        match member {
            PoolMember::Address(address) => backend_at(traffic, *address),
            PoolMember::Nic(id) => self.of_profile(id),
        }
    }

    /// The backends that may join a pool when this resource does. A model is no member, but its instances may follow it.
    pub fn joining_with(&self, id: &ResourceId) -> Vec<usize> {
        let following = self
            .following_model
            .get(id)
            .into_iter()
            .flat_map(MemberSet::ones);
        following.chain(self.of_profile(id)).collect()
    }

    /// The backends that may leave a pool when this resource does. An upgrade takes instances out with their model.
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

fn backend(node_machine: &NodeMachine, is_node: bool) -> Backend {
    Backend {
        addresses: node_machine.node.internal_ips().collect(),
        is_node,
    }
}

/// Succeeds once Azure has said which pools the Node's VM is in, or that the Node has no VM.
fn require_profile(snapshot: &Snapshot, node_machine: &NodeMachine) -> Result<(), Doubt> {
    if node_machine.profile.is_some() {
        return Ok(());
    }
    let machine = machine_of(snapshot, node_machine).known()?;
    match machine.and_then(|machine| machine.profile.clone()) {
        Some(nic) => answered(&snapshot.azure, Read::Get(nic), Timestamp::MIN),
        None => Ok(()),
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
pub(super) fn backend_listed_as(traffic: &mut Traffic, address: IpAddr) -> usize {
    backend_at(traffic, address).unwrap_or_else(|| {
        traffic.add_backend(
            Backend {
                addresses: smallvec![address],
                is_node: false,
            },
            MAY_RUN,
        )
    })
}

pub(super) fn listed_at(snapshot: &Snapshot, load_balancer: &ResourceId) -> Timestamp {
    snapshot
        .azure
        .answered(&Read::Get(load_balancer.clone()))
        .unwrap_or(Timestamp::MIN)
}
