//! Logs, metrics and the https server that probes and Prometheus call.

mod metrics;

pub use metrics::{Metrics, metrics};
