//! What Azure refuses, by its error code.

use super::*;

const BACK_POOL: &str = "loadBalancers/back/backendAddressPools/pool";

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, Refusal>, code: &str) {
    let refusal = result.unwrap_err();
    assert_eq!(
        (refusal.status, refusal.code.as_str()),
        (400, code),
        "{refusal}"
    );
}

fn with_rules(
    cloud: &mut Cloud,
    changes: impl IntoIterator<Item = Value>,
) -> Result<Value, Refusal> {
    let rules: Value = changes
        .into_iter()
        .zip(0..)
        .map(|(own, at)| rule(cloud, &format!("rule-{at}"), own))
        .collect();
    cloud.rewrite(BALANCER, |balancer| {
        *balancer.prop_mut("loadBalancingRules") = rules
    })
}

fn with_frontend(cloud: &mut Cloud, balancer: &str, properties: Value) -> Result<Value, Refusal> {
    let frontend = json!({"name": "added", "properties": properties});
    cloud.rewrite(balancer, |balancer| {
        balancer.prop_mut("frontendIPConfigurations").push(frontend)
    })
}

fn listing(cloud: &Cloud, address: &str) -> Value {
    let properties = json!({"ipAddress": address, "virtualNetwork": {"id": cloud.id("virtualNetworks/alpha-vnet")}});
    json!({"properties": {"loadBalancerBackendAddresses": [{"name": "member", "properties": properties}]}})
}

#[test]
fn rules_must_not_collide_dangle_or_overflow() {
    let mut cloud = cloud();
    let fixed = |port: u16| json!({"frontendPort": port, "enableFloatingIP": false});
    let probe = json!({"probe": {"id": cloud.id("loadBalancers/front/probes/none")}});
    let ports = |count: u16| (1..=count).map(|port| json!({"frontendPort": port}));
    assert_refused(
        with_rules(&mut cloud, [json!({}), json!({})]),
        "RulesUseSameFrontendPortProtocolAndIPConfig",
    );
    assert_refused(
        with_rules(&mut cloud, [fixed(80), fixed(81)]),
        "RulesUseSameBackendPortProtocolAndPool",
    );
    assert_refused(with_rules(&mut cloud, [probe]), "InvalidResourceReference");
    assert_refused(
        with_rules(&mut cloud, [json!({"frontendPort": 65535})]),
        "PortValueIsOutOfRange",
    );
    assert_refused(
        with_rules(&mut cloud, ports(301)),
        "LoadBalancerRuleCountLimitReachedForNic",
    );
    with_rules(&mut cloud, ports(300)).unwrap();
}

#[test]
fn a_rule_beside_an_outbound_rule_must_disable_snat() {
    let mut cloud = cloud();
    LoadBalancer::new("front", "pool")
        .outbound()
        .build(&mut cloud)
        .unwrap();
    let code = "LoadBalancingRuleMustDisableSNATSinceSameFrontendIPConfigurationIsReferencedByOutboundRule";
    assert_refused(with_rules(&mut cloud, [json!({})]), code);
    with_rules(&mut cloud, [json!({"disableOutboundSnat": true})]).unwrap();
}

#[test]
fn a_public_frontend_needs_a_free_address_of_its_sku() {
    let mut cloud = cloud();
    PublicIp::new("basic").basic().create(&mut cloud).unwrap();
    let [basic, taken, subnet] = [
        "publicIPAddresses/basic",
        "publicIPAddresses/back-ip",
        "virtualNetworks/alpha-vnet/subnets/nodes",
    ]
    .map(|path| json!({"id": cloud.id(path)}));
    for (properties, code) in [
        (
            json!({"publicIPAddress": basic}),
            "PublicIPAndLBSkuDoNotMatch",
        ),
        (
            json!({"publicIPAddress": taken}),
            "PublicIPReferencedByMultipleIPConfigs",
        ),
    ] {
        assert_refused(with_frontend(&mut cloud, BALANCER, properties), code);
    }
    let both = cloud.rewrite(BALANCER, |balancer| {
        *balancer.prop_mut("frontendIPConfigurations")[0].prop_mut("subnet") = subnet;
    });
    assert_refused(both, "FrontendIPConfigHasBothSubnetAndPublicIP");
    assert_refused(
        cloud.delete("publicIPAddresses/back-ip"),
        "PublicIPAddressCannotBeDeleted",
    );
    let bare = cloud.rewrite(BALANCER, |balancer| {
        balancer.unset("frontendIPConfigurations")
    });
    assert_refused(bare, "LoadBalancerWithoutFrontendIPCantHaveChildResources");
}

