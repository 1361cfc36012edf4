//! `--policy` and its companion flags. Every policy that they name or configure is compiled and has accepted its
//! settings before a chain is returned.

use std::{collections::BTreeSet, path::Path, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::{
    input,
    model::InternedStr,
    policy::{BUILT_IN, Chain, ChainEntry, DEFAULT, Program},
};

const MAX_SETTINGS_SIZE: usize = 1 << 20;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Policies")]
pub struct PolicyFlags {
    /// Run a built-in policy or a component after the default one. Repeat to chain several, in order
    #[arg(long = "policy", value_name = "[NAME=]BUILT-IN|FILE")]
    pub policies: Vec<String>,
    /// A policy's settings: a YAML or JSON file, or the object itself in braces
    #[arg(long = "policy-settings", value_name = "NAME=FILE|{...}")]
    pub settings: Vec<String>,
    /// Lift guard rails for a policy: cut-egress, exclude-majority, empty-pool or close-majority
    #[arg(long = "policy-allow", value_name = "NAME=ALLOWANCE,...")]
    pub allowances: Vec<String>,
    /// Leave the default policy out of the chain
    #[arg(long)]
    pub no_default_policy: bool,
}

impl Chain {
    /// Loads every policy and has it check its settings.
    pub fn from_flags(flags: &PolicyFlags) -> Result<Self> {
        let default = (!flags.no_default_policy).then(ChainEntry::default_policy);
        flags.over(Vec::from_iter(default.transpose()?))
    }
}

impl PolicyFlags {
    /// Lays the flags over the policies in force. A policy replaces the one of its name, and inherits that one's
    /// settings, allowances and scope. Others run after the default policy.
    pub fn over(&self, mut entries: Vec<ChainEntry>) -> Result<Chain> {
        let given = self.add_policies(&mut entries)?;
        let mut configured = BTreeSet::new();
        for flag in &self.settings {
            let (entry, source) =
                entry_and_value(&mut entries, flag).context("--policy-settings")?;
            ensure!(
                configured.insert(entry.name.clone()),
                "--policy-settings is given twice for {}; merge the two",
                entry.name
            );
            entry.settings = read_settings(source)
                .with_context(|| format!("--policy-settings of {}", entry.name))?;
        }
        for flag in &self.allowances {
            let (entry, allowances) =
                entry_and_value(&mut entries, flag).context("--policy-allow")?;
            for allowance in allowances.split(',') {
                entry
                    .allow
                    .grant(allowance.parse().context("--policy-allow")?);
            }
        }
        for entry in &entries {
            let name = &entry.name;
            if (given.contains(name) || configured.contains(name))
                && let Ok(program) = &entry.program
                && let Err(problem) = program.validate(&entry.settings)
            {
                bail!(
                    "policy {name} refuses its settings (--policy-settings {name}=...): {problem}"
                );
            }
        }
        Ok(Chain::new(entries))
    }

    /// Returns the names that are taken by the flags.
    fn add_policies(&self, entries: &mut Vec<ChainEntry>) -> Result<BTreeSet<InternedStr>> {
        let mut given = BTreeSet::new();
        if self.no_default_policy {
            entries.retain(|entry| *entry.name != *DEFAULT);
        } else {
            given.insert(DEFAULT.into());
        }
        let mut position =
            usize::from(entries.first().is_some_and(|first| *first.name == *DEFAULT));
        for flag in &self.policies {
            let candidate = load_entry(flag).with_context(|| format!("--policy {flag}"))?;
            ensure!(
                given.insert(candidate.name.clone()),
                "two policies are named {}; name this one with --policy NAME={flag}",
                candidate.name
            );
            match entries
                .iter_mut()
                .find(|entry| entry.name == candidate.name)
            {
                Some(entry) => (entry.program, entry.mode) = (candidate.program, candidate.mode),
                None => {
                    entries.insert(position, candidate);
                    position += 1;
                }
            }
        }
        Ok(given)
    }
}

/// From the value of one `--policy`.
fn load_entry(flag: &str) -> Result<ChainEntry> {
    let is_name =
        |name: &str| !name.is_empty() && !name.contains(['/', '\\']) && !Path::new(flag).exists();
    let (name, source) = flag
        .split_once('=')
        .filter(|(name, _)| is_name(name))
        .unzip();
    let program = load_program(source.unwrap_or(flag))?;
    Ok(ChainEntry::new(
        name.unwrap_or(&program.name),
        program.clone(),
    ))
}

fn load_program(source: &str) -> Result<Arc<Program>> {
    let path = Path::new(source);
    if BUILT_IN.iter().any(|(name, _)| *name == source)
        || (!source.contains(['/', '.']) && !path.exists())
    {
        Ok(Program::built_in(source)?)
    } else if path.is_dir() {
        Program::read(&path.join("policy.wasm"))
    } else {
        Program::read(path)
    }
}

/// The entry that `NAME=VALUE` is for, and the value.
fn entry_and_value<'a, 'b>(
    entries: &'a mut [ChainEntry],
    flag: &'b str,
) -> Result<(&'a mut ChainEntry, &'b str)> {
    let names = entries
        .iter()
        .map(|entry| entry.name.as_str())
        .collect::<Vec<_>>()
        .join(", ");
    let found = flag.split_once('=').and_then(|(name, value)| {
        Some((
            entries.iter_mut().find(|entry| *entry.name == *name)?,
            value,
        ))
    });
    found.with_context(|| {
        format!("begin the value with a policy's name and `=`; the chain has: {names}")
    })
}

/// A policy's settings from a file, or from the text itself if it begins with a brace.
pub fn read_settings(source: &str) -> Result<Value> {
    if source.trim_start().starts_with('{') {
        return Ok(input::parse(source)?);
    }
    match input::parse(&input::read_file(source, MAX_SETTINGS_SIZE)?) {
        // A failed export leaves such a file, and a policy without its settings may admit every node.
        Ok(Value::Null) | Err(input::ParseError::Empty) => {
            bail!("{source} is empty; write {{}} in it if the policy is to have no settings")
        }
        parsed => parsed.with_context(|| format!("cannot read {source}")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const FAULTY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/faulty.wasm");

    fn flags(policies: &[&str], settings: &[&str], allowances: &[&str]) -> anyhow::Result<Chain> {
        let [policies, settings, allowances] = [policies, settings, allowances]
            .map(|all| all.iter().map(ToString::to_string).collect());
        Chain::from_flags(&PolicyFlags {
            policies,
            settings,
            allowances,
            no_default_policy: false,
        })
    }

    #[test]
    fn flags_name_configure_and_allow_each_entry() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("edge.yaml");
        std::fs::write(&file, "nodes: tier=edge\n").unwrap();
        let chain = flags(
            &["edge=selector", FAULTY],
            &[&format!("edge={}", file.display()), "faulty={fault: loop}"],
            &["edge=cut-egress,exclude-majority"],
        );
        let entries = chain.unwrap().entries().to_vec();
        assert_eq!(
            Vec::from_iter(entries.iter().map(|entry| entry.name.as_str())),
            ["default", "edge", "faulty"]
        );
        assert_eq!(
            [&entries[1].settings, &entries[2].settings],
            [&json!({"nodes": "tier=edge"}), &json!({"fault": "loop"})]
        );
        assert!(
            entries[1].allow.cut_egress
                && entries[1].allow.exclude_majority
                && !entries[2].allow.cut_egress
        );
    }

    #[test]
    fn mistakes_in_flags_say_the_fix() {
        for (result, fix) in [
            (
                flags(&["drian"], &[], &[]),
                "there are default, drain, rules, selector, spread",
            ),
            (
                flags(&["missing.wasm"], &[], &[]),
                "cannot read missing.wasm",
            ),
            (flags(&["drain", "drain"], &[], &[]), "--policy NAME=drain"),
            (
                flags(&["drain"], &["spread={}"], &[]),
                "the chain has: default, drain",
            ),
            (
                flags(&["drain"], &["drain={cordon: true}"], &[]),
                "unknown key `cordon`",
            ),
            (flags(&["drain"], &["drain=/dev/null"], &[]), "is empty"),
            (
                flags(&["drain"], &[], &["drain=all"]),
                "is not one of cut-egress",
            ),
        ] {
            let error = format!("{:#}", result.unwrap_err());
            assert!(error.contains(fix), "{error}");
        }
    }
}
