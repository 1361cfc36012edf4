//! What azure.json and the flags say about the wanted state, validated and with defaults filled in. Holds no secret.

use std::{collections::BTreeMap, fmt, net::IpAddr, time::Duration};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{Collection, Kind, ResourceId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    pub cluster_name: String,
    /// Serve only Services of this class, under names of their own.
    pub load_balancer_class: Option<String>,
    pub controllers: Controllers,
    /// Names in Azure that an admin has declared to be this cluster's, for a rename or an adoption.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub adopted: Vec<String>,

    pub subscription: String,
    /// Where load balancers, addresses and the rest of the network live. Usually `subscription`.
    pub network_subscription: String,
    pub location: String,
    pub resource_group: String,
    pub load_balancer_group: String,
    pub private_link_group: String,
    pub virtual_network: Option<ResourceId>,
    pub subnet_name: Option<String>,
    pub security_group: Option<ResourceId>,
    pub route_table: Option<ResourceId>,
    pub edge_zone: Option<EdgeZone>,
    /// Old API versions, and no zones.
    pub azure_stack: bool,

    /// Lower-case. Only a hint: a machine's kind is learnt by looking at it.
    pub vm_type: String,
    pub primary_scale_set: Option<String>,
    pub primary_availability_set: Option<String>,
    pub list_instances_without_power_state: bool,

    pub sku: Sku,
    pub load_balancer_name: Option<String>,
    pub pool_type: PoolType,
    pub preconfigured_internal: bool,
    pub preconfigured_public: bool,
    pub exclude_control_plane: bool,
    pub disable_outbound_snat: bool,
    pub maximum_rule_count: u32,
    pub shared_probe: Option<SharedProbe>,
    /// Empty unless the cluster uses several Standard load balancers.
    pub load_balancer_profiles: Vec<LoadBalancerProfile>,
    pub use_pool_migration_api: bool,
    pub mutate_ip_tags: bool,
    /// The models of scale sets with a rolling upgrade policy are written too.
    pub allow_rolling_upgrades: bool,
    pub tags: BTreeMap<String, String>,
    /// When not empty, unwanted tags are removed unless they start with one of these.
    pub system_tags: Vec<String>,

    /// How often Azure is read again to notice outside changes.
    pub refresh_interval: Duration,
    /// The most writes in flight to the instances of one scale set.
    pub scale_set_concurrency: usize,
    /// The same for scale sets tagged `aks-managed-coordination`, if `putVMSSVMBatchSize` is set.
    pub coordinated_scale_set_concurrency: Option<usize>,

    pub nodes: NodeSettings,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cluster_name: "kubernetes".into(),
            load_balancer_class: None,
            controllers: Controllers::default(),
            adopted: Vec::new(),
            subscription: String::new(),
            network_subscription: String::new(),
            location: String::new(),
            resource_group: String::new(),
            load_balancer_group: String::new(),
            private_link_group: String::new(),
            virtual_network: None,
            subnet_name: None,
            security_group: None,
            route_table: None,
            edge_zone: None,
            azure_stack: false,
            vm_type: "vmss".into(),
            primary_scale_set: None,
            primary_availability_set: None,
            list_instances_without_power_state: false,
            sku: Sku::Standard,
            load_balancer_name: None,
            pool_type: PoolType::Nic,
            preconfigured_internal: false,
            preconfigured_public: false,
            exclude_control_plane: true,
            disable_outbound_snat: false,
            maximum_rule_count: 250,
            shared_probe: None,
            load_balancer_profiles: Vec::new(),
            use_pool_migration_api: false,
            mutate_ip_tags: false,
            allow_rolling_upgrades: false,
            tags: BTreeMap::new(),
            system_tags: Vec::new(),
            refresh_interval: Duration::from_secs(40),
            scale_set_concurrency: 200,
            coordinated_scale_set_concurrency: None,
            nodes: NodeSettings::default(),
        }
    }
}

impl Settings {
    pub fn load_balancers(&self) -> Collection {
        Collection::new(
            &self.network_subscription,
            &self.load_balancer_group,
            Kind::LoadBalancer,
        )
    }

