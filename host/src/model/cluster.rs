//! The Kubernetes half of a snapshot.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Labels, Node, Service, Text};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cluster {
    /// The UID of `kube-system`, which tells apart two clusters of one name.
    pub id: Option<String>,
    /// By name. Policies and decisions refer to a node by its position here.
    pub nodes: BTreeMap<Text, Arc<Node>>,
    /// By `namespace/name`. Services of every type, since any may still own something in Azure.
    pub services: BTreeMap<Text, Arc<Service>>,
    pub namespace_labels: BTreeMap<Text, Labels>,
    /// By Service, then by EndpointSlice: the nodes of its endpoints, ready or not.
    pub endpoints: BTreeMap<Text, BTreeMap<Text, BTreeSet<Text>>>,
    /// When this process first saw each Node with its present addresses, and each version of a Service's spec. What
    /// Azure said before then may predate the machine or address that the object names.
    #[serde(skip)]
    pub arrivals: BTreeMap<Subject, Timestamp>,
    /// The Nodes that this process has lately seen deleted, and when.
    #[serde(skip)]
    pub departed: BTreeMap<Text, (Arc<Node>, Timestamp)>,
    /// The Services that had a finalizer before this process began, so that an earlier leader may have written for them.
    #[serde(skip)]
    pub inherited: BTreeSet<Text>,
}

/// The Kubernetes object that a change or a notice is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Subject {
    /// `namespace/name`.
    Service(Text),
    Node(Text),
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
    pub fn endpoint_nodes(&self, service: &str) -> BTreeSet<&Text> {
        self.endpoints
            .get(service)
            .into_iter()
            .flat_map(BTreeMap::values)
            .flatten()
            .collect()
    }

    pub fn arrival(&self, subject: &Subject) -> Timestamp {
        self.arrivals
            .get(subject)
            .copied()
            .unwrap_or(Timestamp::MIN)
    }
}
