//! The real engine, planner, sandbox and ARM client in one process, on the simulator and an in-memory cluster.
//!
//! Run it on a paused clock (`#[tokio::test(start_paused = true)]`): minutes then pass in milliseconds, and the same
//! seed gives the same run.

mod scenario;
mod store;
mod transit;

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use arm_simulator::{Cloud, Fleet, Latency, Machines, Simulator, json::merge};
use clap::Parser;
use poolkeeper::{
    azure::{Arm, inventory::Clock},
    config::{self, Flags},
    controller::{Engine, Handle, Inputs},
    model::Snapshot,
    policy::{Chain, ChainEntry},
};
use serde_json::Value;
use tokio::{sync::watch, task::JoinSet, time::Instant};

use self::transit::{Shared, Transit};
pub use self::{
    scenario::{Invariant, built_in_policy},
    store::Store,
    transit::Tamper,
};
use crate::CLUSTER_NAME;

/// How long after a crash the controller is started again.
const DOWNTIME: Duration = Duration::from_secs(2);
/// Longer than any watch lags. The engine may call itself settled before a watch has reported its last write, so the
/// rig also waits this long after that write.
const QUIET: Duration = Duration::from_secs(6);

/// One cluster and its Azure, both in memory, with at most one controller running against them.
///
/// Its methods panic where a test should fail. The `async` ones let virtual time pass, and the others do not.
pub struct Rig {
    shared: Arc<Shared>,
    /// The content of `azure.json`.
    config: Value,
    flags: Vec<String>,
    chain: watch::Sender<Option<Arc<Chain>>>,
    running: Option<Running>,
    clock: Clock,
    seed: u64,
    is_shadow: bool,
    on_start: Option<fn(&mut Simulator, &Store)>,
}

/// The controller that runs now. Dropping this kills it.
struct Running {
    handle: Handle,
    tasks: JoinSet<()>,
}

#[derive(Parser)]
#[command(no_binary_name = true, args_override_self = true)]
struct CommandLine {
    #[command(flatten)]
    flags: Flags,
}

impl Default for Rig {
    /// An empty cluster, and an Azure with its network and no machines, where each write takes two seconds.
    fn default() -> Self {
        Self::of(&Fleet::default(), 0)
    }
}

impl Rig {
    /// The seed decides every random draw of the simulator, the cluster and the controller.
    pub fn of(fleet: &Fleet, seed: u64) -> Self {
        let (cloud, hosts) = fleet.build().unwrap_or_else(|refusal| panic!("{refusal}"));
        let mut azure = Simulator::new(cloud, seed);
        azure.settings.latency = Latency::fixed(Duration::from_secs(2));
        let clock = Clock::starting_at("2030-01-01T00:00:00Z".parse().expect("a timestamp"));
        let flags = vec![
            "--controllers=service-lb-controller".into(),
            "--configure-cloud-routes=false".into(),
            format!("--cluster-name={CLUSTER_NAME}"),
        ];
        let rig = Self {
            config: azure.azure_json(),
            flags,
            shared: Arc::new(Shared::new(azure, Store::new(clock.clone(), seed), seed)),
            chain: watch::Sender::new(None),
            running: None,
            clock,
            seed,
            is_shadow: false,
            on_start: None,
        };
        rig.set_policies(Vec::new());
        rig.register(hosts);
        rig
    }

    /// A rig with a scale set `pool` of so many nodes, and a controller running. Returns the nodes' names too.
    pub async fn started(nodes: usize) -> (Self, Vec<String>) {
        let mut rig = Self::default();
        let hosts = rig.add(Machines::scale_set("pool", nodes));
        rig.start().await;
        (rig, hosts)
    }

    /// Looks at or changes Azure between two calls.
    pub fn azure<T>(&self, action: impl FnOnce(&mut Simulator) -> T) -> T {
        let azure = &mut self.shared.lock().azure;
        azure.advance();
        action(azure)
    }

    /// A snapshot of Azure's resources.
    pub fn cloud(&self) -> Cloud {
        self.azure(|azure| azure.cloud.clone())
    }

    /// Looks at or changes the cluster.
    pub fn kubernetes<T>(&self, action: impl FnOnce(&mut Store) -> T) -> T {
        action(&mut self.shared.lock().store)
    }

    /// What the running controller knows.
    pub async fn snapshot(&self) -> Snapshot {
        self.handle()
            .snapshot()
            .await
            .expect("the controller is running")
    }

    /// Applies a merge patch to `azure.json`, for the next start.
    pub fn configure(&mut self, patch: Value) {
        merge(&mut self.config, &patch);
    }

    /// Adds `--name=value` for the next start, in place of any flag of that name.
    pub fn flag(&mut self, flag: &str) {
        self.flags
            .retain(|held| held.split('=').next() != flag.split('=').next());
        self.flags.push(flag.into());
    }

    /// Turns on every controller for the next start, with podCIDRs from 10.244.0.0/16 and a route for each.
    pub fn enable_routes(&mut self) {
        self.flag("--controllers=*");
        self.flag("--allocate-node-cidrs=true");
        self.flag("--configure-cloud-routes=true");
        self.flag("--cluster-cidr=10.244.0.0/16");
    }

