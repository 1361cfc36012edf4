//! The preconditions of security rules. An address enters a rule only while it is surely ours, and leaves one only once
//! it is known that nothing at that address needs the rule.

use std::{net::IpAddr, sync::Arc};

use super::{Gate, Outstanding, preconditions::needs};
use crate::{
    model::{Edit, Provisioning, ResourceId, RuleSpec, SecurityFilter, lower},
    plan::services::{
        observe::{AddressKey, Flow},
        step::{Step, Wait},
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
        for address in addresses {
            let Some(public_ip) = world.public_ips.at(*address) else {
                continue;
            };
            let pending = world.snapshot.activity.pending.get(&public_ip.id);
            let mut parts = pending.iter().flat_map(|parts| parts.iter());
            if parts.any(|part| part.edits.contains(&Edit::Delete))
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
        filter: &Arc<SecurityFilter>,
        addresses: &[IpAddr],
    ) -> Result<(), Wait> {
        let world = &*self.world;
        let is_there =
            |address: &IpAddr| world.traffic.security.at(*address).planned.contains(filter);
        needs(addresses.iter().all(is_there), "the rule to be added")?;
        // A restriction closes a Service, so it never waits for reads.
        if step.exception.is_none() {
            self.require_current_reads()?;
            self.require_known_members(filter, addresses)?;
        }
        // Someone else's write to the load balancer may be adding a flow that only this deny rule keeps closed.
        let frontends = addresses
            .iter()
            .filter_map(|address| world.frontends.at(&AddressKey::Private(*address)));
        for usage in frontends.filter(|_| !filter.allow) {
            self.require_no_operation(usage.load_balancer.id())?;
        }
        Ok(())
    }

    /// The security group has been read while nobody was writing it, or is known not to exist.
    pub(super) fn require_known_security_rules(&self) -> Result<(), Wait> {
        match &self.world.traffic.security.doubt {
            Some(doubt) if !self.world.lacks_security_group() => Err(doubt.clone().into()),
            _ => Ok(()),
        }
    }

    /// No security rule is still to be removed from the address, and none there covers a flow that is left.
    pub(super) fn require_no_security_rules(&self, address: IpAddr) -> Result<(), Wait> {
        let traffic = &self.world.traffic;
        let is_going = self
            .outstanding
            .contains(&Outstanding::SecurityRemoval(address));
        let is_in_use = !traffic.security.at(address).possible.is_empty()
            && !traffic.flows_at(address).is_empty();
        needs(!is_going && !is_in_use, "its security rules to go")
    }

    /// A new frontend must not open, and then close again because earlier security rules at its destinations are going.
    pub(super) fn require_no_allow_is_going(
        &self,
        id: &ResourceId,
        rule: &RuleSpec,
    ) -> Result<(), Wait> {
        let world = &*self.world;
        if world
            .frontends
            .get(id, &lower(&rule.frontend.name))
            .is_some()
        {
            return Ok(());
        }
        let flow = Flow::planned(id, rule);
        let destinations = match flow.is_on_nodes() {
            true => world.traffic.destinations_of(&flow),
            false => Vec::from_iter(flow.address),
        };
        for address in destinations {
            let filters = world.traffic.security.at(address);
            let is_going = |filter: &Arc<SecurityFilter>| {
                filter.allow && flow.is_covered_by(filter) && !filters.planned.contains(filter)
            };
            needs(
                !filters.possible.iter().any(is_going),
                "earlier security rules on its address to go",
            )?;
        }
        Ok(())
    }

    /// An address keeps a rule that a flow needs for as long as the address may be that of a member of the flow's pool.
    fn require_known_members(
        &self,
        filter: &SecurityFilter,
        addresses: &[IpAddr],
    ) -> Result<(), Wait> {
        let world = &*self.world;
        for flow in &world.traffic.flows {
            if !flow.is_on_nodes() || !flow.is_covered_by(filter) {
                continue;
            }
            self.require_no_operation(&flow.load_balancer)?;
            for address in addresses {
                world.require_known_membership(&flow.pool, *address)?;
                needs(
                    !world.may_be_of_node_without_address(&flow.pool, *address),
                    "every member's Node to show its address",
                )?;
            }
        }
        Ok(())
    }
}
