//! The YAML parser's errors in plain words, with the likely fix and without the value.

use serde_saphyr::{Error as YamlError, budget::BudgetBreach};

use super::{
    size,
    yaml::{MAX_ALIASED_BYTES, MAX_ALIASED_VALUES, MAX_DEPTH},
};

pub const NEEDS_QUOTES: &str =
    "this value begins with a character that YAML treats specially; put it in quotes";

/// `text` is one document, which begins in line `first_line` of its file.
pub fn describe(error: &YamlError, path: &str, text: &str, first_line: usize) -> String {
    let location = error.location().filter(|location| location.line() > 0);
    let mut message = String::new();
    if let Some(at) = location {
        let line = at.line() as usize - 1 + first_line;
        message += &format!("line {line}, column {}: ", at.column());
    }
    // After a syntax error the path is not shown: the parser may have taken a value, even a secret, for a key.
    let is_syntax = matches!(
        error,
        YamlError::ExternalMessage { .. } | YamlError::Budget { .. }
    );
    let path = path.trim_end_matches(['.', '?']);
    if !is_syntax && !path.is_empty() && path.len() <= 200 {
        message += &format!("{path}: ");
    }
    message += &cause(error);
    if let Some(hint) = location
        .filter(|_| is_syntax)
        .and_then(|at| hint(text, at.line() as usize))
    {
        message += &format!(" ({hint})");
    } else if let Some(index) = text.lines().position(|line| line.contains(":\u{a0}")) {
        // A colon before a non-breaking space ends no key, so the parser reports an error in some other line.
        message += &format!(
            " (replace the non-breaking space in line {} with a plain one)",
            index + first_line
        );
    }
    message
}

fn cause(error: &YamlError) -> String {
    match error {
        YamlError::AliasError { error, .. } => cause(error),
        YamlError::SerdeInvalidType { expected, .. }
        | YamlError::SerdeInvalidValue { expected, .. } => {
            format!("expected {expected}")
        }
        YamlError::Unexpected { expected, .. } => {
            let plain = [
                ("mapping", "keys with values"),
                ("sequence", "a list"),
                ("scalar", "a single value"),
            ];
            let plain = plain.iter().find(|(term, _)| expected.contains(term));
            format!("expected {}", plain.map_or(*expected, |(_, words)| words))
        }
        YamlError::SerdeUnknownField {
            field, expected, ..
        } => unknown("key", field, expected),
        YamlError::SerdeUnknownVariant {
            variant, expected, ..
        } => unknown("value", variant, expected),
        YamlError::InvalidBooleanStrict { .. } => "expected true or false".into(),
        YamlError::NullIntoString { .. } => "a value is missing".into(),
        YamlError::NonFiniteFloat { .. } => {
            "this number is out of range; put it in quotes if it is text".into()
        }
        YamlError::UnsupportedTag { .. }
        | YamlError::UnknownAnchor { .. }
        | YamlError::QuotingRequired { .. } => NEEDS_QUOTES.into(),
        YamlError::DuplicateMappingKey { key, .. } => {
            format!("key {} appears twice", key.as_deref().unwrap_or(""))
        }
        YamlError::MultipleDocuments { .. } => {
            "expected one document, but another begins here".into()
        }
        YamlError::Eof { .. } => "the text is empty or ends too early".into(),
        YamlError::Budget {
            breach: BudgetBreach::Depth { .. },
            ..
        } => {
            format!("nested deeper than the limit of {MAX_DEPTH} levels")
        }
        YamlError::Budget { .. }
        | YamlError::AliasReplayLimitExceeded { .. }
        | YamlError::AliasReplayStackDepthExceeded { .. } => {
            format!(
                "aliases expand past the limit of {MAX_ALIASED_VALUES} values or {}",
                size(MAX_ALIASED_BYTES)
            )
        }
        other => {
            let message = other.to_string();
            message
                .rsplit_once(" at line ")
                .map_or(&*message, |(cause, _)| cause)
                .into()
        }
    }
}

fn unknown(noun: &str, found: &str, expected: &[&str]) -> String {
    match closest(found, expected.iter().copied()) {
        Some(meant) => format!("unknown {noun} `{found}`; did you mean `{meant}`?"),
        None => format!("unknown {noun}; expected one of {}", expected.join(", ")),
    }
}

/// The known word that `found` is probably a misspelling of.
pub fn closest<'a>(found: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let found = found.get(..found.len().min(100))?.to_lowercase();
    let distances = known.into_iter().map(|word| {
        (
            strsim::damerau_levenshtein(&found, &word.to_lowercase()),
            word,
        )
    });
    distances
        .min()
        .filter(|(distance, word)| *distance <= (word.len() / 4).clamp(1, 3))
        .map(|(_, word)| word)
}

/// The likely reason for a syntax error, from the line that the error names and the one before.
fn hint(text: &str, line: usize) -> Option<&'static str> {
    text.lines()
        .skip(line.saturating_sub(2))
        .take(2)
        .find_map(hint_for_line)
}

fn hint_for_line(line: &str) -> Option<&'static str> {
    if line.trim_start().starts_with("//") {
        Some("in YAML a comment begins with #, not //")
    } else if line.starts_with("```") {
        Some("remove the Markdown fence lines")
    } else if line.contains(['“', '”', '‘', '’']) {
        Some("replace the curly quotes with plain ones")
    } else if line.contains('\u{a0}') {
        Some("replace the non-breaking spaces with plain ones")
    } else if line.contains(": !") {
        Some("put a value that begins with ! in quotes")
    } else if line.contains('\\') {
        Some("inside double quotes, write a backslash as \\\\")
    } else if line.trim_start().starts_with('"') && !line.trim_end().ends_with([',', '{', '[']) {
        Some("is a comma or a closing quote missing?")
    } else {
        None
    }
}
