//! The real binary on etcd, kube-apiserver and the simulator.

mod availability;
mod chart;
mod configuration;
mod endpoints;
mod faulty_policies;
mod kubernetes_client;
mod life_cycle;
mod nodes;
mod pool_policies;
mod read_only;
mod registries;
mod tutorial;
mod world;
