//! Turns the difference between the group's rules and the wanted ones into one write.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use rustc_hash::FxHashSet;
use serde_json::{Value, json};

use super::{
    Present, SECURITY_RULES,
    claims::Claims,
    rule::{Filter, SecurityRule, free_priority, set_destinations},
    wanted::{Wanted, is_within},
};
use crate::{
    model::{Action, ArmJson, Change, Document, Kind, Part, Plan, Snapshot, Subject},
    plan::{
        knowledge::{is_at_rest, needs_repair},
        services::{Scene, is_abandoned, mark_unfinished},
        tags::Tags,
    },
};

type Destinations = BTreeMap<IpAddr, Subject>;

/// One rule as it is to be. Without destinations it goes.
struct Revised<'w> {
    position: Option<usize>,
    /// Set if more than the destinations is to be written.
    filter: Option<&'w Filter>,
    destinations: BTreeSet<IpAddr>,
}

struct Editor<'s, 'a> {
    scene: &'s Scene<'a>,
    plan: &'s mut Plan,
    group: &'s Document,
    claims: &'s Claims,
    surplus: FxHashSet<IpAddr>,
    /// By Service and what is done, the addresses that it is done to.
    reasons: BTreeMap<(Option<Subject>, String), Vec<IpAddr>>,
}

/// Returns the addresses that are in a rule that should not have them.
pub fn plan(
    scene: &Scene,
    plan: &mut Plan,
    group: &Document,
    present: &Present,
    wanted: &Wanted,
    claims: &Claims,
) -> FxHashSet<IpAddr> {
    let mut by_name: BTreeMap<String, (&Filter, &Destinations)> = wanted
        .0
        .iter()
        .map(|entry| (entry.0.name(scene.settings).to_lowercase(), entry))
        .collect();
    let mut editor = Editor {
        scene,
        plan,
        group,
        claims,
        surplus: FxHashSet::default(),
        reasons: BTreeMap::new(),
    };
    let mut revised = Vec::new();
    for rule in &present.rules {
        revised.extend(editor.revise(rule, by_name.remove(&rule.name)));
    }
    for (filter, destinations) in by_name.into_values() {
        let destinations: BTreeSet<_> = editor.additions(filter, destinations, &BTreeSet::new());
        revised.extend((!destinations.is_empty()).then_some(Revised {
            position: None,
            filter: Some(filter),
            destinations,
        }));
    }
    editor.write(revised);
    editor.surplus
}

impl Editor<'_, '_> {
    /// Records a reason, unless one of those concerned has to sit out this write.
    fn admits(
        &mut self,
        concerned: &[Subject],
        what: impl Fn() -> String,
        address: IpAddr,
    ) -> bool {
        concerned
            .iter()
            .for_each(|subject| mark_unfinished(self.plan, subject));
        if concerned
            .iter()
            .any(|subject| self.scene.is_left_out(&self.group.id, subject))
        {
            return false;
        }
        let subjects = concerned
            .iter()
            .cloned()
            .map(Some)
            .chain(concerned.is_empty().then_some(None));
        subjects.for_each(|subject| {
            self.reasons
                .entry((subject, what()))
                .or_default()
                .push(address)
        });
        true
    }

    fn additions(
        &mut self,
        filter: &Filter,
        wanted: &Destinations,
        present: &BTreeSet<IpAddr>,
    ) -> BTreeSet<IpAddr> {
        let what = || format!("add {} to", filter.describe());
        let missing = wanted
            .iter()
            .filter(|(address, _)| !present.contains(address));
        let admitted = missing.filter(|(address, subject)| {
            self.admits(std::slice::from_ref(subject), what, **address)
        });
        admitted.map(|(address, _)| *address).collect()
    }

