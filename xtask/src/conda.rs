//! Installing from conda-forge into the user's cache.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

/// `$XDG_CACHE_HOME/poolkeeper`, or `~/.cache/poolkeeper`.
pub fn cache() -> Result<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME")
        .filter(|path| !path.is_empty())
        .map(PathBuf::from);
    let base = chosen.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(base
        .context("there is no home folder to keep tools in: set XDG_CACHE_HOME")?
        .join("poolkeeper"))
}

fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}

/// The installer's subcommand that adds packages under `prefix`.
pub fn verb(prefix: &Path) -> &'static str {
    if prefix.join("conda-meta").is_dir() {
        "install"
    } else {
        "create"
    }
}

/// Installs packages under `prefix`, showing the installer's own progress.
pub fn install(prefix: &Path, packages: &[&str]) -> Result<()> {
    let installer = ["micromamba", "mamba", "conda"]
        .into_iter()
        .find_map(on_path);
    let installer = installer.context("none of micromamba, mamba and conda is on PATH")?;
    fs::create_dir_all(prefix.parent().unwrap_or(prefix))?;
    let lock = File::create(prefix.with_extension("lock"))?;
    lock.lock()?;
    eprintln!(
        "Installing {} from conda-forge into {}",
        packages.join(", "),
        prefix.display()
    );
    let status = Command::new(&installer)
        .arg(verb(prefix))
        .args([
            "--yes",
            "--override-channels",
            "--channel",
            "conda-forge",
            "--prefix",
        ])
        .arg(prefix)
        .args(packages)
        .stdout(std::io::stderr())
        .status()
        .with_context(|| format!("cannot run {}", installer.display()))?;
    ensure!(
        status.success(),
        "{} failed ({status})",
        installer.display()
    );
    Ok(())
}
