//! The controller's security rules, derived from every flow that is wanted or may exist.

mod capacity;
mod existing;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use rustc_hash::{FxHashMap, FxHashSet};

use self::capacity::Capacity;
use super::{
    Desired, DesiredFrontend, DesiredService, Findings, INVALID_ANNOTATION, additional,
    terms::listed_sources,
};
use crate::{
    model::{
        ANY, AZURE_LOAD_BALANCER, Family, FrontendAddress, InternedStr, ResourceId, RuleProtocol,
        SecurityFilter, Service, Settings, Sources, service::RequestedAddress,
    },
    plan::services::{
        observe::{MemberSet, World},
        step::Wait,
    },
};

pub type Ports = BTreeSet<(RuleProtocol, u16)>;

/// One filter that a Service needs at some destinations.
#[derive(Clone)]
pub struct NeededFilter {
    /// The Service's prefix.
    pub owner: InternedStr,
    pub filter: Arc<SecurityFilter>,
    /// Empty while the address is yet to be allocated.
    pub destinations: Arc<[IpAddr]>,
}

#[derive(Default)]
pub struct DesiredSecurity {
    pub needs: Vec<NeededFilter>,
    entries: FxHashMap<Arc<SecurityFilter>, FxHashSet<IpAddr>>,
    capacity: Capacity,
    /// By address, the prefixes of the Services that pin it.
    pinned_addresses: FxHashMap<IpAddr, Vec<InternedStr>>,
    /// The same, by the name of a public IP in lower case.
    pinned_names: FxHashMap<String, Vec<InternedStr>>,
}

/// Some of a Service's ports, and the destinations that the security group sees on their packets.
struct SecuredPorts {
    family: Family,
    destinations: Arc<[IpAddr]>,
    ports: Ports,
    is_on_nodes: bool,
    /// Other Services use these addresses too, so a deny rule must keep to these ports.
    is_shared: bool,
}

impl DesiredSecurity {
    pub(super) fn new(world: &World) -> Self {
        let mut new = Self {
            capacity: Capacity::new(world),
            ..Self::default()
        };
        for service in &world.topology.services {
            for pin in service.options.pins.values() {
                let pinning = match pin {
                    RequestedAddress::Address(ip) => new.pinned_addresses.entry(*ip).or_default(),
                    RequestedAddress::Name(name) => {
                        new.pinned_names.entry(name.to_lowercase()).or_default()
                    }
                    RequestedAddress::Prefix(_) => continue,
                };
                pinning.push(service.prefix.clone());
            }
        }
        new
    }

    pub fn wants(&self, filter: &SecurityFilter, destination: IpAddr) -> bool {
        self.entries
            .get(filter)
            .is_some_and(|destinations| destinations.contains(&destination))
    }

    /// The rules that a manifest asks for, if the security group has room for them.
    pub(super) fn check(
        &self,
        world: &World,
        members: &FxHashMap<ResourceId, MemberSet>,
        desired: &DesiredService,
    ) -> Result<Vec<NeededFilter>, Wait> {
        let service = desired.service;
        let mut needs = Vec::new();
        if service.access.unmanaged || world.settings.security_group.is_none() {
            return Ok(needs);
        }
        for frontend in &desired.frontends {
            let (family, is_on_nodes) =
                (frontend.spec.family, desired.is_secured_on_nodes(frontend));
            let destinations = match is_on_nodes {
                true => node_addresses(
                    world,
                    members,
                    [&frontend.pool].into_iter().chain(&frontend.former_pool),
                    family,
                ),
                false => frontend.proven_address().into_iter().collect(),
            };
            let is_shared = is_on_nodes
                || self.is_shared(
                    world,
                    &service.prefix,
                    frontend.spec.ip,
                    public_ip_of(frontend),
                );
            let secured = SecuredPorts {
                family,
                destinations,
                ports: ports_of(service, is_on_nodes),
                is_on_nodes,
                is_shared,
            };
            needs.extend(secured.needs_of_manifest(world.settings, service));
        }
        self.capacity.check(world, &service.prefix, &needs)?;
        Ok(needs)
    }

    pub(super) fn reserve(&mut self, world: &World, needs: &[NeededFilter]) {
        self.capacity.reserve(world, needs);
    }

