//! Whose each destination of a security rule is. Clusters can share a security group and even its rules, so an address
//! is removed only on proof that it is this cluster's.

use std::{collections::BTreeSet, net::IpAddr};

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{Owners, PublicIps, World, owners::cluster_id_tag};
use crate::model::{
    ArmJson, InternedStr, Kind, SECURITY_RULES, SecurityField, SecurityFilter, Snapshot, Topology,
    names,
};

/// The proof that a destination is this cluster's.
#[derive(Clone, Debug, PartialEq)]
pub enum DestinationOwner {
    /// It is the address of the Service with this prefix.
    Service(InternedStr),
    /// It is or was a Node's, or the rule's description records it.
    Cluster,
}

/// Most addresses have one Service, which both its frontend and its public IP show.
type Prefixes = SmallVec<[InternedStr; 2]>;

#[derive(Default)]
pub struct Destinations {
    /// Our Services at each address, as their frontends and the public IPs that were made for them show.
    by_resource: FxHashMap<IpAddr, Prefixes>,
    /// Our Services at each address, as their status shows.
    published: FxHashMap<IpAddr, Prefixes>,
    /// The addresses of other frontends, other clusters' public IPs and other controllers' Services.
    foreign: FxHashSet<IpAddr>,
    /// The addresses of Nodes that this process saw deleted.
    departed: FxHashSet<IpAddr>,
    /// The names, in lower case, of the rules whose descriptions record that all their destinations are ours.
    recorded: FxHashSet<String>,
}

/// A rule's description has room for 140 characters, so it holds a digest of the destinations.
pub fn destinations_proof(snapshot: &Snapshot, destinations: &BTreeSet<IpAddr>) -> Option<String> {
    let listed: String = destinations
        .iter()
        .map(|address| format!("{address},"))
        .collect();
    let digest = names::md5_hex(&(listed + &cluster_id_tag(snapshot)?));
    Some(format!("{}{digest}", names::DESTINATIONS_DESCRIPTION))
}

impl Destinations {
    pub(super) fn new(topology: &Topology, owners: &Owners, public_ips: &PublicIps) -> Self {
        let mut all = Self::default();
        all.add_frontends(topology, owners);
        all.add_public_ips(topology.snapshot, owners, public_ips);
        all.add_statuses(topology.snapshot, owners);
        all.foreign
            .retain(|address| !all.by_resource.contains_key(address));
        for (node_machine, _) in &topology.departed {
            all.departed.extend(node_machine.node.internal_ips());
        }
        all.add_descriptions(topology.snapshot);
        all
    }

    fn add_frontends(&mut self, topology: &Topology, owners: &Owners) {
        for prefix in topology.frontend_prefixes() {
            if owners.of(Some(prefix)).is_foreign() {
                continue;
            }
            for at in topology.service_frontends(prefix) {
                if let Some(address) = topology.address_of(at.frontend) {
                    self.by_resource
                        .entry(address)
                        .or_default()
                        .push(prefix.clone());
                }
            }
        }
        for load_balancer in topology.snapshot.azure.load_balancers.values() {
            // A cross-region load balancer's address is what `azure-additional-public-ips` is for.
            if load_balancer.document.json()["sku"]["tier"] != "Global" {
                let frontends = load_balancer.frontends.iter();
                self.foreign
                    .extend(frontends.filter_map(|frontend| topology.address_of(frontend)));
            }
        }
    }

    fn add_public_ips(&mut self, snapshot: &Snapshot, owners: &Owners, public_ips: &PublicIps) {
        for public_ip in snapshot.azure.documents_of(Kind::PublicIp) {
            let Some(address) = public_ip.ip_address() else {
                continue;
            };
            if let Some(creator) = public_ips.creator(owners, public_ip) {
                self.by_resource.entry(address).or_default().push(creator);
            } else if public_ips.is_another_clusters(public_ip) {
                self.foreign.insert(address);
            }
        }
    }

    fn add_statuses(&mut self, snapshot: &Snapshot, owners: &Owners) {
        for service in snapshot.cluster.services.values() {
            for address in service.ingress() {
                if owners.of(Some(&service.prefix)).service().is_some() {
                    self.published
                        .entry(address)
                        .or_default()
                        .push(service.prefix.clone());
                } else if service.wants_load_balancer() {
                    self.foreign.insert(address);
                }
            }
        }
    }

    fn add_descriptions(&mut self, snapshot: &Snapshot) {
        let id = snapshot.settings.security_group.as_ref();
        let Some(group) = id.and_then(|id| snapshot.azure.documents.get(id)) else {
            return;
        };
        for rule in group.property(SECURITY_RULES).items() {
            let Some(description) = rule.property("description").as_str() else {
                continue;
            };
            let proof = destinations_proof(snapshot, &SecurityField::DESTINATIONS.addresses(rule));
            if proof.as_deref() == Some(description) {
                self.recorded.insert(rule["name"].text().to_lowercase());
            }
        }
    }

    /// The prefixes of our Services that have the address on a frontend, or made its public IP.
    pub fn users(&self, address: IpAddr) -> &[InternedStr] {
        self.by_resource
            .get(&address)
            .map_or(&[], SmallVec::as_slice)
    }

    /// The prefixes of our Services that have the address in their status.
    pub fn publishers(&self, address: IpAddr) -> &[InternedStr] {
        self.published.get(&address).map_or(&[], SmallVec::as_slice)
    }

    pub fn is_foreign(&self, address: IpAddr) -> bool {
        self.foreign.contains(&address)
    }

    pub fn is_of_deleted_node(&self, address: IpAddr) -> bool {
        self.departed.contains(&address)
    }
}

impl World<'_> {
    pub fn is_node_address(&self, address: IpAddr) -> bool {
        self.traffic
            .backends_at(address)
            .iter()
            .any(|backend| self.traffic.backends[*backend].is_node)
    }

    /// `None` if nothing proves that this entry of a security rule is ours.
    pub fn owner_of_destination(
        &self,
        filter: &SecurityFilter,
        address: IpAddr,
    ) -> Option<DestinationOwner> {
        let destinations = &self.destinations;
        if let Some(prefix) = names::owner_prefix(&filter.name) {
            return Some(DestinationOwner::Service(prefix));
        }
        if destinations.is_foreign(address) {
            return None;
        }
        // A Service that is leaving must wait for the removal, since its status may be the last proof.
        let services = destinations
            .users(address)
            .iter()
            .chain(destinations.publishers(address));
        if let Some(prefix) =
            services.min_by_key(|prefix| !self.owners.of(Some(prefix)).is_departing())
        {
            return Some(DestinationOwner::Service(prefix.clone()));
        }
        let is_ours = self.is_node_address(address)
            || destinations.is_of_deleted_node(address)
            || destinations.recorded.contains(&filter.name.to_lowercase());
        is_ours.then_some(DestinationOwner::Cluster)
    }
}
