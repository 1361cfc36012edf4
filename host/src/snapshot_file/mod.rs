//! The file that `poolkeeper snapshot` writes: a snapshot and the policies in force, as JSON with a format version.

mod policies;

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::policies::SavedLink;
use crate::{input, model::Snapshot, policy::Chain};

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

#[derive(Deserialize)]
pub struct Saved {
    pub snapshot: Snapshot,
    pub policies: Vec<SavedLink>,
}

/// Keys are sorted, so that two snapshots of one cluster can be compared as text.
pub fn to_text(snapshot: &Snapshot, chain: &Chain) -> Result<String> {
    let mut snapshot = serde_json::to_value(snapshot)?;
    snapshot.sort_all_objects();
    for kind in ["nodes", "services"] {
        snapshot["cluster"][kind]
            .as_object_mut()
            .into_iter()
            .flat_map(|all| all.values_mut())
            .for_each(redact);
    }
    let policies: Vec<SavedLink> = chain.links().iter().map(SavedLink::from).collect();
    let mut file = json!({"format": FORMAT, "version": VERSION, "policies": policies});
    file["snapshot"] = snapshot;
    Ok(serde_json::to_string_pretty(&file)? + "\n")
}

fn redact(object: &mut Value) {
    let annotations = object
        .pointer_mut("/metadata/annotations")
        .and_then(Value::as_object_mut);
    for (key, value) in annotations.into_iter().flatten() {
        let key = key.to_lowercase().replace(['-', '_'], "");
        if SECRET_WORDS.iter().any(|word| key.contains(word)) {
            *value = REDACTED.into();
        }
    }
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
    .chain(azure.holders.iter().map(|(key, found)| (key, &found.id)));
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
