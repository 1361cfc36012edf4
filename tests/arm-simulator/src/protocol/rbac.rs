//! The role-based access that each call needs.

use std::collections::BTreeSet;

use http::Method;
use serde_json::Value;

use super::route::{Route, Target};
use crate::{
    CLIENT_ID, Call, Refusal,
    cloud::id::{key, owner_of},
    json::Json,
    refusal::ArmResult,
};

pub(super) fn action(method: &Method, route: &Route) -> Option<String> {
    let verb = match (&route.target, method.as_str()) {
        (Target::Operation { .. }, _) => return None,
        (Target::Provider, _) => {
            return Some("Microsoft.Resources/subscriptions/providers/read".into());
        }
        (_, "GET") => "read",
        (_, "DELETE") => "delete",
        (_, "POST") => "action",
        _ => "write",
    };
    Some(format!("{}/{verb}", route.resource_type))
}

fn action_on_link(field: &str) -> Option<&'static str> {
    Some(match field {
        "publicIPAddress" => "Microsoft.Network/publicIPAddresses/join/action",
        "publicIPPrefix" => "Microsoft.Network/publicIPPrefixes/join/action",
        "subnet" => "Microsoft.Network/virtualNetworks/subnets/join/action",
        "virtualNetwork" => "Microsoft.Network/virtualNetworks/joinLoadBalancer/action",
        "networkSecurityGroup" => "Microsoft.Network/networkSecurityGroups/join/action",
        "routeTable" => "Microsoft.Network/routeTables/join/action",
        "applicationSecurityGroups" => {
            "Microsoft.Network/applicationSecurityGroups/joinIpConfiguration/action"
        }
        "sourceApplicationSecurityGroups" | "destinationApplicationSecurityGroups" => {
            "Microsoft.Network/applicationSecurityGroups/joinNetworkSecurityRule/action"
        }
        "natGateway" => "Microsoft.Network/natGateways/join/action",
        "serviceEndpointPolicies" => "Microsoft.Network/serviceEndpointPolicies/join/action",
        "loadBalancerBackendAddressPools" => {
            "Microsoft.Network/loadBalancers/backendAddressPools/join/action"
        }
        "loadBalancerInboundNatRules" => {
            "Microsoft.Network/loadBalancers/inboundNatRules/join/action"
        }
        "loadBalancerInboundNatPools" => {
            "Microsoft.Network/loadBalancers/inboundNatPools/join/action"
        }
        "loadBalancerFrontendIpConfigurations" => {
            "Microsoft.Network/loadBalancers/frontendIPConfigurations/join/action"
        }
        "healthProbe" => "Microsoft.Network/loadBalancers/probes/join/action",
        "imageReference" => "Microsoft.Compute/galleries/images/versions/read",
        _ => return None,
    })
}

/// What a write needs on the other resources that its body names.
pub(super) fn linked_actions(path: &str, body: &Value) -> Vec<(&'static str, String)> {
    fn walk(field: &str, value: &Value, found: &mut BTreeSet<(&'static str, String)>) {
        match (value, action_on_link(field)) {
            (Value::Array(items), _) => items.iter().for_each(|item| walk(field, item, found)),
            (Value::Object(_), Some(action)) => {
                found.extend(value["id"].as_str().map(|id| (action, id.to_owned())))
            }
            (Value::Object(fields), None) => {
                for (name, value) in fields {
                    walk(name, value, found);
                }
            }
            _ => {}
        }
    }
    let mut found = BTreeSet::new();
    walk("", &body["properties"], &mut found);
    let own = |id: &str| owner_of(id).eq_ignore_ascii_case(owner_of(path)) || body["id"].is(id);
    found.into_iter().filter(|(_, id)| !own(id)).collect()
}

fn grants(pattern: &str, action: &str) -> bool {
    let (pattern, action) = (key(pattern), key(action));
    pattern
        .split_once('*')
        .map_or(pattern == action, |(front, back)| {
            action.starts_with(front) && action.ends_with(back)
        })
}

pub(super) fn authorise(allowed: Option<&[String]>, call: &Call) -> ArmResult {
    let (Some(allowed), Some(action)) = (allowed, &call.action) else {
        return Ok(());
    };
    let has = |action: &str| allowed.iter().any(|pattern| grants(pattern, action));
    let (client, scope) = (
        format!("The client '{CLIENT_ID}' with object id '{CLIENT_ID}'"),
        &call.path,
    );
    if !has(action) {
        let message = format!(
            "{client} does not have authorization to perform action '{action}' over scope '{scope}' or the scope is \
             invalid. If access was recently granted, please refresh your credentials."
        );
        return Err(Refusal::new(403, "AuthorizationFailed", message));
    }
    let Some((linked, target)) = call.linked_actions.iter().find(|(linked, _)| !has(linked)) else {
        return Ok(());
    };
    let message = format!(
        "{client} has permission to perform action '{action}' on scope '{scope}'; however, it does not have permission \
         to perform action(s) '{linked}' on the linked scope(s) '{target}' (respectively) or the linked scope(s) are \
         invalid."
    );
    Err(Refusal::new(403, "LinkedAuthorizationFailed", message))
}
