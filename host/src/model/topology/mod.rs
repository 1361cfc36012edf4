//! Joins the two halves of a snapshot: each Node to its machine, each Service to its frontends, and each pool to its
//! members. A [`Topology`] borrows its snapshot, so the two cannot disagree.

mod machines;
mod pools;

use std::{net::IpAddr, sync::OnceLock};

use jiff::Timestamp;
use rustc_hash::FxHashMap;

use self::machines::node_machines;
pub use self::{
    machines::{NodeMachine, flexible_vm_id},
    pools::Pool,
};
use super::{
    Document, Family, Frontend, InternedStr, Kind, LoadBalancer, PoolChoice, ResourceId, Rule,
    Service, Snapshot, Target, names, service::RequestedAddress,
};

pub struct Topology<'a> {
    pub snapshot: &'a Snapshot,
    /// One for each Node, in the order of `Cluster::nodes`.
    pub node_machines: Vec<NodeMachine<'a>>,
    /// One for each of `Cluster::departed`.
    pub departed: Vec<(NodeMachine<'a>, Timestamp)>,
    /// The Services that this controller is to serve, oldest first.
    pub services: Vec<&'a Service>,
    /// By Service prefix.
    service_frontends: FxHashMap<InternedStr, Vec<ServiceFrontend<'a>>>,
    /// The keys of the map above, sorted.
    prefixes: Vec<InternedStr>,
    public_ips: FxHashMap<&'a ResourceId, &'a Document>,
    /// By name in lower case, the prefix of the Service that may use it for a pool of its own, if any may.
    own_pool_names: OnceLock<FxHashMap<String, Option<InternedStr>>>,
    frontend_addresses: OnceLock<FrontendAddresses>,
    /// By name. Making an id is slow, and every Service needs that of its load balancer several times.
    load_balancer_ids: FxHashMap<&'a str, ResourceId>,
}

/// For each address that a Service can pin, the first load balancer that has it on a frontend.
#[derive(Default)]
struct FrontendAddresses {
    by_address: FxHashMap<IpAddr, ResourceId>,
    /// By the public IP's name in lower case.
    by_name: FxHashMap<String, ResourceId>,
}

/// A frontend that a Service made or has rules on.
#[derive(Clone)]
pub struct ServiceFrontend<'a> {
    pub load_balancer: &'a LoadBalancer,
    pub frontend: &'a Frontend,
    pub rules: Vec<&'a Rule>,
}

