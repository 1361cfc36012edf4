//! Services may share an address. This settles who gets which frontend and port: what exists, then the oldest Service.

use rustc_hash::FxHashMap;

use super::{Address, Front, Goal, WantedRule};
use crate::{
    model::{Family, ResourceId, Rule, RuleKind, Service, Text, lower, names},
    plan::{
        knowledge::Blocked,
        services::{
            Scene,
            index::{AddressKey, Seat},
            owners::Standing,
        },
    },
};

#[derive(Default)]
pub struct Claims {
    /// By load balancer and frontend name.
    frontends: FxHashMap<(ResourceId, Text), Claim>,
    addresses: FxHashMap<AddressKey, (ResourceId, String)>,
}

struct Claim {
    address: Option<AddressKey>,
    /// Protocol, port and Service.
    ports: Vec<(&'static str, u16, Text)>,
}

impl Claims {
    pub fn add(&mut self, goal: &Goal) {
        for front in &goal.fronts {
            let (id, address) = (&goal.load_balancer, front.address.key());
            self.addresses.extend(
                address
                    .clone()
                    .map(|key| (key, (id.clone(), front.name.clone()))),
            );
            let claim = self.frontends.entry((id.clone(), front.lower_name()));
            let ports = front
                .rules
                .iter()
                .map(|rule| (rule.protocol, rule.frontend_port, goal.service.key.clone()));
            claim
                .or_insert(Claim {
                    address,
                    ports: Vec::new(),
                })
                .ports
                .extend(ports);
        }
    }

    pub fn frontend_name(
        &self,
        scene: &Scene,
        goal: &Goal,
        family: Family,
        address: &Address,
        current: Option<&Seat>,
    ) -> Result<String, Blocked> {
        let (id, key) = (&goal.load_balancer, address.key());
        let claim = |name: &Text| self.frontends.get(&(id.clone(), name.clone()));
        if let Some(seat) = current {
            // Its owner is about to give this frontend another address.
            let changing = claim(&seat.frontend.name).is_some_and(|claim| claim.address != key);
            return if changing {
                Err(Blocked::Waiting)
            } else {
                Ok(seat.frontend.name.to_string())
            };
        }
        match key.as_ref().and_then(|key| self.addresses.get(key)) {
            Some((claimed, name)) if claimed == id => return Ok(name.clone()),
            Some((claimed, _)) => {
                let other = claimed.describe();
                return Err(Blocked::By(format!(
                    "an older Service wants its address on {other}; pin another address"
                )));
            }
            None => {}
        }
        let is_free = |name: &String| {
            let name = lower(name);
            let can_change = |seat: &Seat| {
                let is_other_family = scene.topology.family_of(seat.frontend) != Some(family);
                !is_other_family
                    && seat
                        .rules
                        .iter()
                        .all(|rule| rule.owner.as_ref() == Some(&goal.service.prefix))
            };
            claim(&name).is_none()
                && goal.fronts.iter().all(|front| front.lower_name() != name)
                && scene.index.seat(id, &name).is_none_or(can_change)
        };
        // Upstream's name may still belong to a frontend that others have rules on.
        let spares = (2..).map(|number| format!("{}-{family}-{number}", goal.service.prefix));
        std::iter::once(names::frontend(goal.service, family))
            .chain(spares)
            .find(is_free)
            .ok_or(Blocked::Waiting)
    }

    pub fn check_ports(&self, scene: &Scene, goal: &Goal, front: &Front) -> Result<(), Blocked> {
        let key = (goal.load_balancer.clone(), front.lower_name());
        let claimed = self
            .frontends
            .get(&key)
            .map_or(&[][..], |claim| &claim.ports);
        let seat = front.current.and_then(|_| scene.index.seat(&key.0, &key.1));
        let present = seat.map_or(&[][..], |seat| &seat.rules);
        for wanted in &front.rules {
            let by_claim = claimed
                .iter()
                .find(|(protocol, port, _)| overlaps(wanted, protocol, *port, *port));
            let by_rule = present.iter().find(|rule| {
                overlaps(
                    wanted,
                    &rule.protocol,
                    *rule.frontend_ports.start(),
                    *rule.frontend_ports.end(),
                ) && stays(scene, goal.service, rule)
            });
            let holder = by_claim
                .map(|(.., service)| format!("Service {service}"))
                .or_else(|| {
                    by_rule.map(|rule| match scene.owners.standing(rule.owner.as_ref()) {
                        Standing::Served(service) => format!("Service {}", service.key),
                        _ => format!("rule {}", rule.name),
                    })
                });
            if let Some(holder) = holder {
                let (protocol, port) = (wanted.protocol.to_uppercase(), wanted.frontend_port);
                return Err(Blocked::By(format!(
                    "{holder} already uses {protocol} port {port} on this address; choose another port or address"
                )));
            }
        }
        Ok(())
    }
}

/// Port 0 is an HA rule's, which takes them all.
fn overlaps(wanted: &WantedRule, protocol: &str, first: u16, last: u16) -> bool {
    let same_protocol = [protocol, wanted.protocol]
        .iter()
        .any(|name| name.eq_ignore_ascii_case("all"))
        || protocol.eq_ignore_ascii_case(wanted.protocol);
    same_protocol
        && (wanted.frontend_port == 0
            || last == 0
            || (first..=last).contains(&wanted.frontend_port))
}

/// Whether another's rule will go on holding its port. Two Services can swap ports in one write.
fn stays(scene: &Scene, asking: &Service, rule: &Rule) -> bool {
    match scene.owners.standing(rule.owner.as_ref()) {
        _ if rule.kind == RuleKind::Outbound => false,
        Standing::Served(owner) if owner.prefix == asking.prefix => false,
        Standing::Served(owner) => {
            let port = *rule.frontend_ports.start();
            port == 0
                || !owner.problems.is_empty()
                || owner.spec.ports.iter().any(|wanted| wanted.port == port)
        }
        Standing::Leaving(_) | Standing::Abandoned => false,
        Standing::Foreign => true,
    }
}

/// An address can move between load balancers only if nobody else needs it where it is.
pub fn check_will_be_vacated(scene: &Scene, service: &Service, seat: &Seat) -> Result<(), Blocked> {
    let goes = |owner: &Option<Text>| {
        owner.as_ref() == Some(&service.prefix) || scene.owners.is_departing(owner.as_ref())
    };
    if goes(&seat.frontend.owner) && seat.rules.iter().all(|rule| goes(&rule.owner)) {
        return Ok(());
    }
    let address = scene
        .topology
        .address_of(seat.frontend)
        .map(|ip| ip.to_string())
        .unwrap_or_default();
    Err(Blocked::By(format!(
        "address {address} is in use by others on {}, frontend {}; free it there or pin another address",
        seat.load_balancer.id().describe(),
        seat.frontend.name
    )))
}
