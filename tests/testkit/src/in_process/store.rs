//! An API server in memory: objects, their defaults and finalizers, and watches that lag.

use std::{sync::Arc, time::Duration};

use arm_simulator::{
    Latency,
    json::{Json, merge},
};
use poolkeeper::{
    azure::inventory::Clock,
    cluster::{Event, Observed, WriteError},
    model::{Cluster, ClusterChange, ClusterEdit, InternedStr, Node, Service, Subject},
};
use serde_json::{Value, json};
use tokio::{sync::mpsc, task::JoinSet, time::Instant};

use crate::manifests::split;

/// Each kind of object has its own watch, so a change to one kind can reach the controller before an earlier change to
/// another.
#[derive(Clone, Copy)]
enum Watch {
    Nodes,
    Services,
    Endpoints,
}

type Observer = Box<dyn FnMut(&Cluster) + Send>;

/// The cluster's objects, as the API server holds them. A Service is named `name` or `namespace/name`.
pub struct Store {
    pub cluster: Cluster,
    pub events: Vec<Event>,
    /// How long a change takes to reach the controller.
    pub lag: Latency,
    /// So many of the controller's next writes fail.
    pub failing_writes: usize,
    /// Each cluster's namespaces have UIDs of their own, and that of `kube-system` identifies it.
    namespace_uid_suffix: &'static str,
    watches: Vec<mpsc::UnboundedSender<(Instant, Observed)>>,
    after_node_change: Option<Observer>,
    clock: Clock,
    random: fastrand::Rng,
    last_node_port: u16,
}

pub(super) fn key(service: &str) -> InternedStr {
    let (namespace, name) = split(service);
    format!("{namespace}/{name}").into()
}

impl Store {
    pub(super) fn new(clock: Clock, seed: u64) -> Self {
        Self {
            cluster: Cluster::default(),
            events: Vec::new(),
            lag: Latency::fixed(Duration::from_millis(5)),
            failing_writes: 0,
            namespace_uid_suffix: "uid",
            watches: Vec::new(),
            after_node_change: None,
            clock,
            random: fastrand::Rng::with_seed(seed),
            last_node_port: 30_000,
        }
    }

    /// Becomes another cluster on the same machines, with no Service. Stop the controller first.
    pub fn become_another_cluster(&mut self) {
        self.namespace_uid_suffix = "other-uid";
        self.cluster.services.clear();
    }

    pub fn after_node_change(&mut self, observer: impl FnMut(&Cluster) + Send + 'static) {
        self.after_node_change = Some(Box::new(observer));
    }

    /// Lists everything and then reports changes, in place of any earlier watch.
    pub(super) fn watch(&mut self, tasks: &mut JoinSet<()>) -> mpsc::Receiver<Observed> {
        let namespaces = ["default", "kube-system"].map(|name| Observed::Namespace {
            name: name.into(),
            uid: format!("{name}-{}", self.namespace_uid_suffix),
            labels: Default::default(),
        });
        let mut listed = Vec::from(namespaces);
        listed.extend(self.cluster.nodes.values().cloned().map(Observed::Node));
        listed.extend(
            self.cluster
                .services
                .values()
                .cloned()
                .map(Observed::Service),
        );
        for service in self.cluster.endpoints.keys() {
            listed.push(self.endpoints_of(service));
        }
        listed.push(Observed::Synced);
        let (sender, receiver) = mpsc::channel(listed.len());
        for observed in listed {
            sender
                .try_send(observed)
                .expect("the channel holds the first lists");
        }
        self.watches.clear();
        for _ in [Watch::Nodes, Watch::Services, Watch::Endpoints] {
            let (watch, mut changes) = mpsc::unbounded_channel();
            let sender = sender.clone();
            self.watches.push(watch);
            tasks.spawn(async move {
                while let Some((due, observed)) = changes.recv().await {
                    tokio::time::sleep_until(due).await;
                    sender.send(observed).await.ok();
                }
            });
        }
        receiver
    }

