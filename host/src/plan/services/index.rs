//! Look-ups over the inventory, built once per plan.

use std::net::IpAddr;

use rustc_hash::FxHashMap;

use crate::model::{
    ArmJson, Document, FRONTENDS, Frontend, Kind, LoadBalancer, ResourceId, Rule, Snapshot, Text,
    lower,
};

/// A frontend, with every rule of any kind on it.
pub struct Seat<'a> {
    pub load_balancer: &'a LoadBalancer,
    pub frontend: &'a Frontend,
    pub rules: Vec<&'a Rule>,
    pub private_links: Vec<&'a Document>,
}

/// What makes two frontends the same to a client.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum AddressKey {
    Public(ResourceId),
    Private(IpAddr),
}

#[derive(Default)]
pub struct Index<'a> {
    seats: FxHashMap<(ResourceId, Text), Seat<'a>>,
    by_address: FxHashMap<AddressKey, (ResourceId, Text)>,
    public_ips: FxHashMap<IpAddr, &'a Document>,
    /// By what `Settings::public_ip_maker` finds in their names.
    generated: FxHashMap<String, Vec<&'a Document>>,
}

impl<'a> Index<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut index = Self::default();
        for load_balancer in snapshot.azure.load_balancers.values() {
            index.add_seats(load_balancer, snapshot.settings.virtual_network.as_ref());
        }
        for address in snapshot.azure.documents_of(Kind::PublicIp) {
            index
                .public_ips
                .extend(address.ip_address().map(|ip| (ip, address)));
            if let Some(maker) = snapshot.settings.public_ip_maker(address.id.name()) {
                index.generated.entry(maker).or_default().push(address);
            }
        }
        for link in snapshot.azure.documents_of(Kind::PrivateLinkService) {
            for key in linked_frontends(link) {
                index
                    .seats
                    .entry(key)
                    .and_modify(|seat| seat.private_links.push(link));
            }
        }
        index
    }

    fn add_seats(&mut self, load_balancer: &'a LoadBalancer, network: Option<&ResourceId>) {
        let key = |name: &Text| (load_balancer.id().clone(), name.clone());
        for frontend in &load_balancer.frontends {
            // Another virtual network may use the same private addresses.
            let in_our_network = frontend
                .subnet
                .as_ref()
                .zip(network)
                .is_some_and(|(subnet, net)| subnet.is_under(net));
            let private = frontend
                .private_address
                .filter(|_| in_our_network)
                .map(AddressKey::Private);
            if let Some(address) = frontend
                .public_ip
                .clone()
                .map(AddressKey::Public)
                .or(private)
            {
                self.by_address.insert(address, key(&frontend.name));
            }
            let seat = Seat {
                load_balancer,
                frontend,
                rules: Vec::new(),
                private_links: Vec::new(),
            };
            self.seats.insert(key(&frontend.name), seat);
        }
        for rule in &load_balancer.rules {
            for frontend in &rule.frontends {
                self.seats
                    .entry(key(frontend))
                    .and_modify(|seat| seat.rules.push(rule));
            }
        }
    }

    pub fn seat(&self, load_balancer: &ResourceId, frontend: &Text) -> Option<&Seat<'a>> {
        self.seats.get(&(load_balancer.clone(), frontend.clone()))
    }

    pub fn seat_of(&self, address: &AddressKey) -> Option<&Seat<'a>> {
        self.seats.get(self.by_address.get(address)?)
    }

    pub fn public_ip(&self, address: IpAddr) -> Option<&'a Document> {
        self.public_ips.get(&address).copied()
    }

    pub fn generated_public_ips(&self, maker: &str) -> &[&'a Document] {
        self.generated.get(maker).map_or(&[], Vec::as_slice)
    }
}

/// The load balancers and frontend names that a private link service leads to.
pub fn linked_frontends(link: &Document) -> impl Iterator<Item = (ResourceId, Text)> {
    let ids = link
        .property("loadBalancerFrontendIpConfigurations")
        .items()
        .iter()
        .filter_map(ArmJson::reference);
    ids.filter_map(|id| Some((id.parent()?, lower(id.name()))))
}

pub fn frontend_id(load_balancer: &ResourceId, name: &str) -> ResourceId {
    load_balancer.child(FRONTENDS, name)
}
