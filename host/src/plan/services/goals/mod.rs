//! What each Service should have in Azure, or why that cannot be had.

mod claims;
mod private;
mod public;
mod rules;

use std::net::IpAddr;

use jiff::Timestamp;
use rustc_hash::FxHashMap;

use self::claims::Claims;
pub use self::rules::{WantedProbe, WantedRule};
use super::{INVALID_ANNOTATION, Scene, hold, index::AddressKey, private_link, warn_kept};
use crate::{
    model::{
        Attachment, Family, Frontend, LoadBalancer, POOLS, Placement, Plan, PoolChoice, Read,
        ResourceId, RuleKind, Service, Sku, Target, Text, lower, service::Protocol,
    },
    plan::knowledge::{Blocked, require},
};

pub struct Goal<'a> {
    pub service: &'a Service,
    pub load_balancer: ResourceId,
    /// The load balancer's own, if it exists.
    pub sku: Sku,
    pub choice: PoolChoice,
    pub fronts: Vec<Front<'a>>,
}

/// One IP family of a goal.
pub struct Front<'a> {
    pub family: Family,
    /// Of the frontend.
    pub name: String,
    pub address: Address,
    /// Unknown until Azure has allocated it.
    pub ip: Option<IpAddr>,
    /// The frontend that has the address already, which may be another Service's.
    pub current: Option<&'a Frontend>,
    pub readiness: Readiness,
    pub pool: ResourceId,
    pub rules: Vec<WantedRule>,
    pub probes: Vec<WantedProbe>,
}

pub enum Address {
    /// `own` if it is made for this Service.
    Public { id: ResourceId, own: bool },
    Private {
        subnet: ResourceId,
        fixed: Option<IpAddr>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Readiness {
    /// The public IP is still to be made or repaired.
    Unmade,
    /// The address must first leave another load balancer.
    HeldElsewhere,
    Ready,
}

impl Address {
    pub fn key(&self) -> Option<AddressKey> {
        match self {
            Self::Public { id, .. } => Some(AddressKey::Public(id.clone())),
            Self::Private { fixed, .. } => fixed.map(AddressKey::Private),
        }
    }
}

impl<'a> Goal<'a> {
    pub fn readiness(&self) -> Readiness {
        self.fronts
            .iter()
            .map(|front| front.readiness)
            .min()
            .unwrap_or(Readiness::Ready)
    }

    /// The part of the goal that stays on this attachment's frontend.
    pub fn front_on(&self, attachment: &Attachment) -> Option<&Front<'a>> {
        self.fronts.iter().find(|front| {
            front
                .current
                .is_some_and(|current| std::ptr::eq(current, attachment.frontend))
        })
    }
}

pub fn resolve<'a>(scene: &Scene<'a>, plan: &mut Plan) -> FxHashMap<Text, Goal<'a>> {
    let (finalizer, mut claims) = (scene.settings.finalizer(), Claims::default());
    let mut goals = FxHashMap::default();
    for service in &scene.topology.services {
        for mistake in service.problems.iter().chain(&service.hints) {
            plan.warn(service.subject(), INVALID_ANNOTATION, mistake);
        }
        let goal = match scene.decision.placements.get(&service.key) {
            _ if !service.problems.is_empty() || !service.has_finalizer(&finalizer) => {
                Err(Blocked::Waiting)
            }
            None => Err(Blocked::Waiting),
            Some(Placement::Refused(why)) => Err(Blocked::By(format!(
                "policy {}: {}",
                why.policy, why.reason
            ))),
            Some(Placement::Placed(target, _)) => goal(scene, plan, &claims, service, target),
        };
        match goal {
            Ok(goal) => {
                claims.add(&goal);
                goals.insert(service.prefix.clone(), goal);
            }
            Err(blocked) => hold(plan, service, &blocked),
        }
    }
    goals
}

fn goal<'a>(
    scene: &Scene<'a>,
    plan: &mut Plan,
    claims: &Claims,
    service: &'a Service,
    target: &Target,
) -> Result<Goal<'a>, Blocked> {
    let load_balancer = scene
        .settings
        .load_balancer_id(&target.load_balancer, service.options.internal);
    let existing = scene
        .snapshot
        .azure
        .load_balancers
        .get(&load_balancer)
        .map(AsRef::as_ref);
    let sku = existing.map_or(scene.settings.sku, |found| found.document.sku());
    check_load_balancer(scene, plan, service, existing, sku)?;
    let mut goal = Goal {
        service,
        load_balancer,
        sku,
        choice: target.pool.clone(),
        fronts: Vec::new(),
    };
    for family in service.families() {
        let front = front(scene, plan, claims, &goal, *family)?;
        claims.check_ports(scene, &goal, &front)?;
        goal.fronts.push(front);
    }
    private_link::check_frontends_may_go(scene, &goal)?;
    Ok(goal)
}

