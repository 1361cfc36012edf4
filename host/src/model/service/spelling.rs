//! Finds the annotation that an unknown key was meant to be.

use super::{ANNOTATION_PREFIX, KEYS, PAUSED_ANNOTATION, PORT_KEYS};
use crate::model::Labels;

/// Once read by upstream and still common in manifests.
const RETIRED_KEYS: [&str; 1] = ["azure-shared-securityrule"];

/// The keys without which a Service is more open, each with the words that a misremembered form would contain.
const RESTRICTIONS: [(&str, &str); 5] = [
    ("azure-load-balancer-internal", "internal"),
    (
        "azure-deny-all-except-load-balancer-source-ranges",
        "deny-all",
    ),
    ("azure-allowed-ip-ranges", "allowed-ip"),
    ("azure-allowed-service-tags", "service-tag"),
    ("load-balancer-source-ranges", "source-range"),
];

/// A key within this many edits of a known one is a typo, whichever cloud it seems to be for.
const TYPO_EDITS: usize = 2;
/// Finding the nearest of all known keys is slow.
const MAX_SPELL_CHECKS: usize = 50;

#[derive(Default)]
pub struct Spelling {
    pub hints: Vec<String>,
    /// The first of the hints that is about a key which restricts access.
    pub restriction: Option<String>,
}

impl Spelling {
    pub fn check(annotations: &Labels) -> Self {
        let mut spelling = Self::default();
        let unknown = annotations.keys().iter().filter(|key| is_unknown(key));
        for (position, key) in unknown.enumerate() {
            if let Some(meant) = meant_restriction(key) {
                let hint = suggestion(key, ANNOTATION_PREFIX, meant);
                spelling.restriction.get_or_insert_with(|| hint.clone());
                spelling.hints.push(hint);
            } else if position < MAX_SPELL_CHECKS {
                spelling.hints.extend(misspelling(key));
            }
        }
        for key in annotations.keys() {
            if key.as_str() != PAUSED_ANNOTATION && is_within(TYPO_EDITS, key, PAUSED_ANNOTATION) {
                spelling.hints.push(suggestion(key, "", PAUSED_ANNOTATION));
            }
        }
        spelling
    }
}

fn suggestion(key: &str, prefix: &str, meant: &str) -> String {
    format!("annotation {key} is unknown and has no effect; did you mean {prefix}{meant}?")
}

fn is_within(edits: usize, one: &str, other: &str) -> bool {
    one.len().abs_diff(other.len()) <= edits && strsim::damerau_levenshtein(one, other) <= edits
}

fn without_domain(full_key: &str) -> &str {
    full_key.rsplit('/').next().unwrap_or_default()
}

/// The port and the setting of a `port_<N>_` key.
fn per_port(key: &str) -> Option<(&str, &str)> {
    key.strip_prefix("port_")?.split_once('_')
}

/// Whether the key looks meant for this controller but is none of its own.
fn is_unknown(full_key: &str) -> bool {
    let key = without_domain(full_key);
    if RETIRED_KEYS.contains(&key) {
        return false;
    }
    match (full_key.strip_prefix(ANNOTATION_PREFIX), per_port(key)) {
        (Some(_), Some((_, setting))) => !PORT_KEYS.contains(&setting),
        (Some(_), None) => !KEYS.contains(&key),
        (None, port) => port.is_some() || key.starts_with("azure"),
    }
}

/// Other clouds' keys share the prefix and the words, so only a key that says `azure` may differ by more than a typo.
fn meant_restriction(full_key: &str) -> Option<&'static str> {
    let key = without_domain(full_key).to_lowercase().replace('_', "-");
    let says_azure = key.starts_with("azure");
    let edits = TYPO_EDITS + usize::from(says_azure);
    let is_ours = says_azure && full_key.starts_with(ANNOTATION_PREFIX);
    // The subnet of an internal Service restricts nothing.
    let is_subnet = key.contains("subnet") || key.contains("internal-s");
    let found = RESTRICTIONS.iter().find(|(known, words)| {
        is_within(edits, &key, known) || (is_ours && !is_subnet && key.contains(words))
    });
    found.map(|(known, _)| *known)
}

/// A hint for an unknown key.
fn misspelling(full_key: &str) -> Option<String> {
    let key = without_domain(full_key);
    let per_port = per_port(key);
    let candidates: Vec<String> = match per_port {
        Some((port, _)) => PORT_KEYS
            .iter()
            .map(|known| format!("port_{port}_{known}"))
            .collect(),
        None => KEYS.map(String::from).into(),
    };
    let lower = key.to_lowercase();
    let (distance, nearest) = candidates
        .iter()
        .map(|known| (strsim::damerau_levenshtein(&lower, known), known))
        .min()?;
    let claims_to_be_ours = full_key.starts_with(ANNOTATION_PREFIX)
        && (lower.starts_with("azure") || per_port.is_some());
    if distance <= TYPO_EDITS || (claims_to_be_ours && distance <= key.len() / 2) {
        Some(suggestion(full_key, ANNOTATION_PREFIX, nearest))
    } else {
        claims_to_be_ours.then(|| format!("annotation {full_key} is unknown and has no effect"))
    }
}
