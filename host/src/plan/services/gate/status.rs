//! An address is published only once the Service works there, and a finalizer goes only once no unread place can hold
//! anything of the Service.

use std::net::IpAddr;

use jiff::Timestamp;

use super::{Gate, Outstanding, closed, preconditions::needs};
use crate::{
    model::{Read, ResourceId, Service},
    plan::{
        fact::{answered, confirmed_absent},
        services::{
            desired::DesiredService,
            observe::{Flow, World},
            step::Wait,
        },
    },
};

impl<'a> Gate<'_, 'a> {
    /// The world as the admitted steps may leave it.
    pub fn world(&self) -> &World<'a> {
        self.world
    }

    /// Succeeds if the Service works at these addresses. To be asked after every step has been judged.
    pub fn may_publish(&self, desired: &DesiredService, addresses: &[IpAddr]) -> Result<(), Wait> {
        let (service, traffic) = (desired.service, &self.world.traffic);
        let write = Outstanding::FrontendOrRule(service.subject());
        needs(!self.outstanding.contains(&write), "its frontend and rules")?;
        for rule in desired.rules() {
            self.require_secured(&Flow::planned(&desired.load_balancer, rule))?;
        }
        for pool in desired.frontends.iter().map(|frontend| &frontend.pool) {
            let is_empty = traffic
                .pools
                .get(pool)
                .is_none_or(|pool| pool.members.sure.is_clear());
            if is_empty && self.is_filling(pool) {
                return Err(Wait::Needs(format!(
                    "a first member of {}",
                    pool.describe()
                )));
            }
        }
        // The status may be the last proof that the security rules on an address are ours.
        for former in service.ingress().filter(|own| !addresses.contains(own)) {
            needs(
                !self
                    .outstanding
                    .contains(&Outstanding::SecurityRemoval(former)),
                "the security rules of its former address to go",
            )?;
        }
        Ok(())
    }

    /// While nodes come and go some member always lacks its rules, so one member that has them is enough.
    fn require_secured(&self, flow: &Flow) -> Result<(), Wait> {
        let traffic = &self.world.traffic;
        let terms = self.desired.terms(self.world, flow);
        let Some(permitted) = &terms.permitted else {
            return Ok(());
        };
        if let Some(doubt) = traffic
            .security
            .doubt
            .as_ref()
            .filter(|_| terms.is_restricted || !flow.internal)
        {
            return Err(Wait::Read(doubt.clone()));
        }
        let is_secured = |address: &IpAddr| {
            traffic
                .security
                .least_open(flow, *address)
                .sources(flow)
                .includes(permitted)
                && closed::check_flow(traffic, flow, &terms, vec![*address]).is_ok()
        };
        let destinations = traffic.destinations_of(flow);
        needs(
            destinations.is_empty() || destinations.iter().any(is_secured),
            "its security rules",
        )
    }

    /// For a Service that has no step left. Succeeds if no unread place can hold anything of it.
    pub fn may_release(&self, service: &Service) -> Result<(), Wait> {
        let (world, snapshot) = (&*self.world, self.world.snapshot);
        let (azure, settings, options) = (&snapshot.azure, world.settings, &service.options);
        let is_published = service.ingress().next().is_some();
        let may_be_unseen = snapshot.cluster.inherited.contains(&service.key) && !is_published;
        let after = snapshot
            .activity
            .earlier_writes_show_at()
            .filter(|_| may_be_unseen)
            .unwrap_or(Timestamp::MIN);
        answered(azure, Read::List(settings.load_balancers()), after)?;
        answered(azure, Read::List(settings.public_ips(None)), after)?;

        let mut lists = Vec::new();
        if let Some(group) = &options.public_ip_group {
            lists.push(settings.public_ips(Some(group)));
        }
        if let Some(link) = &options.private_link
            && !settings.azure_stack
        {
            lists.push(settings.private_link_services(link.group.as_deref()));
        }
        for list in lists.into_iter().map(Read::List) {
            // A group that the controller may not even list, such as a mistyped one, holds nothing that it made.
            let reading = azure.readings.get(&list);
            if !reading.is_some_and(|reading| reading.is_refused) {
                answered(azure, list, after)?;
            }
        }
        if is_published {
            let profiles = settings
                .load_balancer_profiles
                .iter()
                .map(|profile| settings.with_class(&profile.name));
            for id in profiles
                .chain([settings.default_load_balancer()])
                .map(|name| settings.load_balancer_id(&name, options.internal))
            {
                if !azure.contains(&id) {
                    confirmed_absent(azure, &id, Timestamp::MIN)?;
                }
            }
        }
        let is_public = !options.internal
            || service
                .ingress()
                .any(|address| world.public_ips.at(address).is_some());
        if !service.access.unmanaged && (service.access.restricted || is_public) {
            self.require_known_security_rules()?;
        }
        Ok(())
    }

    /// Whether some node is on its way into the pool.
    pub fn is_filling(&self, pool: &ResourceId) -> bool {
        self.outstanding.contains(&Outstanding::Join(pool.clone()))
    }
}
