//! `cargo xtask`: a launcher for the project's tasks. It has next to no dependencies, so that it starts at once.

mod policies;
mod wasm_target;

use std::{env, process::ExitCode};

use anyhow::{Result, bail};
use xtask::cargo::{self, Profile, cargo, run};

const HELP: &str = "\
Usage: cargo xtask <TASK>

  demo [--keep]         Run the controller on a real API server and a simulated Azure
  test [FILTER]         Fetch the tools and run every test
  lint                  Check formatting and run clippy
  policies [--check]    Rebuild the committed Wasm components, or check that they are current
  bench [WORKLOAD]...   Measure a release build, or another controller
  simulate [COUNT]      Play random histories of changes, faults and crashes in virtual time
  simulator FLEET.yaml  Start the ARM simulator alone
  tools                 Fetch the tools and print their paths

demo, bench, simulate and simulator take --help.";

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let Err(error) = dispatch(&arguments) else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn dispatch(arguments: &[String]) -> Result<()> {
    let has = |flags: &[&str]| {
        arguments
            .iter()
            .any(|argument| flags.contains(&argument.as_str()))
    };
    match arguments.first().map_or("help", String::as_str) {
        "test" => test(&arguments[1..]),
        "lint" => lint(),
        "policies" if has(&["--check"]) => policies::check(),
        "policies" => policies::build(),
        "bench" | "simulate" if !has(&["--debug", "--help", "-h"]) => {
            cargo::launch(Profile::Release, arguments)
        }
        "bench" | "demo" | "simulate" | "simulator" | "tools" => {
            cargo::launch(Profile::Debug, arguments)
        }
        "help" | "--help" | "-h" => {
            println!("{HELP}");
            Ok(())
        }
        unknown => bail!("there is no task named '{unknown}'\n\n{HELP}"),
    }
}

fn test(filters: &[String]) -> Result<()> {
    policies::check()?;
    let guest_toolchain = wasm_target::ensure()?;
    let binaries = cargo::build(Profile::Debug)?;
    run(binaries.devtools().arg("tools"))?;
    for workspace in cargo::workspaces() {
        let mut command = cargo(&workspace);
        binaries.name_controller(&mut command);
        // For the tests that build a policy.
        command.envs(
            guest_toolchain
                .iter()
                .map(|folder| ("POOLKEEPER_WASM_TOOLCHAIN", folder)),
        );
        // End-to-end tests mostly wait, so four at a time suit even two cores.
        if env::var_os("RUST_TEST_THREADS").is_none()
            && std::thread::available_parallelism()?.get() < 4
        {
            command.env("RUST_TEST_THREADS", "4");
        }
        run(command
            .args(["test", "--workspace", "--no-fail-fast", "--"])
            .args(filters))?;
    }
    Ok(())
}

fn lint() -> Result<()> {
    for workspace in cargo::workspaces() {
        run(cargo(&workspace).args(["fmt", "--all", "--check"]))?;
        run(cargo(&workspace).args([
            "clippy",
            "--workspace",
            "--all-targets",
            "--",
            "--deny",
            "warnings",
        ]))?;
    }
    Ok(())
}
