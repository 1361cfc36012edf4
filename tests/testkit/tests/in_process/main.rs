//! The real engine and ARM client on the simulator, with no API server.

mod arm;
mod azure_role;
mod drift;
mod economy;
mod events;
mod fair_shares;
mod histories;
mod isolation;
mod lagging_reads;
mod load;
mod monitor_mode;
mod scenarios;
