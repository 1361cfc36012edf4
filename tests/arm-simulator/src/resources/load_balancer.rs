//! Load balancers: frontends, rules and probes. Pool members are in `membership`.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{admit_sku, check_zones, membership, public_ip, reduce_to_id};
use crate::{
    cloud::{
        Cloud,
        id::{Kind, key, owner_of},
    },
    json::Json,
    refusal::{ArmResult, Refusal, require},
};

const FRONTENDS: &str = "frontendIPConfigurations";
pub(crate) const RULE_LISTS: [&str; 4] = [
    "loadBalancingRules",
    "outboundRules",
    "inboundNatRules",
    "inboundNatPools",
];

pub(crate) fn is_standard(load_balancer: &Value) -> bool {
    load_balancer["sku"]["name"].is("Standard")
}

pub(crate) fn is_internal(load_balancer: &Value) -> bool {
    load_balancer
        .list(FRONTENDS)
        .iter()
        .any(|frontend| frontend.link("subnet").is_some())
}

/// The addresses that a stored pool lists.
pub(crate) fn ip_members(pool: &Value) -> impl Iterator<Item = &str> {
    pool.list("loadBalancerBackendAddresses")
        .iter()
        .filter_map(|member| member.prop("ipAddress").as_str())
}

pub(crate) fn pools_of_rule(rule: &Value) -> BTreeSet<String> {
    let several = rule
        .list("backendAddressPools")
        .iter()
        .map(|pool| pool["id"].text());
    several
        .chain(rule.link("backendAddressPool"))
        .map(key)
        .collect()
}

/// The frontends, pools and probe that a rule of any kind uses.
pub(crate) fn targets_of(rule: &Value) -> BTreeSet<String> {
    let mut targets = pools_of_rule(rule);
    let frontends = rule
        .list(FRONTENDS)
        .iter()
        .map(|frontend| frontend["id"].text());
    targets.extend(
        frontends
            .chain(rule.link("frontendIPConfiguration"))
            .chain(rule.link("probe"))
            .map(key),
    );
    targets
}

pub(super) fn admit(cloud: &mut Cloud, old: Option<&Value>, body: &mut Value) -> ArmResult {
    admit_sku(old, body, "LoadBalancerSkuCannotBeChanged")?;
    for list in [FRONTENDS, "backendAddressPools", "probes"] {
        for child in body.list_mut(list) {
            // Replies derive these back-references, and Azure ignores them in a request.
            for field in RULE_LISTS
                .into_iter()
                .chain(["backendIPConfigurations", "outboundRule"])
            {
                child.unset(field);
            }
        }
    }
    check_counts(body)?;
    admit_frontends(cloud, old, body)?;
    admit_probes(body)?;
    admit_rules(body)?;
    check_references(body)?;
    check_rule_conflicts(body)?;
    if let Some(old) = old {
        check_removals(cloud, old, body)?;
        membership::check_members_are_provisioned(cloud, old)?;
    }
    membership::admit_pools(cloud, body)
}

fn check_counts(body: &Value) -> ArmResult {
    let id = body["id"].text();
    let (max_rules, max_frontends) = if is_standard(body) {
        (1500, 600)
    } else {
        (250, 200)
    };
    let rules = body.list("loadBalancingRules").len() + body.list("inboundNatRules").len();
    let frontends = body.list(FRONTENDS).len();
    require!(
        rules <= max_rules,
        "LoadBalancerRuleCountLimitReached",
        "{id} may have at most {max_rules} rules."
    );
    require!(
        frontends <= max_frontends,
        "LoadBalancerFrontendIPConfigurationCountLimitReached",
        "{id} may have at most {max_frontends} frontends."
    );
    require!(
        frontends > 0
            || Kind::LoadBalancer
                .children()
                .iter()
                .all(|list| body.list(list).is_empty()),
        "LoadBalancerWithoutFrontendIPCantHaveChildResources",
        "Load balancer {id} does not have a frontend IP configuration, so it cannot have child resources."
    );
    Ok(())
}

