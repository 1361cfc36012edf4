//! Policies: compiling them, running them in a sandbox as a chain, and the guard rails around what they decide.
//!
//! A run depends on the topology and the chain alone. A policy that fails or answers nonsense loosens nothing.

mod allowances;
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
mod scope;
mod sdk;
#[cfg(test)]
mod tests;
mod verdicts;

pub use self::{
    allowances::{Allowance, Allowances},
    carry_over::Judged,
    chain::{Chain, ChainEntry, Mode},
    compiler::Compiler,
    component::{INTERFACE, LoadError, MAX_COMPONENT_SIZE, componentize},
    program::{BUILT_IN, DEFAULT, Program, digest},
    report::{Evaluation, PoolEffect, Report},
    scope::Scope,
    sdk::sdk_files,
    verdicts::PoolVerdicts,
};
pub(crate) use self::{answers::printable, component::imports_and_exports};
pub(crate) use crate::{oci, policy_flags::PolicyFlags};

mod bindings {
    wasmtime::component::bindgen!({ path: "wit", world: "policy", imports: { default: trappable } });
}

use bindings::poolkeeper::policy::types as wire;
