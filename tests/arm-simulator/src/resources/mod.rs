//! What Azure accepts, refuses and fills in, a file for each kind of resource.
//!
//! Where Azure is known to refuse something but its code is not known, the code here is made up to say what is wrong.

pub(crate) mod admin_state;
pub(crate) mod compute;
pub(crate) mod load_balancer;
pub(crate) mod membership;
mod network;
mod private_link;
pub(crate) mod public_ip;
pub(crate) mod security_group;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    cloud::{
        Cloud, Entry,
        id::{Kind, key},
    },
    refusal::{ArmResult, require},
};
use crate::json::Json;

/// Turns the body of a PUT into the whole resource that it asks for.
pub(crate) fn prepare_whole(cloud: &Cloud, kind: Kind, id: &str, body: &mut Value) -> ArmResult {
    match kind {
        Kind::LoadBalancer => membership::prepare_inline_members(cloud, id, body),
        Kind::Vm | Kind::ScaleSet | Kind::Instance => {
            compute::keep_omitted_sections(cloud, kind, id, body)
        }
        Kind::PrivateLinkService => {
            let connections = cloud
                .body(id)
                .map(|old| old.prop("privateEndpointConnections").clone());
            *body.prop_mut("privateEndpointConnections") = connections.unwrap_or_else(|| json!([]));
            Ok(())
        }
        _ => Ok(()),
    }
}

pub(crate) fn prepare_child(cloud: &Cloud, kind: Kind, id: &str, body: &mut Value) -> ArmResult {
    if kind == Kind::LoadBalancer {
        membership::prepare_pool(cloud, id, body)
    } else {
        Ok(())
    }
}

/// Applies the checks and defaults that are particular to a kind.
pub(crate) fn admit(
    cloud: &mut Cloud,
    kind: Kind,
    old: Option<&Value>,
    body: &mut Value,
) -> ArmResult {
    match kind {
        Kind::LoadBalancer => load_balancer::admit(cloud, old, body),
        Kind::PublicIp => public_ip::admit(cloud, old, body),
        Kind::PublicIpPrefix => public_ip::admit_prefix(cloud, old, body),
        Kind::SecurityGroup => security_group::admit(body),
        Kind::Nic => network::admit_nic(cloud, old, body),
        Kind::VirtualNetwork => network::admit_virtual_network(cloud, body),
        Kind::RouteTable => network::admit_route_table(body),
        Kind::PrivateLinkService => private_link::admit(cloud, old, body),
        Kind::Vm => compute::admit_vm(cloud, body),
        Kind::ScaleSet | Kind::Instance => compute::admit_network_profile(cloud, kind, old, body),
        Kind::AvailabilitySet => Ok(()),
    }
}

/// What a write does to other resources.
pub(crate) fn after_commit(cloud: &mut Cloud, kind: Kind, id: &str, old: Option<&Value>) {
    match kind {
        Kind::LoadBalancer => load_balancer::after_commit(cloud, id, old),
        Kind::ScaleSet => compute::after_model_write(cloud, id, old),
        _ => {}
    }
}

pub(crate) fn check_deletion(cloud: &Cloud, entry: &Entry) -> ArmResult {
    let id = entry.id();
    let code = match entry.kind {
        Kind::LoadBalancer => return load_balancer::check_deletion(cloud, &entry.body),
        Kind::PrivateLinkService => return private_link::check_deletion(&entry.body),
        Kind::PublicIp => "PublicIPAddressCannotBeDeleted",
        Kind::PublicIpPrefix => "InUsePublicIpPrefixCannotBeDeleted",
        Kind::SecurityGroup => "InUseNetworkSecurityGroupCannotBeDeleted",
        Kind::RouteTable => "InUseRouteTableCannotBeDeleted",
        Kind::Nic => "NicInUse",
        _ => return Ok(()),
    };
    let user = cloud.links.users(id).next();
    require!(
        user.is_none(),
        code,
        "{id} can not be deleted since it is still allocated to resource {}.",
        user.unwrap_or("")
    );
    Ok(())
}

/// What a resource's removal does to other resources.
pub(crate) fn before_removal(cloud: &mut Cloud, id: &str) {
    match Kind::of(id) {
        Some(Kind::LoadBalancer) => {
            for pool in cloud
                .body(id)
                .cloned()
                .unwrap_or_default()
                .list("backendAddressPools")
            {
                membership::detach_all(cloud, pool["id"].text());
            }
        }
        Some(Kind::ScaleSet) => {
            for instance in cloud.instance_ids(id) {
                cloud.discard(&instance);
            }
        }
        Some(Kind::Instance) if cloud.entry(id).is_some() => compute::add_capacity(cloud, id, -1),
        _ => {}
    }
}

pub(crate) fn check_names(kind: Kind, body: &Value) -> ArmResult {
    let lengths = if kind == Kind::PrivateLinkService {
        2..=64
    } else {
        1..=80
    };
    let name = body["name"].text();
    require!(
        lengths.contains(&name.len()) && is_name(name),
        "InvalidResourceName",
        "Resource name {name} is invalid."
    );
    for list in kind.children() {
        let mut seen = BTreeSet::new();
        for name in body.list(list).iter().map(|child| child["name"].text()) {
            require!(
                name.len() <= 80 && is_name(name),
                "InvalidResourceName",
                "Resource name {name} is invalid."
            );
            require!(
                seen.insert(key(name)),
                "DuplicateResourceName",
                "Two items of {list} are named {name}."
            );
        }
    }
    Ok(())
}

fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !name.ends_with(['.', '-'])
        && name
            .bytes()
            .all(|c| c.is_ascii_alphanumeric() || b"_.-".contains(&c))
}

/// An object embedded at `properties.<name>` comes back as its id alone.
fn reduce_to_id(part: &mut Value, name: &str) {
    match part.link(name).map(|id| json!({"id": id})) {
        Some(reference) => *part.prop_mut(name) = reference,
        None => part.unset(name),
    }
}

/// Fills in the default SKU, and refuses a change of it.
fn admit_sku(old: Option<&Value>, body: &mut Value, code: &str) -> ArmResult {
    let asked = body["sku"]["name"].as_str().unwrap_or("Basic");
    let sku = ["Basic", "Standard"]
        .into_iter()
        .find(|known| known.eq_ignore_ascii_case(asked));
    require!(
        sku.is_some(),
        "InvalidRequestFormat",
        "{asked} is not a SKU."
    );
    require!(
        old.is_none_or(|old| old["sku"]["name"].is(asked)),
        code,
        "The SKU of {} cannot be changed.",
        body["id"]
    );
    body["sku"] = json!({"name": sku, "tier": body["sku"]["tier"].as_str().unwrap_or("Regional")});
    Ok(())
}

/// Zones exist only in some regions, and never for a Basic resource or in an edge zone.
fn check_zones(cloud: &Cloud, resource: &Value, zones: &Value) -> ArmResult {
    let id = resource["id"].text();
    for zone in zones.items() {
        require!(
            resource["sku"]["name"].is("Standard"),
            "ZonesNotAllowedOnBasicSku",
            "Basic {id} cannot have zones."
        );
        require!(
            resource["extendedLocation"].is_null(),
            "ZonesNotSupportedInExtendedLocation",
            "{id} is in an edge zone, so it cannot have zones."
        );
        require!(
            cloud.site.zones.iter().any(|known| zone == known),
            "LocationNotSupportAvailabilityZones",
            "The location of {id} has no zone {zone}."
        );
    }
    Ok(())
}
