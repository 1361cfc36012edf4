//! `poolkeeper policy new`. The SDK is on no registry, so the new crate gets a copy of the one in this binary.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use crate::{
    cli::{Outcome, names::is_dns_label, print},
    policy,
};

const SDK_FOLDER: &str = "sdk";
const TEMPLATE: [(&str, &str); 4] = [
    ("Cargo.toml", include_str!("template/manifest.toml")),
    ("src/lib.rs", include_str!("template/lib.rs")),
    (
        "cases/keep-out.yaml",
        include_str!("template/keep-out.yaml"),
    ),
    (".gitignore", "/target\n/policy.wasm\n"),
];
/// The crate's name in the template.
const PLACEHOLDER: &str = "new-policy";

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  poolkeeper policy new keep-out")]
pub struct Args {
    /// The folder to create
    dir: PathBuf,
    /// The policy's name [default: the folder's]
    #[arg(long)]
    name: Option<String>,
}

pub fn run(Args { dir, name }: &Args) -> Result<Outcome> {
    let name = match name {
        Some(name) => name.clone(),
        None => name_from(&std::path::absolute(dir)?),
    };
    check_name(&name)?;
    let is_free =
        !dir.exists() || fs::read_dir(dir).is_ok_and(|mut entries| entries.next().is_none());
    ensure!(
        is_free,
        "{} exists and is not an empty folder; choose another",
        dir.display()
    );
    for (path, text) in TEMPLATE {
        write(&dir.join(path), &text.replace(PLACEHOLDER, &name))?;
    }
    for (path, text) in policy::sdk_files() {
        write(&dir.join(SDK_FOLDER).join(path), text)?;
    }
    let dir = dir.display();
    print(format!(
        "Created policy {name} in {dir}. Its rule is in src/lib.rs and its test case in cases/. Next:\n\n  \
         poolkeeper policy build {dir}\n  poolkeeper policy test {dir}\n  \
         poolkeeper policy manifest {dir} | kubectl apply --server-side -f -\n"
    ));
    Ok(Outcome::Done)
}

fn name_from(dir: &Path) -> String {
    let name = dir
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    name.replace(['_', ' ', '.'], "-").trim_matches('-').into()
}

/// The name has to suit a crate, a Kubernetes object and `--policy NAME=FILE`.
fn check_name(name: &str) -> Result<()> {
    let is_label = name.len() <= 63
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && is_dns_label(name);
    ensure!(
        is_label,
        "{name:?} cannot be a policy's name; give --name a letter, then up to 62 of a-z, 0-9 and hyphens"
    );
    let is_taken = policy::BUILT_IN
        .iter()
        .any(|(built_in, _)| *built_in == name)
        || name == "poolkeeper-sdk";
    ensure!(
        !is_taken,
        "poolkeeper itself uses the name {name}; choose another with --name"
    );
    Ok(())
}

fn write(path: &Path, text: &str) -> Result<()> {
    let written = path
        .parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(path, text));
    written.with_context(|| format!("cannot write {}", path.display()))
}
