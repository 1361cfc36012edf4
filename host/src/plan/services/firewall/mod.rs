//! Plans the network security group, and tells the other planners what it guards.

mod claims;
mod edit;
mod rule;
mod wanted;

use std::net::IpAddr;

use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};

use self::{
    claims::Claims,
    rule::{Filter, SecurityRule},
    wanted::{Wanted, denies_rest, member_addresses, secured_ip},
};
use super::{INVALID_ANNOTATION, Scene, goals::Goal, hold};
use crate::{
    model::{ArmJson, Document, Family, Host, Node, Plan, Read, Service, Subject},
    plan::knowledge::{Blocked, answered_since},
};

const SECURITY_RULES: &str = "securityRules";

/// The controller's rules as the group has them now.
#[derive(Default)]
struct Present {
    rules: Vec<SecurityRule>,
    by_destination: FxHashMap<IpAddr, Vec<usize>>,
}

impl Present {
    fn new(scene: &Scene, group: &Document) -> Self {
        let listed = group.property(SECURITY_RULES).items().iter().enumerate();
        let rules: Vec<_> = listed
            .filter_map(|(at, json)| SecurityRule::from_arm(scene.settings, at, json))
            .collect();
        let mut by_destination = FxHashMap::<_, Vec<_>>::default();
        for (at, rule) in rules.iter().enumerate() {
            rule.destinations
                .iter()
                .for_each(|ip| by_destination.entry(*ip).or_default().push(at));
        }
        Self {
            rules,
            by_destination,
        }
    }

    fn rules_on(&self, address: IpAddr) -> impl Iterator<Item = &SecurityRule> {
        self.by_destination
            .get(&address)
            .into_iter()
            .flatten()
            .map(|at| &self.rules[*at])
    }

    fn filters_on(&self, address: IpAddr) -> impl Iterator<Item = &Filter> {
        self.rules_on(address)
            .filter_map(|rule| rule.filter.as_ref())
    }

    /// The addresses that a wanted allow rule does not have, or may lose to a write in flight.
    fn lacking(
        &self,
        wanted: &Wanted,
        is_being_written: impl Fn(&Subject) -> bool,
    ) -> FxHashSet<IpAddr> {
        let allowing = wanted.0.iter().filter(|(filter, _)| filter.allow);
        let lacking = allowing.flat_map(|(filter, destinations)| {
            let is_missing = move |ip: IpAddr| !self.filters_on(ip).any(|held| held == filter);
            let is_being_written = &is_being_written;
            destinations
                .iter()
                .filter(move |(ip, subject)| is_missing(**ip) || is_being_written(subject))
        });
        lacking.map(|(ip, _)| *ip).collect()
    }

    fn denies(&self, address: IpAddr) -> bool {
        self.filters_on(address).any(|filter| !filter.allow)
    }
}

#[derive(Default)]
pub struct Firewall {
    present: Present,
    /// The addresses that are in a rule that should not have them.
    surplus: FxHashSet<IpAddr>,
    /// The addresses that wanted traffic may not reach yet.
    lacking: FxHashSet<IpAddr>,
    published: FxHashSet<IpAddr>,
    /// The group has not been read, or is being written.
    uncertain: bool,
}

