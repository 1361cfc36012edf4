//! The real engine on the simulator in virtual time, for what needs no API server.

mod addresses;
mod basic;
mod class;
mod field_reports;
mod pools;
mod private_link;
