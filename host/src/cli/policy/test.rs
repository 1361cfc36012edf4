//! `poolkeeper policy test`: runs test cases with the controller's sandbox and guard rails, and needs no cluster.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};

use super::{component_at, inspect};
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
    /// Run only the cases whose name contains this
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub fn run(
    Args {
        dir,
        component,
        cases,
        filter,
        junit,
        output,
    }: &Args,
) -> Result<Outcome> {
    ensure!(
        dir.is_dir(),
        "{} is not a folder; give a single file with --component or --cases",
        dir.display()
    );
    let program = inspect::load(&component.clone().map_or_else(|| component_at(dir), Ok)?)?;
    let cases = cases.clone().unwrap_or_else(|| dir.join("cases"));
    let report = cases::run_program(&program, &cases, filter.as_deref())?;
    if let Some(file) = junit {
        fs::write(file, report.junit())
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    if output.is_json() {
        print_json(&report)?
    } else {
        print(format!("{report:#}"))
    }
    Ok(Outcome::done_if(report.passed()))
}
