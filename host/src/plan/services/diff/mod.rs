//! The steps from what is to what should be. Whether a step is safe now is for the gate alone to say.

mod load_balancers;
mod members;
mod private_links;
mod public_ips;
mod security;

use super::{desired::Desired, observe::World, step::Step};
use crate::{
    model::{Document, Edit, Intent},
    plan::{knowledge::needs_repair, tags::Tags},
};

/// In the order in which the gate is to try them: tightenings, then additions, then other removals. Within each, a step
/// comes after those that it may need.
pub fn steps(world: &World, desired: &Desired) -> Vec<Step> {
    let mut steps = Vec::new();
    security::steps(world, desired, &mut steps);
    load_balancers::rule_steps(world, desired, &mut steps);
    public_ips::steps(world, desired, &mut steps);
    private_links::steps(world, desired, &mut steps);
    members::steps(world, desired, &mut steps);
    load_balancers::removal_steps(desired, &mut steps);
    steps.retain(|step| !step.parts.is_empty());
    steps.sort_by_key(|step| step.key.intent);
    steps
}

/// Sets the configured tags on a resource that Services share, and repairs it.
fn upkeep(world: &World, document: &Document, sets_tags: bool) -> Step {
    let mut step = Step::new(None, Intent::Loosen, &document.id);
    let mut tags = Tags::of(Some(document));
    tags.configure(world.settings, &[]);
    if let Some(edit) = tags.take_edit().filter(|_| sets_tags) {
        step.push(edit, "set the configured tags");
    }
    if needs_repair(world.snapshot, document) {
        step.push(Edit::Repair, "repair its Failed state");
    }
    step
}
