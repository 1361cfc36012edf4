//! The rules of each built-in policy, and most guard rails, are tested by the cases in `policies/`.

mod chain;
mod containment;
mod faults;
mod fleet;
mod large_clusters;
mod loading;
mod long_annotations;

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{ChainEntry, Program};

fn faulty_path() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/faulty.wasm")
}

fn faulty(settings: Value) -> ChainEntry {
    ChainEntry {
        settings,
        ..ChainEntry::new("faulty", Program::read(&faulty_path()).unwrap())
    }
}

fn built_in(name: &str, settings: Value) -> ChainEntry {
    ChainEntry {
        settings,
        ..ChainEntry::new(name, Program::built_in(name).unwrap())
    }
}
