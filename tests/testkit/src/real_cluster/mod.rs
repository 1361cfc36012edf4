//! A [`World`] for one test: a real API server, the simulator and real controller processes.
//!
//! Its methods panic where a test should fail. A failing test prints the controllers' logs
//! and the writes to Azure.

mod control_plane;
mod controller;
mod expectations;
mod kubernetes;
mod objects;
mod policies;
mod process;
mod registry;
mod reset;
mod rights;
mod tokens;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
    time::Duration,
};

use anyhow::Result;
use arm_simulator::{
    Call, Cloud, Fleet, Latency, Server, Simulator, certificates::Certificates, json::merge,
};
use serde_json::Value;
use tempfile::TempDir;

use self::control_plane::BorrowedControlPlane;
pub use self::{
    controller::{Controller, Launch, Output, poolkeeper_binary},
    kubernetes::Kubernetes,
    objects::Event,
    policies::condition,
    process::{Process, Usage, free_port, scratch_folder},
    registry::Registry,
    rights::{azure_role, documents},
};
use crate::print_notable_calls;

/// Twice the longest pause that a controller makes before it fetches a policy again.
const PATIENCE: Duration = Duration::from_secs(120);

/// An empty Kubernetes cluster and a simulated Azure that one test has to itself, and the controllers that it starts.
pub struct World {
    pub kubernetes: Kubernetes,
    /// How long [`World::eventually`] and everything built on it waits.
    pub patience: Duration,
    controllers: Mutex<Vec<Controller>>,
    config: Mutex<Value>,
    simulator: Server,
    control_plane: BorrowedControlPlane,
    folder: TempDir,
}

impl World {
    /// An empty cluster, and an Azure with its network and no machines, where each write takes 20 ms.
    pub async fn new() -> Self {
        Self::of(&Fleet::default()).await
    }

    pub async fn of(fleet: &Fleet) -> Self {
        Self::try_of(fleet)
            .await
            .unwrap_or_else(|error| panic!("{error:#}"))
    }

    pub async fn try_of(fleet: &Fleet) -> Result<Self> {
        let control_plane = BorrowedControlPlane::take().await?;
        let (cloud, hosts) = fleet.build()?;
        let mut simulator = Simulator::new(cloud, 0);
        simulator.settings.latency = Latency::fixed(Duration::from_millis(20));
        simulator.settings.allowed_actions = Some(azure_role());
        let world = Self {
            kubernetes: control_plane.client()?,
            patience: PATIENCE,
            controllers: Mutex::default(),
            config: Mutex::default(),
            simulator: Server::start(simulator, 0)?,
            control_plane,
            folder: scratch_folder()?,
        };
        world.write_file("ca.pem", &Certificates::shared().authority);
        let kubeconfig = world.kubernetes.kubeconfig(world.kubernetes.token());
        world.write_file("kubeconfig", kubeconfig.to_string());
        world.configure(world.azure(|azure| azure.azure_json()));
        world.grant_chart_rights().await;
        world.register(&hosts).await;
        Ok(world)
    }

    /// Looks at or changes Azure between two calls: settings, faults, hooks and outside edits.
    pub fn azure<T>(&self, action: impl FnOnce(&mut Simulator) -> T) -> T {
        self.simulator.with(action)
    }

    /// A snapshot of Azure's resources.
    pub fn cloud(&self) -> Cloud {
        self.azure(|azure| azure.cloud.clone())
    }

    /// The calls to ARM since the start, or since [`World::forget_calls`].
    pub fn calls(&self) -> Vec<Call> {
        self.azure(|azure| azure.calls.clone())
    }

    pub fn writes(&self) -> Vec<Call> {
        self.calls().into_iter().filter(Call::is_write).collect()
    }

    pub fn forget_calls(&self) {
        self.azure(|azure| azure.calls.clear());
    }

    /// Applies a merge patch to `azure.json`.
    pub fn configure(&self, patch: Value) {
        let mut config = self.config.lock().unwrap_or_else(PoisonError::into_inner);
        merge(&mut config, &patch);
        self.write_file("azure.json", format!("{config:#}"));
    }

    pub fn config(&self) -> Value {
        self.config
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    /// Creates or replaces a file in this world's folder, in one step.
    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let (partial, path) = (self.folder().join("partial"), self.folder().join(name));
        let written = fs::write(&partial, content).and_then(|()| fs::rename(partial, &path));
        written.unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
        path
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn config_file(&self) -> PathBuf {
        self.folder().join("azure.json")
    }

    /// The kubeconfig of the cluster's administrator.
    pub fn kubeconfig_file(&self) -> PathBuf {
        self.folder().join("kubeconfig")
    }

    /// The certificate authority of the simulator and the API server.
    pub fn authority_file(&self) -> PathBuf {
        self.folder().join("ca.pem")
    }

    pub fn azure_url(&self) -> &str {
        self.simulator.url()
    }

    /// Kills the API server. Its data stays in etcd.
    pub fn stop_api_server(&self) {
        self.control_plane.stop_api_server();
    }

    /// Starts the API server again on the same port, and waits until it is ready.
    pub async fn start_api_server(&self) {
        self.control_plane
            .start_api_server()
            .await
            .unwrap_or_else(|error| panic!("{error:#}"));
    }

    /// Ends this world and stops its API server, for one that is too full to be worth emptying.
    pub fn retire(mut self) {
        self.control_plane.retire();
    }

    /// Every controller started so far, running or not.
    pub fn controllers(&self) -> Vec<Controller> {
        self.controllers
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    fn remember(&self, controller: Controller) {
        self.controllers
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(controller);
    }

    fn print_logs(&self) {
        for (index, controller) in self.controllers().iter().enumerate() {
            eprintln!(
                "--- controller {} ---\n{}",
                index + 1,
                process::tail(&controller.log(), 60)
            );
        }
        print_notable_calls(&self.calls());
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.controllers().iter().for_each(Controller::kill);
        if std::thread::panicking() {
            self.print_logs();
        } else if self.simulator.has_panicked() {
            self.print_logs();
            panic!("the simulator, or a hook in it, panicked");
        }
    }
}
