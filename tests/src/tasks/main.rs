//! The tasks of `cargo xtask` that need the simulator or the harness.

mod simulator;

use anyhow::Result;
use clap::Parser;
use poolkeeper_tests::{bench, tools};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Measure a release build, or another controller
    Bench(bench::Options),
    /// Start the ARM simulator alone, for any client
    Simulator(simulator::Options),
    /// Find or fetch the programs that the tests run, and print their paths
    Tools,
}

#[tokio::main]
async fn main() -> Result<()> {
    match Task::parse() {
        Task::Bench(options) => bench::run(options).await,
        Task::Simulator(options) => simulator::run(options).await,
        Task::Tools => {
            tools::python_programs()?;
            tools::FOR_TESTS.iter().try_for_each(|tool| tool.path().map(|path| println!("{}", path.display())))
        }
    }
}
