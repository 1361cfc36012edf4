//! Small snapshots for the tests that the YAML cases cannot express.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    model::{
        FRONTENDS, Kind, Labels, Node, POOLS, PoolDecision, RULES, Resource, ResourceId, Service,
        Snapshot, Topology,
    },
    policy::{Chain, ChainEntry, Evaluation},
};

pub const SHARED: &str = "kubernetes/kubernetes";

/// Ready nodes `node-0000` and up, on the instances of one scale set.
pub struct Fleet(pub Snapshot);

fn id(kind: Kind, name: &str) -> ResourceId {
    ResourceId::new("s", "g", kind, name)
}

fn name(node: u32) -> String {
    format!("node-{node:04}")
}

impl Fleet {
    pub fn new(nodes: u32) -> Self {
        let mut fleet = Self(Snapshot::default());
        let settings = &mut fleet.0.settings;
        (settings.subscription, settings.network_subscription) = ("s".into(), "s".into());
        (settings.resource_group, settings.load_balancer_group) = ("g".into(), "g".into());
        for node in 0..nodes {
            let machine = fleet.put_instance(node, None);
            let manifest = json!({
                "metadata": {"name": name(node)},
                "spec": {"providerID": format!("azure://{machine}")},
                "status": {"conditions": [{"type": "Ready", "status": "True"}]},
            });
            fleet.0.cluster.nodes.insert(
                name(node).into(),
                Arc::new(serde_json::from_value::<Node>(manifest).unwrap()),
            );
        }
        fleet
    }

    fn put(&mut self, resource: Value) {
        self.0.azure.insert(Resource::from_arm(resource).unwrap());
    }

    fn put_instance(&mut self, node: u32, pool: Option<&ResourceId>) -> ResourceId {
        let id = id(Kind::ScaleSet, "nodes").child("virtualMachines", &node.to_string());
        let pools = Vec::from_iter(pool.map(|pool| json!({"id": pool})));
        let nic = json!({"properties": {"ipConfigurations": [{"properties": {"loadBalancerBackendAddressPools": pools}}]}});
        self.put(
            json!({"id": id, "properties": {"networkProfileConfiguration": {"networkInterfaceConfigurations": [nic]}}}),
        );
        id
    }

    pub fn label(mut self, node: u32, key: &str) -> Self {
        let labels = &mut Arc::make_mut(self.0.cluster.nodes.get_mut(&*name(node)).unwrap())
            .metadata
            .labels;
        *labels = labels.with([(key.into(), "true".into())]);
        self
    }

    /// Gives every node 30 labels, about as many as a real one has.
    pub fn usual_labels(mut self) -> Self {
        let labels = (0..30).map(|number| {
            (
                format!("example.com/label-{number:02}").into(),
                "true".into(),
            )
        });
        let labels = Labels::default().with(labels);
        for node in self.0.cluster.nodes.values_mut() {
            Arc::make_mut(node).metadata.labels = labels.clone();
        }
        self
    }

    pub fn annotate(mut self, service: &str, key: &str, value: &str) -> Self {
        let service = self.0.cluster.services.get_mut(service).unwrap();
        let mut manifest = service.manifest.clone();
        manifest.metadata.annotations = [(key, value)].into_iter().collect();
        *service = Arc::new(Service::from(manifest));
        self
    }

    pub fn service(mut self, name: &str) -> Self {
        let manifest = json!({
            "metadata": {"name": name, "uid": format!("{:032x}", self.0.cluster.services.len() << 4)},
            "spec": {"type": "LoadBalancer", "ports": [{"port": 80, "nodePort": 30080}]},
        });
        let service: Service = serde_json::from_value(manifest).unwrap();
        self.0
            .cluster
            .services
            .insert(service.key.clone(), service.into());
        self
    }

    /// Puts the Services made so far on load balancer `kubernetes`, with these members.
    pub fn serving(mut self, members: impl IntoIterator<Item = u32>, outbound: bool) -> Self {
        let load_balancer = id(Kind::LoadBalancer, "kubernetes");
        let pool = load_balancer.child(POOLS, "kubernetes");
        let prefixes = || {
            self.0
                .cluster
                .services
                .values()
                .map(|service| &service.prefix)
        };
        let rules = prefixes().map(|prefix| {
            let frontend = load_balancer.child(FRONTENDS, prefix);
            json!({"name": prefix, "properties": {"frontendIPConfiguration": {"id": frontend}, "backendAddressPool": {"id": pool}}})
        });
        let properties = json!({
            FRONTENDS: Vec::from_iter(prefixes().map(|prefix| json!({"name": prefix}))),
            POOLS: [{"name": "kubernetes"}],
            RULES: Vec::from_iter(rules),
            "outboundRules": Vec::from_iter(outbound.then(|| json!({"name": "out", "properties": {"backendAddressPool": {"id": pool}}}))),
        });
        self.put(
            json!({"id": load_balancer, "sku": {"name": "Standard"}, "properties": properties}),
        );
        for member in members {
            self.put_instance(member, Some(&pool));
        }
        self
    }

    /// Runs the default policy, then these.
    pub fn run(&self, entries: Vec<ChainEntry>) -> Evaluation {
        Chain::new([vec![ChainEntry::default_policy().unwrap()], entries].concat())
            .evaluate(&Topology::new(&self.0))
    }

    pub fn pool<'a>(outcome: &'a Evaluation, pool: &str) -> &'a PoolDecision {
        outcome
            .decision
            .pools
            .values()
            .find(|decision| decision.pool.id.short_name() == pool)
            .unwrap()
    }

    pub fn members(&self, outcome: &Evaluation, pool: &str) -> Vec<u32> {
        Self::pool(outcome, pool).wanted_members(self.0.cluster.nodes.len())
    }
}
