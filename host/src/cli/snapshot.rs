//! `poolkeeper snapshot`: saves what the read-only commands need to work offline. An incomplete snapshot is saved
//! too, but the command then fails and lists what is missing.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::{
    Outcome,
    page::{Page, count},
    print,
    survey::LiveSource,
};
use crate::snapshot_file::Saved;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  poolkeeper snapshot prod.json
  poolkeeper snapshot --cloud-config azure.json --cluster-name prod prod.json")]
pub struct Args {
    /// The file to write, or - for standard output
    #[arg(default_value = "-")]
    file: PathBuf,
    #[command(flatten)]
    live: LiveSource,
}

pub async fn run(Args { file, live }: Args) -> Result<Outcome> {
    let survey = live.survey(|_| {}).await?;
    let (snapshot, controller) = (survey.snapshot.clone(), survey.controller.clone());
    let text = Saved::new(snapshot, &survey.chain, controller).to_text()?;
    let mut page = Page::default();
    if file.as_os_str() == "-" {
        print(text);
    } else {
        replace(&file, &text).with_context(|| format!("cannot write {}", file.display()))?;
        let cluster = &survey.snapshot.cluster;
        let (nodes, services) = (
            count(cluster.nodes.len(), "node"),
            count(cluster.services.len(), "Service"),
        );
        page.line(format!(
            "Saved {nodes} and {services} to {}",
            file.display()
        ));
    }
    let gaps = survey.gaps();
    page.list("The snapshot is incomplete", &gaps);
    anstream::eprint!("{page}");
    Ok(Outcome::done_if(gaps.is_empty()))
}

/// Writes a file in one step and for its owner alone, so that a failure leaves the old one whole.
fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    // A symbolic link, pipe or device has to be written through, not replaced.
    if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return std::fs::write(path, text);
    }
    let path = std::path::absolute(path)?;
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(text.as_bytes())?;
    file.persist(&path)?;
    Ok(())
}
