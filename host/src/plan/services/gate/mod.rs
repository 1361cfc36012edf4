//! The one place that decides what is safe. It holds each step to three invariants and a table of preconditions.
//!
//! A step is held if an invariant is not sure afterwards, and the step removes something that possibly upheld it or
//! adds something that possibly breaks it. So what is already broken never blocks its own repair. Each admitted step
//! is assumed to have started before the next is judged, so the writes of one plan are safe in any order and under any
//! failure.

mod absence;
mod closed;
mod destinations;
mod drained;
mod layout;
mod load_balancers;
mod outstanding;
mod pools;
mod preconditions;
mod private_links;
mod proposal;
mod public_ips;
mod served;
mod status;
#[cfg(test)]
mod tests;

use std::cell::OnceCell;

use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::{drained::BATCH_TIME, served::Servers};
use self::{layout::Layout, outstanding::Outstanding, proposal::Proposal};
use super::{
    desired::{Desired, Terms},
    observe::{MemberSet, World},
    step::{Step, Wait},
};
use crate::model::{Kind, ResourceId};

/// A step that is safe to write now. Only the gate makes one, and only these are rendered.
pub struct Admitted(Step);

impl Admitted {
    pub fn step(&self) -> &Step {
        &self.0
    }

    pub fn into_step(self) -> Step {
        self.0
    }
}

pub struct Gate<'w, 'a> {
    world: &'w mut World<'a>,
    desired: &'w Desired<'a>,
    /// The terms of the world's flows, by position. They are worked out when a step first affects traffic.
    terms: Vec<Terms>,
    /// The layout of each load balancer that a step was judged for, as the admitted steps leave it.
    layouts: FxHashMap<ResourceId, Layout>,
    outstanding: FxHashSet<Outstanding>,
    /// The resources that admitted steps write.
    written: FxHashSet<ResourceId>,
    inherited_writes_show_at: OnceCell<Option<Timestamp>>,
    /// The nodes that must get no new connection.
    drained: MemberSet,
    /// See [`Self::about_to_serve`].
    about_to_serve: MemberSet,
}

impl<'w, 'a> Gate<'w, 'a> {
    pub fn new(world: &'w mut World<'a>, desired: &'w Desired<'a>, steps: &[Step]) -> Self {
        let outstanding = Outstanding::new(world.snapshot, steps);
        Self {
            drained: drained::reported(world),
            about_to_serve: MemberSet::new(),
            world,
            desired,
            terms: Vec::new(),
            layouts: FxHashMap::default(),
            outstanding,
            written: FxHashSet::default(),
            inherited_writes_show_at: OnceCell::new(),
        }
    }

    pub fn admit(&mut self, step: Step) -> Result<Admitted, (Box<Step>, Wait)> {
        let verdict = self.judge(&step);
        Outstanding::record(
            &mut self.outstanding,
            self.world.snapshot,
            &step,
            verdict.as_ref().err(),
        );
        match verdict {
            Ok(()) => Ok(Admitted(step)),
            Err(wait) => Err((step.into(), wait)),
        }
    }

    fn judge(&mut self, step: &Step) -> Result<(), Wait> {
        self.check_resource(step)?;
        if step.resource.kind() == Kind::LoadBalancer && !self.layouts.contains_key(&step.resource)
        {
            let present = self.world.snapshot.azure.load_balancers.get(&step.resource);
            self.layouts.insert(
                step.resource.clone(),
                Layout::of(present.map(AsRef::as_ref)),
            );
        }
        for edit in step.edits() {
            self.check_edit(step, edit)?;
        }

        let effects = self.world.effects(&step.resource, step.edits());
        if !effects.is_empty() {
            let (world, desired) = (&*self.world, self.desired);
            let unjudged = &world.traffic.flows[self.terms.len()..];
            self.terms
                .extend(unjudged.iter().map(|flow| desired.terms(world, flow)));
            let proposal = Proposal::new(
                &world.traffic,
                &self.terms,
                &desired.serving,
                step,
                &effects,
                |flow| desired.terms(world, flow),
            );
            closed::check(&proposal)?;
            served::check(&proposal).map_err(|wait| self.settle_doubts(wait, &proposal))?;
            self.check_drained(&effects)?;
        }

        self.world.traffic.assume_started(effects);
        if let Some(layout) = self.layouts.get_mut(&step.resource) {
            step.edits().for_each(|edit| layout.apply(edit));
        }
        self.written.insert(step.resource.clone());
        Ok(())
    }

    /// Turns a hold into a read if a member that could take over was last read while someone was writing it. Nothing
    /// else would make that member sure.
    fn settle_doubts(&self, wait: Wait, proposal: &Proposal) -> Wait {
        let mut candidates = proposal
            .pools()
            .flat_map(|pool| self.desired.members.get(pool))
            .flat_map(|wanted| wanted.ones());
        candidates
            .find_map(|node| self.world.change_under_way(node))
            .map_or(wait, Wait::Read)
    }
}
