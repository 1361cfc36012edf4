//! Running the real `poolkeeper` binary, as a controller or for one command.

use std::{
    env,
    ops::Deref,
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use nix::sys::signal::Signal;
use xtask::cargo::{self, Profile};

use super::{Process, World};
use crate::{
    CLUSTER_NAME,
    tools::{self, Tool},
};

const USUAL_FLAGS: [&str; 6] = [
    "--cloud-provider=azure",
    "--leader-elect=false",
    "--secure-port=0",
    "--v=2",
    "--controllers=service-lb-controller",
    "--configure-cloud-routes=false",
];

/// `POOLKEEPER_BIN`, which `cargo xtask` sets, or else a fresh build. Plain `cargo test` does not
/// rebuild another package's binary.
pub fn poolkeeper_binary() -> PathBuf {
    static BINARY: LazyLock<PathBuf> = LazyLock::new(|| match env::var_os("POOLKEEPER_BIN") {
        Some(chosen) => chosen.into(),
        None => match cargo::build(Profile::Debug) {
            Ok(binaries) => binaries.poolkeeper,
            Err(error) => panic!("{error:#}"),
        },
    });
    BINARY.clone()
}

/// How a controller's start differs from the usual one.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    command: Vec<String>,
    flags: Vec<String>,
    omitted: Vec<String>,
    environment: Vec<(String, String)>,
}

impl Launch {
    /// Adds `--name=value`, in place of the usual flag of that name if there is one.
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Leaves out a usual flag, such as `--cloud-config`.
    pub fn without(mut self, name: &str) -> Self {
        self.omitted.push(name.into());
        self
    }

    pub fn env(mut self, name: &str, value: impl Into<String>) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Runs this program and its first arguments in place of `poolkeeper run`.
    pub fn command(self, command: Vec<String>) -> Self {
        Self { command, ..self }
    }

    /// Whether this launch sets or leaves out the flag of that name.
    fn overrides(&self, flag: &str) -> bool {
        let mut own = self.flags.iter().chain(&self.omitted);
        own.any(|own| own.split('=').next() == flag.split('=').next())
    }
}

/// A controller process. It runs until it is stopped or its [`World`] is dropped.
#[derive(Clone)]
pub struct Controller {
    process: Arc<Process>,
    launch: Launch,
    may_exit: Arc<AtomicBool>,
}

impl Deref for Controller {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Controller {
    /// Allows the process to end by itself. Otherwise its end fails whatever the test is waiting for.
    pub fn may_exit(&self) {
        self.may_exit.store(true, Ordering::Relaxed);
    }

    pub fn kill(&self) {
        self.may_exit();
        self.process.kill();
    }

    /// Sends SIGTERM and waits for the end.
    pub async fn terminate(&self) -> ExitStatus {
        self.may_exit();
        self.signal(Signal::SIGTERM);
        self.exit().await
    }

    /// Waits for the process to end by itself.
    pub async fn exit(&self) -> ExitStatus {
        self.may_exit();
        for _ in 0..3000 {
            if let Some(status) = self.status() {
                return status;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        panic!("the controller is still running after a minute")
    }

    /// Whether poolkeeper is running and has yet to watch the cluster or stand by. Always false for another program,
    /// whose log is not understood.
    pub(super) fn is_starting(&self) -> bool {
        if self.status().is_some() {
            return false;
        }
        let log = self.log();
        let is_poolkeeper = self.launch.command.is_empty() || log.contains("starting poolkeeper");
        is_poolkeeper && !log.contains("watching ") && !log.contains("standing by")
    }

    pub(super) fn unexpected_exit(&self) -> Option<ExitStatus> {
        self.status()
            .filter(|_| !self.may_exit.load(Ordering::Relaxed))
    }
}

/// What a finished command printed.
#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub async fn of(command: Command) -> Self {
        Self::within(Duration::from_secs(180), command).await
    }

