//! What still names a pool, and so must leave it before the pool can go or change its type.

use rustc_hash::FxHashSet;

use super::World;
use crate::{
    model::{BackendPool, Collection, Kind, NetworkProfile, Read, ResourceId},
    plan::{
        fact::{Doubt, answered},
        machines::scale_sets_beside,
    },
};

/// The NICs, instances and models that name a pool.
#[derive(Default)]
pub struct RemainingMembers<'a> {
    /// Sorted by id.
    pub profiles: Vec<&'a NetworkProfile>,
    /// Reads that may show more.
    pub doubts: Vec<Doubt>,
}

impl<'a> World<'a> {
    pub fn remaining_members(
        &self,
        load_balancer: &ResourceId,
        pool: &BackendPool,
    ) -> RemainingMembers<'a> {
        let (azure, settings) = (&self.snapshot.azure, self.settings);
        let mut profiles: Vec<&NetworkProfile> = azure
            .profiles
            .values()
            .map(AsRef::as_ref)
            .filter(|profile| profile.is_in(&pool.id))
            .collect();
        profiles.sort_by_key(|profile| &profile.id);
        let mut reads = Vec::new();
        let mut sets = FxHashSet::default();
        for member in &pool.nic_members {
            if !azure
                .profiles
                .get(member)
                .is_some_and(|profile| profile.is_in(&pool.id))
            {
                reads.push(self.read_since_listed(Read::Get(member.clone()), load_balancer));
            }
            sets.extend(member.parent());
        }
        // A load balancer does not list the models that name its pools.
        for set in sets.iter().filter(|set| !azure.contains(set)) {
            reads.push(self.read_since_listed(Read::List(scale_sets_beside(set)), load_balancer));
        }
        if pool.ip_members.is_empty() {
            let sets = Read::List(Collection::new(
                &settings.subscription,
                &settings.resource_group,
                Kind::ScaleSet,
            ));
            // A set made since the last list may have been given the pool, and Azure then refuses to delete it.
            reads.push(
                match self.snapshot.activity.failing.contains_key(load_balancer) {
                    true => self.read_since_listed(sets, load_balancer),
                    false => self.require(sets),
                },
            );
        }
        RemainingMembers {
            profiles,
            doubts: reads.into_iter().filter_map(Result::err).collect(),
        }
    }

    /// Like [`Self::remaining_members`], for the Nodes and their scale sets alone.
    pub fn remaining_nodes(
        &self,
        load_balancer: &ResourceId,
        pool: &BackendPool,
    ) -> RemainingMembers<'a> {
        let machines = self
            .topology
            .node_machines
            .iter()
            .filter_map(|node_machine| node_machine.machine);
        let sets: FxHashSet<&ResourceId> = machines
            .filter_map(|machine| machine.vm_set.as_ref())
            .collect();
        let mut profiles = self.remaining_members(load_balancer, pool).profiles;
        profiles.retain(|profile| self.is_node(&profile.id) || sets.contains(&profile.id));
        let unread = self
            .traffic
            .pools
            .get(&pool.id)
            .into_iter()
            .flat_map(|pool| pool.unread.ones());
        let mut doubts: Vec<Doubt> = unread
            .filter_map(|node| self.members.unread.get(&node))
            .cloned()
            .collect();
        doubts.dedup();
        // This pool stays, so no refusal by Azure would reveal a model that an earlier leader has just given it.
        let azure = &self.snapshot.azure;
        if let Some(after) = self.snapshot.activity.earlier_writes_show_at() {
            for set in azure.scale_sets.keys().filter(|set| sets.contains(set)) {
                doubts.extend(answered(azure, Read::List(scale_sets_beside(set)), after).err());
            }
        }
        RemainingMembers { profiles, doubts }
    }
}