    fn report(&mut self, watch: Watch, observed: Observed) {
        let due = Instant::now() + self.lag.draw(&mut self.random);
        if let Some(watch) = self.watches.get(watch as usize) {
            watch.send((due, observed)).ok();
        }
    }

    fn report_change(&mut self, subject: &Subject) {
        match subject {
            Subject::Node(name) => {
                if let Some(observer) = &mut self.after_node_change {
                    observer(&self.cluster);
                }
                let node = self.cluster.nodes.get(name).cloned();
                self.report(
                    Watch::Nodes,
                    node.map_or_else(|| Observed::NodeGone(name.clone()), Observed::Node),
                );
            }
            Subject::Service(key) => {
                let service = self.cluster.services.get(key).cloned();
                let observed =
                    service.map_or_else(|| Observed::ServiceGone(key.clone()), Observed::Service);
                self.report(Watch::Services, observed);
            }
        }
    }

    fn set_uid_and_creation_time(&mut self, object: &mut Value) {
        let metadata = &mut object["metadata"];
        if metadata["uid"].is_null() {
            metadata["uid"] = uuid::Uuid::from_u128(self.random.u128(..))
                .to_string()
                .into();
        }
        metadata["creationTimestamp"] = format!("{:.0}", self.clock.now()).into();
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.cluster.nodes.get(name).map(Arc::as_ref)
    }

    pub fn create_node(&mut self, mut node: Value) {
        self.set_uid_and_creation_time(&mut node);
        self.put_node(node);
    }

    /// Applies a merge patch, if the Node exists.
    pub fn patch_node(&mut self, name: &str, patch: Value) {
        if let Some(mut node) = self.node(name).map(|node| json!(node)) {
            merge(&mut node, &patch);
            self.put_node(node);
        }
    }

    pub fn set_ready(&mut self, name: &str, ready: bool) {
        let Some(node) = self.node(name) else { return };
        let others = node
            .status
            .conditions
            .iter()
            .filter(|condition| condition.kind.as_str() != "Ready");
        let status = if ready { "True" } else { "False" };
        let own =
            json!({"type": "Ready", "status": status, "lastTransitionTime": self.clock.now()});
        let conditions: Value = others
            .map(|condition| json!(condition))
            .chain([own])
            .collect();
        self.patch_node(name, json!({"status": {"conditions": conditions}}));
    }

    fn put_node(&mut self, node: Value) {
        let node: Node = serde_json::from_value(node).expect("a Node's manifest");
        let subject = node.subject();
        self.cluster
            .nodes
            .insert(node.name().clone(), Arc::new(node));
        self.report_change(&subject);
    }

    pub fn delete_node(&mut self, name: &str) {
        if self.cluster.nodes.remove(name).is_some() {
            self.report_change(&Subject::Node(name.into()));
        }
    }

    pub fn service(&self, service: &str) -> Option<&Service> {
        self.cluster.services.get(&key(service)).map(Arc::as_ref)
    }

    /// The addresses in a Service's status.
    pub fn ingress(&self, service: &str) -> Vec<String> {
        self.service(service)
            .into_iter()
            .flat_map(Service::ingress)
            .map(|address| address.to_string())
            .collect()
    }

    pub fn create_service(&mut self, mut service: Value) {
        self.set_uid_and_creation_time(&mut service);
        self.put_service(service);
    }

    /// Changes a Service's manifest, if it exists.
    pub fn edit_service(&mut self, service: &str, change: impl FnOnce(&mut Value)) {
        if let Some(mut manifest) = self.service(service).map(|service| json!(service)) {
            change(&mut manifest);
            self.put_service(manifest);
        }
    }

    /// The Service goes once it has no finalizer.
    pub fn delete_service(&mut self, service: &str) {
        let now = self.clock.now();
        self.edit_service(service, |manifest| {
            manifest["metadata"]["deletionTimestamp"] = json!(now)
        });
    }

