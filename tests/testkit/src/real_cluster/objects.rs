//! Services, Nodes, EndpointSlices and events. A Service is named `name` or `namespace/name`.

use arm_simulator::{FleetMachine, Part, json::Json};
use futures::StreamExt;
use serde_json::{Value, json};

use super::World;
use crate::manifests::{Service, annotation_key, split};

fn service_path(service: &str) -> String {
    let (namespace, name) = split(service);
    format!("/api/v1/namespaces/{namespace}/services/{name}")
}

fn ready_condition(status: &str) -> Value {
    let now = format!("{:.0}", jiff::Timestamp::now());
    json!({"type": "Ready", "status": status, "lastTransitionTime": now})
}

#[derive(Clone, Debug)]
pub struct Event {
    /// The kind and name of the object that it is about.
    pub kind: String,
    pub name: String,
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

impl World {
    /// Creates something in Azure and registers the Nodes of its machines. Returns the machines' names.
    pub async fn add(&self, part: impl Part) -> Vec<String> {
        let hosts = self
            .azure(|azure| part.build(azure))
            .unwrap_or_else(|refusal| panic!("{refusal}"));
        self.register(&hosts).await
    }

    /// Adds machines to a group and registers their Nodes. Returns the machines' names.
    pub async fn scale_out(&self, group: &str, count: usize) -> Vec<String> {
        let hosts = self
            .azure(|azure| azure.scale_out(group, count))
            .unwrap_or_else(|refusal| panic!("{refusal}"));
        self.register(&hosts).await
    }

    /// Deletes a machine and its Node.
    pub async fn scale_in(&self, host: &str) {
        self.azure(|azure| azure.remove_machine(host));
        self.delete_node(host).await;
    }

    /// Creates the Nodes of those machines that are meant to have one. Returns all their names.
    pub async fn register(&self, hosts: &[FleetMachine]) -> Vec<String> {
        let create = async |host: &FleetMachine| {
            self.kubernetes.create("/api/v1/nodes", &host.node).await;
        };
        futures::stream::iter(hosts.iter().filter(|host| host.registered))
            .for_each_concurrent(8, create)
            .await;
        hosts.iter().map(|host| host.name.clone()).collect()
    }

    pub async fn node(&self, name: &str) -> Option<Value> {
        self.kubernetes.find(&format!("/api/v1/nodes/{name}")).await
    }

    pub async fn patch_node(&self, name: &str, patch: Value) {
        self.kubernetes
            .patch(&format!("/api/v1/nodes/{name}"), &patch)
            .await;
    }

    pub async fn patch_node_status(&self, name: &str, status: Value) {
        self.kubernetes
            .patch(
                &format!("/api/v1/nodes/{name}/status"),
                &json!({"status": status}),
            )
            .await;
    }

    /// Sets a label, or removes it for `None`.
    pub async fn label_node(&self, name: &str, key: &str, value: Option<&str>) {
        self.patch_node(name, json!({"metadata": {"labels": {key: value}}}))
            .await;
    }

    /// Cordons or uncordons a Node.
    pub async fn set_cordon(&self, name: &str, is_cordoned: bool) {
        self.patch_node(name, json!({"spec": {"unschedulable": is_cordoned}}))
            .await;
    }

    /// Replaces a Node's conditions with what Kubernetes writes when its kubelet stops reporting.
    pub async fn set_unreachable(&self, name: &str) {
        let ready = ready_condition("Unknown");
        self.patch_node_status(name, json!({"conditions": [ready]}))
            .await;
    }

    pub async fn set_ready(&self, name: &str, ready: bool) {
        let node = self.kubernetes.get(&format!("/api/v1/nodes/{name}")).await;
        let others = node["status"]["conditions"]
            .items()
            .iter()
            .filter(|condition| condition["type"] != "Ready");
        let own = ready_condition(if ready { "True" } else { "False" });
        self.patch_node_status(
            name,
            json!({"conditions": others.cloned().chain([own]).collect::<Value>()}),
        )
        .await;
    }

    pub async fn delete_node(&self, name: &str) {
        self.kubernetes
            .delete(&format!("/api/v1/nodes/{name}"))
            .await;
    }

    pub async fn create_namespace(&self, name: &str, labels: Value) {
        self.kubernetes
            .create(
                "/api/v1/namespaces",
                &json!({"metadata": {"name": name, "labels": labels}}),
            )
            .await;
    }

    /// Creates a Service and returns it, with its UID and node ports.
    pub async fn create(&self, service: Service) -> Value {
        let path = format!(
            "/api/v1/namespaces/{}/services",
            service.0["metadata"]["namespace"].text()
        );
        self.kubernetes.create(&path, &service.0).await
    }

    /// Creates a Service and waits for its first address.
    pub async fn expose(&self, service: Service) -> String {
        let name = service.key();
        self.create(service).await;
        self.address(&name).await
    }

    pub async fn find_service(&self, service: &str) -> Option<Value> {
        self.kubernetes.find(&service_path(service)).await
    }

    pub async fn service(&self, service: &str) -> Value {
        self.kubernetes.get(&service_path(service)).await
    }

    pub async fn patch_service(&self, service: &str, patch: Value) -> Value {
        self.kubernetes.patch(&service_path(service), &patch).await
    }

    /// Sets an annotation, or removes it for `None`. See [`annotation_key`].
    pub async fn annotate(&self, service: &str, key: &str, value: Option<&str>) {
        self.patch_service(
            service,
            json!({"metadata": {"annotations": {annotation_key(key): value}}}),
        )
        .await;
    }

    /// Asks for a Service's deletion without waiting for it.
    pub async fn begin_deleting(&self, service: &str) {
        self.kubernetes.delete(&service_path(service)).await;
    }

    /// Says that a Service has one ready endpoint on each of these nodes.
    pub async fn set_endpoints(&self, service: &str, nodes: &[impl AsRef<str>]) {
        let (namespace, name) = split(service);
        let endpoint = |(index, node): (usize, &str)| {
            let address = format!("10.244.{}.{}", index / 250, index % 250 + 1);
            json!({"addresses": [address], "nodeName": node, "conditions": {"ready": true}})
        };
        let slice = json!({
            "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}},
            "addressType": "IPv4",
            "endpoints": nodes.iter().map(AsRef::as_ref).enumerate().map(endpoint).collect::<Value>(),
        });
        let slices = format!("/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices");
        self.kubernetes.create_or_patch(&slices, &slice).await;
    }

    /// Every event in the cluster, in the order in which they were last written.
    pub async fn events(&self) -> Vec<Event> {
        let mut events = self.kubernetes.list("/api/v1/events").await;
        events.sort_by_key(|event| {
            event["metadata"]["resourceVersion"]
                .text()
                .parse::<u64>()
                .ok()
        });
        let convert = |event: &Value| Event {
            kind: event["involvedObject"]["kind"].text().into(),
            name: event["involvedObject"]["name"].text().into(),
            warning: event["type"] == "Warning",
            reason: event["reason"].text().into(),
            message: event["message"].text().into(),
        };
        events.iter().map(convert).collect()
    }
}
