//! A pool's verdicts are sparse: a list of nodes sorted by position, and one verdict for all the rest. Everything here
//! keeps the list sorted, with each node at most once.

use std::sync::Arc;

use itertools::Itertools;

use crate::model::{
    AdminStateChoice, InternedStr, Membership, Pool, PoolChoice, PoolDecision, Topology, Verdict,
    Why,
};

/// How many nodes a warning names.
const NAMED: usize = 3;

/// What one policy said about one pool.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PoolVerdicts {
    /// Sorted by node position.
    pub listed: Vec<(u32, Arc<Verdict>)>,
    pub rest: Option<Arc<Verdict>>,
}

impl PoolVerdicts {
    /// `None` if the policy said nothing about this node.
    pub fn verdict(&self, node: u32) -> Option<&Verdict> {
        let listed = self
            .listed
            .binary_search_by_key(&node, |(listed, _)| *listed)
            .ok();
        listed
            .map(|at| &*self.listed[at].1)
            .or(self.rest.as_deref())
    }

    pub(super) fn apply(self, decision: &mut PoolDecision) {
        match self.rest {
            Some(rest) => (decision.listed, decision.rest) = (self.listed, rest),
            None => overlay(&mut decision.listed, self.listed),
        }
    }
}

/// A decision to leave everything as it is.
pub(super) fn unchanged(pool: Pool, rest: &Arc<Verdict>) -> PoolDecision {
    PoolDecision {
        pool,
        listed: Vec::new(),
        rest: rest.clone(),
        warnings: Vec::new(),
    }
}

/// The reason for a verdict or placement that the host gives in place of a policy.
pub(super) fn by_no_policy(reason: &str) -> Why {
    Why {
        policy: "(none)".into(),
        reason: reason.into(),
    }
}

pub(super) fn keep(why: Why, held: Option<InternedStr>) -> Arc<Verdict> {
    Arc::new(Verdict {
        membership: Membership::Keep,
        admin_state: AdminStateChoice::Keep,
        why,
        held,
    })
}

/// Adds verdicts, in any order, to a sorted list. A node's last one counts.
pub(super) fn overlay(
    listed: &mut Vec<(u32, Arc<Verdict>)>,
    changes: impl IntoIterator<Item = (u32, Arc<Verdict>)>,
) {
    listed.extend(changes);
    sort_keeping_last(listed);
}

pub(super) fn sort_keeping_last(listed: &mut Vec<(u32, Arc<Verdict>)>) {
    listed.sort_by_key(|(node, _)| *node);
    listed.dedup_by(|later, earlier| {
        let repeats = later.0 == earlier.0;
        if repeats {
            std::mem::swap(later, earlier);
        }
        repeats
    });
}

/// Makes a verdict that most nodes have the one for the rest. No node's verdict changes.
///
/// A policy lists each node that it keeps out, so a hundred small pools would otherwise cost a hundred times the
/// cluster's nodes in every later step of every plan.
pub(super) fn compact(decision: &mut PoolDecision, node_count: usize) {
    // The fuel for a Service's own pool grows with its list, so a shorter list could starve a later policy.
    if 2 * decision.listed.len() <= node_count || decision.pool.choice == PoolChoice::PerService {
        return;
    }
    // The verdict of a majority is the median of any order.
    let mut verdicts = decision
        .listed
        .iter()
        .map(|(_, verdict)| verdict)
        .collect_vec();
    let middle = verdicts.len() / 2;
    let (_, &mut median, _) = verdicts.select_nth_unstable_by_key(middle, |one| Arc::as_ptr(one));
    let count = verdicts
        .iter()
        .filter(|one| Arc::ptr_eq(one, median))
        .count();
    // Held nodes and those that are set down are looked for in the list alone.
    if 2 * count <= node_count
        || median.held.is_some()
        || median.admin_state == AdminStateChoice::Down
    {
        return;
    }
    let (majority, mut others) = (median.clone(), Vec::with_capacity(node_count - count));
    let mut listed = decision.listed.iter().peekable();
    for node in 0..node_count as u32 {
        let own = listed.next_if(|(listed, _)| *listed == node);
        let verdict = own.map_or(&decision.rest, |(_, verdict)| verdict);
        if !Arc::ptr_eq(verdict, &majority) {
            others.push((node, verdict.clone()));
        }
    }
    (decision.listed, decision.rest) = (others, majority);
}

/// Overrides the verdicts on these nodes so that they stay as they are. Each still names the policy that gave it.
pub(super) fn hold(decision: &mut PoolDecision, nodes: &[u32], because: &str) {
    let because = InternedStr::from(because);
    let mut held = Vec::<(u32, Arc<Verdict>)>::with_capacity(nodes.len());
    for &node in nodes {
        let why = &decision.verdict(node).why;
        let verdict = match held.last() {
            Some((_, previous)) if previous.why == *why => previous.clone(),
            _ => keep(why.clone(), Some(because.clone())),
        };
        held.push((node, verdict));
    }
    overlay(&mut decision.listed, held);
}

/// Such as `nodes a, b, c and 4 more`.
pub(super) fn name_nodes(topology: &Topology, nodes: &[u32]) -> String {
    let names: Vec<_> = nodes
        .iter()
        .take(NAMED)
        .map(|at| topology.node_machines[*at as usize].node.name().as_str())
        .collect();
    match (nodes.len(), names.join(", ")) {
        (1, name) => format!("node {name}"),
        (..=NAMED, names) => format!("nodes {names}"),
        (count, names) => format!("nodes {names} and {} more", count - NAMED),
    }
}
