//! Reads azure.json against the table of keys. Keys match in any letter case, and `null`, `""` and 0 mean "default".
//! Every value in an [`AzureJson`] has the shape that the table gives its key, so the accessors need no type errors.

use std::{collections::BTreeMap, fmt};

use anyhow::{Context, bail, ensure};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};

use super::keys::{KEYS, Keys, Shape};
use crate::{input, model::is_resource_name};

/// The longest unknown key that a message repeats, in bytes.
const MAX_SHOWN_KEY: usize = 80;

/// The known keys, spelt as the table spells them.
#[derive(Default)]
pub struct AzureJson {
    values: Value,
    pub ignored: Vec<&'static str>,
    pub unknown: Vec<UnknownKey>,
}

pub struct UnknownKey {
    key: String,
    /// The known key that `key` is probably a misspelling of.
    pub suggestion: Option<&'static str>,
}

impl fmt::Display for UnknownKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.suggestion {
            Some(meant) => write!(f, "unknown key {}; did you mean {meant}?", self.key),
            None => write!(f, "unknown key {} has no effect", self.key),
        }
    }
}

impl AzureJson {
    /// This document's values, and those of `defaults` for the keys that this document lacks.
    pub fn with_defaults(&self, mut defaults: Self) -> Self {
        for (key, value) in self.values.as_object().into_iter().flatten() {
            defaults.values[key] = value.clone();
        }
        defaults
    }

    pub fn root(&self) -> Section<'_> {
        Section(&self.values)
    }
}

impl<'de> Deserialize<'de> for AzureJson {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut document = Self::default();
        document.values = Reader {
            shape: Shape::Object(KEYS),
            document: &mut document,
        }
        .deserialize(deserializer)?;
        Ok(document)
    }
}

/// One object of an [`AzureJson`].
#[derive(Clone, Copy)]
pub struct Section<'a>(&'a Value);

impl<'a> Section<'a> {
    pub fn text(self, key: &str) -> Option<&'a str> {
        self.verbatim(key)
            .map(str::trim)
            .filter(|text| !text.is_empty())
    }

    /// Like `text`, but not trimmed, since a password may begin or end with a space.
    pub fn verbatim(self, key: &str) -> Option<&'a str> {
        self.0[key].as_str().filter(|text| !text.is_empty())
    }

    /// A string that becomes part of a resource id, and so must not be able to change a request's path.
    pub fn name(self, key: &str) -> anyhow::Result<Option<&'a str>> {
        let name = self.text(key);
        ensure!(
            name.is_none_or(is_resource_name),
            "{key} must be a plain name: letters, digits and - _ . ( )"
        );
        Ok(name)
    }

    pub fn required_name(self, key: &str) -> anyhow::Result<&'a str> {
        self.name(key)?.with_context(|| format!("{key} is missing"))
    }

    /// The value paired with the word that the key holds, in any letter case.
    pub fn choice<T: Copy>(self, key: &str, choices: &[(&str, T)]) -> anyhow::Result<Option<T>> {
        let Some(text) = self.text(key) else {
            return Ok(None);
        };
        for (word, value) in choices {
            if word.eq_ignore_ascii_case(text) {
                return Ok(Some(*value));
            }
        }
        let words: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
        bail!("{key} must be one of {}", words.join(", "))
    }

    pub fn boolean(self, key: &str) -> Option<bool> {
        self.0[key].as_bool()
    }

    pub fn is_on(self, key: &str) -> bool {
        self.boolean(key) == Some(true)
    }

    pub fn integer(self, key: &str) -> Option<u32> {
        self.0[key].as_u64()?.try_into().ok()
    }

    pub fn number(self, key: &str) -> Option<f64> {
        self.0[key].as_f64()
    }

    pub fn map(self, key: &str) -> BTreeMap<String, String> {
        let pairs = self.0[key].as_object().into_iter().flatten();
        pairs
            .map(|(key, value)| (key.clone(), value.as_str().unwrap_or_default().into()))
            .collect()
    }

    pub fn texts(self, key: &str) -> Vec<String> {
        self.sections(key)
            .map(|item| item.0.as_str().unwrap_or_default().into())
            .collect()
    }

    pub fn section(self, key: &str) -> Option<Self> {
        self.0.get(key).filter(|value| !value.is_null()).map(Self)
    }

    pub fn sections(self, key: &str) -> impl Iterator<Item = Self> {
        self.0[key].as_array().into_iter().flatten().map(Self)
    }
}

/// Reads one value of the given shape, and notes the ignored and unknown keys within it in `document`.
struct Reader<'a> {
    shape: Shape,
    document: &'a mut AzureJson,
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        if matches!(
            self.shape,
            Shape::Map | Shape::List(_) | Shape::Object(_) | Shape::Selector(_)
        ) {
            return deserializer.deserialize_any(self);
        }
        // Taking every single value as text keeps the digits of a secret such as 0123 or 1e5.
        let Some(text) = Option::<String>::deserialize(deserializer)? else {
            return Ok(Value::Null);
        };
        parse_scalar(self.shape, text)
            .map_err(|expected| D::Error::custom(format!("expected {expected}")))
    }
}

