//! Pool membership gives and takes a node's way to the internet.

use arm_simulator::json::merge;

use testkit::prelude::*;

/// How many of three nodes serve a public Service after the first is cordoned. `subnet` patches the properties of their
/// subnet.
async fn serving_after_a_drain(subnet: Value) -> (Rig, usize) {
    let mut rig = Rig::default();
    let hosts = rig.add(Machines::scale_set("pool", 3));
    rig.azure(|azure| {
        let path = azure.site.subnet_path();
        azure.edit(&path, |found| merge(&mut found["properties"], &subnet));
    });
    rig.set_policies(vec![built_in_policy("drain", Value::Null)]);
    rig.start().await;
    rig.expose(Service::new("web")).await;
    rig.patch_node(&hosts[0], json!({"spec": {"unschedulable": true}}));
    rig.settle().await;
    let serving = rig.serving("web").len();
    (rig, serving)
}

#[tokio::test(start_paused = true)]
async fn a_drained_node_stays_only_if_the_rules_snat_is_all_that_it_has() {
    assert_eq!(serving_after_a_drain(json!({})).await.1, 2);
    let gateway = json!({"defaultOutboundAccess": false, "natGateway": {"id": "/natGateways/out"}});
    assert_eq!(serving_after_a_drain(gateway).await.1, 2);
    let (rig, serving) = serving_after_a_drain(json!({"defaultOutboundAccess": false})).await;
    assert_eq!(serving, 3);
    rig.assert_warned("web", &["way to the internet", "admin-state"]);
}

#[tokio::test(start_paused = true)]
async fn nodes_are_told_before_an_internal_service_ends_their_default_outbound_access() {
    for has_public_service in [false, true] {
        let (mut rig, _) = Rig::started(2).await;
        if has_public_service {
            rig.expose(Service::new("shop")).await;
        }
        rig.expose(Service::new("ledger").internal()).await;
        let is_told = rig.kubernetes(|store| {
            store
                .events
                .iter()
                .any(|event| event.message.contains("NAT gateway"))
        });
        assert_eq!(is_told, !has_public_service);
    }
}
