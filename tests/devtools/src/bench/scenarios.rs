//! The five workloads that any controller can be given, with their targets.

use std::time::Duration;

use arm_simulator::{Fleet, LoadBalancer, Machines};
use serde_json::{Value, json};
use testkit::{CLUSTER_NAME, manifests::Service};

use super::{Workload, figures::Cost};

pub const POOL: &str = "loadBalancers/alpha/backendAddressPools/alpha";

pub struct Scenario {
    pub title: &'static str,
    pub scale_sets: usize,
    pub nodes_per_set: usize,
    /// Those that have settled before the clock starts.
    pub services: usize,
    pub event: Event,
    pub target: Cost,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Event {
    NewServices(usize),
    NewNode,
    /// A Service is created while the controller starts again. The clock stops at its address.
    Restart,
}

const fn cost(seconds: f64, calls: f64, throttled: f64, cpu: f64, peak_mib: f64) -> Cost {
    Cost {
        seconds,
        calls,
        throttled,
        cpu,
        peak_mib,
    }
}

static BURST: Scenario = Scenario {
    title: "100 Services created together",
    scale_sets: 1,
    nodes_per_set: 50,
    services: 1,
    event: Event::NewServices(100),
    target: cost(6.0, 300.0, 0.0, 1.5, 50.0),
};
static FIRST_SERVICE: Scenario = Scenario {
    title: "First Service on 200 scale-set nodes",
    scale_sets: 2,
    nodes_per_set: 100,
    services: 0,
    event: Event::NewServices(1),
    target: cost(8.0, 480.0, 0.0, 1.0, 50.0),
};
static NODE_JOINS: Scenario = Scenario {
    title: "One node joins under 100 Services",
    scale_sets: 2,
    nodes_per_set: 50,
    services: 100,
    event: Event::NewNode,
    target: cost(1.6, 10.0, 0.0, 0.3, 50.0),
};
pub static RESTART_500: Scenario = Scenario {
    title: "Restart, 500 nodes and 200 Services",
    scale_sets: 5,
    nodes_per_set: 100,
    services: 200,
    event: Event::Restart,
    target: cost(4.0, 50.0, 0.0, 2.0, 60.0),
};
pub static RESTART_5000: Scenario = Scenario {
    title: "Restart, 5,000 nodes and 20 Services",
    scale_sets: 10,
    nodes_per_set: 500,
    services: 20,
    event: Event::Restart,
    target: cost(8.0, 100.0, 0.0, 5.0, 100.0),
};
/// A tenth of the nodes of one restart, and a tenth of the Services of the other. Only ratios are taken from it.
pub static RESTART_BASE: Scenario = Scenario {
    title: "Restart, 500 nodes and 20 Services",
    services: 20,
    ..RESTART_500
};

pub static SMALL: Scenario = Scenario {
    title: "Restart, 20 nodes and 5 Services",
    scale_sets: 1,
    nodes_per_set: 20,
    services: 5,
    ..RESTART_500
};

pub static COMPARED: [&Scenario; 5] = [
    &BURST,
    &FIRST_SERVICE,
    &NODE_JOINS,
    &RESTART_500,
    &RESTART_5000,
];

/// What the full sizes are divided by.
#[derive(Clone, Copy)]
pub struct Size(pub usize);

impl Size {
    pub fn of(self, full: usize) -> usize {
        full.div_ceil(self.0)
    }

    pub fn period(self, full: Duration) -> Duration {
        full / self.0 as u32
    }
}

impl Scenario {
    pub(super) fn of(workload: Workload) -> Option<&'static Self> {
        COMPARED.get(workload as usize).copied()
    }

    pub fn nodes(&self, size: Size) -> usize {
        self.scale_sets * size.of(self.nodes_per_set)
    }

    /// Where there are Services to begin with, the machines start in the pool, which spares a write for each.
    pub fn fleet(&self, size: Size) -> Fleet {
        let mut fleet = Fleet::default();
        if self.services > 0 {
            fleet
                .load_balancers
                .push(LoadBalancer::new(CLUSTER_NAME, CLUSTER_NAME));
        }
        for set in 0..self.scale_sets {
            let machines = like_real_nodes(Machines::scale_set(
                &set_name(set),
                size.of(self.nodes_per_set),
            ));
            fleet.machines.push(if self.services > 0 {
                machines.in_pool("alpha/alpha")
            } else {
                machines
            });
        }
        fleet
    }

    pub fn old_services(&self, size: Size) -> Vec<Service> {
        services("old", size.of(self.services))
    }

    pub fn new_services(&self, size: Size) -> Vec<Service> {
        match self.event {
            Event::NewServices(count) => services("new", size.of(count)),
            Event::NewNode => Vec::new(),
            Event::Restart => services("zz-new", 1),
        }
    }
}

pub fn set_name(set: usize) -> String {
    format!("pool{set}x")
}

pub fn services(prefix: &str, count: usize) -> Vec<Service> {
    (0..count)
        .map(|number| Service::new(&format!("{prefix}-{number}")))
        .collect()
}

pub fn new_node() -> Machines {
    like_real_nodes(Machines::standalone("solo", 1))
}

/// With the five labels that every node has, 30 labels; and 30 images in its status.
pub fn like_real_nodes(machines: Machines) -> Machines {
    let image = |n: usize| json!({"names": [format!("registry.example.com/team/app-{n}@sha256:{n:064x}")], "sizeBytes": 100_000_000});
    let label = |machines: Machines, n: usize| {
        machines.label(
            &format!("example.com/label-{n}"),
            &format!("value-{}", n % 3),
        )
    };
    (0..25)
        .fold(machines, label)
        .node(json!({"status": {"images": (0..30).map(image).collect::<Value>()}}))
}