pub fn plan(scene: &Scene, plan: &mut Plan) -> Firewall {
    warn_of_void_restrictions(scene, plan);
    let Some(id) = &scene.settings.security_group else {
        return Firewall::default();
    };
    let (azure, claims) = (&scene.snapshot.azure, Claims::new(scene));
    let read = answered_since(azure, &Read::Get(id.clone()), Timestamp::MIN);
    let mut firewall = Firewall {
        uncertain: read.is_err() || scene.snapshot.activity.writing.contains_key(id),
        published: claims.published.clone(),
        ..Firewall::default()
    };
    if let Some(group) = azure.documents.get(id) {
        firewall.present = Present::new(scene, group);
        let wanted = wanted::derive(scene, &firewall.present);
        firewall.lacking = firewall.present.lacking(&wanted, |subject| {
            scene.snapshot.activity.is_writing_for(id, subject)
        });
        firewall.surplus = edit::plan(scene, plan, group, &firewall.present, &wanted, &claims);
        return firewall;
    }
    if firewall.uncertain {
        firewall.lacking = firewall
            .present
            .lacking(&wanted::derive(scene, &firewall.present), |_| true);
    }
    let leaving = scene.owners.leaving.iter().filter(|_| firewall.uncertain);
    let blocked = read.err().unwrap_or_else(|| {
        Blocked::By(format!(
            "{} does not exist; create it, or correct securityGroupName in azure.json",
            id.describe()
        ))
    });
    // The status may be all that shows whose an address in the unread rules is.
    let was_public = |service: &Service| {
        service
            .ingress()
            .any(|ip| scene.index.public_ip(ip).is_some())
    };
    let waits =
        |service: &Service| needs_rules(service) || (firewall.uncertain && was_public(service));
    for service in scene
        .topology
        .services
        .iter()
        .chain(leaving)
        .filter(|service| waits(service))
    {
        hold(plan, service, &blocked);
    }
    firewall
}

/// A restriction that no security rule can enforce must not pass in silence.
fn warn_of_void_restrictions(scene: &Scene, plan: &mut Plan) {
    let restricted = |service: &&&Service| service.access.restricted && !service.access.unmanaged;
    for service in scene.topology.services.iter().filter(restricted) {
        let options = &service.options;
        let message = if scene.settings.security_group.is_none() {
            "its source restrictions have no effect without a security group; set securityGroupName in azure.json"
        } else if options.internal
            && options.floating_ip
            && service.families().contains(&Family::IPv6)
            && denies_rest(service)
        {
            "its deny rule has no effect on IPv6, which an internal load balancer sends to the nodes' own addresses; \
             drop that family, or restrict the node ports yourself"
        } else {
            continue;
        };
        plan.warn(service.subject(), INVALID_ANNOTATION, message);
    }
}

fn needs_rules(service: &Service) -> bool {
    !service.access.unmanaged && (service.access.restricted || !service.options.internal)
}

impl Firewall {
    /// Whether new load-balancing rules would let in only those whom the Service allows.
    pub fn guards(&self, scene: &Scene, goal: &Goal) -> bool {
        let service = goal.service;
        let Some(id) = &scene.settings.security_group else {
            return true;
        };
        if !service.access.restricted || service.access.unmanaged {
            return true;
        }
        let snapshot = scene.snapshot;
        if !snapshot.azure.contains(id) || snapshot.activity.is_writing_for(id, &service.subject())
        {
            return false;
        }
        let deny = denies_rest(service);
        let is_guarded =
            |ip: IpAddr| !self.surplus.contains(&ip) && (!deny || self.present.denies(ip));
        goal.fronts
            .iter()
            .all(|front| match (secured_ip(front), front.ip) {
                _ if !service.options.floating_ip => member_addresses(scene, &front.pool)
                    .into_iter()
                    .all(is_guarded),
                (Some(ip), _) => is_guarded(ip),
                (None, Some(ip)) => !deny && !self.present.by_destination.contains_key(&ip),
                // Azure may hand out an address that another Service has just given up.
                (None, None) => !deny && self.surplus.is_empty(),
            })
    }

    /// Whether traffic that is sent to a node's own address, as without floating IP, gets through.
    pub fn admits(&self, node: &Node) -> bool {
        self.lacking.is_empty() || !node.internal_ips().any(|ip| self.lacking.contains(&ip))
    }

    /// Whether a member can be counted on to take traffic.
    pub fn can_rely_on(&self, scene: &Scene, host: &Host) -> bool {
        !scene.is_being_written(host) && self.admits(host.node)
    }

    /// Whether an address may be given up without stranding it in a rule, where nobody could tell whose it was.
    pub fn may_forget(&self, address: Option<IpAddr>) -> bool {
        let is_absent =
            |ip: IpAddr| !self.uncertain && self.present.rules_on(ip).all(|rule| rule.out_of_range);
        address.is_none_or(|ip| self.published.contains(&ip) || is_absent(ip))
    }
}
