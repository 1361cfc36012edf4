//! The two halves of a snapshot, joined: which machine each node is, where each Service is, who is in each pool.

use std::{collections::BTreeMap, net::IpAddr, sync::OnceLock};

use jiff::Timestamp;
use rustc_hash::FxHashMap;

use super::{
    Family, Frontend, Holder, Kind, LoadBalancer, Machine, MachineKind, Node, POOLS, Placement,
    PoolChoice, PoolType, ProviderId, ResourceId, Rule, RuleKind, ScaleSet, Service, Sku, Snapshot,
    Target, Text, names,
};

pub struct Topology<'a> {
    pub snapshot: &'a Snapshot,
    /// One for each Node, in the order of `Cluster::nodes`.
    pub hosts: Vec<Host<'a>>,
    /// One for each of `Cluster::departed`.
    pub departed: Vec<(Host<'a>, Timestamp)>,
    /// The Services that this controller is to serve, oldest first.
    pub services: Vec<&'a Service>,
    /// By Service prefix.
    attachments: FxHashMap<Text, Vec<Attachment<'a>>>,
    /// Its keys, sorted.
    prefixes: Vec<Text>,
    public_ips: FxHashMap<&'a ResourceId, (Option<IpAddr>, Family)>,
    /// By name in lower case, the prefix of the Service that may use it for a pool of its own. Empty if none may.
    own_pool_names: OnceLock<FxHashMap<String, Text>>,
}

/// A Node and what Azure knows of it.
#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub node: &'a Node,
    pub machine: Option<&'a Machine>,
    pub holder: Option<&'a Holder>,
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

