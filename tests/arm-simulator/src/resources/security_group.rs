//! Checks the rules of a network security group as Azure does, and supplies the default rules.

use std::{collections::BTreeSet, net::IpAddr, ops::RangeInclusive};

use ipnet::IpNet;
use serde_json::{Value, json};

use crate::{
    cloud::id::key,
    json::Json,
    refusal::{ArmResult, require},
};

const ADDRESS_FIELDS: [&str; 2] = ["sourceAddressPrefix", "destinationAddressPrefix"];
const PORT_FIELDS: [&str; 2] = ["sourcePortRange", "destinationPortRange"];

fn plural(field: &str) -> &'static str {
    match field {
        "sourceAddressPrefix" => "sourceAddressPrefixes",
        "destinationAddressPrefix" => "destinationAddressPrefixes",
        "sourcePortRange" => "sourcePortRanges",
        "destinationPortRange" => "destinationPortRanges",
        _ => unreachable!("{field} has no plural"),
    }
}

/// What a rule holds in a field and in the plural form of that field.
pub(crate) fn values<'a>(rule: &'a Value, field: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    rule.list(plural(field))
        .iter()
        .chain([rule.prop(field)])
        .map(Json::text)
        .filter(|text| !text.is_empty())
}

pub(crate) fn prefix(text: &str) -> Option<IpNet> {
    text.parse()
        .ok()
        .or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

pub(crate) fn port_range(text: &str) -> Option<RangeInclusive<u16>> {
    let (low, high) = if text == "*" {
        ("0", "65535")
    } else {
        text.split_once('-').unwrap_or((text, text))
    };
    Some(low.parse().ok()?..=high.parse().ok()?)
}

pub(crate) fn default_rules(group: &str) -> Value {
    [
        (
            "AllowVnetInBound",
            "Inbound",
            65000,
            "Allow",
            "VirtualNetwork",
            "VirtualNetwork",
        ),
        (
            "AllowAzureLoadBalancerInBound",
            "Inbound",
            65001,
            "Allow",
            "AzureLoadBalancer",
            "*",
        ),
        ("DenyAllInBound", "Inbound", 65500, "Deny", "*", "*"),
        (
            "AllowVnetOutBound",
            "Outbound",
            65000,
            "Allow",
            "VirtualNetwork",
            "VirtualNetwork",
        ),
        (
            "AllowInternetOutBound",
            "Outbound",
            65001,
            "Allow",
            "*",
            "Internet",
        ),
        ("DenyAllOutBound", "Outbound", 65500, "Deny", "*", "*"),
    ]
    .into_iter()
    .map(|(name, direction, priority, access, source, destination)| {
        json!({"name": name, "id": format!("{group}/defaultSecurityRules/{name}"), "properties": {
            "direction": direction, "priority": priority, "access": access, "protocol": "*",
            "sourceAddressPrefix": source, "destinationAddressPrefix": destination,
            "sourcePortRange": "*", "destinationPortRange": "*",
        }})
    })
    .collect()
}

pub(super) fn admit(body: &mut Value) -> ArmResult {
    for field in ["defaultSecurityRules", "subnets", "networkInterfaces"] {
        body.unset(field);
    }
    for rule in body.list_mut("securityRules") {
        for field in ADDRESS_FIELDS.into_iter().chain(PORT_FIELDS) {
            rule.fill(plural(field), json!([]));
        }
    }
    let (id, rules) = (body["id"].text(), body.list("securityRules"));
    require!(
        rules.len() <= 1000,
        "SecurityRuleCountLimitReached",
        "{id} may have at most 1000 rules."
    );
    for field in ADDRESS_FIELDS {
        let count: usize = rules.iter().map(|rule| values(rule, field).count()).sum();
        require!(
            count <= 4000,
            "SecurityRuleAddressCountLimitReached",
            "{id} may have at most 4000 of {field}."
        );
    }
    let mut places = BTreeSet::new();
    for rule in rules {
        check_rule(rule)?;
        require!(
            places.insert((
                key(rule.prop("direction").text()),
                rule.prop("priority").as_u64()
            )),
            "SecurityRuleConflict",
            "Security rule {} conflicts with another. Rules cannot have the same Priority and Direction.",
            rule["name"].text()
        );
    }
    Ok(())
}

fn check_rule(rule: &Value) -> ArmResult {
    let id = rule["id"].text();
    let one_of = |field: &str, known: &[&str]| known.iter().any(|word| rule.prop(field).is(word));
    require!(
        one_of("access", &["Allow", "Deny"])
            && one_of("direction", &["Inbound", "Outbound"])
            && one_of("protocol", &["Tcp", "Udp", "Icmp", "Esp", "Ah", "*"]),
        "InvalidRequestFormat",
        "Security rule {id} has an unknown access, direction or protocol."
    );
    require!(
        rule.prop("priority")
            .as_u64()
            .is_some_and(|priority| (100..=4096).contains(&priority)),
        "SecurityRuleInvalidPriority",
        "Security rule {id} has an invalid priority. Allowed range is 100-4096."
    );
    for field in ADDRESS_FIELDS.into_iter().chain(PORT_FIELDS) {
        let (one, several) = (
            !rule.prop(field).text().is_empty(),
            !rule.list(plural(field)).is_empty(),
        );
        let groups = !rule
            .list(&field.replace("AddressPrefix", "ApplicationSecurityGroups"))
            .is_empty();
        require!(
            one || several || groups,
            "SecurityRuleMissingRequiredParameters",
            "Security rule {id} lacks {field}."
        );
        require!(
            !(one && several),
            "SecurityRuleParametersConflict",
            "Security rule {id} has {field} and its plural."
        );
    }
    for port in PORT_FIELDS.iter().flat_map(|field| values(rule, field)) {
        require!(
            port_range(port).is_some(),
            "SecurityRuleInvalidPortRange",
            "Security rule {id} has port {port}."
        );
    }
    let mut families = BTreeSet::new();
    for field in ADDRESS_FIELDS {
        families.extend(
            check_prefixes(rule, field)?
                .iter()
                .map(|range| range.addr().is_ipv6()),
        );
    }
    require!(
        families.len() <= 1,
        "ResourceCannotContainAddressPrefixesFromDifferentAddressFamilies",
        "Security rule {id} mixes IPv4 and IPv6."
    );
    Ok(())
}

fn check_prefixes(rule: &Value, field: &str) -> ArmResult<Vec<IpNet>> {
    let id = rule["id"].text();
    let mut ranges = Vec::new();
    for text in values(rule, field) {
        let is_tag = text == "*"
            || (text.starts_with(|c: char| c.is_ascii_alphabetic())
                && text.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'.'));
        if is_tag {
            require!(
                rule.prop(field) == text,
                "SecurityRuleParameterContainsUnsupportedValue",
                "Security rule parameter {} for rule {id} cannot specify the system tag {text}.",
                plural(field)
            );
            continue;
        }
        let range = prefix(text).filter(|range| range.trunc() == *range);
        require!(
            range.is_some(),
            "SecurityRuleInvalidAddressPrefix",
            "Security rule {id} has invalid Address prefix. Value provided: {text}."
        );
        ranges.extend(range);
    }
    ranges.sort();
    require!(
        ranges.windows(2).all(|pair| !pair[0].contains(&pair[1])),
        "OverlappingSubnetsNotPermittedInSecurityRule",
        "Security rule {id} has overlapping prefixes in {}.",
        plural(field)
    );
    Ok(ranges)
}
