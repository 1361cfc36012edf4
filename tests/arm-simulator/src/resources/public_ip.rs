//! Checks writes to public IP addresses and prefixes, and allocates their addresses.

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{admit_sku, check_zones, reduce_to_id};
use crate::{
    cloud::{Cloud, links::dns_key},
    json::Json,
    refusal::{ArmResult, Refusal, require},
};

pub(super) fn admit(cloud: &Cloud, old: Option<&Value>, body: &mut Value) -> ArmResult {
    admit_sku(old, body, "PublicIPAddressSkuCannotBeChanged")?;
    reduce_to_id(body, "publicIPPrefix");
    body.unset("ipConfiguration");
    body.unset("ipAddress");
    body.fill("publicIPAddressVersion", "IPv4");
    body.fill("publicIPAllocationMethod", "Dynamic");
    body.fill("idleTimeoutInMinutes", 4);
    body.fill("ipTags", json!([]));
    body.fill(
        "ddosSettings",
        json!({"protectionMode": "VirtualNetworkInherited"}),
    );
    let id = body["id"].text().to_owned();
    require!(
        body["sku"]["name"] == "Basic" || body.prop("publicIPAllocationMethod").is("Static"),
        "StandardSkuPublicIPAddressMustBeStatic",
        "Standard sku public IP {id} must have its allocation method set to Static."
    );
    check_zones(cloud, body, &body["zones"])?;
    admit_dns_label(cloud, body)?;
    let Some(old) = old else {
        require!(
            body["sku"]["name"] == "Standard" || !cloud.quirks.refuse_new_basic_addresses,
            "IPv4BasicSkuPublicIpCountLimitReached",
            "Cannot create more than 0 IPv4 Basic SKU public IP addresses for this subscription in this region."
        );
        return check_prefix(cloud, body);
    };
    require!(
        old["zones"].items() == body["zones"].items(),
        "ResourceAvailabilityZonesCannotBeModified",
        "The zones of {id} cannot be changed."
    );
    let same_prefix = old.link("publicIPPrefix").map(str::to_lowercase)
        == body.link("publicIPPrefix").map(str::to_lowercase);
    require!(
        same_prefix
            && old
                .prop("publicIPAddressVersion")
                .is(body.prop("publicIPAddressVersion").text()),
        "PublicIPAddressPropertyCannotBeChanged",
        "The prefix and IP version of {id} cannot be changed."
    );
    if old.prop("ipAddress").is_string() {
        *body.prop_mut("ipAddress") = old.prop("ipAddress").clone();
    }
    Ok(())
}

fn admit_dns_label(cloud: &Cloud, body: &mut Value) -> ArmResult {
    let Some(record) = dns_key(body) else {
        return Ok(());
    };
    let label = body.prop("dnsSettings")["domainNameLabel"].text();
    let valid = (3..=63).contains(&label.len())
        && label.starts_with(|c: char| c.is_ascii_lowercase())
        && !label.ends_with('-')
        && label
            .bytes()
            .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'-');
    require!(
        valid,
        "InvalidDomainNameLabel",
        "The domain name label {label} is invalid."
    );
    let name = format!("{label}.{}.cloudapp.azure.com", body["location"].text());
    let free = cloud.links.users(&record).all(|user| body["id"].is(user));
    require!(
        free,
        "DnsRecordInUse",
        "DNS record {name} is already used by another public IP."
    );
    body.prop_mut("dnsSettings")["fqdn"] = name.into();
    Ok(())
}

fn range_of(prefix: &Value) -> Option<IpNet> {
    prefix.prop("ipPrefix").text().parse().ok()
}

fn check_prefix(cloud: &Cloud, body: &Value) -> ArmResult {
    let Some(id) = body.link("publicIPPrefix") else {
        return Ok(());
    };
    let prefix = cloud
        .body(id)
        .ok_or_else(|| Refusal::bad_reference(id, body["id"].text()))?;
    require!(
        body["sku"]["name"] == "Standard"
            && prefix
                .prop("publicIPAddressVersion")
                .is(body.prop("publicIPAddressVersion").text()),
        "PublicIpAddressDoesNotMatchPublicIpPrefix",
        "An address from prefix {id} must be Standard and of the prefix's IP version."
    );
    let size = range_of(prefix).map_or(0, |range| {
        1 << (range.max_prefix_len() - range.prefix_len())
    });
    require!(
        cloud.links.count(id) < size,
        "PublicIpPrefixOutOfIpAddressesForPublicIp",
        "Prefix {id} has no free address."
    );
    Ok(())
}

/// Gives a static public IP its address, and a dynamic one once it is attached.
pub(crate) fn allocate_address(cloud: &mut Cloud, id: &str) {
    let Some(body) = cloud
        .body(id)
        .filter(|body| body.prop("ipAddress").is_null())
    else {
        return;
    };
    if !body.prop("publicIPAllocationMethod").is("Static") && cloud.links.count(id) == 0 {
        return;
    }
    let prefix = body
        .link("publicIPPrefix")
        .and_then(|prefix| range_of(cloud.body(prefix)?));
    if let Some(address) =
        cloud.public_address(body.prop("publicIPAddressVersion").is("IPv6"), prefix)
    {
        cloud.edit(id, |body| {
            *body.prop_mut("ipAddress") = address.to_string().into()
        });
    }
}

pub(super) fn admit_prefix(cloud: &mut Cloud, old: Option<&Value>, body: &mut Value) -> ArmResult {
    body.unset("publicIPAddresses");
    body.fill("publicIPAddressVersion", "IPv4");
    let (ipv6, length) = (
        body.prop("publicIPAddressVersion").is("IPv6"),
        body.prop("prefixLength").as_u64().unwrap_or(0),
    );
    let lengths = if ipv6 { 124..=127 } else { 24..=31 };
    require!(
        lengths.contains(&length),
        "InvalidPublicIpPrefixLength",
        "A prefix cannot have length {length}."
    );
    *body.prop_mut("ipPrefix") = old.map_or_else(
        || cloud.public_prefix(ipv6, length).into(),
        |old| old.prop("ipPrefix").clone(),
    );
    Ok(())
}
