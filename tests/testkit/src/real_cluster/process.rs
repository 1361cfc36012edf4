//! Child processes that cannot outlive this one, their ports, and their scratch folder.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    net::{Ipv4Addr, TcpListener},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{LazyLock, Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result};
use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, SysconfVar, sysconf},
};
use tempfile::TempDir;

/// Two shells that wait for their input to close, which happens however this process ends. One then kills the
/// process group that every child joins; the other removes the scratch folder.
struct Cleanup {
    process_killer: Child,
    _folder_remover: Child,
    folder: PathBuf,
}

static CLEANUP: LazyLock<Cleanup> = LazyLock::new(|| {
    let folder = TempDir::with_prefix("poolkeeper-")
        .expect("the temporary folder is writable")
        .keep();
    let wait_then = |script: &str| {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &format!("read -r _; {script}"), "sh"])
            .arg(&folder)
            .process_group(0);
        shell
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("sh is on PATH")
    };
    Cleanup {
        process_killer: wait_then("kill -KILL 0"),
        _folder_remover: wait_then("sleep 1; rm -rf \"$1\""),
        folder,
    }
});

/// A new folder that goes away when dropped, or else with this process.
pub fn scratch_folder() -> Result<TempDir> {
    Ok(TempDir::new_in(&CLEANUP.folder)?)
}

/// A free loopback port, below those that the system gives to outgoing connections, so that it stays free.
pub fn free_port() -> u16 {
    static GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let mut given = GIVEN.lock().unwrap_or_else(PoisonError::into_inner);
    loop {
        let port = fastrand::u16(11_000..30_000);
        if given.insert(port) && TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok() {
            return port;
        }
    }
}

/// What a process has used, from Linux's `/proc`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub cpu: Duration,
    pub resident_mib: f64,
    pub peak_mib: f64,
}

/// A running program whose output goes to a file. Dropping it kills it.
pub struct Process {
    child: Mutex<Child>,
    pid: u32,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: &Path) -> Result<Self> {
        let output = File::options().create(true).append(true).open(log)?;
        command
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output);
        let child = command
            .process_group(CLEANUP.process_killer.id() as i32)
            .spawn();
        let child =
            child.with_context(|| format!("cannot run {}", command.get_program().display()))?;
        Ok(Self {
            pid: child.id(),
            child: Mutex::new(child),
            log: log.into(),
        })
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Everything that it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// `None` while it runs.
    pub fn status(&self) -> Option<ExitStatus> {
        self.child
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .try_wait()
            .ok()
            .flatten()
    }

    pub fn signal(&self, signal: Signal) {
        if self.status().is_none() {
            kill(Pid::from_raw(self.pid as i32), signal).ok();
        }
    }

    /// Kills it and waits until it is gone.
    pub fn kill(&self) {
        let mut child = self.child.lock().unwrap_or_else(PoisonError::into_inner);
        child.kill().ok();
        child.wait().ok();
    }

    /// `None` where there is no `/proc`, or once the process is gone.
    pub fn usage(&self) -> Option<Usage> {
        let read = |file: &str| fs::read_to_string(format!("/proc/{}/{file}", self.pid)).ok();
        let (stat, status) = (read("stat")?, read("status")?);
        // utime and stime are the 12th and 13th fields after the name, which may hold spaces.
        let user_and_system = stat.rsplit(')').next()?.split_whitespace().skip(11).take(2);
        let ticks: f64 = user_and_system
            .filter_map(|ticks| ticks.parse::<f64>().ok())
            .sum();
        let mib = |field: &str| {
            let kib = status
                .lines()
                .find_map(|line| line.strip_prefix(field))?
                .split_whitespace()
                .next()?;
            Some(kib.parse::<f64>().ok()? / 1024.0)
        };
        let cpu = Duration::from_secs_f64(ticks / sysconf(SysconfVar::CLK_TCK).ok()?? as f64);
        Some(Usage {
            cpu,
            resident_mib: mib("VmRSS:")?,
            peak_mib: mib("VmHWM:")?,
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The last lines of a log.
pub(super) fn tail(log: &str, count: usize) -> String {
    let lines: Vec<&str> = log.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}
