//! End-to-end tests: the real binary, a real API server and the simulator. A module for each topic.

mod harness;
mod monitoring;
