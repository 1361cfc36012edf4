//! The watched kinds. Each is parsed straight into the few fields that matter, and has a placeholder for an object that
//! cannot be parsed, so that such an object is not taken for deleted.

use serde::{Deserialize, de::DeserializeOwned};

use super::Observed;
use crate::model::{
    DRAINED_CONDITION, InternedStr, Labels, Metadata, Node, ProviderId, Service, readiness_by_node,
    service::{ServiceManifest, ServiceSpec},
};

const SERVICE_NAME_LABEL: &str = "kubernetes.io/service-name";

pub trait Watched: DeserializeOwned + Send + 'static {
    const PATH: &'static str;
    const LABEL_SELECTOR: Option<&'static str> = None;

    fn metadata(&mut self) -> &mut Metadata;

    fn into_observed(self) -> Observed;

    /// What stands for an object that exists but cannot be parsed, so that it is not taken for deleted.
    fn unreadable(metadata: Metadata, cause: &str) -> Observed;
}

impl Watched for Node {
    const PATH: &'static str = "/api/v1/nodes";

    fn metadata(&mut self) -> &mut Metadata {
        &mut self.metadata
    }

    fn into_observed(mut self) -> Observed {
        for condition in &mut self.status.conditions {
            if !condition.kind.starts_with(DRAINED_CONDITION) {
                condition.message = InternedStr::default();
            }
        }
        self.spec.taints.shrink_to_fit();
        self.spec.pod_ranges.shrink_to_fit();
        self.status.conditions.shrink_to_fit();
        self.status.addresses.shrink_to_fit();
        Observed::Node(self.into())
    }

    fn unreadable(metadata: Metadata, _: &str) -> Observed {
        let mut node = Self {
            metadata,
            ..Self::default()
        };
        node.spec.provider_id = ProviderId::Foreign("unreadable".into());
        node.into_observed()
    }
}

impl Watched for ServiceManifest {
    const PATH: &'static str = "/api/v1/services";

    fn metadata(&mut self) -> &mut Metadata {
        &mut self.metadata
    }

    fn into_observed(mut self) -> Observed {
        // Most Services are of another type and have no finalizer. They have nothing in Azure, so little is kept.
        if self.spec.kind.as_str() != "LoadBalancer" && self.metadata.finalizers.is_empty() {
            self.spec.ports = Vec::new();
            self.metadata.labels = Labels::default();
            self.metadata.annotations = Labels::default();
        }
        Observed::Service(Service::from(self).into())
    }

    fn unreadable(metadata: Metadata, cause: &str) -> Observed {
        // A Service with a finalizer may have resources in Azure, which stay only while it counts as a LoadBalancer.
        let kind = if metadata.finalizers.is_empty() {
            "ClusterIP"
        } else {
            "LoadBalancer"
        };
        let spec = ServiceSpec {
            kind: kind.into(),
            ..ServiceSpec::default()
        };
        let mut service = Service::from(Self {
            metadata,
            spec,
            ..Self::default()
        });
        service.problems = vec![format!(
            "this version of poolkeeper cannot read the Service: {cause}"
        )];
        Observed::Service(service.into())
    }
}

#[derive(Deserialize)]
pub struct Namespace {
    metadata: Metadata,
}

impl Watched for Namespace {
    const PATH: &'static str = "/api/v1/namespaces";

    fn metadata(&mut self) -> &mut Metadata {
        &mut self.metadata
    }

    fn into_observed(self) -> Observed {
        let Metadata {
            name, uid, labels, ..
        } = self.metadata;
        Observed::Namespace { name, uid, labels }
    }

    fn unreadable(metadata: Metadata, _: &str) -> Observed {
        Self { metadata }.into_observed()
    }
}

#[derive(Deserialize)]
pub struct EndpointSlice {
    metadata: Metadata,
    endpoints: Option<Vec<Endpoint>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Endpoint {
    node_name: Option<InternedStr>,
    conditions: Option<EndpointConditions>,
}

#[derive(Deserialize)]
struct EndpointConditions {
    ready: Option<bool>,
}

impl Watched for EndpointSlice {
    const PATH: &'static str = "/apis/discovery.k8s.io/v1/endpointslices";
    /// A headless Service can never have a load balancer.
    const LABEL_SELECTOR: Option<&'static str> =
        Some("kubernetes.io/service-name,!service.kubernetes.io/headless");

    fn metadata(&mut self) -> &mut Metadata {
        &mut self.metadata
    }

    fn into_observed(self) -> Observed {
        let namespace = self.metadata.namespace.as_deref().unwrap_or("default");
        let service = self
            .metadata
            .labels
            .get(SERVICE_NAME_LABEL)
            .unwrap_or_default();
        let endpoints = self.endpoints.into_iter().flatten();
        let nodes = readiness_by_node(endpoints.filter_map(|endpoint| {
            let ready = endpoint.conditions.and_then(|conditions| conditions.ready);
            Some((endpoint.node_name?, ready))
        }));
        Observed::Endpoints {
            service: format!("{namespace}/{service}").into(),
            slice: self.metadata.name,
            nodes,
        }
    }

    fn unreadable(metadata: Metadata, _: &str) -> Observed {
        Self {
            metadata,
            endpoints: None,
        }
        .into_observed()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_service_that_cannot_have_anything_in_azure_keeps_no_ports_or_annotations() {
        for (kind, finalizers, is_kept) in [
            ("ClusterIP", json!([]), false),
            ("ClusterIP", json!(["example.com/cleanup"]), true),
            ("LoadBalancer", json!([]), true),
        ] {
            let metadata = json!({"annotations": {"key": "value"}, "finalizers": finalizers});
            let manifest =
                json!({"metadata": metadata, "spec": {"type": kind, "ports": [{"port": 80}]}});
            let manifest: ServiceManifest = serde_json::from_value(manifest).unwrap();
            let Observed::Service(service) = manifest.into_observed() else {
                panic!("it is no longer a Service")
            };
            assert_eq!(service.options.ports.len(), usize::from(is_kept));
            assert_eq!(service.metadata.annotations.is_empty(), !is_kept);
        }
    }
}
