//! Policies: loading them, running them in a sandbox as a chain, and the guard rails around what they decide.

mod answers;
mod cache;
mod carry_over;
mod chain;
mod compiler;
mod component;
mod evaluation;
mod flags;
mod impact;
mod input;
pub mod oci;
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
    carry_over::Judged,
    chain::{Allowances, Chain, ChainEntry, Mode},
    compiler::Compiler,
    component::{INTERFACE, LoadError, MAX_COMPONENT_SIZE, componentize},
    flags::{PolicyFlags, read_settings},
    program::{BUILT_IN, Program, digest},
    report::{Effect, Evaluation, Report},
    scope::Scope,
    sdk::sdk_files,
    verdicts::PoolVerdicts,
};

mod bindings {
    wasmtime::component::bindgen!({ path: "wit", world: "policy", imports: { default: trappable } });
}

use bindings::poolkeeper::policy::types as wire;
