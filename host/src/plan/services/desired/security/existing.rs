//! Security rules for flows that no manifest describes now. Each keeps the sources that it both has and still permits.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use super::{Ports, SecuredPorts, allow_filters, node_addresses, ports_of};
use crate::{
    model::{
        Family, InternedStr, ResourceId, SecurityFilter, Service, Settings, Sources,
        VIRTUAL_NETWORK, is_private,
    },
    plan::services::{
        desired::{
            Desired, DesiredService, Fate, Findings, additional,
            terms::{listed_sources, permitted},
        },
        observe::{Admission, Flow, Ownership, World},
    },
};

/// Flows of one Service that meet the security group at the same addresses.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Destination<'f> {
    Address(IpAddr),
    Members(&'f ResourceId, Family),
}

impl<'a> Desired<'a> {
    pub(in crate::plan::services::desired) fn secure_other_flows(
        &mut self,
        world: &World<'a>,
        findings: &mut Findings<'a>,
    ) {
        let mut groups = BTreeMap::<(&InternedStr, Destination, bool), Vec<&Flow>>::new();
        for flow in world
            .traffic
            .flows
            .iter()
            .filter(|flow| !self.is_secured_by_manifest(world, flow))
        {
            let destination = match (flow.is_on_nodes(), flow.address) {
                (true, _) => Destination::Members(&flow.pool, flow.family),
                (false, Some(address)) => Destination::Address(address),
                (false, None) => continue,
            };
            groups
                .entry((&flow.owner, destination, self.keeps_sources(world, flow)))
                .or_default()
                .push(flow);
        }
        for ((owner, _, keeps_sources), flows) in groups {
            let served = match world.owners.of(Some(owner)) {
                Ownership::Served(served) => Some(served),
                _ => None,
            };
            // Removing security rules could open a Service, so one that keeps what it has keeps them even if its
            // manifest now turns them off.
            let kept = served.filter(|_| {
                self.service(owner).is_none() && world.settings.security_group.is_some()
            });
            let first = flows[0];
            let Some(permitted) = self.terms(world, first).permitted.or_else(|| {
                kept.map(|kept| permitted(kept, first.family, first.internal, first.is_on_nodes()))
            }) else {
                continue;
            };
            let secured =
                self.secured_ports_of(world, &flows, world.owners.of(Some(owner)).service());
            let must_deny =
                served.is_some_and(|served| served.access.deny_rest && !served.access.unmanaged);
            let permitted = if keeps_sources {
                permitted
            } else {
                Sources::default()
            };
            let filters =
                secured.kept_filters(world, &permitted, flows[0].is_in_network(), must_deny);
            self.security
                .want_what_fits(world, owner, secured.needs(owner, filters), findings);
        }
        for service in &world.topology.services {
            let is_in_place = |desired: &DesiredService| {
                desired
                    .frontends
                    .iter()
                    .all(|frontend| frontend.current.is_some())
            };
            if !self.service(&service.prefix).is_some_and(is_in_place) && !service.access.unmanaged
            {
                self.secure_published_addresses(world, service, findings);
            }
        }
    }

    /// Whether the flow needs no security rules beyond those of its Service's manifest. A foreign flow needs none.
    fn is_secured_by_manifest(&self, world: &World, flow: &Flow) -> bool {
        if world.owners.of(Some(&flow.owner)).is_foreign() {
            return true;
        }
        let desired = self
            .service(&flow.owner)
            .filter(|desired| desired.load_balancer == flow.load_balancer);
        desired
            .and_then(|desired| desired.staying_on(&flow.frontend))
            .is_some_and(|frontend| {
                let has_pool =
                    flow.pool == frontend.pool || Some(&flow.pool) == frontend.former_pool.as_ref();
                (has_pool || !flow.is_on_nodes())
                    && frontend
                        .rule_for(flow)
                        .is_some_and(|rule| flow.has_target_of(rule))
            })
    }

    /// A flow that is to go at once keeps its sources only if it is moving, since Azure may refuse the move.
    fn keeps_sources(&self, world: &World, flow: &Flow) -> bool {
        self.fate(world, flow) != Fate::Withdrawn
            || self
                .service(&flow.owner)
                .is_some_and(|desired| desired.rules().any(|rule| flow.has_port_of(rule)))
    }

