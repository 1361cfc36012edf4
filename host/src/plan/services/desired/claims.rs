//! Services may share an address. This settles who gets which frontend and port: what exists, then the oldest Service.

use rustc_hash::FxHashMap;

use super::{DesiredFrontend, DesiredService, needs_fix};
use crate::{
    model::{
        Family, FrontendAddress, InternedStr, ResourceId, Rule, RuleKind, RuleProtocol, RuleSpec,
        Service, lower, names,
    },
    plan::services::{
        observe::{AddressKey, Flow, FrontendUsage, Ownership, World},
        step::Wait,
    },
};

#[derive(Default)]
pub struct FrontendClaims {
    /// By load balancer and frontend name.
    frontends: FxHashMap<(ResourceId, InternedStr), FrontendClaim>,
    addresses: FxHashMap<AddressKey, (ResourceId, String)>,
}

struct FrontendClaim {
    address: Option<AddressKey>,
    /// Each is a protocol, a port and the key of the Service that has it.
    ports: Vec<(RuleProtocol, u16, InternedStr)>,
}

impl FrontendClaims {
    pub fn add(&mut self, desired: &DesiredService) {
        let id = &desired.load_balancer;
        for frontend in &desired.frontends {
            let (name, address) = (
                &frontend.spec.name,
                AddressKey::wanted(&frontend.spec.address),
            );
            if let Some(address) = &address {
                self.addresses
                    .insert(address.clone(), (id.clone(), name.clone()));
            }
            let claim = self
                .frontends
                .entry((id.clone(), lower(name)))
                .or_insert(FrontendClaim {
                    address,
                    ports: Vec::new(),
                });
            for rule in &frontend.rules {
                claim.ports.push((
                    rule.protocol,
                    rule.frontend_port,
                    desired.service.key.clone(),
                ));
            }
        }
    }

    pub fn frontend_name(
        &self,
        world: &World,
        desired: &DesiredService,
        family: Family,
        address: &FrontendAddress,
        current: Option<&FrontendUsage>,
    ) -> Result<String, Wait> {
        let (id, key) = (&desired.load_balancer, AddressKey::wanted(address));
        let claim = |name: &InternedStr| self.frontends.get(&(id.clone(), name.clone()));
        if let Some(usage) = current {
            if claim(&usage.frontend.name).is_some_and(|claim| claim.address != key) {
                return Err(Wait::Needs("another Service to give up the address".into()));
            }
            return Ok(usage.frontend.name.to_string());
        }
        match key.as_ref().and_then(|key| self.addresses.get(key)) {
            Some((claimed, name)) if claimed == id => return Ok(name.clone()),
            Some((claimed, _)) => {
                return needs_fix(format!(
                    "an older Service wants its address on {}; pin another address",
                    claimed.describe()
                ));
            }
            None => {}
        }
        let prefix = &desired.service.prefix;
        let can_change = |usage: &FrontendUsage| {
            world.topology.family_of(usage.frontend) == Some(family)
                && usage
                    .rules
                    .iter()
                    .all(|rule| rule.owner.as_ref() == Some(prefix))
        };
        // Upstream's name may still belong to a frontend that others have rules on.
        let mut name = names::frontend(desired.service, family);
        for number in 2.. {
            let is_free = claim(&lower(&name)).is_none()
                && !desired
                    .frontends
                    .iter()
                    .any(|other| other.spec.name.eq_ignore_ascii_case(&name))
                && world
                    .frontends
                    .get(id, &lower(&name))
                    .is_none_or(can_change);
            if is_free {
                break;
            }
            name = format!("{prefix}-{family}-{number}");
        }
        Ok(name)
    }

