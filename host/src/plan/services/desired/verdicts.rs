//! What policies said of Services and nodes, besides where they go.

use rustc_hash::FxHashSet;

use super::Findings;
use crate::model::{Decision, Placement, Subject, Text, Topology};

const POLICY_WARNING: &str = "PolicyWarning";
/// A wrong rule can fail on thousands of nodes.
const MOST_NODES: usize = 20;

/// The prefixes of the Services with such a placement.
pub(super) fn prefixes(
    topology: &Topology,
    decision: &Decision,
    is_chosen: fn(&Placement) -> bool,
) -> FxHashSet<Text> {
    let services = topology.services.iter();
    let chosen =
        services.filter(|service| decision.placements.get(&service.key).is_some_and(is_chosen));
    chosen.map(|service| service.prefix.clone()).collect()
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
