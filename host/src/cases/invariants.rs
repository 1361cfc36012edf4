//! Checks `neverMember` and `alwaysServed`, the expectations that must hold at every moment of a case. A name that
//! never matches anything is a failure, so a misspelt expectation cannot pass.

use std::collections::BTreeSet;

use super::format::{Expectations, service_key};
use crate::{
    model::{Decision, Service, Topology},
    plan::{Servers, endpoints, running_nodes},
};

/// What one `expect` block has met in the states seen so far.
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

    pub fn observe(&mut self, topology: &Topology, decision: &Decision) {
        for (pool, nodes) in &self.expect.never_member {
            let mut pools = decision.pools.iter();
            let decided = pools.find(|(id, _)| id.short_name().eq_ignore_ascii_case(pool));
            if decided.is_some() {
                self.seen.insert(pool);
            }
            for name in nodes {
                let Some(node) = topology.node_position(name) else {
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
        let mut failures = Vec::new();
        for name in names {
            if !self.seen.contains(name.as_str()) {
                failures.push(format!(
                    "`expect` names {name}, but there never was such a pool, node or Service"
                ));
            }
        }
        for name in always_served {
            if self.seen.contains(name.as_str()) && !self.served.contains(name.as_str()) {
                failures.push(format!("alwaysServed: {name} was never served"));
            }
        }
        failures.extend(self.failures);
        failures
    }
}

/// Whether one of the Service's rules leads to a running member, which for a Local Service has an endpoint.
fn is_served(topology: &Topology, decision: &Decision, service: &Service) -> bool {
    let (running, endpoints) = (running_nodes(topology), endpoints(topology, service));
    for used in topology.service_frontends(&service.prefix) {
        for name in used.rules.iter().flat_map(|rule| &rule.pools) {
            let listed = used.load_balancer.pool(name);
            let Some(decided) = listed.and_then(|pool| decision.pools.get(&pool.id)) else {
                continue;
            };
            let is_up_member = |node: usize| {
                decided.pool.members.contains(&(node as u32))
                    && !decided.pool.down.contains(&(node as u32))
            };
            if Servers::needed(&running, endpoints.as_deref())
                .all(|servers| servers.surely_include_any(is_up_member))
            {
                return true;
            }
        }
    }
    false
}
