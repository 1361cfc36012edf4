//! Property tests draw the same cases on every run.

use proptest::test_runner::{Config, RngSeed};

pub fn cases(count: u32) -> Config {
    Config {
        cases: count,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