#[test]
fn a_private_address_must_be_free_and_in_its_subnet() {
    let mut cloud = cloud();
    LoadBalancer::new("inner", "pool")
        .internal()
        .build(&mut cloud)
        .unwrap();
    let subnet = json!({"id": cloud.id(&cloud.site.subnet_path())});
    let mut pin = |address: &str| {
        let properties = json!({"subnet": subnet, "privateIPAllocationMethod": "Static", "privateIPAddress": address});
        with_frontend(&mut cloud, "loadBalancers/inner", properties)
    };
    assert_refused(pin("10.224.0.4"), "PrivateIPAddressIsAllocated");
    assert_refused(pin("10.1.0.4"), "PrivateIPAddressNotInSubnet");
    pin("10.224.9.9").unwrap();
}

#[test]
fn a_dns_label_has_one_holder() {
    let mut cloud = cloud();
    let label =
        |address: &mut Value| *address.prop_mut("dnsSettings") = json!({"domainNameLabel": "shop"});
    cloud.rewrite("publicIPAddresses/front-ip", label).unwrap();
    assert_refused(
        cloud.rewrite("publicIPAddresses/back-ip", label),
        "DnsRecordInUse",
    );
}

#[test]
fn a_nic_takes_one_load_balancer_of_each_type_and_one_sku() {
    let mut cloud = cloud();
    LoadBalancer::new("inner", "pool")
        .internal()
        .build(&mut cloud)
        .unwrap();
    LoadBalancer::new("basic", "pool")
        .basic()
        .build(&mut cloud)
        .unwrap();
    for (pools, code) in [
        (
            ["front/pool", "back/pool"],
            "NetworkInterfaceUsesMultipleLoadBalancersOfSameType",
        ),
        (
            ["inner/pool", "basic/pool"],
            "DifferentSkuLoadBalancersAndPublicIPAddressNotAllowed",
        ),
        (["inner/pool", "front/none"], "InvalidResourceReference"),
    ] {
        assert_refused(join(&mut cloud, "db-0", &pools), code);
    }
    join(&mut cloud, "db-0", &["front/pool", "inner/pool"]).unwrap();
}

#[test]
fn a_basic_load_balancer_serves_one_set_in_one_zone() {
    let mut cloud = cloud();
    LoadBalancer::new("basic", "pool")
        .basic()
        .build(&mut cloud)
        .unwrap();
    let zonal = Machines::scale_set("zonal", 1)
        .in_zones(&["1", "2"])
        .in_pool("basic/pool")
        .build(&mut cloud);
    assert_refused(
        zonal,
        "VMScaleSetCannotReferenceLoadbalancerWhenLargeScaleOrCrossAZ",
    );
    Machines::availability_set("other", 1)
        .build(&mut cloud)
        .unwrap();
    join(&mut cloud, "db-0", &["basic/pool"]).unwrap();
    let code = "NetworkInterfaceAndLoadBalancerAreInDifferentAvailabilitySets";
    assert_refused(join(&mut cloud, "other-0", &["basic/pool"]), code);
}

#[test]
fn nic_members_are_never_written_on_the_pool_or_mixed_with_addresses() {
    let mut cloud = cloud();
    assert_refused(
        cloud.put(BALANCER, cloud.get(BALANCER)),
        "InvalidRequestFormat",
    );
    let replaced = cloud.put(
        "loadBalancers/front/backendAddressPools/pool",
        listing(&cloud, "10.224.0.4"),
    );
    assert_refused(replaced, "ModificationOfNICIpConfigBackendPoolNotSupported");
    cloud.put(BACK_POOL, listing(&cloud, "10.224.0.4")).unwrap();
    assert_eq!(cloud.members(BACK_POOL), ["web000000"]);
    let code = "CannotMixIPBasedAddressesAndIPConfigurationsOnLoadBalancerBackendAddressPool";
    assert_refused(join(&mut cloud, "db-0", &["back/pool"]), code);
}

