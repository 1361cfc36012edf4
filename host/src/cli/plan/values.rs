//! A write's old and new values, as lines to read.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use serde_json::Value;

use super::report::{Verb, Write};
use crate::{
    cli::page::some_of,
    model::{ArmJson, ResourceId},
    plan::forecast::Difference,
};

/// Of a longer list, only what comes and goes is shown.
const SHORT_LIST: usize = 4;
/// The path of the tags in which the controller records what it owns.
const OWN_TAGS: &str = "tags.poolkeeper-";

/// Leaves out the ownership tags, and what the write's reasons say already: whole resources and entries that come or go.
pub fn lines(write: &Write) -> Vec<String> {
    let mut lines = Vec::new();
    for difference in write.fields.iter().filter(|_| write.action == Verb::Update) {
        let Difference { path, old, new } = difference;
        let is_left_out = match write.id {
            Some(_) => path.ends_with(']') || path.starts_with(OWN_TAGS),
            None if path.starts_with("status.conditions") => !path.ends_with("].status"),
            None => is_empty(old) || is_empty(new),
        };
        if !is_left_out {
            lines.push(format!("{path}: {}", change(old, new)));
        }
    }
    lines
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || value.as_array().is_some_and(Vec::is_empty)
}

fn change(old: &Value, new: &Value) -> String {
    let (were, are) = (old.items().len(), new.items().len());
    if were.max(are) <= SHORT_LIST {
        return format!("{} -> {}", show(old), show(new));
    }
    let mut line = format!("{were} -> {are} entries");
    for (word, these, those) in [("adding", new, old), ("removing", old, new)] {
        let those: FxHashSet<String> = those.items().iter().map(show).collect();
        let mut others: Vec<String> = these.items().iter().map(show).collect();
        others.retain(|entry| !those.contains(entry));
        if !others.is_empty() {
            line += &format!("; {word} {}", some_of(&others));
        }
    }
    line
}

fn show(value: &Value) -> String {
    match value {
        _ if is_empty(value) => "(none)".into(),
        Value::String(text) => {
            (text.parse::<ResourceId>()).map_or_else(|_| text.clone(), |id| id.short_name())
        }
        Value::Array(items) => items.iter().map(show).join(", "),
        Value::Object(fields) => {
            let mut fields = fields
                .iter()
                .map(|(key, value)| format!("{key}: {}", show(value)));
            format!("{{{}}}", fields.join(", "))
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_long_list_shows_only_what_comes_and_goes() {
        assert_eq!(change(&json!([1, 2]), &json!([])), "1, 2 -> (none)");
        assert_eq!(
            change(&json!([1, 2, 3, 4, 5]), &json!([2, 3, 4, 5, 6, 7])),
            "5 -> 6 entries; adding 6, 7; removing 1"
        );
    }
}
