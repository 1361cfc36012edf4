//! The condition that says whether Azure matches a Service. Other controllers' conditions are dropped on arrival, so
//! they cause no new plan.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};

use crate::model::InternedStr;

pub const PROGRAMMED: &str = "poolkeeper.io/Programmed";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceCondition {
    #[serde(rename = "type")]
    pub kind: InternedStr,
    pub status: InternedStr,
    pub reason: InternedStr,
    pub message: String,
    /// Written as null when there is none, so that a patch removes an older one.
    pub observed_generation: Option<i64>,
    pub last_transition_time: Option<Timestamp>,
}

/// Deserialises a Service's conditions, and keeps only [`PROGRAMMED`].
pub(super) fn only_programmed<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<ServiceCondition>, D::Error> {
    let mut conditions = Vec::<ServiceCondition>::deserialize(deserializer)?;
    conditions.retain(|condition| condition.kind.as_str() == PROGRAMMED);
    Ok(conditions)
}
