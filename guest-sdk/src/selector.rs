//! Kubernetes label selectors.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BinaryHeap},
    fmt,
    str::FromStr,
};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de};

use crate::{Labels, labels::Table, wire::types};

/// A Kubernetes label selector. In settings it is either an object with `matchLabels` and `matchExpressions`, or a
/// string as `kubectl --selector` takes it. `{}` matches everything. An empty string is refused there, since YAML
/// can make one of an unquoted `!key`.
///
/// ```
/// use poolkeeper_sdk::{LabelSelector, Labels};
///
/// let selector: LabelSelector = "tier in (edge, web), !spot".parse().unwrap();
/// assert!(selector.matches(Labels::from_iter([("tier", "edge")])));
/// assert!(!selector.matches(Labels::from_iter([("tier", "edge"), ("spot", "")])));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LabelSelector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Requirement {
    key: String,
    operator: Operator,
    /// In the order written, which is how they are printed.
    values: Vec<String>,
    /// Each value's hash and position, sorted. A list may name thousands of nodes, and comparing strings costs much fuel.
    sorted: Vec<(u64, usize)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl LabelSelector {
    /// Whether these labels meet every term.
    pub fn matches(&self, labels: Labels) -> bool {
        self.0.iter().all(|term| {
            let value = labels.get(&term.key);
            let is_listed = || value.is_some_and(|value| term.has_value(value));
            match term.operator {
                Operator::In => is_listed(),
                Operator::NotIn => !is_listed(),
                Operator::Exists => value.is_some(),
                Operator::DoesNotExist => value.is_none(),
            }
        })
    }

    /// How many terms it has. The fuel that [`matches`](Self::matches) takes grows with this.
    pub fn term_count(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn read(terms: &[types::Requirement], table: Table) -> Self {
        let terms = terms.iter().map(|term| {
            let values = table.texts(term.values).iter().map(String::from).collect();
            let (operator, values) = match table.text(term.operator) {
                "In" => (Operator::In, values),
                "NotIn" => (Operator::NotIn, values),
                "Exists" => (Operator::Exists, values),
                "DoesNotExist" => (Operator::DoesNotExist, values),
                // An operator that is newer than this SDK matches nothing.
                _ => (Operator::In, Vec::new()),
            };
            Requirement::new(table.text(term.key).into(), operator, values)
        });
        Self(terms.collect())
    }
}

/// FNV-1a.
fn hash(text: &str) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    text.bytes().fold(0xcbf2_9ce4_8422_2325, step)
}

impl Requirement {
    fn new(key: String, operator: Operator, values: Vec<String>) -> Self {
        // A heap sorts in much less code than `sort` does, and components are compiled at every start.
        let heap: BinaryHeap<_> = values.iter().map(|value| hash(value)).zip(0..).collect();
        let sorted = heap.into_sorted_vec();
        Self {
            key,
            operator,
            values,
            sorted,
        }
    }

    fn has_value(&self, value: &str) -> bool {
        let hash = hash(value);
        let first = self.sorted.partition_point(|(other, _)| *other < hash);
        let mut alike = self.sorted[first..]
            .iter()
            .take_while(|(other, _)| *other == hash);
        alike.any(|(_, at)| self.values[*at] == value)
    }

    fn parse(term: &str) -> Result<Self, String> {
        let is_key = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
        let (key, rest) = term.split_at(term.find(|c| !is_key(c)).unwrap_or(term.len()));
        let rest = rest.trim();
        let list = |word: &str| {
            rest.strip_prefix(word)?
                .trim()
                .strip_prefix('(')?
                .strip_suffix(')')
        };
        let (key, operator, values) = if let Some(key) = term.strip_prefix('!') {
            (key.trim(), Operator::DoesNotExist, None)
        } else if rest.is_empty() {
            (key, Operator::Exists, None)
        } else if let Some(values) = rest
            .strip_prefix("==")
            .or(rest.strip_prefix('='))
            .or(list("in"))
        {
            (key, Operator::In, Some(values))
        } else if let Some(values) = rest.strip_prefix("!=").or(list("notin")) {
            (key, Operator::NotIn, Some(values))
        } else {
            return Err(format!(
                "`{term}` is not one of key, !key, key=value, key!=value, key in (a,b), key notin (a,b)"
            ));
        };
        let values = values
            .into_iter()
            .flat_map(|values| values.split(','))
            .map(|value| value.trim().into());
        Self::new(key.into(), operator, values.collect()).checked()
    }

