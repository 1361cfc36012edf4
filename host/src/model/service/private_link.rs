//! What a Service asks of its private link service.

use std::net::Ipv4Addr;

use super::annotations::Annotations;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PrivateLink {
    pub name: Option<String>,
    pub group: Option<String>,
    pub subnet: Option<String>,
    /// `None` means one.
    pub address_count: Option<u16>,
    /// The first is primary.
    pub static_addresses: Vec<Ipv4Addr>,
    pub fqdns: Vec<String>,
    pub proxy_protocol: bool,
    pub visibility: Vec<String>,
    pub auto_approval: Vec<String>,
}

impl PrivateLink {
    pub(super) fn parse(annotations: &mut Annotations) -> Option<Self> {
        let key = "azure-pls-create";
        // Read as "false", a typing mistake would remove a working private link.
        match annotations.strict_flag(key) {
            Ok(true) => {}
            Ok(false) => return None,
            Err(value) => {
                annotations.refuse(key, &[value], "\"true\" or \"false\"");
                return None;
            }
        }
        let count_key = "azure-pls-ip-configuration-ip-address-count";
        let address_count = annotations.number(count_key, 1..=8);
        let accepted = "IPv4 addresses separated by spaces";
        let static_addresses = annotations.parsed_list(
            "azure-pls-ip-configuration-ip-address",
            char::is_whitespace,
            accepted,
        );
        let count = address_count.unwrap_or(1);
        if static_addresses.len() > count.into() {
            let accepted = format!(
                "at least {}, the number of static addresses",
                static_addresses.len()
            );
            annotations.refuse(count_key, &[&count.to_string()], &accepted);
        }
        let mut words = |key: &str| {
            annotations
                .list(key, char::is_whitespace)
                .into_iter()
                .map(String::from)
                .collect()
        };
        Some(Self {
            fqdns: words("azure-pls-fqdns"),
            visibility: words("azure-pls-visibility"),
            auto_approval: words("azure-pls-auto-approval"),
            name: annotations.name("azure-pls-name"),
            group: annotations.name("azure-pls-resource-group"),
            subnet: annotations.name("azure-pls-ip-configuration-subnet"),
            proxy_protocol: annotations.flag("azure-pls-proxy-protocol"),
            address_count,
            static_addresses,
        })
    }
}
