//! Takes a node out of its pools while it is cordoned, tainted or unready. The default policy lets it back in.

use std::time::Duration;

use common::{Pools, Standing};
use poolkeeper_sdk::{Node, Policy, Selection, Taint, Timestamp};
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
const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

/// Takes nodes out of pools before they go away.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Drain {
    /// A cordoned node leaves.
    #[serde(default = "yes")]
    cordoned: bool,
    /// A node with any of these taints leaves. Each is `key`, `key=value`, `key:effect` or `key=value:effect`.
    #[serde(default = "usual_taints")]
    taints: Vec<String>,
    /// A node that has not been Ready for this long leaves, such as `90s` or `5m`. By default it stays.
    #[schemars(with = "Option<String>")]
    unready_for: Option<Wait>,
    /// The pools that nodes leave. By default, all.
    #[serde(default, deserialize_with = "common::given")]
    pools: Option<Pools>,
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
        let reasons: Vec<_> = nodes
            .iter()
            .map(|node| settings.reason(node, cluster.now))
            .collect();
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
            for node in pool.proposed_members() {
                // A stopped instance cannot be updated.
                if let Some(reason) = &reasons[node.index()]
                    && !(pool.member_type == "nic" && Standing::of(node, cluster).is_halted())
                {
                    pool.leave(node, reason);
                }
            }
        }
    }
}

impl Drain {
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
        if let Some(taint) = node.taints.iter().find(is_listed) {
            Some(format!("it is tainted {}", taint.key))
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

    /// When an unready node is to leave.
    fn due(&self, node: &Node) -> Option<Timestamp> {
        let Wait(wait) = self.unready_for.as_ref().filter(|_| !node.is_ready())?;
        let since = node
            .condition("Ready")
            .and_then(|ready| ready.since)
            .or(node.created_at)?;
        Some(since.saturating_add_unsigned(wait.as_secs()))
    }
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
