//! Takes off a load balancer what its Services gave up: rules, probes, pools once they are empty, and frontends last.

use jiff::Timestamp;
use rustc_hash::FxHashSet;

use super::Planner;
use crate::{
    model::{
        ArmJson, FRONTENDS, LoadBalancer, POOLS, PROBES, PoolChoice, RULES, Read, Service, Subject,
        Text, names,
    },
    plan::{
        knowledge::{Blocked, answered_since},
        services::{
            hold,
            index::Seat,
            mark_unfinished,
            owners::Standing,
            pools::{is_kept, may_leave},
            private_link, warn_kept,
        },
    },
};

impl<'a> Planner<'_, 'a> {
    /// Whether the Service with this prefix takes all it has off this load balancer.
    fn vacates(&self, existing: &LoadBalancer, prefix: &Text) -> bool {
        let moves = |prefix| {
            self.scene
                .goals
                .get(prefix)
                .is_some_and(|goal| goal.load_balancer != *self.id && may_leave(goal, existing))
        };
        self.scene.owners.is_departing(Some(prefix)) || moves(prefix)
    }

    fn remove_for(&mut self, list: &'static str, name: &str, prefix: &Text) {
        let subject = self.scene.owners.subject(prefix);
        mark_unfinished(self.plan, &subject);
        if !self.scene.is_left_out(self.id, &subject) {
            self.edits.remove(list, name, Some(&subject));
        }
    }

    pub fn remove_rules(&mut self, existing: &LoadBalancer) {
        for (rule, owner) in existing
            .rules
            .iter()
            .filter_map(|rule| Some((rule, rule.owner.as_ref()?)))
        {
            if self.vacates(existing, owner) {
                self.remove_for(RULES, &rule.name, owner);
            }
        }
    }

    pub fn remove_probes(&mut self, existing: &LoadBalancer) {
        let kept = existing
            .rules
            .iter()
            .filter(|rule| self.edits.keeps(rule))
            .filter_map(|rule| rule.probe.as_deref());
        let written = self
            .edits
            .written(RULES)
            .filter_map(|rule| rule.property("probe").referenced_name());
        let used: FxHashSet<String> = kept.chain(written).map(str::to_ascii_lowercase).collect();
        for probe in existing.document.property(PROBES).items() {
            let name = probe["name"].text().to_ascii_lowercase();
            if used.contains(&name) {
                continue;
            }
            match names::owner_prefix(&name) {
                Some(owner)
                    if self.vacates(existing, &owner)
                        || self.serving.get(&owner) == Some(&true) =>
                {
                    self.remove_for(PROBES, &name, &owner);
                }
                None if name == names::SHARED_PROBE
                    && (!self.edits.parts.is_empty() || self.loses_frontend(existing)) =>
                {
                    self.edits.remove(PROBES, &name, None)
                }
                _ => {}
            }
        }
    }

    /// Whether a frontend is on its way out of a load balancer that stays.
    fn loses_frontend(&self, existing: &LoadBalancer) -> bool {
        let mut seats = existing
            .frontends
            .iter()
            .filter_map(|frontend| self.scene.index.seat(self.id, &frontend.name));
        !self.uses.doomed.contains(self.id)
            && seats.any(|seat| self.uses.is_vacant(self.scene, seat))
    }

    /// Returns whether the frontends that are left without rules must wait for a pool to empty.
    pub fn remove_pools(&mut self, existing: &LoadBalancer) -> bool {
        let mut draining = false;
        for pool in &existing.pools {
            let name = pool.id.name();
            if self.uses.is_wanted(&pool.id) || self.edits.refers_to("backendAddressPool", name) {
                continue;
            }
            if let Some(retiring) = self.uses.retiring.get(&pool.id) {
                if !retiring.occupants.is_empty() {
                    draining |= retiring.occupants.refusal(self.scene).is_none();
                } else if retiring.remove && !self.uses.doomed.contains(self.id) {
                    // On a load balancer that is about to go, the pool may be all that shows whose it is.
                    self.edits.remove(POOLS, name, None);
                }
                continue;
            }
            let mut users = existing.rules_using_pool(name).peekable();
            // A shared pool that fell out of use earlier is emptied as a frontend goes, so that must not go at once.
            draining |= users.peek().is_none()
                && self.scene.settings.pool_choice(name).is_some()
                && !self.scene.settings.is_preconfigured(existing.is_internal());
            let Some(owner) = users.peek().and_then(|rule| rule.owner.clone()) else {
                continue;
            };
            if users.any(|rule| self.edits.keeps(rule)) {
                continue;
            }
            // Once its Service is gone, nothing would tell that a pool of this kind is ours.
            let is_per_service = match self.scene.owners.standing(Some(&owner)) {
                Standing::Served(service) | Standing::Leaving(service) => {
                    matches!(
                        self.scene.topology.pool_choice(service, name),
                        Some((PoolChoice::PerService, _))
                    )
                }
                _ => self.scene.settings.pool_choice(name).is_none(),
            };
            if is_per_service && pool.nic_members.is_empty() {
                self.remove_for(POOLS, name, &owner);
            } else {
                draining |= self.scene.settings.pool_choice(name).is_some();
            }
        }
        draining
    }

    /// Returns whether the load balancer itself is to be deleted.
    pub fn remove_frontends(&mut self, existing: &'a LoadBalancer, draining: bool) -> bool {
        let scene = self.scene;
        let seats = existing
            .frontends
            .iter()
            .filter_map(|frontend| scene.index.seat(self.id, &frontend.name));
        let mut going: Vec<(&Seat, Vec<Subject>)> = Vec::new();
        for seat in seats.filter(|seat| self.uses.is_given_up(scene, seat)) {
            let concerned = self.concerned(seat);
            if self.may_go(seat, &concerned) {
                going.push((seat, concerned));
            }
        }
        let is_added = |frontend: &&serde_json::Value| {
            self.edits
                .present(FRONTENDS, frontend["name"].text())
                .is_none()
        };
        let are_last = going.len() == existing.frontends.len()
            && self.edits.written(FRONTENDS).find(is_added).is_none();
        if are_last && self.uses.doomed.contains(self.id) {
            return self.remove_whole(existing, going);
        }
        // Azure refuses a load balancer that has pools but no frontend.
        let last = going.pop_if(|_| are_last);
        for (seat, concerned) in going {
            concerned
                .iter()
                .for_each(|subject| mark_unfinished(self.plan, subject));
            if !draining {
                self.edits
                    .remove(FRONTENDS, &seat.frontend.name, concerned.first());
            }
        }
        for subject in last.iter().flat_map(|(_, concerned)| concerned) {
            if draining || !is_kept(scene, existing) {
                mark_unfinished(self.plan, subject);
            } else {
                let name = self.id.describe();
                let message = format!(
                    "its frontend stays because {name} needs one, and is preconfigured or has members in a pool of \
                     someone else's; add another frontend or delete the load balancer"
                );
                warn_kept(self.plan, subject, message);
            }
        }
        false
    }

    /// The Service that made a frontend, and those on their way out that borrowed it.
    fn concerned(&self, seat: &Seat) -> Vec<Subject> {
        let (scene, frontend) = (self.scene, seat.frontend);
        let address = scene.topology.address_of(frontend);
        let borrows = |service: &&&Service| {
            service
                .options
                .pins
                .values()
                .any(|pin| pin.names(address, frontend.public_ip.as_ref()))
        };
        let owner = frontend
            .owner
            .iter()
            .map(|prefix| scene.owners.subject(prefix));
        owner
            .chain(
                scene
                    .owners
                    .leaving
                    .iter()
                    .filter(borrows)
                    .map(|service| service.subject()),
            )
            .collect()
    }

    fn may_go(&mut self, seat: &Seat, concerned: &[Subject]) -> bool {
        let (scene, frontend) = (self.scene, seat.frontend);
        if self.edits.is_written(FRONTENDS, &frontend.name) {
            return false;
        }
        let staying = seat.rules.iter().find(|rule| self.edits.keeps(rule));
        let foreign_link = seat
            .private_links
            .iter()
            .find(|link| !private_link::is_ours(scene, link));
        let foreign_user = staying
            .filter(|rule| rule.owner.is_none())
            .map(|rule| format!("rule {}", rule.name));
        if let Some(user) = foreign_user.or_else(|| foreign_link.map(|link| link.id.describe())) {
            let message = format!(
                "frontend {} stays because {user} uses it; remove that to free it",
                frontend.name
            );
            concerned
                .iter()
                .for_each(|subject| warn_kept(self.plan, subject, message.clone()));
            return false;
        }
        if staying.is_some() {
            return false;
        }
        let address = scene.topology.address_of(frontend);
        let goal = frontend
            .owner
            .as_ref()
            .and_then(|owner| scene.goals.get(owner));
        let moves_along =
            goal.is_some_and(|goal| goal.fronts.iter().any(|front| front.ip == address));
        let read = frontend
            .public_ip
            .clone()
            .map(|id| answered_since(&scene.snapshot.azure, &Read::Get(id), Timestamp::MIN));
        let ready = read.as_ref().is_none_or(Result::is_ok)
            && (moves_along || self.firewall.may_forget(address))
            && seat.private_links.is_empty()
            && !concerned
                .iter()
                .any(|subject| scene.is_left_out(self.id, subject));
        if !ready {
            concerned
                .iter()
                .for_each(|subject| mark_unfinished(self.plan, subject));
        }
        if let (Some(Err(blocked)), Standing::Leaving(owner)) =
            (read, scene.owners.standing(frontend.owner.as_ref()))
        {
            hold(self.plan, owner, &blocked);
        }
        ready
    }

    fn remove_whole(&mut self, existing: &LoadBalancer, going: Vec<(&Seat, Vec<Subject>)>) -> bool {
        let retiring = existing
            .pools
            .iter()
            .filter_map(|pool| self.uses.retiring.get(&pool.id));
        let occupied: Vec<_> = retiring
            .filter(|retiring| !retiring.occupants.is_empty())
            .collect();
        let refusal = occupied
            .iter()
            .find_map(|retiring| retiring.occupants.refusal(self.scene));
        for (seat, concerned) in going {
            concerned
                .iter()
                .for_each(|subject| mark_unfinished(self.plan, subject));
            if occupied.is_empty() {
                self.edits
                    .remove(FRONTENDS, &seat.frontend.name, concerned.first());
            }
            let owner = self.scene.owners.standing(seat.frontend.owner.as_ref());
            if let (Some(refusal), Standing::Leaving(service)) = (&refusal, owner) {
                hold(
                    self.plan,
                    service,
                    &Blocked::By(format!(
                        "{} cannot be deleted yet: {refusal}",
                        self.id.describe()
                    )),
                );
            }
        }
        occupied.is_empty()
    }
}
