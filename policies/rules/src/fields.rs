//! Every field that a rule can read: its name, its type and where the SDK has it.

use poolkeeper_sdk::{
    Cluster, Condition, Labels, LoadBalancer, Machine, Node, NodeSummary, Pool, PoolKind, Port,
    Profile, Service, Taint, Target, VmSet,
};

use self::Shape::{Bool, Int, List, Map, Of, Text};

/// The type of an expression, as far as it is known before a rule runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Bool,
    Int,
    Text,
    /// Labels or annotations.
    Map,
    List(&'static Shape),
    Optional(&'static Shape),
    Of(Kind),
    Unknown,
}

pub struct Field {
    pub name: &'static str,
    pub shape: Shape,
    pub read: fn(Object) -> FieldValue,
}

/// The value of a field.
pub enum FieldValue {
    Absent,
    Bool(bool),
    Int(i64),
    Text(&'static str),
    Labels(Labels),
    List(Vec<FieldValue>),
    Object(Object),
}

/// A copy of a pool's facts. The SDK's `Pool` also collects verdicts, so a CEL value cannot hold it.
#[derive(Debug)]
pub struct PoolFacts {
    pub position: usize,
    /// The members that earlier policies propose.
    pub candidates: Vec<&'static Node>,
    members: Vec<&'static Node>,
    nodes: &'static [Node],
    services: &'static [&'static Service],
    kind: PoolKind,
    azure_name: &'static str,
    load_balancer: &'static str,
    sku: &'static str,
    family: &'static str,
    member_type: &'static str,
    internal: bool,
    outbound: bool,
}

impl PoolFacts {
    pub fn new(position: usize, pool: &Pool, nodes: &'static [Node]) -> &'static Self {
        Box::leak(Box::new(Self {
            position,
            candidates: pool.proposed_members(),
            members: pool.members().collect(),
            nodes,
            services: pool.services,
            kind: pool.kind.clone(),
            azure_name: pool.name,
            load_balancer: pool.load_balancer,
            sku: pool.sku,
            family: pool.family,
            member_type: pool.member_type,
            internal: pool.internal,
            outbound: pool.outbound,
        }))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Object {
    Cluster(&'static Cluster),
    Profile(&'static Profile),
    LoadBalancer(&'static LoadBalancer),
    VmSet(&'static VmSet),
    /// With every node, where the hook is given them.
    Service(&'static Service, &'static [Node]),
    Port(&'static Port),
    Target(&'static Target),
    Pool(&'static PoolFacts),
    Node(&'static Node),
    NodeSummary(&'static NodeSummary),
    Machine(&'static Machine),
    Taint(&'static Taint),
    Condition(Condition),
}

impl Object {
    /// Whether both are the same node or the same Service. The checker lets no others be compared.
    pub fn is(self, other: Self) -> bool {
        match (self, other) {
            (Self::Node(one), Self::Node(other)) => one.index() == other.index(),
            (Self::Service(one, _), Self::Service(other, _)) => std::ptr::eq(one, other),
            _ => false,
        }
    }
}

/// Declares each kind of object once, and from that makes `Kind`, its names, and the type and reader of each field.
macro_rules! objects {
    ($($kind:ident $noun:literal $object:pat => { $($name:literal: $shape:expr => $fact:expr,)* })*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Kind { $($kind),* }

        impl Kind {
            pub fn name(self) -> &'static str {
                match self { $(Self::$kind => $noun),* }
            }

            pub fn fields(self) -> &'static [Field] {
                match self { $(Self::$kind => &[$(Field {
                    name: $name,
                    shape: $shape,
                    read: |object| match object {
                        #[allow(unused_variables)]
                        $object => $fact.into(),
                        _ => FieldValue::Absent,
                    },
                }),*]),* }
            }
        }

        impl Object {
            pub fn kind(self) -> Kind {
                match self { $(Self::$kind(..) => Kind::$kind),* }
            }
        }
    };
}

const TEXTS: Shape = List(&Text);
const NODES: Shape = List(&Of(Kind::Node));
const SERVICES: Shape = List(&Of(Kind::Service));

objects! {
    Cluster "cluster" Object::Cluster(it) => {
        "name": Text => it.name,
        "now": Int => it.now,
        "location": Text => it.location,
        "resourceGroup": Text => it.resource_group,
        "sku": Text => it.sku,
        "vmType": Text => it.vm_type,
        "defaultLoadBalancer": Text => it.default_load_balancer,
        "primaryScaleSet": Text => it.primary_scale_set.unwrap_or_default(),
        "primaryAvailabilitySet": Text => it.primary_availability_set.unwrap_or_default(),
        "excludeControlPlane": Bool => it.exclude_control_plane,
        "maximumRuleCount": Int => i64::from(it.maximum_rule_count),
        "profiles": List(&Of(Kind::Profile)) => list(it.profiles.iter().map(Object::Profile)),
        "services": SERVICES => list(it.services.iter().map(|service| Object::Service(service, &[]))),
        "loadBalancers": List(&Of(Kind::LoadBalancer)) => list(it.load_balancers.iter().map(Object::LoadBalancer)),
        "vmSets": List(&Of(Kind::VmSet)) => list(it.vm_sets.iter().map(Object::VmSet)),
    }
    Profile "profile" Object::Profile(it) => {
        "name": Text => it.name,
        "loadBalancer": Text => it.load_balancer,
        "primaryVmSet": Text => it.primary_vm_set,
        "allowServicePlacement": Bool => it.allow_service_placement,
    }
    LoadBalancer "loadBalancer" Object::LoadBalancer(it) => {
        "name": Text => it.name,
        "internal": Bool => it.internal,
        "sku": Text => it.sku,
        "ruleCount": Int => i64::from(it.rule_count),
    }
    VmSet "vmSet" Object::VmSet(it) => {
        "name": Text => it.name,
        "kind": Text => it.kind,
        "resourceGroup": Text => it.resource_group,
        "nodeCount": Int => i64::from(it.node_count),
        "labels": Map => it.labels,
        "loadBalancers": TEXTS => list(it.load_balancers.iter()),
    }
    Service "service" Object::Service(it, nodes) => {
        "namespace": Text => it.namespace,
        "name": Text => it.name,
        "labels": Map => it.labels,
        "annotations": Map => it.annotations,
        "namespaceLabels": Map => it.namespace_labels,
        "ports": List(&Of(Kind::Port)) => list(it.ports.iter().map(Object::Port)),
        "families": TEXTS => list(it.families.iter()),
        "internal": Bool => it.internal,
        "trafficPolicy": Text => it.traffic_policy,
        "sourceRanges": TEXTS => list(it.source_ranges()),
        "serviceTags": TEXTS => list(it.service_tags()),
        "restricted": Bool => it.is_restricted(),
        "deniesOtherSources": Bool => it.denies_other_sources(),
        "hasSecurityRules": Bool => it.has_security_rules(),
        "ruleCount": Int => i64::from(it.rule_count),
        "pins": TEXTS => list(it.pins.iter()),
        "pinnedLoadBalancer": Text => it.pinned_load_balancer.unwrap_or_default(),
        "sharesFrontend": Bool => it.shares_frontend,
        "current": Of(Kind::Target) => it.current.as_ref().map(Object::Target),
        "endpointNodes": NODES => (!nodes.is_empty()).then(|| list(it.endpoint_nodes(nodes).map(Object::Node))),
        "readyEndpointNodes": NODES => (!nodes.is_empty()).then(|| list(it.ready_endpoint_nodes(nodes).map(Object::Node))),
    }
    Port "port" Object::Port(it) => {
        "name": Text => it.name,
        "protocol": Text => it.protocol,
        "port": Int => i64::from(it.port),
        "nodePort": Int => i64::from(it.node_port),
    }
    Target "service.current" Object::Target(it) => {
        "loadBalancer": Text => it.load_balancer.as_str(),
        "poolKind": Text => kind_and_name(&it.pool).0,
        "pool": Text => kind_and_name(&it.pool).1,
    }
    Pool "pool" Object::Pool(it) => {
        "name": Text => kind_and_name(&it.kind).1,
        "kind": Text => kind_and_name(&it.kind).0,
        "azureName": Text => it.azure_name,
        "loadBalancer": Text => it.load_balancer,
        "internal": Bool => it.internal,
        "sku": Text => it.sku,
        "family": Text => it.family,
        "memberType": Text => it.member_type,
        "outbound": Bool => it.outbound,
        "services": SERVICES => list(it.services.iter().map(|service| Object::Service(service, it.nodes))),
        "members": NODES => list(it.members.iter().copied().map(Object::Node)),
        "candidates": NODES => list(it.candidates.iter().copied().map(Object::Node)),
        "memberCount": Int => it.members.len() as i64,
        "candidateCount": Int => it.candidates.len() as i64,
    }
    Node "node" Object::Node(it) => {
        "name": Text => it.name,
        "labels": Map => it.labels,
        "annotations": Map => it.annotations,
        "taints": List(&Of(Kind::Taint)) => list(it.taints.iter().map(Object::Taint)),
        "conditions": List(&Of(Kind::Condition)) => list(it.conditions().map(Object::Condition)),
        "addresses": Map => it.addresses,
        "ready": Bool => it.is_ready(),
        "cordoned": Bool => it.cordoned,
        "deleting": Bool => it.deleting,
        "createdAt": Int => it.created_at,
        "machine": Of(Kind::Machine) => it.machine.map(Object::Machine),
    }
    NodeSummary "node" Object::NodeSummary(it) => {
        "name": Text => it.name,
        "labels": Map => it.labels,
        "ready": Bool => it.ready,
    }
    Machine "node.machine" Object::Machine(it) => {
        "kind": Text => it.kind,
        "vmSet": Text => it.vm_set,
        "resourceGroup": Text => it.resource_group,
        "zone": Text => it.zone,
        "size": Text => it.size,
        "os": Text => it.os,
        "spot": Bool => it.spot,
        "power": Text => it.power,
        "provisioning": Text => it.provisioning,
        "families": TEXTS => list(it.families.iter()),
        "loadBalancers": TEXTS => list(it.load_balancers.iter()),
    }
    Taint "taint" Object::Taint(it) => {
        "key": Text => it.key,
        "value": Text => it.value,
        "effect": Text => it.effect,
        "addedAt": Int => it.added_at,
    }
    Condition "condition" Object::Condition(it) => {
        "type": Text => it.kind,
        "status": Text => it.status,
        "reason": Text => it.reason,
        "since": Int => it.since,
    }
}

fn kind_and_name(kind: &'static PoolKind) -> (&'static str, &'static str) {
    match kind {
        PoolKind::Shared => ("shared", ""),
        PoolKind::PerService => ("per-service", ""),
        PoolKind::Named(name) => ("named", name),
        _ => ("", ""),
    }
}

fn list(items: impl Iterator<Item = impl Into<FieldValue>>) -> FieldValue {
    FieldValue::List(items.map(Into::into).collect())
}

macro_rules! field_value_from {
    ($($variant:ident($from:ty)),*) => {
        $(impl From<$from> for FieldValue {
            fn from(value: $from) -> Self {
                Self::$variant(value)
            }
        })*
    };
}

field_value_from!(
    Bool(bool),
    Int(i64),
    Text(&'static str),
    Labels(Labels),
    Object(Object)
);

impl<T: Into<FieldValue>> From<Option<T>> for FieldValue {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Absent, Into::into)
    }
}
