//! Reads Kubernetes objects as `kubectl get -o yaml` prints them, or as people write them. A misspelt key or a file
//! without objects is an error, so that a mistake never counts as an absent field.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{closest, for_each_document, read_file};
use crate::model::{ArmJson, Cluster, Metadata, readiness_by_node};

const MAX_BYTES: usize = 128 << 20;
const OBJECT_KEYS: [&str; 8] = [
    "apiVersion",
    "kind",
    "metadata",
    "spec",
    "status",
    "addressType",
    "endpoints",
    "ports",
];
const METADATA_KEYS: [&str; 15] = [
    "name",
    "generateName",
    "namespace",
    "selfLink",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "labels",
    "annotations",
    "ownerReferences",
    "finalizers",
    "managedFields",
];

/// Gives `take` the kind and the content of each object in a file. A file without any is an error.
pub fn read(path: &Path, mut take: impl FnMut(&str, Value) -> Result<()>) -> Result<()> {
    let text = read_file(path, MAX_BYTES)?;
    let mut count = 0;
    for_each_document(&text, |document, first_line| {
        for_each_object(document, &mut |kind, object| {
            count += 1;
            take(kind, object)
        })
        .with_context(|| format!("the document from line {first_line}"))
    })
    .with_context(|| path.display().to_string())?;
    ensure!(
        count > 0,
        "{} holds no object; did the command that wrote it fail?",
        path.display()
    );
    Ok(())
}

/// Gives `take` the object, or each item of a list.
pub fn for_each_object(
    mut document: Value,
    take: &mut dyn FnMut(&str, Value) -> Result<()>,
) -> Result<()> {
    let kind = document["kind"].text().to_owned();
    ensure!(!kind.is_empty(), "an object has no `kind`");
    let Some(item_kind) = kind.strip_suffix("List") else {
        return take(&kind, document);
    };
    let Value::Array(items) = document["items"].take() else {
        bail!("a {kind} needs a list under `items`");
    };
    for mut item in items {
        // The API server leaves the kind out of the items of a NodeList.
        if let Some(item) = item.as_object_mut() {
            item.entry("kind").or_insert(item_kind.into());
        }
        for_each_object(item, take)?;
    }
    Ok(())
}

/// Checks the object's name and its outer keys, and then calls `read`. An error from either names the object.
pub fn checked<T>(kind: &str, object: &Value, read: impl FnOnce() -> Result<T>) -> Result<T> {
    let name = object["metadata"]["name"].text();
    ensure!(!name.is_empty(), "a {kind} has no metadata.name");
    check_keys(object, &OBJECT_KEYS)
        .and_then(|()| check_keys(&object["metadata"], &METADATA_KEYS).context("metadata"))
        .and_then(|()| read())
        .with_context(|| format!("{kind} {name}"))
}

/// Templates leave keys without values. As in Kubernetes, such a field is absent, and such a label is empty.
pub fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            for (key, field) in fields {
                match (key.as_str(), field) {
                    ("labels" | "annotations", Value::Object(pairs)) => {
                        let nulls = pairs.values_mut().filter(|value| value.is_null());
                        nulls.for_each(|null| *null = "".into());
                    }
                    (_, field) => remove_nulls(field),
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}

/// Refuses any key that is not in `known`. A misspelt or wrongly indented `labels` would otherwise count as absent.
pub fn check_keys(object: &Value, known: &[&str]) -> Result<()> {
    for (key, value) in object.as_object().into_iter().flatten() {
        if !value.is_null() && !known.contains(&key.as_str()) {
            match closest(key, known.iter().copied()) {
                Some(meant) => bail!("unknown key `{key}`; did you mean `{meant}`?"),
                None => bail!("unknown key `{key}`; check its indentation"),
            }
        }
    }
    Ok(())
}

/// Deserialises an object, with the path of the faulty field in the error.
pub fn convert<T: DeserializeOwned>(object: &Value) -> Result<T> {
    Ok(serde_path_to_error::deserialize(object)?)
}

pub fn set_namespace(cluster: &mut Cluster, object: &Value) -> Result<()> {
    let metadata: Metadata = convert(&object["metadata"])?;
    cluster
        .namespace_labels
        .insert(metadata.name, metadata.labels);
    Ok(())
}

pub fn set_endpoint_slice(cluster: &mut Cluster, object: &Value) {
    let metadata = &object["metadata"];
    let service = format!(
        "{}/{}",
        metadata["namespace"].as_str().unwrap_or("default"),
        metadata["labels"]["kubernetes.io/service-name"].text()
    );
    let nodes = readiness_by_node(object["endpoints"].items().iter().filter_map(|endpoint| {
        let ready = endpoint["conditions"]["ready"].as_bool();
        Some((endpoint["nodeName"].as_str()?.into(), ready))
    }));
    cluster.set_endpoints(&service.into(), &metadata["name"].text().into(), &nodes);
}
