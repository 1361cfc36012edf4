//! The tasks of `cargo xtask` that need the simulator or a cluster.

mod bench;
mod demo;
mod downloads;
mod simulate;
mod simulator;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Measure a release build, or another controller
    Bench(bench::Options),
    /// Run the controller on a real API server and a simulated Azure
    Demo(demo::Options),
    /// Play random histories of changes, faults and crashes in virtual time
    Simulate(simulate::Options),
    /// Start the ARM simulator alone, for any client
    Simulator(simulator::Options),
    /// Find or fetch the programs that the tests run, and print their paths
    Tools,
}

#[tokio::main]
async fn main() -> Result<()> {
    match Task::parse() {
        Task::Bench(options) => bench::run(options).await,
        Task::Demo(options) => demo::run(options).await,
        // Each history has a runtime of its own.
        Task::Simulate(options) => std::thread::spawn(move || simulate::run(&options))
            .join()
            .expect("no panic escapes"),
        Task::Simulator(options) => simulator::run(options).await,
        Task::Tools => {
            downloads::python::install()?;
            for path in downloads::fetch_all(downloads::FOR_TESTS)? {
                println!("{}", path.display());
            }
            Ok(())
        }
    }
}
