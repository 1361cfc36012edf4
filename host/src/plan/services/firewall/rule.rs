//! A security rule of the controller's: a filter, which gives the rule its name, and the destinations it applies to.

use std::{collections::BTreeSet, net::IpAddr};

use serde_json::{Value, json};

use crate::model::{ArmJson, Family, Settings, names, starts_with_ignoring_case};

const OUR_PRIORITIES: std::ops::RangeInclusive<u64> = 500..=4096;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Filter {
    pub family: Family,
    pub allow: bool,
    /// `Tcp`, `Udp` or `*`.
    pub protocol: &'static str,
    /// Sorted as text, as are the ports.
    pub sources: BTreeSet<String>,
    pub ports: BTreeSet<String>,
}

impl Filter {
    pub fn deny_all(family: Family) -> Self {
        let any = || BTreeSet::from(["*".to_string()]);
        Self {
            family,
            allow: false,
            protocol: "*",
            sources: any(),
            ports: any(),
        }
    }

    pub fn name(&self, settings: &Settings) -> String {
        let prefix = settings.security_rule_prefix();
        let (prefix, family) = (prefix.trim_end_matches('_'), self.family);
        if !self.allow {
            return format!("{prefix}_deny-all_{family}");
        }
        let hash = names::md5_hex(&format!(
            "{}_{}_{}",
            self.protocol,
            joined(&self.sources),
            joined(&self.ports)
        ));
        format!("{prefix}_allow_{family}_{hash}")
    }

    pub fn describe(&self) -> String {
        if self.allow {
            format!(
                "{} {} from {}",
                self.protocol.to_uppercase(),
                joined(&self.ports),
                joined(&self.sources)
            )
        } else {
            "the denial of all else".into()
        }
    }

    /// Makes a rule's properties say this, whatever they said before.
    pub fn write_to(&self, properties: &mut Value) {
        *properties.entry("access") = if self.allow { "Allow" } else { "Deny" }.into();
        properties["direction"] = "Inbound".into();
        properties["protocol"] = self.protocol.into();
        set_one_or_many(properties, SOURCES, self.sources.iter().cloned().collect());
        set_one_or_many(properties, SOURCE_PORTS, vec!["*".into()]);
        set_one_or_many(properties, PORTS, self.ports.iter().cloned().collect());
        if self.allow {
            properties.remove(PORTS.0);
            properties[PORTS.1] = json!(self.ports);
        }
    }
}

fn joined(texts: &BTreeSet<String>) -> String {
    texts
        .iter()
        .map(String::as_str)
        .collect::<Vec<_>>()
        .join(",")
}

/// ARM's singular and plural names for one field.
type Field = (&'static str, &'static str);
const SOURCES: Field = ("sourceAddressPrefix", "sourceAddressPrefixes");
const SOURCE_PORTS: Field = ("sourcePortRange", "sourcePortRanges");
const PORTS: Field = ("destinationPortRange", "destinationPortRanges");
const DESTINATIONS: Field = ("destinationAddressPrefix", "destinationAddressPrefixes");

fn one_or_many(rule: &Value, (one, many): Field) -> impl Iterator<Item = &str> {
    let all = std::iter::once(rule.property(one)).chain(rule.property(many).items());
    all.map(ArmJson::text).filter(|text| !text.is_empty())
}

fn set_one_or_many(properties: &mut Value, (one, many): Field, mut values: Vec<String>) {
    values.sort_unstable();
    properties.remove(one);
    properties.remove(many);
    match values.as_slice() {
        [only] => *properties.entry(one) = only.as_str().into(),
        _ => *properties.entry(many) = values.into(),
    }
}

pub fn set_destinations(rule: &mut Value, destinations: &BTreeSet<IpAddr>) {
    set_one_or_many(
        rule.entry("properties"),
        DESTINATIONS,
        destinations.iter().map(IpAddr::to_string).collect(),
    );
}

/// A rule in the group whose name is the controller's.
pub struct SecurityRule {
    /// In the group's list.
    pub position: usize,
    /// Lower-case.
    pub name: String,
    /// `None` if someone changed the rule, so that it no longer says what its name stands for.
    pub filter: Option<Filter>,
    pub destinations: BTreeSet<IpAddr>,
    /// A range or a tag, which no controller writes.
    pub has_odd_destination: bool,
    /// Its priority marks it as someone else's.
    pub out_of_range: bool,
}

impl SecurityRule {
    pub fn from_arm(settings: &Settings, position: usize, json: &Value) -> Option<Self> {
        let name = json["name"].text();
        if !starts_with_ignoring_case(name, &settings.security_rule_prefix()) {
            return None;
        }
        let destinations: Vec<Option<IpAddr>> = one_or_many(json, DESTINATIONS)
            .map(|text| text.parse().ok())
            .collect();
        Some(Self {
            position,
            name: name.to_lowercase(),
            filter: filter_of(json)
                .filter(|filter| filter.name(settings).eq_ignore_ascii_case(name)),
            has_odd_destination: destinations.contains(&None),
            destinations: destinations.into_iter().flatten().collect(),
            out_of_range: !json
                .property("priority")
                .as_u64()
                .is_some_and(|number| OUR_PRIORITIES.contains(&number)),
        })
    }
}

fn filter_of(json: &Value) -> Option<Filter> {
    let is = |field: &str, value: &str| json.property(field).text().eq_ignore_ascii_case(value);
    let filter = Filter {
        family: if json["name"].text().to_lowercase().contains("_ipv6") {
            Family::IPv6
        } else {
            Family::IPv4
        },
        allow: is("access", "Allow"),
        protocol: ["Tcp", "Udp", "*"]
            .into_iter()
            .find(|protocol| is("protocol", protocol))?,
        sources: one_or_many(json, SOURCES).map(String::from).collect(),
        ports: one_or_many(json, PORTS).map(String::from).collect(),
    };
    let usual = is("direction", "Inbound") && one_or_many(json, SOURCE_PORTS).eq(["*"]);
    (usual && (filter.allow || filter == Filter::deny_all(filter.family))).then_some(filter)
}

/// Allow rules count up from 500 and deny rules down from 4095, so that an allowed source is never denied.
pub fn free_priority(rules: &[Value], allow: bool) -> u64 {
    let inbound = rules.iter().filter(|rule| {
        !rule
            .property("direction")
            .text()
            .eq_ignore_ascii_case("Outbound")
    });
    let taken: BTreeSet<u64> = inbound
        .filter_map(|rule| rule.property("priority").as_u64())
        .collect();
    let (first, last) = (*OUR_PRIORITIES.start(), *OUR_PRIORITIES.end());
    let mut free = (first..last).filter(|priority| !taken.contains(priority));
    if allow { free.next() } else { free.next_back() }.unwrap_or(last)
}