    /// The public IPs of `group`, or of the cluster's resource group.
    pub fn public_ips(&self, group: Option<&str>) -> Collection {
        Collection::new(
            &self.network_subscription,
            group.unwrap_or(&self.resource_group),
            Kind::PublicIp,
        )
    }

    pub fn private_link_services(&self, group: Option<&str>) -> Collection {
        Collection::new(
            &self.network_subscription,
            group.unwrap_or(&self.private_link_group),
            Kind::PrivateLinkService,
        )
    }

    /// The subnet with this name, or the configured one.
    pub fn subnet(&self, name: Option<&str>) -> Option<ResourceId> {
        Some(
            self.virtual_network
                .as_ref()?
                .child("subnets", name.or(self.subnet_name.as_deref())?),
        )
    }

    /// Whether addresses of this SKU are spread over availability zones.
    pub fn has_zones(&self, sku: Sku) -> bool {
        sku == Sku::Standard && self.edge_zone.is_none() && !self.azure_stack
    }

    /// Whether some load balancer takes Services by the labels of their namespace.
    pub fn has_namespace_selectors(&self) -> bool {
        let mut profiles = self.load_balancer_profiles.iter();
        profiles.any(|profile| profile.namespace_selector.is_some())
    }

    pub fn is_preconfigured(&self, internal: bool) -> bool {
        if internal {
            self.preconfigured_internal
        } else {
            self.preconfigured_public
        }
    }
}

/// Which controllers run, after `--controllers` and the flags that switch one on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Controllers {
    pub services: bool,
    pub node_initialisation: bool,
    pub node_lifecycle: bool,
    pub pod_ranges: bool,
    pub routes: bool,
}

impl Default for Controllers {
    fn default() -> Self {
        Self {
            services: true,
            node_initialisation: false,
            node_lifecycle: false,
            pod_ranges: false,
            routes: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSettings {
    /// A Node younger than this is never deleted for lack of a machine.
    pub not_found_grace: Duration,
    /// How often a Node's addresses are compared with Azure's.
    pub address_refresh: Duration,
    /// How often the machines of Nodes that are not Ready are looked at.
    pub monitor_period: Duration,
    pub cluster_ranges: Vec<IpNet>,
    pub service_ranges: Vec<IpNet>,
    pub mask_size_ipv4: u8,
    pub mask_size_ipv6: u8,
    /// `--cidr-allocator-type=CloudAllocator`: a scale set's tags may set its nodes' mask sizes.
    pub cloud_allocator: bool,
}

impl Default for NodeSettings {
    fn default() -> Self {
        Self {
            not_found_grace: Duration::from_secs(300),
            address_refresh: Duration::from_secs(300),
            monitor_period: Duration::from_secs(5),
            cluster_ranges: Vec::new(),
            service_ranges: Vec::new(),
            mask_size_ipv4: 24,
            mask_size_ipv6: 64,
            cloud_allocator: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EdgeZone {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SharedProbe {
    pub port: u16,
    pub path: String,
}

/// One entry of `multipleStandardLoadBalancerConfigurations`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LoadBalancerProfile {
    pub name: String,
    pub primary_vm_set: String,
    pub allow_service_placement: bool,
    pub service_selector: Option<LabelSelector>,
    pub namespace_selector: Option<LabelSelector>,
    pub node_selector: Option<LabelSelector>,
}

/// A Kubernetes label selector. Only policies evaluate it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    pub match_labels: BTreeMap<String, String>,
    pub match_expressions: Vec<LabelRequirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LabelRequirement {
    pub key: String,
    pub operator: String,
    #[serde(default)]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Sku {
    Basic,
    Standard,
}

impl fmt::Display for Sku {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// How a pool lists its members.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PoolType {
    /// Each NIC, instance and scale-set model names the pool.
    Nic,
    /// The pool lists addresses.
    Ip,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Family {
    IPv4,
    IPv6,
}

impl Family {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() {
            Self::IPv4
        } else {
            Self::IPv6
        }
    }

    /// Reads ARM's `...IPAddressVersion` fields, where absence means IPv4.
    pub fn from_arm(version: &str) -> Self {
        if version.eq_ignore_ascii_case("IPv6") {
            Self::IPv6
        } else {
            Self::IPv4
        }
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
