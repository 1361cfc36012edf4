//! Shares its name with the end-to-end tests in `tests/`: Cargo rebuilds a binary only for its own package's tests,
//! so this makes `cargo test --workspace --test e2e` run them on a fresh one.

use std::process::Command;

#[test]
fn the_binary_prints_its_help() {
    let output = Command::new(env!("CARGO_BIN_EXE_poolkeeper"))
        .arg("--help")
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
}
