//! `poolkeeper policy test`.

use std::{
    fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Result, ensure};

use super::{COMPONENT, component_at, inspect};
use crate::{
    cases,
    cli::{Outcome, Output, print, print_json},
};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  poolkeeper policy test keep-out
  poolkeeper policy test --component drain --cases drain-cases.yaml -o json")]
pub struct Args {
    /// The policy's folder, which holds policy.wasm and cases/
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Test this component or built-in policy instead of DIR/policy.wasm
    #[arg(long, value_name = "FILE|BUILT-IN")]
    component: Option<PathBuf>,
    /// Run this case file or folder instead of DIR/cases
    #[arg(long, value_name = "PATH")]
    cases: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub fn run(
    Args {
        dir,
        component,
        cases,
        output,
    }: &Args,
) -> Result<Outcome> {
    ensure!(
        dir.is_dir(),
        "{} is not a folder; give a single file with --component or --cases",
        dir.display()
    );
    let program = inspect::load(&component.clone().map_or_else(|| component_at(dir), Ok)?)?;
    if component.is_none() && last_change(&dir.join("src")) > last_change(&dir.join(COMPONENT)) {
        eprintln!(
            "warning: {COMPONENT} is older than its source; run `poolkeeper policy build {}`",
            dir.display()
        );
    }
    let report = cases::run_program(
        &program,
        &cases.clone().unwrap_or_else(|| dir.join("cases")),
    )?;
    if output.is_json() {
        print_json(&report)?
    } else {
        print(format!("{report:#}"))
    }
    Ok(if report.passed() {
        Outcome::Done
    } else {
        Outcome::Failed
    })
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
