//! What one Service should have on its load balancer, or why that cannot be had.

use std::{net::IpAddr, sync::Arc};

use super::{
    Findings, KEPT,
    claims::{self, FrontendClaims},
    limits::Demand,
    needs_fix, private, public, rules,
};
use crate::{
    model::{
        Family, Frontend, FrontendAddress, FrontendSpec, LoadBalancer, POOLS, ProbeSpec, Read,
        ResourceId, RuleKind, RuleSpec, Service, ServiceFrontend, Sku, Target, names,
        service::Protocol,
    },
    plan::services::{
        observe::{AddressKey, Flow, World, connections},
        step::Wait,
    },
};

pub struct DesiredService<'a> {
    pub service: &'a Service,
    pub load_balancer: ResourceId,
    /// The load balancer's own, if it exists.
    pub sku: Sku,
    /// One for each IP family.
    pub frontends: Vec<DesiredFrontend<'a>>,
    /// The addresses in `azure-additional-public-ips` that the Service may have.
    pub additional: Vec<IpAddr>,
}

pub struct DesiredFrontend<'a> {
    pub spec: Arc<FrontendSpec>,
    /// Its public IP is made for this Service.
    pub is_own: bool,
    /// The frontend that has the address already, which may be another Service's.
    pub current: Option<&'a Frontend>,
    pub readiness: Readiness,
    pub pool: ResourceId,
    /// The pool that its rules are still to leave.
    pub former_pool: Option<ResourceId>,
    pub rules: Vec<RuleSpec>,
    pub probes: Vec<ProbeSpec>,
    /// Positions in `rules`, sorted by frontend port.
    by_port: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Readiness {
    /// The public IP is still to be made or repaired.
    AwaitsPublicIp,
    /// The address must first leave another load balancer.
    AddressInUse,
    Ready,
}

/// The address that a Service is to have in one family.
pub(super) struct ChosenAddress {
    pub address: FrontendAddress,
    pub ip: Option<IpAddr>,
    pub is_own: bool,
    pub readiness: Readiness,
}

impl<'a> DesiredService<'a> {
    pub(super) fn resolve(
        world: &World<'a>,
        claims: &FrontendClaims,
        service: &'a Service,
        target: &Target,
        findings: &mut Findings,
    ) -> Result<Self, Wait> {
        let load_balancer = world
            .topology
            .load_balancer_id(&target.load_balancer, service.options.internal);
        let existing = world.snapshot.azure.load_balancers.get(&load_balancer);
        let sku = world.sku_of(&load_balancer);
        let mut desired = Self {
            service,
            load_balancer,
            sku,
            frontends: Vec::new(),
            additional: Vec::new(),
        };
        desired.check_load_balancer(world, existing.map(AsRef::as_ref), findings)?;
        for family in service.families() {
            let name = world.topology.pool_name(&target.pool, service, *family);
            let pool = match existing {
                Some(existing) => existing.pool_id(&name),
                None => desired.load_balancer.child(POOLS, &name),
            };
            if let Some(id) = [&desired.load_balancer, &pool]
                .into_iter()
                .find(|id| !names::fits(id.name()))
            {
                return needs_fix(format!(
                    "the name of {} is too long for Azure; shorten --cluster-name or loadBalancerName",
                    id.describe()
                ));
            }
            let frontend = desired.resolve_frontend(world, claims, *family, pool, findings)?;
            claims.check_ports(world, &desired, &frontend)?;
            claims::check_ha_ports(world, service, &frontend)?;
            desired.frontends.push(frontend);
        }
        desired.check_private_endpoints(world)?;
        Ok(desired)
    }

    fn check_load_balancer(
        &self,
        world: &World,
        existing: Option<&LoadBalancer>,
        findings: &mut Findings,
    ) -> Result<(), Wait> {
        let (service, sku) = (self.service, self.sku);
        let uses_sctp = service
            .spec
            .ports
            .iter()
            .any(|port| port.protocol == Protocol::Sctp);
        if uses_sctp && !(service.options.internal && sku == Sku::Standard) {
            return needs_fix(
                "Azure carries SCTP only on an internal Standard load balancer; use one, or TCP",
            );
        }
        let Some(existing) = existing else {
            return Ok(());
        };
        if existing.is_internal() != service.options.internal {
            let kind = if existing.is_internal() {
                "private"
            } else {
                "public"
            };
            return needs_fix(format!(
                "{} has {kind} frontends, and Azure cannot mix the two kinds; set loadBalancerName to another name",
                existing.id().describe()
            ));
        }
        if sku != world.settings.sku {
            let message = format!(
                "{} is {sku} but loadBalancerSku is {}; it stays in use until you upgrade or delete it",
                existing.id().describe(),
                world.settings.sku
            );
            findings.warn(service.subject(), KEPT, message);
        }
        Ok(())
    }

