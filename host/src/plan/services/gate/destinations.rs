//! What must be known before an address enters or leaves a security rule.

use std::{net::IpAddr, sync::Arc};

use super::{Gate, preconditions::needs};
use crate::{
    model::{
        Edit, Filter, LAG_BOUND, ProviderId, Provisioning, Read, ResourceId, RuleSpec, is_private,
        lower, time::later,
    },
    plan::{
        fact::answered,
        knowledge::running_operation,
        services::{
            observe::{AddressKey, Flow},
            step::{Step, Wait},
        },
    },
};

impl Gate<'_, '_> {
    pub(super) fn check_destination_addition(
        &self,
        step: &Step,
        addresses: &[IpAddr],
    ) -> Result<(), Wait> {
        let world = &*self.world;
        // Azure may give the address of a deleted public IP to anyone, and nothing would show the rule to be ours.
        for public_ip in addresses
            .iter()
            .filter_map(|address| world.public_ips.at(*address))
        {
            let pending = world.snapshot.activity.pending.get(&public_ip.id);
            let mut edits = pending
                .iter()
                .flat_map(|parts| parts.iter())
                .flat_map(|part| &part.edits);
            if edits.any(|edit| *edit == Edit::Delete)
                || public_ip.provisioning() == Provisioning::Deleting
            {
                self.require_at_rest(&public_ip.id)?;
            }
        }
        match step.exception {
            None => self.require_current_reads_of(step, |service| self.lacks_frontend(service)),
            Some(_) => Ok(()),
        }
    }

    pub(super) fn check_destination_removal(
        &self,
        step: &Step,
        filter: &Arc<Filter>,
        addresses: &[IpAddr],
    ) -> Result<(), Wait> {
        let world = &*self.world;
        let is_there =
            |address: &IpAddr| world.traffic.security.at(*address).planned.contains(filter);
        needs(addresses.iter().all(is_there), "the rule to be added")?;
        // A restriction never waits for these.
        if step.exception.is_none() {
            self.require_current_reads()?;
            self.require_known_members(filter, addresses)?;
        }
        // Someone else's write may be adding a rule that the deny rule guards.
        let frontends = addresses
            .iter()
            .filter_map(|address| world.frontends.at(&AddressKey::Private(*address)));
        let mut operations = frontends
            .filter_map(|usage| running_operation(world.snapshot, usage.load_balancer.id()));
        operations
            .find(|_| !filter.allow)
            .map_or(Ok(()), |doubt| Err(doubt.into()))
    }

    /// Reads may miss the machine of a Node that has just registered, and its scale set's model may have made it a member.
    fn require_found_if_new(&self, node: usize) -> Result<(), Wait> {
        let snapshot = self.world.snapshot;
        let unfound = self
            .world
            .topology
            .node_machines
            .get(node)
            .filter(|node_machine| node_machine.machine.is_none());
        let Some(node_machine) = unfound else {
            return Ok(());
        };
        let arrival = snapshot.cluster.arrivals.get(&node_machine.node.subject());
        match (&node_machine.node.spec.provider_id, arrival) {
            (ProviderId::Azure(id), Some(arrival)) if snapshot.activity.is_live() => Ok(answered(
                &snapshot.azure,
                Read::Get(id.clone()),
                later(*arrival, LAG_BOUND),
            )?),
            _ => Ok(()),
        }
    }

    /// A new frontend must not open, and then close again because its predecessor's security rules are going.
    pub(super) fn require_no_allow_is_going(
        &self,
        id: &ResourceId,
        rule: &RuleSpec,
    ) -> Result<(), Wait> {
        let world = &*self.world;
        let is_new = world
            .frontends
            .get(id, &lower(&rule.frontend.name))
            .is_none();
        let Some(address) = rule.frontend.ip.filter(|_| is_new) else {
            return Ok(());
        };
        let (filters, flow) = (world.traffic.security.at(address), Flow::planned(id, rule));
        let is_going = |filter: &Arc<Filter>| {
            filter.allow && flow.is_covered_by(filter) && !filters.planned.contains(filter)
        };
        needs(
            !filters.possible.iter().any(is_going),
            "earlier security rules on its address to go",
        )
    }

    /// An address may still be a member's, though the pool, the machine or the Node does not show it.
    fn require_known_members(&self, filter: &Filter, addresses: &[IpAddr]) -> Result<(), Wait> {
        let (world, traffic) = (&*self.world, &self.world.traffic);
        let mut flows = traffic
            .flows
            .iter()
            .filter(|flow| flow.is_on_nodes() && flow.is_covered_by(filter));
        flows.try_for_each(|flow| {
            let mut nodes = addresses
                .iter()
                .flat_map(|address| traffic.backends_at(*address));
            let under_way = nodes.find_map(|node| world.change_under_way(*node));
            if let Some(doubt) =
                under_way.or_else(|| running_operation(world.snapshot, &flow.load_balancer))
            {
                return Err(doubt.into());
            }
            for node in addresses
                .iter()
                .flat_map(|address| traffic.backends_at(*address))
            {
                self.require_found_if_new(*node)?;
            }
            let is_nobodys =
                |address: &IpAddr| traffic.backends_at(*address).is_empty() && is_private(*address);
            let lacks_address = |node: usize| traffic.backends[node].addresses.is_empty();
            needs(
                !(addresses.iter().any(is_nobodys)
                    && traffic.possible_nodes(&flow.pool).any(lacks_address)),
                "every member's Node to show its address",
            )
        })
    }
}
