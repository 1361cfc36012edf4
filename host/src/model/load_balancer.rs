//! A load balancer's document, with the parts that decisions look at parsed once.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    ArmJson, BackendPool, Document, Family, InternedStr, LoadDistribution, NicEntry, ProbeSpec,
    ResourceId, RuleProtocol, RuleSpec, backend_pool::profile_of, names, service::ProbeProtocol,
};

pub const FRONTENDS: &str = "frontendIPConfigurations";
pub const POOLS: &str = "backendAddressPools";
pub const RULES: &str = "loadBalancingRules";
pub const PROBES: &str = "probes";
pub const POOL_ADDRESSES: &str = "loadBalancerBackendAddresses";
/// The subnet property that must be `Disabled` before a private link service can use the subnet.
pub const LINK_POLICIES: &str = "privateLinkServiceNetworkPolicies";
/// Azure's limit on the rules that reach one NIC.
pub const RULES_PER_NIC: usize = 300;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredLoadBalancer", into = "StoredLoadBalancer")]
pub struct LoadBalancer {
    /// Without the pools' `backendIPConfigurations` and NIC entries, which `pools` holds in a compact form.
    pub document: Document,
    pub frontends: Vec<Frontend>,
    pub pools: Vec<BackendPool>,
    /// Load-balancing, outbound and NAT rules.
    pub rules: Vec<Rule>,
    pub probes: Vec<Probe>,
    /// The prefixes of the Services that have anything on it.
    pub service_prefixes: BTreeSet<InternedStr>,
    /// By name in lower case, positions in `pools`.
    pool_positions: FxHashMap<String, usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Frontend {
    /// Names are compared often, so they are kept lower-case here.
    pub name: InternedStr,
    /// The name prefix of the Service that made it.
    pub owner: Option<InternedStr>,
    pub public_ip: Option<ResourceId>,
    pub subnet: Option<ResourceId>,
    pub private_address: Option<IpAddr>,
    pub private_family: Family,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuleKind {
    LoadBalancing,
    Outbound,
    Nat,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub kind: RuleKind,
    pub name: InternedStr,
    pub owner: Option<InternedStr>,
    pub frontends: Vec<InternedStr>,
    pub pools: Vec<InternedStr>,
    pub probe: Option<InternedStr>,
    pub protocol: RuleProtocol,
    /// One port, or for a NAT rule possibly a range.
    pub frontend_ports: std::ops::RangeInclusive<u16>,
    pub backend_port: u16,
    pub floating_ip: bool,
    /// On a public frontend, such a rule gives the pool's members outbound access to the internet.
    pub has_snat: bool,
    tcp_reset: bool,
    idle_timeout: u16,
    /// `None` for a kind that the controller never asks for.
    distribution: Option<LoadDistribution>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Probe {
    /// In lower case.
    pub name: InternedStr,
    pub owner: Option<InternedStr>,
    protocol: Option<ProbeProtocol>,
    port: Option<u64>,
    path: InternedStr,
    interval: Option<u64>,
    threshold: Option<u64>,
    /// Azure Stack's API version knows no threshold, and returns `numberOfProbes` alone.
    has_no_threshold: bool,
}

impl LoadBalancer {
    pub fn from_arm(id: ResourceId, mut json: Value) -> Self {
        let (mut nic_members, mut nic_entries) = (BTreeMap::new(), BTreeMap::new());
        for pool in json.list_mut(POOLS) {
            let name = lower(pool["name"].text());
            let members = pool
                .entry("properties")
                .remove("backendIPConfigurations")
                .unwrap_or_default();
            nic_members.insert(
                name.clone(),
                members.items().iter().filter_map(profile_of).collect(),
            );
            if let Some(Value::Array(addresses)) = pool["properties"].get_mut(POOL_ADDRESSES) {
                nic_entries.insert(name, NicEntry::take_all(addresses));
            }
        }
        StoredLoadBalancer {
            document: Document::new(id, json),
            nic_members,
            nic_entries,
        }
        .into()
    }

    pub fn id(&self) -> &ResourceId {
        &self.document.id
    }

    /// Judged by the frontends, since a load balancer that someone else made may have any name.
    pub fn is_internal(&self) -> bool {
        self.frontends.first().map_or_else(
            || names::is_internal(self.id().name()),
            |first| first.subnet.is_some(),
        )
    }

    pub fn frontend(&self, name: &InternedStr) -> Option<&Frontend> {
        self.frontends
            .iter()
            .find(|frontend| frontend.name == *name)
    }

    pub fn pool(&self, name: &str) -> Option<&BackendPool> {
        self.pools
            .get(*self.pool_positions.get(&name.to_ascii_lowercase())?)
    }

    /// The id of a pool of this name, whether or not it exists.
    pub fn pool_id(&self, name: &str) -> ResourceId {
        match self.pool(name) {
            // Making an id is slow, and every plan needs one for each rule.
            Some(pool) if pool.id.name() == name => pool.id.clone(),
            _ => self.id().child(POOLS, name),
        }
    }

    pub fn rules_using_pool<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Rule> + use<'a> {
        let name = lower(name);
        self.rules
            .iter()
            .filter(move |rule| rule.pools.contains(&name))
    }

    pub fn load_balancing_rules(&self) -> impl Iterator<Item = &Rule> {
        self.rules
            .iter()
            .filter(|rule| rule.kind == RuleKind::LoadBalancing)
    }
}

/// The form in which names of Azure's sub-resources are compared.
pub fn lower(name: &str) -> InternedStr {
    name.to_ascii_lowercase().into()
}

/// The form in snapshot files, from which the rest is derived.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredLoadBalancer {
    document: Document,
    nic_members: BTreeMap<InternedStr, BTreeSet<ResourceId>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    nic_entries: BTreeMap<InternedStr, Vec<NicEntry>>,
}

impl From<StoredLoadBalancer> for LoadBalancer {
    fn from(
        StoredLoadBalancer {
            document,
            mut nic_members,
            mut nic_entries,
        }: StoredLoadBalancer,
    ) -> Self {
        let list = |name: &str| document.property(name).items().iter();
        let frontends = list(FRONTENDS).map(|json| Frontend {
            name: lower(json["name"].text()),
            owner: names::owner_prefix(json["name"].text()),
            public_ip: json.property("publicIPAddress").reference(),
            subnet: json.property("subnet").reference(),
            private_address: json.property("privateIPAddress").text().parse().ok(),
            private_family: Family::from_arm(json.property("privateIPAddressVersion").text()),
        });
        let pools = list(POOLS).map(|json| {
            let name = lower(json["name"].text());
            BackendPool::new(
                document.id.child(POOLS, json["name"].text()),
                json,
                nic_members.remove(&name).unwrap_or_default(),
                nic_entries.remove(&name).unwrap_or_default(),
            )
        });
        let kinds = [
            (RULES, RuleKind::LoadBalancing),
            ("outboundRules", RuleKind::Outbound),
            ("inboundNatRules", RuleKind::Nat),
            ("inboundNatPools", RuleKind::Nat),
        ];
        let rules = kinds
            .into_iter()
            .flat_map(|(field, kind)| list(field).map(move |json| Rule::from_arm(kind, json)));
        let pools: Vec<BackendPool> = pools.collect();
        let names = pools.iter().map(|pool| pool.id.name().to_ascii_lowercase());
        Self {
            frontends: frontends.collect(),
            pool_positions: names.zip(0..).collect(),
            pools,
            rules: rules.collect(),
            probes: list(PROBES).map(Probe::from_arm).collect(),
            service_prefixes: service_prefixes(document.json()),
            document,
        }
    }
}

impl From<LoadBalancer> for StoredLoadBalancer {
    fn from(load_balancer: LoadBalancer) -> Self {
        let (mut nic_members, mut nic_entries) = (BTreeMap::new(), BTreeMap::new());
        for pool in load_balancer.pools {
            let name = lower(pool.id.name());
            if !pool.nic_entries.is_empty() {
                nic_entries.insert(name.clone(), pool.nic_entries);
            }
            nic_members.insert(name, pool.nic_members);
        }
        Self {
            document: load_balancer.document,
            nic_members,
            nic_entries,
        }
    }
}

impl Rule {
    fn from_arm(kind: RuleKind, json: &Value) -> Self {
        let referenced = |one: &str, many: &str| {
            let all = std::iter::once(json.property(one)).chain(json.property(many).items());
            let mut found: Vec<InternedStr> =
                all.filter_map(Value::referenced_name).map(lower).collect();
            found.dedup();
            found
        };
        let number = |name: &str| {
            json.property(name)
                .as_u64()
                .and_then(|number| u16::try_from(number).ok())
        };
        let single = number("frontendPort").unwrap_or_default();
        let distribution = json
            .property("loadDistribution")
            .as_str()
            .unwrap_or("Default");
        Self {
            kind,
            name: lower(json["name"].text()),
            owner: names::owner_prefix(json["name"].text())
                .filter(|_| kind == RuleKind::LoadBalancing),
            frontends: referenced("frontendIPConfiguration", FRONTENDS),
            pools: referenced("backendAddressPool", POOLS),
            has_snat: kind == RuleKind::LoadBalancing
                && json.property("disableOutboundSnat") != true,
            probe: json.property("probe").referenced_name().map(lower),
            protocol: RuleProtocol::from_arm(json.property("protocol").text()),
            frontend_ports: number("frontendPortRangeStart").unwrap_or(single)
                ..=number("frontendPortRangeEnd").unwrap_or(single),
            backend_port: number("backendPort").unwrap_or_default(),
            floating_ip: json.property("enableFloatingIP") == true,
            tcp_reset: json.property("enableTcpReset") == true,
            idle_timeout: number("idleTimeoutInMinutes").unwrap_or(4),
            distribution: [LoadDistribution::Default, LoadDistribution::SourceIp]
                .into_iter()
                .find(|known| known.as_str().eq_ignore_ascii_case(distribution)),
        }
    }

