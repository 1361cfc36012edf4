//! Whose the frontends, rules, probes and pools are. Whatever cannot be proved to be this cluster's is foreign.

use std::{cell::OnceCell, collections::BTreeSet};

use rustc_hash::FxHashMap;

use crate::model::{
    Document, Edit, Family, InternedStr, LoadBalancer, PoolChoice, Service, ServiceFrontend,
    Settings, Snapshot, Subject, Topology, names,
};

#[derive(Clone, Copy)]
pub enum Ownership<'a> {
    Served(&'a Service),
    /// It has this controller's finalizer and no longer wants a load balancer.
    Leaving(&'a Service),
    /// Left behind by a Service of this cluster that is gone, or has lost its finalizer.
    Abandoned,
    Foreign,
}

impl<'a> Ownership<'a> {
    pub fn service(self) -> Option<&'a Service> {
        match self {
            Self::Served(service) | Self::Leaving(service) => Some(service),
            Self::Abandoned | Self::Foreign => None,
        }
    }

    pub fn is_foreign(self) -> bool {
        matches!(self, Self::Foreign)
    }

    /// Whether all that it has is to be removed.
    pub fn is_departing(self) -> bool {
        matches!(self, Self::Leaving(_) | Self::Abandoned)
    }
}

pub struct Owners<'a> {
    /// By the prefix that is made from a Service's UID.
    by_prefix: FxHashMap<InternedStr, Ownership<'a>>,
    pub leaving: Vec<&'a Service>,
    /// The prefixes of the served and leaving Services, by each name that their own pools can have.
    by_own_pool_name: OnceCell<FxHashMap<String, Vec<InternedStr>>>,
}

impl<'a> Owners<'a> {
    pub(super) fn new(topology: &Topology<'a>) -> Self {
        let snapshot = topology.snapshot;
        let finalizer = snapshot.settings.finalizer();
        let mut owners = Self {
            by_prefix: FxHashMap::default(),
            leaving: Vec::new(),
            by_own_pool_name: OnceCell::new(),
        };
        for service in snapshot.cluster.services.values() {
            let has_our_class =
                service.spec.load_balancer_class == snapshot.settings.load_balancer_class;
            let ownership = if service.is_served(&snapshot.settings) {
                Ownership::Served(service)
            } else if service.wants_load_balancer() && !has_changed_class(topology, service) {
                Ownership::Foreign
            } else if service.has_finalizer(&finalizer) {
                owners.leaving.push(service);
                Ownership::Leaving(service)
            } else if has_our_class && service.metadata.finalizers.is_empty() {
                Ownership::Abandoned
            } else {
                continue;
            };
            owners.by_prefix.insert(service.prefix.clone(), ownership);
        }
        let mut abandoned = Vec::new();
        for load_balancer in snapshot.azure.load_balancers.values() {
            let prefixes = load_balancer.service_prefixes.iter();
            let mut unknown =
                Vec::from_iter(prefixes.filter(|prefix| !owners.by_prefix.contains_key(*prefix)));
            let are_all_ours = !unknown.is_empty() && is_wholly_recorded(snapshot, load_balancer);
            unknown.retain(|prefix| are_all_ours || owners.has_proof(topology, prefix));
            abandoned.extend(unknown.into_iter().cloned());
        }
        // A Service can vanish while this process is writing its first rules.
        let parts = snapshot
            .activity
            .pending
            .values()
            .flat_map(|parts| parts.iter());
        for edit in parts.flat_map(|part| &part.edits) {
            if let Edit::PutRule(rule) = edit {
                abandoned.extend(names::owner_prefix(&rule.name));
            }
        }
        for prefix in abandoned {
            owners
                .by_prefix
                .entry(prefix)
                .or_insert(Ownership::Abandoned);
        }
        owners
    }

    /// Whether each frontend that a vanished Service made or used shows that it was this cluster's.
    fn has_proof(&self, topology: &Topology, prefix: &InternedStr) -> bool {
        let frontends = topology.service_frontends(prefix);
        !frontends.is_empty()
            && frontends.iter().all(|at| {
                has_public_ip_made_for(topology.snapshot, at, prefix)
                    || self.is_left_to_our_services(topology, at)
                    || is_adopted(&topology.snapshot.settings, at)
            })
    }

    /// Whether the vanished Service has no rule left on the frontend, and one of ours uses or has published it.
    fn is_left_to_our_services(&self, topology: &Topology, at: &ServiceFrontend) -> bool {
        if !at.rules.is_empty() {
            return false;
        }
        let has_our_rule = at.load_balancer.rules.iter().any(|rule| {
            rule.frontends.contains(&at.frontend.name)
                && self.of(rule.owner.as_ref()).service().is_some()
        });
        let address = topology.address_of(at.frontend);
        let mut services = topology.services.iter().chain(&self.leaving);
        has_our_rule || services.any(|service| service.ingress().any(|own| Some(own) == address))
    }

