//! Parses YAML, and JSON as the subset of YAML that it is. One parser reads both, so the limits and the rule on repeated
//! keys hold for every format and size.

use std::{borrow::Cow, ops::Range};

use jsonc_parser::{Scanner, ScannerOptions, tokens::Token};
use serde::de::DeserializeOwned;
use serde_saphyr::{
    DuplicateKeyPolicy,
    granit_parser::{Event, Parser, Span},
};

use super::messages::{NEEDS_QUOTES, describe};

pub const MAX_DEPTH: usize = 64;
/// How many values YAML aliases may add to those that the text spells out.
pub const MAX_ALIASED_VALUES: usize = 200_000;
pub const MAX_ALIASED_BYTES: usize = 16 << 20;

/// What is wrong with a text, and where.
#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error("it is empty")]
    Empty,
    #[error("{0}")]
    Invalid(String),
}

/// Parses the one document of a text. JSON may have comments and trailing commas.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, ParseError> {
    parse_only_document(text, DuplicateKeyPolicy::Error)
}

/// Like `parse`, but a repeated key takes its last value, as Go's parsers have it.
pub fn parse_allowing_repeats<T: DeserializeOwned>(text: &str) -> Result<T, ParseError> {
    parse_only_document(text, DuplicateKeyPolicy::LastWins)
}

/// Parses each document in turn, and gives it to `take` with the number of its first line.
pub fn for_each_document<T: DeserializeOwned, E: From<ParseError>>(
    text: &str,
    mut take: impl FnMut(T, usize) -> Result<(), E>,
) -> Result<(), E> {
    let text = normalised(text);
    documents(&text)?.iter().try_for_each(|document| {
        take(
            document.parse(DuplicateKeyPolicy::Error)?,
            document.first_line,
        )
    })
}

fn parse_only_document<T: DeserializeOwned>(
    text: &str,
    repeats: DuplicateKeyPolicy,
) -> Result<T, ParseError> {
    match &documents(&normalised(text))?[..] {
        [] => Err(ParseError::Empty),
        [only] => only.parse(repeats),
        [_, second, ..] => Err(ParseError::Invalid(format!(
            "line {}: expected one document, but another begins here",
            second.first_line
        ))),
    }
}

/// The text with `\n` for line ends, and spaces for the comments of JSON, which YAML would take for parts of keys.
fn normalised(text: &str) -> Cow<'_, str> {
    let mut text = Cow::from(text.trim_start_matches('\u{feff}'));
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n").into();
    }
    for comment in json_comments(&text) {
        let blank = |byte| if byte == b'\n' { '\n' } else { ' ' };
        let blanks: String = text[comment.clone()].bytes().map(blank).collect();
        text.to_mut().replace_range(comment, &blanks);
    }
    text
}

/// The byte ranges of the `//` and `/* */` comments. The search ends at the first token that JSON cannot have, so it
/// finds none in block YAML.
fn json_comments(text: &str) -> Vec<Range<usize>> {
    let mut scanner = Scanner::new(text, &ScannerOptions::default());
    let (mut comments, mut is_json) = (Vec::new(), false);
    while let Ok(Some(token)) = scanner.scan() {
        let place = scanner.token_start()..scanner.token_end();
        let is_in_word =
            text[..place.start].ends_with(|c: char| !c.is_whitespace() && !",{}[]\"".contains(c));
        match token {
            // In `{url: https://example.com}` the slashes belong to the value.
            Token::CommentLine(_) | Token::CommentBlock(_) if is_in_word => {}
            Token::CommentLine(_) | Token::CommentBlock(_) => comments.push(place),
            Token::OpenBrace | Token::OpenBracket => is_json = true,
            _ if is_json => {}
            _ => break,
        }
    }
    comments
}

struct YamlDocument<'a> {
    text: &'a str,
    first_line: usize,
}

/// Splits the text into its documents, and leaves out the empty ones. Syntax errors are left to `YamlDocument::parse`.
fn documents(text: &str) -> Result<Vec<YamlDocument<'_>>, ParseError> {
    let (mut documents, mut start, mut first_line) = (Vec::new(), 0, 1);
    let (mut has_content, mut has_ended) = (false, false);
    for step in Parser::new_from_str(text) {
        let Ok((event, span)) = step else {
            // The rest of the text becomes one document, whose parse reports the error. The rest begins with the
            // current document, so if that one is listed already, the rest replaces it.
            if has_content && has_ended {
                documents.pop();
            }
            let text = &text[start..];
            documents.push(YamlDocument { text, first_line });
            break;
        };
        refuse_unquoted(&event, span)?;
        let place = span.byte_range().unwrap_or_default();
        match event {
            Event::DocumentStart(is_explicit, _) if is_explicit || has_ended => {
                start = text[..place.start].rfind('\n').map_or(0, |end| end + 1);
                first_line = span.start.line();
                (has_content, has_ended) = (false, false);
            }
            Event::DocumentEnd => {
                has_ended = true;
                if has_content {
                    let text = &text[start..place.end];
                    documents.push(YamlDocument { text, first_line });
                }
            }
            _ => has_content |= event.is_node() && !is_implicit_null(&event, span),
        }
    }
    Ok(documents)
}

/// Whether the parser made up this null for a value that the text does not have.
fn is_implicit_null(event: &Event, span: Span) -> bool {
    matches!(event, Event::Scalar(value, ..) if value == "~" && span.is_empty())
}

/// YAML takes `!spot` for a tag and `&spot` for an anchor, each on an empty value, and `! spot` for `spot`.
fn refuse_unquoted(event: &Event, span: Span) -> Result<(), ParseError> {
    let is_tagged = event.tag().is_some_and(|tag| tag.core_suffix().is_none());
    if is_tagged || (event.anchor_id().is_some() && is_implicit_null(event, span)) {
        let line = span.tag_start().unwrap_or(span.start).line();
        return Err(ParseError::Invalid(format!("line {line}: {NEEDS_QUOTES}")));
    }
    Ok(())
}

impl YamlDocument<'_> {
    fn parse<T: DeserializeOwned>(&self, repeats: DuplicateKeyPolicy) -> Result<T, ParseError> {
        let text = self.text;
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
        serde_saphyr::with_deserializer_from_str_with_options(text, options, |deserializer| {
            T::deserialize(serde_path_to_error::Deserializer::new(
                deserializer,
                &mut track,
            ))
        })
        .map_err(|error| {
            let path = track.path().to_string();
            ParseError::Invalid(describe(&error, &path, text, self.first_line))
        })
    }
}
