//! The two halves of a snapshot, joined: which machine each node is, where each Service is, who is in each pool.

mod pools;

use std::{net::IpAddr, sync::OnceLock};

use jiff::Timestamp;
use rustc_hash::FxHashMap;

pub use self::pools::Pool;
use super::{
    Family, Frontend, InternedStr, Kind, LoadBalancer, Machine, MachineKind, NetworkProfile, Node,
    PoolChoice, ProviderId, ResourceId, Rule, ScaleSet, Service, Snapshot, Target, names,
    service::Pin,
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
    attachments: FxHashMap<InternedStr, Vec<Attachment<'a>>>,
    /// The keys of the map above, sorted.
    prefixes: Vec<InternedStr>,
    public_ips: FxHashMap<&'a ResourceId, (Option<IpAddr>, Family)>,
    /// By name in lower case, the prefix of the Service that may use it for a pool of its own. Empty if none may.
    own_pool_names: OnceLock<FxHashMap<String, InternedStr>>,
    frontend_addresses: OnceLock<FrontendAddresses>,
}

/// For each address that a Service can pin, the first load balancer that has it on a frontend.
#[derive(Default)]
struct FrontendAddresses {
    by_address: FxHashMap<IpAddr, ResourceId>,
    /// By the public IP's name in lower case.
    by_name: FxHashMap<String, ResourceId>,
}

/// A Node and what Azure knows of it.
#[derive(Clone, Copy)]
pub struct NodeMachine<'a> {
    pub node: &'a Node,
    pub machine: Option<&'a Machine>,
    pub profile: Option<&'a NetworkProfile>,
    pub scale_set: Option<&'a ScaleSet>,
    /// The Node has no provider ID, and several machines bear its name.
    pub ambiguous: bool,
}

/// A frontend that a Service made or has rules on.
#[derive(Clone)]
pub struct Attachment<'a> {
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
        let public_ips = public_ips
            .map(|found| (&found.id, (found.ip_address(), found.family())))
            .collect();
        let attachments = attachments(snapshot);
        let mut prefixes: Vec<InternedStr> = attachments.keys().cloned().collect();
        prefixes.sort_unstable();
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
            services,
            attachments,
            prefixes,
            public_ips,
        }
    }

    pub fn attachments(&self, prefix: &str) -> &[Attachment<'a>] {
        self.attachments.get(prefix).map_or(&[], Vec::as_slice)
    }

    /// Every Service prefix that occurs on a load balancer, whether or not the Service exists.
    pub fn attached_prefixes(&self) -> impl Iterator<Item = &InternedStr> {
        self.prefixes.iter()
    }

    pub fn address_of(&self, frontend: &Frontend) -> Option<IpAddr> {
        frontend
            .public_ip
            .as_ref()
            .map_or(frontend.private_address, |id| self.public_ips.get(id)?.0)
    }

    /// Unknown while the frontend's public IP has not been read.
    pub fn family_of(&self, frontend: &Frontend) -> Option<Family> {
        frontend
            .public_ip
            .as_ref()
            .map_or(Some(frontend.private_family), |id| {
                Some(self.public_ips.get(id)?.1)
            })
    }

    /// Where the Service is now. A Service that is moving has two frontends: one with rules is preferred, and then one
    /// that is internal or public as the Service asks.
    pub fn current_target(&self, service: &Service) -> Option<Target> {
        let rank = |used: &&Attachment| {
            (
                used.rules.is_empty(),
                used.load_balancer.is_internal() != service.options.internal,
            )
        };
        let attachment = self.attachments(&service.prefix).iter().min_by_key(rank)?;
        let pool = attachment
            .rules
            .iter()
            .flat_map(|rule| &rule.pools)
            .find_map(|name| self.pool_choice(service, name));
        Some(Target {
            load_balancer: names::base_name(attachment.load_balancer.id().name()).into(),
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
            Pin::Address(address) => frontends().by_address.get(address),
            Pin::Name(name) => frontends().by_name.get(&name.to_ascii_lowercase()),
            Pin::Prefix(_) => None,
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

    pub fn nodes_by_address(&self) -> FxHashMap<IpAddr, u32> {
        self.node_machines
            .iter()
            .zip(0..)
            .flat_map(|(node_machine, at)| {
                node_machine
                    .node
                    .internal_ips()
                    .map(move |address| (address, at))
            })
            .collect()
    }

    pub fn host_position(&self, node_name: &str) -> Option<u32> {
        self.node_machines
            .binary_search_by(|node_machine| node_machine.node.name().as_str().cmp(node_name))
            .ok()
            .map(|at| at as u32)
    }
}

fn node_machines<'a>(
    snapshot: &'a Snapshot,
    nodes: impl Iterator<Item = &'a std::sync::Arc<Node>>,
) -> Vec<NodeMachine<'a>> {
    let azure = &snapshot.azure;
    let mut by_name = None;
    let node_machines = nodes.map(|node| {
        let (machine, ambiguous) = match &node.spec.provider_id {
            ProviderId::Azure(id) => (machine_by_id(snapshot, id), false),
            _ if !node.is_matched_by_name() => (None, false),
            _ => machine_by_name(
                by_name.get_or_insert_with(|| machines_by_name(snapshot)),
                node.name(),
            ),
        };
        NodeMachine {
            node,
            machine,
            profile: machine
                .and_then(|machine| azure.profiles.get(machine.profile.as_ref()?))
                .map(AsRef::as_ref),
            scale_set: machine
                .and_then(|machine| azure.scale_sets.get(machine.vm_set.as_ref()?))
                .map(AsRef::as_ref),
            ambiguous,
        }
    });
    node_machines.collect()
}

