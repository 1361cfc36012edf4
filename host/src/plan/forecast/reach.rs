//! How clients reach each Service in one state of Azure, as the planner observes it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use crate::{
    model::{
        AZURE_LOAD_BALANCER, Family, INTERNET, InternedStr, RuleProtocol, Service, Sources,
        VIRTUAL_NETWORK,
    },
    plan::{
        Servers, endpoints,
        services::observe::{Flow, World},
    },
};

/// A frontend port.
pub type Port = (Family, RuleProtocol, u16);

#[derive(Default)]
pub struct Reach {
    pub addresses: BTreeSet<IpAddr>,
    /// The ports that have a rule, and what stops the traffic of each.
    pub ports: BTreeMap<Port, Option<Obstacle>>,
    /// Who is let in, on any port.
    pub sources: BTreeMap<Family, Sources>,
}

/// Why a port takes no traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Obstacle {
    NoRule,
    NoMember,
    NoEndpoint,
    NoSource,
}

/// By `namespace/name`, for each Service that has a frontend.
pub fn of_services(world: &World) -> BTreeMap<InternedStr, Reach> {
    let mut all = BTreeMap::new();
    for service in world.snapshot.cluster.services.values() {
        let service_frontends = world.topology.service_frontends(&service.prefix);
        if service_frontends.is_empty() {
            continue;
        }
        let mut reach = Reach::default();
        for service_frontend in service_frontends {
            reach
                .addresses
                .extend(world.topology.address_of(service_frontend.frontend));
        }
        let endpoints = endpoints(world.topology, service);
        for position in world.traffic.flows_of(&service.prefix) {
            let flow = &world.traffic.flows[*position];
            let sources = sources(world, service, flow);
            let obstacle = lacking_member(world, flow, endpoints.as_deref())
                .or(sources.is_empty().then_some(Obstacle::NoSource));
            // While a Service moves, a port can have two rules, and one that works is enough.
            let port = (flow.family, flow.protocol, flow.port);
            let known = reach.ports.entry(port).or_insert(obstacle);
            *known = obstacle.min(*known);
            reach.sources.entry(flow.family).or_default().add(&sources);
        }
        all.insert(service.key.clone(), reach);
    }
    all
}

fn lacking_member(world: &World, flow: &Flow, endpoints: Option<&[usize]>) -> Option<Obstacle> {
    let Some(pool) = world.traffic.pools.get(&flow.pool) else {
        return Some(Obstacle::NoMember);
    };
    let needed = Servers::needed(&world.traffic.running, endpoints);
    let mut needed = needed.zip([Obstacle::NoMember, Obstacle::NoEndpoint]);
    let is_member = |member| {
        pool.members.planned.contains(member)
            && !(flow.has_probe && pool.down.planned.contains(member))
    };
    let lacking = needed.find(|(servers, _)| !servers.surely_include_any(is_member));
    lacking.map(|(_, obstacle)| obstacle)
}

/// Where the controller keeps no security rules, the widest that the frontend allows.
fn sources(world: &World, service: &Service, flow: &Flow) -> Sources {
    let traffic = &world.traffic;
    if service.access.unmanaged || world.settings.security_group.is_none() {
        let everyone = if flow.internal {
            VIRTUAL_NETWORK
        } else {
            INTERNET
        };
        return Sources::parse(flow.family, [everyone]);
    }
    // All members have the same rules, so the first stands for them.
    let destination = match flow.is_on_nodes() {
        true => (traffic.possible_nodes(&flow.pool))
            .find_map(|node| traffic.addresses_in(flow, node).next()),
        false => flow.address,
    };
    let Some(destination) = destination else {
        return Sources::default();
    };
    let mut sources = traffic.security.most_open(flow, destination).sources(flow);
    sources.retain_tags(|tag| tag != AZURE_LOAD_BALANCER);
    sources
}
