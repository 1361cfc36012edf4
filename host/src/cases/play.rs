//! Carries out a case's decisions with the controller's planner, and checks `neverMember` and `alwaysServed` in every
//! state on the way.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{
    format::{Expectations, service_key},
    machines,
};
use crate::{
    model::{Controllers, Decision, Resource, Service, Snapshot, Topology},
    plan::{Servers, endpoints, forecast::Forecast, running_nodes},
    policy::Chain,
};

/// More than the longest chain of reads in which each answer leads to the next.
const MAX_ATTEMPTS: usize = 10;

/// Checks the expectations that must hold at every moment: `neverMember` and `alwaysServed`.
#[derive(Clone)]
pub struct InvariantCheck<'a> {
    expect: &'a Expectations,
    /// The names in the expectations that matched a pool, node or Service at some moment. Any other is misspelt.
    seen: BTreeSet<&'a str>,
    /// The Services that have been served at some moment.
    served: BTreeSet<&'a str>,
    failures: BTreeSet<String>,
}

impl<'a> InvariantCheck<'a> {
    pub fn new(expect: &'a Expectations) -> Self {
        Self {
            expect,
            seen: BTreeSet::new(),
            served: BTreeSet::new(),
            failures: BTreeSet::new(),
        }
    }

    pub fn is_needed(&self) -> bool {
        !self.expect.never_member.is_empty() || !self.expect.always_served.is_empty()
    }

    fn observe(&mut self, topology: &Topology, decision: &Decision) {
        for (pool, nodes) in &self.expect.never_member {
            let mut pools = decision.pools.iter();
            let decided = pools.find(|(id, _)| id.short_name().eq_ignore_ascii_case(pool));
            self.seen.extend(decided.map(|_| &**pool));
            for name in nodes {
                let Some(node) = topology.host_position(name) else {
                    continue;
                };
                self.seen.insert(name);
                if decided.is_some_and(|(_, decided)| decided.pool.members.contains(&node)) {
                    self.failures
                        .insert(format!("neverMember: {name} was a member of {pool}"));
                }
            }
        }
        for name in &self.expect.always_served {
            let services = &topology.snapshot.cluster.services;
            let Some(service) = services
                .get(&service_key(name))
                .filter(|found| found.wants_load_balancer())
            else {
                continue;
            };
            self.seen.insert(name);
            if is_served(topology, decision, service) {
                self.served.insert(name);
            } else if self.served.contains(&**name) {
                self.failures.insert(format!(
                    "alwaysServed: for a time no member could serve {name}"
                ));
            }
        }
    }

    pub fn failures(self) -> Vec<String> {
        let Expectations {
            never_member,
            always_served,
            ..
        } = self.expect;
        let names = never_member
            .keys()
            .chain(never_member.values().flatten())
            .chain(always_served);
        let unknown = names.filter(|name| !self.seen.contains(name.as_str()));
        let unknown = unknown.map(|name| {
            format!("`expect` names {name}, but there never was such a pool, node or Service")
        });
        let unserved = always_served.iter().filter(|name| {
            self.seen.contains(name.as_str()) && !self.served.contains(name.as_str())
        });
        let unserved = unserved.map(|name| format!("alwaysServed: {name} was never served"));
        unknown.chain(unserved).chain(self.failures).collect()
    }
}

/// Whether one of the Service's rules leads to a running member, which for a Local Service has an endpoint.
fn is_served(topology: &Topology, decision: &Decision, service: &Service) -> bool {
    let (running, endpoints) = (running_nodes(topology), endpoints(topology, service));
    topology.attachments(&service.prefix).iter().any(|at| {
        let names = at.rules.iter().flat_map(|rule| &rule.pools);
        let pools = names.filter_map(|name| decision.pools.get(&at.load_balancer.pool(name)?.id));
        pools.into_iter().any(|decided| {
            let is_member = |node: usize| {
                decided.pool.members.contains(&(node as u32))
                    && !decided.pool.down.contains(&(node as u32))
            };
            Servers::needed(&running, endpoints.as_deref())
                .all(|servers| servers.surely_include_any(is_member))
        })
    })
}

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
