//! Running Cargo.

use std::{
    env,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

#[derive(Clone, Copy)]
pub enum Profile {
    Debug,
    Release,
}

/// The repository's top folder.
pub fn root() -> PathBuf {
    // The variable that Cargo sets at run time stays right when checkouts share a build.
    let packages = env::var_os("CARGO_MANIFEST_DIR").map(PathBuf::from);
    let root = packages
        .iter()
        .flat_map(|package| package.ancestors())
        .find(|folder| folder.join("xtask").is_dir());
    root.map_or_else(
        || Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(""),
        Path::to_owned,
    )
}

/// The main workspace, then those of the Wasm guests.
pub fn workspaces() -> Vec<PathBuf> {
    vec![root(), root().join("guest-sdk"), root().join("policies")]
}

pub fn cargo(folder: &Path) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // `cargo run` sets these for xtask. Some build scripts watch them, and would rebuild what plain Cargo has built.
    let describes_xtask =
        |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(describes_xtask)) {
        command.env_remove(name);
    }
    command.current_dir(folder);
    command
}

pub fn run(command: &mut Command) -> Result<()> {
    let words: Vec<_> = [command.get_program()]
        .into_iter()
        .chain(command.get_args())
        .map(|w| w.to_string_lossy())
        .collect();
    let line = words.join(" ");
    let status = command
        .status()
        .with_context(|| format!("cannot run `{line}`"))?;
    ensure!(status.success(), "`{line}` failed ({status})");
    Ok(())
}

pub struct Binaries {
    pub poolkeeper: PathBuf,
    devtools: PathBuf,
}

impl Binaries {
    /// Tells a task or a test which controller to run, unless the user has.
    pub fn name_controller(&self, command: &mut Command) {
        if env::var_os("POOLKEEPER_BIN").is_none() {
            command.env("POOLKEEPER_BIN", &self.poolkeeper);
        }
    }

    pub fn devtools(&self) -> Command {
        let mut command = Command::new(&self.devtools);
        self.name_controller(&mut command);
        command
    }
}

pub fn build(profile: Profile) -> Result<Binaries> {
    let mut command = cargo(&root());
    // The whole workspace, so that dependencies get the same features as under `cargo test`.
    command.args([
        "build",
        "--workspace",
        "--bins",
        "--message-format=json-render-diagnostics",
    ]);
    if let Profile::Release = profile {
        command.arg("--release");
    }
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo")?;
    ensure!(output.status.success(), "the build failed");
    let messages = String::from_utf8_lossy(&output.stdout);
    let executable = |name: &str| {
        messages
            .lines()
            .filter_map(|line| line.split_once(r#""executable":""#)?.1.split('"').next())
            .map(PathBuf::from)
            .find(|path| path.ends_with(name))
            .with_context(|| format!("{name} was not built"))
    };
    Ok(Binaries {
        poolkeeper: executable("poolkeeper")?,
        devtools: executable("devtools")?,
    })
}

/// Replaces this process with `devtools`, which has the tasks that need the controller's crates.
pub fn launch(profile: Profile, arguments: &[String]) -> Result<()> {
    Err(build(profile)?.devtools().args(arguments).exec()).context("cannot run devtools")
}
