//! Building the string table.

use rustc_hash::FxHashMap;

use crate::{
    model::{Labels, Text},
    policy::wire,
};

pub const NONE: wire::Span = wire::Span { start: 0, count: 0 };

/// The borrow keeps every `Text` alive, and so its identity unique.
pub struct Strings<'a> {
    pub table: wire::Table,
    by_identity: FxHashMap<usize, u32>,
    by_content: FxHashMap<&'a str, u32>,
}

impl<'a> Strings<'a> {
    pub fn new() -> Self {
        let table = wire::Table { bytes: Vec::new(), ends: vec![0], items: Vec::new() };
        Self { table, by_identity: FxHashMap::default(), by_content: FxHashMap::default() }
    }

    /// For a string that is unlikely to repeat.
    pub fn unique(&mut self, text: &str) -> u32 {
        push(&mut self.table, text)
    }

    pub fn word(&mut self, text: &'a str) -> u32 {
        *self.by_content.entry(text).or_insert_with(|| push(&mut self.table, text))
    }

    pub fn text(&mut self, text: &'a Text) -> u32 {
        *self.by_identity.entry(text.identity()).or_insert_with(|| push(&mut self.table, text))
    }

    /// Makes a list of what `each` returns for each entry.
    pub fn list<T>(&mut self, entries: impl IntoIterator<Item = T>, each: impl Fn(&mut Self, T) -> u32) -> wire::Span {
        let start = self.table.items.len();
        for entry in entries {
            let text = each(self, entry);
            self.table.items.push(text);
        }
        self.since(start)
    }

    pub fn pairs(&mut self, pairs: impl IntoIterator<Item = &'a (Text, Text)>) -> wire::Span {
        self.list(pairs.into_iter().flat_map(|(key, value)| [key, value]), Self::text)
    }

    /// Like `pairs`. Neighbouring nodes have mostly the same labels in the same places, which saves the look-ups.
    pub fn pairs_like(&mut self, labels: &'a Labels, earlier: Option<(&'a Labels, wire::Span)>) -> wire::Span {
        let (similar, from) =
            earlier.map_or((&[][..], 0), |(labels, at)| (labels.iter().as_slice(), at.start as usize));
        let start = self.table.items.len();
        for (at, (key, value)) in labels.iter().enumerate() {
            let (same_key, same_value) = similar.get(at).map_or((false, false), |(k, v)| (k == key, v == value));
            let key = if same_key { self.table.items[from + 2 * at] } else { self.text(key) };
            let value = if same_value { self.table.items[from + 2 * at + 1] } else { self.text(value) };
            self.table.items.extend([key, value]);
        }
        self.since(start)
    }

    /// The items added since there were `start`.
    pub fn since(&self, start: usize) -> wire::Span {
        span(start, self.table.items.len())
    }
}

pub fn span(start: usize, end: usize) -> wire::Span {
    wire::Span { start: start as u32, count: (end - start) as u32 }
}

fn push(table: &mut wire::Table, text: &str) -> u32 {
    if text.is_empty() {
        return 0;
    }
    table.bytes.extend_from_slice(text.as_bytes());
    table.ends.push(table.bytes.len() as u32);
    table.ends.len() as u32 - 1
}