    pub(super) fn want(&mut self, needs: Vec<NeededFilter>) {
        for need in &needs {
            self.entries
                .entry(need.filter.clone())
                .or_default()
                .extend(need.destinations.iter());
        }
        self.needs.extend(needs);
    }

    /// Wants all of `needs` if they fit in the security group. Otherwise it wants the deny rules that fit, and what the
    /// group has already.
    fn want_what_fits<'a>(
        &mut self,
        world: &World<'a>,
        owner: &InternedStr,
        needs: Vec<NeededFilter>,
        findings: &mut Findings<'a>,
    ) {
        let Err(wait) = self.capacity.check(world, owner, &needs) else {
            self.reserve(world, &needs);
            return self.want(needs);
        };
        findings.waiting.extend(
            world
                .owners
                .of(Some(owner))
                .service()
                .map(|service| (service, wait)),
        );
        for mut need in needs {
            if need.filter.allow
                || self
                    .capacity
                    .check(world, owner, std::slice::from_ref(&need))
                    .is_err()
            {
                let is_present = |address: &IpAddr| {
                    world
                        .traffic
                        .security
                        .at(*address)
                        .planned
                        .contains(&need.filter)
                };
                need.destinations = need
                    .destinations
                    .iter()
                    .copied()
                    .filter(is_present)
                    .collect();
            } else {
                self.reserve(world, std::slice::from_ref(&need));
            }
            self.want(vec![need]);
        }
    }

    /// Whether another Service has a flow on the address, or pins it.
    fn is_shared(
        &self,
        world: &World,
        owner: &InternedStr,
        address: Option<IpAddr>,
        public_ip: Option<&ResourceId>,
    ) -> bool {
        let Some(address) = address else { return false };
        let by_name = public_ip.and_then(|id| self.pinned_names.get(&id.name().to_lowercase()));
        let by_address = self.pinned_addresses.get(&address);
        let mut pinning = by_address.into_iter().chain(by_name).flatten();
        let flows = world.traffic.flows_at(address).into_iter();
        let mut using = flows
            .map(|flow| &world.traffic.flows[flow])
            .filter(|flow| flow.address == Some(address));
        pinning.any(|prefix| prefix != owner) || using.any(|flow| flow.owner != *owner)
    }
}

impl<'a> Desired<'a> {
    /// An additional address is published first, so that the status proves whose its security rules are.
    pub(super) fn secure_additional_addresses(
        &mut self,
        world: &World<'a>,
        findings: &mut Findings<'a>,
    ) {
        for desired in &mut self.services {
            let service = desired.service;
            if service.access.restricted
                && !service.access.unmanaged
                && world.settings.security_group.is_none()
            {
                let message = "its source restrictions have no effect without a security group; set securityGroupName in azure.json";
                findings.warn(service.subject(), INVALID_ANNOTATION, message);
            }
            desired.additional = additional::accepted(world, service, findings);
            if desired.additional.is_empty() || service.access.unmanaged {
                continue;
            }
            let published: FxHashSet<IpAddr> = service.ingress().collect();
            let mut needs = Vec::new();
            for frontend in &desired.frontends {
                let family = frontend.spec.family;
                let is_wanted = |address: &IpAddr| {
                    Family::of(*address) == family
                        && published.contains(address)
                        && Some(*address) != frontend.spec.ip
                };
                let destinations: Arc<[IpAddr]> = desired
                    .additional
                    .iter()
                    .copied()
                    .filter(is_wanted)
                    .collect();
                if !destinations.is_empty() {
                    let ports = ports_of(service, !service.options.floating_ip);
                    let secured = SecuredPorts {
                        family,
                        destinations,
                        ports,
                        is_on_nodes: false,
                        is_shared: false,
                    };
                    needs.extend(secured.needs_of_manifest(world.settings, service));
                }
            }
            self.security
                .want_what_fits(world, &service.prefix, needs, findings);
        }
    }
}

impl DesiredService<'_> {
    /// Azure has no floating IP for internal IPv6, so a restriction can only take effect on the nodes.
    fn is_secured_on_nodes(&self, frontend: &DesiredFrontend) -> bool {
        let service = self.service;
        let is_internal_ipv6 = service.options.internal && frontend.spec.family == Family::IPv6;
        !service.uses_ha_ports(self.sku)
            && (!service.options.floating_ip || (is_internal_ipv6 && service.access.restricted))
    }
}

