//! `poolkeeper policy`: from an empty folder to a published component.

mod build;
mod inspect;
mod manifest;
mod new;
mod push;
mod test;

use std::path::{Path, PathBuf};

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

/// The component that a path stands for: itself, or the built one of a policy's folder.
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
    Ok(component)
}
