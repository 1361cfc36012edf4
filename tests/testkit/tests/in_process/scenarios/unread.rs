//! What a restarted controller cannot read, or has no annotation for, is not taken to be absent.

use std::time::Duration;

use testkit::prelude::*;

const NEIGHBOUR: &str = "10.224.9.9";
const FIVE_MINUTES: Duration = Duration::from_secs(300);

/// Restarts the controller while every read of a collection fails.
async fn restart_without(rig: &mut Rig, collection: &str) {
    rig.refuse("GET", collection, 500, "InternalServerError");
    rig.start().await;
}

fn linked() -> Service {
    Service::new("shop")
        .internal()
        .annotate("azure-pls-create", "true")
        .annotate("azure-pls-name", "shop-link")
}

#[tokio::test(start_paused = true)]
async fn a_frontend_keeps_its_rules_while_its_private_endpoints_cannot_be_read() {
    let (mut rig, _) = Rig::started(2).await;
    let address = rig.expose(linked()).await;
    rig.azure(|azure| azure.connect_endpoint("privateLinkServices/shop-link", "consumer"));
    rig.start().await;
    let served =
        rig.invariant(move |cloud| cloud.answering(NEIGHBOUR, &address, "Tcp", 80).len() == 2);
    rig.set_annotation("shop", "azure-pls-create", None);
    rig.set_annotation("shop", "azure-load-balancer-internal", None);
    rig.run_for(FIVE_MINUTES).await;
    served.assert_held();

    restart_without(&mut rig, "/privateLinkServices").await;
    rig.run_for(FIVE_MINUTES).await;
    served.assert_held();
}

#[tokio::test(start_paused = true)]
async fn a_link_in_another_group_goes_with_its_service_after_its_annotation_is_gone() {
    let (mut rig, _) = Rig::started(2).await;
    rig.azure(|azure| azure.add_group("links"));
    rig.expose(linked().annotate("azure-pls-resource-group", "links"))
        .await;
    let link = rig.cloud().id_in("links", "privateLinkServices/shop-link");
    rig.azure(|azure| azure.connect_endpoint(&link, "consumer"));
    rig.start().await;
    rig.set_annotation("shop", "azure-pls-create", None);
    rig.run_for(FIVE_MINUTES).await;
    assert!(rig.cloud().find(&link).is_some(), "it has a connection");

    rig.start().await;
    rig.run_for(FIVE_MINUTES).await;
    rig.begin_deleting("shop");
    assert!(
        rig.within(FIVE_MINUTES, |rig| !rig.has_service("shop"))
            .await
    );
    rig.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn nodes_do_not_change_load_balancers_while_their_scale_set_cannot_be_read() {
    let mut rig = Rig::default();
    rig.add(Machines::scale_set("front", 2));
    // These belong to `second` through its primary set, though its selector does not match them.
    rig.add(Machines::scale_set("back", 2));
    rig.add(Machines::standalone("solo", 1).label("tier", "back"));
    rig.configure(json!({
        "loadBalancerBackendPoolConfigurationType": "nodeIP",
        "multipleStandardLoadBalancerConfigurations": [
            {"name": "alpha", "primaryVMSet": "front"},
            {"name": "second", "primaryVMSet": "back", "nodeSelector": {"matchLabels": {"tier": "back"}}},
        ],
    }));
    rig.start().await;
    for name in ["alpha", "second"] {
        rig.expose(Service::new(name).annotate("azure-load-balancer-configurations", name))
            .await;
    }
    let addresses = ["alpha", "second"].map(|name| rig.address(name));
    let members = move |cloud: &Cloud| addresses.each_ref().map(|address| cloud.serving(address));
    let before = members(&rig.cloud());
    let unmoved = rig.invariant(move |cloud| members(cloud) == before);

    restart_without(&mut rig, "/virtualMachineScaleSets").await;
    rig.run_for(FIVE_MINUTES).await;
    unmoved.assert_held();
}

#[tokio::test(start_paused = true)]
async fn machines_that_are_unread_when_the_last_service_goes_still_leave_a_borrowed_pool() {
    const POOL: &str = "loadBalancers/alpha/backendAddressPools/alpha";
    let mut rig = Rig::default();
    rig.add(LoadBalancer::new("alpha", "alpha"));
    let hosts = rig.add(Machines::scale_set("pool", 2));
    rig.start().await;
    rig.expose(Service::new("web")).await;
    assert_eq!(rig.cloud().members(POOL), hosts);

    restart_without(&mut rig, "/virtualMachineScaleSets").await;
    rig.begin_deleting("web");
    rig.run_for(FIVE_MINUTES).await;
    rig.azure(|azure| azure.clear_faults());
    rig.run_for(FIVE_MINUTES).await;
    rig.settle().await;
    assert!(!rig.has_service("web"));
    assert_eq!(rig.cloud().members(POOL), [""; 0]);
    assert_eq!(rig.cloud().model_pools("pool"), [""; 0]);
}
