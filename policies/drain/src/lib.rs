//! Stops new connections to a node while it is cordoned, tainted, unready or has a condition. Once that ends, this policy
//! says nothing about the node, so the earlier policies let it serve again.

use std::time::Duration;

use common::{Eligibility, Pools, applies_to, is_proposed_member};
use poolkeeper_sdk::{Node, Policy, Pool, Selection, Taint, Timestamp};
use schemars::JsonSchema;
use serde::Deserialize;

const USUAL_TAINTS: [&str; 5] = [
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
    // Announces a spot eviction.
    "cloudprovider.azure.microsoft.com/draining",
    "node.kubernetes.io/out-of-service",
];
const STATUSES: [&str; 3] = ["True", "False", "Unknown"];
const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

/// Stops new connections to nodes before they go away.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Drain {
    #[serde(default)]
    method: Method,
    /// How long open connections get before the Node's condition says that it is drained, such as `30s`.
    #[schemars(with = "Option<String>")]
    wait_for_connections: Option<Wait>,
    /// A node with any of these conditions is drained. Each is `Type`, which means True, or `Type=Status`.
    #[serde(default)]
    conditions: Vec<String>,
    /// A cordoned node is drained.
    #[serde(default = "yes")]
    cordoned: bool,
    /// A node with any of these taints is drained. Each is `key`, `key=value`, `key:effect` or `key=value:effect`.
    #[serde(default = "usual_taints")]
    taints: Vec<String>,
    /// A node that has not been Ready for this long is drained, such as `90s` or `5m`. By default it stays.
    #[schemars(with = "Option<String>")]
    unready_for: Option<Wait>,
    /// The pools that nodes are drained from. By default, all.
    #[serde(default, deserialize_with = "common::not_null")]
    pools: Option<Pools>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Method {
    /// The node leaves its pools.
    #[default]
    Remove,
    /// The node stays a member with admin state Down, so it keeps its established connections and its egress.
    AdminState,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Wait(Duration);

impl TryFrom<String> for Wait {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text
            .split(|c: char| !c.is_alphabetic())
            .any(|unit| unit == "M")
        {
            return Err(format!("`{text}` would mean months; write m for minutes"));
        }
        humantime::parse_duration(&text)
            .map(Self)
            .map_err(|_| format!("`{text}` is not a time such as 90s or 5m"))
    }
}

fn yes() -> bool {
    true
}

fn usual_taints() -> Vec<String> {
    USUAL_TAINTS.map(String::from).into()
}

impl Policy for Drain {
    type Settings = Self;

    fn validate(settings: &Self) -> Result<(), String> {
        for text in &settings.conditions {
            let (kind, status) = condition_parts(text);
            let is_status = |known: &&str| known.eq_ignore_ascii_case(status);
            if kind.is_empty() || kind.contains([' ', ',', ':']) || !STATUSES.iter().any(is_status)
            {
                return Err(format!(
                    "conditions: `{text}` is not Type[=Status], where Status is {}",
                    STATUSES.join(" or ")
                ));
            }
            // `Ready` would drain every healthy node, and a drain caused by the drain's own condition would never end.
            if (kind.eq_ignore_ascii_case("Ready") && status.eq_ignore_ascii_case("True"))
                || kind.starts_with("poolkeeper.io/")
            {
                return Err(format!(
                    "conditions: `{text}` cannot be the cause of a drain; for unready nodes, set unreadyFor"
                ));
            }
        }
        for text in &settings.taints {
            let pattern = TaintPattern::parse(text);
            if pattern.key.is_empty()
                || text.contains([' ', ','])
                || pattern
                    .effect
                    .is_some_and(|effect| !EFFECTS.contains(&effect))
            {
                return Err(format!(
                    "taints: `{text}` is not key[=value][:effect], where effect is {}",
                    EFFECTS.join(" or ")
                ));
            }
        }
        Ok(())
    }

