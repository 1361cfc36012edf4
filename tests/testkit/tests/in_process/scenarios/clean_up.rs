//! Deletion needs no valid manifest and no intact Azure, and leaves nothing.

use testkit::prelude::*;

async fn serving_web() -> Rig {
    let (mut rig, _) = Rig::started(2).await;
    rig.expose(Service::new("web")).await;
    rig
}

#[tokio::test(start_paused = true)]
async fn instances_and_models_without_a_node_leave_the_pool_too() {
    let mut rig = serving_web().await;
    rig.add(
        Machines::scale_set("joining", 2)
            .in_pool("alpha/alpha")
            .unregistered(),
    );
    rig.add(Machines::scale_set("empty", 0).in_pool("alpha/alpha"));
    rig.delete_service("web").await;
    rig.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn what_a_service_without_its_finalizer_left_behind_is_removed() {
    let mut rig = serving_web().await;
    rig.expose(Service::new("api").internal()).await;
    rig.stop();
    for service in ["web", "api"] {
        rig.kubernetes(|store| {
            store.edit_service(service, |found| found["metadata"]["finalizers"] = json!([]));
            store.delete_service(service);
        });
    }
    rig.start().await;
    rig.settle().await;
    rig.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn what_was_deleted_by_hand_counts_as_cleaned() {
    let mut rig = Rig::default();
    rig.add(Machines::standalone("solo", 1));
    rig.start().await;
    let address = rig.expose(Service::new("web")).await;
    let id = rig.cloud().public_ip_at(&address).unwrap()["id"]
        .text()
        .to_string();
    rig.azure(|azure| {
        azure
            .delete("loadBalancers/alpha")
            .and_then(|()| azure.delete(&id))
    })
    .unwrap();
    rig.delete_service("web").await;
    rig.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn a_service_that_cannot_be_served_holds_up_no_deletion() {
    let mut rig = serving_web().await;
    rig.create(
        Service::new("typo").annotate("azure-load-balancer-resource-group", "no-such-group"),
    )
    .await;
    rig.assert_warned("typo", &["no-such-group"]);
    rig.delete_service("web").await;
    rig.assert_nothing_left();
    rig.delete_service("typo").await;
}

#[tokio::test(start_paused = true)]
async fn an_address_in_a_former_resource_group_is_deleted() {
    let mut rig = serving_web().await;
    rig.azure(|azure| azure.add_group("net-rg"));
    for group in [Some("net-rg"), None] {
        let before = rig.address("web");
        rig.annotate("web", "azure-load-balancer-resource-group", group)
            .await;
        assert_eq!(rig.cloud().public_ip_at(&before), None);
        assert!(
            rig.cloud()
                .reaches("203.0.113.9", &rig.address("web"), "Tcp", 80)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn resources_in_failed_state_are_repaired() {
    let mut rig = serving_web().await;
    let address = rig.cloud().public_ip_at(&rig.address("web")).unwrap()["id"]
        .text()
        .to_string();
    let paths = [
        &address,
        "loadBalancers/alpha",
        "networkSecurityGroups/alpha-nsg",
    ];
    rig.azure(|azure| {
        paths
            .iter()
            .for_each(|path| azure.set_state(path, "Failed"))
    });
    rig.run_for(std::time::Duration::from_secs(60)).await;
    rig.settle().await;
    assert_eq!(
        paths.map(|path| rig.cloud().get(path).prop("provisioningState").clone()),
        ["Succeeded"; 3]
    );
}

#[tokio::test(start_paused = true)]
async fn a_failed_member_nic_is_repaired_so_that_the_load_balancer_can_be_written() {
    let mut rig = serving_web().await;
    rig.add(
        Machines::standalone("stray", 1)
            .in_pool("alpha/alpha")
            .unregistered(),
    );
    let nic = format!("networkInterfaces/{}", rig.cloud().names(Kind::Nic)[0]);
    rig.azure(|azure| azure.set_state(&nic, "Failed"));
    rig.expose(Service::new("shop")).await;
    assert_eq!(rig.cloud().get(&nic).prop("provisioningState"), "Succeeded");
}