    fn secured_ports_of(
        &self,
        world: &World,
        flows: &[&Flow],
        service: Option<&Service>,
    ) -> SecuredPorts {
        let first = flows[0];
        let mut ports: Ports = flows
            .iter()
            .map(|flow| (flow.protocol, flow.destination_port()))
            .collect();
        // A rule for HA ports is secured port by port.
        if first.port == 0 {
            ports.extend(service.iter().flat_map(|service| ports_of(service, false)));
        }
        let public_ip = first
            .address
            .and_then(|address| world.public_ips.at(address))
            .map(|found| &found.id);
        SecuredPorts {
            family: first.family,
            destinations: self.destinations_of(world, first),
            ports,
            is_on_nodes: first.is_on_nodes(),
            is_shared: first.is_on_nodes()
                || self
                    .security
                    .is_shared(world, &first.owner, first.address, public_ip),
        }
    }

    fn destinations_of(&self, world: &World, flow: &Flow) -> Arc<[IpAddr]> {
        match flow.is_on_nodes() {
            true => node_addresses(world, &self.members, [&flow.pool], flow.family),
            false => flow.address.into_iter().collect(),
        }
    }

    /// Whether a deny rule may cover the flow at any of its destinations.
    pub(in crate::plan::services::desired) fn is_denied(&self, world: &World, flow: &Flow) -> bool {
        let (wanted, possible) = (
            self.destinations_of(world, flow),
            world.traffic.destinations_of(flow),
        );
        let destinations = wanted
            .iter()
            .chain(possible.iter().filter(|_| flow.is_on_nodes()));
        let mut filters =
            destinations.flat_map(|address| &world.traffic.security.at(*address).possible);
        filters.any(|filter| !filter.allow && flow.is_covered_by(filter))
    }

    /// A published address that shows no flow may be an additional one, or one whose frontend a read has missed.
    fn secure_published_addresses(
        &mut self,
        world: &World<'a>,
        service: &Service,
        findings: &mut Findings<'a>,
    ) {
        for address in service.ingress() {
            let has_flow = world
                .flows_of(&service.prefix)
                .any(|flow| flow.address == Some(address));
            if has_flow || additional::other_user(world, service, address).is_some() {
                continue;
            }
            let family = Family::of(address);
            let mut ports = ports_of(service, false);
            ports.extend(
                ports_of(service, true)
                    .into_iter()
                    .filter(|_| !service.options.floating_ip),
            );
            let secured = SecuredPorts {
                family,
                destinations: [address].into(),
                ports,
                is_on_nodes: false,
                is_shared: false,
            };
            let permitted = match self.closed.contains(&service.prefix) {
                true => Sources::default(),
                false => listed_sources(service, family, is_private(address)),
            };
            let filters = secured.kept_filters(world, &permitted, false, false);
            self.security.want_what_fits(
                world,
                &service.prefix,
                secured.needs(&service.prefix, filters),
                findings,
            );
        }
    }
}

impl SecuredPorts {
    fn covered_ports(&self, filter: &SecurityFilter) -> Ports {
        self.ports
            .iter()
            .copied()
            .filter(|(protocol, port)| filter.covers(*protocol, *port))
            .collect()
    }

    fn kept_filters(
        &self,
        world: &World,
        permitted: &Sources,
        is_in_network: bool,
        must_deny: bool,
    ) -> Vec<Arc<SecurityFilter>> {
        let settings: &Settings = world.settings;
        let mut present: Vec<&Arc<SecurityFilter>> = self
            .destinations
            .iter()
            .flat_map(|address| &world.traffic.security.at(*address).possible)
            .collect();
        present.sort_by(|a, b| a.name.cmp(&b.name));
        present.dedup();
        let mut kept = Vec::new();
        let mut open_ports = self.ports.clone();
        let mut needs_deny = false;
        for filter in present {
            let ports = self.covered_ports(filter);
            if ports.is_empty() {
                continue;
            }
            if !filter.allow {
                open_ports.retain(|port| !ports.contains(port));
                // A denial of all ports must give way where others use the address.
                if filter.is_irregular || (self.is_shared && filter.has_all_ports()) {
                    needs_deny = true;
                } else {
                    kept.push(filter.clone());
                }
            } else if !filter.is_irregular && permitted.includes(&filter.sources) {
                kept.push(filter.clone());
            } else {
                kept.extend(allow_filters(
                    settings,
                    self.family,
                    &filter.sources.intersection(permitted),
                    &ports,
                ));
            }
        }
        let denies_more = must_deny && !open_ports.is_empty();
        if denies_more && is_in_network {
            let mut by_default =
                Admission::default_sources(self.is_on_nodes).intersection(permitted);
            by_default.retain_tags(|tag| tag == VIRTUAL_NETWORK);
            kept.extend(allow_filters(
                settings,
                self.family,
                &by_default,
                &open_ports,
            ));
        }
        if needs_deny || denies_more {
            kept.extend(self.deny_filters(settings));
        }
        kept
    }
}
