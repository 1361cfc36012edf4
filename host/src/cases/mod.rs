//! Runs a policy's test cases through the controller's own sandbox, chain and guard rails.

mod build;
mod chain;
mod compare;
mod format;
mod invariants;
mod machines;
mod manifests;
mod pools;
mod report;
mod simulate;
#[cfg(test)]
mod tests;
mod verdicts;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};

pub use self::report::{CaseResult, Report};
use self::{
    format::{Case, Expectations},
    invariants::InvariantCheck,
};
use crate::{
    model::{Placement, Snapshot, Topology, Why},
    plan::past_limits,
    policy::{Chain, ChainEntry, Program},
};

/// Runs a case file, or every one in a folder, on a built policy.
///
/// An error means that the component or the cases cannot be found or loaded. Anything else, a malformed case file
/// included, is a failed case in the report.
///
/// ```no_run
/// let report = poolkeeper::cases::run("policy.wasm", "cases")?;
/// assert!(report.passed(), "{report}");
/// # anyhow::Ok(())
/// ```
pub fn run(component: impl AsRef<Path>, cases: impl AsRef<Path>) -> Result<Report> {
    run_program(&Program::read(component.as_ref())?, cases.as_ref(), None)
}

pub(crate) fn run_program(
    program: &Arc<Program>,
    cases: &Path,
    filter: Option<&str>,
) -> Result<Report> {
    let filter = filter.unwrap_or_default();
    let mut results = Vec::new();
    for file in case_files(cases)? {
        let failed = |name: &str, error: anyhow::Error| {
            CaseResult::unusable(&file, name, format!("{error:#}"))
        };
        let cases = match format::read(&file) {
            Ok(cases) => cases,
            Err(error) => {
                results.push(failed("the file cannot be read", error));
                continue;
            }
        };
        for case in cases.iter().filter(|case| case.name.contains(filter)) {
            let mut result =
                run_case(program, case, &file).unwrap_or_else(|error| failed(&case.name, error));
            if result.failures.is_empty() {
                result.verdicts.clear();
            }
            results.push(result);
        }
    }
    ensure!(!results.is_empty(), "no case has {filter:?} in its name");
    Ok(Report { cases: results })
}

fn case_files(cases: &Path) -> Result<Vec<PathBuf>> {
    if cases.exists() && !cases.is_dir() {
        return Ok(vec![cases.into()]);
    }
    let entries = fs::read_dir(cases).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries =
        entries.with_context(|| format!("cannot read the cases in {}", cases.display()))?;
    let is_case = |path: &PathBuf| {
        let is_yaml = path
            .extension()
            .is_some_and(|end| end.eq_ignore_ascii_case("yaml") || end.eq_ignore_ascii_case("yml"));
        is_yaml
            && !path
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    };
    let mut files: Vec<PathBuf> = entries
        .iter()
        .map(fs::DirEntry::path)
        .filter(is_case)
        .collect();
    ensure!(
        !files.is_empty(),
        "{} holds no .yaml file of cases",
        cases.display()
    );
    files.sort();
    Ok(files)
}

fn run_case(program: &Arc<Program>, case: &Case, file: &Path) -> Result<CaseResult> {
    let mut expectations = case
        .steps
        .iter()
        .map(|step| &step.expect)
        .chain([&case.expect]);
    ensure!(
        expectations.any(|expect| *expect != Expectations::default()),
        "`expect` is empty, so the case would check nothing"
    );
    let folder = file.parent().unwrap_or(Path::new("."));
    let mut snapshot = build::snapshot(case, folder)?;
    let (earlier, mut under_test) = chain::chain_entries(program, case, folder)?;
    let chain =
        |under_test: &ChainEntry| Chain::new(earlier.iter().chain([under_test]).cloned().collect());
    let mut result = CaseResult::new(file, &case.name);
    result.failures = check(&snapshot, &chain(&under_test), &case.expect, &mut result)?;

    let mut whole_case = InvariantCheck::new(&case.expect);
    if !result.failures.is_empty() || (case.steps.is_empty() && !whole_case.is_needed()) {
        return Ok(result);
    }
    simulate::prepare(&mut snapshot);
    simulate::settle(
        &mut snapshot,
        &chain(&under_test),
        std::slice::from_mut(&mut whole_case),
    )?;
    for (step, number) in case.steps.iter().zip(1..) {
        let name = step.name.as_ref().map(|name| format!(" ({name})"));
        let name = format!("step {number}{}", name.unwrap_or_default());
        build::apply_step(&mut snapshot, step).context(name.clone())?;
        under_test.settings = step.settings.clone().unwrap_or(under_test.settings);
        under_test.allow = step.allow.unwrap_or(under_test.allow);
        under_test.mode = step.mode.unwrap_or(under_test.mode);
        let mut checks = [whole_case, InvariantCheck::new(&step.expect)];
        simulate::settle(&mut snapshot, &chain(&under_test), &mut checks).context(name.clone())?;
        let this_step;
        [whole_case, this_step] = checks;
        let failures = check(&snapshot, &chain(&under_test), &step.expect, &mut result)?;
        let failures = failures.into_iter().chain(this_step.failures());
        result.failures = failures
            .map(|failure| format!("{name}: {failure}"))
            .collect();
        if !result.failures.is_empty() {
            return Ok(result);
        }
    }
    result.failures = whole_case.failures();
    Ok(result)
}

/// Runs the chain once, records its fuel, memory, log and verdicts in `result`, and returns the differences.
fn check(
    snapshot: &Snapshot,
    chain: &Chain,
    expect: &Expectations,
    result: &mut CaseResult,
) -> Result<Vec<String>> {
    let topology = Topology::new(snapshot);
    let mut evaluation = chain.explain(&topology);
    for (service, reason) in past_limits(&topology, &evaluation.decision) {
        let why = Why {
            policy: "(none)".into(),
            reason: reason.into(),
        };
        evaluation
            .decision
            .placements
            .insert(service, Placement::Refused(why));
    }
    let under_test = evaluation
        .reports
        .last()
        .context("the policy did not run")?;
    (result.fuel, result.memory) = (
        result.fuel.max(under_test.fuel),
        result.memory.max(under_test.memory),
    );
    result.log.clone_from(&under_test.log);
    result.verdicts = verdicts::describe(&topology, &evaluation);
    Ok(compare::failures(expect, &topology, &evaluation))
}
