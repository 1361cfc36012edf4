//! Snapshots of clusters that the real engine has settled, and changes to them that no plan has seen.

use std::{sync::Arc, thread};

use anyhow::Result;
use arm_simulator::{Fleet, Machines, json::merge};
use poolkeeper::{
    model::{InternedStr, Labels, Snapshot},
    policy::{Chain, ChainEntry, Program},
};
use serde_json::{Value, json};
use testkit::{CLUSTER_NAME, in_process::Rig, manifests::Service};

use super::{
    scenarios::{self, Size, set_name},
    virtual_time,
};

pub const GROUP_LABEL: &str = "example.com/group";

#[derive(Clone, Copy)]
pub struct Shape {
    pub nodes: usize,
    pub services: usize,
    /// Each has a scale set. One cannot take 1,000 Services.
    pub load_balancers: usize,
    pub by_nic: bool,
    /// Each is a scale set, which its share of the Services selects. With 1, no Service selects nodes.
    pub node_groups: usize,
    /// With several load balancers, each such Service has a pool of its own.
    pub local: bool,
    /// Of each Service.
    pub ports: u16,
    pub ranges: usize,
}

impl Shape {
    pub const SMALL: Self = Self {
        nodes: 12,
        services: 7,
        load_balancers: 1,
        by_nic: true,
        node_groups: 1,
        local: false,
        ports: 2,
        ranges: 2,
    };

    pub fn large(size: Size) -> Self {
        Self {
            nodes: size.of(5000),
            services: size.of(1000),
            load_balancers: 5,
            by_nic: false,
            node_groups: 1,
            local: false,
            ports: 1,
            ranges: 0,
        }
    }

    /// As many nodes and Services with NIC-based pools. These allow only one public and one internal load balancer, and
    /// 300 rules on a NIC, so each Service selects a group of nodes and every other Service is internal.
    pub fn by_nic(self) -> Self {
        Self {
            by_nic: true,
            load_balancers: 1,
            node_groups: self.load_balancers,
            ..self
        }
    }

    pub fn chain(self) -> Result<Chain> {
        match self.node_groups {
            1 => default_chain(),
            _ => chain_with("selector", json!({})),
        }
    }

    pub fn settled(self) -> Result<Snapshot> {
        self.with_new(Vec::new())
    }

    /// Settled, and then these Services are created. Each Local Service has endpoints on three nodes.
    pub fn with_new(self, new: Vec<Service>) -> Result<Snapshot> {
        // The simulator leaves hundreds of MiB of scattered free blocks, which no controller has and which slow all that
        // allocates. glibc gives each thread its own heap, so they stay behind with this one.
        let settle = move || anyhow::Ok(serde_json::to_vec(&self.settle(new)?)?);
        let saved = thread::spawn(settle).join().expect("no panic escapes")?;
        Ok(serde_json::from_slice(&saved)?)
    }

    fn settle(self, new: Vec<Service>) -> Result<Snapshot> {
        virtual_time::run(async {
            let mut rig = self.rig();
            if self.node_groups > 1 {
                rig.set_policies(vec![built_in("selector", json!({}))?]);
            }
            let old = Vec::from_iter((0..self.services).map(|number| self.service(number)));
            self.place_endpoints(&rig, &old);
            virtual_time::settle(&mut rig, old).await?;
            if self.by_nic {
                for set in 0..self.scale_sets() {
                    rig.scale_out(&set_name(set), self.nodes_per_set() - 1);
                }
                virtual_time::settle(&mut rig, Vec::new()).await?;
            }
            let mut snapshot = rig.snapshot().await;
            self.place_endpoints(&rig, &new);
            new.into_iter().for_each(|service| rig.submit(service));
            let cluster = rig.kubernetes(|store| store.cluster.clone());
            snapshot.cluster.services = cluster.services;
            snapshot.cluster.endpoints = cluster.endpoints;
            Ok(snapshot)
        })
    }

    fn scale_sets(self) -> usize {
        self.load_balancers.max(self.node_groups)
    }

    fn nodes_per_set(self) -> usize {
        self.nodes.div_ceil(self.scale_sets())
    }

