//! Derives the controller's security rules from all Services. While a Service has load-balancing rules that its
//! manifest no longer describes, what guards them may only tighten.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Present, rule::Filter};
use crate::{
    model::{
        Attachment, Family, POOLS, PoolType, ResourceId, Rule, Service, Subject,
        service::{Access, Port, Protocol},
    },
    plan::{
        machines,
        services::{
            Scene,
            goals::{Address, Front, Goal},
        },
    },
};

/// Per filter, each destination and the first Service that wants it.
#[derive(Default)]
pub struct Wanted(pub BTreeMap<Filter, BTreeMap<IpAddr, Subject>>);

struct Builder<'s, 'a> {
    scene: &'s Scene<'a>,
    present: &'s Present,
    wanted: Wanted,
    members: FxHashMap<ResourceId, Vec<IpAddr>>,
    /// The addresses of Nodes whose machines cannot be read. They may be members, so they keep the rules that they have.
    unread: Vec<IpAddr>,
}

pub fn derive(scene: &Scene, present: &Present) -> Wanted {
    let unread = scene
        .topology
        .hosts
        .iter()
        .filter(|host| machines::is_unread(scene.snapshot, host));
    let unread = unread
        .flat_map(|host| host.node.internal_ips())
        .filter(|ip| present.rules_on(*ip).next().is_some());
    let mut builder = Builder {
        scene,
        present,
        wanted: Wanted::default(),
        members: FxHashMap::default(),
        unread: unread.collect(),
    };
    for service in scene
        .topology
        .services
        .iter()
        .filter(|service| !service.access.unmanaged)
    {
        let goal = scene.goals.get(&service.prefix);
        for front in goal.iter().flat_map(|goal| &goal.fronts) {
            builder.open(service, front);
        }
        for attachment in scene.topology.attachments(&service.prefix) {
            builder.keep_working(service, goal, attachment);
        }
    }
    for prefix in scene
        .topology
        .attached_prefixes()
        .filter(|prefix| scene.owners.is_departing(Some(prefix)))
    {
        for attachment in scene.topology.attachments(prefix) {
            builder.keep_closed(&scene.owners.subject(prefix), attachment);
        }
    }
    builder.exempt_neighbours();
    builder.wanted
}

/// Whether all but the allowed sources are to be denied. On nodes that cuts off all other traffic too, which a mistyped
/// range must not cause where the internet is shut out anyway.
pub fn denies_rest(service: &Service) -> bool {
    let (access, options) = (&service.access, &service.options);
    access.deny_asked || (access.deny_rest && (options.floating_ip || options.internal))
}

/// A pinned address may turn out to be someone else's, so it counts only once Azure has put it on the frontend.
pub fn secured_ip(front: &Front) -> Option<IpAddr> {
    front.ip.filter(|_| {
        front.current.is_some() || matches!(front.address, Address::Public { own: true, .. })
    })
}

/// The addresses of the nodes that are in a pool or about to be.
pub fn member_addresses(scene: &Scene, pool: &ResourceId) -> Vec<IpAddr> {
    let Some(decided) = scene.decision.pools.get(pool) else {
        return Vec::new();
    };
    let hosts = &scene.topology.hosts;
    let positions: BTreeSet<u32> = decided
        .wanted_members(hosts.len())
        .into_iter()
        .chain(decided.pool.members.iter().copied())
        .collect();
    let per_node = if decided.pool.pool_type == PoolType::Ip {
        1
    } else {
        usize::MAX
    };
    let of_family = |ip: &IpAddr| Family::of(*ip) == decided.pool.family;
    let nodes = positions
        .into_iter()
        .filter_map(|position| hosts.get(position as usize));
    nodes
        .flat_map(|host| host.node.internal_ips().filter(of_family).take(per_node))
        .collect()
}

impl Builder<'_, '_> {
    fn add(&mut self, filter: Filter, destinations: &[IpAddr], subject: &Subject) {
        let kept = self
            .unread
            .iter()
            .filter(|ip| self.present.filters_on(**ip).any(|held| *held == filter));
        let all: Vec<&IpAddr> = destinations.iter().chain(kept).collect();
        if !all.is_empty() {
            let known = self.wanted.0.entry(filter).or_default();
            for destination in all {
                known.entry(*destination).or_insert_with(|| subject.clone());
            }
        }
    }

    fn members(&mut self, pool: &ResourceId) -> Vec<IpAddr> {
        self.members
            .entry(pool.clone())
            .or_insert_with(|| member_addresses(self.scene, pool))
            .clone()
    }

