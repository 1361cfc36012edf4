//! The file that `poolkeeper snapshot` writes: a snapshot and the policies in force, as JSON with a format version. The
//! controller answers commands in the same format. Neither holds a secret.

pub mod answer;
mod controller_state;
mod policies;

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::{
    controller_state::{ControllerState, PolicyInUse, StatusMessage},
    policies::SavedEntry,
};
use crate::{
    input,
    model::{Labels, Snapshot},
    policy::Chain,
};

const FORMAT: &str = "poolkeeper-snapshot";
const VERSION: u64 = 1;
const MAX_BYTES: usize = 256 << 20;
/// An annotation whose key holds one of these is saved without its value.
const SECRET_WORDS: [&str; 7] = [
    "password",
    "passwd",
    "secret",
    "token",
    "credential",
    "apikey",
    "privatekey",
];
const REDACTED: &str = "<redacted>";

#[derive(Serialize, Deserialize)]
pub struct Saved {
    format: String,
    version: u64,
    pub policies: Vec<SavedEntry>,
    /// Absent if Azure was read directly.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub controller: Option<ControllerState>,
    pub snapshot: Snapshot,
    /// Only in an answer: one for each policy, in base64 unless it is built in or did not load.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    components: Vec<Option<String>>,
}

impl Saved {
    pub fn new(mut snapshot: Snapshot, chain: &Chain, controller: Option<ControllerState>) -> Self {
        for node in snapshot.cluster.nodes.values_mut() {
            if let Some(annotations) = redacted(&node.metadata.annotations) {
                Arc::make_mut(node).metadata.annotations = annotations;
            }
        }
        for service in snapshot.cluster.services.values_mut() {
            if let Some(annotations) = redacted(&service.metadata.annotations) {
                Arc::make_mut(service).manifest.metadata.annotations = annotations;
            }
        }
        Self {
            format: FORMAT.into(),
            version: VERSION,
            policies: chain.entries().iter().map(SavedEntry::from).collect(),
            controller,
            snapshot,
            components: Vec::new(),
        }
    }

    /// Keys are sorted, so that two snapshots of one cluster can be compared as text.
    pub fn to_text(&self) -> Result<String> {
        let mut file = serde_json::to_value(self)?;
        file["snapshot"].sort_all_objects();
        Ok(serde_json::to_string_pretty(&file)? + "\n")
    }
}

/// The annotations with each possible secret replaced, or `None` if there is nothing to replace.
fn redacted(annotations: &Labels) -> Option<Labels> {
    let mut replaced = Vec::new();
    for key in annotations.keys() {
        let letters = key.to_lowercase().replace(['-', '_'], "");
        if SECRET_WORDS.iter().any(|word| letters.contains(word)) {
            replaced.push((key.clone(), REDACTED.into()));
        }
    }
    (!replaced.is_empty()).then(|| annotations.with(replaced))
}

pub fn read(path: &Path) -> Result<Saved> {
    parse(&input::read_file(path, MAX_BYTES)?)
        .with_context(|| format!("cannot use {}", path.display()))
}

fn parse(text: &str) -> Result<Saved> {
    #[derive(Deserialize)]
    struct Header {
        #[serde(default)]
        format: Value,
        #[serde(default)]
        version: Value,
    }
    let advice = "make one with `poolkeeper snapshot FILE`";
    ensure!(
        text.trim_start().starts_with('{'),
        "it is not a snapshot, which is plain JSON and begins with {{; {advice}"
    );
    let header: Header = serde_json::from_str(text).map_err(|error| match error.is_eof() {
        true => anyhow!("it ends too early; copy it again, or {advice}"),
        false => anyhow!("it is not plain JSON: {error}"),
    })?;
    ensure!(header.format == FORMAT, "it is not a snapshot; {advice}");
    match header.version.as_u64() {
        Some(VERSION) => {}
        Some(other) => bail!(
            "it has version {other}, and this poolkeeper reads version {VERSION}; use a newer one"
        ),
        None => bail!("its `version` is not a whole number"),
    }
    let saved: Saved =
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text))?;
    check_keys(&saved.snapshot)?;
    Ok(saved)
}

/// Lookups trust that each object is filed under its own name, which an edit by hand can undo.
fn check_keys(Snapshot { cluster, azure, .. }: &Snapshot) -> Result<()> {
    let nodes = cluster.nodes.iter().map(|(key, node)| (key, node.name()));
    let services = cluster
        .services
        .iter()
        .map(|(key, service)| (key, &service.key));
    for (key, name) in nodes.chain(services) {
        ensure!(
            key == name,
            "the entry {key} holds an object named {name:?}; give both the same name"
        );
    }
    let ids = (azure
        .load_balancers
        .iter()
        .map(|(key, found)| (key, found.id())))
    .chain(azure.documents.iter().map(|(key, found)| (key, &found.id)))
    .chain(azure.scale_sets.iter().map(|(key, found)| (key, &found.id)))
    .chain(azure.machines.iter().map(|(key, found)| (key, &found.id)))
    .chain(azure.profiles.iter().map(|(key, found)| (key, &found.id)));
    for (key, id) in ids {
        ensure!(
            key == id,
            "the entry {key} holds the resource {id}; give both the same id"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests;
