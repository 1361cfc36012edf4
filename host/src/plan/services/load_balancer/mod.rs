//! Folds every pending change to a load balancer into one write.

mod additions;
mod edits;
mod removals;
mod traffic;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde_json::json;

use self::edits::Edits;
use super::{
    Scene,
    firewall::Firewall,
    goals::Goal,
    mark_unfinished,
    pools::{Uses, is_wholly_ours},
};
use crate::{
    model::{
        Action, ArmJson, Change, LoadBalancer, POOLS, Part, Plan, PoolChoice, ResourceId, Text,
        names,
    },
    plan::{
        knowledge::{is_at_rest, needs_repair},
        tags::{self, Tags},
    },
};

struct Planner<'s, 'a> {
    scene: &'s Scene<'a>,
    firewall: &'s Firewall,
    uses: &'s Uses<'a>,
    plan: &'s mut Plan,
    id: &'s ResourceId,
    edits: Edits<'a>,
    /// By prefix, the Services whose goals are in this write, and whether their rules are.
    serving: FxHashMap<Text, bool>,
}

pub fn plan<'a>(scene: &Scene<'a>, firewall: &Firewall, uses: &Uses<'a>, plan: &mut Plan) {
    let all = &scene.snapshot.azure.load_balancers;
    let mut goals: BTreeMap<&ResourceId, Vec<&Goal>> =
        all.keys().map(|id| (id, Vec::new())).collect();
    for goal in scene.goals() {
        goals.entry(&goal.load_balancer).or_default().push(goal);
    }
    for (id, goals) in goals {
        let existing = all.get(id).map(AsRef::as_ref);
        let (edits, serving) = (Edits::new(existing), FxHashMap::default());
        let mut planner = Planner {
            scene,
            firewall,
            uses,
            plan,
            id,
            edits,
            serving,
        };
        goals.iter().for_each(|goal| planner.add(goal));
        let delete = existing.is_some_and(|existing| {
            planner.remove_rules(existing);
            planner.remove_probes(existing);
            let draining = planner.remove_pools(existing);
            planner.remove_frontends(existing, draining)
        });
        planner.write(existing, delete);
    }
}

impl Planner<'_, '_> {
    fn write(mut self, existing: Option<&LoadBalancer>, delete: bool) {
        let (scene, document) = (self.scene, existing.map(|found| &found.document));
        let mut tags = Tags::of(document);
        if !self.serving.is_empty() {
            tags.configure(scene.settings, &[]);
            self.edits.parts.extend(
                tags.changed()
                    .then(|| Part::new(None, "set the configured tags")),
            );
            if document.is_some_and(|found| needs_repair(scene.snapshot, found)) {
                self.edits
                    .parts
                    .push(Part::new(None, "repair its Failed state"));
            }
        }
        for subject in self
            .edits
            .parts
            .iter()
            .filter_map(|part| part.subject.as_ref())
        {
            mark_unfinished(self.plan, subject);
        }
        if self.edits.parts.is_empty() || !is_at_rest(scene.snapshot, self.plan, self.id) {
            return;
        }
        let (action, parts) = if delete {
            (Action::Delete, self.edits.parts)
        } else {
            self.mark_made_pools(existing, &mut tags);
            let mut body = document.map_or_else(|| scene.new_resource(), |found| found.writable());
            if existing.is_none() {
                body["sku"] = json!({"name": scene.settings.sku});
            }
            tags.write_to(&mut body);
            let parts = self.edits.apply(&mut body);
            (
                if existing.is_some() {
                    Action::Update(body)
                } else {
                    Action::Create(body)
                },
                parts,
            )
        };
        self.plan.changes.push(Change {
            target: self.id.clone(),
            action,
            etag: document.and_then(|found| found.etag()),
            parts,
        });
    }

    /// A provisioner may give its pool the cluster's name too, so on its load balancer a tag says which we added.
    fn mark_made_pools(&self, existing: Option<&LoadBalancer>, tags: &mut Tags) {
        let settings = self.scene.settings;
        let borrowed = existing.is_some_and(|found| !is_wholly_ours(self.scene, found))
            || settings.is_preconfigured(names::is_internal(self.id.name()));
        let mut made = existing
            .map(|found| tags::list(&found.document, names::MADE_POOLS_TAG))
            .unwrap_or_default();
        made.retain(|name| {
            self.edits.present(POOLS, name).is_some() && !self.edits.is_removed(POOLS, name)
        });
        let added = self.edits.written(POOLS).map(|pool| pool["name"].text());
        made.extend(added.filter(|name| {
            borrowed && matches!(settings.pool_choice(name), Some((PoolChoice::Shared, _)))
        }));
        if made.is_empty() {
            tags.remove(names::MADE_POOLS_TAG);
        } else {
            tags.set(names::MADE_POOLS_TAG, &made.join(","));
        }
    }
}
