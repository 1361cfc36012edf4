//! An immutable map for labels and annotations, which stores each distinct key list and value once.

use std::collections::BTreeMap;

use internment::ArcIntern;
use serde::{Deserialize, Serialize};

use super::InternedStr;

/// Sorted by key. Thousands of nodes have the same keys, and share one list of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(
    from = "BTreeMap<InternedStr, InternedStr>",
    into = "BTreeMap<InternedStr, InternedStr>"
)]
pub struct Labels {
    keys: ArcIntern<Box<[InternedStr]>>,
    values: Box<[InternedStr]>,
}

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        let index = self
            .keys
            .binary_search_by(|candidate| candidate.as_str().cmp(key))
            .ok()?;
        Some(&self.values[index])
    }

    pub fn iter(&self) -> impl Iterator<Item = (&InternedStr, &InternedStr)> + Clone {
        self.keys.iter().zip(&self.values)
    }

    pub fn keys(&self) -> &[InternedStr] {
        &self.keys
    }

    pub fn values(&self) -> &[InternedStr] {
        &self.values
    }

    /// Compares one pointer, since equal key lists are stored once.
    pub fn has_the_keys_of(&self, other: &Self) -> bool {
        self.keys == other.keys
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// These labels, with others added or changed.
    pub fn with(&self, others: impl IntoIterator<Item = (InternedStr, InternedStr)>) -> Self {
        BTreeMap::from(self.clone())
            .into_iter()
            .chain(others)
            .collect()
    }
}

impl From<BTreeMap<InternedStr, InternedStr>> for Labels {
    fn from(map: BTreeMap<InternedStr, InternedStr>) -> Self {
        Self {
            keys: ArcIntern::new(map.keys().cloned().collect()),
            values: map.into_values().collect(),
        }
    }
}

impl From<Labels> for BTreeMap<InternedStr, InternedStr> {
    fn from(labels: Labels) -> Self {
        labels.keys.iter().cloned().zip(labels.values).collect()
    }
}

impl<K: Into<InternedStr>, V: Into<InternedStr>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        pairs
            .into_iter()
            .map(|(key, value)| (key.into(), value.into()))
            .collect::<BTreeMap<_, _>>()
            .into()
    }
}
