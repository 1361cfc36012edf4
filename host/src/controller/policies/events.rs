//! The events that a change of a policy's status deserves. No I/O.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::cluster::pool_policy::{LastGood, PoolPolicyStatus};

/// How many changed fields an event names, and how much of each value.
const FIELDS: usize = 10;
const LONGEST_VALUE: usize = 160;

pub(super) struct PolicyEvent {
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
}

impl PolicyEvent {
    pub fn normal(reason: &'static str, message: String) -> Self {
        Self {
            is_warning: false,
            reason,
            message,
        }
    }

    pub fn warning(reason: &'static str, message: String) -> Self {
        Self {
            is_warning: true,
            reason,
            message,
        }
    }
}

pub(super) fn of_status(
    old: &PoolPolicyStatus,
    new: &PoolPolicyStatus,
    manager: Option<&str>,
) -> Vec<PolicyEvent> {
    let mut events = Vec::new();
    if let (Some(old), Some(new)) = (&old.last_good, &new.last_good) {
        let change = of_versions(old, new, manager);
        events.extend(change.map(|message| PolicyEvent::normal("PolicyChanged", message)));
    }
    let is_same = old.digest == new.digest && old.observed_generation == new.observed_generation;
    let known = if is_same { &old.conditions[..] } else { &[] };
    for condition in &new.conditions {
        let (kind, reason) = (&condition.type_, &condition.reason);
        if (known.iter()).any(|old| old.type_ == *kind && old.reason == *reason) {
            continue;
        }
        let message = condition.message.clone();
        match (kind.as_str(), condition.status == "True") {
            ("Ready", true) => {
                let loaded = version(new).map(|version| format!("{reason} with {version}"));
                events.extend(loaded.map(|message| PolicyEvent::normal("PolicyLoaded", message)));
            }
            ("Ready", false) if reason != "Loading" => {
                events.push(PolicyEvent::warning("PolicyFailed", message))
            }
            ("Held", true) => events.push(PolicyEvent::warning("MembershipHeld", message)),
            _ => {}
        }
    }
    events
}

pub(super) fn of_removal(last: Option<&PoolPolicyStatus>) -> String {
    let Some((last, version)) = last.and_then(|last| Some((last, version(last)?))) else {
        return "Removed. It was not in use".into();
    };
    let is_monitored = last.last_good.as_ref().map(spec_of);
    let is_monitored = is_monitored.is_some_and(|spec| spec["mode"] == "monitor");
    match &last.changes {
        _ if is_monitored => format!("Removed {version}. It was only monitored"),
        Some(changes) => format!(
            "Removed {version}. This undoes its changes (joins: {}, leaves: {}, moves: {})",
            changes.joins, changes.leaves, changes.moves
        ),
        None => format!("Removed {version}"),
    }
}

fn version(status: &PoolPolicyStatus) -> Option<String> {
    let (component, digest) = status.component.as_ref().zip(status.digest.as_ref())?;
    let generation = status.active_generation?;
    Some(format!("{component} ({digest}), generation {generation}"))
}

fn spec_of(version: &LastGood) -> Value {
    version.spec.parse().unwrap_or_default()
}

fn of_versions(old: &LastGood, new: &LastGood, manager: Option<&str>) -> Option<String> {
    let mut changes = Vec::new();
    if old.digest != new.digest {
        let (was, is) = (&old.digest, &new.digest);
        changes.push(format!("the component was {was}, is {is}"));
    }
    let [was, is] = [old, new].map(|version| {
        let mut spec = spec_of(version);
        // The new component has been named above, so its pin is not named again.
        if let Some(fields) = spec.as_object_mut()
            && old.digest != new.digest
        {
            fields.remove("sha256");
        }
        spec
    });
    differences("spec", &was, &is, &mut changes);
    if changes.len() > FIELDS {
        let more = changes.drain(FIELDS..).len();
        changes.push(format!("and {more} more"));
    }
    let cause = match manager {
        _ if old.generation == new.generation => "Its source has new content".into(),
        Some(manager) => format!(
            "Generation {} (field manager {manager}) replaces {}",
            new.generation, old.generation
        ),
        None => format!("Generation {} replaces {}", new.generation, old.generation),
    };
    (!changes.is_empty()).then(|| format!("{cause}: {}", changes.join("; ")))
}

fn differences(path: &str, old: &Value, new: &Value, found: &mut Vec<String>) {
    match (old, new) {
        _ if old == new => {}
        (Value::Object(was), Value::Object(is)) => {
            for key in BTreeSet::from_iter(was.keys().chain(is.keys())) {
                differences(&format!("{path}.{key}"), &old[key], &new[key], found);
            }
        }
        (Value::Array(was), Value::Array(is)) => {
            for at in 0..was.len().max(is.len()) {
                differences(&format!("{path}[{at}]"), &old[at], &new[at], found);
            }
        }
        _ => found.push(format!("{path} was {}, is {}", shown(old), shown(new))),
    }
}

fn shown(value: &Value) -> String {
    match value.to_string() {
        _ if value.is_null() => "unset".into(),
        text if text.chars().count() > LONGEST_VALUE => format!("{text:.LONGEST_VALUE$}..."),
        text => text,
    }
}
