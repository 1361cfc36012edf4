//! Builds the string table. Records refer to strings by position, so a string that repeats is sent once.

use rustc_hash::FxHashMap;

use crate::{
    model::{InternedStr, Labels},
    policy::wire,
};

pub const NONE: wire::Pairs = wire::Pairs {
    keys: 0,
    values: 0,
    count: 0,
};

/// The borrow keeps every `InternedStr` alive, and so its identity unique.
pub struct Strings<'a> {
    pub table: wire::Table,
    by_identity: FxHashMap<usize, u32>,
    by_content: FxHashMap<&'a str, u32>,
}

/// The list that [`Strings::list_like`] last put into the table.
#[derive(Default)]
pub struct PreviousList<'a> {
    texts: Vec<&'a InternedStr>,
    start: usize,
}

impl<'a> Strings<'a> {
    pub fn new() -> Self {
        let table = wire::Table {
            bytes: Vec::new(),
            ends: vec![0],
            items: Vec::new(),
        };
        Self {
            table,
            by_identity: FxHashMap::default(),
            by_content: FxHashMap::default(),
        }
    }

    /// Goes on with a table that is filled in part.
    pub fn extending(table: wire::Table) -> Self {
        Self {
            table,
            ..Self::new()
        }
    }

    /// For a string that is unlikely to repeat.
    pub fn unique(&mut self, text: &str) -> u32 {
        push(&mut self.table, text)
    }

    /// For a string that may repeat. It is looked up by its content.
    pub fn word(&mut self, text: &'a str) -> u32 {
        *self
            .by_content
            .entry(text)
            .or_insert_with(|| push(&mut self.table, text))
    }

    /// For an interned string, which is looked up by its address.
    pub fn text(&mut self, text: &'a InternedStr) -> u32 {
        *self
            .by_identity
            .entry(text.identity())
            .or_insert_with(|| push(&mut self.table, text))
    }

    /// Makes a list of what `each` returns for each entry.
    pub fn list<T>(
        &mut self,
        entries: impl IntoIterator<Item = T>,
        each: impl Fn(&mut Self, T) -> u32,
    ) -> wire::Span {
        let start = self.table.items.len();
        for entry in entries {
            let text = each(self, entry);
            self.table.items.push(text);
        }
        span(start, self.table.items.len())
    }

    pub fn pairs(
        &mut self,
        pairs: impl Iterator<Item = (&'a InternedStr, &'a InternedStr)> + Clone,
    ) -> wire::Pairs {
        let keys = self.list(pairs.clone().map(|(key, _)| key), Self::text);
        let values = self.list(pairs.map(|(_, value)| value), Self::text);
        wire::Pairs {
            keys: keys.start,
            values: values.start,
            count: keys.count,
        }
    }

    pub fn word_pairs(
        &mut self,
        pairs: impl Iterator<Item = (&'a str, &'a str)> + Clone,
    ) -> wire::Pairs {
        let keys = self.list(pairs.clone().map(|(key, _)| key), Self::word);
        let values = self.list(pairs.map(|(_, value)| value), Self::word);
        wire::Pairs {
            keys: keys.start,
            values: values.start,
            count: keys.count,
        }
    }

    /// Lists texts like `list`. Neighbouring nodes have mostly the same in the same places: `previous` remembers the
    /// neighbour's, so that only what differs is looked up, and a list that repeats is sent once.
    pub fn list_like(
        &mut self,
        texts: impl Iterator<Item = &'a InternedStr> + Clone,
        previous: &mut PreviousList<'a>,
    ) -> wire::Span {
        if !texts.clone().eq(previous.texts.iter().copied()) {
            let start = self.table.items.len();
            for (at, text) in texts.clone().enumerate() {
                let repeats = previous.texts.get(at) == Some(&text);
                let position = if repeats {
                    self.table.items[previous.start + at]
                } else {
                    self.text(text)
                };
                self.table.items.push(position);
            }
            previous.start = start;
            previous.texts.clear();
            previous.texts.extend(texts);
        }
        span(previous.start, previous.start + previous.texts.len())
    }

    /// As [`Self::list_like`], for labels.
    pub fn pairs_like(
        &mut self,
        labels: &'a Labels,
        previous: &mut Option<(&'a Labels, wire::Pairs)>,
    ) -> wire::Pairs {
        let pairs = match *previous {
            Some((neighbour, pairs)) if neighbour == labels => pairs,
            Some((neighbour, pairs)) if neighbour.has_the_keys_of(labels) => {
                let (from, start) = (pairs.values as usize, self.table.items.len());
                self.table
                    .items
                    .extend_from_within(from..from + pairs.count as usize);
                for (at, (own, theirs)) in
                    labels.values().iter().zip(neighbour.values()).enumerate()
                {
                    if own != theirs {
                        self.table.items[start + at] = self.text(own);
                    }
                }
                wire::Pairs {
                    values: start as u32,
                    ..pairs
                }
            }
            _ => self.pairs(labels.iter()),
        };
        previous.insert((labels, pairs)).1
    }
}

pub fn span(start: usize, end: usize) -> wire::Span {
    wire::Span {
        start: start as u32,
        count: (end - start) as u32,
    }
}

fn push(table: &mut wire::Table, text: &str) -> u32 {
    if text.is_empty() {
        return 0;
    }
    table.bytes.extend_from_slice(text.as_bytes());
    table.ends.push(table.bytes.len() as u32);
    table.ends.len() as u32 - 1
}
