//! Whose each destination of a security rule is. Clusters can share a security group and even its rules, so an address
//! is removed only on proof that it is this cluster's.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Owners, PublicIps, World, owners::cluster_id_tag};
use crate::model::{
    ArmJson, Filter, InternedStr, Kind, LoadBalancer, SECURITY_RULES, SecurityField, Snapshot,
    Topology, names,
};

/// The proof that a destination is this cluster's.
#[derive(Clone, Debug, PartialEq)]
pub enum Claim {
    /// It is the address of the Service with this prefix.
    Service(InternedStr),
    /// It is or was a Node's, or the rule's description records it.
    Cluster,
}

#[derive(Default)]
pub struct Destinations {
    /// By the frontends that our Services use, and the public IPs that were made for them.
    by_resource: FxHashMap<IpAddr, Vec<InternedStr>>,
    /// By the status of our Services.
    published: FxHashMap<IpAddr, Vec<InternedStr>>,
    /// Of other frontends, other clusters' public IPs and other controllers' Services.
    foreign: FxHashSet<IpAddr>,
    /// Of Nodes that this process saw deleted.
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
        let snapshot = topology.snapshot;
        let mut all = Self::default();
        for prefix in topology
            .attached_prefixes()
            .filter(|prefix| !owners.of(Some(prefix)).is_foreign())
        {
            for address in topology
                .attachments(prefix)
                .iter()
                .filter_map(|at| topology.address_of(at.frontend))
            {
                all.by_resource
                    .entry(address)
                    .or_default()
                    .push(prefix.clone());
            }
        }
        for public_ip in snapshot.azure.documents_of(Kind::PublicIp) {
            match (
                public_ip.ip_address(),
                public_ips.creator(owners, public_ip),
            ) {
                (Some(address), Some(creator)) => {
                    all.by_resource.entry(address).or_default().push(creator)
                }
                (address, _) => all
                    .foreign
                    .extend(address.filter(|_| public_ips.is_another_clusters(public_ip))),
            }
        }
        // A cross-region load balancer's address is what `azure-additional-public-ips` is for.
        let is_regional =
            |found: &&Arc<LoadBalancer>| found.document.json["sku"]["tier"] != "Global";
        let frontends = snapshot
            .azure
            .load_balancers
            .values()
            .filter(is_regional)
            .flat_map(|found| &found.frontends);
        all.foreign
            .extend(frontends.filter_map(|frontend| topology.address_of(frontend)));
        for service in snapshot.cluster.services.values() {
            for address in service.ingress() {
                match owners.of(Some(&service.prefix)).service() {
                    Some(_) => all
                        .published
                        .entry(address)
                        .or_default()
                        .push(service.prefix.clone()),
                    None if service.wants_load_balancer() => {
                        all.foreign.insert(address);
                    }
                    None => {}
                }
            }
        }
        all.foreign
            .retain(|address| !all.by_resource.contains_key(address));
        all.departed = topology
            .departed
            .iter()
            .flat_map(|(node_machine, _)| node_machine.node.internal_ips())
            .collect();

        let group = snapshot
            .settings
            .security_group
            .as_ref()
            .and_then(|id| snapshot.azure.documents.get(id));
        for rule in group
            .iter()
            .flat_map(|group| group.property(SECURITY_RULES).items())
        {
            let proof =
                || destinations_proof(snapshot, &SecurityField::DESTINATIONS.addresses(rule));
            if rule
                .property("description")
                .as_str()
                .is_some_and(|text| Some(text) == proof().as_deref())
            {
                all.recorded.insert(rule["name"].text().to_lowercase());
            }
        }
        all
    }

    /// The prefixes of our Services that have it on a frontend, or made its public IP.
    pub fn holders(&self, address: IpAddr) -> &[InternedStr] {
        self.by_resource.get(&address).map_or(&[], Vec::as_slice)
    }

    /// The prefixes of our Services that have it in their status.
    pub fn publishers(&self, address: IpAddr) -> &[InternedStr] {
        self.published.get(&address).map_or(&[], Vec::as_slice)
    }

    pub fn is_foreign(&self, address: IpAddr) -> bool {
        self.foreign.contains(&address)
    }

    pub fn was_a_nodes(&self, address: IpAddr) -> bool {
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
    pub fn claim(&self, filter: &Filter, address: IpAddr) -> Option<Claim> {
        let destinations = &self.destinations;
        if let Some(prefix) = names::owner_prefix(&filter.name) {
            return Some(Claim::Service(prefix));
        }
        if destinations.is_foreign(address) {
            return None;
        }
        // A Service that is leaving must wait for the removal, since its status may be the last proof.
        let services = destinations
            .holders(address)
            .iter()
            .chain(destinations.publishers(address));
        if let Some(prefix) =
            services.min_by_key(|prefix| !self.owners.of(Some(prefix)).is_departing())
        {
            return Some(Claim::Service(prefix.clone()));
        }
        let is_ours = self.is_node_address(address)
            || destinations.was_a_nodes(address)
            || destinations.recorded.contains(&filter.name.to_lowercase());
        is_ours.then_some(Claim::Cluster)
    }
}
