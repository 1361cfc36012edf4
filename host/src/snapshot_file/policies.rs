//! A policy in force, as a snapshot records it. The component stays out of the file: it may be private, and large.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    model::InternedStr,
    policy::{Allowances, ChainEntry, Mode, Program, Scope},
};

#[derive(Serialize, Deserialize)]
pub struct SavedEntry {
    name: InternedStr,
    source: Source,
    settings: Value,
    mode: Mode,
    allow: Allowances,
    #[serde(default, skip_serializing_if = "Scope::is_everything")]
    scope: Scope,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    order: Option<i32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    replaces: Option<InternedStr>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Source {
    Builtin(String),
    Digest(String),
    /// Why the policy could not be loaded.
    Error(String),
}

impl From<&ChainEntry> for SavedEntry {
    fn from(entry: &ChainEntry) -> Self {
        let source = match &entry.program {
            Ok(program) => match program.built_in {
                Some(name) => Source::Builtin(name.into()),
                None => Source::Digest(program.digest.clone()),
            },
            Err(error) => Source::Error(error.clone()),
        };
        Self {
            name: entry.name.clone(),
            source,
            settings: entry.settings.clone(),
            mode: entry.mode,
            allow: entry.allow,
            scope: entry.scope.clone(),
            order: entry.order,
            replaces: entry.replaces.clone(),
        }
    }
}

impl From<SavedEntry> for ChainEntry {
    fn from(
        SavedEntry {
            name,
            source,
            settings,
            mode,
            allow,
            scope,
            order,
            replaces,
        }: SavedEntry,
    ) -> Self {
        let program = match source {
            Source::Builtin(builtin) => {
                Program::built_in(&builtin).map_err(|error| error.to_string())
            }
            Source::Digest(digest) => Err(format!(
                "a snapshot holds no components; give this one ({digest}) with --policy {name}=FILE"
            )),
            Source::Error(error) => Err(error),
        };
        Self {
            name,
            program,
            settings,
            mode,
            allow,
            scope,
            order,
            replaces,
        }
    }
}
