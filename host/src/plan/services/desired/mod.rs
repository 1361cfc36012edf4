//! What should be true in Azure in the end. A Service that is invalid, refused, paused or past a limit wants what it has.
//! A closed one wants only its address.

mod additional;
mod admin_states;
mod claims;
mod limits;
mod load_balancers;
mod members;
mod misspelt;
mod private;
mod private_links;
mod public;
mod public_ips;
mod rules;
mod security;
mod service;
mod terms;
mod verdicts;

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use self::{claims::FrontendClaims, limits::Limits};
pub use self::{
    limits::past_limits,
    load_balancers::{DesiredLoadBalancer, UnusedPool},
    members::{DesiredPool, PoolForm},
    private_links::{DesiredLink, UnusedLink},
    public_ips::{DesiredPublicIp, UnusedPublicIp},
    security::{DesiredSecurity, Ports, allow_filters, ports_of},
    service::{DesiredFrontend, DesiredService, Readiness},
    terms::{Fate, Terms},
};
use super::{
    observe::{MemberSet, World},
    step::Wait,
};
use crate::{
    model::{
        Decision, Intent, InternedStr, Notice, Placement, ResourceId, Service, StepKey, Subject,
        service::PAUSED_ANNOTATION,
    },
    plan::fact::Doubt,
};

const INVALID_ANNOTATION: &str = "InvalidAnnotation";
/// The reason of the Warning about something that is kept although the manifest no longer asks for it.
const KEPT: &str = "ResourceKept";

#[derive(Default)]
pub struct Desired<'a> {
    /// The Services whose manifests can be met, oldest first.
    pub services: Vec<DesiredService<'a>>,
    by_prefix: FxHashMap<InternedStr, usize>,
    /// The prefixes of the Services that a policy has closed.
    closed: FxHashSet<InternedStr>,
    /// By the prefix of each Service that is refused or paused, the names of the rules for ports that it has given up.
    dropped: FxHashMap<InternedStr, FxHashSet<InternedStr>>,
    pub security: DesiredSecurity,
    /// One for each load balancer that exists.
    pub load_balancers: BTreeMap<ResourceId, DesiredLoadBalancer<'a>>,
    /// Sorted by id.
    pub pools: Vec<DesiredPool<'a>>,
    /// Failed NICs that make Azure refuse every write to their load balancer, with the pool of each.
    pub failed_nics: Vec<(&'a ResourceId, &'a ResourceId)>,
    /// Per pool that the policies decided about, the Nodes that are to be members.
    pub members: FxHashMap<ResourceId, MemberSet>,
    /// Per pool, those of `members` that are not to be down.
    pub serving: FxHashMap<ResourceId, MemberSet>,
    pub public_ips: Vec<DesiredPublicIp<'a>>,
    pub unused_public_ips: Vec<UnusedPublicIp<'a>>,
    pub links: Vec<DesiredLink<'a>>,
    pub unused_links: Vec<UnusedLink<'a>>,
}

/// What users should hear about the wanted state, and what must be read for it.
#[derive(Default)]
pub struct Findings<'a> {
    /// Services that cannot have all that they ask for yet.
    pub waiting: Vec<(&'a Service, Wait)>,
    pub notices: Vec<Notice>,
    pub reads: Vec<Doubt>,
}

impl Findings<'_> {
    fn warn(&mut self, subject: Subject, reason: &'static str, message: impl Into<String>) {
        self.notices.push(Notice {
            subject,
            reason,
            message: message.into(),
        });
    }
}

impl<'a> Desired<'a> {
    pub fn new(world: &World<'a>, decision: &'a Decision) -> (Self, Findings<'a>) {
        let mut findings = Findings::default();
        let mut desired = Self {
            members: members::wanted(world.topology, decision),
            serving: admin_states::serving(world.topology, decision),
            closed: verdicts::closed(world.topology, decision),
            dropped: verdicts::dropped_rules(world, decision),
            ..Self::default()
        };
        verdicts::warn(decision, &mut findings);
        desired.security = DesiredSecurity::new(world);
        desired.resolve_services(world, decision, &mut findings);
        desired.secure_additional_addresses(world, &mut findings);
        desired.secure_other_flows(world, &mut findings);
        desired.find_unused_parts(world, &mut findings);
        desired.resolve_pools(world, decision, &mut findings);
        desired.find_failed_nics(world, &mut findings);
        desired.resolve_public_ips(world, &mut findings);
        desired.resolve_links(world, &mut findings);
        (desired, findings)
    }

