//! The real engine on the simulator in virtual time, for what needs no API server.

mod addresses;
mod basic;
mod class;
mod clean_up;
mod field_reports;
mod firewall;
mod ownership;
mod pools;
mod private_link;
mod sharing;
