//! Kubernetes objects as `kubectl get -o yaml` prints them, or as people write them.

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    input,
    model::{ArmJson, Cluster, Metadata, Node, Text, names, service::ServiceManifest},
};

const MAX_BYTES: usize = 128 << 20;

/// Adds the objects of one entry of `manifests`. Returns the names of the Nodes among them.
pub fn add(cluster: &mut Cluster, entry: &Value, folder: &Path) -> Result<Vec<Text>> {
    let mut nodes = Vec::new();
    let Some(path) = entry.as_str().map(|name| folder.join(name)) else {
        add_object(cluster, entry, &mut nodes)?;
        return Ok(nodes);
    };
    let text = input::read_file(&path, MAX_BYTES)?;
    for (first_line, document) in documents(&text) {
        let added = input::parse(document)
            .map_err(Into::into)
            .and_then(|object| add_object(cluster, &object, &mut nodes));
        added.with_context(|| match first_line {
            1 => path.display().to_string(),
            _ => format!("{}, counting from line {first_line}", path.display()),
        })?;
    }
    Ok(nodes)
}

/// The documents of a YAML stream that hold more than comments, each with the number of its first line.
fn documents(text: &str) -> Vec<(usize, &str)> {
    let (mut starts, mut offset) = (vec![(1, 0)], 0);
    for (line, number) in text.split_inclusive('\n').zip(1..) {
        if line.split_whitespace().next() == Some("---") && line.starts_with('-') {
            starts.push((number, offset));
        }
        offset += line.len();
    }
    let ends = starts
        .iter()
        .skip(1)
        .map(|(_, start)| *start)
        .chain([text.len()]);
    let has_content = |line: &str| {
        !matches!(
            line.trim_start_matches("---").trim().chars().next(),
            None | Some('#' | '%')
        )
    };
    let all = starts
        .iter()
        .zip(ends)
        .map(|((number, start), end)| (*number, &text[*start..end]));
    all.filter(|(_, document)| document.lines().any(has_content))
        .collect()
}

fn add_object(cluster: &mut Cluster, object: &Value, nodes: &mut Vec<Text>) -> Result<()> {
    let kind = object["kind"].text();
    ensure!(!kind.is_empty(), "an object has no `kind`");
    if kind == "List" {
        return object["items"]
            .items()
            .iter()
            .try_for_each(|item| add_object(cluster, item, nodes));
    }
    let name = object["metadata"]["name"].text();
    ensure!(!name.is_empty(), "a {kind} has no metadata.name");
    match kind {
        "Node" => {
            let node: Node = convert(object).with_context(|| format!("Node {name}"))?;
            nodes.push(node.name().clone());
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
            let hosts = object["endpoints"]
                .items()
                .iter()
                .filter_map(|endpoint| endpoint["nodeName"].as_str());
            cluster
                .endpoints
                .entry(service.into())
                .or_default()
                .insert(name.into(), hosts.map(Text::from).collect());
        }
        _ => bail!(
            "policies do not see {kind} {name}; give only Nodes, Services, Namespaces and EndpointSlices"
        ),
    }
    Ok(())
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
