//! The cluster that a history starts from, and how its Azure behaves.

use std::time::Duration;

use arm_simulator::{
    Fleet, FleetMachine, Latency, LoadBalancer, Machines, Part, Polling, PublicIp, Quirks, Sku,
    Throttling,
};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{foreign, history::SLOTS, pick};
use crate::in_process::Rig;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// One public and one internal Standard load balancer with NIC-based pools, on which Services may have private links.
    Plain,
    /// The cluster's provisioner made the public load balancer, and its pool has an outbound rule.
    Provisioned,
    /// The pool type may change with a restart.
    EitherPoolType,
    SeveralLoadBalancers,
    Basic,
}

/// How far Azure's reads and traffic trail behind its writes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Consistency {
    list_lag: Duration,
    get_lag: Duration,
    land_at_end: bool,
}

impl Consistency {
    pub fn random(random: &mut Rng) -> Self {
        // The controller allows for a lag of 10 s.
        let lag = Duration::from_millis(random.u64(500..9500));
        let none = Duration::ZERO;
        let (list_lag, get_lag) = pick(
            random,
            &[(none, none), (none, none), (lag, none), (lag, lag)],
        );
        Self {
            list_lag,
            get_lag,
            land_at_end: random.bool(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Setup {
    pub layout: Layout,
    pub dual_stack: bool,
    /// Node initialisation, lifecycle, podCIDRs and routes run too.
    pub node_controllers: bool,
    pub ip_pools: bool,
    pub consistency: Consistency,
    shared_probe: bool,
    migration_api: bool,
    automatic_upgrades: bool,
    longest_write: u64,
    polling: Polling,
    page_size: usize,
    empty_pages: bool,
    refuse_overlapping_writes: bool,
    throttling: Throttling,
    quirks: Quirks,
}

impl Setup {
    pub fn random(random: &mut Rng) -> Self {
        use Layout::*;
        let layouts = [
            Plain,
            Plain,
            Plain,
            Provisioned,
            EitherPoolType,
            EitherPoolType,
            SeveralLoadBalancers,
            Basic,
        ];
        let layout = pick(random, &layouts);
        Self {
            layout,
            dual_stack: layout != Basic && random.u8(..4) == 0,
            node_controllers: random.u8(..3) == 0,
            ip_pools: layout == SeveralLoadBalancers || (layout == EitherPoolType && random.bool()),
            consistency: Consistency::default(),
            shared_probe: random.u8(..5) == 0,
            migration_api: random.bool(),
            automatic_upgrades: random.u8(..5) == 0,
            longest_write: pick(random, &[0, 2, 2, 6, 20]),
            polling: pick(random, &[Polling::AsyncOperation, Polling::Mixed]),
            page_size: pick(random, &[2, 1000, 1000, 1000]),
            empty_pages: random.u8(..10) == 0,
            refuse_overlapping_writes: random.bool(),
            throttling: pick(
                random,
                &[Throttling::Off, Throttling::Off, Throttling::Public],
            ),
            quirks: Quirks {
                membership_changes_load_balancer_etag: random.bool(),
                ignore_inline_ip_members: random.u8(..4) == 0,
                ..Quirks::default()
            },
        }
    }

    /// The groups of machines that serve Services.
    pub fn groups(&self) -> &'static [&'static str] {
        if self.layout == Layout::Basic {
            &["web", "db"]
        } else {
            &["web", "db", "flex", "solo"]
        }
    }

    /// Whether every Service of a type is on one load balancer, so that any two can share an address.
    pub fn has_one_load_balancer_per_type(&self) -> bool {
        !matches!(self.layout, Layout::Basic | Layout::SeveralLoadBalancers)
    }

    /// Builds the rig, and returns it with its machines. Their Nodes are registered.
    pub fn build(&self, seed: u64) -> (Rig, Vec<FleetMachine>) {
        let mut rig = Rig::of(&self.network(), seed);
        let hosts = rig.azure(|azure| {
            let settings = &mut azure.settings;
            settings.latency =
                Latency::between(Duration::ZERO, Duration::from_secs(self.longest_write));
            settings.polling = self.polling;
            settings.throttling = self.throttling;
            settings.page_size = self.page_size;
            settings.empty_pages = self.empty_pages;
            settings.refuse_overlapping_writes = self.refuse_overlapping_writes;
            settings.log_bodies = false;
            settings.list_lag = self.consistency.list_lag;
            settings.get_lag = self.consistency.get_lag;
            settings.land_at_end = self.consistency.land_at_end;
            azure.quirks = self.quirks.clone();
            foreign::add_resources(azure);
            let built = self
                .machines()
                .map(|machines| machines.build(azure).expect("Azure takes the fleet"));
            built.flatten().collect::<Vec<FleetMachine>>()
        });
        rig.register(hosts.clone());
        rig.set_delay(Latency::between(
            Duration::from_millis(1),
            Duration::from_millis(200),
        ));
        rig.kubernetes(|store| {
            store.lag = Latency::between(Duration::ZERO, Duration::from_secs(1))
        });
        rig.configure(self.config());
        if self.node_controllers {
            rig.enable_routes();
        }
        (rig, hosts)
    }

    fn network(&self) -> Fleet {
        let sku = if self.layout == Layout::Basic {
            Sku::Basic
        } else {
            Sku::Standard
        };
        let provisioned = (self.layout == Layout::Provisioned)
            .then(|| LoadBalancer::new("alpha", "alpha").outbound());
        Fleet {
            public_ips: (0..SLOTS)
                .map(|number| PublicIp {
                    sku,
                    ..PublicIp::new(&foreign::address(number))
                })
                .collect(),
            load_balancers: [LoadBalancer::new("foreign", "foreign")]
                .into_iter()
                .chain(provisioned)
                .collect(),
            ..Fleet::default()
        }
    }

    fn machines(&self) -> impl Iterator<Item = Machines> {
        let all = [
            Machines {
                automatic_upgrades: self.automatic_upgrades,
                ..Machines::scale_set("web", 2)
            },
            Machines::availability_set("db", 1).label("tier", "front"),
            Machines::flexible("flex", 0),
            Machines {
                uninitialised: self.node_controllers,
                without_provider_id: true,
                ..Machines::standalone("solo", 0)
            },
            Machines::availability_set("control", 1).control_plane(),
        ];
        all.into_iter().map(|machines| {
            let pools = if self.layout == Layout::Provisioned {
                vec!["alpha/alpha".into()]
            } else {
                Vec::new()
            };
            Machines {
                dual_stack: self.dual_stack,
                pools,
                ..machines
            }
        })
    }

    pub fn config(&self) -> Value {
        let mut config = json!({
            "loadBalancerBackendPoolConfigurationType": if self.ip_pools { "nodeIP" } else { "nodeIPConfiguration" },
            "enableMigrateToIPBasedBackendPoolAPI": self.migration_api,
            "clusterServiceLoadBalancerHealthProbeMode": if self.shared_probe { "shared" } else { "servicenodeport" },
            "nodeInstanceNotFoundGracePeriodInSeconds": 10,
            "primaryScaleSetName": "web",
        });
        match self.layout {
            Layout::Basic => config["loadBalancerSku"] = "basic".into(),
            Layout::SeveralLoadBalancers => {
                config["multipleStandardLoadBalancerConfigurations"] = json!([{"name": "alpha", "primaryVMSet": "web"}, {"name": "second", "primaryVMSet": "db"}]);
            }
            _ => {}
        }
        config
    }
}