fn check_load_balancer(
    scene: &Scene,
    plan: &mut Plan,
    service: &Service,
    existing: Option<&LoadBalancer>,
    sku: Sku,
) -> Result<(), Blocked> {
    let uses_sctp = service
        .spec
        .ports
        .iter()
        .any(|port| port.protocol == Protocol::Sctp);
    if uses_sctp && !(service.options.internal && sku == Sku::Standard) {
        return Err(Blocked::By(
            "Azure carries SCTP only on an internal Standard load balancer; use one, or TCP".into(),
        ));
    }
    let Some(existing) = existing else {
        return Ok(());
    };
    let name = existing.id().describe();
    if existing.is_internal() != service.options.internal {
        let kind = if existing.is_internal() {
            "private"
        } else {
            "public"
        };
        return Err(Blocked::By(format!(
            "{name} has {kind} frontends, and Azure cannot mix the two kinds; set loadBalancerName to another name"
        )));
    }
    if sku != scene.settings.sku {
        let wanted = scene.settings.sku;
        let message = format!(
            "{name} is {sku} but loadBalancerSku is {wanted}; it stays in use until you upgrade or delete it"
        );
        warn_kept(plan, &service.subject(), message);
    }
    Ok(())
}

fn front<'a>(
    scene: &Scene<'a>,
    plan: &mut Plan,
    claims: &Claims,
    goal: &Goal<'a>,
    family: Family,
) -> Result<Front<'a>, Blocked> {
    let service = goal.service;
    let (address, ip, mut readiness) = if service.options.internal {
        let address = private::address(scene, plan, goal, family)?;
        let ip = if let Address::Private { fixed, .. } = &address {
            *fixed
        } else {
            None
        };
        (address, ip, Readiness::Ready)
    } else {
        public::address(scene, plan, goal, family)?
    };
    let seat = address.key().and_then(|key| scene.index.seat_of(&key));
    let current = seat.filter(|seat| *seat.load_balancer.id() == goal.load_balancer);
    match (current, seat) {
        (Some(_), _) => readiness = Readiness::Ready,
        (None, Some(seat)) => {
            claims::check_will_be_vacated(scene, service, seat)?;
            readiness = readiness.min(Readiness::HeldElsewhere);
        }
        (None, None) => {}
    }
    if current.is_none() && service.options.internal {
        require_zones(scene, plan, goal.sku)?;
    }
    let name = claims.frontend_name(scene, goal, family, &address, current)?;
    let has_outbound_rule = current.is_some_and(|seat| {
        seat.rules
            .iter()
            .any(|rule| rule.kind == RuleKind::Outbound)
    });
    let (rules, probes) = rules::wanted(scene.settings, goal, family, has_outbound_rule)?;
    let pool = goal.load_balancer.child(
        POOLS,
        &scene.settings.pool_name(&goal.choice, service, family),
    );
    Ok(Front {
        family,
        name,
        address,
        ip,
        current: current.map(|seat| seat.frontend),
        readiness,
        pool,
        rules,
        probes,
    })
}

impl Front<'_> {
    pub fn lower_name(&self) -> Text {
        lower(&self.name)
    }
}

fn has_zones(scene: &Scene, sku: Sku) -> bool {
    sku == Sku::Standard && scene.settings.edge_zone.is_none() && !scene.settings.azure_stack
}

fn require_zones(scene: &Scene, plan: &mut Plan, sku: Sku) -> Result<(), Blocked> {
    if has_zones(scene, sku) {
        require(&scene.snapshot.azure, plan, Read::Zones, Timestamp::MIN)
    } else {
        Ok(())
    }
}

/// Spreads a new address over every zone of the region.
pub fn add_zones(scene: &Scene, sku: Sku, resource: &mut serde_json::Value) {
    if has_zones(scene, sku) && !scene.snapshot.azure.zones.is_empty() {
        resource["zones"] = scene.snapshot.azure.zones.clone().into();
    }
}
