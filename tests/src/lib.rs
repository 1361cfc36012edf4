//! What poolkeeper is tested with: an ARM simulator, a harness around a real API server, the demo and the benchmarks.

pub mod bench;
pub mod certificates;
pub mod harness;
pub mod json;
pub mod rig;
pub mod simulation;
pub mod simulator;
pub mod tools;

/// What most end-to-end tests need.
pub mod prelude {
    pub use anyhow::{Context, ensure};
    pub use serde_json::{Value, json};

    pub use crate::{
        harness::{Launch, Service, World, ingress},
        json::Json,
        rig::Rig,
        simulator::{
            Cloud, Effect, Fault, Fleet, Kind, LoadBalancer, Machines, Power, PublicIp, Refusal,
            Site,
        },
    };
}
