//! Ways to run poolkeeper against the ARM simulator.
//!
//! - [`in_process::Rig`]: the engine in this process, with an in-memory cluster, in virtual time.
//! - [`real_cluster::World`]: the binary, with etcd and kube-apiserver, in real time.
//! - [`histories`]: random changes and faults on a `Rig`, each replayed from its seed.

pub mod histories;
pub mod in_process;
pub mod manifests;
pub mod real_cluster;
pub mod tools;

use std::path::PathBuf;

use arm_simulator::Call;

pub const CLUSTER_NAME: &str = "alpha";

/// A path in the project's source.
pub fn checkout(path: &str) -> PathBuf {
    xtask::cargo::root().join(path)
}

/// Whether a text holds all the words, in any letter case.
fn holds_all(text: &str, words: &[&str]) -> bool {
    let text = text.to_lowercase();
    words.iter().all(|word| text.contains(&word.to_lowercase()))
}

/// Prints the last writes and refused calls, to explain a failing test.
fn print_notable_calls(calls: &[Call]) {
    let is_notable = |call: &&Call| call.is_write() || call.status / 100 != 2;
    let notable = Vec::from_iter(calls.iter().filter(is_notable));
    eprintln!("--- writes and refused calls ---");
    for call in &notable[notable.len().saturating_sub(60)..] {
        eprintln!("{call}");
    }
}

/// What most tests need.
pub mod prelude {
    pub use anyhow::{Context, ensure};
    pub use arm_simulator::{
        AzureEnvironment, Cloud, Effect, Fault, Fleet, Kind, LoadBalancer, Machines, Power,
        PublicIp, Refusal, json::Json,
    };
    pub use serde_json::{Value, json};

    pub use crate::{
        in_process::{Rig, built_in_policy},
        manifests::{Service, ingress},
        real_cluster::{Launch, World},
    };
}
