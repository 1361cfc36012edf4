//! What a Node says about its drain: a condition for scripts to wait on, and the pools in which the controller has set
//! its admin state. Azure does not record who set an admin state, so that list is the only proof of ownership.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;

use super::{Condition, InternedStr, Node, ResourceId, Settings};

/// A controller for a `loadBalancerClass` appends the class to this name and to that of the annotation.
pub const DRAINED_CONDITION: &str = "poolkeeper.io/LoadBalancerDrained";
const DOWN_ANNOTATION: &str = "poolkeeper.io/admin-state-down";

/// The reason of the condition. Only `Drained` makes it True.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum DrainState {
    NotDraining,
    /// Something keeps the drain from finishing; the message says what.
    DrainHeld,
    Draining,
    WaitingForConnections,
    Drained,
}

/// The names of the condition and of the annotation.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DrainKeys {
    pub condition: InternedStr,
    pub annotation: InternedStr,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DrainStatus {
    pub state: DrainState,
    pub message: InternedStr,
    /// When the drain, its wait or its end began.
    pub since: Timestamp,
    /// The pools in which the controller has set the node's admin state, each as `LOAD-BALANCER/POOL` in lower case.
    pub down_in: BTreeSet<String>,
}

/// Applies only if the Node still has the status that was seen, so a stale view cannot erase a record.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DrainUpdate {
    pub keys: DrainKeys,
    pub from: Option<DrainStatus>,
    pub to: DrainStatus,
}

impl DrainUpdate {
    pub fn applies_to(&self, node: &Node) -> bool {
        let present = DrainStatus::of(node, &self.keys);
        present == self.from || present.as_ref() == Some(&self.to)
    }
}

impl DrainState {
    const ALL: [Self; 5] = [
        Self::NotDraining,
        Self::DrainHeld,
        Self::Draining,
        Self::WaitingForConnections,
        Self::Drained,
    ];

    pub fn reason(self) -> &'static str {
        match self {
            Self::NotDraining => "NotDraining",
            Self::DrainHeld => "DrainHeld",
            Self::Draining => "Draining",
            Self::WaitingForConnections => "WaitingForConnections",
            Self::Drained => "Drained",
        }
    }

    /// Whether the condition is True, or a write that makes it True may be in flight.
    pub fn may_report_drained(self) -> bool {
        !matches!(self, Self::NotDraining | Self::DrainHeld)
    }
}

impl DrainKeys {
    pub fn new(settings: &Settings) -> Self {
        Self {
            condition: settings.with_class(DRAINED_CONDITION).into(),
            annotation: settings.with_class(DOWN_ANNOTATION).into(),
        }
    }
}

impl DrainStatus {
    /// `None` for a Node that was never drained.
    pub fn of(node: &Node, keys: &DrainKeys) -> Option<Self> {
        let mut conditions = node.status.conditions.iter();
        let condition = conditions.find(|condition| condition.kind == keys.condition)?;
        let is_its_state = |state: &DrainState| state.reason() == condition.reason.as_str();
        let pools = node.metadata.annotations.get(&keys.annotation);
        let pools = pools.unwrap_or_default().split_terminator(',');
        Some(Self {
            state: (DrainState::ALL.into_iter().find(is_its_state))
                .unwrap_or(DrainState::NotDraining),
            message: condition.message.clone(),
            since: condition.since.unwrap_or(Timestamp::MIN),
            down_in: pools.map(String::from).collect(),
        })
    }

    pub fn pool_name(pool: &ResourceId) -> String {
        pool.short_name().to_lowercase()
    }

    pub fn has_pool(&self, pool: &ResourceId) -> bool {
        self.down_in.contains(&Self::pool_name(pool))
    }

    pub fn write_to(&self, node: &mut Node, keys: &DrainKeys) {
        let is_drained = self.state == DrainState::Drained;
        let condition = Condition {
            kind: keys.condition.clone(),
            status: if is_drained { "True" } else { "False" }.into(),
            reason: self.state.reason().into(),
            message: self.message.clone(),
            since: Some(self.since),
        };
        let conditions = &mut node.status.conditions;
        match conditions
            .iter_mut()
            .find(|existing| existing.kind == keys.condition)
        {
            Some(existing) => *existing = condition,
            None => conditions.push(condition),
        }
        let mut annotations = BTreeMap::from(node.metadata.annotations.clone());
        annotations.remove(&keys.annotation);
        if !self.down_in.is_empty() {
            annotations.insert(
                keys.annotation.clone(),
                self.down_in.iter().join(",").into(),
            );
        }
        node.metadata.annotations = annotations.into();
    }
}

impl Node {
    /// Whether any controller has set its admin state in some pool.
    pub fn records_admin_state(&self) -> bool {
        let mut keys = self.metadata.annotations.keys().iter();
        keys.any(|key| key.starts_with(DOWN_ANNOTATION))
    }
}
