//! Ways to run poolkeeper against the ARM simulator.

pub mod histories;
pub mod in_process;
pub mod manifests;
pub mod real_cluster;
pub mod tools;

use std::path::PathBuf;

pub const CLUSTER_NAME: &str = "alpha";

/// A path in the project's source.
pub fn checkout(path: &str) -> PathBuf {
    xtask::cargo::root().join(path)
}

/// What most tests need.
pub mod prelude {
    pub use anyhow::{Context, ensure};
    pub use arm_simulator::{
        Cloud, Effect, Fault, Fleet, Kind, LoadBalancer, Machines, Power, PublicIp, Refusal, Site,
        json::Json,
    };
    pub use serde_json::{Value, json};

    pub use crate::{
        in_process::Rig,
        manifests::{Service, ingress},
        real_cluster::{Launch, World},
    };
}
