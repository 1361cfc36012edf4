//! Changing a pool's type, and the pools of Local Services under several load balancers.

use std::time::Duration;

use testkit::prelude::*;

const POOL: &str = "loadBalancers/alpha/backendAddressPools/alpha";

async fn serving_on(pool_type: &str) -> (Rig, Vec<String>) {
    let mut rig = Rig::default();
    let hosts = [
        Machines::availability_set("db", 1),
        Machines::flexible("flex", 1),
        Machines::scale_set("web", 2),
    ];
    let hosts = hosts.map(|machines| rig.add(machines)).concat();
    rig.configure(json!({"loadBalancerBackendPoolConfigurationType": pool_type}));
    rig.start().await;
    rig.expose(Service::new("web")).await;
    (rig, hosts)
}

async fn switch_to(rig: &mut Rig, pool_type: &str) {
    let address = rig.address("web");
    rig.configure(json!({"loadBalancerBackendPoolConfigurationType": pool_type}));
    rig.start().await;
    rig.settle().await;
    assert_eq!(rig.address("web"), address);
    rig.assert_nothing_refused();
    rig.assert_restart_writes_nothing().await;
}

#[tokio::test(start_paused = true)]
async fn members_move_from_nics_to_addresses() {
    let (mut rig, hosts) = serving_on("nodeIPConfiguration").await;
    switch_to(&mut rig, "nodeIP").await;
    let cloud = rig.cloud();
    assert_eq!(
        (cloud.ip_members(POOL), cloud.nic_members(POOL)),
        (hosts, vec![])
    );
    assert!(cloud.model_pools("web").is_empty() && cloud.model_pools("flex").is_empty());
}

#[tokio::test(start_paused = true)]
async fn members_move_from_addresses_to_nics() {
    let (mut rig, hosts) = serving_on("nodeIP").await;
    switch_to(&mut rig, "nodeIPConfiguration").await;
    let cloud = rig.cloud();
    assert_eq!(
        (cloud.nic_members(POOL), cloud.ip_members(POOL)),
        (hosts, vec![])
    );
    assert_eq!(cloud.model_pools("web"), ["alpha/alpha"]);
}

#[tokio::test(start_paused = true)]
async fn with_the_migration_call_no_member_is_ever_missing() {
    let (mut rig, hosts) = serving_on("nodeIPConfiguration").await;
    rig.configure(json!({"enableMigrateToIPBasedBackendPoolAPI": true}));
    let all = hosts.clone();
    rig.azure(|azure| {
        azure.after_write(move |cloud, call| assert_eq!(cloud.members(POOL), all, "after {call}"))
    });
    switch_to(&mut rig, "nodeIP").await;
    assert_eq!(rig.cloud().ip_members(POOL), hosts);
    assert!(rig.cloud().model_pools("web").is_empty());
}

fn two_load_balancers() -> Rig {
    let mut rig = Rig::default();
    rig.add(Machines::scale_set("front", 3));
    rig.add(Machines::scale_set("back", 2));
    rig.configure(json!({
        "loadBalancerBackendPoolConfigurationType": "nodeIP",
        "multipleStandardLoadBalancerConfigurations":
            [{"name": "alpha", "primaryVMSet": "front"}, {"name": "second", "primaryVMSet": "back"}],
    }));
    rig
}

#[tokio::test(start_paused = true)]
async fn a_local_service_has_its_own_pool_of_the_nodes_of_its_endpoints() {
    let (mut rig, own) = (
        two_load_balancers(),
        "loadBalancers/alpha/backendAddressPools/default-web",
    );
    rig.start().await;
    rig.expose(Service::new("other").annotate("azure-load-balancer-configurations", "second"))
        .await;
    rig.kubernetes(|store| store.set_endpoints("web", &["front000000", "front000001"]));
    rig.expose(
        Service::new("web")
            .local()
            .annotate("azure-load-balancer-configurations", "alpha"),
    )
    .await;
    assert_eq!(rig.cloud().ip_members(own), ["front000000", "front000001"]);

    rig.kubernetes(|store| store.set_endpoints("web", &["front000002"]));
    rig.run_for(Duration::from_secs(5)).await;
    assert_eq!(rig.serving("web"), ["front000002"]);
    rig.settle().await;
    rig.assert_restart_writes_nothing().await;

    rig.patch_service("web", json!({"spec": {"externalTrafficPolicy": "Cluster"}}))
        .await;
    assert_eq!(
        rig.serving("web"),
        ["front000000", "front000001", "front000002"]
    );
    assert!(rig.cloud().find(own).is_none());
    rig.patch_service("web", json!({"spec": {"externalTrafficPolicy": "Local"}}))
        .await;
    assert_eq!(rig.serving("web"), ["front000002"]);
    rig.delete_service("web").await;
    rig.delete_service("other").await;
    rig.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn placement_survives_a_restart_although_it_is_no_longer_even() {
    let mut rig = two_load_balancers();
    rig.start().await;
    for name in ["a", "b", "c", "d"] {
        rig.expose(Service::new(name)).await;
    }
    assert_ne!(rig.serving("a"), rig.serving("b"));
    assert_eq!(rig.serving("a"), rig.serving("c"));
    rig.delete_service("b").await;
    rig.delete_service("d").await;
    rig.assert_restart_writes_nothing().await;
}

#[tokio::test(start_paused = true)]
async fn services_whose_names_would_give_one_pool_name_get_a_pool_each() {
    let mut rig = two_load_balancers();
    rig.start().await;
    for (service, node) in [("a-b/c", "front000000"), ("a/b-c", "front000001")] {
        rig.kubernetes(|store| store.set_endpoints(service, &[node]));
        rig.expose(
            Service::new(service)
                .local()
                .annotate("azure-load-balancer-configurations", "alpha"),
        )
        .await;
    }
    assert_eq!(
        [rig.serving("a-b/c"), rig.serving("a/b-c")],
        [["front000000"], ["front000001"]]
    );
    rig.assert_restart_writes_nothing().await;
}

#[tokio::test(start_paused = true)]
async fn a_service_that_shares_its_address_can_turn_internal_on_another_load_balancer() {
    let mut rig = two_load_balancers();
    rig.start().await;
    let shared = rig
        .expose(Service::new("web").annotate("azure-load-balancer-configurations", "alpha"))
        .await;
    rig.expose(
        Service::new("mail")
            .ports(&[25])
            .annotate("azure-load-balancer-ipv4", &shared),
    )
    .await;
    rig.set_annotation("mail", "azure-load-balancer-ipv4", None);
    rig.set_annotation("mail", "azure-load-balancer-configurations", Some("second"));
    rig.annotate("mail", "azure-load-balancer-internal", Some("true"))
        .await;
    assert!(rig.address("mail").starts_with("10."));
    assert_eq!(rig.address("web"), shared);
}
