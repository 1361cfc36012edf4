//! A controller process between a real API server and the simulator.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use arm_simulator::{Latency, Throttling};
use futures::StreamExt;
use testkit::{
    manifests::{Service, ingress},
    real_cluster::{Launch, Usage, World},
};

use super::{
    figures::Cost,
    scenarios::{self, Event, POOL, Scenario, Size},
};

const WRITE_TIME: Duration = Duration::from_secs(1);
/// With no call for this long, the controller counts as done.
const SILENCE: Duration = Duration::from_secs(6);
/// Enough for a slow controller to settle the largest cluster.
const PATIENCE: Duration = Duration::from_secs(1500);
/// Longer than upstream takes for the largest restart.
const WITHOUT_PROGRESS: Duration = Duration::from_secs(240);

pub struct BenchCluster {
    pub world: World,
    pub scenario: &'static Scenario,
    pub size: Size,
}

impl BenchCluster {
    /// Lets the controller settle the scenario's cluster against an Azure with no delay and no throttling.
    pub async fn settled(scenario: &'static Scenario, size: Size, launch: &Launch) -> Result<Self> {
        let mut world = World::try_of(&scenario.fleet(size)).await?;
        world.patience = PATIENCE;
        world.azure(|azure| {
            (azure.settings.latency, azure.settings.log_bodies) = (Latency::NONE, false)
        });
        // Another controller may need rights that poolkeeper's role lacks.
        world.azure(|azure| azure.settings.allowed_actions = None);
        // Upstream sends a pool's NIC members back, and reports differ on whether Azure minds.
        world.azure(|azure| azure.quirks.refuse_echoed_nic_members = false);
        let cluster = Self {
            world,
            scenario,
            size,
        };
        cluster.create(scenario.old_services(size)).await;
        cluster.world.start_with(launch.clone());
        cluster.all_have_addresses().await?;
        cluster.world.quiet_for(Duration::from_secs(2)).await;
        cluster.world.azure(|azure| {
            azure.settings.latency = Latency::fixed(WRITE_TIME);
            azure.settings.throttling = Throttling::Public;
            azure.settings.poll_hint = Some(WRITE_TIME.as_secs());
        });
        Ok(cluster)
    }

    pub fn retire(self) {
        self.world.retire();
    }

    pub fn usage(&self) -> Result<Usage> {
        self.world
            .controller()
            .usage()
            .context("cannot read the controller's usage from /proc; has it ended?")
    }

    pub async fn measure(&self) -> Result<Cost> {
        let Self {
            world,
            scenario,
            size,
        } = self;
        let restarts = scenario.event == Event::Restart;
        let cpu_before = if restarts {
            Duration::ZERO
        } else {
            self.usage()?.cpu
        };
        world.forget_calls();
        let began = Instant::now();
        match scenario.event {
            Event::Restart => drop(world.restart()),
            Event::NewNode => drop(world.add(scenarios::new_node()).await),
            Event::NewServices(_) => {}
        }
        self.create(scenario.new_services(*size)).await;
        match scenario.event {
            Event::Restart => {
                self.poll(async || !ingress(&world.service("zz-new-0").await).is_empty())
                    .await?
            }
            Event::NewServices(_) => self.all_have_addresses().await?,
            Event::NewNode => {}
        }
        let members = scenario.nodes(*size) + usize::from(scenario.event == Event::NewNode);
        let is_done = || {
            world.azure(|azure| azure.member_count(POOL) == members && azure.busy_until().is_none())
        };
        self.poll(async || restarts || is_done()).await?;
        let seconds = began.elapsed().as_secs_f64();

        let is_silent = || {
            world.azure(|azure| {
                azure
                    .calls
                    .last()
                    .is_none_or(|last| azure.elapsed() > last.at + SILENCE)
            })
        };
        world
            .until("the controller falls silent", async || is_silent())
            .await;
        let (usage, calls) = (self.usage()?, world.calls());
        self.check_traffic(members).await?;
        Ok(Cost {
            seconds,
            calls: calls.len() as f64,
            throttled: calls.iter().filter(|call| call.status == 429).count() as f64,
            cpu: (usage.cpu - cpu_before).as_secs_f64(),
            peak_mib: usage.peak_mib,
        })
    }

    /// A figure counts only if every Service works.
    pub async fn check_traffic(&self, members: usize) -> Result<()> {
        let cloud = self.world.cloud();
        ensure!(
            cloud.member_count(POOL) == members,
            "the pool has {} members, not {members}",
            cloud.member_count(POOL)
        );
        for address in self.addresses().await {
            let address = address.context("a Service has no address")?;
            ensure!(
                cloud.reaches("192.0.2.9", &address, "Tcp", 80),
                "{address} cannot be reached"
            );
        }
        Ok(())
    }

    pub async fn create(&self, services: Vec<Service>) {
        futures::stream::iter(services)
            .for_each_concurrent(32, async |service| drop(self.world.create(service).await))
            .await;
    }

    /// The first address of each Service of type LoadBalancer.
    pub async fn addresses(&self) -> Vec<Option<String>> {
        let services = self.world.kubernetes.list("/api/v1/services").await;
        let served = services
            .iter()
            .filter(|service| service["spec"]["type"] == "LoadBalancer");
        served
            .map(|service| ingress(service).into_iter().next())
            .collect()
    }

    async fn all_have_addresses(&self) -> Result<()> {
        let is_done = async || self.addresses().await.iter().all(Option::is_some);
        self.until("every Service has an address", is_done).await
    }

    /// Fails with Azure's last refusal once the controller has long made no write that Azure took.
    async fn until(&self, what: &str, mut holds: impl AsyncFnMut() -> bool) -> Result<()> {
        let began = self.world.azure(|azure| azure.elapsed());
        let is_stuck = || {
            self.world.azure(|azure| {
                let taken = azure
                    .calls
                    .iter()
                    .rfind(|call| call.is_write() && call.status / 100 == 2);
                azure.elapsed() > taken.map_or(began, |call| call.at.max(began)) + WITHOUT_PROGRESS
            })
        };
        self.world
            .until(what, async || holds().await || is_stuck())
            .await;
        let calls = self.world.calls();
        let refusal = calls
            .iter()
            .rfind(|call| call.status >= 400 && call.status != 404);
        ensure!(
            !is_stuck() || holds().await,
            "the controller has made no progress in {WITHOUT_PROGRESS:?}, while waiting until {what}. Azure's last refusal: {}",
            refusal.map_or("none".into(), ToString::to_string)
        );
        Ok(())
    }

    /// Like [`Self::until`], but looks often enough to time what it waits for.
    async fn poll(&self, mut holds: impl AsyncFnMut() -> bool) -> Result<()> {
        let watch_for_a_while = async || {
            for _ in 0..200 {
                if holds().await {
                    return true;
                }
                tokio::time::sleep(Duration::from_millis(25)).await;
            }
            false
        };
        self.until("the workload ends", watch_for_a_while).await
    }
}
