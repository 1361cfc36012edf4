//! The one reader for files that users write. It takes them as editors save them, bounds their size and nesting, and
//! never repeats a value in an error, since any value may be a secret.

use std::{borrow::Cow, fs::File, io::Read, path::Path};

use anyhow::{Context, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde_saphyr::{DuplicateKeyPolicy, Error as YamlError, budget::BudgetBreach};

pub const MAX_DEPTH: usize = 64;
/// How many values YAML aliases may add to those that the text spells out.
const MAX_ALIASED_VALUES: usize = 200_000;
const MAX_ALIASED_BYTES: usize = 16 << 20;
/// JSON longer than this was written by a program, and goes to the much faster JSON parser.
const LARGE: usize = 1 << 20;

/// What is wrong with a text, and where.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(String);

/// Reads a text file of at most `limit` bytes. See `decode`.
pub fn read_file(path: impl AsRef<Path>, limit: usize) -> anyhow::Result<String> {
    let path = path.as_ref();
    decode(read_bytes(path, limit)?).with_context(|| format!("cannot read {}", path.display()))
}

/// Reads a file of at most `limit` bytes.
pub fn read_bytes(path: impl AsRef<Path>, limit: usize) -> anyhow::Result<Vec<u8>> {
    let (path, mut bytes) = (path.as_ref(), Vec::new());
    File::open(path)
        .and_then(|file| {
            file.take((limit as u64).saturating_add(1))
                .read_to_end(&mut bytes)
        })
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        bytes.len() <= limit,
        "{} is larger than the limit of {}",
        path.display(),
        size(limit)
    );
    Ok(bytes)
}

pub fn size(bytes: usize) -> String {
    match bytes.trailing_zeros() {
        20.. => format!("{} MiB", bytes >> 20),
        10.. => format!("{} KiB", bytes >> 10),
        _ => format!("{bytes} bytes"),
    }
}

/// Turns UTF-8 or UTF-16, with or without a byte-order mark, into text whose lines end in `\n`.
pub fn decode(bytes: Vec<u8>) -> anyhow::Result<String> {
    let text = match bytes[..] {
        [0xFF, 0xFE, ..] | [1..=0xFF, 0, ..] => utf16(&bytes, u16::from_le_bytes)?,
        [0xFE, 0xFF, ..] | [0, 1..=0xFF, ..] => utf16(&bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = valid.iter().filter(|byte| **byte == b'\n').count() + 1;
            anyhow!("line {line} is not UTF-8 text; save the file as UTF-8")
        })?,
    };
    ensure!(
        !text.contains('\0'),
        "it is not text; save the file as UTF-8"
    );
    Ok(if text.starts_with('\u{feff}') || text.contains('\r') {
        with_plain_lines(&text).into_owned()
    } else {
        text
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> anyhow::Result<String> {
    let (pairs, rest) = bytes.as_chunks();
    let text = char::decode_utf16(pairs.iter().copied().map(unit))
        .collect::<Result<String, _>>()
        .ok();
    text.filter(|_| rest.is_empty())
        .context("it is neither UTF-8 nor UTF-16 text; save the file as UTF-8")
}

fn with_plain_lines(text: &str) -> Cow<'_, str> {
    let text = text.trim_start_matches('\u{feff}');
    if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n").into()
    } else {
        text.into()
    }
}

/// Parses one YAML or JSON document. JSON may have comments and trailing commas.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, ParseError> {
    parse_with(text, DuplicateKeyPolicy::Error)
}

/// Like `parse`, but a repeated key takes its last value, as Go's parsers have it.
pub fn parse_allowing_repeats<T: DeserializeOwned>(text: &str) -> Result<T, ParseError> {
    parse_with(text, DuplicateKeyPolicy::LastWins)
}

