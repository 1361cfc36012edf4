//! Edits a resource's tags. Keys and values compare in any letter case.

use std::borrow::Cow;

use serde_json::{Map, Value};

use crate::model::{Document, Edit, Settings, names, starts_with_ignoring_case};

/// Azure's limit for one resource.
const MOST_TAGS: usize = 50;

#[derive(Default)]
pub struct Tags<'a> {
    values: Cow<'a, Map<String, Value>>,
    /// Since the last `take_edit`.
    edits: Vec<(String, Option<String>)>,
}

impl<'a> Tags<'a> {
    pub fn of(document: Option<&'a Document>) -> Self {
        let values = document.and_then(|document| document.json()["tags"].as_object());
        Self {
            values: values.map(Cow::Borrowed).unwrap_or_default(),
            edits: Vec::new(),
        }
    }

    /// What has changed since the last call, if anything.
    pub fn take_edit(&mut self) -> Option<Edit> {
        (!self.edits.is_empty()).then(|| Edit::SetTags(std::mem::take(&mut self.edits)))
    }

    pub fn apply(&mut self, edit: &Edit) {
        if let Edit::SetTags(tags) = edit {
            for (key, value) in tags {
                self.set_list(key, value.as_deref());
            }
        }
    }

    /// Joins the entries with commas. Without any, the tag goes.
    pub fn set_list<'e>(&mut self, key: &str, entries: impl IntoIterator<Item = &'e str>) {
        match Vec::from_iter(entries).as_slice() {
            [] => self.retain(|known| !known.eq_ignore_ascii_case(key)),
            entries => self.set(key, &entries.join(",")),
        }
    }

    /// For a tag that the controller can do without, and that must not make Azure refuse a write.
    pub fn set_if_room(&mut self, key: &str, value: Option<&str>) {
        if self.values.len() < MOST_TAGS
            || self
                .values
                .keys()
                .any(|known| known.eq_ignore_ascii_case(key))
        {
            self.set_list(key, value);
        }
    }

    pub fn set(&mut self, key: &str, value: &str) {
        let mut all = self.values.iter();
        let present = all.find(|(known, _)| known.eq_ignore_ascii_case(key));
        let held = present.and_then(|(_, held)| held.as_str());
        if held.is_some_and(|held| held.eq_ignore_ascii_case(value)) {
            return;
        }
        let spelling = present.map_or(key, |(known, _)| known).to_owned();
        self.values.to_mut().insert(spelling, value.into());
        self.edits.push((key.into(), Some(value.into())));
    }

    fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        for key in Vec::from_iter(self.values.keys().filter(|key| !keep(key)).cloned()) {
            self.values.to_mut().remove(&key);
            self.edits.push((key, None));
        }
    }

    /// Sets the tags of `extra` and of azure.json; `extra` wins. With `systemTags`, removes those that nobody asked for.
    pub fn configure(&mut self, settings: &Settings, extra: &[&(String, String)]) {
        let mut wanted: Vec<(&String, &String)> = Vec::new();
        for (key, value) in extra
            .iter()
            .map(|(key, value)| (key, value))
            .chain(&settings.tags)
        {
            if !records_ownership(key)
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
                records_ownership(key)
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
        if !self.edits.is_empty() {
            resource["tags"] = self.values.into_owned().into();
        }
    }
}

/// The tags that record ownership, which no setting or annotation may change.
fn records_ownership(key: &str) -> bool {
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
