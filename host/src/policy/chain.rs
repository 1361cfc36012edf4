//! A chain is the policies in the order that they run. Only its enforced entries affect the decision.

use std::sync::Arc;

use anyhow::Context;
use serde_json::Value;

use super::{Evaluation, Program, Report, impact, program::DEFAULT};
use crate::model::{Allowances, Decision, InternedStr, Mode, Scope, Topology};

#[derive(Clone, Debug)]
pub struct Chain {
    entries: Vec<ChainEntry>,
}

/// One policy in a chain, with all that its flags or its PoolPolicy say of it.
#[derive(Clone, Debug)]
pub struct ChainEntry {
    pub name: InternedStr,
    /// The error says why the policy cannot be loaded, which counts as a failure in every run.
    pub program: Result<Arc<Program>, String>,
    pub settings: Value,
    pub mode: Mode,
    pub allow: Allowances,
    pub scope: Scope,
    /// A PoolPolicy's `spec.order`. `None` for the default policy and those of flags, which run first.
    pub order: Option<i32>,
    /// For a monitored entry: the enforced entry that is left out of the chain when this one is tried.
    pub replaces: Option<InternedStr>,
}

impl ChainEntry {
    /// Enforced everywhere, with no settings and no allowance.
    pub fn new(name: impl Into<InternedStr>, program: Arc<Program>) -> Self {
        Self {
            name: name.into(),
            program: Ok(program),
            settings: Value::Null,
            mode: Mode::Enforce,
            allow: Allowances::default(),
            scope: Scope::default(),
            order: None,
            replaces: None,
        }
    }

    pub fn default_policy() -> anyhow::Result<Self> {
        Ok(Self::new(
            DEFAULT,
            Program::built_in(DEFAULT).context("cannot load the default policy")?,
        ))
    }

    pub fn is_enforced(&self) -> bool {
        self.mode == Mode::Enforce
    }

    /// Entries run in ascending order of this. An entry that would replace another is sorted under the other's name.
    pub fn rank(&self) -> (Option<i32>, &str) {
        (self.order, self.replaces.as_ref().unwrap_or(&self.name))
    }

    /// Judged by the component's bytes, so that no other policy can pass for the default one by taking its name.
    pub fn is_default(&self) -> bool {
        self.program
            .as_ref()
            .is_ok_and(|program| program.built_in == Some(DEFAULT))
    }
}

impl Chain {
    pub fn new(entries: Vec<ChainEntry>) -> Self {
        Self { entries }
    }

    pub fn entries(&self) -> &[ChainEntry] {
        &self.entries
    }

    /// Blocks while the policies run.
    pub fn decide(&self, topology: &Topology) -> Decision {
        self.run(topology).decision
    }

    /// Runs the enforced entries once. The reports say how each run went, and not what it changed.
    pub fn run(&self, topology: &Topology) -> Evaluation {
        impact::run(
            &self.entries,
            |_, entry| entry.is_enforced(),
            topology,
            false,
        )
    }

    /// What one entry changes, or would change if it were enforced, given the result of [`Self::run`].
    pub fn report_on(&self, position: usize, run: &Evaluation, topology: &Topology) -> Report {
        impact::report_on(&self.entries, position, run, topology, false)
    }

    /// The decision, with a full report on each entry.
    pub fn evaluate(&self, topology: &Topology) -> Evaluation {
        self.with_reports(topology, false)
    }

    /// Like `evaluate`, and each report also has everything that its entry said.
    pub fn explain(&self, topology: &Topology) -> Evaluation {
        self.with_reports(topology, true)
    }

    fn with_reports(&self, topology: &Topology, explain: bool) -> Evaluation {
        let entries = &self.entries;
        let run = impact::run(entries, |_, entry| entry.is_enforced(), topology, explain);
        let report_on = |at| impact::report_on(entries, at, &run, topology, explain);
        Evaluation {
            reports: (0..entries.len()).map(report_on).collect(),
            ..run
        }
    }
}
