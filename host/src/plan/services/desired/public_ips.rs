//! The tags, DNS label and IP tags of the public IPs that Services use, and which public IPs are left over.

use rustc_hash::FxHashMap;

use super::{Desired, DesiredService, Findings, KEPT, public::ip_prefix};
use crate::{
    model::{
        ArmJson, Document, Family, FrontendAddress, Kind, ResourceId, Service, Sku, Subject, names,
        service::ANNOTATION_PREFIX,
    },
    plan::{
        services::{
            observe::{AddressKey, World},
            step::Wait,
        },
        tags,
    },
};

/// Azure's limit on the value of a tag.
const TAG_LENGTH: usize = 256;

pub struct DesiredPublicIp<'a> {
    pub id: ResourceId,
    pub present: Option<&'a Document>,
    pub family: Family,
    pub sku: Sku,
    pub prefix: Option<&'a ResourceId>,
    /// Oldest first.
    pub users: Vec<&'a Service>,
    /// The Services that its tag is to list. `None` for a user's own public IP, which is never tagged.
    pub listed: Option<String>,
    /// The Service that holds the DNS label, and the label. An empty one is to be removed.
    pub dns_label: Option<(&'a Service, &'a str)>,
    /// The Service that the public IP's tag names as the label's owner, if that Service may still use the address.
    pub dns_label_owner: Option<&'a str>,
    pub ip_tags: Option<(&'a Service, &'a [(String, String)])>,
}

pub struct UnusedPublicIp<'a> {
    pub present: &'a Document,
    /// The Service that waits for it to go.
    pub owner: Subject,
}

impl<'a> Desired<'a> {
    pub(super) fn resolve_public_ips(&mut self, world: &World<'a>, findings: &mut Findings<'a>) {
        let mut wanted = FxHashMap::<&ResourceId, DesiredPublicIp>::default();
        for desired in &self.services {
            for frontend in &desired.frontends {
                if let FrontendAddress::Public(id) = &frontend.spec.address {
                    let new = || DesiredPublicIp::new(world, id, desired, frontend.spec.family);
                    wanted
                        .entry(id)
                        .or_insert_with(new)
                        .users
                        .push(desired.service);
                }
            }
        }
        let services = world.snapshot.cluster.services.values().map(AsRef::as_ref);
        let undecided_with_pins = Vec::from_iter(services.filter(|service: &&Service| {
            !service.options.pins.is_empty() && self.is_undecided(world, service)
        }));
        let mut unused = Vec::new();
        for present in world.snapshot.azure.documents_of(Kind::PublicIp) {
            if !wanted.contains_key(&present.id) && world.public_ips.is_managed(present) {
                unused.extend(self.unused_public_ip(
                    world,
                    present,
                    &undecided_with_pins,
                    findings,
                ));
            }
        }
        let mut wanted: Vec<_> = wanted.into_values().collect();
        wanted.sort_by_cached_key(|public_ip| {
            let created = public_ip.users[0].metadata.creation_timestamp;
            (created, public_ip.id.clone())
        });
        for public_ip in &mut wanted {
            self.list_services(world, public_ip);
            public_ip.choose_dns_label(findings);
            public_ip.choose_ip_tags(world, findings);
        }
        (self.public_ips, self.unused_public_ips) = (wanted, unused);
    }

    /// Whether the Service wants a load balancer but has no desired state, so that it keeps whatever it has.
    fn is_undecided(&self, world: &World, service: &Service) -> bool {
        service.wants_load_balancer()
            && !world.owners.of(Some(&service.prefix)).is_departing()
            && self.service(&service.prefix).is_none()
    }

    fn list_services(&self, world: &World<'a>, public_ip: &mut DesiredPublicIp<'a>) {
        let (present, users) = (public_ip.present, &public_ip.users);
        let is_user = |key: &str| users.iter().any(|user| user.key.eq_ignore_ascii_case(key));
        let may_use = |key: &&str| match world.snapshot.cluster.services.get(*key) {
            _ if is_user(key) => true,
            Some(service) => self.is_undecided(world, service),
            None => present.is_some_and(|present| !world.public_ips.is_tagged_as_ours(present)),
        };
        public_ip.dns_label_owner = present
            .and_then(|present| tags::read(present, names::DNS_LABEL_TAG))
            .filter(may_use);
        if present.is_some_and(|present| !world.public_ips.is_managed(present)) {
            return;
        }
        let mut keys = present
            .map(|present| tags::list(present, names::SERVICES_TAG))
            .unwrap_or_default();
        keys.retain(may_use);
        for user in users {
            // Nothing depends on the list being whole, since rules and pins show who uses the address.
            let fits =
                keys.iter().map(|key| key.len() + 1).sum::<usize>() + user.key.len() <= TAG_LENGTH;
            if fits && !keys.iter().any(|key| user.key.eq_ignore_ascii_case(key)) {
                keys.push(&user.key);
            }
        }
        public_ip.listed = Some(keys.join(","));
    }

