//! `poolkeeper policy build`: Cargo makes a core module, which is then wrapped as a component.

use std::{
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::COMPONENT;
use crate::{
    cli::{Outcome, print},
    input,
    model::ArmJson,
    policy::{self, Program},
};

const TARGET: &str = "wasm32-unknown-unknown";

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  poolkeeper policy build keep-out")]
pub struct Args {
    /// The policy's folder
    #[arg(default_value = ".")]
    dir: PathBuf,
}

pub fn run(Args { dir }: &Args) -> Result<Outcome> {
    let manifest = dir
        .join("Cargo.toml")
        .canonicalize()
        .ok()
        .with_context(|| {
            format!(
                "{0} has no Cargo.toml; start a policy with `poolkeeper policy new {0}`",
                dir.display()
            )
        })?;
    check_target(dir)?;
    let module = input::read_bytes(compile(dir, &manifest)?, policy::MAX_COMPONENT_SIZE)?;
    let component = policy::componentize(&module)?;
    let program = Program::load(&component)?;
    let path = dir.join(COMPONENT);
    fs::write(&path, &component).with_context(|| format!("cannot write {}", path.display()))?;
    let size = component.len().div_ceil(1024);
    print(format!(
        "Built {} {}: {} ({size} KiB, {})\n",
        program.name,
        program.version,
        path.display(),
        program.digest
    ));
    Ok(Outcome::Done)
}

/// Runs in the policy's folder, so that a `rust-toolchain.toml` there counts.
fn tool(variable: &str, usual: &str, dir: &Path) -> Command {
    let mut command = Command::new(env::var_os(variable).unwrap_or_else(|| OsString::from(usual)));
    command.current_dir(dir).stderr(Stdio::inherit());
    command
}

fn check_target(dir: &Path) -> Result<()> {
    let output = tool("RUSTC", "rustc", dir)
        .args(["--print", "target-libdir", "--target", TARGET])
        .output();
    let output = output.context("cannot run rustc; install Rust from https://rustup.rs")?;
    ensure!(
        output.status.success(),
        "rustc does not work in {}",
        dir.display()
    );
    let library = PathBuf::from(String::from_utf8_lossy(&output.stdout).trim());
    ensure!(
        library.is_dir(),
        "Rust's {TARGET} target is not installed; run `rustup target add {TARGET}`"
    );
    Ok(())
}

/// Returns the core module's path.
fn compile(dir: &Path, manifest: &Path) -> Result<PathBuf> {
    let mut cargo = tool("CARGO", "cargo", dir);
    cargo.args([
        "build",
        "--release",
        "--lib",
        "--target",
        TARGET,
        "--message-format=json-render-diagnostics",
    ]);
    let output = cargo
        .output()
        .context("cannot run cargo; install Rust from https://rustup.rs")?;
    ensure!(output.status.success(), "the policy does not compile");
    let messages = String::from_utf8_lossy(&output.stdout);
    for line in messages.lines() {
        let Ok(message) = line.parse::<Value>() else {
            continue;
        };
        if Path::new(message["manifest_path"].text()) != manifest {
            continue;
        }
        let mut files = message["filenames"].items().iter().map(Value::text);
        if let Some(module) = files.find(|name| name.ends_with(".wasm")) {
            return Ok(module.into());
        }
    }
    bail!(
        "Cargo built no Wasm module; {} needs `crate-type = [\"cdylib\"]` under [lib]",
        manifest.display()
    )
}
