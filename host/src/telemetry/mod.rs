//! Metrics, and the https server that probes and Prometheus call.

mod metrics;
pub mod server;

pub use metrics::{Metrics, metrics};
