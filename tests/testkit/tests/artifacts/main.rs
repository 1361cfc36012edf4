//! What is shipped beside the controller: manifests, alerts, policies and the manual.

mod built_in_policies;
mod compiler;
mod links;
mod markdown;
mod monitoring;
mod packaging;
mod policy_commands;
mod python_policy;
mod reference;
