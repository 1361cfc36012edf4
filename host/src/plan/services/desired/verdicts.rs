//! What policies said of Services and nodes, besides where they go.

use rustc_hash::FxHashSet;

use super::Findings;
use crate::model::{Decision, Placement, Subject, Text, Topology};

const POLICY_WARNING: &str = "PolicyWarning";
/// A wrong rule can fail on thousands of nodes.
const MOST_NODES: usize = 20;

/// The prefixes of the closed Services.
pub(super) fn closed(topology: &Topology, decision: &Decision) -> FxHashSet<Text> {
    let is_closed = |key| {
        decision
            .placements
            .get(key)
            .is_some_and(Placement::is_closed)
    };
    let closed = topology
        .services
        .iter()
        .filter(|service| is_closed(&service.key));
    closed.map(|service| service.prefix.clone()).collect()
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
