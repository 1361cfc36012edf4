//! The inbound rules of the cluster's security group, parsed once to judge many packets.

use std::{net::IpAddr, ops::RangeInclusive, sync::LazyLock};

use ipnet::IpNet;
use serde_json::Value;

use super::{Cloud, id::Kind};
use crate::{
    json::Json,
    resources::security_group::{default_rules, port_range, prefix, values},
};

/// Where Azure's health probes come from.
pub const PROBE_SOURCE: &str = "168.63.129.16";

pub struct Firewall<'a> {
    /// In the order of their priorities.
    rules: Vec<Rule<'a>>,
    address_space: Vec<IpNet>,
}

struct Rule<'a> {
    priority: Option<u64>,
    allows: bool,
    protocol: &'a str,
    ports: Vec<RangeInclusive<u16>>,
    sources: Vec<Prefix<'a>>,
    destinations: Vec<Prefix<'a>>,
}

enum Prefix<'a> {
    Any,
    Range(IpNet),
    Tag(&'a str),
}

/// One end of a packet.
struct Peer<'a> {
    address: Option<IpAddr>,
    /// The service tags that cover it.
    tags: [Option<&'a str>; 2],
}

impl Cloud {
    pub fn firewall(&self) -> Firewall<'_> {
        static DEFAULTS: LazyLock<Value> = LazyLock::new(|| default_rules(""));
        let group = self.body(&self.id(&self.site.security_group_path()));
        let mut rules: Vec<Rule> = group
            .into_iter()
            .flat_map(|group| group.list("securityRules").iter().chain(DEFAULTS.items()))
            .filter(|rule| rule.prop("direction").is("Inbound"))
            .map(Rule::parse)
            .collect();
        rules.sort_by_key(|rule| rule.priority);
        let address_space = self
            .stored(Kind::VirtualNetwork)
            .flat_map(|network| network.prop("addressSpace")["addressPrefixes"].items())
            .filter_map(|space| space.text().parse().ok())
            .collect();
        Firewall {
            rules,
            address_space,
        }
    }
}

impl Firewall<'_> {
    /// Whether a packet from `source`, an address or a service tag, is let in.
    pub fn admits(&self, source: &str, destination: &str, protocol: &str, port: u16) -> bool {
        let (source, destination) = (self.peer(source), self.peer(destination));
        let matches = |rule: &&Rule| {
            (rule.protocol == "*" || rule.protocol.eq_ignore_ascii_case(protocol))
                && rule.ports.iter().any(|range| range.contains(&port))
                && rule.sources.iter().any(|prefix| prefix.covers(&source))
                && rule
                    .destinations
                    .iter()
                    .any(|prefix| prefix.covers(&destination))
        };
        self.rules
            .iter()
            .find(matches)
            .is_some_and(|rule| rule.allows)
    }

    fn peer<'a>(&self, text: &'a str) -> Peer<'a> {
        let address = text.parse::<IpAddr>().ok();
        let tags = match address {
            None => [Some(text), None],
            // Azure counts its probes' address as part of every virtual network.
            Some(_) if text == PROBE_SOURCE => [Some("AzureLoadBalancer"), Some("VirtualNetwork")],
            Some(address)
                if self
                    .address_space
                    .iter()
                    .any(|space| space.contains(&address)) =>
            {
                [Some("VirtualNetwork"), None]
            }
            Some(_) => [Some("Internet"), None],
        };
        Peer { address, tags }
    }
}

impl<'a> Rule<'a> {
    fn parse(rule: &'a Value) -> Self {
        let prefixes = |field| values(rule, field).map(Prefix::parse).collect();
        Self {
            priority: rule.prop("priority").as_u64(),
            allows: rule.prop("access").is("Allow"),
            protocol: rule.prop("protocol").text(),
            ports: values(rule, "destinationPortRange")
                .filter_map(port_range)
                .collect(),
            sources: prefixes("sourceAddressPrefix"),
            destinations: prefixes("destinationAddressPrefix"),
        }
    }
}

impl<'a> Prefix<'a> {
    fn parse(text: &'a str) -> Self {
        match prefix(text) {
            Some(range) => Self::Range(range),
            None if text == "*" => Self::Any,
            None => Self::Tag(text),
        }
    }

    fn covers(&self, peer: &Peer) -> bool {
        match self {
            Self::Any => true,
            Self::Range(range) => peer.address.is_some_and(|address| range.contains(&address)),
            Self::Tag(tag) => peer
                .tags
                .iter()
                .flatten()
                .any(|own| own.eq_ignore_ascii_case(tag)),
        }
    }
}
