//! The real binary on etcd, kube-apiserver and the simulator.

mod adoption;
mod asking;
mod availability;
mod chart;
mod configuration;
mod drain;
mod endpoints;
mod every_day;
mod faulty_policies;
mod kubernetes_client;
mod life_cycle;
mod nodes;
mod policy_status;
mod pool_policies;
mod previews;
mod read_only;
mod registries;
mod support;
mod tutorial;
mod world;
