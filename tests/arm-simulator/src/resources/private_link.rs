//! Checks writes to private link services, and fills in their defaults.

use serde_json::{Value, json};

use super::{
    load_balancer::{ip_members, is_standard},
    reduce_to_id,
};
use crate::{
    cloud::{Cloud, id::owner_of},
    json::{Json, references},
    refusal::{ArmResult, Refusal, require},
};

const FRONTENDS: &str = "loadBalancerFrontendIpConfigurations";

pub(super) fn admit(cloud: &mut Cloud, old: Option<&Value>, body: &mut Value) -> ArmResult {
    let id = body["id"].text().to_owned();
    *body.prop_mut(FRONTENDS) = references(
        body.list(FRONTENDS)
            .iter()
            .map(|frontend| frontend["id"].text()),
    );
    let (name, guid, location) = (
        body["name"].text(),
        body.prop("resourceGuid").text(),
        body["location"].text(),
    );
    *body.prop_mut("alias") = format!(
        "{}.{guid}.{location}.azure.privatelinkservice",
        name.to_lowercase()
    )
    .into();
    body.fill("fqdns", json!([]));
    body.fill("enableProxyProtocol", false);
    require!(
        !body.list(FRONTENDS).is_empty(),
        "PrivateLinkServiceMustHaveFrontend",
        "{id} names no frontend."
    );
    for frontend in body.list(FRONTENDS) {
        check_frontend(cloud, &id, frontend["id"].text())?;
    }
    let frontends = |body: &Value| body.prop(FRONTENDS).to_string().to_lowercase();
    require!(
        old.is_none_or(|old| old.list("privateEndpointConnections").is_empty()
            || frontends(old) == frontends(body)),
        "PrivateLinkServiceWithConnectionsCannotChangeFrontend",
        "{id} has private endpoint connections, so its frontend cannot change."
    );
    let count = body.list("ipConfigurations").len();
    require!(
        (1..=8).contains(&count),
        "PrivateLinkServiceIpConfigurationCountIsOutOfRange",
        "{id} needs 1 to 8."
    );
    for configuration in body.list_mut("ipConfigurations") {
        reduce_to_id(configuration, "subnet");
        configuration.fill("primary", count == 1);
        let subnet = configuration.link("subnet").unwrap_or_default();
        let stored = cloud
            .body(subnet)
            .ok_or_else(|| Refusal::bad_reference(subnet, &id))?;
        require!(
            stored
                .prop("privateLinkServiceNetworkPolicies")
                .is("Disabled"),
            "PrivateLinkServiceCannotBeCreatedInSubnetThatHasNetworkPoliciesEnabled",
            "Private link service {id} cannot be created in subnet {subnet} since it has network policies enabled."
        );
    }
    let primaries = body
        .list("ipConfigurations")
        .iter()
        .filter(|c| c.prop("primary") == true)
        .count();
    require!(
        primaries == 1,
        "PrivateLinkServiceMustHaveOnePrimaryIpConfiguration",
        "{id} has {primaries} primaries."
    );
    cloud.assign_private_addresses(old, body, "ipConfigurations")
}

fn check_frontend(cloud: &Cloud, id: &str, frontend: &str) -> ArmResult {
    let load_balancer = cloud.body(frontend).and(cloud.body(owner_of(frontend)));
    let load_balancer = load_balancer.ok_or_else(|| Refusal::bad_reference(frontend, id))?;
    require!(
        is_standard(load_balancer),
        "PrivateLinkServiceCannotReferenceBasicLoadBalancer",
        "Private link service {id} needs a Standard load balancer."
    );
    require!(
        load_balancer
            .list("backendAddressPools")
            .iter()
            .flat_map(ip_members)
            .next()
            .is_none(),
        "PrivateLinkServiceIsNotSupportedForIPBasedLoadBalancer",
        "Private link service {id} cannot use a load balancer whose pools list addresses."
    );
    require!(
        cloud
            .links
            .users(frontend)
            .all(|user| user.eq_ignore_ascii_case(id)),
        "LoadBalancerFrontendIPConfigurationInUseByPrivateLinkService",
        "Frontend {frontend} already has a private link service."
    );
    Ok(())
}

pub(super) fn check_deletion(body: &Value) -> ArmResult {
    require!(
        body.list("privateEndpointConnections").is_empty(),
        "PrivateLinkServiceWithPrivateEndpointConnectionsCannotBeDeleted",
        "Private link service {} cannot be deleted since it has private endpoint connections.",
        body["id"].text()
    );
    Ok(())
}

impl Cloud {
    /// Connects a consumer's private endpoint to a private link service.
    pub fn connect_endpoint(&mut self, service_path: &str, name: &str) {
        let properties = json!({"privateLinkServiceConnectionState": {"status": "Approved"}});
        self.edit(service_path, |service| {
            service
                .prop_mut("privateEndpointConnections")
                .push(json!({"name": name, "properties": properties}));
        });
    }
}