    /// `None` if nothing is known of the prefix.
    pub fn known(&self, prefix: &str) -> Option<Ownership<'a>> {
        self.by_prefix.get(prefix).copied()
    }

    pub fn of(&self, prefix: Option<&InternedStr>) -> Ownership<'a> {
        prefix
            .and_then(|prefix| self.known(prefix))
            .unwrap_or(Ownership::Foreign)
    }

    /// The subject of steps for this prefix. A vanished Service has no name any more, so its prefix stands in for one.
    pub fn subject(&self, prefix: &InternedStr) -> Subject {
        self.of(Some(prefix))
            .service()
            .map_or_else(|| Subject::Service(prefix.clone()), Service::subject)
    }

    /// Whether every frontend was made by a Service of this cluster.
    pub fn has_only_our_frontends(&self, load_balancer: &LoadBalancer) -> bool {
        let mut frontends = load_balancer.frontends.iter();
        frontends.len() > 0
            && frontends.all(|frontend| !self.of(frontend.owner.as_ref()).is_foreign())
    }

    /// Which of this cluster's pools has this name, if any. A pool that is named after a Service is ours only while
    /// that Service, or a rule that it left behind, is on the load balancer.
    pub fn pool_choice(
        &self,
        topology: &Topology,
        load_balancer: &LoadBalancer,
        pool: &str,
    ) -> Option<PoolChoice> {
        let settings: &Settings = &topology.snapshot.settings;
        if let Some((choice, _)) = settings.pool_choice(pool) {
            return Some(choice);
        }
        if settings.adopts_pool(pool) {
            return Some(PoolChoice::Named(pool.into()));
        }
        let listed = load_balancer
            .pool(pool)
            .filter(|listed| listed.nic_members.is_empty())?;
        let is_here = |prefix: &InternedStr| {
            let mut attached = topology.service_frontends(prefix).iter();
            attached.any(|at| at.load_balancer.id() == load_balancer.id())
        };
        let index = self
            .by_own_pool_name
            .get_or_init(|| self.index_own_pool_names(topology));
        let mut prefixes = index.get(&pool.to_ascii_lowercase()).into_iter().flatten();
        let mut rules = load_balancer.rules_using_pool(listed.id.name());
        let is_ours = prefixes.any(is_here)
            || rules.any(|rule| matches!(self.of(rule.owner.as_ref()), Ownership::Abandoned));
        is_ours.then_some(PoolChoice::PerService)
    }

    fn index_own_pool_names(&self, topology: &Topology) -> FxHashMap<String, Vec<InternedStr>> {
        let mut index = FxHashMap::<String, Vec<InternedStr>>::default();
        for service in topology.services.iter().chain(&self.leaving) {
            for family in [Family::IPv4, Family::IPv6] {
                for name in names::own_pools(service, family) {
                    index.entry(name).or_default().push(service.prefix.clone());
                }
            }
        }
        index
    }
}

/// Whether the frontend's public IP is tagged with this cluster's ID and named after the Service with this prefix.
fn has_public_ip_made_for(snapshot: &Snapshot, at: &ServiceFrontend, prefix: &str) -> bool {
    let id = at.frontend.public_ip.as_ref();
    let Some(public_ip) = id.and_then(|id| snapshot.azure.documents.get(id)) else {
        return false;
    };
    has_our_id(snapshot, public_ip) && public_ip.id.name().to_lowercase().contains(prefix)
}

/// Whether `--adopt` names every pool of the Service's rules or, if it has no rule, any pool of the load balancer.
fn is_adopted(settings: &Settings, at: &ServiceFrontend) -> bool {
    if at.rules.is_empty() {
        let mut pools = at.load_balancer.pools.iter();
        return pools.any(|pool| settings.adopts_pool(pool.id.name()));
    }
    let mut pools = at.rules.iter().flat_map(|rule| &rule.pools);
    pools.all(|pool| settings.adopts_pool(pool))
}

/// A Service's class is immutable, but two quick edits by way of ClusterIP can look like one. A controller of another class
/// may use the same finalizer, so that alone does not show that the Service was ours.
fn has_changed_class(topology: &Topology, service: &Service) -> bool {
    let mut attached = topology.service_frontends(&service.prefix).iter();
    let has_our_pool = |at: &ServiceFrontend| {
        at.load_balancer
            .pools
            .iter()
            .any(|pool| topology.pool_choice(service, pool.id.name()).is_some())
    };
    service.has_finalizer(&topology.snapshot.settings.finalizer())
        && (attached.len() == 0 && service.ingress().next().is_none() || attached.any(has_our_pool))
}

/// The value of the cluster ID tag. Beside upstream it also tells the two controllers apart.
pub fn cluster_id_tag(snapshot: &Snapshot) -> Option<String> {
    match (snapshot.cluster.id.clone(), snapshot.settings.class_label()) {
        (id, Some(class)) => Some(format!("{}/{class}", id.unwrap_or_default())),
        (id, None) => id,
    }
}

pub(super) fn has_our_id(snapshot: &Snapshot, document: &Document) -> bool {
    let tag = document.tag(names::CLUSTER_ID_TAG);
    tag.is_some() && tag == cluster_id_tag(snapshot).as_deref()
}

/// Tags cannot list hundreds of Services, but they can hold a digest of them.
pub fn services_digest(prefixes: &BTreeSet<InternedStr>) -> String {
    names::md5_hex(&prefixes.iter().map(InternedStr::as_str).collect::<String>())
}

/// Whether the load balancer has just the Services that it had when this cluster last found them all to be its own.
fn is_wholly_recorded(snapshot: &Snapshot, load_balancer: &LoadBalancer) -> bool {
    let document = &load_balancer.document;
    has_our_id(snapshot, document)
        && document.tag(names::SERVICES_DIGEST_TAG)
            == Some(&services_digest(&load_balancer.service_prefixes))
}
