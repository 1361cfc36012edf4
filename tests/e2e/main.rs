//! End-to-end tests: the real binary, a real API server and the simulator. A module for each topic.

mod arm;
mod availability;
mod azure_role;
mod built_in_policies;
mod chart;
mod configuration;
mod demo;
mod drift;
mod economy;
mod endpoints;
mod faulty_policies;
mod harness;
mod isolation;
mod kubernetes_client;
mod life_cycle;
mod monitoring;
mod nodes;
mod packaging;
mod policy_commands;
mod pool_policies;
mod python_policy;
mod read_only;
mod reference;
mod scenarios;
mod tutorial;