/// Converts the text of a single value to its shape. The error says what was expected.
fn parse_scalar(shape: Shape, text: String) -> Result<Value, &'static str> {
    let word = text.trim().to_lowercase();
    let number = word
        .parse::<f64>()
        .ok()
        .filter(|number| (0.0..=u32::MAX.into()).contains(number));
    match (shape, number) {
        (Shape::Text, _) => Ok(text.into()),
        _ if word.is_empty() => Ok(Value::Null),
        (Shape::Boolean, _) => match word.as_str() {
            "true" | "yes" | "on" => Ok(true.into()),
            "false" | "no" | "off" => Ok(false.into()),
            _ => Err("true or false"),
        },
        (_, Some(0.0)) => Ok(Value::Null),
        (Shape::Integer, Some(number)) if number.fract() == 0.0 => Ok((number as u32).into()),
        (Shape::Integer, _) => Err("a whole number from 0 to 4294967295"),
        (_, Some(number)) => Ok(number.into()),
        (_, None) => Err("a number from 0 to 4294967295"),
    }
}

/// The error for an unknown key, if a warning is not enough. In or beside a selector, ignoring the key would make the
/// selector match more. A key that begins with `//` is a comment that YAML has joined to the real key after it.
fn unknown_key_error(parent: Shape, key: &str, meant: Option<&str>) -> Option<String> {
    if key.starts_with("//") || key.starts_with("/*") {
        return Some("in YAML a comment begins with #, not //".into());
    }
    let is_selector = |(_, shape): &(&str, Shape)| matches!(shape, Shape::Selector(_));
    let keys = match parent {
        Shape::Selector(keys) => keys,
        Shape::Object(keys)
            if keys.iter().any(is_selector)
                && (meant.is_some() || key.to_lowercase().ends_with("selector")) =>
        {
            keys
        }
        _ => return None,
    };
    let key = &key[..key.floor_char_boundary(MAX_SHOWN_KEY)];
    let names: Vec<_> = keys.iter().map(|(name, _)| *name).collect();
    Some(match meant {
        Some(meant) => format!("unknown key {key:?}; did you mean {meant}?"),
        None if names.contains(&"matchLabels") => {
            format!("unknown key {key:?}; put labels under matchLabels")
        }
        None => format!("unknown key {key:?}; expected one of {}", names.join(", ")),
    })
}

impl Reader<'_> {
    fn object<'de, A: MapAccess<'de>>(self, keys: Keys, mut access: A) -> Result<Value, A::Error> {
        let (mut values, document) = (Map::new(), self.document);
        while let Some(key) = access.next_key::<String>()? {
            match keys
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(key.trim()))
            {
                Some((name, Shape::Ignored)) => {
                    access.next_value::<IgnoredAny>()?;
                    document.ignored.push(name);
                }
                Some(&(name, shape)) => {
                    let value = access.next_value_seed(Reader { shape, document })?;
                    if !value.is_null() || !values.contains_key(name) {
                        values.insert(name.into(), value);
                    }
                }
                None => {
                    let meant = input::closest(&key, keys.iter().map(|(name, _)| *name));
                    if let Some(error) = unknown_key_error(self.shape, &key, meant) {
                        return Err(A::Error::custom(error));
                    }
                    let has_value = access.next_value::<Option<IgnoredAny>>()?.is_some();
                    // Part of an unquoted secret can parse as a key without a value, and must not reach the log.
                    if has_value && key.len() <= MAX_SHOWN_KEY && !key.contains(char::is_control) {
                        document.unknown.push(UnknownKey {
                            key,
                            suggestion: meant,
                        });
                    }
                }
            }
        }
        Ok(values.into())
    }

    fn mismatch<E: Error>(&self) -> E {
        E::custom(format!("expected {}", self.expected()))
    }

    fn expected(&self) -> &'static str {
        if matches!(self.shape, Shape::List(_)) {
            "a list"
        } else {
            "keys with values"
        }
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.expected())
    }

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Value, E> {
        if text.is_empty() {
            Ok(Value::Null)
        } else {
            Err(self.mismatch())
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let Shape::List(&shape) = self.shape else {
            return Err(self.mismatch());
        };
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(Reader {
            shape,
            document: self.document,
        })? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        match self.shape {
            Shape::Object(keys) | Shape::Selector(keys) => self.object(keys, access),
            Shape::Map => {
                let mut values = Map::new();
                while let Some((key, value)) = access.next_entry::<String, Option<String>>()? {
                    values.insert(key, value.into());
                }
                Ok(values.into())
            }
            _ => Err(self.mismatch()),
        }
    }
}