    fn select(settings: &Self, selection: &mut Selection) {
        let (cluster, nodes) = (selection.cluster, selection.nodes);
        let wait = settings
            .wait_for_connections
            .as_ref()
            .map_or(Duration::ZERO, |Wait(wait)| *wait);
        let mut drained = Vec::new();
        for node in nodes {
            if let Some(reason) = settings.reason(node, cluster.now) {
                selection.drain(node, wait, &reason);
                drained.push((node, Eligibility::of(node, cluster), reason));
            }
        }
        let next = nodes
            .iter()
            .filter_map(|node| settings.unready_deadline(node))
            .filter(|due| *due > cluster.now)
            .min();
        if let Some(due) = next {
            selection.ask_again_after(Duration::from_secs(due.abs_diff(cluster.now)));
        }
        for pool in &mut selection.pools {
            if !applies_to(&settings.pools, pool) {
                continue;
            }
            for (node, eligibility, reason) in &drained {
                settings.drain(pool, node, *eligibility, reason);
            }
        }
    }
}

impl Drain {
    fn drain(&self, pool: &mut Pool, node: &Node, eligibility: Eligibility, reason: &str) {
        let is_member = pool.has_member(node);
        let is_wanted = is_proposed_member(pool.proposed(node), is_member);
        match self.method {
            // The default policy takes a node that is being deleted out of IP-based pools, which could cut its connections.
            Method::AdminState if is_wanted || (is_member && eligibility.is_being_deleted()) => {
                pool.down(node, reason)
            }
            // A stopped instance cannot be updated.
            Method::Remove
                if is_wanted
                    && !(pool.member_type == "nic" && eligibility.is_instance_stopped()) =>
            {
                pool.leave(node, reason)
            }
            _ => {}
        }
    }

    fn reason(&self, node: &Node, now: Timestamp) -> Option<String> {
        let is_listed = |taint: &&Taint| {
            self.taints
                .iter()
                .any(|text| TaintPattern::parse(text).matches(taint))
        };
        let holds = |text: &&String| {
            let (kind, status) = condition_parts(text);
            let found = node.condition(kind);
            found.is_some_and(|found| found.status.eq_ignore_ascii_case(status))
        };
        if let Some(taint) = node.taints.iter().find(is_listed) {
            Some(format!("it is tainted {}", taint.key))
        } else if let Some(condition) = self.conditions.iter().find(holds) {
            Some(format!("it has the condition {condition}"))
        } else if node.deleting {
            Some("it is being deleted".into())
        } else if self.cordoned && node.cordoned {
            Some("it is cordoned".into())
        } else {
            self.unready_deadline(node)
                .filter(|due| *due <= now)
                .map(|_| "it has been unready for longer than unreadyFor".into())
        }
    }

    /// When an unready node is to be drained.
    fn unready_deadline(&self, node: &Node) -> Option<Timestamp> {
        let Wait(wait) = self.unready_for.as_ref().filter(|_| !node.is_ready())?;
        let since = node
            .condition("Ready")
            .and_then(|ready| ready.since)
            .or(node.created_at)?;
        Some(since.saturating_add_unsigned(wait.as_secs()))
    }
}

fn condition_parts(text: &str) -> (&str, &str) {
    text.split_once('=').unwrap_or((text, "True"))
}

/// `key[=value][:effect]`. A part that is left out matches anything.
struct TaintPattern<'a> {
    key: &'a str,
    value: Option<&'a str>,
    effect: Option<&'a str>,
}

impl<'a> TaintPattern<'a> {
    fn parse(text: &'a str) -> Self {
        let (rest, effect) = split_optional(text, ':');
        let (key, value) = split_optional(rest, '=');
        Self { key, value, effect }
    }

    fn matches(&self, taint: &Taint) -> bool {
        self.key == taint.key
            && self.value.is_none_or(|value| value == taint.value)
            && self.effect.is_none_or(|effect| effect == taint.effect)
    }
}

fn split_optional(text: &str, separator: char) -> (&str, Option<&str>) {
    match text.split_once(separator) {
        Some((before, after)) => (before, Some(after)),
        None => (text, None),
    }
}

poolkeeper_sdk::export_policy!(Drain);