    fn open(&mut self, service: &Service, front: &Front) {
        let options = &service.options;
        let mut destinations = if options.floating_ip {
            secured_ip(front).into_iter().collect()
        } else {
            self.members(&front.pool)
        };
        destinations.extend(
            options
                .additional_ips
                .iter()
                .filter(|ip| Family::of(**ip) == front.family),
        );
        let ports = service
            .spec
            .ports
            .iter()
            .map(|port| security_port(port, !options.floating_ip));
        self.allow(
            service,
            front.family,
            options.internal,
            ports.collect(),
            &destinations,
        );
    }

    fn allow(
        &mut self,
        service: &Service,
        family: Family,
        internal: bool,
        ports: Ports,
        destinations: &[IpAddr],
    ) {
        for filter in filters(family, &sources(&service.access, family, internal), &ports) {
            self.add(filter, destinations, &service.subject());
        }
        if denies_rest(service) {
            self.add(Filter::deny_all(family), destinations, &service.subject());
        }
    }

    /// Where a live rule's traffic meets the security group.
    fn destinations(
        &mut self,
        attachment: &Attachment,
        rule: &Rule,
        on_nodes: bool,
    ) -> Vec<IpAddr> {
        if !on_nodes {
            return self
                .scene
                .topology
                .address_of(attachment.frontend)
                .into_iter()
                .collect();
        }
        rule.pools
            .iter()
            .flat_map(|pool| self.members(&attachment.load_balancer.id().child(POOLS, pool)))
            .collect()
    }

    /// While the public IP cannot be read, the pool tells.
    fn family_of(&self, attachment: &Attachment) -> Option<Family> {
        self.scene
            .topology
            .family_of(attachment.frontend)
            .or_else(|| {
                let pool = attachment
                    .rules
                    .iter()
                    .flat_map(|rule| &rule.pools)
                    .next()?;
                Some(
                    self.scene
                        .decision
                        .pools
                        .get(&attachment.load_balancer.id().child(POOLS, pool))?
                        .pool
                        .family,
                )
            })
    }

    fn keep_working(&mut self, service: &Service, goal: Option<&Goal>, attachment: &Attachment) {
        let Some(family) = self.family_of(attachment) else {
            return;
        };
        let (subject, internal) = (service.subject(), attachment.load_balancer.is_internal());
        let front = goal.and_then(|goal| goal.front_on(attachment));
        let address = self.scene.topology.address_of(attachment.frontend);
        // An address that was never published has no clients to keep.
        let has_clients =
            goal.is_none() || front.is_some() || service.ingress().any(|ip| Some(ip) == address);
        let mut shut_out = BTreeMap::<Vec<IpAddr>, Ports>::new();
        for rule in attachment
            .rules
            .iter()
            .filter(|rule| !front.is_some_and(|front| describes(front, rule)))
        {
            let on_nodes = !if internal && family == Family::IPv6 {
                service.options.floating_ip
            } else {
                rule.floating_ip
            };
            let port = if on_nodes {
                rule.backend_port
            } else {
                *rule.frontend_ports.start()
            };
            let destinations = self.destinations(attachment, rule, on_nodes);
            let additional = service
                .ingress()
                .filter(|ip| goal.is_none() && Some(*ip) != address);
            let unread = if on_nodes {
                self.unread.clone()
            } else {
                Vec::new()
            };
            let mut is_open = false;
            for destination in destinations.iter().copied().chain(additional).chain(unread) {
                for filter in self.present.filters_on(destination) {
                    let stays = has_clients
                        && covers(filter, rule, port)
                        && is_within(filter, &service.access);
                    if stays || !filter.allow {
                        self.add(filter.clone(), &[destination], &subject);
                    }
                    is_open |= stays && destinations.contains(&destination);
                }
            }
            if denies_rest(service) {
                self.add(Filter::deny_all(family), &destinations, &subject);
            }
            if !is_open && has_clients && internal == service.options.internal {
                let asked = service
                    .spec
                    .ports
                    .iter()
                    .map(|asked| security_port(asked, on_nodes));
                let still_asked = asked.filter(|(_, asked)| *asked == port || port == 0);
                shut_out
                    .entry(destinations)
                    .or_default()
                    .extend(still_asked);
            }
        }
        for (destinations, ports) in shut_out {
            self.allow(service, family, internal, ports, &destinations);
        }
    }

    fn keep_closed(&mut self, subject: &Subject, attachment: &Attachment) {
        let topology = self.scene.topology;
        let own = topology
            .address_of(attachment.frontend)
            .filter(|_| !attachment.rules.is_empty());
        let on_nodes = attachment.rules.iter().any(|rule| !rule.floating_ip);
        let nodes = topology
            .hosts
            .iter()
            .take_while(|_| on_nodes)
            .flat_map(|host| host.node.internal_ips());
        for destination in own
            .into_iter()
            .chain(nodes)
            .filter(|ip| self.present.denies(*ip))
        {
            self.add(
                Filter::deny_all(Family::of(destination)),
                &[destination],
                subject,
            );
        }
    }