    pub async fn within(limit: Duration, command: Command) -> Self {
        let program = command.get_program().to_owned();
        let mut command = tokio::process::Command::from(command);
        let output = tokio::time::timeout(limit, command.kill_on_drop(true).output()).await;
        let output = output
            .unwrap_or_else(|_| panic!("{} is still running after {limit:?}", program.display()));
        let output =
            output.unwrap_or_else(|error| panic!("cannot run {}: {error}", program.display()));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status,
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(
            self.status.success(),
            "{}\n{}{}",
            self.status,
            self.stdout,
            self.stderr
        );
        self.stdout
    }
}

impl World {
    /// A command that trusts this world's servers and inherits nothing that could lead it to a real cloud or cluster.
    pub fn command(&self, program: impl Into<PathBuf>) -> Command {
        let mut command = Command::new(program.into());
        command.env_clear();
        let inherited = [
            "PATH",
            "TMPDIR",
            "RUST_BACKTRACE",
            "RUST_LOG",
            "LLVM_PROFILE_FILE",
        ];
        command.envs(
            inherited
                .into_iter()
                .filter_map(|name| Some((name, env::var_os(name)?))),
        );
        command
            .env("HOME", self.folder())
            .env("SSL_CERT_FILE", self.authority_file());
        command
            .env("SSL_CERT_DIR", self.folder().join("no-certificates"))
            .env("AZURE_AUTHORITY_HOST", self.azure_url());
        command
    }

    /// `--cloud-config`, `--kubeconfig` and `--cluster-name`.
    pub fn connection_flags(&self) -> Vec<String> {
        self.flags_with(&self.kubeconfig_file())
    }

    fn flags_with(&self, kubeconfig: &Path) -> Vec<String> {
        vec![
            format!("--cloud-config={}", self.config_file().display()),
            format!("--kubeconfig={}", kubeconfig.display()),
            format!("--cluster-name={CLUSTER_NAME}"),
        ]
    }

    /// Starts `poolkeeper run` as the chart's ServiceAccount, for Services alone, without leader election or a port.
    pub fn start(&self) -> Controller {
        self.start_with(Launch::default())
    }

    pub fn start_with(&self, launch: Launch) -> Controller {
        // Another program needs other rights than the chart's, so it runs as the administrator.
        let (mut command, kubeconfig) = match launch.command.split_first() {
            Some((program, arguments)) => {
                let mut command = self.command(program);
                command.args(arguments);
                (command, self.kubeconfig_file())
            }
            None => {
                let mut command = self.command(poolkeeper_binary());
                command.arg("run");
                (command, self.account_kubeconfig_file())
            }
        };
        let mut usual = self.flags_with(&kubeconfig);
        usual.extend(USUAL_FLAGS.map(String::from));
        usual.retain(|flag| !launch.overrides(flag));
        command.args(usual).args(&launch.flags);
        command.envs(launch.environment.iter().cloned());

        let log = self
            .folder()
            .join(format!("controller-{}.log", self.controllers().len() + 1));
        let process =
            Process::spawn(&mut command, &log).unwrap_or_else(|error| panic!("{error:#}"));
        let controller = Controller {
            process: Arc::new(process),
            launch,
            may_exit: Arc::default(),
        };
        self.remember(controller.clone());
        controller
    }

    /// The controller that was started last.
    pub fn controller(&self) -> Controller {
        self.controllers()
            .pop()
            .expect("no controller has been started")
    }

    /// Kills the last controller and starts another like it, which reads the configuration afresh.
    pub fn restart(&self) -> Controller {
        let old = self.controller();
        old.kill();
        self.start_with(old.launch)
    }

    /// Runs `poolkeeper` with these arguments and the [connection flags](World::connection_flags).
    pub async fn poolkeeper(&self, arguments: &[&str]) -> Output {
        let mut command = self.command(poolkeeper_binary());
        command.args(arguments).args(self.connection_flags());
        Output::of(command).await
    }

    /// Runs a tool, such as Helm, as the cluster's administrator.
    pub async fn tool(&self, tool: &Tool, arguments: &[&str]) -> Output {
        let mut command = self.command(tool.path().unwrap_or_else(|error| panic!("{error:#}")));
        command
            .args(arguments)
            .env("KUBECONFIG", self.kubeconfig_file());
        Output::of(command).await
    }

    pub async fn kubectl(&self, arguments: &[&str]) -> Output {
        self.tool(&tools::KUBECTL, arguments).await
    }
}
