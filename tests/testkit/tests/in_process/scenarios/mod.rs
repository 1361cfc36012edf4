//! The real engine on the simulator in virtual time, for what needs no API server.

mod addresses;
mod basic;
mod class;
mod clean_up;
mod deny_rules;
mod egress;
mod field_reports;
mod firewall;
mod last_members;
mod limits;
mod models;
mod no_policies;
mod other_clusters;
mod ownership;
mod pools;
mod private_link;
mod provider_ids;
mod restrictions;
mod sharing;
mod unread;
mod verdicts;
