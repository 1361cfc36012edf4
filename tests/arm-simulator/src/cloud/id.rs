//! Resource ids and the kinds of resource that the simulator holds.

/// A kind of top-level resource, or a scale-set instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    LoadBalancer,
    PublicIp,
    PublicIpPrefix,
    SecurityGroup,
    Nic,
    VirtualNetwork,
    RouteTable,
    PrivateLinkService,
    Vm,
    AvailabilitySet,
    ScaleSet,
    Instance,
}

pub(crate) const NETWORK: &str = "Microsoft.Network";
pub(crate) const COMPUTE: &str = "Microsoft.Compute";

/// The API versions in the URLs that the simulator itself writes.
pub(crate) const NETWORK_VERSION: &str = "2025-05-01";
pub(crate) const COMPUTE_VERSION: &str = "2025-04-01";

impl Kind {
    pub const ALL: [Kind; 12] = [
        Kind::LoadBalancer,
        Kind::PublicIp,
        Kind::PublicIpPrefix,
        Kind::SecurityGroup,
        Kind::Nic,
        Kind::VirtualNetwork,
        Kind::RouteTable,
        Kind::PrivateLinkService,
        Kind::Vm,
        Kind::AvailabilitySet,
        Kind::ScaleSet,
        Kind::Instance,
    ];

    /// The resource type without its provider.
    pub fn collection(self) -> &'static str {
        match self {
            Kind::LoadBalancer => "loadBalancers",
            Kind::PublicIp => "publicIPAddresses",
            Kind::PublicIpPrefix => "publicIPPrefixes",
            Kind::SecurityGroup => "networkSecurityGroups",
            Kind::Nic => "networkInterfaces",
            Kind::VirtualNetwork => "virtualNetworks",
            Kind::RouteTable => "routeTables",
            Kind::PrivateLinkService => "privateLinkServices",
            Kind::Vm => "virtualMachines",
            Kind::AvailabilitySet => "availabilitySets",
            Kind::ScaleSet => "virtualMachineScaleSets",
            Kind::Instance => "virtualMachineScaleSets/virtualMachines",
        }
    }

    pub fn is_compute(self) -> bool {
        matches!(
            self,
            Kind::Vm | Kind::AvailabilitySet | Kind::ScaleSet | Kind::Instance
        )
    }

    pub fn provider(self) -> &'static str {
        if self.is_compute() { COMPUTE } else { NETWORK }
    }

    pub fn type_name(self) -> String {
        format!("{}/{}", self.provider(), self.collection())
    }

    /// The lists in `properties` whose items have a name, an id and an etag of their own.
    pub fn children(self) -> &'static [&'static str] {
        match self {
            Kind::LoadBalancer => &[
                "frontendIPConfigurations",
                "backendAddressPools",
                "loadBalancingRules",
                "probes",
                "inboundNatRules",
                "inboundNatPools",
                "outboundRules",
            ],
            Kind::SecurityGroup => &["securityRules"],
            Kind::Nic => &["ipConfigurations"],
            Kind::VirtualNetwork => &["subnets"],
            Kind::RouteTable => &["routes"],
            Kind::PrivateLinkService => &["ipConfigurations", "privateEndpointConnections"],
            _ => &[],
        }
    }

    pub(crate) fn from_collection(collection: &str) -> Option<Kind> {
        Kind::ALL
            .into_iter()
            .find(|kind| kind.collection().eq_ignore_ascii_case(collection))
    }

    /// The kind of the resource that `id` names or lies within.
    pub fn of(id: &str) -> Option<Kind> {
        let mut segments = id.split('/').skip(7);
        match Kind::from_collection(segments.next()?)? {
            Kind::ScaleSet
                if segments
                    .nth(1)
                    .is_some_and(|next| next.eq_ignore_ascii_case("virtualMachines")) =>
            {
                Some(Kind::Instance)
            }
            kind => Some(kind),
        }
    }
}

/// The form under which an id is stored and compared.
pub(crate) fn key(id: &str) -> String {
    id.to_ascii_lowercase()
}

/// The last segment of an id.
pub fn name_of(id: &str) -> &str {
    id.rsplit('/').next().unwrap_or_default()
}

/// The id without its last collection and name.
pub fn parent_of(id: &str) -> &str {
    id.rsplitn(3, '/').nth(2).unwrap_or_default()
}

/// The names in an id from the top-level resource on, such as a load balancer's and its pool's.
pub(crate) fn names_in(id: &str) -> Vec<&str> {
    id.split('/').skip(8).step_by(2).collect()
}

/// The first `count` segments of an id.
fn head(id: &str, count: usize) -> &str {
    id.match_indices('/')
        .nth(count)
        .map_or(id, |(at, _)| &id[..at])
}

/// The stored resource that `id` names or lies within.
pub fn owner_of(id: &str) -> &str {
    let is_instance = Kind::of(id) == Some(Kind::Instance);
    head(id, if is_instance { 10 } else { 8 })
}

/// `/subscriptions/{s}/resourceGroups/{g}`
pub(crate) fn group_of(id: &str) -> &str {
    head(id, 4)
}

pub(crate) fn subscription_of(id: &str) -> &str {
    name_of(head(id, 2))
}

/// The id with its resource group in capitals, as Compute often returns it.
pub(crate) fn with_capital_group(id: &str) -> String {
    let group = group_of(id);
    let name = name_of(group);
    format!(
        "{}{}{}",
        &group[..group.len() - name.len()],
        name.to_ascii_uppercase(),
        &id[group.len()..]
    )
}