    fn resolve_frontend(
        &self,
        world: &World<'a>,
        claims: &FrontendClaims,
        family: Family,
        pool: ResourceId,
        findings: &mut Findings,
    ) -> Result<DesiredFrontend<'a>, Wait> {
        let ChosenAddress {
            address,
            ip,
            is_own,
            mut readiness,
        } = match self.service.options.internal {
            true => private::choose(world, self, family, findings)?,
            false => public::choose(world, self, family, findings)?,
        };
        let usage = AddressKey::wanted(&address).and_then(|key| world.frontends.at(&key));
        let current = usage.filter(|usage| *usage.load_balancer.id() == self.load_balancer);
        match (current, usage) {
            (Some(_), _) => readiness = Readiness::Ready,
            (None, Some(elsewhere)) => {
                claims::check_will_be_vacated(world, self.service, elsewhere)?;
                readiness = readiness.min(Readiness::AddressInUse);
            }
            (None, None) => {}
        }
        let is_new = if self.service.options.internal {
            current.is_none()
        } else {
            ip.is_none()
        };
        if is_new && world.settings.has_zones(self.sku) {
            world.require(Read::Zones)?;
        }
        let name = claims.frontend_name(world, self, family, &address, current)?;
        let spec = Arc::new(FrontendSpec {
            name,
            family,
            address,
            ip,
        });
        let has_outbound_rule = current.is_some_and(|usage| {
            usage
                .rules
                .iter()
                .any(|rule| rule.kind == RuleKind::Outbound)
        });
        let (rules, probes) = rules::wanted(world.settings, self, &spec, &pool, has_outbound_rule)?;
        let flows = world.flows_of(&self.service.prefix);
        let mut here =
            flows.filter(|flow| flow.load_balancer == self.load_balancer && flow.family == family);
        let former_pool = here
            .find(|flow| flow.pool != pool)
            .map(|flow| flow.pool.clone());
        let current = current.map(|usage| usage.frontend);
        let mut by_port = Vec::from_iter(0..rules.len());
        by_port.sort_by_key(|rule| rules[*rule].frontend_port);
        Ok(DesiredFrontend {
            by_port,
            spec,
            is_own,
            current,
            readiness,
            pool,
            former_pool,
            rules,
            probes,
        })
    }

    /// Refuses a change that would take away a frontend that private endpoints are connected to.
    fn check_private_endpoints(&self, world: &World) -> Result<(), Wait> {
        let prefix = &self.service.prefix;
        let is_kept = |used: &ServiceFrontend| {
            self.frontends.iter().any(|frontend| {
                frontend
                    .current
                    .is_some_and(|kept| std::ptr::eq(kept, used.frontend))
            })
        };
        for used in world.topology.service_frontends(prefix) {
            if used.frontend.owner.as_ref() != Some(prefix) || is_kept(used) {
                continue;
            }
            let Some(usage) = world
                .frontends
                .get(used.load_balancer.id(), &used.frontend.name)
            else {
                continue;
            };
            if let Some(link) = world
                .private_links(usage)?
                .iter()
                .find(|link| !connections(link).is_empty())
            {
                return needs_fix(format!(
                    "this change needs a new frontend, which would cut the connections of {}; undo it, or remove them first",
                    link.id.describe()
                ));
            }
        }
        Ok(())
    }

    pub fn readiness(&self) -> Readiness {
        self.frontends
            .iter()
            .map(|frontend| frontend.readiness)
            .min()
            .unwrap_or(Readiness::Ready)
    }

    pub(super) fn awaited(&self) -> Option<Wait> {
        match self.readiness() {
            Readiness::AwaitsPublicIp => Some(Wait::Needs("its public IP".into())),
            Readiness::AddressInUse => Some(Wait::Needs(
                "its address to leave another load balancer".into(),
            )),
            Readiness::Ready => None,
        }
    }

    pub fn rules(&self) -> impl Iterator<Item = &RuleSpec> {
        self.frontends.iter().flat_map(|frontend| &frontend.rules)
    }

    /// The desired frontend that keeps the existing frontend of this name on the Service's load balancer.
    pub fn staying_on(&self, name: &str) -> Option<&DesiredFrontend<'a>> {
        self.frontends.iter().find(|frontend| {
            frontend
                .current
                .is_some_and(|current| current.name.as_str() == name)
        })
    }

    /// Whether the Service may give up what it has on another load balancer. An internal address serves until the public
    /// one does. A public one goes at once, because turning internal is a restriction.
    pub(super) fn may_leave(&self, world: &World, internal: bool) -> bool {
        let turns_public = internal && !self.service.options.internal;
        if self.readiness() == Readiness::AwaitsPublicIp {
            return false;
        }
        let flows = world.flows_of(&self.service.prefix);
        let arrived =
            flows.filter(|flow| flow.exists.sure && flow.load_balancer == self.load_balancer);
        !(turns_public && arrived.count() < self.rules().count())
    }

    pub(super) fn demand(&self) -> Demand<'a> {
        Demand {
            service: self.service,
            load_balancer: self.load_balancer.clone(),
            sku: self.sku,
            frontends: self
                .frontends
                .iter()
                .filter(|frontend| frontend.current.is_none())
                .count(),
            rules: self
                .frontends
                .iter()
                .map(|frontend| (frontend.pool.clone(), frontend.rules.len()))
                .collect(),
        }
    }
}

impl DesiredFrontend<'_> {
    /// The rule that has the flow's protocol and port.
    pub fn rule_for(&self, flow: &Flow) -> Option<&RuleSpec> {
        let first = self
            .by_port
            .partition_point(|rule| self.rules[*rule].frontend_port < flow.port);
        let rules = self.by_port[first..].iter().map(|rule| &self.rules[*rule]);
        rules
            .take_while(|rule| rule.frontend_port == flow.port)
            .find(|rule| flow.has_port_of(rule))
    }

    /// A pinned address may turn out to be someone else's, so it counts only once Azure has put it on the frontend.
    pub fn proven_address(&self) -> Option<IpAddr> {
        self.spec
            .ip
            .filter(|_| self.current.is_some() || self.is_own)
    }
}
