//! Finds a frontend by its name or its address, with every rule and private link service that uses it.

use std::net::IpAddr;

use rustc_hash::FxHashMap;

use crate::model::{
    Document, Frontend, FrontendAddress, InternedStr, Kind, LoadBalancer, ResourceId, Rule,
    Snapshot,
};

pub struct FrontendUsage<'a> {
    pub load_balancer: &'a LoadBalancer,
    pub frontend: &'a Frontend,
    /// The load-balancing, outbound and NAT rules on the frontend.
    pub rules: Vec<&'a Rule>,
    /// The private link services that have been read: see [`World::private_links`](super::World::private_links).
    pub private_links: Vec<&'a Document>,
}

/// What makes two frontends the same to a client.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum AddressKey {
    Public(ResourceId),
    Private(IpAddr),
}

impl AddressKey {
    pub fn of(frontend: &Frontend) -> Option<Self> {
        frontend
            .public_ip
            .clone()
            .map(Self::Public)
            .or(frontend.private_address.map(Self::Private))
    }

    /// `None` if Azure is to choose the address.
    pub fn wanted(address: &FrontendAddress) -> Option<Self> {
        match address {
            FrontendAddress::Public(id) => Some(Self::Public(id.clone())),
            FrontendAddress::Private { fixed, .. } => fixed.map(Self::Private),
        }
    }
}

#[derive(Default)]
pub struct Frontends<'a> {
    by_name: FxHashMap<(ResourceId, InternedStr), FrontendUsage<'a>>,
    by_address: FxHashMap<AddressKey, (ResourceId, InternedStr)>,
}

impl<'a> Frontends<'a> {
    pub(super) fn new(snapshot: &'a Snapshot) -> Self {
        let mut frontends = Self::default();
        for load_balancer in snapshot.azure.load_balancers.values() {
            frontends.add(load_balancer, snapshot.settings.virtual_network.as_ref());
        }
        for link in snapshot.azure.documents_of(Kind::PrivateLinkService) {
            if let Some(usage) = link
                .linked_frontend()
                .and_then(|key| frontends.by_name.get_mut(&key))
            {
                usage.private_links.push(link);
            }
        }
        frontends
    }

    fn add(&mut self, load_balancer: &'a LoadBalancer, network: Option<&ResourceId>) {
        let key = |name: &InternedStr| (load_balancer.id().clone(), name.clone());
        for frontend in &load_balancer.frontends {
            // Another virtual network may use the same private addresses.
            let is_elsewhere =
                |subnet: &ResourceId| network.is_none_or(|network| !subnet.is_under(network));
            if let Some(address) = AddressKey::of(frontend)
                .filter(|_| !frontend.subnet.as_ref().is_some_and(is_elsewhere))
            {
                self.by_address.insert(address, key(&frontend.name));
            }
            let usage = FrontendUsage {
                load_balancer,
                frontend,
                rules: Vec::new(),
                private_links: Vec::new(),
            };
            self.by_name.insert(key(&frontend.name), usage);
        }
        for rule in &load_balancer.rules {
            for frontend in &rule.frontends {
                self.by_name
                    .entry(key(frontend))
                    .and_modify(|usage| usage.rules.push(rule));
            }
        }
    }

    pub fn get(
        &self,
        load_balancer: &ResourceId,
        name: &InternedStr,
    ) -> Option<&FrontendUsage<'a>> {
        self.by_name.get(&(load_balancer.clone(), name.clone()))
    }

    pub fn at(&self, address: &AddressKey) -> Option<&FrontendUsage<'a>> {
        self.by_name.get(self.by_address.get(address)?)
    }

    pub fn on(&self, load_balancer: &'a LoadBalancer) -> impl Iterator<Item = &FrontendUsage<'a>> {
        load_balancer
            .frontends
            .iter()
            .filter_map(|frontend| self.get(load_balancer.id(), &frontend.name))
    }
}