    pub fn check_ports(
        &self,
        world: &World,
        desired: &DesiredService,
        frontend: &DesiredFrontend,
    ) -> Result<(), Wait> {
        let key = (desired.load_balancer.clone(), lower(&frontend.spec.name));
        let claimed = self
            .frontends
            .get(&key)
            .map_or(&[][..], |claim| &claim.ports);
        let usage = frontend
            .current
            .and_then(|_| world.frontends.get(&key.0, &key.1));
        let present = usage.iter().flat_map(|usage| &usage.rules);
        let staying: Vec<&Rule> = present
            .copied()
            .filter(|rule| keeps_its_port(world, desired.service, rule))
            .collect();
        for wanted in &frontend.rules {
            let by_claim = claimed
                .iter()
                .find(|(protocol, port, _)| overlaps(wanted, *protocol, *port, *port));
            let by_rule = staying.iter().find(|rule| {
                overlaps(
                    wanted,
                    rule.protocol,
                    *rule.frontend_ports.start(),
                    *rule.frontend_ports.end(),
                )
            });
            let user = match (by_claim, by_rule) {
                (Some((.., service)), _) => format!("Service {service}"),
                (None, Some(rule)) => match world.owners.of(rule.owner.as_ref()) {
                    Ownership::Served(service) => format!("Service {}", service.key),
                    _ => format!("rule {}", rule.name),
                },
                (None, None) => continue,
            };
            let (protocol, port) = (
                wanted.protocol.in_load_balancer().to_uppercase(),
                wanted.frontend_port,
            );
            return needs_fix(format!(
                "{user} already uses {protocol} port {port} on this address; choose another port or address"
            ));
        }
        Ok(())
    }
}

/// Whether the wanted rule needs a port in `first..=last`. A rule for HA ports has port 0 and takes every port.
fn overlaps(wanted: &RuleSpec, protocol: RuleProtocol, first: u16, last: u16) -> bool {
    wanted.protocol.overlaps(protocol)
        && (wanted.frontend_port == 0
            || last == 0
            || (first..=last).contains(&wanted.frontend_port))
}

/// Whether a rule that is not the asking Service's will keep its port. Two Services can swap ports in one write.
fn keeps_its_port(world: &World, asking: &Service, rule: &Rule) -> bool {
    match world.owners.of(rule.owner.as_ref()) {
        _ if rule.kind == RuleKind::Outbound => false,
        Ownership::Served(owner) if owner.prefix == asking.prefix => false,
        Ownership::Served(owner) => {
            let port = *rule.frontend_ports.start();
            port == 0
                || !owner.problems.is_empty()
                || owner.spec.ports.iter().any(|wanted| wanted.port == port)
        }
        Ownership::Leaving(_) | Ownership::Abandoned => false,
        Ownership::Foreign => true,
    }
}

/// Azure lets an HA-ports rule share its pool only with rules that have floating IP.
pub fn check_ha_ports(
    world: &World,
    service: &Service,
    frontend: &DesiredFrontend,
) -> Result<(), Wait> {
    let Some(rule) = frontend
        .rules
        .first()
        .filter(|rule| rule.frontend_port == 0 || !rule.floating_ip)
    else {
        return Ok(());
    };
    let flows = world.flows_to(&frontend.pool);
    let (own, others): (Vec<_>, Vec<_>) = flows.partition(|flow| flow.owner == service.prefix);
    let clashes = |flow: &&Flow| {
        if rule.floating_ip {
            flow.is_on_nodes()
        } else {
            flow.port == 0
        }
    };
    let is_in_place = own
        .iter()
        .any(|flow| flow.has_port_of(rule) && flow.has_target_of(rule));
    if is_in_place || !others.iter().any(clashes) {
        return Ok(());
    }
    needs_fix(format!(
        "{} would have both an HA-ports rule and a rule without floating IP, which Azure refuses; turn floating IP on, or give one of the Services another pool",
        frontend.pool.describe()
    ))
}

/// An address can move between load balancers only if nobody else needs it where it is.
pub fn check_will_be_vacated(
    world: &World,
    service: &Service,
    usage: &FrontendUsage,
) -> Result<(), Wait> {
    let goes = |owner: &Option<InternedStr>| {
        owner.as_ref() == Some(&service.prefix) || world.owners.of(owner.as_ref()).is_departing()
    };
    if goes(&usage.frontend.owner) && usage.rules.iter().all(|rule| goes(&rule.owner)) {
        return Ok(());
    }
    let address = world
        .topology
        .address_of(usage.frontend)
        .map(|ip| ip.to_string())
        .unwrap_or_default();
    needs_fix(format!(
        "address {address} is in use by others on {}, frontend {}; free it there or pin another address",
        usage.load_balancer.id().describe(),
        usage.frontend.name
    ))
}
