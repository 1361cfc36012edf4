//! Brings one Service's goal onto its load balancer: frontends and pools, then, once the firewall guards them, rules.

use serde_json::{Value, json};

use super::Planner;
use crate::{
    model::{FRONTENDS, Family, POOLS, RULES, Rule},
    plan::services::{
        Scene,
        goals::{Address, Front, Goal, Readiness, add_zones},
        index::Seat,
    },
};

impl<'a> Planner<'_, 'a> {
    pub fn add(&mut self, goal: &Goal) {
        let (scene, service, subject) = (self.scene, goal.service, goal.service.subject());
        let guarded = self.firewall.guards(scene, goal);
        let ready = goal.readiness() == Readiness::Ready && !self.arrives_at_a_draining_pool(goal);
        if !(guarded && ready) || scene.is_left_out(self.id, &subject) {
            self.plan.unfinished.insert(service.key.clone());
        }
        if !ready || scene.is_left_out(self.id, &subject) {
            return;
        }
        self.serving.insert(service.prefix.clone(), guarded);

        let replaced: Vec<&Seat> = goal
            .fronts
            .iter()
            .filter_map(|front| self.replaced_by(front))
            .collect();
        let may_replace = replaced.iter().all(|seat| {
            self.firewall
                .may_forget(scene.topology.address_of(seat.frontend))
        });
        if !(guarded && may_replace) {
            // These rules would otherwise carry over to an address that the firewall does not guard yet.
            for rule in replaced.iter().flat_map(|seat| &seat.rules) {
                self.edits.remove(RULES, &rule.name, Some(&subject));
            }
        }
        if !may_replace {
            self.serving.insert(service.prefix.clone(), false);
            self.plan.unfinished.insert(service.key.clone());
            return;
        }
        for front in &goal.fronts {
            if front.current.is_none() {
                self.edits.write(
                    FRONTENDS,
                    &front.name,
                    self.frontend_json(goal, front),
                    &subject,
                );
            }
            if self.edits.present(POOLS, front.pool.name()).is_none() {
                self.edits
                    .write(POOLS, front.pool.name(), json!({}), &subject);
            }
            if guarded {
                self.write_traffic(goal, front);
            }
        }
        if guarded {
            let is_wanted = |rule: &Rule| {
                goal.fronts
                    .iter()
                    .flat_map(|front| &front.rules)
                    .any(|wanted| wanted.name.eq_ignore_ascii_case(&rule.name))
            };
            let here = scene
                .topology
                .attachments(&service.prefix)
                .iter()
                .filter(|at| at.load_balancer.id() == self.id);
            for rule in here
                .flat_map(|at| &at.rules)
                .filter(|rule| !is_wanted(rule))
            {
                self.edits.remove(RULES, &rule.name, Some(&subject));
            }
        }
    }

    /// The pool was out of use a moment ago. A newcomer would be served by its last members, and then by none.
    fn arrives_at_a_draining_pool(&self, goal: &Goal) -> bool {
        let Scene {
            snapshot,
            topology,
            decision,
            ..
        } = self.scene;
        let is_draining = |front: &Front| {
            let members = || {
                decision
                    .pools
                    .get(&front.pool)
                    .into_iter()
                    .flat_map(|decided| &decided.pool.members)
            };
            snapshot.activity.leaving.contains(&front.pool)
                && members().all(|member| {
                    self.scene
                        .is_being_written(&topology.hosts[*member as usize])
                })
        };
        let mut attached = topology.attachments(&goal.service.prefix).iter();
        goal.fronts.iter().any(is_draining)
            && !attached.any(|at| at.load_balancer.id() == self.id && !at.rules.is_empty())
    }

    /// The frontend that gets a new address in place, so that a refusal by Azure leaves the old one working.
    fn replaced_by<'s>(&self, front: &Front) -> Option<&'s Seat<'a>>
    where
        Self: 's,
    {
        self.scene
            .index
            .seat(self.id, &front.lower_name())
            .filter(|_| front.current.is_none())
    }

    fn frontend_json(&self, goal: &Goal, front: &Front) -> Value {
        match &front.address {
            Address::Public { id, .. } => json!({"properties": {"publicIPAddress": {"id": id}}}),
            Address::Private { subnet, fixed } => {
                let mut frontend = json!({"properties": {
                    "subnet": {"id": subnet},
                    "privateIPAllocationMethod": if fixed.is_some() { "Static" } else { "Dynamic" },
                    "privateIPAddress": fixed,
                    "privateIPAddressVersion": (front.family == Family::IPv6).then_some("IPv6"),
                }});
                add_zones(self.scene, goal.sku, &mut frontend);
                frontend
            }
        }
    }
}
