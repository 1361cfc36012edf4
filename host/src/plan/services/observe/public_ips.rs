//! Whose a public IP is. One is deleted only if both its tags and its generated name say that it is this cluster's.

use std::net::IpAddr;

use rustc_hash::FxHashMap;

use super::{
    Owners,
    owners::{cluster_id_tag, has_our_id},
};
use crate::{
    model::{Collection, Document, InternedStr, Kind, Service, Snapshot, names},
    plan::tags,
};

pub struct PublicIps<'a> {
    snapshot: &'a Snapshot,
    default_group: Collection,
    by_address: FxHashMap<IpAddr, &'a Document>,
    /// The public IPs with generated names, by the Service prefix that `Settings::public_ip_creator` finds in the name.
    generated: FxHashMap<String, Vec<&'a Document>>,
}

impl<'a> PublicIps<'a> {
    pub(super) fn new(snapshot: &'a Snapshot) -> Self {
        let mut all = Self {
            snapshot,
            default_group: snapshot.settings.public_ips(None),
            by_address: FxHashMap::default(),
            generated: FxHashMap::default(),
        };
        for public_ip in snapshot.azure.documents_of(Kind::PublicIp) {
            all.by_address
                .extend(public_ip.ip_address().map(|address| (address, public_ip)));
            if let Some(creator) = snapshot.settings.public_ip_creator(public_ip.id.name()) {
                all.generated.entry(creator).or_default().push(public_ip);
            }
        }
        all
    }

    /// The public IPs of the resource group that the Service takes its address from.
    pub fn group_of(&self, service: &Service) -> Collection {
        match service.options.public_ip_group.as_deref() {
            None => self.default_group.clone(),
            named => self.snapshot.settings.public_ips(named),
        }
    }

    pub fn at(&self, address: IpAddr) -> Option<&'a Document> {
        self.by_address.get(&address).copied()
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.by_address.keys().copied()
    }

    pub fn generated_for(&self, creator: &str) -> &[&'a Document] {
        self.generated.get(creator).map_or(&[], Vec::as_slice)
    }

    /// Whether its tags list Services of this cluster. Otherwise it is a user's, which is never tagged or deleted.
    pub fn is_managed(&self, public_ip: &Document) -> bool {
        lists_services(public_ip) && !self.is_another_clusters(public_ip)
    }

    /// Whether its tags prove that this very cluster made it, as opposed to one of the same name.
    pub fn is_tagged_as_ours(&self, public_ip: &Document) -> bool {
        has_our_id(self.snapshot, public_ip) || self.is_adopted(public_ip)
    }

    fn is_adopted(&self, public_ip: &Document) -> bool {
        tags::read(public_ip, names::CLUSTER_TAG)
            .is_some_and(|name| self.snapshot.settings.adopts(name))
    }

    pub fn is_another_clusters(&self, public_ip: &Document) -> bool {
        let settings = &self.snapshot.settings;
        let cluster = tags::read(public_ip, names::CLUSTER_TAG);
        let by_id = match (
            public_ip.tag(names::CLUSTER_ID_TAG),
            cluster_id_tag(self.snapshot),
        ) {
            (Some(its), Some(ours)) => its != ours,
            (None, _) => cluster.is_some() && settings.load_balancer_class.is_some(),
            (Some(_), None) => false,
        };
        let by_name =
            cluster.is_some_and(|name| !name.eq_ignore_ascii_case(&settings.cluster_name));
        (by_id || by_name) && !self.is_adopted(public_ip)
    }

    /// The existing Services that its tag lists.
    pub fn listed(&self, public_ip: &Document) -> impl Iterator<Item = &'a Service> {
        let services = &self.snapshot.cluster.services;
        let keys = tags::list(public_ip, names::SERVICES_TAG).into_iter();
        keys.filter_map(|key| services.get(key)).map(AsRef::as_ref)
    }

    /// The prefix of the Service that it was made for, if that provably was one of this controller's.
    pub fn creator(&self, owners: &Owners, public_ip: &Document) -> Option<InternedStr> {
        let start = self
            .snapshot
            .settings
            .public_ip_creator(public_ip.id.name())?;
        if !self.is_managed(public_ip) {
            return None;
        }
        // A long cluster name leaves room for only the start of the prefix.
        let by_tag = || {
            self.listed(public_ip)
                .find(|service| service.prefix.starts_with(&start))
        };
        let prefix =
            by_tag().map_or_else(|| start.as_str().into(), |service| service.prefix.clone());
        (!owners.of(Some(&prefix)).is_foreign() || self.is_tagged_as_ours(public_ip))
            .then_some(prefix)
    }
}

fn lists_services(public_ip: &Document) -> bool {
    tags::list(public_ip, names::SERVICES_TAG)
        .iter()
        .any(|key| key.contains('/'))
}
