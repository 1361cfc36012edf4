//! The real engine and ARM client on the simulator, with no API server.

mod arm;
mod azure_role;
mod call_counts;
mod drift;
mod events;
mod histories;
mod isolation;
mod lagging_reads;
mod load;
mod monitor_mode;
mod scenarios;
mod widespread_failures;
