//! Policies: compiling them, running them in a sandbox as a chain, and the guard rails around what they decide.
//!
//! A run depends on the topology and the chain alone. A policy that fails or answers nonsense loosens nothing.

mod answers;
mod cache;
mod carry_over;
mod chain;
mod compiler;
mod component;
mod evaluation;
mod impact;
mod input;
mod node_set;
mod program;
mod rails;
mod report;
mod sandbox;
mod sdk;
#[cfg(test)]
mod tests;
mod verdicts;

pub(crate) use self::{answers::printable, component::imports_and_exports};
pub use self::{
    carry_over::DecisionInputs,
    chain::{Chain, ChainEntry},
    compiler::Compiler,
    component::{INTERFACE, LoadError, MAX_COMPONENT_SIZE, componentize},
    program::{DEFAULT, Program},
    report::{Evaluation, PoolEffect, Report},
    sdk::sdk_files,
    verdicts::PoolVerdicts,
};
pub use crate::{
    components::{BUILT_IN, digest},
    model::{Allowance, Allowances, Mode, Scope},
};

mod bindings {
    wasmtime::component::bindgen!({ path: "wit", world: "policy", imports: { default: trappable } });
}

use bindings::poolkeeper::policy::types as wire;
