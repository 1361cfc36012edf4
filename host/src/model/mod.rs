//! What the controller knows and decides, as plain data. Nothing here does I/O, reads a clock or imports a sibling
//! module.

mod activity;
mod addresses;
mod allowances;
mod backend_pool;
mod cluster;
mod cluster_change;
mod compute;
mod decision;
mod document;
mod drain;
mod edit;
mod egress;
mod inventory;
mod labels;
mod load_balancer;
mod manifest;
pub mod names;
mod network_profile;
mod node;
mod plan;
mod protocol;
mod read;
mod resource_id;
mod scope;
mod security_rule;
pub mod service;
mod settings;
mod sources;
#[cfg(test)]
mod tests;
mod text;
pub mod time;
mod topology;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::{
    activity::{Activity, LAG_BOUND},
    addresses::{InstanceAddresses, NicAddress},
    allowances::{Allowance, Allowances},
    backend_pool::{AdminState, BackendPool, NicEntry, PoolMember},
    cluster::{Cluster, PAUSE_SERVICE, Subject, readiness_by_node},
    cluster_change::{ClusterChange, ClusterEdit},
    compute::{Machine, MachineKind, PowerState, ScaleSet, UpgradeMode},
    decision::{
        AdminStateChoice, Decision, Drain, Membership, Placement, PoolChoice, PoolDecision, Target,
        Verdict, Why,
    },
    document::{ArmJson, Document, Provisioning, strip_read_only},
    drain::{DRAINED_CONDITION, DrainKeys, DrainState, DrainStatus, DrainUpdate},
    edit::{
        Edit, FrontendAddress, FrontendSpec, LoadDistribution, PrivateLinkSpec, ProbeSpec, RuleSpec,
    },
    egress::Egress,
    inventory::{Inventory, Resource},
    labels::Labels,
    load_balancer::{
        FRONTENDS, Frontend, LINK_POLICIES, LoadBalancer, POOL_ADDRESSES, POOLS, PROBES, Probe,
        RULES, RULES_PER_NIC, Rule, RuleKind, lower, service_prefixes,
    },
    manifest::Metadata,
    network_profile::{IpConfig, NetworkProfile, PoolEdit},
    node::{
        Condition, NETWORK_UNAVAILABLE, Node, NodeAddress, NodeSpec, NodeStatus, ProviderId, Taint,
        UNINITIALISED_TAINT,
    },
    plan::{
        Action, CHANGE_HELD, Change, Freshness, Held, Intent, Movement, Notice,
        OUTBOUND_ACCESS_LOST, Part, Plan, ServiceState, StepKey, WantedReads,
    },
    protocol::RuleProtocol,
    read::{Read, ReadStatus},
    resource_id::{BadResourceId, Collection, Kind, ResourceId, is_resource_name},
    scope::{Mode, Scope},
    security_rule::{SECURITY_PRIORITIES, SECURITY_RULES, SecurityField, SecurityFilter},
    service::Service,
    settings::{
        Controllers, EdgeZone, Family, LabelRequirement, LabelSelector, LoadBalancerProfile,
        NodeSettings, PoolType, Settings, SharedProbe, Sku,
    },
    sources::{ANY, AZURE_LOAD_BALANCER, INTERNET, Sources, VIRTUAL_NETWORK, is_private},
    text::{InternedStr, some_of, starts_with_ignoring_case},
    topology::{NodeMachine, Pool, ServiceFrontend, Topology, flexible_vm_id},
};

/// Everything that policies and planners may look at.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Snapshot {
    pub now: Timestamp,
    pub settings: Settings,
    pub cluster: Cluster,
    pub azure: Inventory,
    #[serde(skip)]
    pub activity: Activity,
}
