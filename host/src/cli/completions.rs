//! `poolkeeper completions`: a shell script made from the argument parser, so that it has this build's flags.

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Outcome, print};

const EXAMPLES: &str = "\
Examples:
  source <(poolkeeper completions bash)
  poolkeeper completions fish > ~/.config/fish/completions/poolkeeper.fish";

/// Print a script that completes commands and flags in a shell
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The shell
    shell: Shell,
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "poolkeeper", &mut script);
    print(String::from_utf8(script)?);
    Ok(Outcome::Done)
}