#[test]
fn one_failed_member_blocks_every_write_to_its_load_balancer() {
    let mut cloud = cloud();
    join(&mut cloud, "db-0", &["back/pool"]).unwrap();
    cloud.set_state("networkInterfaces/db-0-nic", "Failed");
    assert_refused(
        cloud.rewrite("loadBalancers/back", |_| ()),
        "ReferencedResourceNotProvisioned",
    );
    assert_refused(
        cloud.delete("loadBalancers/back"),
        "ReferencedResourceNotProvisioned",
    );
    cloud.rewrite("networkInterfaces/db-0-nic", |_| ()).unwrap();
    cloud.delete("loadBalancers/back").unwrap();
    assert!(cloud.nic_members(BACK_POOL).is_empty());
}

#[test]
fn security_rules_need_their_own_priority_and_clean_prefixes() {
    let mut cloud = cloud();
    let sources = |list: &[&str]| json!({"priority": 501, "sourceAddressPrefix": null, "sourceAddressPrefixes": list});
    for (second, code) in [
        (json!({}), "SecurityRuleConflict"),
        (json!({"priority": 4097}), "SecurityRuleInvalidPriority"),
        (
            sources(&["10.0.0.0/8", "10.1.0.0/16"]),
            "OverlappingSubnetsNotPermittedInSecurityRule",
        ),
        (
            sources(&["10.0.0.1/24"]),
            "SecurityRuleInvalidAddressPrefix",
        ),
        (
            sources(&["AzureCloud"]),
            "SecurityRuleParameterContainsUnsupportedValue",
        ),
    ] {
        let rules = [
            security_rule("first", json!({})),
            security_rule("second", second),
        ];
        assert_refused(
            cloud.put(GROUP, json!({"properties": {"securityRules": rules}})),
            code,
        );
    }
}

#[test]
fn two_routes_cannot_share_a_prefix() {
    let route = |name| json!({"name": name, "properties": {"addressPrefix": "10.244.0.0/24", "nextHopType": "None"}});
    let table = json!({"properties": {"routes": [route("a"), route("b")]}});
    assert_refused(cloud().put("routeTables/routes", table), "RouteConflict");
}

#[test]
fn a_private_link_service_needs_nic_members_and_holds_its_frontend() {
    let (mut cloud, path) = (cloud(), "privateLinkServices/link");
    let subnet = cloud.id(&cloud.site.subnet_path());
    let link = json!({"properties": {
        "loadBalancerFrontendIpConfigurations": [{"id": cloud.id("loadBalancers/back/frontendIPConfigurations/provisioned")}],
        "ipConfigurations": [{"name": "nat", "properties": {"subnet": {"id": subnet}}}],
    }});
    let code = "PrivateLinkServiceCannotBeCreatedInSubnetThatHasNetworkPoliciesEnabled";
    assert_refused(cloud.put(path, link.clone()), code);
    cloud.edit(&subnet, |subnet| {
        *subnet.prop_mut("privateLinkServiceNetworkPolicies") = "Disabled".into()
    });
    cloud.put(path, link).unwrap();
    let listed = cloud.put(BACK_POOL, listing(&cloud, "10.224.0.4"));
    assert_refused(
        listed,
        "PrivateLinkServiceIsNotSupportedForIPBasedLoadBalancer",
    );
    assert_refused(
        cloud.delete("loadBalancers/back"),
        "LoadBalancerFrontendIPConfigurationInUseByPrivateLinkService",
    );
    cloud.connect_endpoint(path, "consumer");
    assert_refused(
        cloud.delete(path),
        "PrivateLinkServiceWithPrivateEndpointConnectionsCannotBeDeleted",
    );
}

#[test]
fn a_security_group_has_room_for_1000_rules_4000_sources_and_4000_destinations() {
    let mut cloud = cloud();
    let mut put = |rules: Value| cloud.put(GROUP, json!({"properties": {"securityRules": rules}}));
    let rule = |at: u32| security_rule(&format!("rule-{at}"), json!({"priority": 100 + at}));
    put((0..1000).map(rule).collect()).unwrap();
    assert_refused(
        put((0..1001).map(rule).collect()),
        "SecurityRuleCountLimitReached",
    );

    for field in ["sourceAddressPrefix", "destinationAddressPrefix"] {
        let addresses: Value = (0..4000)
            .map(|at| format!("100.64.{}.{}", at / 250, at % 250))
            .collect();
        let full = security_rule(
            "full",
            json!({field: null, format!("{field}es"): addresses}),
        );
        put(json!([full])).unwrap();
        assert_refused(
            put(json!([full, rule(0)])),
            "SecurityRuleAddressCountLimitReached",
        );
    }
}
