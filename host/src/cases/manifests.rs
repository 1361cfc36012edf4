//! Kubernetes objects as `kubectl get -o yaml` prints them, or as people write them.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    input,
    model::{ArmJson, Cluster, Metadata, Node, Text, names, service::ServiceManifest},
};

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

/// Adds the objects of one entry of `manifests`. Returns the names of the Nodes among them.
pub fn add(cluster: &mut Cluster, entry: &Value, folder: &Path) -> Result<Vec<Text>> {
    let mut added = Added::default();
    let Some(path) = entry.as_str().map(|name| folder.join(name)) else {
        add_object(cluster, entry.clone(), &mut added)?;
        return Ok(added.nodes);
    };
    let text = input::read_file(&path, MAX_BYTES)?;
    input::for_each_document(&text, |object, first_line| {
        add_object(cluster, object, &mut added)
            .with_context(|| format!("the document from line {first_line}"))
    })
    .with_context(|| path.display().to_string())?;
    ensure!(
        added.count > 0,
        "{} holds no object; did the command that wrote it fail?",
        path.display()
    );
    Ok(added.nodes)
}

#[derive(Default)]
struct Added {
    count: usize,
    nodes: Vec<Text>,
}

fn add_object(cluster: &mut Cluster, mut object: Value, added: &mut Added) -> Result<()> {
    let kind = object["kind"].text().to_owned();
    ensure!(!kind.is_empty(), "an object has no `kind`");
    if let Some(item_kind) = kind.strip_suffix("List") {
        let Value::Array(items) = object["items"].take() else {
            bail!("a {kind} needs a list under `items`");
        };
        for mut item in items {
            // The API server leaves the kind out of the items of a NodeList.
            if let Some(item) = item.as_object_mut() {
                item.entry("kind").or_insert(item_kind.into());
            }
            add_object(cluster, item, added)?;
        }
        return Ok(());
    }
    remove_nulls(&mut object);
    let object = &object;
    let name = object["metadata"]["name"].text();
    ensure!(!name.is_empty(), "a {kind} has no metadata.name");
    match kind.as_str() {
        "Node" => {
            let node: Node = convert(object).with_context(|| format!("Node {name}"))?;
            added.nodes.push(node.name().clone());
            cluster.nodes.insert(node.name().clone(), node.into());
        }
        "Service" => add_service(
            cluster,
            convert(object).with_context(|| format!("Service {name}"))?,
        ),
        "Namespace" => {
            let metadata: Metadata =
                convert(&object["metadata"]).with_context(|| format!("Namespace {name}"))?;
            cluster
                .namespace_labels
                .insert(metadata.name, metadata.labels);
        }
        "EndpointSlice" => {
            let namespace = object["metadata"]["namespace"]
                .as_str()
                .unwrap_or("default");
            let service = format!(
                "{namespace}/{}",
                object["metadata"]["labels"]["kubernetes.io/service-name"].text()
            );
            let mut nodes = BTreeMap::<Text, bool>::new();
            for endpoint in object["endpoints"].items() {
                if let Some(node) = endpoint["nodeName"].as_str() {
                    *nodes.entry(node.into()).or_default() |=
                        endpoint["conditions"]["ready"] != false;
                }
            }
            cluster.set_endpoints(&service.into(), &name.into(), &nodes);
        }
        _ => bail!(
            "policies do not see {kind} {name}; give only Nodes, Services, Namespaces and EndpointSlices"
        ),
    }
    added.count += 1;
    check_keys(object, &OBJECT_KEYS)
        .and_then(|()| check_keys(&object["metadata"], &METADATA_KEYS).context("metadata"))
        .with_context(|| format!("{kind} {name}"))
}

/// Templates leave keys without values. As in Kubernetes, such a field is absent, and such a label is empty.
fn remove_nulls(value: &mut Value) {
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

/// A misspelt or wrongly indented `labels` would otherwise leave a case passing on a node without labels.
fn check_keys(object: &Value, known: &[&str]) -> Result<()> {
    let mut keys = object
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.keys());
    match keys.find(|key| !known.contains(&key.as_str())) {
        None => Ok(()),
        Some(key) => match input::closest(key, known.iter().copied()) {
            Some(meant) => bail!("unknown key `{key}`; did you mean `{meant}`?"),
            None => bail!("unknown key `{key}`; check its indentation"),
        },
    }
}

fn convert<T: DeserializeOwned>(object: &Value) -> Result<T> {
    Ok(serde_path_to_error::deserialize(object)?)
}

/// Gives the Service what the API server would, if it has never been through one.
pub fn add_service(cluster: &mut Cluster, mut manifest: ServiceManifest) {
    let metadata = &mut manifest.metadata;
    metadata.namespace.get_or_insert_with(|| "default".into());
    if metadata.uid.is_empty() {
        metadata.uid = names::md5_hex(&metadata.key());
    }
    cluster
        .services
        .insert(metadata.key(), Arc::new(manifest.into()));
}
