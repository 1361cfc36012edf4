//! The planner's questions about pool members. Each answer allows for VMs that are unread or being written.

use std::{net::IpAddr, time::Duration};

use jiff::Timestamp;

use super::{
    MemberSet, World,
    members::{backend_listed_as, listed_at, scale_set_of},
};
use crate::{
    model::{NodeMachine, PoolMember, Read, ResourceId, UpgradeMode, is_private},
    plan::fact::{Doubt, answered},
};

const WHILE_CHANGING: Duration = Duration::from_secs(15);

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

    /// The NICs and instances to read again, because a load balancer that was read since disagrees with them.
    pub fn disagreements(&self) -> &[Doubt] {
        &self.members.disagreements
    }

    pub fn is_node(&self, profile: &ResourceId) -> bool {
        self.members
            .of_profile(profile)
            .is_some_and(|member| self.traffic.backends[member].is_node)
    }

    pub fn node_machine_of(&self, profile: &ResourceId) -> Option<&'a NodeMachine<'a>> {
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

    /// Whether this is a scale set whose model must not be written. Under a rolling upgrade policy, any write of the
    /// model resumes an upgrade that was halted, which may replace every VM.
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
