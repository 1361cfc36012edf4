//! Stops new connections to a node while it is cordoned, tainted, unready or has a condition. The default policy lets
//! it serve again.

use std::time::Duration;

use common::{Pools, Standing};
use poolkeeper_sdk::{Membership, Node, Policy, Pool, Selection, Taint, Timestamp};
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
    #[serde(default, deserialize_with = "common::given")]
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
            // The first would drain every healthy node, and the second would never end.
            if (kind.eq_ignore_ascii_case("Ready") && status.eq_ignore_ascii_case("True"))
                || kind.starts_with("poolkeeper.io/")
            {
                return Err(format!(
                    "conditions: `{text}` cannot be the cause of a drain; for unready nodes, set unreadyFor"
                ));
            }
        }
        let is_bad = |text: &&String| {
            let (key, _, effect) = parts(text);
            key.is_empty()
                || text.contains([' ', ','])
                || effect.is_some_and(|effect| !EFFECTS.contains(&effect))
        };
        settings.taints.iter().find(is_bad).map_or(Ok(()), |text| {
            Err(format!(
                "taints: `{text}` is not key[=value][:effect], where effect is {}",
                EFFECTS.join(" or ")
            ))
        })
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
                drained.push((node, Standing::of(node, cluster), reason));
            }
        }
        let next = nodes
            .iter()
            .filter_map(|node| settings.due(node))
            .filter(|due| *due > cluster.now)
            .min();
        if let Some(due) = next {
            selection.ask_again_after(Duration::from_secs(due.abs_diff(cluster.now)));
        }
        for pool in &mut selection.pools {
            if !settings
                .pools
                .as_ref()
                .is_none_or(|pools| pools.contains(pool))
            {
                continue;
            }
            for (node, standing, reason) in &drained {
                settings.drain(pool, node, *standing, reason);
            }
        }
    }
}

impl Drain {
    fn drain(&self, pool: &mut Pool, node: &Node, standing: Standing, reason: &str) {
        let is_member = pool.has_member(node);
        let is_wanted = match pool.proposed(node) {
            Membership::Keep => is_member,
            other => other == Membership::Join,
        };
        match self.method {
            // The default policy takes a node that is being deleted out of IP-based pools, which could cut its connections.
            Method::AdminState if is_wanted || (is_member && standing.is_departing()) => {
                pool.down(node, reason)
            }
            // A stopped instance cannot be updated.
            Method::Remove if is_wanted && !(pool.member_type == "nic" && standing.is_halted()) => {
                pool.leave(node, reason)
            }
            _ => {}
        }
    }

    fn reason(&self, node: &Node, now: Timestamp) -> Option<String> {
        let is_listed = |taint: &&Taint| {
            self.taints
                .iter()
                .map(|text| parts(text))
                .any(|(key, value, effect)| {
                    key == taint.key
                        && value.is_none_or(|v| v == taint.value)
                        && effect.is_none_or(|e| e == taint.effect)
                })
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
            self.due(node)
                .filter(|due| *due <= now)
                .map(|_| "it has been unready for longer than unreadyFor".into())
        }
    }

    /// When an unready node is to be drained.
    fn due(&self, node: &Node) -> Option<Timestamp> {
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

/// The key, value and effect of a taint as kubectl writes it.
fn parts(text: &str) -> (&str, Option<&str>, Option<&str>) {
    let (rest, effect) = text
        .split_once(':')
        .map_or((text, None), |(rest, effect)| (rest, Some(effect)));
    rest.split_once('=')
        .map_or((rest, None, effect), |(key, value)| {
            (key, Some(value), effect)
        })
}

poolkeeper_sdk::export_policy!(Drain);