fn admit_frontends(cloud: &mut Cloud, old: Option<&Value>, body: &mut Value) -> ArmResult {
    for frontend in body.list_mut(FRONTENDS) {
        for name in ["publicIPAddress", "subnet", "publicIPPrefix"] {
            reduce_to_id(frontend, name);
        }
        frontend.fill("privateIPAllocationMethod", "Dynamic");
    }
    let (internal, mut attached) = (is_internal(body), BTreeSet::new());
    for frontend in body.list(FRONTENDS) {
        let id = frontend["id"].text();
        let before = old.and_then(|old| old.child(FRONTENDS, frontend["name"].text()));
        check_zones(cloud, body, &frontend["zones"])?;
        require!(
            before.is_none_or(|before| before["zones"].items() == frontend["zones"].items()),
            "ResourceAvailabilityZonesCannotBeModified",
            "The zones of {id} cannot be changed."
        );
        let Some(address) = frontend.link("publicIPAddress") else {
            let placed = frontend
                .link("subnet")
                .or(frontend.link("publicIPPrefix"))
                .is_some();
            require!(
                placed,
                "FrontendIPConfigurationHasNoSubnetOrPublicIP",
                "{id} needs a subnet or a public IP."
            );
            continue;
        };
        require!(
            frontend.link("subnet").is_none(),
            "FrontendIPConfigHasBothSubnetAndPublicIP",
            "Frontend IP configuration {id} must not reference both a subnet and a public IP address."
        );
        require!(
            !internal,
            "LoadBalancerHasBothPublicAndPrivateFrontends",
            "{id} is public but others are private."
        );
        if before.is_none_or(|before| !before.prop("publicIPAddress")["id"].is(address)) {
            cloud.check_ready(address, id)?;
        }
        let public_ip = cloud
            .body(address)
            .ok_or_else(|| Refusal::bad_reference(address, id))?;
        require!(
            public_ip["sku"]["name"] == body["sku"]["name"],
            "PublicIPAndLBSkuDoNotMatch",
            "{} sku load balancer {} cannot reference {} sku publicIP {address}.",
            body["sku"]["name"].text(),
            owner_of(id),
            public_ip["sku"]["name"].text()
        );
        let elsewhere = cloud
            .links
            .users(address)
            .any(|user| !body["id"].is(owner_of(user)));
        require!(
            attached.insert(key(address)) && !elsewhere,
            "PublicIPReferencedByMultipleIPConfigs",
            "Public IP address {address} is referenced by multiple ipconfigs."
        );
    }
    cloud.assign_private_addresses(old, body, FRONTENDS)
}

fn in_range(value: &Value, range: std::ops::RangeInclusive<u64>) -> bool {
    value.as_u64().is_some_and(|number| range.contains(&number))
}

fn admit_probes(body: &mut Value) -> ArmResult {
    let standard = is_standard(body);
    for probe in body.list_mut("probes") {
        probe.fill("intervalInSeconds", 15);
        probe.fill("numberOfProbes", 2);
        probe.fill("probeThreshold", 1);
        let (id, protocol) = (probe["id"].text(), probe.prop("protocol"));
        let known = protocol.is("Tcp") || protocol.is("Http") || (standard && protocol.is("Https"));
        require!(
            known,
            "InvalidProbeProtocol",
            "Probe {id} cannot use protocol {protocol}."
        );
        require!(
            in_range(probe.prop("port"), 1..=65535),
            "PortValueIsOutOfRange",
            "Probe {id} has an invalid port."
        );
        require!(
            in_range(probe.prop("intervalInSeconds"), 5..=u64::MAX),
            "ProbeIntervalIsOutOfRange",
            "Probe {id} must have an interval of at least 5 seconds."
        );
        require!(
            protocol.is("Tcp") == probe.prop("requestPath").text().is_empty(),
            if protocol.is("Tcp") {
                "ProbeRequestPathMustBeNullForTcp"
            } else {
                "ProbeRequestPathIsRequired"
            },
            "Probe {id} must have a request path if, and only if, it uses HTTP or HTTPS."
        );
    }
    Ok(())
}

