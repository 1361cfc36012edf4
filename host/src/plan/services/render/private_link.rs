//! The write to a private link service, or to its subnet.

use serde_json::{Value, json};

use super::set_properties;
use crate::model::{Edit, LINK_POLICIES, PrivateLinkSpec, ResourceId, names};

pub fn apply(id: &ResourceId, body: &mut Value, edits: &[&Edit]) {
    for edit in edits {
        match edit {
            Edit::DisableLinkPolicies => set_properties(body, json!({LINK_POLICIES: "Disabled"})),
            Edit::PutPrivateLink(link) => {
                let asked = &link.asked;
                let properties = json!({
                    "loadBalancerFrontendIpConfigurations": [{"id": link.frontend}],
                    "fqdns": asked.fqdns,
                    "enableProxyProtocol": asked.proxy_protocol,
                    "visibility": {"subscriptions": asked.visibility},
                    "autoApproval": {"subscriptions": asked.auto_approval},
                });
                set_properties(body, properties);
                if link.replaces_addresses {
                    set_properties(
                        body,
                        json!({"ipConfigurations": addresses(id.name(), link)}),
                    );
                }
            }
            _ => {}
        }
    }
}

fn addresses(name: &str, link: &PrivateLinkSpec) -> Value {
    let (stem, fixed) = (
        format!("{}-{name}", link.subnet.name()),
        &link.asked.static_addresses,
    );
    let configuration = |position: usize| {
        let (suffix, mut properties) = match fixed.get(position) {
            Some(ip) => (
                format!("-static-{ip}"),
                json!({"privateIPAllocationMethod": "Static", "privateIPAddress": ip}),
            ),
            None => (
                format!("-dynamic-{}", position - fixed.len()),
                json!({"privateIPAllocationMethod": "Dynamic"}),
            ),
        };
        properties["subnet"] = json!({"id": link.subnet});
        properties["primary"] = (position == 0).into();
        properties["privateIPAddressVersion"] = "IPv4".into();
        let stem = &stem[..stem.floor_char_boundary(names::MAX_LENGTH - suffix.len())];
        json!({"name": format!("{stem}{suffix}"), "properties": properties})
    };
    (0..link.asked.address_count.unwrap_or(1).into())
        .map(configuration)
        .collect()
}
