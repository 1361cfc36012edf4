//! Working with a pool's sparse verdicts.

use std::sync::Arc;

use crate::model::{
    AdminStateChoice, InternedStr, Membership, Pool, PoolDecision, Topology, Verdict, Why,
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
    listed.sort_by_key(|(node, _)| *node);
    listed.dedup_by(|later, earlier| {
        let repeats = later.0 == earlier.0;
        if repeats {
            std::mem::swap(later, earlier);
        }
        repeats
    });
}

/// Leaves these nodes as they are, whatever their verdict was.
pub(super) fn hold(decision: &mut PoolDecision, nodes: &[u32], because: &str) {
    let (because, mut last) = (InternedStr::from(because), None::<Arc<Verdict>>);
    let held = nodes.iter().map(|node| {
        let why = &decision.verdict(*node).why;
        last.take_if(|last| last.why != *why);
        (
            *node,
            last.get_or_insert_with(|| keep(why.clone(), Some(because.clone())))
                .clone(),
        )
    });
    let held: Vec<_> = held.collect();
    overlay(&mut decision.listed, held);
}

/// The entries of one ascending list that another lacks.
pub(super) fn without(all: &[u32], excluded: &[u32]) -> Vec<u32> {
    let mut excluded = excluded.iter().peekable();
    let is_kept = |node: &u32| {
        while excluded.next_if(|other| *other < node).is_some() {}
        excluded.peek() != Some(&node)
    };
    all.iter().copied().filter(is_kept).collect()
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