fn machine_by_id<'a>(snapshot: &'a Snapshot, id: &ResourceId) -> Option<&'a Machine> {
    let machines = &snapshot.azure.machines;
    machines
        .get(id)
        .or_else(|| machines.get(&flexible_vm_id(snapshot, id)?))
        .map(AsRef::as_ref)
}

/// The VM behind a provider ID that names a member of a flexible scale set as if it were an instance.
pub fn flexible_vm_id(snapshot: &Snapshot, id: &ResourceId) -> Option<ResourceId> {
    let set = snapshot
        .azure
        .scale_sets
        .get(&id.parent()?)
        .filter(|set| set.flexible)?;
    Some(ResourceId::new(
        id.subscription(),
        id.group(),
        Kind::Vm,
        &format!("{}_{}", set.id.name(), id.name()),
    ))
}

/// By computer name, and for plain VMs by resource name too: Windows cuts a computer name to 15 characters.
fn machines_by_name(snapshot: &Snapshot) -> FxHashMap<String, Vec<&Machine>> {
    let mut by_name = FxHashMap::<_, Vec<&Machine>>::default();
    for machine in snapshot.azure.machines.values() {
        let (computer_name, name) = (&machine.computer_name, machine.id.name());
        by_name
            .entry(computer_name.to_string())
            .or_default()
            .push(machine);
        if machine.kind != MachineKind::UniformScaleSet && !name.eq_ignore_ascii_case(computer_name)
        {
            by_name
                .entry(name.to_lowercase())
                .or_default()
                .push(machine);
        }
    }
    by_name
}

/// The only machine of this name, if any, and whether there are several.
fn machine_by_name<'a>(
    by_name: &FxHashMap<String, Vec<&'a Machine>>,
    name: &str,
) -> (Option<&'a Machine>, bool) {
    let without_domain = || by_name.get(name.split_once('.')?.0);
    match by_name.get(name).or_else(without_domain).map(Vec::as_slice) {
        Some([only]) => (Some(only), false),
        found => (None, found.is_some()),
    }
}

fn attachments(snapshot: &Snapshot) -> FxHashMap<InternedStr, Vec<Attachment<'_>>> {
    let mut all = FxHashMap::<InternedStr, Vec<Attachment>>::default();
    for load_balancer in snapshot.azure.load_balancers.values() {
        let frontends: FxHashMap<&InternedStr, &Frontend> = load_balancer
            .frontends
            .iter()
            .map(|f| (&f.name, f))
            .collect();
        let made = load_balancer
            .frontends
            .iter()
            .filter_map(|frontend| Some((frontend.owner.as_ref()?, frontend, None)));
        let used = load_balancer.rules.iter();
        let used = used.filter_map(|rule| {
            Some((
                rule.owner.as_ref()?,
                *frontends.get(rule.frontends.first()?)?,
                Some(rule),
            ))
        });
        for (owner, frontend, rule) in made.chain(used) {
            let known = all.entry(owner.clone()).or_default();
            match known
                .iter_mut()
                .find(|attachment| std::ptr::eq(attachment.frontend, frontend))
            {
                Some(attachment) => attachment.rules.extend(rule),
                None => known.push(Attachment {
                    load_balancer,
                    frontend,
                    rules: rule.into_iter().collect(),
                }),
            }
        }
    }
    all
}
