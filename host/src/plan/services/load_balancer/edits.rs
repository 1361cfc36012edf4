//! The pending edits to one load balancer's lists. They are applied to the JSON that was read, so all else passes through.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use crate::model::{ArmJson, FRONTENDS, LoadBalancer, POOLS, PROBES, Part, RULES, Rule, Subject};

/// ARM's name for the list, and the entry's name in lower case.
type Key = (&'static str, String);

#[derive(Default)]
pub struct Edits<'a> {
    present: FxHashMap<Key, &'a Value>,
    written: BTreeMap<Key, Value>,
    removed: BTreeSet<Key>,
    pub parts: Vec<Part>,
}

fn key(list: &'static str, name: &str) -> Key {
    (list, name.to_ascii_lowercase())
}

fn noun(list: &str) -> &'static str {
    match list {
        FRONTENDS => "frontend",
        POOLS => "pool",
        PROBES => "probe",
        _ => "rule",
    }
}

impl<'a> Edits<'a> {
    pub fn new(existing: Option<&'a LoadBalancer>) -> Self {
        let entries = |list| {
            let listed = existing.map_or(&[][..], |found| found.document.property(list).items());
            listed
                .iter()
                .map(move |entry| (key(list, entry["name"].text()), entry))
        };
        Self {
            present: [FRONTENDS, POOLS, RULES, PROBES]
                .into_iter()
                .flat_map(entries)
                .collect(),
            ..Self::default()
        }
    }

    pub fn present(&self, list: &'static str, name: &str) -> Option<&'a Value> {
        self.present.get(&key(list, name)).copied()
    }

    pub fn is_written(&self, list: &'static str, name: &str) -> bool {
        self.written.contains_key(&key(list, name))
    }

    pub fn is_removed(&self, list: &'static str, name: &str) -> bool {
        self.removed.contains(&key(list, name))
    }

    /// Whether the rule will still be there as it is.
    pub fn keeps(&self, rule: &Rule) -> bool {
        rule.owner.is_none()
            || !(self.is_removed(RULES, &rule.name) || self.is_written(RULES, &rule.name))
    }

    pub fn written(&self, list: &'static str) -> impl Iterator<Item = &Value> {
        self.written
            .iter()
            .filter(move |((of, _), _)| *of == list)
            .map(|(_, entry)| entry)
    }

    /// Whether a rule in this write refers to the entry by the property `reference`.
    pub fn refers_to(&self, reference: &str, name: &str) -> bool {
        let mut names = self
            .written(RULES)
            .filter_map(|rule| rule.property(reference).referenced_name());
        names.any(|referred| referred.eq_ignore_ascii_case(name))
    }

    /// Adds an entry, or lays its fields over the present one's. A null property is removed.
    pub fn write(&mut self, list: &'static str, name: &str, mut entry: Value, subject: &Subject) {
        let verb = if self.present(list, name).is_some() {
            "change"
        } else {
            "add"
        };
        self.parts.push(Part::new(
            Some(subject.clone()),
            format!("{verb} {} {name}", noun(list)),
        ));
        entry["name"] = name.into();
        self.written.insert(key(list, name), entry);
    }

    pub fn remove(&mut self, list: &'static str, name: &str, subject: Option<&Subject>) {
        self.parts.push(Part::new(
            subject.cloned(),
            format!("remove {} {name}", noun(list)),
        ));
        self.removed.insert(key(list, name));
    }

    pub fn apply(mut self, body: &mut Value) -> Vec<Part> {
        for list in [FRONTENDS, POOLS, RULES, PROBES] {
            let entries = body.list_mut(list);
            entries.retain(|entry| !self.is_removed(list, entry["name"].text()));
            for entry in entries.iter_mut() {
                if let Some(written) = self.written.remove(&key(list, entry["name"].text())) {
                    lay_over(entry, written);
                }
            }
            for (_, written) in self.written.extract_if(.., |(of, _), _| *of == list) {
                let mut entry =
                    json!({"name": written["name"], "zones": written["zones"], "properties": {}});
                entry
                    .as_object_mut()
                    .into_iter()
                    .for_each(|fields| fields.retain(|_, value| !value.is_null()));
                lay_over(&mut entry, written);
                entries.push(entry);
            }
        }
        self.parts
    }
}

/// Only properties change: a frontend's zones are fixed once it exists.
fn lay_over(entry: &mut Value, mut written: Value) {
    let Some(Value::Object(properties)) = written.remove("properties") else {
        return;
    };
    for (name, value) in properties {
        if value.is_null() {
            entry.entry("properties").remove(&name);
        } else {
            *entry.entry("properties").entry(&name) = value;
        }
    }
}
