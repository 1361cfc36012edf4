//! `PoolPolicy` objects.

use anyhow::{Context, ensure};
use arm_simulator::json::Json;
use base64::{Engine, engine::general_purpose::STANDARD};
use http::Method;
use serde_json::{Value, json};

use super::{World, documents};
use crate::checkout;

const POLICIES: &str = "/apis/poolkeeper.io/v1alpha1/poolpolicies";

/// One condition of a status, or null.
pub fn condition<'a>(status: &'a Value, kind: &str) -> &'a Value {
    status["conditions"]
        .items()
        .iter()
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}

impl World {
    /// Installs the chart's CRDs, and waits until the API server can list their objects.
    pub async fn install_crds(&self) {
        let definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
        let group = "/apis/poolkeeper.io/v1alpha1";
        let mut paths = vec![group.to_owned()];
        // A running controller starts to load policies when their CRD appears, so that one is last.
        for file in [
            "poolpolicypart.yaml",
            "snapshotrequest.yaml",
            "poolpolicy.yaml",
        ] {
            let definition = std::fs::read_to_string(checkout("deploy/chart/crds").join(file));
            let definition = documents(&definition.expect("the CRD exists")).remove(0);
            self.kubernetes.create(definitions, &definition).await;
            paths.push(format!(
                "{group}/{}",
                definition["spec"]["names"]["plural"].text()
            ));
        }
        for path in paths {
            self.eventually(async || {
                let found = self.kubernetes.request(Method::GET, &path, None).await?;
                found.with_context(|| format!("{path} is not served yet"))
            })
            .await;
        }
    }

    /// Creates a PoolPolicy, or applies a merge patch to its spec.
    pub async fn set_policy(&self, name: &str, spec: Value) {
        let object = json!({"apiVersion": "poolkeeper.io/v1alpha1", "kind": "PoolPolicy", "metadata": {"name": name}, "spec": spec});
        self.kubernetes.create_or_patch(POLICIES, &object).await;
    }

    pub async fn delete_policy(&self, name: &str) {
        self.kubernetes.delete(&format!("{POLICIES}/{name}")).await;
    }

    /// Puts a component into a ConfigMap, and returns the source that names it.
    pub async fn store_component(&self, name: &str, component: &[u8]) -> Value {
        let object = json!({"metadata": {"name": name}, "binaryData": {"policy.wasm": STANDARD.encode(component)}});
        self.kubernetes
            .create_or_patch("/api/v1/namespaces/kube-system/configmaps", &object)
            .await;
        json!({"configMap": {"name": name}})
    }

    /// Waits until the status is about the current spec, and passes `check`. Returns it.
    pub async fn expect_policy_status(&self, name: &str, check: impl Fn(&Value) -> bool) -> Value {
        self.eventually(async || {
            let mut policy = self.kubernetes.get(&format!("{POLICIES}/{name}")).await;
            let status = policy["status"].take();
            let is_current = status["observedGeneration"] == policy["metadata"]["generation"];
            ensure!(
                is_current && check(&status),
                "PoolPolicy {name} has status {status:#}"
            );
            Ok(status)
        })
        .await
    }

    /// Waits until some condition has that reason and a message that holds `text`. Returns the status.
    pub async fn expect_policy(&self, name: &str, reason: &str, text: &str) -> Value {
        let fits = |condition: &Value| {
            condition["reason"] == reason && condition["message"].text().contains(text)
        };
        self.expect_policy_status(name, |status| status["conditions"].items().iter().any(fits))
            .await
    }
}
