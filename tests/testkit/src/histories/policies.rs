//! The policies that a history can turn on.

use poolkeeper::policy::{Allowances, ChainEntry, Mode, Program};
use serde_json::json;

use super::history::Policies;

/// What runs after the default policy. Each entry may exclude a majority of the nodes.
pub fn chain_entries(policies: Policies) -> Vec<ChainEntry> {
    let (name, settings) = match policies {
        Policies::Default => return Vec::new(),
        Policies::OwnPools => ("selector", json!({})),
        Policies::FrontTier => (
            "selector",
            json!({"nodes": {"matchLabels": {"tier": "front"}}}),
        ),
        Policies::Drain => ("drain", json!({"unreadyFor": "20s"})),
        Policies::DrainByAdminState => (
            "drain",
            json!({"method": "admin-state", "unreadyFor": "20s"}),
        ),
        Policies::DrainAndWait => (
            "drain",
            json!({"method": "admin-state", "waitForConnections": "10s"}),
        ),
        Policies::Spread => ("spread", json!({"max": 1})),
        Policies::Unloadable => ("missing", json!({})),
    };
    let program = Program::built_in(name).map_err(|error| error.to_string());
    let allow = Allowances {
        exclude_majority: true,
        ..Allowances::default()
    };
    vec![ChainEntry {
        scope: Default::default(),
        order: None,
        replaces: None,
        name: name.into(),
        program,
        settings,
        mode: Mode::Enforce,
        allow,
    }]
}