/// A pool that a Service uses or is about to.
#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub id: ResourceId,
    pub load_balancer: ResourceId,
    pub choice: PoolChoice,
    pub family: Family,
    pub internal: bool,
    pub sku: Sku,
    pub pool_type: PoolType,
    pub exists: bool,
    /// An outbound rule uses it, so a node that leaves loses its way to the internet.
    pub outbound: bool,
    /// By `namespace/name`, oldest first.
    pub services: Vec<Text>,
    /// Positions in `Topology::hosts`, ascending.
    pub members: Vec<u32>,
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
        let mut prefixes: Vec<Text> = attachments.keys().cloned().collect();
        prefixes.sort_unstable();
        let departed = snapshot.cluster.departed.values();
        let deleted = departed.clone().map(|(_, deleted)| *deleted);
        Self {
            snapshot,
            hosts: hosts(snapshot, snapshot.cluster.nodes.values()),
            departed: hosts(snapshot, departed.map(|(node, _)| node))
                .into_iter()
                .zip(deleted)
                .collect(),
            own_pool_names: OnceLock::new(),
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
    pub fn attached_prefixes(&self) -> impl Iterator<Item = &Text> {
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

    /// Where the Service is now. While it moves, the place with rules and of the wanted type counts.
    pub fn current_target(&self, service: &Service) -> Option<Target> {
        let rank = |at: &&Attachment| {
            (
                at.rules.is_empty(),
                at.load_balancer.is_internal() != service.options.internal,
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
        let pins: Vec<_> = service
            .families()
            .iter()
            .filter_map(|family| service.pin(*family))
            .collect();
        if pins.is_empty() {
            return None;
        }
        let is_pinned = |frontend: &Frontend| {
            pins.iter()
                .any(|pin| pin.names(self.address_of(frontend), frontend.public_ip.as_ref()))
        };
        let found = self
            .snapshot
            .azure
            .load_balancers
            .values()
            .find(|candidate| candidate.frontends.iter().any(is_pinned))?;
        Some(names::base_name(found.id().name()))
    }

    /// Which of the cluster's pools a rule of this Service refers to, if any.
    pub fn pool_choice(&self, service: &Service, pool_name: &str) -> Option<(PoolChoice, Family)> {
        let settings = &self.snapshot.settings;
        settings.pool_choice(pool_name).or_else(|| {
            let is_own = |family: &Family| {
                names::own_pools(service, *family)
                    .iter()
                    .any(|name| name.eq_ignore_ascii_case(pool_name))
            };
            [Family::IPv4, Family::IPv6]
                .into_iter()
                .find(is_own)
                .map(|family| (PoolChoice::PerService, family))
        })
    }

    /// A Service's own pool has upstream's name, unless that is too long or someone else's.
    pub fn pool_name(&self, choice: &PoolChoice, service: &Service, family: Family) -> String {
        let settings = &self.snapshot.settings;
        match choice {
            PoolChoice::Shared => return settings.shared_pool(family),
            PoolChoice::Named(label) => return settings.named_pool(label, family),
            PoolChoice::PerService => {}
        }
        let [usual, unique] = names::own_pools(service, family);
        let may_use_usual = names::fits(&usual)
            && settings.pool_choice(&usual).is_none()
            && !self.uses_pool(service, &unique)
            && self.own_pool_names().get(&usual) == Some(&service.prefix);
        if may_use_usual { usual } else { unique }
    }

    fn uses_pool(&self, service: &Service, name: &str) -> bool {
        let rules = self
            .attachments(&service.prefix)
            .iter()
            .flat_map(|at| &at.rules);
        rules
            .flat_map(|rule| &rule.pools)
            .any(|pool| pool.as_str() == name)
    }

    /// A name goes to whoever uses it now, and else to the oldest Service.
    fn own_pool_names(&self) -> &FxHashMap<String, Text> {
        self.own_pool_names.get_or_init(|| {
            let mut usual = Vec::new();
            for service in &self.services {
                for family in [Family::IPv4, Family::IPv6] {
                    let [name, _] = names::own_pools(service, family);
                    usual.push((self.uses_pool(service, &name), name, service.prefix.clone()));
                }
            }
            let mut owners = FxHashMap::default();
            for (_, name, prefix) in usual.iter().filter(|(is_in_use, ..)| *is_in_use) {
                owners.entry(name.clone()).or_insert_with(|| prefix.clone());
            }
            for found in self.snapshot.azure.load_balancers.values() {
                let with_nics = found
                    .pools
                    .iter()
                    .filter(|pool| !pool.nic_members.is_empty())
                    .map(|pool| pool.id.name());
                let with_rules = found
                    .rules
                    .iter()
                    .flat_map(|rule| &rule.pools)
                    .map(Text::as_str);
                for name in with_nics.chain(with_rules) {
                    owners.entry(name.to_lowercase()).or_default();
                }
            }
            for (_, name, prefix) in usual {
                owners.entry(name).or_insert(prefix);
            }
            owners
        })
    }

    /// The pools that these placements need, and those that served Services use now, sorted by id.
    pub fn pools(&self, placements: &BTreeMap<Text, Placement>) -> Vec<Pool> {
        let mut pools = BTreeMap::<(String, String), Pool>::new();
        for service in &self.services {
            let mut uses =
                |base_name: &str, internal: bool, choice: &PoolChoice, family: Family| {
                    let name = self.pool_name(choice, service, family);
                    let key = (
                        format!("{}/{internal}", base_name.to_lowercase()),
                        name.clone(),
                    );
                    let pool = pools
                        .entry(key)
                        .or_insert_with(|| self.pool(base_name, internal, &name, choice, family));
                    if pool.services.last() != Some(&service.key) {
                        pool.services.push(service.key.clone());
                    }
                };
            if let Some(Placement::Placed(target, _)) = placements.get(&service.key) {
                for family in service.families() {
                    uses(
                        &target.load_balancer,
                        service.options.internal,
                        &target.pool,
                        *family,
                    );
                }
            }
            for attachment in self.attachments(&service.prefix) {
                let name = attachment.load_balancer.id().name();
                let used = attachment.rules.iter().flat_map(|rule| &rule.pools);
                for (choice, family) in used.filter_map(|pool| self.pool_choice(service, pool)) {
                    uses(
                        names::base_name(name),
                        names::is_internal(name),
                        &choice,
                        family,
                    );
                }
            }
        }
        let mut pools: Vec<Pool> = pools.into_values().collect();
        pools.sort_by(|a, b| a.id.cmp(&b.id));
        self.fill_members(&mut pools);
        pools
    }

    fn pool(
        &self,
        base_name: &str,
        internal: bool,
        name: &str,
        choice: &PoolChoice,
        family: Family,
    ) -> Pool {
        let settings = &self.snapshot.settings;
        let load_balancer = settings.load_balancer_id(base_name, internal);
        let existing = self.snapshot.azure.load_balancers.get(&load_balancer);
        // Azure allows no IP-based pool on a load balancer that has a private link service.
        let must_hold_nics = || {
            let mut links = self.snapshot.azure.documents_of(Kind::PrivateLinkService);
            existing
                .and_then(|found| found.pool(name))
                .is_none_or(|listed| listed.ip_members.is_empty())
                && links.any(|link| {
                    link.linked_frontend()
                        .is_some_and(|(id, _)| id == load_balancer)
                })
        };
        let pool_type = match settings.pool_type {
            _ if *choice == PoolChoice::PerService => PoolType::Ip,
            PoolType::Ip if must_hold_nics() => PoolType::Nic,
            configured => configured,
        };
        Pool {
            id: load_balancer.child(POOLS, name),
            choice: choice.clone(),
            family,
            internal,
            sku: existing.map_or(settings.sku, |found| found.document.sku()),
            pool_type,
            exists: existing.is_some_and(|found| found.pool(name).is_some()),
            outbound: existing.is_some_and(|found| {
                found
                    .rules_using_pool(name)
                    .any(|rule| rule.kind == RuleKind::Outbound)
            }),
            services: Vec::new(),
            members: Vec::new(),
            load_balancer,
        }
    }

    /// Members of either type count, so that a pool that is changing its type keeps them.
    fn fill_members(&self, pools: &mut [Pool]) {
        let positions: FxHashMap<ResourceId, usize> =
            pools.iter().map(|pool| pool.id.clone()).zip(0..).collect();
        for (host, position) in self.hosts.iter().zip(0..) {
            for pool in host
                .holder
                .into_iter()
                .flat_map(Holder::pools)
                .filter_map(|id| positions.get(id))
            {
                pools[*pool].members.push(position);
            }
        }
        let mut by_address = None;
        for listed in self
            .snapshot
            .azure
            .load_balancers
            .values()
            .flat_map(|found| &found.pools)
        {
            if let Some(pool) = positions
                .get(&listed.id)
                .filter(|_| !listed.ip_members.is_empty())
            {
                let by_address = by_address.get_or_insert_with(|| self.hosts_by_address());
                pools[*pool].members.extend(
                    listed
                        .ip_members
                        .iter()
                        .filter_map(|address| by_address.get(address)),
                );
            }
        }
        for pool in pools {
            pool.members.sort_unstable();
            pool.members.dedup();
        }
    }

    pub fn hosts_by_address(&self) -> FxHashMap<IpAddr, u32> {
        self.hosts
            .iter()
            .zip(0..)
            .flat_map(|(host, at)| host.node.internal_ips().map(move |address| (address, at)))
            .collect()
    }

    pub fn host_position(&self, node_name: &str) -> Option<u32> {
        self.hosts
            .binary_search_by(|host| host.node.name().as_str().cmp(node_name))
            .ok()
            .map(|at| at as u32)
    }
}

fn hosts<'a>(
    snapshot: &'a Snapshot,
    nodes: impl Iterator<Item = &'a std::sync::Arc<Node>>,
) -> Vec<Host<'a>> {
    let azure = &snapshot.azure;
    let mut by_name = None;
    let hosts = nodes.map(|node| {
        let (machine, ambiguous) = match &node.spec.provider_id {
            ProviderId::Azure(id) => (machine_by_id(snapshot, id), false),
            _ if !node.is_matched_by_name() => (None, false),
            _ => machine_by_name(
                by_name.get_or_insert_with(|| machines_by_name(snapshot)),
                node.name(),
            ),
        };
        Host {
            node,
            machine,
            holder: machine
                .and_then(|machine| azure.holders.get(machine.holder.as_ref()?))
                .map(AsRef::as_ref),
            scale_set: machine
                .and_then(|machine| azure.scale_sets.get(machine.vm_set.as_ref()?))
                .map(AsRef::as_ref),
            ambiguous,
        }
    });
    hosts.collect()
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
    let mut by_name = FxHashMap::<_, Vec<_>>::default();
    for machine in snapshot.azure.machines.values() {
        by_name
            .entry(machine.computer_name.to_string())
            .or_default()
            .push(machine.as_ref());
        if machine.kind != MachineKind::UniformScaleSet
            && !machine
                .id
                .name()
                .eq_ignore_ascii_case(&machine.computer_name)
        {
            by_name
                .entry(machine.id.name().to_lowercase())
                .or_default()
                .push(machine);
        }
    }
    by_name
}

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

fn attachments(snapshot: &Snapshot) -> FxHashMap<Text, Vec<Attachment<'_>>> {
    let mut all = FxHashMap::<Text, Vec<Attachment>>::default();
    for load_balancer in snapshot.azure.load_balancers.values() {
        let frontends: FxHashMap<&Text, &Frontend> = load_balancer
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