fn admit_rules(body: &mut Value) -> ArmResult {
    let (standard, internal) = (is_standard(body), is_internal(body));
    for rule in body.list_mut("loadBalancingRules") {
        for name in ["frontendIPConfiguration", "backendAddressPool", "probe"] {
            reduce_to_id(rule, name);
        }
        if rule.link("backendAddressPool").is_some() && rule.list("backendAddressPools").len() <= 1
        {
            *rule.prop_mut("backendAddressPools") =
                vec![rule.prop("backendAddressPool").clone()].into();
        }
        for flag in [
            "enableFloatingIP",
            "enableTcpReset",
            "disableOutboundSnat",
            "allowBackendPortConflict",
        ] {
            rule.fill(flag, false);
        }
        rule.fill("idleTimeoutInMinutes", 4);
        rule.fill("loadDistribution", "Default");
        rule.fill("backendPort", rule.prop("frontendPort").clone());
        let (id, protocol) = (rule["id"].text(), rule.prop("protocol"));
        let known = protocol.is("Tcp")
            || protocol.is("Udp")
            || (protocol.is("All") && standard && internal);
        require!(
            known,
            "InvalidLoadBalancerRuleProtocol",
            "Rule {id} cannot use protocol {protocol}."
        );
        let lowest = u64::from(!protocol.is("All"));
        require!(
            in_range(rule.prop("frontendPort"), lowest..=65534)
                && in_range(rule.prop("backendPort"), lowest..=65535),
            "PortValueIsOutOfRange",
            "Rule {id} has a port out of range."
        );
        // The API's description says 30 minutes; the Standard SKU's own documentation says 100.
        require!(
            in_range(
                rule.prop("idleTimeoutInMinutes"),
                4..=if standard { 100 } else { 30 }
            ),
            "LoadBalancerRuleIdleTimeoutIsOutOfRange",
            "Rule {id} has an idle timeout out of range."
        );
        require!(
            rule.link("frontendIPConfiguration").is_some(),
            "InvalidRequestFormat",
            "Rule {id} has no frontend."
        );
    }
    Ok(())
}

fn check_references(body: &Value) -> ArmResult {
    let children = [FRONTENDS, "backendAddressPools", "probes"]
        .into_iter()
        .flat_map(|list| body.list(list));
    let known: BTreeSet<String> = children.map(|child| key(child["id"].text())).collect();
    for rule in RULE_LISTS.iter().flat_map(|list| body.list(list)) {
        if let Some(unknown) = targets_of(rule).difference(&known).next() {
            return Err(Refusal::bad_reference(unknown, rule["id"].text()));
        }
    }
    Ok(())
}

fn check_rule_conflicts(body: &Value) -> ArmResult {
    let outbound: BTreeSet<String> = body
        .list("outboundRules")
        .iter()
        .flat_map(targets_of)
        .collect();
    let (mut frontend_ports, mut backend_ports) = (BTreeSet::new(), BTreeSet::new());
    for rule in body
        .list("inboundNatRules")
        .iter()
        .chain(body.list("loadBalancingRules"))
    {
        let (id, protocol) = (rule["id"].text(), key(rule.prop("protocol").text()));
        let frontend = key(rule.link("frontendIPConfiguration").unwrap_or_default());
        let port = rule.prop("frontendPort").as_u64();
        require!(
            port.is_none() || frontend_ports.insert((frontend, protocol, port)),
            "RulesUseSameFrontendPortProtocolAndIPConfig",
            "Rule {id} uses the same frontend, protocol and port as another rule."
        );
    }
    for rule in body.list("loadBalancingRules") {
        let id = rule["id"].text();
        let backend = (
            pools_of_rule(rule),
            key(rule.prop("protocol").text()),
            rule.prop("backendPort").as_u64(),
        );
        require!(
            rule.prop("enableFloatingIP") == true
                || backend.0.is_empty()
                || backend_ports.insert(backend),
            "RulesUseSameBackendPortProtocolAndPool",
            "Rule {id} with floating IP disabled uses the same protocol, backend port and pool as another rule."
        );
        require!(
            rule.prop("disableOutboundSnat") == true
                || !outbound.contains(&key(rule
                    .link("frontendIPConfiguration")
                    .unwrap_or_default())),
            "LoadBalancingRuleMustDisableSNATSinceSameFrontendIPConfigurationIsReferencedByOutboundRule",
            "Load balancing rule {id} must disable SNAT since an outbound rule uses the same frontend."
        );
    }
    Ok(())
}

