//! A chain from the command line.

use std::{collections::BTreeSet, path::Path, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::{BUILT_IN, Chain, Link, Program, program::DEFAULT};
use crate::{input, model::InternedStr};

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
        let default = (!flags.no_default_policy).then(Link::default_policy);
        flags.over(Vec::from_iter(default.transpose()?))
    }
}

impl PolicyFlags {
    /// Lays the flags over the policies in force. A policy replaces the one of its name, and inherits that one's
    /// settings, allowances and scope. Others run after the default policy.
    pub fn over(&self, mut links: Vec<Link>) -> Result<Chain> {
        let given = self.add_policies(&mut links)?;
        let mut configured = BTreeSet::new();
        for flag in &self.settings {
            let (link, source) = addressee(&mut links, flag).context("--policy-settings")?;
            ensure!(
                configured.insert(link.name.clone()),
                "--policy-settings is given twice for {}; merge the two",
                link.name
            );
            link.settings = read_settings(source)
                .with_context(|| format!("--policy-settings of {}", link.name))?;
        }
        for flag in &self.allowances {
            let (link, allowances) = addressee(&mut links, flag).context("--policy-allow")?;
            for allowance in allowances.split(',') {
                link.allow.grant(allowance).context("--policy-allow")?;
            }
        }
        for link in &links {
            let name = &link.name;
            if (given.contains(name) || configured.contains(name))
                && let Ok(program) = &link.program
                && let Err(problem) = program.validate(&link.settings)
            {
                bail!(
                    "policy {name} refuses its settings (--policy-settings {name}=...): {problem}"
                );
            }
        }
        Ok(Chain::new(links))
    }

    /// Returns the names that are taken by the flags.
    fn add_policies(&self, links: &mut Vec<Link>) -> Result<BTreeSet<InternedStr>> {
        let mut given = BTreeSet::new();
        if self.no_default_policy {
            links.retain(|link| *link.name != *DEFAULT);
        } else {
            given.insert(DEFAULT.into());
        }
        let mut position = usize::from(links.first().is_some_and(|first| *first.name == *DEFAULT));
        for flag in &self.policies {
            let candidate = link(flag).with_context(|| format!("--policy {flag}"))?;
            ensure!(
                given.insert(candidate.name.clone()),
                "two policies are named {}; name this one with --policy NAME={flag}",
                candidate.name
            );
            match links.iter_mut().find(|link| link.name == candidate.name) {
                Some(link) => (link.program, link.mode) = (candidate.program, candidate.mode),
                None => {
                    links.insert(position, candidate);
                    position += 1;
                }
            }
        }
        Ok(given)
    }
}

fn link(flag: &str) -> Result<Link> {
    let is_name =
        |name: &str| !name.is_empty() && !name.contains(['/', '\\']) && !Path::new(flag).exists();
    let (name, source) = flag
        .split_once('=')
        .filter(|(name, _)| is_name(name))
        .unzip();
    let program = program(source.unwrap_or(flag))?;
    Ok(Link::new(name.unwrap_or(&program.name), program.clone()))
}

fn program(source: &str) -> Result<Arc<Program>> {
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

/// The link that `NAME=VALUE` is for, and the value.
fn addressee<'a, 'b>(links: &'a mut [Link], flag: &'b str) -> Result<(&'a mut Link, &'b str)> {
    let names = links
        .iter()
        .map(|link| link.name.as_str())
        .collect::<Vec<_>>()
        .join(", ");
    let found = flag.split_once('=').and_then(|(name, value)| {
        Some((links.iter_mut().find(|link| *link.name == *name)?, value))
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
