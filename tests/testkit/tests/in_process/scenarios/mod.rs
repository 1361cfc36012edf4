//! The real engine on the simulator in virtual time, for what needs no API server.

mod addresses;
mod basic;
mod class;
mod clean_up;
mod conditions;
mod deny_rules;
mod drains;
mod egress;
mod field_reports;
mod firewall;
mod last_members;
mod limits;
mod misspellings;
mod models;
mod no_policies;
mod other_clusters;
mod ownership;
mod pauses;
mod pools;
mod private_link;
mod provider_ids;
mod restrictions;
mod shadow;
mod sharing;
mod unread;
mod verdicts;
