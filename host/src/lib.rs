//! A Kubernetes cloud controller manager for Azure. The public surface is the command line, and [`cases`] for
//! testing a policy from Rust. The hidden modules are exposed only for the project's own tests.

mod apply;
#[doc(hidden)]
pub mod azure;
mod backoff;
pub mod cases;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod cluster;
mod components;
#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod controller;
#[doc(hidden)]
pub mod fence;
#[doc(hidden)]
pub mod input;
#[doc(hidden)]
pub mod model;
mod oci;
#[doc(hidden)]
pub mod plan;
#[doc(hidden)]
pub mod policy;
mod policy_flags;
#[doc(hidden)]
pub mod snapshot_file;
mod tasks;
#[doc(hidden)]
pub mod telemetry;

#[cfg(test)]
mod seeded;