impl<'a> Topology<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let served = |service: &&Service| {
            snapshot.settings.controllers.services && service.is_served(&snapshot.settings)
        };
        let mut services: Vec<&Service> = snapshot
            .cluster
            .services
            .values()
            .map(AsRef::as_ref)
            .filter(served)
            .collect();
        services.sort_by_key(|service| service.metadata.creation_timestamp);
        let public_ips = snapshot.azure.documents_of(Kind::PublicIp);
        let public_ips = public_ips.map(|found| (&found.id, found)).collect();
        let service_frontends = frontends_by_prefix(snapshot);
        let mut prefixes: Vec<InternedStr> = service_frontends.keys().cloned().collect();
        prefixes.sort_unstable();
        let load_balancers = snapshot.settings.load_balancers();
        let existing = snapshot.azure.load_balancers.keys().map(ResourceId::name);
        let departed = snapshot.cluster.departed.values();
        let deleted = departed.clone().map(|(_, deleted)| *deleted);
        Self {
            snapshot,
            node_machines: node_machines(snapshot, snapshot.cluster.nodes.values()),
            departed: node_machines(snapshot, departed.map(|(node, _)| node))
                .into_iter()
                .zip(deleted)
                .collect(),
            own_pool_names: OnceLock::new(),
            frontend_addresses: OnceLock::new(),
            load_balancer_ids: existing
                .map(|name| (name, load_balancers.member(name)))
                .collect(),
            services,
            service_frontends,
            prefixes,
            public_ips,
        }
    }

    /// The same as [`Settings::load_balancer_id`](super::Settings::load_balancer_id).
    pub fn load_balancer_id(&self, base_name: &str, internal: bool) -> ResourceId {
        let known = self
            .load_balancer_ids
            .get(names::load_balancer(base_name, internal).as_str());
        known
            .cloned()
            .unwrap_or_else(|| self.snapshot.settings.load_balancer_id(base_name, internal))
    }

    pub fn service_frontends(&self, prefix: &str) -> &[ServiceFrontend<'a>] {
        self.service_frontends
            .get(prefix)
            .map_or(&[], Vec::as_slice)
    }

    /// Every Service prefix that occurs on a load balancer, whether or not the Service exists.
    pub fn frontend_prefixes(&self) -> impl Iterator<Item = &InternedStr> {
        self.prefixes.iter()
    }

    pub fn public_ip(&self, id: &ResourceId) -> Option<&'a Document> {
        self.public_ips.get(id).copied()
    }

    pub fn address_of(&self, frontend: &Frontend) -> Option<IpAddr> {
        frontend
            .public_ip
            .as_ref()
            .map_or(frontend.private_address, |id| {
                self.public_ip(id)?.ip_address()
            })
    }

    /// Unknown while the frontend's public IP has not been read.
    pub fn family_of(&self, frontend: &Frontend) -> Option<Family> {
        frontend
            .public_ip
            .as_ref()
            .map_or(Some(frontend.private_family), |id| {
                Some(self.public_ip(id)?.family())
            })
    }

    /// Where the Service is now. A Service that is moving has two frontends: one with rules is preferred, and then one
    /// that is internal or public as the Service asks.
    pub fn current_target(&self, service: &Service) -> Option<Target> {
        let rank = |used: &&ServiceFrontend| {
            (
                used.rules.is_empty(),
                used.load_balancer.is_internal() != service.options.internal,
            )
        };
        let service_frontend = self
            .service_frontends(&service.prefix)
            .iter()
            .min_by_key(rank)?;
        let pool = service_frontend
            .rules
            .iter()
            .flat_map(|rule| &rule.pools)
            .find_map(|name| self.pool_choice(service, name));
        Some(Target {
            load_balancer: names::base_name(service_frontend.load_balancer.id().name()).into(),
            pool: pool.map_or(PoolChoice::Shared, |(choice, _)| choice),
        })
    }

    /// The load balancer, without `-internal`, that already has a frontend with an address that the Service pins.
    pub fn pinned_load_balancer(&self, service: &Service) -> Option<&'a str> {
        let frontends = || {
            self.frontend_addresses
                .get_or_init(|| self.index_frontend_addresses())
        };
        let pinned = service.options.pins.values().filter_map(|pin| match pin {
            RequestedAddress::Address(address) => frontends().by_address.get(address),
            RequestedAddress::Name(name) => frontends().by_name.get(&name.to_ascii_lowercase()),
            RequestedAddress::Prefix(_) => None,
        });
        let load_balancer = self.snapshot.azure.load_balancers.get(pinned.min()?)?;
        Some(names::base_name(load_balancer.id().name()))
    }

    fn index_frontend_addresses(&self) -> FrontendAddresses {
        let mut index = FrontendAddresses::default();
        for (id, load_balancer) in &self.snapshot.azure.load_balancers {
            for frontend in &load_balancer.frontends {
                if let Some(address) = self.address_of(frontend) {
                    index
                        .by_address
                        .entry(address)
                        .or_insert_with(|| id.clone());
                }
                if let Some(public_ip) = &frontend.public_ip {
                    index
                        .by_name
                        .entry(public_ip.name().to_ascii_lowercase())
                        .or_insert_with(|| id.clone());
                }
            }
        }
        index
    }

    /// By internal IP, the position of each Node in `node_machines`.
    pub fn nodes_by_address(&self) -> FxHashMap<IpAddr, u32> {
        let mut positions = FxHashMap::default();
        for (node_machine, position) in self.node_machines.iter().zip(0..) {
            for address in node_machine.node.internal_ips() {
                positions.insert(address, position);
            }
        }
        positions
    }

    /// The position of the Node in `node_machines`.
    pub fn node_position(&self, node_name: &str) -> Option<u32> {
        self.node_machines
            .binary_search_by(|node_machine| node_machine.node.name().as_str().cmp(node_name))
            .ok()
            .map(|at| at as u32)
    }
}

/// By Service prefix, the frontends that the Service made or has rules on.
fn frontends_by_prefix<'a>(
    snapshot: &'a Snapshot,
) -> FxHashMap<InternedStr, Vec<ServiceFrontend<'a>>> {
    let mut all = FxHashMap::<InternedStr, Vec<ServiceFrontend>>::default();
    for load_balancer in snapshot.azure.load_balancers.values() {
        let frontends: FxHashMap<&InternedStr, &Frontend> = load_balancer
            .frontends
            .iter()
            .map(|f| (&f.name, f))
            .collect();
        let mut add = |owner: &InternedStr, frontend: &'a Frontend, rule: Option<&'a Rule>| {
            let known = all.entry(owner.clone()).or_default();
            match known
                .iter_mut()
                .find(|other| std::ptr::eq(other.frontend, frontend))
            {
                Some(other) => other.rules.extend(rule),
                None => known.push(ServiceFrontend {
                    load_balancer,
                    frontend,
                    rules: Vec::from_iter(rule),
                }),
            }
        };
        for frontend in &load_balancer.frontends {
            if let Some(owner) = &frontend.owner {
                add(owner, frontend, None);
            }
        }
        for rule in &load_balancer.rules {
            if let Some(owner) = &rule.owner
                && let Some(name) = rule.frontends.first()
                && let Some(frontend) = frontends.get(name)
            {
                add(owner, frontend, Some(rule));
            }
        }
    }
    all
}
