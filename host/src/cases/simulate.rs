//! Carries out a case's decisions with the controller's planner, and shows every state on the way to the invariant
//! checks.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{invariants::InvariantCheck, machines};
use crate::{
    model::{Controllers, Resource, Snapshot},
    plan::forecast::Forecast,
    policy::Chain,
};

/// More than the longest chain of reads in which each answer leads to the next.
const MAX_ATTEMPTS: usize = 10;

/// Adds what the planner needs and a case does not describe.
pub fn prepare(snapshot: &mut Snapshot) {
    let settings = &mut snapshot.settings;
    settings.controllers = Controllers::default();
    let group = settings.security_group.clone();
    let group = group.map(|id| (id, json!({"securityRules": []})));
    let subnet = settings
        .subnet(None)
        .map(|id| (id, json!({"addressPrefixes": ["10.0.0.0/8", "fd00::/8"]})));
    for (id, properties) in group.into_iter().chain(subnet) {
        let body = json!({"id": id, "name": id.name(), "properties": properties});
        if let Some(resource) = Resource::from_arm(body).filter(|_| !snapshot.azure.contains(&id)) {
            snapshot.azure.insert(resource);
        }
    }
}

/// Makes every write that the controller would. What the case does not describe does not exist.
pub fn settle(snapshot: &mut Snapshot, chain: &Chain, checks: &mut [InvariantCheck]) -> Result<()> {
    for _ in 0..MAX_ATTEMPTS {
        // A forecast that lacks a read is thrown away, and so is what the checks saw during it.
        let mut tentative = checks.to_vec();
        let mut last_state = None;
        let forecast = Forecast::of(snapshot, |topology| {
            let decision = chain.decide(topology);
            for check in &mut tentative {
                check.observe(topology, &decision);
            }
            last_state = Some(topology.snapshot.clone());
            decision
        });
        if forecast.unread.is_empty() {
            ensure!(
                forecast.settles,
                "the policies keep changing their minds, so Azure never settles"
            );
            *snapshot = last_state.context("the planner did not run")?;
            checks.clone_from_slice(&tentative);
            return Ok(());
        }
        machines::mark_answered(snapshot, forecast.unread);
    }
    anyhow::bail!("the planner keeps asking for more of Azure than the case describes")
}