    fn unused_public_ip(
        &self,
        world: &World<'a>,
        present: &'a Document,
        undecided_with_pins: &[&Service],
        findings: &mut Findings,
    ) -> Option<UnusedPublicIp<'a>> {
        if world
            .frontends
            .at(&AddressKey::Public(present.id.clone()))
            .is_some_and(|usage| !self.is_unused(usage))
        {
            return None;
        }
        let creator = world.public_ips.creator(&world.owners, present);
        let creating_service = world.owners.of(creator.as_ref()).service();
        let address = present.ip_address();
        let pins = |service: &Service| {
            service
                .options
                .pins
                .values()
                .any(|pin| pin.names(address, Some(&present.id)))
        };
        let has_used = |service: &Service| {
            pins(service)
                || service
                    .ingress()
                    .any(|published| Some(published) == address)
        };
        if world
            .public_ips
            .listed(present)
            .chain(creating_service)
            .any(|service| self.is_undecided(world, service))
            || undecided_with_pins.iter().any(|service| pins(service))
        {
            return None;
        }

        let last_user = world
            .public_ips
            .listed(present)
            .find(|service| world.is_leaving(service) && has_used(service));
        let owner = creating_service
            .or(last_user)
            .map(Service::subject)
            .or_else(|| Some(world.owners.subject(&creator?)))?;
        if let Some(why) = why_it_stays(world, present) {
            findings.warn(
                owner,
                KEPT,
                format!("{} stays: {why}", present.id.describe()),
            );
            return None;
        }
        Some(UnusedPublicIp { present, owner })
    }
}

fn why_it_stays(world: &World, public_ip: &Document) -> Option<String> {
    if world
        .settings
        .public_ip_creator(public_ip.id.name())
        .is_none()
    {
        return Some(
            "no controller of this cluster gave it its name; delete it yourself if it is unused"
                .into(),
        );
    }
    // The public IP's reference to one of the cluster's load balancers may be out of date, so only other users count.
    let configured = public_ip
        .property("ipConfiguration")
        .reference()
        .and_then(|id| id.parent());
    let user = configured.filter(|user| !world.settings.load_balancers().contains(user));
    let user = user.or_else(|| public_ip.property("natGateway").reference())?;
    Some(format!(
        "{} uses it; delete it yourself once that ends",
        user.describe()
    ))
}

impl<'a> DesiredPublicIp<'a> {
    fn new(world: &World<'a>, id: &ResourceId, first: &DesiredService<'a>, family: Family) -> Self {
        Self {
            id: id.clone(),
            present: world.topology.public_ip(id),
            family,
            sku: first.sku,
            prefix: ip_prefix(first.service, family).filter(|_| first.sku == Sku::Standard),
            users: Vec::new(),
            listed: None,
            dns_label: None,
            dns_label_owner: None,
            ip_tags: None,
        }
    }

    pub fn present_dns_label(&self) -> &'a str {
        self.present.map_or("", |present| {
            present.property("dnsSettings")["domainNameLabel"].text()
        })
    }

    fn choose_dns_label(&mut self, findings: &mut Findings<'a>) {
        let mut asking = self
            .users
            .iter()
            .filter_map(|user| Some((*user, user.options.dns_label.as_deref()?)));
        let others = asking.clone();
        self.dns_label = asking.find(|(user, _)| {
            self.dns_label_owner
                .is_none_or(|owner| user.key.eq_ignore_ascii_case(owner))
        });
        let (owner, label) = match self.dns_label {
            Some((user, label)) => (user.key.as_str(), label),
            None => (
                self.dns_label_owner.unwrap_or_default(),
                self.present_dns_label(),
            ),
        };
        for (user, _) in others.filter(|(_, asked)| !asked.eq_ignore_ascii_case(label)) {
            let cause = format!(
                "Service {owner} holds the DNS label of {}; remove azure-dns-label-name from one of them",
                self.id.describe()
            );
            findings.waiting.push((user, Wait::Fix(cause)));
        }
    }

    /// Sets `ip_tags` only if the IP tags are to change.
    fn choose_ip_tags(&mut self, world: &World, findings: &mut Findings) {
        let asked = self
            .users
            .iter()
            .find_map(|user| Some((*user, user.options.ip_tags.as_deref()?)));
        let Some((service, wanted)) = asked.filter(|_| self.listed.is_some()) else {
            return;
        };
        let present = self
            .present
            .iter()
            .flat_map(|present| present.property("ipTags").items());
        let mut present: Vec<_> = present
            .map(|tag| {
                (
                    tag["ipTagType"].text().to_string(),
                    tag["tag"].text().to_string(),
                )
            })
            .collect();
        present.sort();
        if present == wanted {
            return;
        }
        if self.present.is_none() || world.settings.mutate_ip_tags {
            self.ip_tags = Some((service, wanted));
            return;
        }
        let message = format!(
            "{} has other IP tags than {ANNOTATION_PREFIX}azure-pip-ip-tags asks for, and replacing it would change \
             the address; set enableIPTagMutationForExistingPublicIP, or create the Service anew",
            self.id.describe()
        );
        findings.warn(service.subject(), KEPT, message);
    }
}
