//! Builds the chain of policies that a case runs. The policy under test is always last, and no two entries have the
//! same name.

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::Value;

use super::format::Case;
use crate::policy::{Allowances, ChainEntry, Program};

/// One entry of a case's `after`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct EarlierPolicy {
    builtin: Option<String>,
    /// A component, or a folder that holds `policy.wasm`.
    component: Option<String>,
    settings: Value,
    allow: Allowances,
}

/// The policies that run before the policy under test, and the policy under test.
pub fn chain_entries(
    program: &Arc<Program>,
    case: &Case,
    folder: &Path,
) -> Result<(Vec<ChainEntry>, ChainEntry)> {
    let default = ChainEntry::default_policy()?;
    let mut earlier = match &case.after {
        Some(entries) => {
            let chain_entries = entries.iter().map(|entry| chain_entry(entry, folder));
            chain_entries.collect::<Result<_>>().context("after")?
        }
        None if program.name == *default.name => Vec::new(),
        None => vec![default],
    };
    let under_test = ChainEntry {
        settings: case.settings.clone().unwrap_or_default(),
        allow: case.allow,
        ..ChainEntry::new(program.name.as_str(), program.clone())
    };
    // Guard rails find a verdict's allowances by the policy's name, so the names must differ.
    let mut names = vec![under_test.name.clone()];
    for (chain_entry, number) in earlier.iter_mut().zip(1..) {
        if names.contains(&chain_entry.name) {
            chain_entry.name = format!("{}#{number}", chain_entry.name).into();
        }
        names.push(chain_entry.name.clone());
    }
    Ok((earlier, under_test))
}

fn chain_entry(entry: &Value, folder: &Path) -> Result<ChainEntry> {
    let entry = match entry {
        Value::String(name) => EarlierPolicy {
            builtin: Some(name.clone()),
            ..EarlierPolicy::default()
        },
        Value::Object(_) => EarlierPolicy::deserialize(entry)?,
        _ => EarlierPolicy::default(),
    };
    let program = match (entry.builtin, entry.component.map(|path| folder.join(path))) {
        (Some(name), None) => Program::built_in(&name)?,
        (None, Some(path)) if path.is_dir() => Program::read(&path.join("policy.wasm"))?,
        (None, Some(path)) => Program::read(&path)?,
        _ => bail!("expected a built-in policy's name, or one of `builtin` and `component`"),
    };
    Ok(ChainEntry {
        settings: entry.settings,
        allow: entry.allow,
        ..ChainEntry::new(program.name.as_str(), program.clone())
    })
}
