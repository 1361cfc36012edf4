//! The views that other tests rely on, and fleets described in YAML.

use super::*;

fn front_address(cloud: &Cloud) -> String {
    let public_ip = cloud.get("publicIPAddresses/front-ip");
    public_ip.prop("ipAddress").text().into()
}

#[test]
fn traffic_needs_a_rule_and_the_first_matching_security_rule() {
    let mut cloud = cloud();
    let address = front_address(&cloud);
    let rules = json!([rule(&cloud, "web", json!({}))]);
    cloud
        .rewrite(BALANCER, |balancer| {
            *balancer.prop_mut("loadBalancingRules") = rules
        })
        .unwrap();
    assert_eq!(cloud.serving(&address), ["web000000", "web000001"]);
    assert!(!cloud.reaches("203.0.113.9", &address, "Tcp", 80));

    let allow = security_rule(
        "allow",
        json!({"destinationAddressPrefix": address, "destinationPortRange": "80-81"}),
    );
    let deny = security_rule(
        "deny",
        json!({"access": "Deny", "priority": 499, "sourceAddressPrefix": "192.0.2.0/24"}),
    );
    cloud
        .put(
            GROUP,
            json!({"properties": {"securityRules": [allow, deny]}}),
        )
        .unwrap();
    assert!(cloud.reaches("203.0.113.9", &address, "Tcp", 80));
    for (source, protocol, port) in [
        ("192.0.2.9", "Tcp", 80),
        ("203.0.113.9", "Udp", 80),
        ("203.0.113.9", "Tcp", 81),
    ] {
        assert!(
            !cloud.reaches(source, &address, protocol, port),
            "{source} {protocol} {port}"
        );
    }
}

#[test]
fn a_machine_answers_only_if_it_runs_and_both_clients_and_probes_are_admitted() {
    let mut cloud = cloud();
    let address = front_address(&cloud);
    let probe = json!({"id": cloud.id(&format!("{BALANCER}/probes/web"))});
    let web = rule(
        &cloud,
        "web",
        json!({"enableFloatingIP": false, "probe": probe}),
    );
    cloud
        .rewrite(BALANCER, |balancer| {
            balancer.prop_mut("loadBalancingRules").push(web);
            balancer
                .prop_mut("probes")
                .push(json!({"name": "web", "properties": {"protocol": "Tcp", "port": 81}}));
        })
        .unwrap();
    let first = cloud
        .backends(&format!("{BALANCER}/backendAddressPools/pool"))
        .remove(0)
        .address;
    let answering = |cloud: &mut Cloud, rules: Value| {
        cloud
            .put(GROUP, json!({"properties": {"securityRules": rules}}))
            .unwrap();
        cloud.answering("203.0.113.9", &address, "Tcp", 80)
    };

    let allow_first = security_rule("allow", json!({"destinationAddressPrefix": first}));
    assert_eq!(answering(&mut cloud, json!([allow_first])), ["web000000"]);
    let allow_all = security_rule("allow", json!({}));
    let deny_probes = security_rule(
        "deny",
        json!({
            "access": "Deny", "priority": 501, "sourceAddressPrefix": "VirtualNetwork",
            "destinationAddressPrefix": first, "destinationPortRange": "81",
        }),
    );
    assert_eq!(
        answering(&mut cloud, json!([allow_all, deny_probes])),
        ["web000001"]
    );
    cloud.set_power("web000001", Power::Deallocated);
    assert_eq!(answering(&mut cloud, json!([allow_all])), ["web000000"]);
}

#[test]
fn the_virtual_network_is_open_to_itself_by_default() {
    assert!(cloud().admits("10.225.0.9", "10.224.0.4", "Tcp", 80));
    assert!(!cloud().admits("203.0.113.9", "10.224.0.4", "Tcp", 80));
}

#[test]
fn the_example_fleet_has_a_node_for_each_machine() {
    let (cloud, hosts) = Fleet::from_yaml(include_str!("../../../fleets/mixed.yaml"))
        .unwrap()
        .build()
        .unwrap();
    assert_eq!(hosts.len(), 6);
    for host in hosts {
        assert_eq!(
            host.node["spec"]["providerID"],
            format!("azure://{}", cloud.machine_id(&host.name))
        );
    }
}

#[test]
fn a_mistake_in_a_fleet_is_named() {
    for (text, complaint) in [
        ("version: 2", "version 2"),
        ("machines: [{name: a, cuont: 1}]", "cuont"),
    ] {
        assert!(
            Fleet::from_yaml(text)
                .unwrap_err()
                .to_string()
                .contains(complaint)
        );
    }
}