    fn checked(self) -> Result<Self, String> {
        let is_name = |text: &str| {
            text.bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        let Self {
            key,
            operator,
            values,
            ..
        } = &self;
        if !key
            .splitn(2, '/')
            .all(|part| !part.is_empty() && is_name(part))
        {
            return Err(format!("`{key}` is not a label key"));
        }
        if let Some(value) = values.iter().find(|value| !is_name(value)) {
            return Err(format!("`{value}` is not a label value"));
        }
        match (
            matches!(operator, Operator::In | Operator::NotIn),
            values.is_empty(),
        ) {
            (true, true) => Err(format!("`{key}` needs values with In and NotIn")),
            (false, false) => Err(format!(
                "`{key}` takes no values with Exists and DoesNotExist"
            )),
            _ => Ok(self),
        }
    }
}

impl FromStr for LabelSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_list = false;
        let terms = text.split(|c| {
            in_list = c == '(' || (in_list && c != ')');
            c == ',' && !in_list
        });
        terms
            .map(|term| Requirement::parse(term.trim()))
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

/// The form that `kubectl --selector` takes.
impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (
            position,
            Requirement {
                key,
                operator,
                values,
                ..
            },
        ) in self.0.iter().enumerate()
        {
            f.write_str(if position == 0 { "" } else { "," })?;
            match (operator, &values[..]) {
                (Operator::In, [value]) => write!(f, "{key}={value}"),
                (Operator::NotIn, [value]) => write!(f, "{key}!={value}"),
                (Operator::In, _) => write!(f, "{key} in ({})", values.join(",")),
                (Operator::NotIn, _) => write!(f, "{key} notin ({})", values.join(",")),
                (Operator::Exists, _) => write!(f, "{key}"),
                (Operator::DoesNotExist, _) => write!(f, "!{key}"),
            }?;
        }
        Ok(())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ObjectForm {
    match_labels: BTreeMap<String, LabelValue>,
    match_expressions: Vec<Expression>,
}

#[derive(Deserialize)]
struct Expression {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<LabelValue>,
}

/// A number or a boolean is refused, because its spelling is lost: `1.10` arrives as 1.1.
struct LabelValue(String);

impl<'de> Deserialize<'de> for LabelValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = LabelValue;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string; put it in quotes")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<LabelValue, E> {
                Ok(LabelValue(text.into()))
            }
        }
        deserializer.deserialize_str(Visitor)
    }
}

struct StringOrObject;

impl<'de> de::Visitor<'de> for StringOrObject {
    type Value = LabelSelector;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            "a label selector: a string such as \"tier=edge\", or matchLabels and matchExpressions",
        )
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<LabelSelector, E> {
        if text.trim().is_empty() {
            return Err(E::custom(
                "the selector is empty; put it in quotes if it begins with !, or write {} to match everything",
            ));
        }
        text.parse().map_err(E::custom)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<LabelSelector, A::Error> {
        let manifest = ObjectForm::deserialize(de::value::MapAccessDeserializer::new(map))?;
        let equal = |(key, LabelValue(value))| Requirement::new(key, Operator::In, vec![value]);
        let other = |term: Expression| {
            let values = term.values.into_iter().map(|value| value.0);
            Requirement::new(term.key, term.operator, values.collect())
        };
        let terms = manifest
            .match_labels
            .into_iter()
            .map(equal)
            .chain(manifest.match_expressions.into_iter().map(other));
        terms
            .map(Requirement::checked)
            .collect::<Result<_, _>>()
            .map(LabelSelector)
            .map_err(de::Error::custom)
    }
}

impl<'de> Deserialize<'de> for LabelSelector {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(StringOrObject)
    }
}

impl JsonSchema for LabelSelector {
    fn schema_name() -> Cow<'static, str> {
        "LabelSelector".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "A string as kubectl --selector takes it, or matchLabels and matchExpressions.",
            "type": ["string", "object"],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Settings;

    #[test]
    fn each_operator_matches_as_in_kubernetes() {
        let labels = Labels::from_iter([("example.com/tier", "edge"), ("empty", "")]);
        let matches = |text: &str| text.parse::<LabelSelector>().unwrap().matches(labels);
        for text in [
            "",
            "empty",
            "empty=",
            "example.com/tier in (z, edge, a, m)",
            "!gone",
            "gone!=a",
            "gone notin (a,b)",
            "example.com/tier == edge, empty",
        ] {
            assert!(matches(text), "{text}");
        }
        for text in [
            "gone",
            "gone=",
            "!empty",
            "example.com/tier!=edge",
            "example.com/tier in (a, b),empty",
        ] {
            assert!(!matches(text), "{text}");
        }
    }

    #[test]
    fn a_selector_prints_as_it_is_written() {
        let text = "a=b,c!=d,e in (f,g),h notin (i,j),k,!l";
        assert_eq!(text.parse::<LabelSelector>().unwrap().to_string(), text);
    }

    #[test]
    fn malformed_strings_are_refused() {
        for text in [
            "a=b,", "=b", "a b", "a in b", "a in (b", "!a=b", "a=b c", "a>1", "a/b/c", "a: b", "é",
        ] {
            assert!(text.parse::<LabelSelector>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_object_form_is_checked_too() {
        let both = r#"{"matchLabels": {"a": "b"}, "matchExpressions": [{"key": "c", "operator": "Exists"}]}"#;
        assert_eq!(LabelSelector::parse(both).unwrap().to_string(), "a=b,c");
        for (json, cause) in [
            (r#"{"tier": "edge"}"#, "unknown key `tier`"),
            (r#""""#, "the selector is empty"),
            (r#"{"matchLabels": {"gpu": true}}"#, "put it in quotes"),
            (
                r#"{"matchExpressions": [{"key": "a", "operator": "In", "values": [1.10]}]}"#,
                "put it in quotes",
            ),
            (
                r#"{"matchExpressions": [{"key": "a", "operator": "In"}]}"#,
                "needs values",
            ),
            (
                r#"{"matchExpressions": [{"key": "a", "operator": "in"}]}"#,
                "matchExpressions[0].operator",
            ),
        ] {
            let error = LabelSelector::parse(json).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
