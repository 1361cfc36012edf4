//! What both hooks are told.

use crate::{
    LabelSelector, Labels, Node, Target, Texts,
    labels::{Table, leak},
    wire::types,
};

/// Seconds since the Unix epoch.
pub type Timestamp = i64;

/// The cluster, its configuration and what it has in Azure. Azure's names compare without letter case.
#[derive(Debug)]
#[non_exhaustive]
pub struct Cluster {
    /// `--cluster-name`.
    pub name: &'static str,
    /// A policy's only clock.
    pub now: Timestamp,
    /// The Azure region.
    pub location: &'static str,
    /// `resourceGroup` in azure.json.
    pub resource_group: &'static str,
    /// `basic` or `standard`.
    pub sku: &'static str,
    /// `vmType`, lower-case. Only a hint: see [`Machine::kind`](crate::Machine::kind).
    pub vm_type: &'static str,
    /// `loadBalancerName`, else the cluster's name.
    pub default_load_balancer: &'static str,
    /// `primaryScaleSetName`.
    pub primary_scale_set: Option<&'static str>,
    /// `primaryAvailabilitySetName`.
    pub primary_availability_set: Option<&'static str>,
    /// `excludeMasterFromStandardLB`.
    pub exclude_control_plane: bool,
    /// `maximumLoadBalancerRuleCount`.
    pub maximum_rule_count: u32,
    /// `multipleStandardLoadBalancerConfigurations`.
    pub profiles: &'static [Profile],
    /// The LoadBalancer Services, oldest first.
    pub services: &'static [Service],
    /// The load balancers that exist in the cluster's load balancer resource group.
    pub load_balancers: &'static [LoadBalancer],
    /// The VM sets that have nodes, by name.
    pub vm_sets: &'static [VmSet],
    /// Facts that a newer controller adds.
    pub extensions: Labels,
}

/// One of several Standard load balancers.
#[derive(Debug)]
#[non_exhaustive]
pub struct Profile {
    /// Its name in azure.json.
    pub name: &'static str,
    /// The load balancer that it stands for.
    pub load_balancer: &'static str,
    /// `primaryVMSet`.
    pub primary_vm_set: &'static str,
    /// `allowServicePlacement`.
    pub allow_service_placement: bool,
    /// `serviceLabelSelector`.
    pub service_selector: Option<LabelSelector>,
    /// `serviceNamespaceSelector`.
    pub namespace_selector: Option<LabelSelector>,
    /// `nodeSelector`.
    pub node_selector: Option<LabelSelector>,
    /// Facts that a newer controller adds.
    pub extensions: Labels,
}

/// A Service of type LoadBalancer.
#[derive(Debug)]
#[non_exhaustive]
pub struct Service {
    /// Its namespace.
    pub namespace: &'static str,
    /// Its name.
    pub name: &'static str,
    /// Its labels.
    pub labels: Labels,
    /// Its annotations.
    pub annotations: Labels,
    /// Its namespace's labels.
    pub namespace_labels: Labels,
    /// Its ports.
    pub ports: &'static [Port],
    /// `IPv4`, `IPv6` or both.
    pub families: Texts,
    /// Whether it wants an internal load balancer.
    pub internal: bool,
    /// `Cluster` or `Local`.
    pub traffic_policy: &'static str,
    /// How many load-balancing rules it takes.
    pub rule_count: u32,
    /// The addresses and public IP names that it asks for.
    pub pins: Texts,
    /// The load balancer that already has one of those.
    pub pinned_load_balancer: Option<&'static str>,
    /// Whether another Service has rules on its frontend.
    pub shares_frontend: bool,
    /// Where it is in Azure, or is being written to.
    pub current: Option<Target>,
    /// Facts that a newer controller adds.
    pub extensions: Labels,
    pub(crate) endpoint_nodes: &'static [u32],
}

/// A port of a Service.
#[derive(Debug)]
#[non_exhaustive]
pub struct Port {
    /// Empty if it has none.
    pub name: &'static str,
    /// `TCP`, `UDP` or `SCTP`.
    pub protocol: &'static str,
    /// The port that clients use.
    pub port: u16,
    /// The port on each node, or 0.
    pub node_port: u16,
}

/// A load balancer in Azure.
#[derive(Debug)]
#[non_exhaustive]
pub struct LoadBalancer {
    /// Without `-internal`: a public load balancer shares its name with its internal twin.
    pub name: &'static str,
    /// Whether its frontends are private.
    pub internal: bool,
    /// `basic` or `standard`.
    pub sku: &'static str,
    /// How many load-balancing rules it has.
    pub rule_count: u32,
    /// Facts that a newer controller adds.
    pub extensions: Labels,
}

/// A scale set or an availability set. Standalone VMs form one set with an empty name.
#[derive(Debug)]
#[non_exhaustive]
pub struct VmSet {
    /// Its name in Azure.
    pub name: &'static str,
    /// As [`Machine::kind`](crate::Machine::kind).
    pub kind: &'static str,
    /// Its resource group.
    pub resource_group: &'static str,
    /// How many nodes it has.
    pub node_count: u32,
    /// The labels that all of its nodes have.
    pub labels: Labels,
    /// The load balancers that hold any of its nodes' NICs, without `-internal`.
    pub load_balancers: Texts,
    /// Facts that a newer controller adds.
    pub extensions: Labels,
}

