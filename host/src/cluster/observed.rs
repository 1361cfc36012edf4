//! What the watches report, and how each report changes the [`Cluster`]. A report that cannot affect a plan, such as an
//! edit of a ClusterIP Service without finalizers, asks for no new plan.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::model::{Cluster, InternedStr, Labels, Node, Service, Subject, time::later};

/// How long a deleted Node is remembered: long enough to take its machine out of its pools, retries included.
const DELETED_NODE_RETENTION: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq)]
pub enum Observed {
    Node(Arc<Node>),
    NodeGone(InternedStr),
    Service(Arc<Service>),
    /// `namespace/name`.
    ServiceGone(InternedStr),
    Namespace {
        name: InternedStr,
        uid: String,
        labels: Labels,
    },
    NamespaceGone(InternedStr),
    Endpoints {
        service: InternedStr,
        slice: InternedStr,
        /// By node name, whether the node has a ready endpoint.
        nodes: BTreeMap<InternedStr, bool>,
    },
    EndpointsGone {
        service: InternedStr,
        slice: InternedStr,
    },
    /// Every first list is complete. Before this, an object that is missing may only be late.
    Synced,
}

impl Observed {
    /// Returns whether a plan could now differ. `arrived` is `None` for objects that were there before any read of
    /// Azure began.
    pub fn apply(self, cluster: &mut Cluster, arrived: Option<Timestamp>) -> bool {
        match self {
            Self::Node(node) => apply_node(cluster, node, arrived),
            Self::NodeGone(name) => {
                cluster.arrivals.remove(&Subject::Node(name.clone()));
                let node = cluster.nodes.remove(&name);
                cluster.replaced_while_down.remove(&name);
                if let Some((node, now)) = node.clone().zip(arrived) {
                    cluster
                        .departed
                        .retain(|_, (_, deleted)| later(*deleted, DELETED_NODE_RETENTION) > now);
                    cluster.departed.insert(name, (node, now));
                }
                node.is_some()
            }
            Self::Service(service) => apply_service(cluster, service, arrived),
            Self::ServiceGone(key) => {
                cluster.arrivals.remove(&Subject::Service(key.clone()));
                cluster.inherited.remove(&key);
                cluster
                    .services
                    .remove(&key)
                    .is_some_and(|old| concerns_azure(&old))
            }
            Self::Namespace { name, uid, labels } => {
                let is_new_id =
                    name.as_str() == "kube-system" && cluster.id.replace(uid.clone()) != Some(uid);
                let changed = cluster
                    .namespace_labels
                    .insert(name.clone(), labels.clone())
                    != Some(labels);
                is_new_id || (changed && has_load_balancers(cluster, &name))
            }
            Self::NamespaceGone(name) => {
                cluster.namespace_labels.remove(&name).is_some()
                    && has_load_balancers(cluster, &name)
            }
            Self::Endpoints {
                service,
                slice,
                nodes,
            } => set_endpoints(cluster, service, slice, nodes),
            Self::EndpointsGone { service, slice } => {
                set_endpoints(cluster, service, slice, BTreeMap::new())
            }
            Self::Synced => true,
        }
    }

    /// The report that this one's object is gone.
    pub(super) fn into_gone(self) -> Self {
        match self {
            Self::Node(node) => Self::NodeGone(node.name().clone()),
            Self::Service(service) => Self::ServiceGone(service.key.clone()),
            Self::Namespace { name, .. } => Self::NamespaceGone(name),
            Self::Endpoints { service, slice, .. } => Self::EndpointsGone { service, slice },
            gone => gone,
        }
    }
}

fn apply_node(cluster: &mut Cluster, node: Arc<Node>, arrived: Option<Timestamp>) -> bool {
    let old = cluster.nodes.insert(node.name().clone(), node.clone());
    let departed = cluster.departed.remove(node.name()).map(|(node, _)| node);
    if let Some(former) = old.clone().or(departed)
        && former.metadata.uid != node.metadata.uid
        && former.records_admin_state()
    {
        cluster
            .replaced_while_down
            .insert(node.name().clone(), former);
    }
    let is_same_machine = |old: &Arc<Node>| {
        old.metadata.uid == node.metadata.uid
            && old.spec.provider_id == node.spec.provider_id
            && old.internal_ips().eq(node.internal_ips())
    };
    if let Some(arrived) = arrived.filter(|_| !old.as_ref().is_some_and(is_same_machine)) {
        cluster.arrivals.insert(node.subject(), arrived);
    }
    old != Some(node)
}

fn apply_service(cluster: &mut Cluster, service: Arc<Service>, arrived: Option<Timestamp>) -> bool {
    let old = cluster
        .services
        .insert(service.key.clone(), service.clone());
    if arrived.is_none() && !service.metadata.finalizers.is_empty() {
        cluster.inherited.insert(service.key.clone());
    }
    let is_same_request = |old: &Arc<Service>| {
        old.metadata.uid == service.metadata.uid
            && old.spec == service.spec
            && old.metadata.annotations == service.metadata.annotations
    };
    if let Some(arrived) = arrived.filter(|_| !old.as_ref().is_some_and(is_same_request)) {
        cluster.arrivals.insert(service.subject(), arrived);
    }
    (concerns_azure(&service) || old.as_deref().is_some_and(concerns_azure)) && old != Some(service)
}

/// Whether the Service wants something in Azure, or may still have something there.
fn concerns_azure(service: &Service) -> bool {
    service.is_load_balancer() || !service.metadata.finalizers.is_empty()
}

fn has_load_balancers(cluster: &Cluster, namespace: &str) -> bool {
    let prefix = format!("{namespace}/");
    let services = cluster.services.range(InternedStr::from(prefix.as_str())..);
    services
        .take_while(|(key, _)| key.starts_with(&prefix))
        .any(|(_, service)| service.is_load_balancer())
}

fn set_endpoints(
    cluster: &mut Cluster,
    service: InternedStr,
    slice: InternedStr,
    nodes: BTreeMap<InternedStr, bool>,
) -> bool {
    let is_load_balancer = cluster
        .services
        .get(&service)
        .is_some_and(|found| found.is_load_balancer());
    let seen = |cluster: &Cluster| {
        [
            cluster.endpoint_nodes(&service),
            cluster.unready_endpoint_nodes(&service),
        ]
        .map(|nodes| nodes.into_iter().cloned().collect::<Vec<_>>())
    };
    let before = is_load_balancer.then(|| seen(cluster));
    cluster.set_endpoints(&service, &slice, &nodes);
    before.is_some_and(|before| before != seen(cluster))
}
