//! The interface is language-neutral: a policy in Python passes its cases in the controller's sandbox.

use std::{path::Path, process::Command};

use testkit::{checkout, tools::python_environment};

#[test]
fn the_python_example_is_clean_builds_and_passes_its_cases() {
    let programs = python_environment().unwrap().join("bin");
    assert!(
        programs.is_dir(),
        "the Python tools are missing: run `cargo xtask tools`"
    );
    let scratch = tempfile::tempdir().unwrap();
    let source = checkout("policies/python");
    let (bindings, component) = (
        scratch.path().join("bindings"),
        scratch.path().join("policy.wasm"),
    );
    let run = |line: &str, last: &Path| {
        let mut words = line.split(' ');
        let mut command = Command::new(programs.join(words.next().unwrap()));
        let output = command
            .args(words)
            .arg(last)
            .current_dir(&source)
            .env("MYPYPATH", &bindings)
            .output()
            .unwrap();
        let printed = [output.stdout, output.stderr].concat();
        assert!(
            output.status.success(),
            "{line}: {}",
            String::from_utf8_lossy(&printed)
        );
    };
    run("ruff check --no-cache", &source);
    run("ruff format --no-cache --check", &source);
    run("componentize-py -d ../../wit bindings", &bindings);
    run(
        "mypy --strict --follow-imports=silent keep_out.py --cache-dir",
        &scratch.path().join("mypy"),
    );
    run(
        "componentize-py -d ../../wit componentize --stub-wasi keep_out -o",
        &component,
    );

    let report = poolkeeper::cases::run(&component, source.join("cases")).unwrap();
    assert!(report.passed(), "{report}");
}
