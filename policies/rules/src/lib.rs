//! House rules in CEL. The first rule that matches a node or a Service decides about it.

mod check;
mod condition;
mod fields;
mod members;
mod services;
mod values;

use poolkeeper_sdk::{Placing, Policy, Selection};
use schemars::JsonSchema;
use serde::Deserialize;

/// House rules in CEL. In each list, the first rule that matches decides.
#[derive(Deserialize, JsonSchema)]
struct Rules {
    /// Rules for each node in each pool. They see `node`, `pool`, `member`, `proposed` and `cluster`.
    #[serde(default)]
    members: Vec<members::Rule>,
    /// Rules for each Service. They see `service`, `nodes` and `cluster`.
    #[serde(default)]
    services: Vec<services::Rule>,
}

impl Policy for Rules {
    type Settings = Self;

    fn validate(settings: &Self) -> Result<(), String> {
        if settings.members.is_empty() && settings.services.is_empty() {
            return Err("there is no rule; give `members`, `services` or both".into());
        }
        members::compile(&settings.members)?;
        services::compile(&settings.services).map(drop)
    }

    fn place_reads_nodes(settings: &Self) -> bool {
        settings.services.iter().any(services::Rule::may_read_nodes)
    }

    fn place(settings: &Self, placing: &mut Placing) {
        let conditions = services::compile(&settings.services).expect(VALIDATED);
        services::apply(&settings.services, conditions, placing);
    }

    fn select(settings: &Self, selection: &mut Selection) {
        let conditions = members::compile(&settings.members).expect(VALIDATED);
        members::apply(&settings.members, conditions, selection);
    }
}

const VALIDATED: &str = "the SDK validates the settings before each hook";

poolkeeper_sdk::export_policy!(Rules);