    /// Turns shadow mode on or off, for the next start.
    pub fn set_shadow(&mut self, is_shadow: bool) {
        self.is_shadow = is_shadow;
    }

    /// A Service's condition `poolkeeper.io/Programmed` as `STATUS REASON: MESSAGE`. Empty if it has none.
    pub fn programmed(&self, service: &str) -> String {
        let condition = self.kubernetes(|store| store.service(service)?.condition().cloned());
        condition.map_or_else(String::new, |found| {
            format!("{} {}: {}", found.status, found.reason, found.message)
        })
    }

    /// Checks that the condition holds all the words.
    #[track_caller]
    pub fn assert_programmed(&self, service: &str, words: &[&str]) {
        let said = self.programmed(service);
        assert!(
            words.iter().all(|word| said.contains(word)),
            "{service} says {said:?}"
        );
    }

    /// Swaps the policies that run after the default one.
    pub fn set_policies(&self, policies: Vec<ChainEntry>) {
        static DEFAULT: LazyLock<ChainEntry> =
            LazyLock::new(|| ChainEntry::default_policy().expect("the default policy loads"));
        let policies = [DEFAULT.clone()].into_iter().chain(policies).collect();
        self.chain
            .send_replace(Some(Arc::new(Chain::new(policies))));
    }

    /// Leaves the controller with no chain, as while policies load.
    pub fn unload_policies(&self) {
        self.chain.send_replace(None);
    }

    /// Sets how long each request, and then its reply, is on its way.
    pub fn set_delay(&self, delay: Latency) {
        self.shared.lock().delay = delay;
    }

    /// Changes every request to Azure from now on, or with `None` no longer.
    pub fn tamper(&self, tamper: Option<Tamper>) {
        self.shared.lock().tamper = tamper;
    }

    /// Runs before each start of the controller, those after a crash too.
    pub fn on_start(&mut self, hook: fn(&mut Simulator, &Store)) {
        self.on_start = Some(hook);
    }

    /// Kills the controller just after that many more writes to Azure or Kubernetes. It is then started again.
    pub fn crash_after(&self, writes: Option<usize>) {
        self.shared.lock().writes_until_crash = writes;
    }

    /// Starts a controller that knows nothing, killing the one that runs.
    pub async fn start(&mut self) {
        self.stop();
        if let Some(hook) = self.on_start {
            let state = &mut *self.shared.lock();
            state.azure.advance();
            hook(&mut state.azure, &state.store);
        }
        let flags = CommandLine::try_parse_from(&self.flags)
            .unwrap_or_else(|error| panic!("{error}"))
            .flags;
        let config = config::from_text(&self.config.to_string(), &flags)
            .unwrap_or_else(|error| panic!("{error:#}"));
        let run = self.shared.lock().run;
        let transit = Arc::new(Transit {
            shared: self.shared.clone(),
            run,
        });
        let seed = self.seed.wrapping_add(run);
        let arm = Arm::with_transport(&config, transit.clone(), seed)
            .await
            .unwrap_or_else(|error| panic!("{error:#}"));
        let (reloads, azure) = watch::channel((Arc::new(config.settings), arm));
        let mut tasks = JoinSet::new();
        let observed = self.kubernetes(|store| store.watch(&mut tasks));
        let (chain, clock) = (self.chain.subscribe(), self.clock.clone());
        let (engine, handle) = Engine::new(Inputs {
            shadow: self.is_shadow,
            observed,
            sink: transit,
            azure,
            chain,
            clock,
            seed,
        });
        tasks.spawn(async move {
            engine.run().await;
            // The sender lives as long as the engine, as it does in the real controller.
            drop(reloads);
        });
        self.running = Some(Running { handle, tasks });
    }

    /// Kills the controller. Azure goes on with what it has accepted.
    pub fn stop(&mut self) {
        self.shared.lock().run += 1;
        self.running = None;
    }

    /// Panics if no controller runs.
    pub fn handle(&self) -> &Handle {
        &self.running.as_ref().expect("a running controller").handle
    }

    /// Lets time pass. Panics if the controller does.
    pub async fn run_for(&mut self, period: Duration) {
        let end = Instant::now() + period;
        while let Some(running) = &mut self.running {
            tokio::select! {
                biased;
                ended = running.tasks.join_next() => panic!("the controller ended by itself: {ended:?}"),
                () = self.shared.crashed.notified() => {}
                () = tokio::time::sleep_until(end) => return,
            }
            self.stop();
            tokio::time::sleep(DOWNTIME).await;
            self.start().await;
        }
        tokio::time::sleep_until(end).await;
    }

    /// Runs until the plan is empty and nothing has been written for a while. False if that takes over `limit`.
    pub async fn settles_within(&mut self, limit: Duration) -> bool {
        let end = Instant::now() + limit;
        while Instant::now() < end {
            let quiet = QUIET + self.azure(|azure| azure.settings.longest_lag());
            self.run_for(quiet).await;
            let settled = self
                .running
                .as_ref()
                .is_some_and(|running| running.handle.progress().borrow().settled);
            if settled
                && self.shared.lock().last_write.elapsed() >= quiet
                && self.azure(|azure| azure.busy_until().is_none())
            {
                return true;
            }
        }
        false
    }
}