    /// Stores a Service as the API server would: with node ports allocated, and gone if nothing holds up its deletion.
    fn put_service(&mut self, mut manifest: Value) {
        let spec = &mut manifest["spec"];
        let mut allocate = |port: &mut Value| {
            if port.as_u64().unwrap_or(0) == 0 {
                self.last_node_port += 1;
                *port = self.last_node_port.into();
            }
        };
        spec["ports"]
            .items_mut()
            .iter_mut()
            .for_each(|port| allocate(&mut port["nodePort"]));
        if spec["externalTrafficPolicy"] == "Local" {
            allocate(&mut spec["healthCheckNodePort"]);
        }
        if spec["type"] != "LoadBalancer" {
            manifest["status"] = json!({});
        }
        let service: Service = serde_json::from_value(manifest).expect("a Service's manifest");
        let subject = service.subject();
        if service.metadata.deletion_timestamp.is_some() && service.metadata.finalizers.is_empty() {
            self.cluster.services.remove(&service.key);
        } else {
            self.cluster
                .services
                .insert(service.key.clone(), Arc::new(service));
        }
        self.report_change(&subject);
    }

    /// Says that a Service has ready endpoints on these nodes.
    pub fn set_endpoints(&mut self, service: &str, nodes: &[impl AsRef<str>]) {
        let ready = Vec::from_iter(nodes.iter().map(|node| (node.as_ref(), true)));
        self.set_endpoint_readiness(service, &ready);
    }

    /// Says that a Service has endpoints on these nodes, and for each node whether one of them is ready.
    pub fn set_endpoint_readiness(&mut self, service: &str, nodes: &[(&str, bool)]) {
        let nodes = nodes
            .iter()
            .map(|(node, is_ready)| ((*node).into(), *is_ready));
        let service = key(service);
        self.cluster
            .set_endpoints(&service, &service, &nodes.collect());
        self.report(Watch::Endpoints, self.endpoints_of(&service));
    }

    fn endpoints_of(&self, service: &InternedStr) -> Observed {
        let unready = self.cluster.unready_endpoint_nodes(service);
        let nodes = self.cluster.endpoint_nodes(service).into_iter();
        let nodes = nodes
            .map(|node| (node.clone(), !unready.contains(node)))
            .collect();
        Observed::Endpoints {
            service: service.clone(),
            slice: service.clone(),
            nodes,
        }
    }

    /// One of the controller's writes, with the checks that its real writer and the API server make.
    pub(super) fn write(&mut self, change: &ClusterChange) -> Result<(), WriteError> {
        if let Some(left) = self.failing_writes.checked_sub(1) {
            self.failing_writes = left;
            return Err(WriteError::Failed("the API server is unavailable".into()));
        }
        let now = self.clock.now();
        if !self.accepts(change) {
            return Err(WriteError::Outdated);
        }
        let has_changed = change.apply(&mut self.cluster, now);
        if has_changed {
            self.report_change(&change.subject);
        }
        Ok(())
    }

    /// False if the object was replaced, or has changed so that the edit no longer fits.
    fn accepts(&self, change: &ClusterChange) -> bool {
        match &change.subject {
            Subject::Node(name) => self.node(name).is_some_and(|node| {
                node.metadata.uid == change.uid
                    && change.edit.edited_node(node, self.clock.now()).is_some()
                    && !self.assigns_another_nodes_range(name, &change.edit)
            }),
            Subject::Service(key) => self.service(key).is_some_and(|service| {
                let is_late = match change.edit {
                    ClusterEdit::AddFinalizer(_) => service.metadata.deletion_timestamp.is_some(),
                    ClusterEdit::SetIngress(_) => !service.is_load_balancer(),
                    _ => false,
                };
                service.metadata.uid == change.uid && !is_late
            }),
        }
    }

    fn assigns_another_nodes_range(&self, name: &InternedStr, edit: &ClusterEdit) -> bool {
        let ClusterEdit::SetPodRanges(ranges) = edit else {
            return false;
        };
        let others = self
            .cluster
            .nodes
            .values()
            .filter(|node| node.name() != name);
        others
            .flat_map(|node| &node.spec.pod_ranges)
            .any(|held| ranges.contains(held))
    }
}
