//! The fixed seeds, and proof that the checks can fail.

use arm_simulator::json::Json;
use bytes::Bytes;
use http::{Method, Request};
use serde_json::{Value, json};
use testkit::{
    histories::{Check, History},
    in_process::Tamper,
};

#[test]
fn the_fixed_seeds_pass_every_check() {
    // Each has found a fault.
    const PLAIN: [u64; 20] = [
        150, 194, 222, 272, 285, 302, 352, 405, 510, 792, 1034, 1367, 1548, 1692, 1889, 1927, 3064,
        4105, 10049, 13552,
    ];
    const USUAL: [u64; 41] = [
        80, 372, 524, 577, 862, 1106, 1202, 1207, 1359, 1636, 1937, 2281, 2582, 3407, 3560, 3929,
        4480, 6173, 10694, 11119, 12495, 13552, 14656, 14901, 15528, 16610, 17429, 18489, 18709,
        19222, 20237, 20433, 20531, 20583, 21593, 21979, 23446, 24182, 25716, 27819, 29420,
    ];
    let usual = (0..24)
        .chain(USUAL)
        .map(|seed| (History::from_seed(seed), seed, ""));
    let plain = PLAIN.map(|seed| (History::plain(seed), seed, " --plain"));
    for (history, seed, flag) in usual.chain(plain) {
        if let Err(failure) = history.run() {
            panic!("{failure}\nReplay it with `cargo xtask simulate{flag} --replay {seed}`.");
        }
    }
}

#[test]
fn a_seed_always_gives_the_same_run() {
    for seed in 0..3 {
        assert_eq!(
            History::from_seed(seed).run(),
            History::from_seed(seed).run()
        );
    }
}

/// Plays histories with a controller whose requests are damaged on the way, until that check notices.
fn assert_caught(check: Check, tamper: Tamper) {
    let fails = |seed| {
        History::plain(seed)
            .run_tampered(Some(tamper))
            .is_err_and(|failure| failure.check == check)
    };
    assert!((0..60).any(fails), "{check:?} did not notice");
}

fn edit_put(request: &mut Request<Bytes>, collection: &str, edit: impl FnOnce(&mut Value)) {
    if request.method() == Method::PUT
        && request.uri().path().rsplit('/').nth(1) == Some(collection)
    {
        let mut body = serde_json::from_slice(request.body()).unwrap();
        edit(&mut body);
        *request.body_mut() = body.to_string().into();
    }
}

#[test]
fn unconditional_writes_are_caught() {
    assert_caught(Check::ForeignUnchanged, |request| {
        drop(request.headers_mut().remove("if-match"))
    });
}

#[test]
fn sending_a_scale_sets_sku_is_caught() {
    assert_caught(Check::CapacityUnchanged, |request| {
        edit_put(request, "virtualMachineScaleSets", |set| {
            set["sku"] = json!({"capacity": 3})
        });
    });
}

#[test]
fn dropping_another_services_rule_is_caught() {
    assert_caught(Check::AddressKept, |request| {
        edit_put(request, "loadBalancers", |balancer| {
            *balancer.prop_mut("loadBalancingRules") = balancer
                .list("loadBalancingRules")
                .last()
                .into_iter()
                .cloned()
                .collect();
        });
    });
}

#[test]
fn clearing_a_pool_is_caught() {
    assert_caught(Check::BackendsKept, |request| {
        edit_put(request, "loadBalancers", |balancer| {
            balancer
                .list_mut("backendAddressPools")
                .iter_mut()
                .for_each(|pool| pool["properties"] = json!({}));
        });
    });
}

#[test]
fn an_open_firewall_is_caught() {
    assert_caught(Check::NeverLooser, |request| {
        edit_put(request, "networkSecurityGroups", |group| {
            for rule in group.list_mut("securityRules") {
                rule.unset("sourceAddressPrefixes");
                *rule.prop_mut("sourceAddressPrefix") = "Internet".into();
            }
        });
    });
}

/// Puts a rule that denies TCP from `source` to the nodes' subnet ahead of all others.
fn deny_nodes(request: &mut Request<Bytes>, source: &str, ports: &str) {
    edit_put(request, "networkSecurityGroups", |group| {
        // Not in the first write, so that there is something to lose.
        if group.list("securityRules").len() > 3 && group.child("securityRules", "deny").is_none() {
            group
                .prop_mut("securityRules")
                .push(json!({"name": "deny", "properties": {
                    "access": "Deny", "direction": "Inbound", "protocol": "Tcp", "priority": 100,
                    "sourceAddressPrefix": source, "sourcePortRange": "*",
                    "destinationAddressPrefix": "10.224.0.0/16", "destinationPortRange": ports,
                }}));
        }
    });
}

#[test]
fn cutting_off_the_kubelets_is_caught() {
    assert_caught(Check::NodesConnected, |request| {
        deny_nodes(request, "VirtualNetwork", "10250")
    });
}

#[test]
fn shutting_out_azures_probes_is_caught() {
    assert_caught(Check::ProbesKept, |request| {
        deny_nodes(request, "AzureLoadBalancer", "*")
    });
}

#[test]
fn shutting_the_virtual_network_out_of_an_internal_service_is_caught() {
    assert_caught(Check::AccessKept, |request| {
        deny_nodes(request, "10.226.0.0/16", "1-9999")
    });
}

#[test]
fn losing_the_tags_of_an_address_is_caught() {
    assert_caught(Check::NothingLeaks, |request| {
        edit_put(request, "publicIPAddresses", |ip| ip["tags"] = json!({}))
    });
}

#[test]
fn lifting_the_admin_state_of_a_drained_node_is_caught() {
    let tamper: Tamper = |request| {
        edit_put(request, "loadBalancers", |balancer| {
            for pool in balancer.list_mut("backendAddressPools") {
                let members = pool.list_mut("loadBalancerBackendAddresses").iter_mut();
                members.for_each(|member| member.unset("adminState"));
            }
        })
    };
    let failure = History::from_seed(786).run_tampered(Some(tamper));
    assert_eq!(failure.unwrap_err().check, Check::DrainedGetsNothing);
}
