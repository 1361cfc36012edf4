//! Which pools and load balancers are in use, and which are on their way out.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::{
    Scene,
    goals::{Goal, Readiness},
    index::Seat,
    members::Occupants,
    owners::Standing,
};
use crate::{
    model::{BackendPool, Family, LoadBalancer, Plan, PoolChoice, ResourceId, Text, names},
    plan::tags,
};

#[derive(Default)]
pub struct Uses<'a> {
    /// The pools of goals that can be written now.
    wanted: FxHashSet<ResourceId>,
    frontends: FxHashSet<(ResourceId, Text)>,
    /// The load balancers of those goals.
    targets: FxHashSet<ResourceId>,
    pub retiring: BTreeMap<ResourceId, Retiring<'a>>,
    /// Load balancers that go with their last frontend.
    pub doomed: FxHashSet<ResourceId>,
}

/// A pool that no rule uses any more.
pub struct Retiring<'a> {
    /// Otherwise someone else made it, and only its Nodes leave.
    pub remove: bool,
    pub occupants: Occupants<'a>,
}

impl<'a> Uses<'a> {
    pub fn new(scene: &Scene<'a>, plan: &mut Plan) -> Self {
        let mut uses = Self::default();
        for goal in scene.goals() {
            let id = &goal.load_balancer;
            let fronts = || goal.fronts.iter();
            uses.frontends.extend(
                fronts().filter_map(|front| Some((id.clone(), front.current?.name.clone()))),
            );
            // A newcomer that Azure refuses must not keep another Service from being deleted.
            let refused = scene
                .snapshot
                .activity
                .was_refused(id, &goal.service.subject());
            if fronts().any(|front| front.current.is_some())
                || (goal.readiness() == Readiness::Ready && !refused)
            {
                uses.wanted.extend(fronts().map(|front| front.pool.clone()));
                uses.targets.insert(id.clone());
            }
        }
        for load_balancer in scene.snapshot.azure.load_balancers.values() {
            uses.find_retiring(scene, plan, load_balancer);
        }
        uses
    }

    fn find_retiring(
        &mut self,
        scene: &Scene<'a>,
        plan: &mut Plan,
        load_balancer: &'a LoadBalancer,
    ) {
        let id = load_balancer.id();
        let seats = load_balancer
            .frontends
            .iter()
            .filter_map(|frontend| scene.index.seat(id, &frontend.name));
        let vacant = seats.filter(|seat| self.is_vacant(scene, seat)).count();
        if vacant > 0
            && vacant == load_balancer.frontends.len()
            && !self.is_target(id)
            && !is_kept(scene, load_balancer)
        {
            self.doomed.insert(id.clone());
        }
        let preconfigured = scene.settings.is_preconfigured(load_balancer.is_internal());
        for pool in load_balancer
            .pools
            .iter()
            .filter(|pool| !self.wanted.contains(&pool.id))
        {
            if load_balancer
                .rules_using_pool(pool.id.name())
                .next()
                .is_some()
            {
                continue;
            }
            let remove = match choice_of(scene, load_balancer, pool) {
                None => continue,
                Some(PoolChoice::Shared) if is_marked(load_balancer, &pool.id) => true,
                // An unused shared pool may be the provisioner's, so it is touched only as a Service goes.
                Some(PoolChoice::Shared) if vacant == 0 || preconfigured => continue,
                Some(PoolChoice::Shared) => is_wholly_ours(scene, load_balancer),
                Some(_) => true,
            };
            let occupants = Occupants::of(scene, plan, pool, remove);
            self.retiring
                .insert(pool.id.clone(), Retiring { remove, occupants });
        }
    }

    pub fn is_wanted(&self, pool: &ResourceId) -> bool {
        self.wanted.contains(pool)
    }

    pub fn is_target(&self, load_balancer: &ResourceId) -> bool {
        self.targets.contains(load_balancer)
    }

    /// Whether the Service that made a frontend is done with it, and no other wants it.
    pub fn is_given_up(&self, scene: &Scene, seat: &Seat) -> bool {
        let by_owner = match scene.owners.standing(seat.frontend.owner.as_ref()) {
            Standing::Leaving(_) | Standing::Abandoned => true,
            Standing::Served(owner) => scene
                .goals
                .get(&owner.prefix)
                .is_some_and(|goal| may_leave(goal, seat.load_balancer)),
            Standing::Foreign => false,
        };
        by_owner
            && !self
                .frontends
                .contains(&(seat.load_balancer.id().clone(), seat.frontend.name.clone()))
    }

    pub fn is_vacant(&self, scene: &Scene, seat: &Seat) -> bool {
        seat.rules.is_empty() && self.is_given_up(scene, seat)
    }
}

/// Whether a Service may give up what its goal does not keep. An internal address serves until the public one is there;
/// a public one goes at once, because turning internal is a restriction.
pub fn may_leave(goal: &Goal, load_balancer: &LoadBalancer) -> bool {
    let turns_public = load_balancer.is_internal() && !goal.service.options.internal;
    goal.readiness() != Readiness::Unmade
        && !(turns_public && goal.fronts.iter().any(|front| front.current.is_none()))
}

/// Which of this cluster's pools it is, if any.
fn choice_of(
    scene: &Scene,
    load_balancer: &LoadBalancer,
    pool: &BackendPool,
) -> Option<PoolChoice> {
    let (settings, name) = (scene.settings, pool.id.name());
    let per_service = || {
        let here = |prefix: &Text| {
            scene
                .topology
                .attachments(prefix)
                .iter()
                .any(|at| at.load_balancer.id() == load_balancer.id())
        };
        let mut services = scene.topology.services.iter().chain(&scene.owners.leaving);
        pool.nic_members.is_empty()
            && services.any(|service| {
                let named = |family| {
                    settings
                        .pool_name(&PoolChoice::PerService, service, family)
                        .eq_ignore_ascii_case(name)
                };
                here(&service.prefix) && [Family::IPv4, Family::IPv6].into_iter().any(named)
            })
    };
    settings
        .pool_choice(name)
        .map(|(choice, _)| choice)
        .or_else(|| per_service().then_some(PoolChoice::PerService))
}

/// Whether the load balancer's tag says that this controller added the pool.
pub fn is_marked(load_balancer: &LoadBalancer, pool: &ResourceId) -> bool {
    tags::list(&load_balancer.document, names::MADE_POOLS_TAG)
        .iter()
        .any(|name| name.eq_ignore_ascii_case(pool.name()))
}

pub fn is_wholly_ours(scene: &Scene, load_balancer: &LoadBalancer) -> bool {
    let mut standings = load_balancer
        .frontends
        .iter()
        .map(|frontend| scene.owners.standing(frontend.owner.as_ref()));
    !load_balancer.frontends.is_empty()
        && standings.all(|standing| !matches!(standing, Standing::Foreign))
}

/// Whether it must outlive its Services: it is preconfigured, or someone else's pool on it has members.
pub fn is_kept(scene: &Scene, load_balancer: &LoadBalancer) -> bool {
    let has_members = |pool: &BackendPool| {
        !(pool.nic_members.is_empty() && pool.ip_members.is_empty())
            || scene
                .snapshot
                .azure
                .holders
                .values()
                .any(|holder| holder.is_in(&pool.id))
    };
    scene.settings.is_preconfigured(load_balancer.is_internal())
        || load_balancer
            .pools
            .iter()
            .any(|pool| choice_of(scene, load_balancer, pool).is_none() && has_members(pool))
}
