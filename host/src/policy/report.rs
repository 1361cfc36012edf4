//! What each policy did in one run.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{ChainEntry, Mode, PoolVerdicts, sandbox::Usage};
use crate::model::{Decision, Drain, InternedStr, Placement, ResourceId, Subject, Why};

#[derive(Clone, Debug, Default)]
pub struct Evaluation {
    pub decision: Decision,
    /// One for each entry of the chain, in order.
    pub reports: Vec<Report>,
    /// By pool, the verdicts that a guard rail holds only until the pool's new members have joined.
    pub(super) deferred: BTreeMap<ResourceId, PoolVerdicts>,
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub name: InternedStr,
    pub digest: Option<String>,
    pub mode: Mode,
    /// Why it failed. If it is enforced, what it governs is then frozen.
    pub error: Option<String>,
    pub fuel: u64,
    /// The most memory that one call used, in bytes.
    pub memory: usize,
    pub time: Duration,
    pub log: Vec<String>,
    pub ask_again_at: Option<Timestamp>,
    /// Whether the policy said anything about a Service or a pool.
    pub(super) has_verdicts: bool,
    /// A policy whose failure freezes some of what this one governs.
    pub frozen_by: Option<InternedStr>,
    /// How the whole chain's members differ with this entry and without it, after the guard rails.
    pub effects: Vec<PoolEffect>,
    /// The Services, by `namespace/name`, that it places elsewhere, refuses or closes.
    pub moves: Vec<(InternedStr, Placement)>,
    /// The Services that a guard rail or a limit of Azure keeps it from moving, and why.
    pub held_moves: Vec<(InternedStr, InternedStr)>,
    /// How many Services a guard rail keeps it from closing, and why.
    pub held_closures: Option<(usize, InternedStr)>,
    /// The Services and nodes that it warns of.
    pub warnings: Vec<(Subject, Why)>,
    /// By name, the nodes that it drains.
    pub drains: BTreeMap<InternedStr, Drain>,
    /// All that it said about Services.
    pub placements: BTreeMap<InternedStr, Placement>,
    /// All that it said about pools, before any guard rail. Only `Chain::explain` fills this.
    pub verdicts: BTreeMap<ResourceId, PoolVerdicts>,
}

/// What one policy changes in one pool, by node name.
#[derive(Clone, Debug, PartialEq)]
pub struct PoolEffect {
    pub pool: ResourceId,
    pub joins: Vec<InternedStr>,
    pub leaves: Vec<InternedStr>,
    /// The members that it sets down by admin state, and those that it puts back in service.
    pub downs: Vec<InternedStr>,
    pub ups: Vec<InternedStr>,
    /// How many of its verdicts a guard rail holds.
    pub held: usize,
    pub held_because: Option<InternedStr>,
}

impl Report {
    pub(super) fn new(entry: &ChainEntry) -> Self {
        let digest = entry
            .program
            .as_ref()
            .ok()
            .map(|program| program.digest.clone());
        Self {
            name: entry.name.clone(),
            digest,
            mode: entry.mode,
            ..Self::default()
        }
    }

    pub(super) fn add(&mut self, usage: Usage) {
        for line in &usage.log {
            tracing::debug!(policy = %self.name, "{line}");
        }
        self.fuel += usage.fuel;
        self.memory = self.memory.max(usage.memory);
        self.time += usage.time;
        self.log.extend(usage.log);
    }

    pub(super) fn warn(
        &mut self,
        warnings: BTreeMap<usize, Why>,
        subject: impl Fn(usize) -> Subject,
    ) {
        let warnings = warnings.into_iter().map(|(at, why)| (subject(at), why));
        self.warnings.extend(warnings);
    }

    pub fn joins(&self) -> usize {
        self.effects.iter().map(|effect| effect.joins.len()).sum()
    }

    pub fn leaves(&self) -> usize {
        self.effects.iter().map(|effect| effect.leaves.len()).sum()
    }

    pub fn held(&self) -> usize {
        let members: usize = self.effects.iter().map(|effect| effect.held).sum();
        let closures = self.held_closures.as_ref().map_or(0, |(count, _)| *count);
        members + self.held_moves.len() + closures
    }
}
