//! The Kubernetes half of a snapshot. Fields that serde skips hold what only this process has seen, so they are empty
//! after a restart and in a snapshot file.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{InternedStr, Labels, Node, Service};

/// While a Service of this name exists, whatever its type, all writes are paused. Services are watched under every role
/// and before the first plan, and only admins can make one in that namespace.
pub const PAUSE_SERVICE: &str = "kube-system/poolkeeper-pause";

type NodesBySlice = BTreeMap<InternedStr, BTreeSet<InternedStr>>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cluster {
    /// The UID of `kube-system`, which tells apart two clusters of one name.
    pub id: Option<String>,
    /// By name. Policies and decisions refer to a node by its position here.
    pub nodes: BTreeMap<InternedStr, Arc<Node>>,
    /// By `namespace/name`. Services of every type, since any may still own something in Azure.
    pub services: BTreeMap<InternedStr, Arc<Service>>,
    pub namespace_labels: BTreeMap<InternedStr, Labels>,
    /// By Service, then by EndpointSlice: the nodes of its endpoints, ready or not.
    pub endpoints: BTreeMap<InternedStr, NodesBySlice>,
    /// By Service, then by EndpointSlice: the nodes where none of the slice's endpoints is ready.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unready_endpoints: BTreeMap<InternedStr, NodesBySlice>,
    /// When this process first saw each Node with its present addresses, and each version of a Service's spec. What
    /// Azure said before then may predate the machine or address that the object names.
    #[serde(skip)]
    pub arrivals: BTreeMap<Subject, Timestamp>,
    /// The Nodes that this process has lately seen deleted, and when.
    #[serde(skip)]
    pub departed: BTreeMap<InternedStr, (Arc<Node>, Timestamp)>,
    /// By name, each deleted Node that the controller had set down, for as long as a new Node has that name. The new
    /// Node inherits the record, since its machine may still be down.
    #[serde(skip)]
    pub replaced_while_down: BTreeMap<InternedStr, Arc<Node>>,
    /// The Services that had a finalizer before this process began, so that an earlier leader may have written for them.
    #[serde(skip)]
    pub inherited: BTreeSet<InternedStr>,
}

/// The Kubernetes object that a change or a notice is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Subject {
    /// `namespace/name`.
    Service(InternedStr),
    Node(InternedStr),
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Service(key) => write!(f, "service {key}"),
            Self::Node(name) => write!(f, "node {name}"),
        }
    }
}

impl Cluster {
    pub fn is_paused(&self) -> bool {
        self.services.contains_key(PAUSE_SERVICE)
    }

    pub fn endpoint_nodes(&self, service: &str) -> BTreeSet<&InternedStr> {
        self.endpoints
            .get(service)
            .into_iter()
            .flat_map(BTreeMap::values)
            .flatten()
            .collect()
    }

    /// The nodes that have endpoints of the Service, but no ready one.
    pub fn unready_endpoint_nodes(&self, service: &str) -> BTreeSet<&InternedStr> {
        let Some(unready) = self.unready_endpoints.get(service) else {
            return BTreeSet::new();
        };
        let mut nodes: BTreeSet<&InternedStr> = unready.values().flatten().collect();
        for (slice, all) in self.endpoints.get(service).into_iter().flatten() {
            let is_unready = |node: &InternedStr| {
                unready
                    .get(slice)
                    .is_some_and(|unready| unready.contains(node))
            };
            nodes.retain(|node| !all.contains(*node) || is_unready(node));
        }
        nodes
    }

    /// Replaces one EndpointSlice, given each node and whether it has a ready endpoint.
    pub fn set_endpoints(
        &mut self,
        service: &InternedStr,
        slice: &InternedStr,
        nodes: &BTreeMap<InternedStr, bool>,
    ) {
        let all = nodes.keys().cloned().collect();
        let unready = nodes.iter().filter(|(_, is_ready)| !**is_ready);
        let unready = unready.map(|(node, _)| node.clone()).collect();
        set_slice(&mut self.endpoints, service, slice, all);
        set_slice(&mut self.unready_endpoints, service, slice, unready);
    }

    /// The subject's entry in `arrivals`, or the earliest time if it was there before any read of Azure.
    pub fn arrival(&self, subject: &Subject) -> Timestamp {
        self.arrivals
            .get(subject)
            .copied()
            .unwrap_or(Timestamp::MIN)
    }
}

/// By node name, whether the node has a ready endpoint, given the node and the `ready` condition of each endpoint in a
/// slice. An endpoint without that condition counts as ready, as Kubernetes specifies.
pub fn readiness_by_node(
    endpoints: impl IntoIterator<Item = (InternedStr, Option<bool>)>,
) -> BTreeMap<InternedStr, bool> {
    let mut nodes = BTreeMap::new();
    for (node, ready) in endpoints {
        *nodes.entry(node).or_default() |= ready != Some(false);
    }
    nodes
}

/// Keeps no empty slice, and no Service without a slice.
fn set_slice(
    services: &mut BTreeMap<InternedStr, NodesBySlice>,
    service: &InternedStr,
    slice: &InternedStr,
    nodes: BTreeSet<InternedStr>,
) {
    let slices = services.entry(service.clone()).or_default();
    slices.remove(slice);
    if !nodes.is_empty() {
        slices.insert(slice.clone(), nodes);
    } else if slices.is_empty() {
        services.remove(service);
    }
}