    fn revise<'w>(
        &mut self,
        rule: &SecurityRule,
        wanted: Option<(&'w Filter, &Destinations)>,
    ) -> Option<Revised<'w>> {
        if wanted.is_none() && rule.out_of_range {
            return None;
        }
        let mut destinations = rule.destinations.clone();
        destinations.retain(|address| {
            wanted.is_some_and(|(_, wanted)| wanted.contains_key(address))
                || !self.removes(rule, *address)
        });
        let mut restored = None;
        if let Some((filter, wanted)) = wanted {
            destinations.extend(self.additions(filter, wanted, &rule.destinations));
            if rule.filter.is_none() || rule.has_odd_destination {
                self.surplus.extend(&rule.destinations);
                let what = || format!("restore {}, which someone changed, for", filter.describe());
                for (address, subject) in wanted {
                    if self.admits(std::slice::from_ref(subject), what, *address) {
                        restored = Some(filter);
                    }
                }
            }
        }
        let changed = restored.is_some() || destinations != rule.destinations;
        changed.then_some(Revised {
            position: Some(rule.position),
            filter: restored,
            destinations,
        })
    }

    fn removes(&mut self, rule: &SecurityRule, address: IpAddr) -> bool {
        let name = || {
            rule.filter
                .as_ref()
                .map_or_else(|| format!("rule {}", rule.name), Filter::describe)
        };
        if let Some(claimants) = self.claims.claimants(self.scene, address) {
            self.surplus.insert(address);
            if claimants
                .iter()
                .any(|subject| self.may_come_to_need(subject, rule))
            {
                claimants
                    .iter()
                    .for_each(|subject| mark_unfinished(self.plan, subject));
                return false;
            }
            self.admits(claimants, || format!("remove {} from", name()), address)
        } else {
            self.claims
                .is_nobodys(self.scene, self.plan, &self.group.id, address)
                && self.admits(
                    &[],
                    || format!("remove {} from the unused address", name()),
                    address,
                )
        }
    }

    /// A write in flight may be adding rules or members that the inventory does not show yet.
    fn may_come_to_need(&self, subject: &Subject, rule: &SecurityRule) -> bool {
        let (
            Snapshot {
                activity, cluster, ..
            },
            Some(filter),
        ) = (self.scene.snapshot, &rule.filter)
        else {
            return false;
        };
        // A Service that has vanished since the write began goes by another name in it.
        let in_flight = activity
            .load_balancer_writes()
            .any(|(_, subjects)| subjects.contains(subject) || is_abandoned(subject));
        match subject {
            Subject::Service(key) if filter.allow => {
                cluster.services.get(key).is_some_and(|service| {
                    let fills_pool = !activity.joining.is_empty()
                        || activity.writing.keys().any(|id| id.kind() == Kind::Pool);
                    let gains_members = !service.options.floating_ip && fills_pool;
                    (in_flight || gains_members)
                        && service.wants_load_balancer()
                        && is_within(filter, &service.access)
                })
            }
            _ => in_flight,
        }
    }

    fn write(&mut self, revised: Vec<Revised>) {
        let (scene, group) = (self.scene, self.group);
        let mut parts: Vec<Part> = std::mem::take(&mut self.reasons)
            .into_iter()
            .map(|((subject, what), addresses)| match addresses.as_slice() {
                [only] => Part::new(subject, format!("{what} {only}")),
                several => Part::new(subject, format!("{what} {} addresses", several.len())),
            })
            .collect();
        let mut tags = Tags::of(Some(group));
        // Beside upstream, the group's tags are upstream's to keep.
        if !scene.goals.is_empty() && scene.settings.load_balancer_class.is_none() {
            tags.configure(scene.settings, &[]);
            parts.extend(
                tags.changed()
                    .then(|| Part::new(None, "set the configured tags")),
            );
        }
        if needs_repair(scene.snapshot, group) && !scene.goals.is_empty() {
            parts.push(Part::new(None, "repair its Failed state"));
        }
        if parts.is_empty() || !is_at_rest(scene.snapshot, self.plan, &group.id) {
            return;
        }
        let mut body = group.writable();
        tags.write_to(&mut body);
        self.apply(body.list_mut(SECURITY_RULES), revised);
        self.plan.changes.push(Change {
            target: group.id.clone(),
            action: Action::Update(body),
            etag: group.etag(),
            parts,
        });
    }

    fn apply(&self, rules: &mut Vec<Value>, revised: Vec<Revised>) {
        let fill = |rule: &mut Value, revised: &Revised| {
            revised
                .filter
                .inspect(|filter| filter.write_to(rule.entry("properties")));
            set_destinations(rule, &revised.destinations);
        };
        for revision in &revised {
            match revision
                .position
                .and_then(|position| rules.get_mut(position))
            {
                Some(rule) if revision.destinations.is_empty() => *rule = Value::Null,
                Some(rule) => fill(rule, revision),
                None => {}
            }
        }
        rules.retain(|rule| !rule.is_null());
        for revision in &revised {
            if let (None, Some(filter)) = (revision.position, revision.filter) {
                let priority = free_priority(rules, filter.allow);
                let mut rule = json!({"name": filter.name(self.scene.settings), "properties": {"priority": priority}});
                fill(&mut rule, revision);
                rules.push(rule);
            }
        }
    }
}
