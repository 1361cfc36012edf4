//! How large a Service may be. Kubernetes allows 256 KiB of annotations, and a value may be read again for each port or
//! node, so without limits one Service could slow all others.

use super::ANNOTATION_PREFIX;

/// For a list, and for an annotation that is not the controller's own, since a policy may read it.
const MAX_BYTES: usize = 128 << 10;
const MAX_SINGLE_VALUE_BYTES: usize = 2 << 10;
/// More than a security group holds, because neighbouring ranges are merged.
pub const MAX_RANGES: usize = 10_000;
/// More than a load balancer has rules, and than Kubernetes has node ports by default.
pub const MAX_PORTS: usize = 3000;
/// Azure's limit for one resource.
const MAX_TAGS: usize = 50;
const MAX_ENTRIES: usize = 1000;

/// What is read in place of a value that is too long. It is not a valid name, number, switch or selector, whereas an
/// absent annotation may mean "no restriction".
const TOO_LONG: &str = "(too long)";

/// `None` if the key, without its prefix, takes no list.
pub fn max_entries(key: &str) -> Option<usize> {
    match key {
        "azure-allowed-ip-ranges" | "load-balancer-source-ranges" => Some(MAX_RANGES),
        "azure-pip-tags" | "azure-pip-ip-tags" => Some(MAX_TAGS),
        "azure-allowed-service-tags"
        | "azure-additional-public-ips"
        | "azure-pls-ip-configuration-ip-address"
        | "azure-pls-fqdns"
        | "azure-pls-visibility"
        | "azure-pls-auto-approval" => Some(MAX_ENTRIES),
        _ => None,
    }
}

pub fn max_bytes(full_key: &str) -> usize {
    match full_key.strip_prefix(ANNOTATION_PREFIX) {
        Some(key) if is_azure_key(key) && max_entries(key).is_none() => MAX_SINGLE_VALUE_BYTES,
        _ => MAX_BYTES,
    }
}

/// Other clouds' controllers use the same prefix.
fn is_azure_key(key: &str) -> bool {
    key.starts_with("azure-") || key.starts_with("port_")
}

/// The value of a Service's annotation, or a stand-in if it is too long.
pub fn bounded<'a>(full_key: &str, value: &'a str) -> &'a str {
    if value.len() > max_bytes(full_key) {
        TOO_LONG
    } else {
        value
    }
}