fn parse_with<T: DeserializeOwned>(
    text: &str,
    repeats: DuplicateKeyPolicy,
) -> Result<T, ParseError> {
    let text = with_plain_lines(text);
    let is_json = ["{", "[", "//", "/*"]
        .iter()
        .any(|start| text.trim_start().starts_with(start));
    if is_json
        && text.len() > LARGE
        && let Ok(value) = serde_json::from_str(&text)
    {
        return Ok(value);
    }
    let text = if is_json {
        without_comments(&text).into()
    } else {
        text
    };
    // No text without aliases holds more values than twice its length.
    let values = 2 * text.len() + MAX_ALIASED_VALUES;
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_events: 2 * values,
            max_nodes: values,
            max_total_scalar_bytes: text.len() + MAX_ALIASED_BYTES,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIASED_VALUES },
        duplicate_keys: repeats,
        strict_booleans: true,
        with_snippet: false,
    };
    let mut track = serde_path_to_error::Track::new();
    serde_saphyr::with_deserializer_from_str_with_options(&text, options, |deserializer| {
        T::deserialize(serde_path_to_error::Deserializer::new(
            deserializer,
            &mut track,
        ))
    })
    .map_err(|error| describe(&error, &track.path().to_string(), &text))
}

/// Blanks `//` and `/* */` comments outside strings, keeping every line where it is.
fn without_comments(text: &str) -> String {
    let (mut kept, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(first) = rest.chars().next() {
        // After anything else a slash or a quote is part of a bare word, such as a URL.
        let between_words = kept
            .chars()
            .next_back()
            .is_none_or(|c| c.is_whitespace() || ",{}[]\"".contains(c));
        let (length, is_comment) = match first {
            '"' => (quoted_length(rest), false),
            '\'' if between_words => (rest[1..].find('\'').map_or(1, |end| end + 2), false),
            '/' | '#' if between_words && (first == '#' || rest.starts_with("//")) => {
                (rest.find('\n').unwrap_or(rest.len()), true)
            }
            '/' if between_words && rest.starts_with("/*") => {
                (rest[2..].find("*/").map_or(rest.len(), |end| end + 4), true)
            }
            _ => (first.len_utf8(), false),
        };
        let (part, after) = rest.split_at(length);
        if is_comment {
            kept.extend(part.chars().map(|c| if c == '\n' { c } else { ' ' }));
        } else {
            kept.push_str(part);
        }
        rest = after;
    }
    kept
}

fn quoted_length(text: &str) -> usize {
    let mut escaped = false;
    let closes = |byte: u8| {
        let closes = byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        closes
    };
    text.bytes()
        .skip(1)
        .position(closes)
        .map_or(text.len(), |end| end + 2)
}

fn describe(error: &YamlError, path: &str, text: &str) -> ParseError {
    let location = error.location().filter(|location| location.line() > 0);
    let mut message = location
        .map(|at| format!("line {}, column {}: ", at.line(), at.column()))
        .unwrap_or_default();
    // In broken syntax a value can be taken for a key.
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
        // YAML takes such a key and its value for one long word, so the error lies elsewhere.
        message += &format!(
            " (replace the non-breaking space in line {} with a plain one)",
            index + 1
        );
    }
    ParseError(message)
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
        | YamlError::QuotingRequired { .. } => {
            "this value begins with a character that YAML treats specially; put it in quotes".into()
        }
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

/// The likely reason for a syntax error, from the line that it names and the one before.
fn hint(text: &str, line: usize) -> Option<&'static str> {
    text.lines()
        .skip(line.saturating_sub(2))
        .take(2)
        .find_map(|line| match line {
            _ if line.trim_start().starts_with("//") => {
                Some("in YAML a comment begins with #, not //")
            }
            _ if line.starts_with("```") => Some("remove the Markdown fence lines"),
            _ if line.contains(['“', '”', '‘', '’']) => {
                Some("replace the curly quotes with plain ones")
            }
            _ if line.contains('\u{a0}') => Some("replace the non-breaking spaces with plain ones"),
            _ if line.contains('\\') => Some("inside double quotes, write a backslash as \\\\"),
            _ if line.trim_start().starts_with('"')
                && !line.trim_end().ends_with([',', '{', '[']) =>
            {
                Some("is a comma or a closing quote missing?")
            }
            _ => None,
        })
}