impl Cluster {
    /// The load balancer of this name and type, if it exists.
    pub fn load_balancer(&self, name: &str, internal: bool) -> Option<&'static LoadBalancer> {
        self.load_balancers
            .iter()
            .find(|found| found.internal == internal && found.name.eq_ignore_ascii_case(name))
    }

    pub(crate) fn read(facts: &'static types::Facts, table: Table) -> &'static Self {
        let cluster = &facts.cluster;
        let load_balancers = facts.load_balancers.iter().map(|found| LoadBalancer {
            name: table.text(found.name),
            internal: found.internal,
            sku: table.text(found.sku),
            rule_count: found.rule_count,
            extensions: table.pairs(found.extensions),
        });
        let vm_sets = facts.vm_sets.iter().map(|set| VmSet {
            name: table.text(set.name),
            kind: table.text(set.kind),
            resource_group: table.text(set.resource_group),
            node_count: set.node_count,
            labels: table.pairs(set.labels),
            load_balancers: table.texts(set.load_balancers),
            extensions: table.pairs(set.extensions),
        });
        Box::leak(Box::new(Self {
            name: table.text(cluster.name),
            now: cluster.now,
            location: table.text(cluster.location),
            resource_group: table.text(cluster.resource_group),
            sku: table.text(cluster.sku),
            vm_type: table.text(cluster.vm_type),
            default_load_balancer: table.text(cluster.default_load_balancer),
            primary_scale_set: table.optional(cluster.primary_scale_set),
            primary_availability_set: table.optional(cluster.primary_availability_set),
            exclude_control_plane: cluster.exclude_control_plane,
            maximum_rule_count: cluster.maximum_rule_count,
            profiles: leak(
                cluster
                    .profiles
                    .iter()
                    .map(|profile| Profile::read(profile, table)),
            ),
            services: leak(
                facts
                    .services
                    .iter()
                    .map(|service| Service::read(service, table)),
            ),
            load_balancers: leak(load_balancers),
            vm_sets: leak(vm_sets),
            extensions: table.pairs(cluster.extensions),
        }))
    }
}

impl Profile {
    fn read(profile: &types::Profile, table: Table) -> Self {
        let selector = |terms: &Option<Vec<_>>| {
            terms
                .as_deref()
                .map(|terms| LabelSelector::read(terms, table))
        };
        Self {
            name: table.text(profile.name),
            load_balancer: table.text(profile.load_balancer),
            primary_vm_set: table.text(profile.primary_vm_set),
            allow_service_placement: profile.allow_service_placement,
            service_selector: selector(&profile.service_selector),
            namespace_selector: selector(&profile.namespace_selector),
            node_selector: selector(&profile.node_selector),
            extensions: table.pairs(profile.extensions),
        }
    }
}

impl Service {
    /// The CIDR ranges that may reach it, from `loadBalancerSourceRanges` or an annotation. Ranges that overlap or
    /// adjoin are merged, and one that cannot be read is left out.
    pub fn source_ranges(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.extensions.all("source-range")
    }

    /// The entries of `azure-allowed-service-tags`, which may reach it too.
    pub fn service_tags(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.extensions.all("service-tag")
    }

    /// Whether it names any sources. A public Service that names none is open to the internet.
    pub fn is_restricted(&self) -> bool {
        self.extensions.has("restricted")
    }

    /// Whether a rule denies every other source, the virtual network included.
    pub fn denies_other_sources(&self) -> bool {
        self.extensions.has("denies-other-sources")
    }

    /// `false` if `azure-disable-load-balancer-nsg-rule` is set, so that its sources have no effect.
    pub fn has_security_rules(&self) -> bool {
        !self.extensions.has("no-security-rules")
    }

    /// The nodes of its endpoints, ready or not, out of [`Selection::nodes`](crate::Selection::nodes).
    pub fn endpoint_nodes(
        &self,
        nodes: &'static [Node],
    ) -> impl Iterator<Item = &'static Node> + use<> {
        self.endpoint_nodes
            .iter()
            .filter_map(|at| nodes.get(*at as usize))
    }

    /// Those of [`endpoint_nodes`](Self::endpoint_nodes) where an endpoint is ready.
    pub fn ready_endpoint_nodes(
        &self,
        nodes: &'static [Node],
    ) -> impl Iterator<Item = &'static Node> + use<> {
        let unready = self.extensions.all("unready-endpoint-node");
        let unready: Vec<usize> = unready.filter_map(|at| at.parse().ok()).collect();
        self.endpoint_nodes(nodes)
            .filter(move |node| unready.binary_search(&node.index()).is_err())
    }

    fn read(service: &'static types::Service, table: Table) -> Self {
        let ports = service.ports.iter().map(|port| Port {
            name: table.text(port.name),
            protocol: table.text(port.protocol),
            port: port.port,
            node_port: port.node_port,
        });
        Self {
            namespace: table.text(service.namespace),
            name: table.text(service.name),
            labels: table.pairs(service.labels),
            annotations: table.pairs(service.annotations),
            namespace_labels: table.pairs(service.namespace_labels),
            ports: leak(ports),
            families: table.texts(service.families),
            internal: service.internal,
            traffic_policy: table.text(service.traffic_policy),
            rule_count: service.rule_count,
            pins: table.texts(service.pins),
            pinned_load_balancer: table.optional(service.pinned_load_balancer),
            shares_frontend: service.shares_frontend,
            current: service.current.as_ref().map(Target::read),
            extensions: table.pairs(service.extensions),
            endpoint_nodes: &service.endpoint_nodes,
        }
    }
}
