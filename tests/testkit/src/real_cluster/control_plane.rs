//! A real etcd and kube-apiserver, and the pool that lends them to one test at a time.

use std::{
    fs,
    process::Command,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use arm_simulator::certificates::Certificates;
use tempfile::TempDir;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{
    Kubernetes,
    process::{Process, free_port, scratch_folder, tail},
    reset::reset,
};
use crate::tools;

/// An API server takes seconds of CPU and 300 MiB to start, and milliseconds to empty.
const POOL_SIZE: usize = 4;
static PERMITS: Semaphore = Semaphore::const_new(POOL_SIZE);
static IDLE: Mutex<Vec<ControlPlane>> = Mutex::new(Vec::new());

/// Logs only the account of a Helm release named `poolkeeper`, so that the audit does not slow down other tests.
const AUDIT_POLICY: &str = "
apiVersion: audit.k8s.io/v1
kind: Policy
rules:
  - level: Metadata
    users: ['system:serviceaccount:kube-system:poolkeeper']
    omitStages: [ResponseStarted, ResponseComplete]
";

struct ControlPlane {
    api_server: Mutex<Option<Process>>,
    etcd: Process,
    etcd_url: String,
    port: u16,
    token: String,
    folder: TempDir,
}

impl ControlPlane {
    async fn start() -> Result<Self> {
        let (folder, certificates) = (scratch_folder()?, Certificates::shared());
        let token = uuid::Uuid::new_v4().to_string();
        fs::write(
            folder.path().join("tokens.csv"),
            format!("{token},admin,admin,system:masters\n"),
        )?;
        fs::write(folder.path().join("server.crt"), &certificates.certificate)?;
        fs::write(folder.path().join("server.key"), &certificates.key)?;
        fs::write(folder.path().join("server.pub"), &certificates.public_key)?;
        fs::write(folder.path().join("audit.yaml"), AUDIT_POLICY)?;
        let [etcd_url, peer_url] =
            [free_port(), free_port()].map(|port| format!("http://127.0.0.1:{port}"));
        let mut etcd = Command::new(tools::ETCD.path()?);
        etcd.current_dir(folder.path())
            .env("ETCD_UNSAFE_NO_FSYNC", "true")
            .args([
                "--data-dir=etcd".into(),
                format!("--listen-client-urls={etcd_url}"),
                format!("--advertise-client-urls={etcd_url}"),
                format!("--listen-peer-urls={peer_url}"),
                format!("--initial-advertise-peer-urls={peer_url}"),
                format!("--initial-cluster=default={peer_url}"),
            ]);
        let etcd = Process::spawn(&mut etcd, &folder.path().join("etcd.log"))?;
        let plane = Self {
            api_server: Mutex::new(None),
            etcd,
            etcd_url,
            port: free_port(),
            token,
            folder,
        };
        plane.start_api_server().await?;
        Ok(plane)
    }

    fn client(&self) -> Result<Kubernetes> {
        Kubernetes::new(format!("https://127.0.0.1:{}", self.port), &self.token)
    }

    fn api_server(&self) -> std::sync::MutexGuard<'_, Option<Process>> {
        self.api_server
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    async fn start_api_server(&self) -> Result<()> {
        let mut command = Command::new(tools::KUBE_APISERVER.path()?);
        command
            .current_dir(self.folder.path())
            .env("GOGC", "200")
            .args([
                &format!("--etcd-servers={}", self.etcd_url),
                &format!("--secure-port={}", self.port),
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--cert-dir=.",
                "--tls-cert-file=server.crt",
                "--tls-private-key-file=server.key",
                "--token-auth-file=tokens.csv",
                "--authorization-mode=RBAC",
                "--audit-policy-file=audit.yaml",
                "--audit-log-path=audit.log",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-account-key-file=server.pub",
                "--service-account-signing-key-file=server.key",
                "--service-cluster-ip-range=10.0.0.0/16,fd01::/108",
                "--enable-priority-and-fairness=false",
                // These plugins rely on kube-controller-manager, which does not run here.
                "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            ]);
        *self.api_server() = Some(Process::spawn(
            &mut command,
            &self.folder.path().join("kube-apiserver.log"),
        )?);
        self.wait_until_ready().await
    }

    async fn wait_until_ready(&self) -> Result<()> {
        let (client, began) = (self.client()?, Instant::now());
        let own_service = "/api/v1/namespaces/default/services/kubernetes";
        while !(client.is_up("/readyz").await && client.is_up(own_service).await) {
            if self.has_ended() || began.elapsed() > Duration::from_secs(180) {
                let log = self
                    .api_server()
                    .as_ref()
                    .map(Process::log)
                    .unwrap_or_default();
                bail!(
                    "the API server did not start.\netcd:\n{}\nkube-apiserver:\n{}",
                    tail(&self.etcd.log(), 10),
                    tail(&log, 20)
                );
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    }

    /// Whether etcd or the API server no longer runs.
    fn has_ended(&self) -> bool {
        let api_server = self.api_server();
        self.etcd.status().is_some()
            || api_server
                .as_ref()
                .is_none_or(|process| process.status().is_some())
    }
}

/// An empty cluster, which goes back to the pool when dropped.
pub(super) struct BorrowedControlPlane {
    plane: Option<ControlPlane>,
    _permit: SemaphorePermit<'static>,
}

impl BorrowedControlPlane {
    /// Empties a control plane that an earlier test left. Starts a new one if there is none, or if emptying fails.
    pub async fn take() -> Result<Self> {
        let permit = PERMITS.acquire().await?;
        let used = IDLE.lock().unwrap_or_else(PoisonError::into_inner).pop();
        if let Some(plane) = used
            && let Ok(Ok(())) =
                tokio::time::timeout(Duration::from_secs(30), reset(&plane.client()?)).await
        {
            return Ok(Self {
                plane: Some(plane),
                _permit: permit,
            });
        }
        Ok(Self {
            plane: Some(ControlPlane::start().await?),
            _permit: permit,
        })
    }

    fn plane(&self) -> &ControlPlane {
        self.plane
            .as_ref()
            .expect("the control plane is held until it is retired")
    }

    pub fn client(&self) -> Result<Kubernetes> {
        self.plane().client()
    }

    /// One JSON object a line, since the API server first started.
    pub fn audit_log(&self) -> String {
        fs::read_to_string(self.plane().folder.path().join("audit.log")).unwrap_or_default()
    }

    pub fn stop_api_server(&self) {
        self.plane().api_server().take();
    }

    pub async fn start_api_server(&self) -> Result<()> {
        self.plane().start_api_server().await
    }

    /// Stops the control plane instead of lending it again.
    pub fn retire(&mut self) {
        self.plane = None;
    }
}

impl Drop for BorrowedControlPlane {
    fn drop(&mut self) {
        IDLE.lock()
            .unwrap_or_else(PoisonError::into_inner)
            .extend(self.plane.take());
    }
}
