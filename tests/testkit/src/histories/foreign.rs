//! Creates the resources that belong to someone else, and checks that the controller leaves them as they are. Their
//! names start with `foreign`.

use arm_simulator::{Cloud, Kind, Machines, Part, json::Json};
use poolkeeper::model::names::md5_hex;
use serde_json::{Value, json};

use super::{CheckResult, check};

pub const ROUTE_TABLE: &str = "routeTables/alpha-routes";
pub const SECURITY_GROUP: &str = "networkSecurityGroups/alpha-nsg";

/// The name of one of the user's own public IPs.
pub fn address(number: usize) -> String {
    format!("foreign-address-{number}")
}

pub fn is_foreign(named: &Value) -> bool {
    let name = named["name"].text();
    // The last three are the provisioner's.
    name.starts_with("foreign") || ["provisioned", "egress", "alpha-ip"].contains(&name)
}

/// The address of another cluster, which shares the security group and names its rules as this one does.
pub fn other_cluster(cloud: &Cloud) -> String {
    cloud
        .get("publicIPAddresses/foreign-ip")
        .prop("ipAddress")
        .text()
        .into()
}

pub fn security_rule(name: &str, priority: u64, destination: &str, port: &str) -> Value {
    json!({"name": name, "properties": {
        "access": "Allow", "direction": "Inbound", "protocol": "Tcp", "priority": priority, "sourcePortRange": "*",
        "sourceAddressPrefix": "Internet", "destinationAddressPrefix": destination, "destinationPortRanges": [port],
    }})
}

pub fn route(number: usize) -> Value {
    let properties =
        json!({"addressPrefix": format!("10.244.{}.0/24", 250 - number), "nextHopType": "None"});
    json!({"name": format!("foreign-{number}"), "properties": properties})
}

/// Adds the foreign security rules, route and VM that every history starts with.
pub fn add_resources(cloud: &mut Cloud) {
    let shared = format!("k8s-azure-lb_allow_IPv4_{}", md5_hex("Tcp_Internet_80"));
    let rules = [
        security_rule(&shared, 500, &other_cluster(cloud), "80"),
        security_rule("foreign", 502, "*", "22"),
    ];
    cloud
        .put(
            SECURITY_GROUP,
            json!({"properties": {"securityRules": rules}}),
        )
        .expect("valid rules");
    cloud
        .put(ROUTE_TABLE, json!({"properties": {"routes": [route(0)]}}))
        .expect("a valid route");
    Machines::standalone("foreign", 1)
        .in_pool("foreign/foreign")
        .unregistered()
        .build(cloud)
        .expect("a valid VM");
}

/// Checks what one write did to resources that are not, or not only, the controller's.
pub fn check_unchanged(before: &Cloud, after: &Cloud) -> CheckResult {
    for (kind, old, new) in after.changed_since(before) {
        let name = old.or(new).map_or("", |body| body["name"].text());
        let capacity = |body: Option<&Value>| body.map(|body| body["sku"]["capacity"].clone());
        check!(
            CapacityUnchanged,
            !kind.is_compute() || capacity(old) == capacity(new),
            "{name} was scaled"
        );
        let Some(old) = old else { continue };
        // A load balancer goes with its last frontend, whatever else was added to it.
        let may_go = matches!(
            kind,
            Kind::LoadBalancer | Kind::PublicIp | Kind::PrivateLinkService
        ) && !is_foreign(old)
            && !old.list("frontendIPConfigurations").iter().any(is_foreign);
        let (old, kept) = (
            foreign_part(kind, old),
            new.map(|new| foreign_part(kind, new)).unwrap_or_default(),
        );
        check!(
            ForeignUnchanged,
            old == kept || (new.is_none() && may_go),
            "{name}{}",
            difference(&old, &kept)
        );
        if kind == Kind::SecurityGroup {
            let is_open = after.admits("198.51.100.9", &other_cluster(after), "Tcp", 80);
            check!(
                ForeignUnchanged,
                is_open,
                "the other cluster's address lost its security rule"
            );
        }
    }
    Ok(())
}

/// The part of a resource that no write of the controller may change.
fn foreign_part(kind: Kind, body: &Value) -> Value {
    let is_shared = matches!(
        kind,
        Kind::LoadBalancer
            | Kind::PublicIp
            | Kind::SecurityGroup
            | Kind::RouteTable
            | Kind::PrivateLinkService
    );
    if is_foreign(body) || !is_shared {
        let mut whole = body.clone();
        strip(&mut whole, !is_foreign(body));
        return whole;
    }
    let fields = [&body["tags"], &body["properties"]]
        .into_iter()
        .filter_map(Value::as_object)
        .flatten();
    let marked = fields
        .filter(|(name, _)| name.starts_with("foreign"))
        .map(|(name, value)| json!([name, value]));
    let children = kind
        .children()
        .iter()
        .flat_map(|list| body.list(list))
        .filter(|child| is_foreign(child));
    marked.chain(children.cloned()).collect()
}

/// Removes the fields that Azure derives. If the controller may write the resource, also removes those that it may set.
fn strip(value: &mut Value, is_writable: bool) {
    const SETTABLE: [&str; 2] = [
        "loadBalancerBackendAddressPools",
        "privateLinkServiceNetworkPolicies",
    ];
    match value {
        Value::Object(fields) => fields.retain(|name, field| {
            strip(field, is_writable);
            !(["provisioningState", "latestModelApplied"].contains(&&**name)
                || (is_writable && SETTABLE.contains(&&**name)))
        }),
        Value::Array(items) => items.iter_mut().for_each(|item| strip(item, is_writable)),
        _ => {}
    }
}

/// The path to the first place where two values differ, and what each has there.
fn difference(old: &Value, new: &Value) -> String {
    let inner = match (old, new) {
        (Value::Object(a), Value::Object(b)) => a
            .keys()
            .chain(b.keys())
            .map(|key| (key.clone(), &old[key], &new[key]))
            .find(|(_, a, b)| a != b),
        (Value::Array(a), Value::Array(b)) => (0..a.len().max(b.len()))
            .map(|at| (at.to_string(), &old[at], &new[at]))
            .find(|(_, a, b)| a != b),
        _ => None,
    };
    inner.map_or_else(
        || format!(": {old} became {new}"),
        |(key, old, new)| format!("/{key}{}", difference(old, new)),
    )
}