    /// `None` for a Service that is to keep what it has.
    pub fn service(&self, prefix: &str) -> Option<&DesiredService<'a>> {
        self.by_prefix
            .get(prefix)
            .map(|position| &self.services[*position])
    }

    fn resolve_services(
        &mut self,
        world: &World<'a>,
        decision: &Decision,
        findings: &mut Findings<'a>,
    ) {
        let finalizer = world.settings.finalizer();
        let mut claims = FrontendClaims::default();
        let mut limits = Limits::new(world, decision, &self.members);
        // A new Service that Azure refuses may never be served, so it comes last and gets only the room that is left.
        let refused = refused_services(world);
        let mut in_order = world.topology.services.clone();
        in_order
            .sort_by_key(|service| refused.contains(&&service.key) && !is_attached(world, service));
        for service in in_order {
            for mistake in service.problems.iter().chain(&service.hints) {
                findings.warn(service.subject(), INVALID_ANNOTATION, mistake);
            }
            let resolved = match decision.placements.get(&service.key) {
                Some(Placement::Closed(why)) => needs_fix(format!(
                    "policy {} has closed it, so it takes no traffic: {}",
                    why.policy, why.reason
                )),
                _ if !service.problems.is_empty() => {
                    Err(Wait::Needs("its annotations to be corrected".into()))
                }
                None => Err(Wait::Needs("a policy to place it".into())),
                Some(Placement::Refused(why)) => {
                    Err(Wait::Fix(format!("policy {}: {}", why.policy, why.reason)))
                }
                Some(Placement::Placed(..)) if service.is_paused => Err(Wait::Needs(format!(
                    "annotation {PAUSED_ANNOTATION} to be removed"
                ))),
                Some(Placement::Placed(target, _)) => {
                    misspelt::check(world, service).and_then(|()| {
                        DesiredService::resolve(world, &claims, service, target, findings)
                    })
                }
            };
            let accepted = resolved.and_then(|resolved| {
                let demand = limits.check(&resolved.demand())?;
                let needs = self.security.check(world, &self.members, &resolved)?;
                limits.reserve(demand);
                claims.add(&resolved);
                self.security.reserve(world, &needs);
                if !service.has_finalizer(&finalizer) {
                    return Err(Wait::Needs("its finalizer".into()));
                }
                self.security.want(needs);
                Ok(resolved)
            });
            match accepted {
                Ok(resolved) => {
                    findings
                        .waiting
                        .extend(resolved.awaited().map(|wait| (service, wait)));
                    self.by_prefix
                        .insert(service.prefix.clone(), self.services.len());
                    self.services.push(resolved);
                }
                Err(wait) => findings.waiting.push((service, wait)),
            }
        }
    }
}

fn is_attached(world: &World, service: &Service) -> bool {
    !world.topology.service_frontends(&service.prefix).is_empty()
}

/// The keys of the Services whose additions Azure has refused.
fn refused_services<'a>(world: &World<'a>) -> std::collections::BTreeSet<&'a InternedStr> {
    let steps = world
        .snapshot
        .activity
        .refusals
        .values()
        .flat_map(BTreeMap::keys);
    let owners = steps.filter_map(|step| match step {
        StepKey {
            owner: Some(Subject::Service(key)),
            intent: Intent::Loosen,
        } => Some(key),
        _ => None,
    });
    owners.collect()
}

/// Whether Azure refused what the Service last asked of this resource.
fn was_refused(world: &World, resource: &ResourceId, service: &Service) -> bool {
    let step = StepKey::new(Some(service.subject()), Intent::Loosen);
    world.snapshot.activity.refusal(resource, &step).is_some()
}

/// The Service cannot be served until someone acts. `cause` says what is wrong and how to correct it.
fn needs_fix<T>(cause: impl Into<String>) -> Result<T, Wait> {
    Err(Wait::Fix(cause.into()))
}
