//! Checks the names that a user types, by Kubernetes' rules, and words the error for one that names nothing.

use anyhow::anyhow;

/// Whether it has only lower-case letters, digits and inner hyphens. The length is for the caller to check.
pub fn is_dns_label(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    !text.is_empty() && text.chars().all(is_allowed) && text.trim_matches('-') == text
}

pub fn is_dns_subdomain(text: &str) -> bool {
    text.split('.').all(is_dns_label)
}

pub fn no_such(kind: &str, name: &str, suggestion: Option<&str>) -> anyhow::Error {
    match suggestion {
        Some(meant) => anyhow!("there is no {kind} {name}; did you mean {meant}?"),
        None => anyhow!("there is no {kind} {name}"),
    }
}
