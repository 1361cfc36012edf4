//! Building and reading Service manifests. A Service is named `name` or `namespace/name`.

use arm_simulator::json::{Json, merge};
use serde_json::{Value, json};

/// Adds `service.beta.kubernetes.io/` to a key that has no prefix.
pub fn annotation_key(key: &str) -> String {
    if key.contains('/') {
        key.into()
    } else {
        format!("service.beta.kubernetes.io/{key}")
    }
}

/// The addresses in a Service's status.
pub fn ingress(service: &Value) -> Vec<String> {
    service["status"]["loadBalancer"]["ingress"]
        .items()
        .iter()
        .map(|entry| entry["ip"].text().into())
        .collect()
}

/// The namespace and the name.
pub(crate) fn split(service: &str) -> (&str, &str) {
    service.split_once('/').unwrap_or(("default", service))
}

/// A Service of type LoadBalancer to create. It starts with TCP port 80.
#[derive(Clone, Debug)]
pub struct Service(pub Value);

impl Service {
    pub fn new(service: &str) -> Self {
        let (namespace, name) = split(service);
        let metadata = json!({"name": name, "namespace": namespace});
        Self(json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"type": "LoadBalancer"}}))
            .ports(&[80])
    }

    /// `namespace/name`
    pub fn key(&self) -> String {
        let metadata = &self.0["metadata"];
        format!(
            "{}/{}",
            metadata["namespace"].text(),
            metadata["name"].text()
        )
    }

    /// See [`annotation_key`].
    pub fn annotate(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["annotations"][annotation_key(key)] = value.into();
        self
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["labels"][key] = value.into();
        self
    }

    /// Applies a merge patch to the spec.
    pub fn spec(mut self, patch: Value) -> Self {
        merge(&mut self.0["spec"], &patch);
        self
    }

    pub fn ports(self, ports: &[u16]) -> Self {
        let ports: Value = ports
            .iter()
            .map(|port| json!({"name": format!("tcp-{port}"), "port": port}))
            .collect();
        self.spec(json!({"ports": ports}))
    }

    pub fn internal(self) -> Self {
        self.annotate("azure-load-balancer-internal", "true")
    }

    /// Traffic is then addressed to the nodes and their node ports, and so are the security rules.
    pub fn without_floating_ip(self) -> Self {
        self.annotate("azure-disable-load-balancer-floating-ip", "true")
    }

    /// `externalTrafficPolicy: Local`
    pub fn local(self) -> Self {
        self.spec(json!({"externalTrafficPolicy": "Local"}))
    }

    pub fn dual_stack(self) -> Self {
        self.spec(json!({"ipFamilyPolicy": "RequireDualStack", "ipFamilies": ["IPv4", "IPv6"]}))
    }
}

/// 250 KB of valid ranges that cannot be merged: about as much as Kubernetes lets annotations hold.
pub fn pasted_ranges() -> String {
    let mut text = String::from("100.127.0.0/32");
    for number in 0.. {
        if text.len() >= 250_000 {
            break;
        }
        text += &format!(",100.64.{}.{}/32", number / 128, number % 128 * 2);
    }
    text
}
