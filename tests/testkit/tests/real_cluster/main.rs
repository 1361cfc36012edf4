//! The real binary on etcd, kube-apiserver and the simulator.

mod adoption;
mod availability;
mod chart;
mod configuration;
mod controller_queries;
mod drain;
mod endpoints;
mod faulty_policies;
mod kubernetes_client;
mod life_cycle;
mod nodes;
mod pause;
mod policy_status;
mod pool_policies;
mod previews;
mod read_only;
mod registries;
mod service_condition;
mod shadow;
mod support;
mod tutorial;
mod world;
