//! `poolkeeper policy inspect`: loads a component as the controller would, and prints how it describes itself.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use serde_json::json;

use super::component_at;
use crate::{
    cli::{Outcome, Output, print, print_json},
    policy::{self, Program},
};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  poolkeeper policy inspect keep-out/policy.wasm
  poolkeeper policy inspect selector")]
pub struct Args {
    /// A component, a policy's folder, or the name of a built-in policy
    #[arg(value_name = "FILE")]
    file: PathBuf,
    #[command(flatten)]
    output: Output,
}

pub fn run(Args { file, output }: &Args) -> Result<Outcome> {
    let program = load(file)?;
    let Program {
        name,
        version,
        digest,
        size,
        settings_schema,
        ..
    } = &*program;
    let interface = policy::INTERFACE;
    if output.is_json() {
        print_json(&json!({
            "name": name, "version": version, "interface": interface, "digest": digest, "size": size,
            "settingsSchema": settings_schema,
        }))?;
    } else {
        print(format!(
            "Name:      {name}\nVersion:   {version}\nInterface: {interface}\nDigest:    {digest}\n\
             Size:      {} KiB\nSettings schema:\n{settings_schema:#}\n",
            size.div_ceil(1024)
        ));
    }
    Ok(Outcome::Done)
}

/// A bare built-in name means that policy, as it does for `--policy`.
pub(super) fn load(path: &Path) -> Result<Arc<Program>> {
    match policy::BUILT_IN
        .iter()
        .find(|(name, _)| path.as_os_str() == *name)
    {
        Some((name, _)) => Ok(Program::built_in(name)?),
        None => Program::read(&component_at(path)?),
    }
}
