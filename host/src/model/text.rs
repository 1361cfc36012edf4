//! Interned strings, which store once what thousands of objects repeat, and helpers for comparing and listing text.

use std::{borrow::Borrow, cmp::Ordering, fmt, hash::Hash, ops::Deref};

use internment::ArcIntern;
use itertools::Itertools;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// An interned string: cheap to clone and to test for equality.
#[derive(Clone, PartialEq, Eq)]
pub struct InternedStr(ArcIntern<str>);

impl InternedStr {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The same number for equal texts, for as long as one of them lives.
    pub fn identity(&self) -> usize {
        self.as_str().as_ptr().addr()
    }
}

impl Default for InternedStr {
    fn default() -> Self {
        "".into()
    }
}

impl From<&str> for InternedStr {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl From<String> for InternedStr {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl Deref for InternedStr {
    type Target = str;
    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl Borrow<str> for InternedStr {
    fn borrow(&self) -> &str {
        self
    }
}

impl Hash for InternedStr {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.as_str().hash(state);
    }
}

impl Ord for InternedStr {
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_str().cmp(other)
    }
}

impl PartialOrd for InternedStr {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for InternedStr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

impl fmt::Debug for InternedStr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl Serialize for InternedStr {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl<'de> Deserialize<'de> for InternedStr {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = InternedStr;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<InternedStr, E> {
                Ok(text.into())
            }
        }
        deserializer.deserialize_string(Visitor)
    }
}

/// Whether `text` begins with `prefix` in any letter case.
pub fn starts_with_ignoring_case(text: &str, prefix: &str) -> bool {
    text.as_bytes()
        .get(..prefix.len())
        .is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
}

/// A list for a message: the first few, and how many more there are.
pub fn some_of(items: impl IntoIterator<Item: fmt::Display>) -> String {
    const SHOWN: usize = 8;
    let list = abbreviated_list(items, SHOWN, ", ");
    if list.is_empty() { "none".into() } else { list }
}

/// The first `limit` items with `separator` between them, and how many more there are.
pub(super) fn abbreviated_list(
    items: impl IntoIterator<Item: fmt::Display>,
    limit: usize,
    separator: &str,
) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(limit).join(separator);
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
