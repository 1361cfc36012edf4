//! The controller's NSG rules. Each is a [`SecurityFilter`] and a list of destination addresses. The filter alone gives the
//! rule its name, so Services that allow the same traffic share one rule.

use std::{
    collections::BTreeSet,
    hash::{Hash, Hasher},
    net::IpAddr,
    ops::RangeInclusive,
};

use itertools::Itertools;
use serde_json::Value;

use super::{ANY, ArmJson, Family, RuleProtocol, Settings, Sources, names, text::abbreviated_list};

pub const SECURITY_RULES: &str = "securityRules";
pub const SECURITY_PRIORITIES: RangeInclusive<u64> = 500..=4096;

/// ARM's singular and plural names for one field of a security rule.
#[derive(Clone, Copy)]
pub struct SecurityField(pub &'static str, pub &'static str);

impl SecurityField {
    pub const SOURCES: Self = Self("sourceAddressPrefix", "sourceAddressPrefixes");
    pub const SOURCE_PORTS: Self = Self("sourcePortRange", "sourcePortRanges");
    pub const PORTS: Self = Self("destinationPortRange", "destinationPortRanges");
    pub const DESTINATIONS: Self = Self("destinationAddressPrefix", "destinationAddressPrefixes");

    pub fn values(self, rule: &Value) -> impl Iterator<Item = &str> {
        std::iter::once(rule.property(self.0))
            .chain(rule.property(self.1).items())
            .map(ArmJson::text)
            .filter(|text| !text.is_empty())
    }

    pub fn addresses(self, rule: &Value) -> BTreeSet<IpAddr> {
        self.values(rule).flat_map(str::parse).collect()
    }
}

/// All of a security rule but its destinations and priority.
#[derive(Clone, Debug)]
pub struct SecurityFilter {
    pub name: String,
    pub family: Family,
    pub allow: bool,
    pub protocol: RuleProtocol,
    /// As the rule lists them, sorted as text.
    pub source_entries: BTreeSet<String>,
    pub port_entries: BTreeSet<String>,
    pub sources: Sources,
    /// The rule's name is not the one that its fields give: someone edited it, or the in-tree provider named it.
    pub is_irregular: bool,
    ports: Vec<RangeInclusive<u16>>,
}

/// Comparing names is enough, because a regular filter's name holds a hash of its other fields.
impl PartialEq for SecurityFilter {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.is_irregular == other.is_irregular
    }
}

impl Eq for SecurityFilter {}

impl Hash for SecurityFilter {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl SecurityFilter {
    pub fn new(
        settings: &Settings,
        family: Family,
        allow: bool,
        protocol: RuleProtocol,
        source_entries: BTreeSet<String>,
        port_entries: BTreeSet<String>,
    ) -> Self {
        let prefix = settings.security_rule_prefix();
        let prefix = prefix.trim_end_matches('_');
        let content = format!(
            "{}_{}_{}",
            protocol.in_security_group(),
            joined(&source_entries),
            joined(&port_entries)
        );
        let name = match (allow, content.as_str()) {
            (false, "*_*_*") => format!("{prefix}_deny-all_{family}"),
            (false, _) => format!("{prefix}_deny_{family}_{}", names::md5_hex(&content)),
            (true, _) => format!("{prefix}_allow_{family}_{}", names::md5_hex(&content)),
        };
        Self {
            name,
            family,
            allow,
            protocol,
            sources: Sources::parse(family, source_entries.iter().map(String::as_str)),
            ports: port_entries
                .iter()
                .flat_map(|entry| port_range(entry))
                .collect(),
            source_entries,
            port_entries,
            is_irregular: false,
        }
    }

    pub fn deny_all(settings: &Settings, family: Family) -> Self {
        Self::new(
            settings,
            family,
            false,
            RuleProtocol::All,
            [ANY.into()].into(),
            [ANY.into()].into(),
        )
    }

    pub fn from_arm(settings: &Settings, rule: &Value) -> Self {
        let is = |field: &str, value: &str| rule.property(field).text().eq_ignore_ascii_case(value);
        let entries = |field: SecurityField| field.values(rule).map(String::from).collect();
        let name = rule["name"].text();
        let is_ipv6 = SecurityField::DESTINATIONS
            .values(rule)
            .any(|entry| entry.contains(':'));
        let mut filter = Self::new(
            settings,
            if is_ipv6 { Family::IPv6 } else { Family::IPv4 },
            is("access", "Allow"),
            RuleProtocol::from_arm(rule.property("protocol").text()),
            entries(SecurityField::SOURCES),
            entries(SecurityField::PORTS),
        );
        let is_regular = filter.name.eq_ignore_ascii_case(name)
            && is("direction", "Inbound")
            && SecurityField::SOURCE_PORTS.values(rule).eq([ANY])
            && SecurityField::DESTINATIONS
                .values(rule)
                .all(|entry| entry.parse::<IpAddr>().is_ok());
        if !is_regular {
            (filter.name, filter.is_irregular) = (name.into(), true);
        }
        filter
    }

    pub fn has_all_ports(&self) -> bool {
        self.port_entries.contains(ANY)
    }

    /// Whether an allow filter matches some of this traffic, or a deny filter all of it. Port 0 stands for every port, as
    /// in a rule for HA ports.
    pub fn covers(&self, protocol: RuleProtocol, port: u16) -> bool {
        let has_protocol = match self.allow {
            true => self.protocol.overlaps(protocol),
            false => self.protocol.includes(protocol),
        };
        let has_port = match port {
            0 => self.allow || self.has_all_ports(),
            port => self.ports.iter().any(|range| range.contains(&port)),
        };
        has_protocol && has_port
    }

    pub fn describe(&self) -> String {
        let traffic = format!(
            "{} {}",
            self.protocol.in_security_group().to_uppercase(),
            first_entries(&self.port_entries)
        );
        match self.allow {
            true => format!("{traffic} from {}", first_entries(&self.source_entries)),
            false if self.has_all_ports() => "the denial of all else".into(),
            false => format!("the denial of other sources for {traffic}"),
        }
    }
}

fn port_range(entry: &str) -> Option<RangeInclusive<u16>> {
    if entry == ANY {
        return Some(0..=u16::MAX);
    }
    let (first, last) = entry.split_once('-').unwrap_or((entry, entry));
    Some(first.parse().ok()?..=last.parse().ok()?)
}

fn joined(entries: &BTreeSet<String>) -> String {
    entries.iter().join(",")
}

/// A rule can list thousands of sources, and a reason goes into logs and events.
fn first_entries(entries: &BTreeSet<String>) -> String {
    const SHOWN: usize = 5;
    abbreviated_list(entries, SHOWN, ",")
}