    pub fn matches(&self, wanted: &RuleSpec) -> bool {
        let is_named = |present: Option<&InternedStr>, name: &str| {
            present
                .map_or("", InternedStr::as_str)
                .eq_ignore_ascii_case(name)
        };
        self.protocol == wanted.protocol
            && *self.frontend_ports.start() == wanted.frontend_port
            && self.backend_port == wanted.backend_port
            && is_named(self.frontends.first(), &wanted.frontend.name)
            && is_named(self.pools.first(), wanted.pool.name())
            && is_named(
                self.probe.as_ref(),
                wanted.probe.as_deref().unwrap_or_default(),
            )
            && self.distribution == Some(wanted.distribution)
            && self.floating_ip == wanted.floating_ip
            && self.has_snat != wanted.disable_snat
            && wanted.tcp_reset.is_none_or(|reset| self.tcp_reset == reset)
            && self.idle_timeout == wanted.idle_timeout
    }
}

impl Probe {
    fn from_arm(json: &Value) -> Self {
        let (protocol, threshold) = (
            json.property("protocol").text(),
            json.property("probeThreshold"),
        );
        Self {
            name: lower(json["name"].text()),
            owner: names::owner_prefix(json["name"].text()),
            protocol: [
                ProbeProtocol::Tcp,
                ProbeProtocol::Http,
                ProbeProtocol::Https,
            ]
            .into_iter()
            .find(|known| known.as_str().eq_ignore_ascii_case(protocol)),
            port: json.property("port").as_u64(),
            path: json.property("requestPath").text().into(),
            interval: json.property("intervalInSeconds").as_u64(),
            threshold: threshold.as_u64(),
            has_no_threshold: threshold.is_null() && !json.property("numberOfProbes").is_null(),
        }
    }

    pub fn matches(&self, wanted: &ProbeSpec) -> bool {
        self.protocol == Some(wanted.protocol)
            && self.port == Some(wanted.port.into())
            && self.path.as_str() == wanted.path.as_deref().unwrap_or_default()
            && self.interval == Some(wanted.timing.interval.into())
            && (self.has_no_threshold || self.threshold == Some(wanted.timing.threshold.into()))
    }
}

/// The prefixes of the Services that have anything in a load balancer's body.
pub fn service_prefixes(load_balancer: &Value) -> BTreeSet<InternedStr> {
    let entries = [FRONTENDS, RULES, PROBES]
        .into_iter()
        .flat_map(|list| load_balancer.property(list).items());
    entries
        .filter_map(|entry| names::owner_prefix(entry["name"].text()))
        .collect()
}