fn public_ip_of<'f>(frontend: &'f DesiredFrontend) -> Option<&'f ResourceId> {
    if let FrontendAddress::Public(id) = &frontend.spec.address {
        Some(id)
    } else {
        None
    }
}

/// The addresses of the Nodes that are in these pools or about to be.
fn node_addresses<'p>(
    world: &World,
    members: &FxHashMap<ResourceId, MemberSet>,
    pools: impl IntoIterator<Item = &'p ResourceId>,
    family: Family,
) -> Arc<[IpAddr]> {
    let mut addresses = Vec::new();
    for pool in pools {
        let mut nodes: MemberSet = world.traffic.possible_nodes(pool).collect();
        if let Some(observed) = world.traffic.pools.get(pool) {
            nodes.difference_with(&observed.unread);
        }
        nodes.extend(members.get(pool).into_iter().flat_map(MemberSet::ones));
        world.add_followers(&mut nodes);
        addresses.extend(
            nodes
                .ones()
                .flat_map(|node| world.traffic.member_addresses(pool, family, node)),
        );
    }
    addresses.sort_unstable();
    addresses.dedup();
    addresses.into()
}

impl SecuredPorts {
    fn needs_of_manifest(&self, settings: &Settings, service: &Service) -> Vec<NeededFilter> {
        let sources = listed_sources(service, self.family, service.options.internal);
        let mut filters = allow_filters(settings, self.family, &sources, &self.ports);
        if service.access.deny_rest {
            filters.extend(self.deny_filters(settings));
        }
        self.needs(&service.prefix, filters)
    }

    /// A deny rule comes before Azure's default rules, so on nodes the probes need a rule of their own.
    fn deny_filters(&self, settings: &Settings) -> Vec<Arc<SecurityFilter>> {
        if !self.is_shared {
            return vec![SecurityFilter::deny_all(settings, self.family).into()];
        }
        let deny = |(protocol, ports)| {
            SecurityFilter::new(
                settings,
                self.family,
                false,
                protocol,
                [ANY.into()].into(),
                ports,
            )
        };
        let mut filters: Vec<_> = by_protocol(&self.ports)
            .into_iter()
            .map(deny)
            .map(Arc::new)
            .collect();
        filters.extend(self.probe_filters(settings));
        filters
    }

    fn probe_filters(&self, settings: &Settings) -> Vec<Arc<SecurityFilter>> {
        let probes = Sources::parse(self.family, self.is_on_nodes.then_some(AZURE_LOAD_BALANCER));
        allow_filters(settings, self.family, &probes, &self.ports)
    }

    fn needs(&self, owner: &InternedStr, filters: Vec<Arc<SecurityFilter>>) -> Vec<NeededFilter> {
        let need = |filter| NeededFilter {
            owner: owner.clone(),
            filter,
            destinations: self.destinations.clone(),
        };
        filters.into_iter().map(need).collect()
    }
}

pub fn ports_of(service: &Service, is_on_nodes: bool) -> Ports {
    let ports = service.spec.ports.iter().map(|port| {
        let number = if is_on_nodes {
            port.node_port
        } else {
            port.port
        };
        (port.protocol.into(), number)
    });
    ports.collect()
}

fn by_protocol(ports: &Ports) -> BTreeMap<RuleProtocol, BTreeSet<String>> {
    let mut by_protocol = BTreeMap::<_, BTreeSet<String>>::new();
    for (protocol, port) in ports.iter().filter(|(_, port)| *port != 0) {
        by_protocol
            .entry(*protocol)
            .or_default()
            .insert(port.to_string());
    }
    by_protocol
}

pub fn allow_filters(
    settings: &Settings,
    family: Family,
    sources: &Sources,
    ports: &Ports,
) -> Vec<Arc<SecurityFilter>> {
    let mut filters = Vec::new();
    for entries in sources.per_rule() {
        for (protocol, ports) in by_protocol(ports) {
            filters.push(
                SecurityFilter::new(settings, family, true, protocol, entries.clone(), ports)
                    .into(),
            );
        }
    }
    filters
}
