//! Checks writes to NICs, virtual networks and route tables, and fills in their defaults.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{membership, reduce_to_id};
use crate::{
    cloud::{Cloud, id::Kind},
    json::Json,
    refusal::{ArmResult, Refusal, require},
};

pub(super) fn admit_nic(cloud: &mut Cloud, old: Option<&Value>, body: &mut Value) -> ArmResult {
    body.unset("virtualMachine");
    if let Some(primary) = old.and_then(|old| old.prop("primary").as_bool()) {
        *body.prop_mut("primary") = primary.into();
    }
    reduce_to_id(body, "networkSecurityGroup");
    body.fill("enableIPForwarding", false);
    body.fill("nicType", "Standard");
    body.list_mut("ipConfigurations")
        .iter_mut()
        .for_each(membership::normalise_ip_configuration);
    let configurations = body.list("ipConfigurations");
    require!(
        !configurations.is_empty()
            && configurations
                .iter()
                .all(|configuration| configuration.link("subnet").is_some()),
        "SubnetIsRequired",
        "Network interface {} needs IP configurations, each with a subnet.",
        body["id"].text()
    );
    if let [only] = body.list_mut("ipConfigurations") {
        only.fill("primary", true);
    }
    membership::check_requested_pools(cloud, Kind::Nic, old, body)?;
    cloud.assign_private_addresses(old, body, "ipConfigurations")
}

pub(super) fn admit_virtual_network(cloud: &Cloud, body: &mut Value) -> ArmResult {
    for subnet in body.list_mut("subnets") {
        subnet.fill("delegations", json!([]));
        subnet.fill("privateEndpointNetworkPolicies", "Disabled");
        subnet.fill("privateLinkServiceNetworkPolicies", "Enabled");
        let id = subnet["id"].text().to_owned();
        let ranged =
            subnet.prop("addressPrefix").is_string() || !subnet.list("addressPrefixes").is_empty();
        require!(
            ranged,
            "NoAddressPrefixOrPoolProvided",
            "Subnet {id} has no address prefix."
        );
        for name in ["networkSecurityGroup", "routeTable"] {
            reduce_to_id(subnet, name);
            if let Some(target) = subnet
                .link(name)
                .filter(|target| cloud.body(target).is_none())
            {
                return Err(Refusal::bad_reference(target, &id));
            }
        }
    }
    Ok(())
}

pub(super) fn admit_route_table(body: &mut Value) -> ArmResult {
    body.unset("subnets");
    body.fill("disableBgpRoutePropagation", false);
    let routes = body.list("routes");
    require!(
        routes.len() <= 400,
        "RouteCountLimitReached",
        "{} may have at most 400 routes.",
        body["id"].text()
    );
    let mut prefixes = BTreeSet::new();
    for route in routes {
        let (id, prefix) = (route["id"].text(), route.prop("addressPrefix").text());
        let valid = prefix
            .parse::<IpNet>()
            .map_or(!prefix.is_empty() && !prefix.contains('/'), |net| {
                net.trunc() == net
            });
        require!(
            valid,
            "InvalidAddressPrefixFormat",
            "Route {id} has invalid address prefix '{prefix}'."
        );
        require!(
            prefixes.insert(prefix),
            "RouteConflict",
            "Route {id} has the same address prefix as another route."
        );
        require!(
            route.prop("nextHopType").is("VirtualAppliance")
                == route
                    .prop("nextHopIpAddress")
                    .text()
                    .parse::<IpAddr>()
                    .is_ok(),
            "InvalidNextHopIpAddress",
            "Route {id} must have a next hop address if, and only if, its next hop is a virtual appliance."
        );
    }
    Ok(())
}
