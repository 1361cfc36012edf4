//! The Python programs that build and check the example policy, in a virtual environment in the cache.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::Command,
};

use anyhow::{Context, Result, ensure};
use testkit::tools;
use xtask::conda;

const REQUIREMENTS: &str = include_str!("../../../../policies/python/requirements.txt");

/// Installs `componentize-py`, `mypy` and `ruff`, unless they are current.
pub fn install() -> Result<()> {
    let cache = conda::cache()?;
    fs::create_dir_all(&cache)?;
    let lock = File::create(cache.join("python-policy.lock"))?;
    lock.lock()?;
    let environment = tools::python_environment()?;
    let (programs, installed) = (environment.join("bin"), environment.join("installed.txt"));
    if fs::read_to_string(&installed).is_ok_and(|text| text == REQUIREMENTS) {
        return Ok(());
    }
    eprintln!(
        "Installing the example policy's Python tools into {}",
        environment.display()
    );
    let create = |python: PathBuf| {
        succeed(
            Command::new(python)
                .args(["-m", "venv", "--clear"])
                .arg(&environment),
        )
    };
    create("python3".into())
        .or_else(|_| {
            conda::install(&cache.join("python"), &["python"]).and_then(|()| create(cache.join("python/bin/python3")))
        })
        .context("cannot make a virtual environment: install Python 3 with its venv module, or micromamba")?;
    succeed(
        Command::new(programs.join("pip"))
            .args(["install", "--quiet"])
            .args(REQUIREMENTS.lines()),
    )?;
    fs::write(installed, REQUIREMENTS)?;
    Ok(())
}

fn succeed(command: &mut Command) -> Result<()> {
    let status = command
        .status()
        .with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed ({status})");
    Ok(())
}
