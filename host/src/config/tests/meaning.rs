//! What the keys of azure.json mean.

use super::*;
use crate::model::{PoolType, SharedProbe};

const POOL_TYPE: &str = "loadBalancerBackendPoolConfigurationType";
const PROFILES: &str = "multipleStandardLoadBalancerConfigurations";

#[test]
fn network_resources_lie_in_their_own_subscription_and_groups() {
    let settings = with(json!({
        "networkResourceSubscriptionID": "hub", "vnetResourceGroup": "Networks", "securityGroupName": "nsg",
        "loadBalancerResourceGroup": "balancers",
    }))
    .settings;
    let places = [
        settings.virtual_network.unwrap(),
        settings.security_group.unwrap(),
    ];
    assert_eq!(
        places.each_ref().map(|id| (id.subscription(), id.group())),
        [("hub", "Networks"), ("hub", "cluster")]
    );
    assert_eq!(
        [
            settings.subscription,
            settings.load_balancer_group,
            settings.private_link_group
        ],
        ["home", "balancers", "cluster"]
    );
}

#[test]
fn tags_map_beats_tags_in_any_letter_case() {
    let config = with(
        json!({"tags": "Team=a, cost = 4,broken", "tagsMap": {"team": "b,c"}, "systemTags": "aks, k8s"}),
    );
    assert_eq!(
        json!(config.settings.tags),
        json!({"team": "b,c", "cost": "4"})
    );
    assert_eq!(config.settings.system_tags, ["aks", "k8s"]);
    assert_eq!(config.warnings.len(), 1);
}

#[test]
fn several_load_balancers_keep_their_selectors() {
    let selector = json!({"matchLabels": {"Tier": "edge"}, "matchExpressions": [{"key": "a", "operator": "In", "values": ["1", ""]}]});
    let entries = json!([
        {"name": "kubernetes", "primaryVMSet": "system"},
        {"Name": "edge", "PrimaryVmSet": "edge", "allowServicePlacement": false, "nodeSelector": selector, "serviceLabelSelector": {}},
    ]);
    let profiles = with(json!({POOL_TYPE: "nodeip", PROFILES: entries}))
        .settings
        .load_balancer_profiles;
    assert_eq!(
        profiles
            .iter()
            .map(|profile| profile.allow_service_placement)
            .collect::<Vec<_>>(),
        [true, false]
    );
    assert_eq!(json!(profiles[1].node_selector), selector);
    assert!(profiles[1].service_selector.is_some() && profiles[1].namespace_selector.is_none());
}

#[test]
fn the_shared_probe_has_upstreams_defaults() {
    let settings = with(json!({"clusterServiceLoadBalancerHealthProbeMode": "Shared"})).settings;
    assert_eq!(
        settings.shared_probe,
        Some(SharedProbe {
            port: 10256,
            path: "/healthz".into()
        })
    );
}

#[test]
fn the_first_way_to_sign_in_that_is_set_wins() {
    let mut changes = json!({
        "useFederatedWorkloadIdentityExtension": true, "aadFederatedTokenFile": "token", "useManagedIdentityExtension": true,
        "aadClientCertPath": "client.pfx", "aadMSIDataPlaneIdentityPath": "identity.json",
    });
    for (key, method) in [
        ("useFederatedWorkloadIdentityExtension", "workload identity"),
        ("useManagedIdentityExtension", "a managed identity"),
        ("aadClientSecret", "a client secret"),
        ("aadClientCertPath", "a client certificate"),
        (
            "aadMSIDataPlaneIdentityPath",
            "a managed identity's credential file",
        ),
    ] {
        let config = with(changes.clone());
        assert_eq!(config.access.credential.method(), method);
        assert!(!format!("{config:?}").contains(SECRET));
        changes[key] = Value::Null;
    }
}

