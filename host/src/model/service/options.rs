//! What a Service asks of its frontends, addresses and rules. A mistake in the annotation that makes a Service internal
//! never makes it public.

use std::{collections::BTreeMap, net::IpAddr};

use super::{
    PortOptions, PrivateLink, ProbeTiming, ServiceSpec,
    annotations::{Annotations, invalid_values_message, is_comma},
    limits::MAX_PORTS,
};
use crate::model::{Family, ResourceId, is_resource_name};

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub internal: bool,
    pub subnet: Option<String>,
    pub pins: BTreeMap<Family, RequestedAddress>,
    /// `None` for an internal Service, which has no public IP.
    pub public_ip_group: Option<String>,
    /// An empty label removes the public IP's label; `None` leaves that as it is.
    pub dns_label: Option<String>,
    pub public_ip_tags: Vec<(String, String)>,
    /// Sorted. `None` leaves the public IP's IP tags as they are.
    pub ip_tags: Option<Vec<(String, String)>>,
    pub additional_ips: Vec<IpAddr>,
    pub floating_ip: bool,
    pub idle_timeout: u16,
    pub tcp_reset: bool,
    pub ha_ports: bool,
    /// One for each port of the spec, up to the limit.
    pub ports: Vec<PortOptions>,
    /// Of the probe on `healthCheckNodePort`.
    pub local_probe_timing: ProbeTiming,
    pub private_link: Option<PrivateLink>,
}

/// The address that a Service chose for one family.
#[derive(Clone, Debug, PartialEq)]
pub enum RequestedAddress {
    Address(IpAddr),
    /// An existing public IP.
    Name(String),
    /// A new public IP from this prefix.
    Prefix(ResourceId),
}

impl RequestedAddress {
    /// Whether the pin refers to this address, or to this public IP by name.
    pub fn names(&self, address: Option<IpAddr>, public_ip: Option<&ResourceId>) -> bool {
        match self {
            Self::Address(pinned) => address == Some(*pinned),
            Self::Name(name) => public_ip.is_some_and(|id| id.name().eq_ignore_ascii_case(name)),
            Self::Prefix(_) => false,
        }
    }
}

impl Options {
    pub(super) fn parse(spec: &ServiceSpec, annotations: &mut Annotations) -> Self {
        let key = "azure-load-balancer-internal";
        // Guessing "false" would publish the Service on the internet.
        let internal = annotations.strict_flag(key).unwrap_or_else(|value| {
            annotations.refuse(key, &[value], "\"true\" or \"false\"");
            true
        });
        let pins = spec
            .families()
            .iter()
            .filter_map(|family| Some((*family, pin(spec, *family, internal, annotations)?)))
            .collect();
        let ip_tags = annotations.raw("azure-pip-ip-tags").map(|_| {
            let mut tags = annotations.pairs("azure-pip-ip-tags");
            tags.sort();
            tags
        });
        Self {
            internal,
            subnet: internal
                .then(|| annotations.name("azure-load-balancer-internal-subnet"))
                .flatten(),
            pins,
            public_ip_group: (!internal)
                .then(|| annotations.name("azure-load-balancer-resource-group"))
                .flatten(),
            dns_label: dns_label(annotations),
            public_ip_tags: annotations.pairs("azure-pip-tags"),
            ip_tags,
            additional_ips: annotations.parsed_list(
                "azure-additional-public-ips",
                is_comma,
                "IP addresses separated by commas",
            ),
            floating_ip: !annotations.flag("azure-disable-load-balancer-floating-ip"),
            idle_timeout: annotations
                .number("azure-load-balancer-tcp-idle-timeout", 4..=100)
                .unwrap_or(4),
            tcp_reset: !annotations.flag("azure-load-balancer-disable-tcp-reset"),
            ha_ports: annotations.flag("azure-load-balancer-enable-high-availability-ports"),
            ports: annotations
                .at_most(MAX_PORTS, "spec.ports", spec.ports.iter())
                .into_iter()
                .map(|port| PortOptions::parse(spec, port, annotations))
                .collect(),
            local_probe_timing: match spec.health_check_node_port {
                0 => ProbeTiming::default(),
                port => ProbeTiming::parse(port, annotations),
            },
            private_link: PrivateLink::parse(annotations),
        }
    }
}

fn dns_label(annotations: &mut Annotations) -> Option<String> {
    let key = "azure-dns-label-name";
    let label = annotations.raw(key)?.to_lowercase();
    if label.len() > 63
        || !label
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    {
        annotations.refuse(key, &[&label], "up to 63 letters, digits and hyphens");
    }
    Some(label)
}

fn prefix_id(text: &str) -> Option<ResourceId> {
    let id: ResourceId = text.parse().ok()?;
    let is_prefix = id
        .collection()
        .as_str()
        .to_lowercase()
        .ends_with("/microsoft.network/publicipprefixes");
    (is_prefix && is_resource_name(id.name())).then_some(id)
}

/// The address that the Service chooses for one family. A public IP's name comes first, then a public IP prefix, then
/// the address annotation, then `spec.loadBalancerIP`.
fn pin(
    spec: &ServiceSpec,
    family: Family,
    internal: bool,
    annotations: &mut Annotations,
) -> Option<RequestedAddress> {
    // An IPv6-only Service may use the keys without a suffix.
    let key = |annotations: &Annotations, stem: &str| {
        let suffixed = format!("{stem}-ipv6");
        let use_suffix = family == Family::IPv6
            && (spec.ip_families.len() > 1 || annotations.text(&suffixed).is_some());
        if use_suffix { suffixed } else { stem.into() }
    };
    if !internal {
        if let Some(name) = annotations.name(&key(annotations, "azure-pip-name")) {
            return Some(RequestedAddress::Name(name));
        }
        let accepted = "the resource id of a public IP prefix";
        if let Some(id) = annotations.checked(
            &key(annotations, "azure-pip-prefix-id"),
            accepted,
            prefix_id,
        ) {
            return Some(RequestedAddress::Prefix(id));
        }
    }
    let of_family = |address: &IpAddr| Family::of(*address) == family;
    let key = format!("azure-load-balancer-{}", family.to_string().to_lowercase());
    let annotated = annotations.checked(&key, &format!("one {family} address"), |text| {
        text.parse().ok().filter(of_family)
    });
    let address = annotated.or_else(|| load_balancer_ip(spec, annotations).filter(of_family))?;
    Some(RequestedAddress::Address(address))
}

/// `spec.loadBalancerIP`. A value that is not an address is recorded as a problem.
fn load_balancer_ip(spec: &ServiceSpec, annotations: &mut Annotations) -> Option<IpAddr> {
    let text = spec.load_balancer_ip.trim();
    if text.is_empty() {
        return None;
    }
    let address = text.parse().ok();
    if address.is_none()
        && let Some(message) =
            invalid_values_message("spec.loadBalancerIP", &[text], "one IP address")
    {
        annotations.problem(message);
    }
    address
}
