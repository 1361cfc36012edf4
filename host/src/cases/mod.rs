//! Runs a policy's test cases through the controller's own sandbox, chain and guard rails.

mod compare;
mod format;
mod machines;
mod manifests;
mod pools;
mod report;
mod scene;
#[cfg(test)]
mod tests;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use self::format::Case;
pub use self::report::{CaseResult, Report};
use crate::{
    model::{Placement, Topology, Why},
    plan::past_limits,
    policy::{Chain, Link, Program},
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
    run_program(&Program::read(component.as_ref())?, cases.as_ref())
}

pub(crate) fn run_program(program: &Arc<Program>, cases: &Path) -> Result<Report> {
    let mut results = Vec::new();
    for file in files(cases)? {
        let failed = |name: &str, error: anyhow::Error| {
            CaseResult::unusable(&file, name, format!("{error:#}"))
        };
        match format::read(&file) {
            Ok(cases) => results.extend(cases.iter().map(|case| {
                run_case(program, case, &file).unwrap_or_else(|error| failed(&case.name, error))
            })),
            Err(error) => results.push(failed("the file cannot be read", error)),
        }
    }
    Ok(Report { cases: results })
}

fn files(cases: &Path) -> Result<Vec<PathBuf>> {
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
    let snapshot = scene::build(case, file.parent().unwrap_or(Path::new(".")))?;
    let topology = Topology::new(&snapshot);
    let mut evaluation = chain(program, case)?.evaluate(&topology);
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
    let failures = compare::failures(&case.expect, &topology, &evaluation)?;
    let own = evaluation
        .reports
        .last()
        .context("the policy did not run")?;
    Ok(CaseResult {
        file: file.into(),
        name: case.name.clone(),
        failures,
        fuel: own.fuel,
        memory: own.memory,
        log: own.log.clone(),
    })
}

/// The policy under test comes last.
fn chain(program: &Arc<Program>, case: &Case) -> Result<Chain> {
    let default = Link::default_policy()?;
    let mut links = match &case.after {
        Some(entries) => entries
            .iter()
            .map(built_in)
            .collect::<Result<_>>()
            .context("after")?,
        None if program.name == *default.name => Vec::new(),
        None => vec![default],
    };
    let mut own = Link::new(program.name.as_str(), program.clone());
    own.settings = case.settings.clone().unwrap_or_default();
    own.allow = case.allow;
    links.push(own);
    Ok(Chain::new(links))
}

fn built_in(entry: &Value) -> Result<Link> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Entry {
        builtin: String,
        #[serde(default)]
        settings: Value,
    }
    let Entry { builtin, settings } = match entry {
        Value::String(name) => Entry {
            builtin: name.clone(),
            settings: Value::Null,
        },
        Value::Object(_) => Entry::deserialize(entry)?,
        _ => bail!("expected a built-in policy's name, or `builtin` and `settings`"),
    };
    Ok(Link {
        settings,
        ..Link::new(builtin.as_str(), Program::built_in(&builtin)?)
    })
}