#[test]
fn a_resource_types_rate_limit_inherits_what_it_leaves_out() {
    let mut changes = json!({
        "cloudProviderRateLimit": true, "cloudProviderRateLimitQPS": 6, "cloudProviderRateLimitBucketWrite": 20,
        "loadBalancerRateLimit": {"cloudProviderRateLimitQPSWrite": 0.5},
    });
    let unasked = with(changes.clone());
    assert_eq!(unasked.access.rate_limits, RateLimits::default());
    assert!(unasked.ignored[0].contains("obeyRateLimits"));
    changes["obeyRateLimits"] = true.into();
    let limits = with(changes).access.rate_limits;
    assert_eq!(
        limits.of("loadBalancers", false),
        Some(Rate {
            burst: 5.0,
            per_second: 6.0
        })
    );
    assert_eq!(
        limits.of("loadBalancers", true),
        Some(Rate {
            burst: 20.0,
            per_second: 0.5
        })
    );
    assert_eq!(
        with(json!({"obeyRateLimits": true, "cloudProviderRateLimit": true}))
            .access
            .rate_limits
            .of("loadBalancers", true),
        None
    );
}

#[test]
fn a_class_uses_pools_of_addresses_and_leaves_nodes_to_the_other_controller() {
    let flags = Flags::parse(&[
        "--load-balancer-class=example.com/trial",
        "--cluster-cidr=10.244.0.0/16",
    ])
    .unwrap();
    let text = file(json!({"preConfiguredBackendPoolLoadBalancerTypes": "all"})).to_string();
    let settings = from_text(&text, &flags).unwrap().settings;
    assert_eq!(
        (settings.pool_type, settings.preconfigured_public),
        (PoolType::Ip, false)
    );
    assert_eq!(settings.controllers, Settings::default().controllers);
}

#[test]
fn what_cannot_work_is_refused_with_the_key_to_change() {
    let entry = |name, set| json!({"name": name, "primaryVMSet": set});
    for (changes, expected) in [
        (json!({"subscriptionId": ""}), "subscriptionId is missing"),
        (json!({"location": null}), "location is missing"),
        (
            json!({"tenantId": null}),
            "tenantId is missing (or set AZURE_TENANT_ID)",
        ),
        (json!({"aadClientSecret": null}), "no way to sign in"),
        (json!({"cloud": "AzureGermanCloud"}), "cloud must be one of"),
        (
            json!({"cloud": "AzureStackCloud"}),
            "needs resourceManagerEndpoint",
        ),
        (
            json!({"resourceManagerEndpoint": "http://127.0.0.1"}),
            "resourceManagerEndpoint must be an https://",
        ),
        (
            json!({"vnetName": "../other"}),
            "vnetName must be a plain name",
        ),
        (
            json!({"loadBalancerSku": "premium"}),
            "loadBalancerSku must be one of standard, basic",
        ),
        (
            json!({POOL_TYPE: "podIP"}),
            "podIP asks for the ServiceGateway mode",
        ),
        (
            json!({"serviceGatewayEnabled": true}),
            "ServiceGateway mode",
        ),
        (
            json!({"loadBalancerSku": "basic", "disableOutboundSNAT": true}),
            "disableOutboundSNAT needs",
        ),
        (
            json!({PROFILES: [entry("kubernetes", "a")]}),
            "needs loadBalancerBackendPoolConfigurationType: nodeIP",
        ),
        (
            json!({PROFILES: [entry("edge", "a")]}),
            "one entry must be named kubernetes",
        ),
        (
            json!({PROFILES: [entry("kubernetes", "a"), entry("edge", "A")]}),
            "two entries have the primaryVMSet A",
        ),
        (
            json!({PROFILES: [entry("kubernetes", "")]}),
            "entry 1: primaryVMSet is missing",
        ),
        (
            json!({"networkResourceTenantID": "other"}),
            "needs networkResourceSubscriptionID",
        ),
    ] {
        let error = read(&file(changes).to_string()).unwrap_err();
        assert!(error.contains(expected), "{error:?} lacks {expected:?}");
    }
}
