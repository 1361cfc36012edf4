//! Running Cargo.

use std::{
    env, fs,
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
    let own = env::var_os("CARGO_MANIFEST_DIR")
        .map_or_else(|| env!("CARGO_MANIFEST_DIR").into(), PathBuf::from);
    own.parent().unwrap_or(&own).into()
}

/// The main workspace, then those of the Wasm guests.
pub fn workspaces() -> Vec<PathBuf> {
    let is_workspace = |folder: &PathBuf| {
        fs::read_to_string(folder.join("Cargo.toml"))
            .is_ok_and(|text| text.lines().any(|line| line == "[workspace]"))
    };
    [root(), root().join("guest-sdk"), root().join("policies")]
        .into_iter()
        .filter(is_workspace)
        .collect()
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

/// Builds `poolkeeper` and, beside it, the program that holds the heavier tasks. Returns the latter's path.
pub fn build_tasks(profile: Profile) -> Result<PathBuf> {
    let mut command = cargo(&root());
    command.args([
        "build",
        "--workspace",
        "--message-format=json-render-diagnostics",
    ]);
    // All targets, so that dependencies get the features that tests give them and nothing is built twice.
    command.args(match profile {
        Profile::Debug => ["--all-targets"].as_slice(),
        Profile::Release => &["--release", "--bins"],
    });
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo")?;
    ensure!(output.status.success(), "the build failed");
    let messages = String::from_utf8_lossy(&output.stdout);
    let mut executables = messages
        .lines()
        .filter_map(|line| line.split_once(r#""executable":""#)?.1.split('"').next());
    executables
        .find(|path| path.ends_with("/poolkeeper-tasks"))
        .map(PathBuf::from)
        .context("poolkeeper-tasks was not built")
}

/// Replaces this process with one of the heavier tasks.
pub fn launch(profile: Profile, arguments: &[String]) -> Result<()> {
    Err(Command::new(build_tasks(profile)?).args(arguments).exec())
        .context("cannot run poolkeeper-tasks")
}
