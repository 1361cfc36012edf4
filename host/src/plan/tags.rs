//! Edits a resource's tags. Keys and values compare in any letter case.

use serde_json::{Map, Value};

use crate::model::{Document, Settings, names, starts_with_ignoring_case};

#[derive(Default)]
pub struct Tags {
    values: Map<String, Value>,
    changed: bool,
}

impl Tags {
    pub fn of(document: Option<&Document>) -> Self {
        let values = document.and_then(|document| document.json["tags"].as_object());
        Self {
            values: values.cloned().unwrap_or_default(),
            changed: false,
        }
    }

    pub fn changed(&self) -> bool {
        self.changed
    }

    pub fn set(&mut self, key: &str, value: &str) {
        match self
            .values
            .iter_mut()
            .find(|(known, _)| known.eq_ignore_ascii_case(key))
        {
            Some((_, held))
                if held
                    .as_str()
                    .is_some_and(|held| held.eq_ignore_ascii_case(value)) =>
            {
                return;
            }
            Some((_, held)) => *held = value.into(),
            None => drop(self.values.insert(key.into(), value.into())),
        }
        self.changed = true;
    }

    pub fn remove(&mut self, key: &str) {
        self.retain(|known| !known.eq_ignore_ascii_case(key));
    }

    fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        let before = self.values.len();
        self.values.retain(|key, _| keep(key));
        self.changed |= self.values.len() < before;
    }

    /// Adds the tags of azure.json and `extra`, which beat them. With `systemTags`, removes those that nobody asked for.
    pub fn configure(&mut self, settings: &Settings, extra: &[&(String, String)]) {
        let mut wanted: Vec<(&String, &String)> = Vec::new();
        for (key, value) in extra
            .iter()
            .map(|(key, value)| (key, value))
            .chain(&settings.tags)
        {
            if !is_bookkeeping(key)
                && !wanted
                    .iter()
                    .any(|(known, _)| known.eq_ignore_ascii_case(key))
            {
                wanted.push((key, value));
                self.set(key, value);
            }
        }
        if !settings.system_tags.is_empty() {
            self.retain(|key| {
                is_bookkeeping(key)
                    || wanted
                        .iter()
                        .any(|(known, _)| known.eq_ignore_ascii_case(key))
                    || settings
                        .system_tags
                        .iter()
                        .any(|prefix| starts_with_ignoring_case(key, prefix))
            });
        }
    }

    pub fn write_to(self, resource: &mut Value) {
        if self.changed {
            resource["tags"] = self.values.into();
        }
    }
}

/// The tags that record ownership, which no setting or annotation may change.
fn is_bookkeeping(key: &str) -> bool {
    ["k8s-azure-", "poolkeeper-"]
        .iter()
        .any(|prefix| starts_with_ignoring_case(key, prefix))
}

/// A tag's value, under its present key or the one that older controllers wrote.
pub fn read<'a>(document: &'a Document, key: &str) -> Option<&'a str> {
    let older = names::LEGACY_TAGS
        .iter()
        .find(|(_, present)| *present == key)
        .map(|(older, _)| *older);
    let value = |key: &str| {
        document
            .tag(key)
            .map(str::trim)
            .filter(|value| !value.is_empty())
    };
    value(key).or_else(|| value(older?))
}

/// The entries of a tag that holds a comma list.
pub fn list<'a>(document: &'a Document, key: &str) -> Vec<&'a str> {
    read(document, key)
        .unwrap_or_default()
        .split(',')
        .map(str::trim)
        .filter(|entry| !entry.is_empty())
        .collect()
}
