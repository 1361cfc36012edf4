//! What policies said of Services and nodes, besides where they go.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Findings;
use crate::{
    model::{Decision, InternedStr, Placement, RuleProtocol, Subject, Topology},
    plan::services::observe::World,
};

const POLICY_WARNING: &str = "PolicyWarning";
/// A wrong rule can fail on thousands of nodes.
const MOST_NODES: usize = 20;

/// The prefixes of the Services that are closed.
pub(super) fn closed(topology: &Topology, decision: &Decision) -> FxHashSet<InternedStr> {
    let services = topology.services.iter();
    let closed = services.filter(|service| {
        let placement = decision.placements.get(&service.key);
        placement.is_some_and(Placement::is_closed)
    });
    closed.map(|service| service.prefix.clone()).collect()
}

/// By the prefix of each refused or paused Service, its rules for ports that its manifest no longer lists. These go,
/// because policies judge the manifest and Azure must not stay more open than that; but only if another port still works.
pub(super) fn dropped_rules(
    world: &World,
    decision: &Decision,
) -> FxHashMap<InternedStr, FxHashSet<InternedStr>> {
    let mut by_prefix = FxHashMap::default();
    for service in &world.topology.services {
        let placement = decision.placements.get(&service.key);
        if !service.is_paused && !matches!(placement, Some(Placement::Refused(_))) {
            continue;
        }
        let mut listed = FxHashMap::<u16, Vec<RuleProtocol>>::default();
        for port in &service.spec.ports {
            let protocols = listed.entry(port.port).or_default();
            protocols.push(port.protocol.into());
        }
        let (mut dropped, mut keeps_one) = (FxHashSet::default(), false);
        for flow in world.flows_of(&service.prefix) {
            let fits = |protocol: &RuleProtocol| flow.protocol.includes(*protocol);
            // A rule for HA ports has port 0.
            if flow.port == 0 || listed.get(&flow.port).into_iter().flatten().any(fits) {
                keeps_one = true;
            } else {
                dropped.insert(flow.name.clone());
            }
        }
        if keeps_one {
            by_prefix.insert(service.prefix.clone(), dropped);
        }
    }
    by_prefix
}

pub(super) fn warn(decision: &Decision, findings: &mut Findings) {
    let mut nodes = 0;
    for (subject, why) in &decision.warnings {
        let is_node = matches!(subject, Subject::Node(_));
        nodes += usize::from(is_node);
        if !is_node || nodes <= MOST_NODES {
            let message = format!("policy {}: {}", why.policy, why.reason);
            findings.warn(subject.clone(), POLICY_WARNING, message);
        }
    }
}
