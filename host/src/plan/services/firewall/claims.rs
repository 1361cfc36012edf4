//! Whose each destination is. Clusters may share a security group and its rules, so a stranger's address stays.

use std::net::IpAddr;

use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};

use super::wanted::secured_ip;
use crate::{
    model::{Freshness, Kind, Plan, Read, ResourceId, Service, Subject, Text},
    plan::{
        knowledge::{SELDOM, require},
        services::{Scene, owners::Standing, public_ip},
    },
};

pub struct Claims {
    /// The addresses of this controller's Services.
    services: FxHashMap<IpAddr, Vec<Subject>>,
    /// Those that a Service's status shows, which stay known when their frontend is gone.
    pub published: FxHashSet<IpAddr>,
    /// Those of other controllers' Services, and of Services whose frontends cannot be read now.
    spared: FxHashSet<IpAddr>,
    /// Built on first use: most groups name no node.
    nodes: std::cell::OnceCell<FxHashSet<IpAddr>>,
    /// The Services whose traffic arrives at the nodes' own addresses.
    on_nodes: Vec<Subject>,
}

impl Claims {
    pub fn new(scene: &Scene) -> Self {
        let mut claims = Self {
            services: FxHashMap::default(),
            published: FxHashSet::default(),
            spared: FxHashSet::default(),
            nodes: std::cell::OnceCell::new(),
            on_nodes: Vec::new(),
        };
        for service in scene.snapshot.cluster.services.values() {
            match scene.owners.standing(Some(&service.prefix)) {
                Standing::Served(_) | Standing::Leaving(_)
                    if is_readable(scene, &service.prefix) =>
                {
                    claims.add_service(scene, service);
                }
                _ => claims.spared.extend(service.ingress()),
            }
        }
        for prefix in scene.topology.attached_prefixes() {
            if !matches!(scene.owners.standing(Some(prefix)), Standing::Foreign) {
                let attached = scene.topology.attachments(prefix).iter();
                claims.add(
                    attached.filter_map(|at| scene.topology.address_of(at.frontend)),
                    &scene.owners.subject(prefix),
                );
            }
        }
        for address in scene.snapshot.azure.documents_of(Kind::PublicIp) {
            if let Some(maker) = public_ip::maker(scene, address) {
                claims.add(address.ip_address(), &maker);
            }
        }
        claims
    }

    fn add_service(&mut self, scene: &Scene, service: &Service) {
        let fronts = scene
            .goals
            .get(&service.prefix)
            .into_iter()
            .flat_map(|goal| &goal.fronts);
        let additional = service.options.additional_ips.iter().copied();
        self.add(
            service
                .ingress()
                .chain(additional)
                .chain(fronts.filter_map(secured_ip)),
            &service.subject(),
        );
        self.published.extend(service.ingress());
        if !service.options.floating_ip {
            self.on_nodes.push(service.subject());
        }
    }

    fn add(&mut self, addresses: impl IntoIterator<Item = IpAddr>, subject: &Subject) {
        for address in addresses {
            let known = self.services.entry(address).or_default();
            if !known.contains(subject) {
                known.push(subject.clone());
            }
        }
    }

    /// Who it concerns when the address leaves a rule. `None` if the address is not this cluster's.
    pub fn claimants(&self, scene: &Scene, address: IpAddr) -> Option<&[Subject]> {
        let all_nodes = || {
            scene
                .topology
                .hosts
                .iter()
                .flat_map(|host| host.node.internal_ips())
                .collect()
        };
        let of_node = || {
            self.nodes
                .get_or_init(all_nodes)
                .contains(&address)
                .then_some(self.on_nodes.as_slice())
        };
        self.services
            .get(&address)
            .map(Vec::as_slice)
            .or_else(of_node)
    }

    /// Whether a survey of the subscription, newer than the group's rules, found nobody who has the address.
    pub fn is_nobodys(
        &self,
        scene: &Scene,
        plan: &mut Plan,
        group: &ResourceId,
        address: IpAddr,
    ) -> bool {
        let azure = &scene.snapshot.azure;
        if self.spared.contains(&address) || scene.index.public_ip(address).is_some() {
            return false;
        }
        let kinds = [Kind::PublicIp, Kind::LoadBalancer];
        let has = |kind: &Kind| {
            azure
                .surveyed
                .get(kind)
                .is_some_and(|found| found.contains_key(&address))
        };
        // A role limited to resource groups cannot survey; asking at every refresh would only waste calls.
        let futile = |kind: &Kind| azure.error(&Read::Survey(*kind)).is_some();
        if let Some(kind) = kinds.into_iter().find(|kind| has(kind) || futile(kind)) {
            plan.wants.add(Read::Survey(kind), Freshness::every(SELDOM));
            return false;
        }
        let rules_read = azure
            .answered(&Read::Get(group.clone()))
            .unwrap_or(Timestamp::MIN);
        kinds.map(|kind| require(azure, plan, Read::Survey(kind), rules_read).is_ok()) == [true; 2]
    }
}

fn is_readable(scene: &Scene, prefix: &Text) -> bool {
    scene
        .topology
        .attachments(prefix)
        .iter()
        .all(|at| scene.topology.family_of(at.frontend).is_some())
}
