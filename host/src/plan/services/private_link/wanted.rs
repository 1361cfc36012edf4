//! A private link service's properties, changed only where they differ from what its Service asks.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::model::{ArmJson, ResourceId, service::PrivateLink};

/// Returns whether anything changed.
pub fn configure(body: &mut Value, name: &str, asked: &PrivateLink, subnet: &ResourceId) -> bool {
    let mut changed = false;
    let mut set = |body: &mut Value, property: &str, value: Value| {
        *body.entry("properties").entry(property) = value;
        changed = true;
    };
    if !has_addresses(body.property("ipConfigurations").items(), asked, subnet) {
        set(body, "ipConfigurations", addresses(name, asked, subnet));
    }
    if !same_words(body.property("fqdns"), &asked.fqdns) {
        set(body, "fqdns", json!(asked.fqdns));
    }
    if (body.property("enableProxyProtocol") == true) != asked.proxy_protocol {
        set(body, "enableProxyProtocol", asked.proxy_protocol.into());
    }
    for (property, wanted) in [
        ("visibility", &asked.visibility),
        ("autoApproval", &asked.auto_approval),
    ] {
        if !same_words(&body.property(property)["subscriptions"], wanted) {
            set(body, property, json!({"subscriptions": wanted}));
        }
    }
    changed
}

fn same_words(present: &Value, wanted: &[String]) -> bool {
    let present: BTreeSet<_> = present
        .items()
        .iter()
        .map(|word| word.text().to_lowercase())
        .collect();
    present == wanted.iter().map(|word| word.to_lowercase()).collect()
}

fn count(asked: &PrivateLink) -> usize {
    asked.address_count.unwrap_or(1).into()
}

fn has_addresses(present: &[Value], asked: &PrivateLink, subnet: &ResourceId) -> bool {
    let is_static = |config: &&Value| {
        config
            .property("privateIPAllocationMethod")
            .text()
            .eq_ignore_ascii_case("Static")
    };
    let address = |config: &Value| config.property("privateIPAddress").text().parse().ok();
    let fixed: BTreeSet<_> = present
        .iter()
        .filter(is_static)
        .filter_map(address)
        .collect();
    let primary = present
        .iter()
        .find(|config| config.property("primary") == true)
        .and_then(address);
    present.len() == count(asked)
        && present
            .iter()
            .all(|config| config.property("subnet").reference().as_ref() == Some(subnet))
        && fixed == asked.static_addresses.iter().copied().collect()
        && asked
            .static_addresses
            .first()
            .is_none_or(|first| Some(*first) == primary)
}

fn addresses(name: &str, asked: &PrivateLink, subnet: &ResourceId) -> Value {
    let (stem, fixed) = (format!("{}-{name}", subnet.name()), &asked.static_addresses);
    let configs = (0..count(asked)).map(|position| {
        let (suffix, mut properties) = match fixed.get(position) {
            Some(ip) => (format!("-static-{ip}"), json!({"privateIPAllocationMethod": "Static", "privateIPAddress": ip})),
            None => (format!("-dynamic-{}", position - fixed.len()), json!({"privateIPAllocationMethod": "Dynamic"})),
        };
        properties["subnet"] = json!({"id": subnet});
        properties["primary"] = (position == 0).into();
        properties["privateIPAddressVersion"] = "IPv4".into();
        json!({"name": format!("{}{suffix}", &stem[..stem.floor_char_boundary(80 - suffix.len())]), "properties": properties})
    });
    configs.collect()
}
