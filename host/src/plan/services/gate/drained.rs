//! `Drained`: no write lets a node get a new connection while its Node may say that it is drained. The Node is told
//! first, and it also records an admin state before Azure gets it.

use std::time::Duration;

use super::{Gate, preconditions::needs};
use crate::{
    model::{DrainState, DrainStatus, PoolMember, Read, ResourceId, time::later},
    plan::{
        fact::{Doubt, answered},
        knowledge::WHILE_BUSY,
        services::{
            observe::{Effect, MemberSet, World},
            step::Wait,
        },
    },
};

/// How long a node waits for others to record their drains, so that one write takes them all.
pub const BATCH_TIME: Duration = Duration::from_secs(3);

/// The nodes that get no new connection, and whose Nodes say so or may be about to.
pub(super) fn reported(world: &World) -> MemberSet {
    let statuses = world.drains.statuses.iter();
    let reporting = statuses.filter(|(_, status)| status.state.may_report_drained());
    let mut nodes: MemberSet = reporting.map(|(node, _)| *node).collect();
    if !nodes.is_clear() {
        for (_, reached) in world.reached_members() {
            nodes.difference_with(&reached);
        }
    }
    nodes
}

impl Gate<'_, '_> {
    pub(super) fn check_drained(&mut self, effects: &[Effect]) -> Result<(), Wait> {
        if self.drained.is_clear() {
            return Ok(());
        }
        let world = &*self.world;
        let mut reached = MemberSet::new();
        for effect in effects {
            match effect {
                Effect::AddFlow(flow) => {
                    if let Some(pool) = world.traffic.pools.get(&flow.pool) {
                        reached.union_with(&pool.reached_by(flow));
                    }
                }
                Effect::Join(pool, node) | Effect::ClearAdminState(pool, node)
                    if world.widest_flow(pool).is_some() =>
                {
                    reached.grow_and_insert(*node)
                }
                _ => {}
            }
        }
        reached.intersect_with(&self.drained);
        self.about_to_serve.union_with(&reached);
        needs(
            reached.is_clear(),
            "a Node to stop saying that it is drained",
        )
    }

    /// The drained nodes that a held step would let get new connections.
    pub fn about_to_serve(&self) -> &MemberSet {
        &self.about_to_serve
    }

    pub(super) fn check_admin_state(
        &self,
        pool: &ResourceId,
        member: &PoolMember,
        is_to_be_down: bool,
    ) -> Result<(), Wait> {
        let (world, snapshot) = (&*self.world, self.world.snapshot);
        let node = world.backend_of(member);
        // The record of a drain that has ended may be removed at any moment, so it cannot justify setting a member down.
        let is_lasting =
            |status: &&DrainStatus| !is_to_be_down || status.state != DrainState::NotDraining;
        let (Some(status), Some(desired), Some(load_balancer)) = (
            node.and_then(|node| world.drains.record(node, pool))
                .filter(is_lasting),
            self.desired.pool(pool),
            pool.parent(),
        ) else {
            return needs(false, "its Node to record the drain");
        };
        // The write must repeat every NIC member, and NICs join and leave without the load balancer being read again.
        if let PoolMember::Nic(profile) = member
            && snapshot.activity.is_live()
        {
            answered(
                &snapshot.azure,
                Read::Get(load_balancer.clone()),
                status.since,
            )?;
            let mut entries = desired.listed.nic_entries.iter();
            if !entries.any(|entry| entry.profile == *profile) {
                return Err(Doubt::recurring(&load_balancer, WHILE_BUSY).into());
            }
        }
        let may_wait = is_to_be_down && snapshot.now < later(status.since, BATCH_TIME);
        needs(
            !(may_wait && desired.awaits_records),
            "other Nodes to record their drains",
        )
    }
}
