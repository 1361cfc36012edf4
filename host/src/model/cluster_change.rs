//! Writes to Kubernetes, and what each does to its object. The writer and the forecast both edit a Node with
//! [`ClusterEdit::edited_node`], so a preview shows what will be written.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use ipnet::IpNet;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    Cluster, Condition, DrainState, DrainUpdate, InternedStr, NETWORK_UNAVAILABLE, Node,
    NodeAddress, ProviderId, Service, Subject, Taint, UNINITIALISED_TAINT,
    service::{Ingress, PROGRAMMED, ServiceCondition},
    some_of,
};

/// One write to Kubernetes.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ClusterChange {
    pub subject: Subject,
    /// Guards against an object that was deleted and made again under the same name.
    pub uid: String,
    pub edit: ClusterEdit,
    pub reason: String,
    /// Set in the same request as a Service's addresses.
    #[serde(skip)]
    pub with_condition: Option<ServiceCondition>,
}

/// Making an edit twice is the same as making it once.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum ClusterEdit {
    AddFinalizer(String),
    SetIngress(Vec<IpAddr>),
    /// Clears the status and removes the finalizer.
    Release(String),
    /// Sets the Service's `Programmed` condition, or with `None` removes it. Other conditions stay.
    SetProgrammed(Option<ServiceCondition>),

    /// Sets the labels and, if it is empty, the provider ID, and removes the `uninitialized` taint.
    Initialise {
        provider_id: ProviderId,
        labels: BTreeMap<InternedStr, InternedStr>,
    },
    SetAddresses(Vec<NodeAddress>),
    /// For a Node that is not Ready. A taint whose key is already there stays as it is.
    AddTaints(Vec<Taint>),
    /// Only taints with the same key and value go.
    RemoveTaints(Vec<Taint>),
    /// For a Node without podCIDRs, since Kubernetes lets them be set only once.
    SetPodRanges(Vec<IpNet>),
    /// Sets the `NetworkUnavailable` condition: False for a Node that is routed, and True for one that is not.
    SetRouted(bool),
    SetDrainStatus(Box<DrainUpdate>),
    /// For a Node that is not Ready.
    DeleteNode,
}

impl ClusterChange {
    pub fn of_node(node: &Node, edit: ClusterEdit, reason: impl Into<String>) -> Self {
        Self {
            subject: node.subject(),
            uid: node.metadata.uid.clone(),
            edit,
            reason: reason.into(),
            with_condition: None,
        }
    }

    pub fn of_service(service: &Service, edit: ClusterEdit, reason: impl Into<String>) -> Self {
        Self {
            subject: service.subject(),
            uid: service.metadata.uid.clone(),
            edit,
            reason: reason.into(),
            with_condition: None,
        }
    }

    /// Does to `cluster` what the API server would. Returns whether anything changed.
    pub fn apply(&self, cluster: &mut Cluster, now: Timestamp) -> bool {
        match &self.subject {
            Subject::Service(key) => {
                let Some(old) = cluster
                    .services
                    .get(key)
                    .filter(|old| old.metadata.uid == self.uid)
                else {
                    return false;
                };
                let mut new = self.edit.edited_service(old);
                if let Some(condition) = &self.with_condition {
                    new.manifest.status.conditions = vec![condition.clone()];
                }
                let is_gone = new.metadata.is_finalised();
                replace(&mut cluster.services, key, (!is_gone).then_some(new))
            }
            Subject::Node(name) => {
                let old = cluster
                    .nodes
                    .get(name)
                    .filter(|old| old.metadata.uid == self.uid);
                let Some(new) = old.and_then(|old| self.edit.edited_node(old, now)) else {
                    return false;
                };
                let is_gone = new.metadata.is_finalised();
                replace(&mut cluster.nodes, name, (!is_gone).then_some(new))
            }
        }
    }
}

/// Stores `new`, or with `None` removes the object. Returns whether the map changed.
fn replace<T: PartialEq>(
    objects: &mut BTreeMap<InternedStr, Arc<T>>,
    key: &InternedStr,
    new: Option<T>,
) -> bool {
    match new {
        None => objects.remove(key).is_some(),
        Some(new) if objects.get(key).is_some_and(|old| **old == new) => false,
        Some(new) => {
            objects.insert(key.clone(), new.into());
            true
        }
    }
}

impl ClusterEdit {
    /// What the edit does, in the imperative.
    pub fn describe(&self) -> String {
        let keys = |taints: &[Taint]| some_of(taints.iter().map(|taint| &taint.key));
        match self {
            Self::AddFinalizer(_) => "add the finalizer".into(),
            Self::SetIngress(addresses) => format!("set the status to {}", some_of(addresses)),
            Self::Release(_) => "clear the status and remove the finalizer".into(),
            Self::SetProgrammed(Some(condition)) => {
                format!("set {PROGRAMMED} to {}", condition.status)
            }
            Self::SetProgrammed(None) => format!("remove {PROGRAMMED}"),
            Self::Initialise { .. } => {
                "set the provider ID and labels, and remove the taint".into()
            }
            Self::SetAddresses(all) => {
                let addresses = all.iter().map(|one| &one.address);
                format!("set the addresses to {}", some_of(addresses))
            }
            Self::AddTaints(taints) => format!("add taint {}", keys(taints)),
            Self::RemoveTaints(taints) => format!("remove taint {}", keys(taints)),
            Self::SetPodRanges(ranges) => format!("assign {}", some_of(ranges)),
            Self::SetRouted(routed) => format!("set NetworkUnavailable to {}", !routed),
            Self::SetDrainStatus(update) => format!("set {}", update.keys.condition),
            Self::DeleteNode => "delete the Node".into(),
        }
    }

