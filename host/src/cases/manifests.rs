//! Adds the Kubernetes objects of a case's `manifests`. A kind that policies cannot see is an error.

use std::{path::Path, sync::Arc};

use anyhow::{Result, bail};
use serde_json::Value;

use crate::{
    input::manifests::{self, checked, convert},
    model::{ArmJson, Cluster, InternedStr, Node, names, service::ServiceManifest},
};

/// Adds the objects of one entry of `manifests`. Returns the names of the Nodes among them.
pub fn add(cluster: &mut Cluster, entry: &Value, folder: &Path) -> Result<Vec<InternedStr>> {
    let mut nodes = Vec::new();
    let mut take = |kind: &str, object| add_object(cluster, kind, object, &mut nodes);
    match entry.as_str() {
        Some(name) => manifests::read(&folder.join(name), take)?,
        None => manifests::for_each_object(entry.clone(), &mut take)?,
    }
    Ok(nodes)
}

fn add_object(
    cluster: &mut Cluster,
    kind: &str,
    mut object: Value,
    nodes: &mut Vec<InternedStr>,
) -> Result<()> {
    manifests::remove_nulls(&mut object);
    let object = &object;
    match kind {
        "Node" => {
            let node: Node = checked(kind, object, || convert(object))?;
            nodes.push(node.name().clone());
            cluster.nodes.insert(node.name().clone(), node.into());
        }
        "Service" => add_service(cluster, checked(kind, object, || convert(object))?),
        "Namespace" => checked(kind, object, || manifests::set_namespace(cluster, object))?,
        "EndpointSlice" => {
            checked(kind, object, || Ok(()))?;
            manifests::set_endpoint_slice(cluster, object);
        }
        _ => bail!(
            "policies do not see {kind} {}; give only Nodes, Services, Namespaces and EndpointSlices",
            object["metadata"]["name"].text()
        ),
    }
    Ok(())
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
