//! The node selector that a Service names. Any tenant can write one, so what it may cost is bounded.

use std::{cell::RefCell, collections::BTreeMap};

use common::stable_hash;
use poolkeeper_sdk::{LabelSelector, Node, Pool, PoolKind, Service};

pub const ANNOTATION: &str = "poolkeeper.io/node-selector";
/// What the names of dedicated pools begin with.
pub const DEDICATED: &str = "nodes-";
/// Each term is tried on each node. A long list in one term costs little.
const MAX_TERMS: usize = 20;
/// Twice the most nodes that a cluster has.
const MAX_VALUES: usize = 10_000;
/// A reason is compared once for each node that it applies to, so a long one costs much fuel.
const MAX_QUOTED_BYTES: usize = 120;

pub struct ServiceSelector {
    pub filter: Filter,
    /// Services with the same selector share a pool. The name is short enough that the host never cuts it.
    pub pool_name: String,
}

/// The error is the reason to refuse the Service.
type Parsed = Result<ServiceSelector, String>;

/// Parses each annotation's text once. Fuel grows with the size of the input, which holds a text once however many
/// Services have it, so parsing it for each Service could run out of fuel.
pub struct Annotations {
    is_enabled: bool,
    /// By the text's address in memory, which is cheaper to compare than the text.
    by_address: BTreeMap<*const u8, Parsed>,
}

impl Annotations {
    pub fn new(is_enabled: bool) -> Self {
        Self {
            is_enabled,
            by_address: BTreeMap::new(),
        }
    }

    pub fn of(&mut self, service: &Service) -> Option<&Parsed> {
        let text = service.annotations.get(ANNOTATION);
        let text = text.filter(|text| self.is_enabled && !text.trim().is_empty())?;
        Some(
            self.by_address
                .entry(text.as_ptr())
                .or_insert_with(|| parse(text)),
        )
    }

    /// The selector that the pool's own Services name.
    pub fn of_pool(&mut self, pool: &Pool) -> Option<&Parsed> {
        let owner = pool
            .services
            .iter()
            .find(|service| match (&pool.kind, self.of(service)) {
                (PoolKind::PerService, Some(_)) => true,
                (PoolKind::Named(name), Some(Ok(own))) => own.pool_name == *name,
                _ => false,
            })?;
        self.of(owner)
    }
}

fn parse(text: &str) -> Parsed {
    if text.bytes().filter(|byte| *byte == b',').count() >= MAX_VALUES {
        return Err(format!(
            "{ANNOTATION} has more than {MAX_VALUES} values; give the nodes a label in common"
        ));
    }
    let nodes: LabelSelector = text
        .parse()
        .map_err(|problem| format!("{ANNOTATION} is not a label selector: {problem}"))?;
    if nodes.term_count() > MAX_TERMS {
        return Err(format!(
            "{ANNOTATION} has {} terms, and the limit is {MAX_TERMS}; list many values as key in (a,b) or key notin (a,b)",
            nodes.term_count()
        ));
    }
    Ok(ServiceSelector {
        pool_name: format!("{DEDICATED}{:016x}", stable_hash(&nodes.to_string())),
        filter: Filter::new(nodes),
    })
}

/// A selector that is tried once on each node, however many pools have it.
pub struct Filter {
    nodes: LabelSelector,
    /// The selector as a reason shows it.
    pub quoted: String,
    reason: String,
    /// By node.
    matches: RefCell<Vec<Option<bool>>>,
}

impl Filter {
    pub fn new(nodes: LabelSelector) -> Self {
        let mut quoted = nodes.to_string();
        if quoted.len() > MAX_QUOTED_BYTES {
            quoted.truncate(quoted.floor_char_boundary(MAX_QUOTED_BYTES));
            quoted.push_str("...");
        }
        Self {
            nodes,
            reason: format!("its labels do not match {quoted}"),
            quoted,
            matches: RefCell::default(),
        }
    }

    /// Why the node may not be a member, if so.
    pub fn objection(&self, node: &Node) -> Option<&str> {
        let mut known = self.matches.borrow_mut();
        if known.len() <= node.index() {
            known.resize(node.index() + 1, None);
        }
        let matches = known[node.index()].get_or_insert_with(|| self.nodes.matches(node.labels));
        (!*matches).then_some(&self.reason)
    }
}
