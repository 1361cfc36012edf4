//! Getting a Rust toolchain that can build policies.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use xtask::conda;

pub const TARGET: &str = "wasm32-unknown-unknown";

/// conda-forge has the target's standard library for only some versions of Rust.
const CONDA_PACKAGES: [&str; 2] = ["rust=1.96.0", "rust-std-wasm32-unknown-unknown=1.96.0"];

fn has_target(rustc: &Path) -> bool {
    let output = Command::new(rustc)
        .args(["--print", "target-libdir", "--target", TARGET])
        .output();
    output.is_ok_and(|output| Path::new(String::from_utf8_lossy(&output.stdout).trim()).is_dir())
}

/// Makes sure that some toolchain has the target: the usual one, through rustup if need be, or else conda-forge's.
/// For the latter, returns the folder that holds its `cargo` and `rustc`.
pub fn ensure() -> Result<Option<PathBuf>> {
    if has_target(Path::new("rustc")) {
        return Ok(None);
    }
    let prefix = conda::cache()?.join("rust-wasm");
    let programs = prefix.join("bin");
    if has_target(&programs.join("rustc")) {
        return Ok(Some(programs));
    }
    eprintln!("Adding the {TARGET} target");
    let added = Command::new("rustup")
        .args(["target", "add", TARGET])
        .status();
    if added.is_ok_and(|status| status.success()) && has_target(Path::new("rustc")) {
        return Ok(None);
    }
    conda::install(&prefix, &CONDA_PACKAGES).with_context(|| {
        format!("cannot get the {TARGET} target from rustup or conda-forge: install either")
    })?;
    Ok(Some(programs))
}
