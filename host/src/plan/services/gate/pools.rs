//! The preconditions of backend pools and their members. A member joins only where there is room for it and the
//! security group admits it, and an unused pool is emptied only after its rules have gone.

use std::net::IpAddr;

use super::{Gate, Outstanding, preconditions::needs};
use crate::{
    model::{Edit, Kind, Read, ResourceId, lower},
    plan::{
        fact::answered,
        services::{
            desired::{PoolForm, UnusedPool},
            observe::RemainingMembers,
            step::{Step, Wait},
        },
    },
};

impl Gate<'_, '_> {
    pub(super) fn check_pool_addition(&self, step: &Step) -> Result<(), Wait> {
        if step
            .edits()
            .any(|edit| matches!(edit, Edit::PutFrontend(_)))
        {
            return Ok(());
        }
        self.require_any_frontend(&step.resource)
    }

    pub(super) fn check_pool_removal(
        &self,
        id: &ResourceId,
        pool: &ResourceId,
    ) -> Result<(), Wait> {
        let name = lower(pool.name());
        let is_used = self.layouts[id].has_rule(|rule| rule.pools.contains(&name));
        needs(!is_used, "the rules that use the pool to go")?;
        match self.unused_pool(pool) {
            Some(unused) => self.require_empty(pool, &unused.remaining_members),
            None => Ok(()),
        }
    }

    pub(super) fn check_address_addition(
        &self,
        pool: &ResourceId,
        address: IpAddr,
    ) -> Result<(), Wait> {
        // Azure lets a pool hold NICs or addresses, never both.
        if let Some(desired) = self.desired.pool(pool)
            && desired.listed.ip_members.is_empty()
            && let PoolForm::BecomingIp(remaining_members) = &desired.form
        {
            self.require_empty(pool, remaining_members)?;
        }
        self.require_room(pool)?;
        self.require_admitted(address)
    }

    /// `profile` is a NIC, an instance or a scale set's model.
    pub(super) fn check_join(&self, profile: &ResourceId, pool: &ResourceId) -> Result<(), Wait> {
        if let Some(set) = profile.parent() {
            let model_join = Outstanding::ModelJoin(set, pool.clone());
            needs(
                !self.outstanding.contains(&model_join),
                "its scale set's model to join",
            )?;
        }
        self.require_room(pool)?;
        if let Some(node_machine) = self.world.node_machine_of(profile) {
            for address in node_machine.node.internal_ips() {
                self.require_admitted(address)?;
            }
        }
        Ok(())
    }

    pub(super) fn check_leave(&self, profile: &ResourceId, pool: &ResourceId) -> Result<(), Wait> {
        let instance_leave = Outstanding::InstanceLeave(profile.clone(), pool.clone());
        needs(
            !self.outstanding.contains(&instance_leave),
            "the scale set's instances to leave",
        )?;
        // A Node is usually deleted because its VM is, and a new read then shows that there is nothing to write.
        if let Some(deleted) = self.world.deletion_of_node(profile) {
            let azure = &self.world.snapshot.azure;
            answered(azure, Read::Get(profile.clone()), deleted)?;
        }
        self.require_no_rules_if_unused(pool)
    }

    /// Without floating IP, a member that the security group does not admit yet would drop its share of the traffic.
    fn require_admitted(&self, address: IpAddr) -> Result<(), Wait> {
        needs(
            !self.outstanding.contains(&Outstanding::Allow(address)),
            "the security group to admit traffic to it",
        )
    }

    fn require_room(&self, pool: &ResourceId) -> Result<(), Wait> {
        let observed = self.world.traffic.pools.get(pool);
        let members = observed.map_or(0, |pool| pool.members.planned.count_ones(..));
        match self.desired.pool(pool) {
            Some(desired) if members >= desired.most_members => {
                Err(Wait::Fix(desired.describe_limit()))
            }
            _ => Ok(()),
        }
    }

    fn unused_pool(&self, pool: &ResourceId) -> Option<&UnusedPool<'_>> {
        let load_balancer = self.desired.load_balancers.get(&pool.parent()?)?;
        load_balancer
            .unused_pools
            .iter()
            .find(|unused| unused.id == pool)
    }

    /// A pool that is to go is emptied only once no rule can lead to it.
    pub(super) fn require_no_rules_if_unused(&self, pool: &ResourceId) -> Result<(), Wait> {
        if self.unused_pool(pool).is_none() {
            return Ok(());
        }
        needs(
            self.world.traffic.flows_to(pool).is_empty(),
            "the pool's rules to go",
        )?;
        self.require_no_operation(&pool.lock())
    }

    pub(super) fn require_empty(
        &self,
        pool: &ResourceId,
        remaining_members: &RemainingMembers,
    ) -> Result<(), Wait> {
        if let Some(doubt) = remaining_members.doubts.first() {
            return Err(doubt.clone().into());
        }
        let is_changing = self.outstanding.contains(&Outstanding::Leave(pool.clone()))
            || self
                .world
                .pending_edits()
                .any(|(_, edit)| matches!(edit, Edit::Pools(edit) if edit.pool() == pool));
        needs(!is_changing, "the pool's members to leave")?;
        // Azure itself takes a plain NIC out of a pool that it deletes.
        let mut profiles = remaining_members.profiles.iter();
        let Some(profile) = profiles.find(|profile| profile.id.kind() != Kind::Nic) else {
            return Ok(());
        };
        let failing = &self.world.snapshot.activity.failing;
        let answer = failing
            .get(&profile.id)
            .map_or("Azure refuses it", String::as_str);
        Err(Wait::Fix(format!(
            "{} does not leave {}: {answer}",
            profile.id.describe(),
            pool.describe()
        )))
    }
}
