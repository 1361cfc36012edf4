//! Views of the input's string table.

use std::fmt;

use crate::wire::types;

#[derive(Clone, Copy)]
pub(crate) struct Table {
    texts: &'static [&'static str],
    items: &'static [u32],
}

impl Table {
    pub fn read(table: &'static types::Table) -> Self {
        let all = str::from_utf8(&table.bytes).unwrap_or_default();
        let mut start = 0;
        let texts = table.ends.iter().map(|end| {
            all.get(std::mem::replace(&mut start, *end as usize)..*end as usize)
                .unwrap_or_default()
        });
        Self {
            texts: leak(texts),
            items: &table.items,
        }
    }

    pub fn text(self, text: u32) -> &'static str {
        self.texts[text as usize]
    }

    pub fn optional(self, text: u32) -> Option<&'static str> {
        Some(self.text(text)).filter(|text| !text.is_empty())
    }

    pub fn texts(self, span: types::Span) -> Texts {
        Texts(Self {
            items: part(self.items, span),
            ..self
        })
    }

    pub fn pairs(
        self,
        types::Pairs {
            keys,
            values,
            count,
        }: types::Pairs,
    ) -> Labels {
        let [keys, values] =
            [keys, values].map(|start| part(self.items, types::Span { start, count }));
        Labels {
            texts: self.texts,
            keys,
            values,
        }
    }
}

/// The entries of a flat list that a span names.
pub(crate) fn part<T>(all: &[T], span: types::Span) -> &[T] {
    &all[span.start as usize..][..span.count as usize]
}

/// An instance serves one call, so nothing needs freeing.
pub(crate) fn leak<T>(items: impl Iterator<Item = T>) -> &'static [T] {
    items.collect::<Vec<_>>().leak()
}

/// Keys with values, such as labels or annotations.
#[derive(Clone, Copy)]
pub struct Labels {
    texts: &'static [&'static str],
    keys: &'static [u32],
    values: &'static [u32],
}

impl Labels {
    /// The value of `key`.
    pub fn get(self, key: &str) -> Option<&'static str> {
        // Keys often share a long prefix, which costs fuel to compare, so the last byte is compared first.
        let is_key = |other: &str| {
            other.len() == key.len()
                && other.as_bytes().last() == key.as_bytes().last()
                && crate::is_same_text(other, key)
        };
        let at = self
            .keys
            .iter()
            .position(|other| is_key(self.texts[*other as usize]))?;
        Some(self.texts[self.values[at] as usize])
    }

    /// Whether `key` is present, with any value.
    pub fn has(self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// The values of a key that repeats.
    pub(crate) fn all(self, key: &'static str) -> impl Iterator<Item = &'static str> {
        let entries = self.iter().filter(move |(found, _)| *found == key);
        entries.map(|(_, value)| value)
    }

    /// Every key and value.
    pub fn iter(self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let Self {
            texts,
            keys,
            values,
        } = self;
        keys.iter()
            .zip(values)
            .map(|(key, value)| (texts[*key as usize], texts[*value as usize]))
    }
}

/// For unit tests, which run outside the sandbox. The strings are never freed.
impl<'a> FromIterator<(&'a str, &'a str)> for Labels {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(pairs: I) -> Self {
        let texts = leak(
            pairs
                .into_iter()
                .flat_map(|(key, value)| [key, value])
                .map(|text| &*text.to_owned().leak()),
        );
        let positions = |first| leak((first..texts.len() as u32).step_by(2));
        Self {
            texts,
            keys: positions(0),
            values: positions(1),
        }
    }
}

impl fmt::Debug for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

/// A list of strings.
#[derive(Clone, Copy)]
pub struct Texts(Table);

impl Texts {
    /// Every string.
    pub fn iter(self) -> impl Iterator<Item = &'static str> {
        self.0.items.iter().map(move |text| self.0.text(*text))
    }

    /// Whether `text` is among them. Letter case is ignored, as it is in Azure.
    pub fn contains(self, text: &str) -> bool {
        self.iter()
            .any(|candidate| candidate.eq_ignore_ascii_case(text))
    }

    /// Whether there are none.
    pub fn is_empty(self) -> bool {
        self.0.items.is_empty()
    }
}

impl fmt::Debug for Texts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