    /// Whether the edit only reports a status. Such an edit is made even while writes are paused, and does not count
    /// when a plan is compared with what another controller has done.
    pub fn is_report(&self) -> bool {
        matches!(self, Self::SetProgrammed(_) | Self::SetDrainStatus(..))
    }

    /// The reason of the Normal event once it is made, if it is worth one, and of the Warning if it fails.
    pub fn events(&self) -> (Option<&'static str>, &'static str) {
        match self {
            Self::AddFinalizer(_) | Self::SetIngress(_) | Self::SetProgrammed(_) => {
                (None, "SyncLoadBalancerFailed")
            }
            Self::Release(_) => (None, "DeleteLoadBalancerFailed"),
            Self::Initialise { .. } => (Some("Synced"), "UpdateNodeFailed"),
            Self::AddTaints(_) => (Some("MachineStopped"), "UpdateNodeFailed"),
            Self::SetDrainStatus(update) if update.to.state == DrainState::Drained => {
                (Some("LoadBalancerDrained"), "UpdateNodeFailed")
            }
            Self::SetAddresses(_)
            | Self::RemoveTaints(_)
            | Self::SetRouted(_)
            | Self::SetDrainStatus(..) => (None, "UpdateNodeFailed"),
            Self::SetPodRanges(_) => (None, "CIDRAssignmentFailed"),
            Self::DeleteNode => (Some("DeletingNode"), "DeletingNodeFailed"),
        }
    }

    fn edited_service(&self, service: &Service) -> Service {
        let mut edited = service.clone();
        let manifest = &mut edited.manifest;
        match self {
            Self::AddFinalizer(name) if !service.has_finalizer(name) => {
                manifest.metadata.finalizers.push(name.as_str().into());
            }
            Self::SetIngress(addresses) => {
                manifest.status.load_balancer.ingress = addresses
                    .iter()
                    .map(|address| Ingress {
                        ip: address.to_string(),
                    })
                    .collect();
            }
            Self::Release(name) => {
                manifest.status.load_balancer.ingress.clear();
                manifest
                    .metadata
                    .finalizers
                    .retain(|existing| existing.as_str() != name);
            }
            Self::SetProgrammed(condition) => {
                manifest.status.conditions = condition.iter().cloned().collect();
            }
            _ => {}
        }
        edited
    }

    /// The Node after this edit, or `None` if the Node has changed so that the edit no longer applies.
    pub fn edited_node(&self, node: &Node, now: Timestamp) -> Option<Node> {
        let mut edited = node.clone();
        let Node {
            metadata,
            spec,
            status,
        } = &mut edited;
        match self {
            Self::Initialise {
                provider_id,
                labels,
            } => {
                if spec.provider_id == ProviderId::Unset {
                    spec.provider_id = provider_id.clone();
                }
                metadata.labels = metadata.labels.with(labels.clone());
                spec.taints
                    .retain(|taint| taint.key.as_str() != UNINITIALISED_TAINT);
            }
            Self::SetAddresses(addresses) => status.addresses.clone_from(addresses),
            Self::AddTaints(taints) if !node.is_ready() => {
                let missing = taints
                    .iter()
                    .filter(|taint| node.taint(&taint.key).is_none());
                spec.taints.extend(missing.map(|taint| Taint {
                    time_added: Some(now),
                    ..taint.clone()
                }));
            }
            Self::RemoveTaints(taints) => {
                spec.taints.retain(|existing| {
                    !taints
                        .iter()
                        .any(|ours| (&ours.key, &ours.value) == (&existing.key, &existing.value))
                });
            }
            Self::SetPodRanges(ranges)
                if spec.pod_ranges.is_empty() || spec.pod_ranges == *ranges =>
            {
                spec.pod_ranges.clone_from(ranges);
            }
            Self::SetRouted(routed) => set_routed(&mut status.conditions, *routed, now),
            Self::SetDrainStatus(update) if update.applies_to(node) => {
                update.to.write_to(&mut edited, &update.keys)
            }
            Self::DeleteNode if !node.is_ready() => {
                metadata.deletion_timestamp.get_or_insert(now);
            }
            _ => return None,
        }
        Some(edited)
    }
}

fn set_routed(conditions: &mut Vec<Condition>, routed: bool, now: Timestamp) {
    let (status, reason) = if routed {
        ("False", "RouteCreated")
    } else {
        ("True", "NoRouteCreated")
    };
    let wanted = Condition {
        kind: NETWORK_UNAVAILABLE.into(),
        status: status.into(),
        reason: reason.into(),
        since: Some(now),
        ..Condition::default()
    };
    match conditions
        .iter_mut()
        .find(|condition| condition.kind == wanted.kind)
    {
        Some(existing) if existing.status == wanted.status => existing.reason = wanted.reason,
        Some(existing) => *existing = wanted,
        None => conditions.push(wanted),
    }
}