    /// An open internal Service has no rule, so a neighbour's deny rule on their shared address would close it too.
    fn exempt_neighbours(&mut self) {
        let scene = self.scene;
        let denying = scene
            .goals()
            .filter(|goal| denies_rest(goal.service) && !goal.service.access.unmanaged);
        let denied: FxHashSet<IpAddr> = denying
            .flat_map(|goal| &goal.fronts)
            .filter_map(secured_ip)
            .collect();
        for goal in scene
            .goals()
            .filter(|goal| goal.service.options.internal && goal.service.options.floating_ip)
        {
            let service = goal.service;
            let is_open = !service.access.restricted && !service.access.unmanaged;
            for ip in goal
                .fronts
                .iter()
                .filter_map(secured_ip)
                .filter(|ip| is_open && denied.contains(ip))
            {
                let ports = service
                    .spec
                    .ports
                    .iter()
                    .map(|port| security_port(port, false))
                    .collect();
                for filter in filters(
                    Family::of(ip),
                    &[BTreeSet::from(["VirtualNetwork".into()])],
                    &ports,
                ) {
                    self.add(filter, &[ip], &service.subject());
                }
            }
        }
    }
}

/// Protocols, as a security rule writes them, and ports.
type Ports = BTreeSet<(&'static str, u16)>;

fn security_port(port: &Port, on_nodes: bool) -> (&'static str, u16) {
    let protocol = match port.protocol {
        Protocol::Tcp => "Tcp",
        Protocol::Udp => "Udp",
        Protocol::Sctp => "*",
    };
    (protocol, if on_nodes { port.node_port } else { port.port })
}

/// The sources of each rule: Azure takes a service tag only alone.
fn sources(access: &Access, family: Family, internal: bool) -> Vec<BTreeSet<String>> {
    let ranges = access
        .ranges
        .iter()
        .filter(|range| Family::of(range.addr()) == family)
        .map(IpNet::to_string)
        .collect();
    let internet = (!access.restricted && !internal).then(|| "Internet".to_string());
    let tags = access
        .service_tags
        .iter()
        .cloned()
        .chain(internet)
        .map(|tag| BTreeSet::from([tag]));
    tags.chain([ranges])
        .filter(|sources| !sources.is_empty())
        .collect()
}

fn filters(family: Family, sources: &[BTreeSet<String>], ports: &Ports) -> Vec<Filter> {
    let mut by_protocol = BTreeMap::<_, BTreeSet<String>>::new();
    for (protocol, port) in ports.iter().filter(|(_, port)| *port != 0) {
        by_protocol
            .entry(*protocol)
            .or_default()
            .insert(port.to_string());
    }
    let pairs = by_protocol
        .iter()
        .flat_map(|entry| sources.iter().map(move |sources| (entry, sources)));
    pairs
        .map(|((protocol, ports), sources)| Filter {
            family,
            allow: true,
            protocol,
            sources: sources.clone(),
            ports: ports.clone(),
        })
        .collect()
}

fn describes(front: &Front, rule: &Rule) -> bool {
    // Without floating IP, the pool decides which addresses the traffic arrives at.
    let arrives_alike = rule.floating_ip
        || rule
            .pools
            .iter()
            .all(|pool| pool.eq_ignore_ascii_case(front.pool.name()));
    arrives_alike
        && front.rules.iter().any(|wanted| {
            (
                wanted.frontend_port,
                wanted.backend_port,
                wanted.floating_ip,
            ) == (
                *rule.frontend_ports.start(),
                rule.backend_port,
                rule.floating_ip,
            ) && wanted.protocol.eq_ignore_ascii_case(&rule.protocol)
        })
}

fn covers(filter: &Filter, rule: &Rule, port: u16) -> bool {
    let same_protocol =
        rule.protocol.as_str() == "all" || filter.protocol.eq_ignore_ascii_case(&rule.protocol);
    filter.allow && same_protocol && (port == 0 || filter.ports.contains(&port.to_string()))
}

pub fn is_within(filter: &Filter, access: &Access) -> bool {
    let is_allowed = |source: &String| {
        let in_range = |source: IpNet| access.ranges.iter().any(|range| range.contains(&source));
        access.service_tags.contains(source) || source.parse().is_ok_and(in_range)
    };
    !access.restricted || filter.sources.iter().all(is_allowed)
}
