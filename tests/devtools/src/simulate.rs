//! `cargo xtask simulate`

use std::{
    collections::BTreeMap,
    sync::{
        Mutex, OnceLock, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    time::Instant,
};

use anyhow::{Result, bail, ensure};
use testkit::histories::{Check, History, Tally};
use tracing_subscriber::{EnvFilter, fmt::format::Writer};

#[derive(clap::Args)]
pub struct Options {
    /// How many histories to play
    #[arg(default_value_t = 1000)]
    count: u64,
    /// The first seed
    #[arg(long, value_name = "SEED", default_value_t = 0)]
    from: u64,
    /// Cut one seed's history to the steps that make it fail, and print each step and write
    #[arg(long, value_name = "SEED", conflicts_with_all = ["count", "from"])]
    replay: Option<u64>,
    /// Leave out lagging reads, late writes and the episodes about access
    #[arg(long)]
    plain: bool,
    /// Threads [default: one for each core]
    #[arg(long)]
    jobs: Option<usize>,
    /// Use a debug build, which is quicker to make and slower to run
    #[arg(long)]
    debug: bool,
}

impl Options {
    fn history(&self, seed: u64) -> History {
        if self.plain {
            History::plain(seed)
        } else {
            History::from_seed(seed)
        }
    }
}

#[derive(Default)]
struct Results {
    played: u64,
    tally: Tally,
    failures: BTreeMap<Check, u64>,
}

pub fn run(options: &Options) -> Result<()> {
    if let Some(seed) = options.replay {
        return replay(seed, options.history(seed));
    }
    let (next, results, began) = (
        AtomicU64::new(0),
        Mutex::new(Results::default()),
        Instant::now(),
    );
    let play = || {
        while let Some(offset) =
            Some(next.fetch_add(1, Ordering::Relaxed)).filter(|offset| *offset < options.count)
        {
            let seed = options.from.wrapping_add(offset);
            let outcome = options.history(seed).run();
            let mut results = results.lock().unwrap_or_else(PoisonError::into_inner);
            match outcome {
                Ok(tally) => results.tally += tally,
                Err(failure) => {
                    println!("seed {seed}: {failure}");
                    *results.failures.entry(failure.check).or_default() += 1;
                }
            }
            results.played += 1;
            if results.played % 500 == 0 {
                eprintln!(
                    "{} of {} in {:.0?}",
                    results.played,
                    options.count,
                    began.elapsed()
                );
            }
        }
    };
    let jobs = options
        .jobs
        .map_or_else(|| std::thread::available_parallelism().map(usize::from), Ok)?;
    std::thread::scope(|scope| (0..jobs.max(1)).for_each(|_| drop(scope.spawn(play))));

    let Results {
        played,
        tally,
        failures,
    } = results.into_inner().unwrap_or_else(PoisonError::into_inner);
    let (failed, hours) = (
        failures.values().sum::<u64>(),
        tally.virtual_time.as_secs() / 3600,
    );
    println!(
        "{} of {played} histories were clean: {} steps, {} ARM calls, {} writes and {hours} virtual hours, in {:.0?}",
        played - failed,
        tally.steps,
        tally.calls,
        tally.writes,
        began.elapsed()
    );
    ensure!(
        failed == 0,
        "{failures:?}. See one with `cargo xtask simulate --replay SEED`"
    );
    Ok(())
}

fn replay(seed: u64, mut history: History) -> Result<()> {
    if let Err(failure) = history.run() {
        history.shrink(failure.check);
    }
    let filter =
        EnvFilter::try_from_default_env().unwrap_or_else(|_| "poolkeeper=warn,testkit=info".into());
    let timer: fn(&mut Writer) -> std::fmt::Result = |writer| {
        static BEGAN: OnceLock<tokio::time::Instant> = OnceLock::new();
        write!(
            writer,
            "{:8.3}",
            BEGAN
                .get_or_init(tokio::time::Instant::now)
                .elapsed()
                .as_secs_f64()
        )
    };
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_timer(timer)
        .with_target(false);
    log.with_ansi(false).init();
    match history.run() {
        Ok(_) => println!("seed {seed} is clean"),
        Err(failure) => bail!("seed {seed}: {failure}"),
    }
    Ok(())
}
