//! The preconditions of frontends, rules and probes. No write leaves a load balancer with a reference to something that
//! it lacks, and no frontend goes while it is the only proof that something else is ours.

use itertools::Itertools;

use super::{Gate, Outstanding, preconditions::needs};
use crate::{
    model::{
        FRONTENDS, FrontendAddress, FrontendSpec, Intent, InternedStr, ResourceId, RuleSpec,
        StepKey, Subject, lower,
    },
    plan::services::{
        observe::{AddressKey, FrontendUsage},
        step::{Step, Wait},
    },
};

impl Gate<'_, '_> {
    pub(super) fn check_frontend(&self, step: &Step, frontend: &FrontendSpec) -> Result<(), Wait> {
        let id = &step.resource;
        self.require_known(id)?;
        self.require_current_reads_of(step, |service| self.lacks_frontend(service))?;
        if let FrontendAddress::Public(public_ip) = &frontend.address {
            self.require_unwritten(public_ip)?;
        }
        match self.world.frontends.get(id, &lower(&frontend.name)) {
            Some(replaced) => self.require_other_proof(replaced),
            None => Ok(()),
        }
    }

    /// Azure refuses a load balancer that has no frontend.
    pub(super) fn require_any_frontend(&self, id: &ResourceId) -> Result<(), Wait> {
        needs(!self.layouts[id].frontends.is_empty(), "its frontend")
    }

    pub(super) fn check_rule(&self, id: &ResourceId, rule: &RuleSpec) -> Result<(), Wait> {
        let layout = &self.layouts[id];
        let address = layout.frontends.get(&lower(&rule.frontend.name));
        let wanted = AddressKey::wanted(&rule.frontend.address);
        needs(address == Some(&wanted), "its frontend")?;
        needs(layout.pools.contains(&lower(rule.pool.name())), "its pool")?;
        self.require_no_allow_is_going(id, rule)?;
        self.require_free_port(id, rule)
    }

    /// A Service that keeps what it has, because it is invalid or refused, also keeps a port that its manifest has dropped.
    fn require_free_port(&self, id: &ResourceId, rule: &RuleSpec) -> Result<(), Wait> {
        let (traffic, frontend) = (&self.world.traffic, lower(&rule.frontend.name));
        let Some(usage) = self.world.frontends.get(id, &frontend) else {
            return Ok(());
        };
        let owners = usage.rules.iter().flat_map(|present| &present.owner);
        for owner in owners.dedup() {
            if self.desired.service(owner).is_some() {
                continue;
            }
            for position in traffic.flows_of(owner) {
                let flow = &traffic.flows[*position];
                let has_the_port = flow.exists.planned
                    && flow.load_balancer == *id
                    && flow.frontend == frontend
                    && flow.has_port_of(rule);
                needs(!has_the_port, "another Service to give up the port")?;
            }
        }
        Ok(())
    }

    pub(super) fn check_probe_removal(
        &self,
        id: &ResourceId,
        name: &InternedStr,
    ) -> Result<(), Wait> {
        let is_used = self.layouts[id].has_rule(|rule| rule.probe.as_ref() == Some(name));
        needs(!is_used, "the rules that use the probe to go")
    }

    /// The step's owner has no load-balancing rule left anywhere.
    pub(super) fn require_no_rules_of_owner(&self, step: &Step) -> Result<(), Wait> {
        let Some(Subject::Service(key)) = &step.key.owner else {
            return Ok(());
        };
        let Some(service) = self.world.snapshot.cluster.services.get(key) else {
            return Ok(());
        };
        let flows = self.world.traffic.flows_of(&service.prefix);
        needs(flows.is_empty(), "its rules to go")
    }

    pub(super) fn check_frontend_removal(
        &self,
        id: &ResourceId,
        name: &InternedStr,
    ) -> Result<(), Wait> {
        let (layout, desired) = (&self.layouts[id], &self.desired.load_balancers[id]);
        needs(
            !layout.has_rule(|rule| rule.frontends.contains(name)),
            "the frontend's rules to go",
        )?;
        if let Some(usage) = self.world.frontends.get(id, name) {
            let new_link = Outstanding::PrivateLink(id.child(FRONTENDS, name));
            needs(
                usage.private_links.is_empty() && !self.outstanding.contains(&new_link),
                "its private link service to go",
            )?;
            self.require_other_proof(usage)?;
        }
        needs(
            !(layout.frontends.len() == 1 && desired.is_wanted),
            "another frontend, since a load balancer needs one",
        )?;
        // An unused frontend proves that the unused pools are ours to clear, so the last such frontend waits for them.
        let mut unused = desired.unused_frontends.iter();
        if unused
            .any(|(other, _)| other.name != *name && layout.frontends.contains_key(&other.name))
        {
            return Ok(());
        }
        self.require_unused_pools_empty(id)
    }

    fn require_unused_pools_empty(&self, id: &ResourceId) -> Result<(), Wait> {
        let (layout, activity) = (&self.layouts[id], &self.world.snapshot.activity);
        let removal = StepKey::new(None, Intent::Remove);
        let is_refused = activity.refusal(id, &removal).is_some();
        for pool in &self.desired.load_balancers[id].unused_pools {
            if !layout.pools.contains(&lower(pool.id.name())) {
                continue;
            }
            needs(
                pool.addresses.is_empty() || is_refused,
                "the pool's members to leave",
            )?;
            match self.require_empty(pool.id, &pool.remaining_members) {
                // A member that will not leave keeps a Service from being deleted only if the load balancer must go too.
                Err(Wait::Fix(_)) if layout.frontends.len() != 1 => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// A frontend may be the only proof that the security rules on its address are ours. Those rules then go first.
    fn require_other_proof(&self, usage: &FrontendUsage) -> Result<(), Wait> {
        let world = &*self.world;
        let Some(address) = world.address_of(usage.frontend).known()? else {
            return Ok(());
        };
        let has_creator = world
            .public_ips
            .at(address)
            .is_some_and(|found| world.public_ips.creator(&world.owners, found).is_some());
        if has_creator || !world.destinations.publishers(address).is_empty() {
            return Ok(());
        }
        let service = world.owners.of(usage.frontend.owner.as_ref()).service();
        if usage.frontend.public_ip.is_some() || service.is_none_or(|it| it.access.restricted) {
            self.require_known_security_rules()?;
        }
        self.require_no_security_rules(address)
    }
}
