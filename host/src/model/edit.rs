//! What a write does, as data. The gate judges edits, and a write in flight keeps them, so that the next plan knows
//! what may become true.

use std::{net::IpAddr, sync::Arc};

use super::{
    Family, InternedStr, PoolEdit, PoolMember, ResourceId, RuleProtocol, SecurityFilter, Sku,
    service::{PrivateLink, ProbeProtocol, ProbeTiming},
};

/// Names of things to remove are lower-case.
#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    // Of a load balancer.
    PutFrontend(Arc<FrontendSpec>),
    /// The load balancer goes with its last frontend.
    RemoveFrontend(InternedStr),
    AddPool(ResourceId),
    RemovePool(ResourceId),
    /// Azure makes a NIC-based pool IP-based without dropping traffic.
    MigratePool(ResourceId),
    PutProbe(ProbeSpec),
    RemoveProbe(InternedStr),
    PutRule(RuleSpec),
    RemoveRule(InternedStr),

    // Of an IP-based pool. The first members of a Service's own pool are added with the pool, on the load balancer.
    AddAddress {
        pool: ResourceId,
        node: InternedStr,
        address: IpAddr,
    },
    RemoveAddress {
        pool: ResourceId,
        address: IpAddr,
    },

    /// Of either type of pool. Sets the member's admin state to `Down`, or else to `None`.
    SetAdminState {
        pool: ResourceId,
        member: PoolMember,
        is_down: bool,
    },

    /// Of a NIC, an instance or a scale set's model.
    Pools(PoolEdit),

    // Of the security group.
    AddDestinations(Arc<SecurityFilter>, Vec<IpAddr>),
    RemoveDestinations(Arc<SecurityFilter>, Vec<IpAddr>),

    // Of a public IP.
    CreatePublicIp {
        family: Family,
        sku: Sku,
        prefix: Option<ResourceId>,
    },
    /// An empty label removes the public IP's DNS label.
    SetDnsLabel(String),
    SetIpTags(Vec<(String, String)>),

    // Of a private link service, and of its subnet.
    PutPrivateLink(Box<PrivateLinkSpec>),
    /// Disables the subnet's `privateLinkServiceNetworkPolicies`, as Azure requires for a private link service.
    DisableLinkPolicies,

    // Of any resource.
    /// A tag without a value is removed.
    SetTags(Vec<(String, Option<String>)>),
    /// Writes the resource back unchanged, which ends a Failed provisioning state.
    Repair,
    Delete,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FrontendSpec {
    pub name: String,
    pub family: Family,
    pub address: FrontendAddress,
    /// Unknown until Azure has allocated it.
    pub ip: Option<IpAddr>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FrontendAddress {
    Public(ResourceId),
    Private {
        subnet: ResourceId,
        fixed: Option<IpAddr>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct RuleSpec {
    pub name: String,
    pub frontend: Arc<FrontendSpec>,
    pub pool: ResourceId,
    pub protocol: RuleProtocol,
    pub frontend_port: u16,
    pub backend_port: u16,
    pub floating_ip: bool,
    /// `None` where Azure has no such setting.
    pub tcp_reset: Option<bool>,
    pub disable_snat: bool,
    pub probe: Option<String>,
    pub distribution: LoadDistribution,
    pub idle_timeout: u16,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LoadDistribution {
    Default,
    SourceIp,
}

impl LoadDistribution {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Default => "Default",
            Self::SourceIp => "SourceIP",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ProbeSpec {
    pub name: String,
    pub protocol: ProbeProtocol,
    pub port: u16,
    pub path: Option<String>,
    pub timing: ProbeTiming,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PrivateLinkSpec {
    pub frontend: ResourceId,
    pub subnet: ResourceId,
    pub asked: PrivateLink,
    /// If false, the private link service keeps the IP configurations that it has.
    pub replaces_addresses: bool,
}
