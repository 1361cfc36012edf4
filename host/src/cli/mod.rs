//! The command line, with a module for each subcommand. Only `run` changes Azure or the objects that it manages.
//! Results go to standard output, and logs and errors to standard error.

mod allocator;
mod check;
mod completions;
mod connection;
mod explain;
mod invocation;
mod logging;
mod names;
mod output;
mod page;
mod plan;
mod policy;
mod pools;
mod run;
mod snapshot;
mod survey;

use std::{io::Write, process::ExitCode};

use anstyle::AnsiColor;
use clap::{Parser, Subcommand};

pub use self::{
    connection::Connection,
    output::{Output, print, print_json},
};

const AFTER_HELP: &str = "\
Examples:
  poolkeeper check --cloud-config azure.json --cluster-name prod
  poolkeeper run --cloud-config azure.json --cluster-name prod
  poolkeeper explain service shop/web
  poolkeeper policy new my-policy

Exit codes:
  0  success
  1  failure
  2  the command line is wrong
  3  changes were found";

/// The work is mostly waiting, and each thread costs memory on a machine with many cores.
const MAX_THREADS: usize = 4;

/// A Kubernetes cloud controller manager for Azure, with pool membership decided by Wasm policies
#[derive(Parser)]
#[command(name = "poolkeeper", version, after_help = AFTER_HELP, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: logging::Args,
}

#[derive(Subcommand)]
enum Command {
    Run(Box<run::Args>),
    /// Test the configuration, the sign-in and the cluster, changing nothing
    Check(check::Args),
    /// Show every change that the controller would make, changing nothing
    Plan(plan::Args),
    /// List the backend pools, with their Services and members
    Pools(pools::Args),
    /// Show why a node, a Service or a pool is treated as it is
    #[command(subcommand)]
    Explain(explain::Command),
    /// Save a cluster's state, free of secrets, for use offline
    Snapshot(snapshot::Args),
    /// Write, test and publish policies
    #[command(subcommand)]
    Policy(policy::Command),
    Completions(completions::Args),
}

/// How a command ended, short of an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done = 0,
    /// The command has already said what is wrong.
    Failed = 1,
    ChangesFound = 3,
}

impl Outcome {
    fn done_if(succeeded: bool) -> Self {
        if succeeded { Self::Done } else { Self::Failed }
    }
}

async fn dispatch(command: Command) -> anyhow::Result<Outcome> {
    match command {
        Command::Run(args) => run::run(*args).await,
        Command::Check(args) => check::run(args).await,
        Command::Plan(args) => plan::run(args).await,
        Command::Pools(args) => pools::run(args).await,
        Command::Explain(command) => explain::run(command).await,
        Command::Snapshot(args) => snapshot::run(args).await,
        Command::Policy(command) => policy::run(command).await,
        Command::Completions(args) => completions::run(args),
    }
}

pub fn main() -> ExitCode {
    allocator::tune();
    if let Some(compiled) = crate::policy::Compiler::install() {
        return compiled;
    }
    let Cli { command, logging } = invocation::parse();
    logging.start(matches!(command, Command::Run(_)));
    let outcome = execute(command).unwrap_or_else(|error| {
        if logging.is_json() {
            tracing::error!("{error:#}");
        } else {
            let red = AnsiColor::Red.on_default().bold();
            let _ = writeln!(anstream::stderr(), "{red}error:{red:#} {error:#}");
        }
        Outcome::Failed
    });
    ExitCode::from(outcome as u8)
}

fn execute(command: Command) -> anyhow::Result<Outcome> {
    let threads = std::thread::available_parallelism()
        .map_or(2, usize::from)
        .clamp(2, MAX_THREADS);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(dispatch(command));
    // A policy that is still running must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_examples(command: &clap::Command) {
        let help = command
            .get_after_help()
            .map(ToString::to_string)
            .unwrap_or_default();
        let examples: Vec<&str> = help
            .lines()
            .filter(|line| line.starts_with("  poolkeeper "))
            .collect();
        assert!(
            command.has_subcommands() || !examples.is_empty(),
            "{} has no example",
            command.get_name()
        );
        for example in examples {
            let words = example
                .split_whitespace()
                .take_while(|word| !["|", ">"].contains(word));
            assert_eq!(
                invocation::command()
                    .try_get_matches_from(words)
                    .err()
                    .map(|error| error.to_string()),
                None,
                "{example}"
            );
        }
        command.get_subcommands().for_each(check_examples);
    }

    #[test]
    fn every_command_has_examples_that_parse() {
        check_examples(&invocation::command());
    }
}
