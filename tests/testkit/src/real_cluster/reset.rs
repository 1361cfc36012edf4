//! Emptying a cluster for its next test: afterwards it holds only what a new API server creates by itself.

use std::time::Duration;

use anyhow::Result;
use arm_simulator::json::Json;
use futures::future::try_join_all;
use http::Method;
use serde_json::{Value, json};

use super::Kubernetes;

const DEFINITIONS: (&str, &str) = ("/apis/apiextensions.k8s.io/v1", "customresourcedefinitions");

/// A test that creates another kind of object adds it here. Namespaces come last.
const COLLECTIONS: &[(&str, &str)] = &[
    (
        "/apis/admissionregistration.k8s.io/v1",
        "validatingadmissionpolicybindings",
    ),
    (
        "/apis/admissionregistration.k8s.io/v1",
        "validatingadmissionpolicies",
    ),
    ("/api/v1", "services"),
    ("/api/v1", "nodes"),
    ("/api/v1", "events"),
    ("/api/v1", "pods"),
    ("/api/v1", "configmaps"),
    ("/api/v1", "secrets"),
    ("/api/v1", "serviceaccounts"),
    ("/apis/apps/v1", "deployments"),
    ("/apis/batch/v1", "jobs"),
    ("/apis/coordination.k8s.io/v1", "leases"),
    ("/apis/discovery.k8s.io/v1", "endpointslices"),
    ("/apis/policy/v1", "poddisruptionbudgets"),
    ("/apis/rbac.authorization.k8s.io/v1", "roles"),
    ("/apis/rbac.authorization.k8s.io/v1", "rolebindings"),
    ("/apis/rbac.authorization.k8s.io/v1", "clusterroles"),
    ("/apis/rbac.authorization.k8s.io/v1", "clusterrolebindings"),
    DEFINITIONS,
    ("/api/v1", "namespaces"),
];

fn is_built_in(plural: &str, metadata: &Value) -> bool {
    let name = metadata["name"].text();
    match plural {
        "services" => name == "kubernetes",
        "namespaces" => {
            ["default", "kube-system", "kube-public", "kube-node-lease"].contains(&name)
        }
        "configmaps" | "leases" => name.contains("apiserver-"),
        _ => metadata["labels"]["kubernetes.io/bootstrapping"] == "rbac-defaults",
    }
}

pub(super) async fn reset(kubernetes: &Kubernetes) -> Result<()> {
    for &(group, plural) in COLLECTIONS {
        let list = kubernetes
            .list_metadata(&format!("{group}/{plural}"))
            .await?;
        try_join_all(
            list.iter().map(|object| {
                delete_unless_built_in(kubernetes, group, plural, &object["metadata"])
            }),
        )
        .await?;
    }
    // The API server removes a definition only after its objects.
    while !kubernetes
        .list_metadata(&format!("{}/{}", DEFINITIONS.0, DEFINITIONS.1))
        .await?
        .is_empty()
    {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

async fn delete_unless_built_in(
    kubernetes: &Kubernetes,
    group: &str,
    plural: &str,
    metadata: &Value,
) -> Result<()> {
    let namespace = metadata["namespace"]
        .as_str()
        .map(|name| format!("/namespaces/{name}"))
        .unwrap_or_default();
    let path = format!("{group}{namespace}/{plural}/{}", metadata["name"].text());
    let send =
        async |method, path: &str, body: Value| kubernetes.request(method, path, Some(&body)).await;
    if is_built_in(plural, metadata) {
        if plural == "namespaces"
            && metadata["labels"]
                .as_object()
                .is_some_and(|labels| labels.len() > 1)
        {
            send(Method::PATCH, &path, json!({"metadata": {"labels": null}})).await?;
        }
        return Ok(());
    }
    if !metadata["finalizers"].items().is_empty() && plural != DEFINITIONS.1 {
        send(
            Method::PATCH,
            &path,
            json!({"metadata": {"finalizers": null}}),
        )
        .await?;
    }
    send(
        Method::DELETE,
        &path,
        json!({"kind": "DeleteOptions", "apiVersion": "v1", "gracePeriodSeconds": 0, "propagationPolicy": "Background"}),
    )
    .await?;
    if plural == "namespaces" {
        // No namespace controller runs here to do this.
        let finalised = json!({"metadata": {"name": metadata["name"]}, "spec": {"finalizers": []}});
        send(Method::PUT, &format!("{path}/finalize"), finalised).await?;
    }
    Ok(())
}