fn removed<'a>(old: &'a Value, new: &'a Value, list: &str) -> Vec<&'a Value> {
    let kept: BTreeSet<String> = new
        .list(list)
        .iter()
        .map(|child| key(child["name"].text()))
        .collect();
    old.list(list)
        .iter()
        .filter(|child| !kept.contains(&key(child["name"].text())))
        .collect()
}

fn scale_set_using<'a>(cloud: &'a Cloud, pool: &Value) -> Option<&'a str> {
    let id = pool["id"].text();
    cloud
        .links
        .models(id)
        .chain(
            cloud
                .links
                .users(id)
                .filter(|user| Kind::of(user) == Some(Kind::Instance)),
        )
        .next()
}

fn check_removals(cloud: &Cloud, old: &Value, new: &Value) -> ArmResult {
    for pool in removed(old, new, "backendAddressPools") {
        let user = scale_set_using(cloud, pool);
        require!(
            user.is_none(),
            "LoadBalancerBackendAddressPoolInUseByVirtualMachineScaleSet",
            "Cannot remove backend address pool {} since it is in use by virtual machine scale set {}.",
            pool["name"].text(),
            user.unwrap_or_default()
        );
    }
    for id in removed(old, new, FRONTENDS)
        .into_iter()
        .map(|frontend| frontend["id"].text())
    {
        let user = cloud.links.users(id).next();
        require!(
            user.is_none(),
            "LoadBalancerFrontendIPConfigurationInUseByPrivateLinkService",
            "Frontend {id} cannot be removed since it is in use by private link service {}.",
            user.unwrap_or_default()
        );
    }
    for rule in removed(old, new, "loadBalancingRules") {
        require!(
            rule.link("probe")
                .is_none_or(|probe| cloud.links.count(probe) == 0),
            "CannotRemoveRuleUsedByProbeUsedByVMSS",
            "Load balancer rule {} cannot be removed because its probe is the health probe of a scale set.",
            rule["id"].text()
        );
    }
    Ok(())
}

pub(super) fn check_deletion(cloud: &Cloud, body: &Value) -> ArmResult {
    let user = body
        .list("backendAddressPools")
        .iter()
        .find_map(|pool| scale_set_using(cloud, pool));
    require!(
        user.is_none(),
        "LoadBalancerInUseByVirtualMachineScaleSet",
        "Cannot delete load balancer {} since its child resources are in use by virtual machine scale set {}.",
        body["id"].text(),
        user.unwrap_or_default()
    );
    check_removals(cloud, body, &Value::Null)?;
    membership::check_members_are_provisioned(cloud, body)
}

pub(super) fn after_commit(cloud: &mut Cloud, id: &str, old: Option<&Value>) {
    let new = cloud.body(id).cloned().unwrap_or_default();
    for pool in old
        .map(|old| removed(old, &new, "backendAddressPools"))
        .unwrap_or_default()
    {
        membership::detach_all(cloud, pool["id"].text());
    }
    for address in new
        .list(FRONTENDS)
        .iter()
        .filter_map(|frontend| frontend.link("publicIPAddress"))
    {
        public_ip::allocate_address(cloud, address);
        cloud.renew_etag(address);
    }
}