    fn rig(self) -> Rig {
        let sets = 0..self.scale_sets();
        // Instances that are made later inherit their NIC-based pools, which spares a write for each.
        let per_set = if self.by_nic { 1 } else { self.nodes_per_set() };
        let set = |set| {
            let machines = scenarios::like_real_nodes(Machines::scale_set(&set_name(set), per_set));
            match self.node_groups {
                1 => machines,
                _ => machines.label(GROUP_LABEL, &format!("g{set}")),
            }
        };
        let mut rig = Rig::of(
            &sets.clone().map(set).fold(Fleet::default(), Fleet::with),
            0,
        );
        let pool_type = if self.by_nic {
            "nodeIPConfiguration"
        } else {
            "nodeIP"
        };
        rig.configure(json!({"loadBalancerBackendPoolConfigurationType": pool_type}));
        let profile = |set: usize| match set {
            0 => json!({"name": CLUSTER_NAME, "primaryVMSet": set_name(set)}),
            _ => json!({"name": format!("balancer{set}"), "primaryVMSet": set_name(set)}),
        };
        if self.load_balancers > 1 {
            let profiles: Value = sets.map(profile).collect();
            rig.configure(json!({"multipleStandardLoadBalancerConfigurations": profiles}));
        }
        rig
    }

    fn service(self, number: usize) -> Service {
        let ranges = (0..self.ranges).map(|at| format!("100.{}.{}.0/25", 64 + number % 64, at));
        let mut service = Service::new(&format!("web-{number}"))
            .ports(&Vec::from_iter(8000..8000 + self.ports))
            .spec(json!({"loadBalancerSourceRanges": Vec::from_iter(ranges)}));
        if self.node_groups > 1 {
            let selector = format!("{GROUP_LABEL}=g{}", number / 2 % self.node_groups);
            service = service.annotate("poolkeeper.io/node-selector", &selector);
            if number % 2 == 1 {
                service = service.internal();
            }
        }
        if self.local { service.local() } else { service }
    }

    fn place_endpoints(self, rig: &Rig, services: &[Service]) {
        rig.kubernetes(|store| {
            let nodes = Vec::from_iter(store.cluster.nodes.keys().map(ToString::to_string));
            for (number, Service(manifest)) in services.iter().enumerate() {
                if manifest["spec"]["externalTrafficPolicy"] == "Local" {
                    let chosen = [0, 1, 2].map(|at| &nodes[(number * 7 + at * 211) % nodes.len()]);
                    let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
                    store.set_endpoints(name, &chosen);
                }
            }
        });
    }
}

/// Gives the nodes the values `g0`, `g1` and so on of [`GROUP_LABEL`], in turn.
pub fn label_groups(snapshot: &mut Snapshot, groups: usize) {
    for (number, node) in snapshot.cluster.nodes.values_mut().enumerate() {
        let labels: &mut Labels = &mut Arc::make_mut(node).metadata.labels;
        let group = InternedStr::from(format!("g{}", number % groups));
        *labels = labels.with([(GROUP_LABEL.into(), group)]);
    }
}

/// Applies a merge patch to every nth Node.
pub fn patch_nodes(snapshot: &mut Snapshot, every: usize, patch: Value) -> Result<()> {
    for node in snapshot.cluster.nodes.values_mut().step_by(every) {
        let mut manifest = json!(node);
        merge(&mut manifest, &patch);
        *node = serde_json::from_value(manifest)?;
    }
    Ok(())
}

pub fn default_chain() -> Result<Chain> {
    Ok(Chain::new(vec![ChainEntry::default_policy()?]))
}

/// The default policy and one more.
pub fn chain_with(name: &str, settings: Value) -> Result<Chain> {
    Ok(Chain::new(vec![
        ChainEntry::default_policy()?,
        built_in(name, settings)?,
    ]))
}

fn built_in(name: &str, settings: Value) -> Result<ChainEntry> {
    let mut entry = ChainEntry {
        name: name.into(),
        program: Ok(Program::built_in(name)?),
        settings,
        ..ChainEntry::default_policy()?
    };
    entry.allow.exclude_majority = true;
    Ok(entry)
}
