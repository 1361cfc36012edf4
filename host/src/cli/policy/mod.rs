//! `poolkeeper policy`: from an empty folder to a published component.

mod build;
mod inspect;
mod manifest;
mod new;
mod push;
mod test;

use std::{
    fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::Result;

use super::Outcome;

/// What `policy build` writes into a policy's folder.
const COMPONENT: &str = "policy.wasm";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a policy in Rust, with a test case
    New(new::Args),
    /// Compile a policy to DIR/policy.wasm
    Build(build::Args),
    /// Run a policy's test cases in the controller's sandbox
    Test(test::Args),
    /// Show a component's name, interface, digest and settings
    Inspect(inspect::Args),
    /// Print a ConfigMap that holds a policy, and a PoolPolicy that runs it
    Manifest(manifest::Args),
    /// Upload a policy to an OCI registry, and print a PoolPolicy that runs it
    Push(push::Args),
}

pub async fn run(command: Command) -> Result<Outcome> {
    match command {
        Command::New(args) => new::run(&args),
        Command::Build(args) => build::run(&args),
        Command::Test(args) => test::run(&args),
        Command::Inspect(args) => inspect::run(&args),
        Command::Manifest(args) => manifest::run(args),
        Command::Push(args) => push::run(args).await,
    }
}

/// The component that a path stands for: itself, or the built one of a policy's folder. Warns if that is stale.
fn component_at(path: &Path) -> Result<PathBuf> {
    if !path.is_dir() {
        return Ok(path.into());
    }
    let component = path.join(COMPONENT);
    anyhow::ensure!(
        component.exists(),
        "{} does not exist yet; run `poolkeeper policy build {}`",
        component.display(),
        path.display()
    );
    if last_change(&path.join("src")) > last_change(&component) {
        eprintln!(
            "warning: {COMPONENT} is older than its source; run `poolkeeper policy build {}`",
            path.display()
        );
    }
    Ok(component)
}

/// When a file, or the newest file under a folder, was written.
fn last_change(path: &Path) -> Option<SystemTime> {
    let metadata = fs::symlink_metadata(path).ok()?;
    if !metadata.is_dir() {
        return metadata.modified().ok();
    }
    fs::read_dir(path)
        .ok()?
        .flatten()
        .filter_map(|entry| last_change(&entry.path()))
        .max()
}
