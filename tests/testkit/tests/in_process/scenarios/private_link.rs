//! A private link service follows its annotations, and one that is in use or is someone else's is kept.

use testkit::prelude::*;

const LINK: &str = "privateLinkServices/shop-link";

fn linked(name: &str) -> Service {
    Service::new(name)
        .internal()
        .annotate("azure-pls-create", "true")
        .annotate("azure-pls-name", "shop-link")
}

#[tokio::test(start_paused = true)]
async fn a_link_follows_its_annotations_and_goes_with_its_service() {
    let (mut rig, _) = Rig::started(1).await;
    let service = linked("shop")
        .annotate("azure-pls-ip-configuration-subnet", "spare")
        .annotate("azure-pls-ip-configuration-ip-address-count", "2")
        .annotate("azure-pls-ip-configuration-ip-address", "10.225.0.40")
        .annotate("azure-pls-fqdns", "a.example b.example")
        .annotate("azure-pls-visibility", "*");
    let address = rig.expose(service).await;
    let (cloud, link) = (rig.cloud(), rig.cloud().get(LINK));
    assert!(
        link.list("loadBalancerFrontendIpConfigurations")[0]["id"]
            .is(&cloud.frontend_at(&address).unwrap())
    );
    let names: Vec<_> = link
        .list("ipConfigurations")
        .iter()
        .map(|nat| nat["name"].text())
        .collect();
    assert_eq!(
        names,
        [
            "spare-shop-link-static-10.225.0.40",
            "spare-shop-link-dynamic-0"
        ]
    );
    assert_eq!(link.prop("fqdns"), &json!(["a.example", "b.example"]));
    assert_eq!(link.prop("visibility")["subscriptions"], json!(["*"]));
    assert_eq!(
        link["tags"],
        json!({"k8s-azure-cluster-name": "alpha", "k8s-azure-owner-service": "default/shop"})
    );
    let policies = |subnet| cloud.get(&format!("virtualNetworks/alpha-vnet/subnets/{subnet}"));
    let policies = ["spare", "nodes"].map(|name| {
        policies(name)
            .prop("privateLinkServiceNetworkPolicies")
            .clone()
    });
    assert_eq!(policies, ["Disabled", "Enabled"]);

    rig.annotate("shop", "azure-pls-proxy-protocol", Some("true"))
        .await;
    assert_eq!(rig.cloud().get(LINK).prop("enableProxyProtocol"), true);
    rig.assert_nothing_refused();
    rig.assert_restart_writes_nothing().await;
    rig.azure(|azure| azure.connect_endpoint(LINK, "consumer"));
    rig.delete_service("shop").await;
    rig.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn a_connected_link_outlives_restarts_and_changes_that_would_replace_its_frontend() {
    let (mut rig, _) = Rig::started(1).await;
    let address = rig.expose(linked("shop")).await;
    rig.azure(|azure| azure.connect_endpoint(LINK, "consumer"));
    rig.assert_restart_writes_nothing().await;
    rig.annotate("shop", "azure-load-balancer-ipv4", Some(&address))
        .await;
    rig.patch_service("shop", json!({"spec": {"ports": [{"port": 443}]}}))
        .await;
    assert!(rig.cloud().rule_for(&address, "Tcp", 443).is_some());
    assert_eq!(
        rig.cloud()
            .get(LINK)
            .list("privateEndpointConnections")
            .len(),
        1
    );
    assert!(!rig.take_writes().iter().any(|call| call.method == "DELETE"));
}

#[tokio::test(start_paused = true)]
async fn removing_the_annotation_removes_an_unused_link() {
    let (mut rig, _) = Rig::started(1).await;
    let address = rig.expose(linked("shop")).await;
    rig.annotate("shop", "azure-pls-create", Some("false"))
        .await;
    assert!(rig.cloud().find(LINK).is_none());
    assert_eq!(rig.address("shop"), address);
}

#[tokio::test(start_paused = true)]
async fn a_name_that_is_taken_is_refused() {
    let (mut rig, _) = Rig::started(1).await;
    rig.expose(linked("shop")).await;
    let before = rig.cloud().get(LINK);
    rig.create(linked("rival")).await;
    rig.assert_warned("rival", &["shop-link"]);
    rig.delete_service("rival").await;
    assert_eq!(rig.cloud().get(LINK), before);
}

#[tokio::test(start_paused = true)]
async fn a_link_that_someone_else_made_is_never_changed_or_deleted() {
    let (mut rig, _) = Rig::started(1).await;
    rig.expose(linked("shop")).await;
    rig.azure(|azure| azure.edit(LINK, |link| link["tags"] = json!({})));
    let before = rig.cloud().get(LINK);
    rig.start().await;
    rig.annotate("shop", "azure-pls-fqdns", Some("new.example"))
        .await;
    rig.assert_warned("shop", &["shop-link"]);
    rig.begin_deleting("shop");
    rig.run_for(std::time::Duration::from_secs(300)).await;
    assert_eq!(rig.cloud().get(LINK), before);
}

#[tokio::test(start_paused = true)]
async fn a_subnet_that_a_write_left_failed_is_repaired_even_if_the_service_goes() {
    const SUBNET: &str = "virtualNetworks/alpha-vnet/subnets/nodes";
    let state = |rig: &Rig| rig.cloud().get(SUBNET).prop("provisioningState").clone();
    for is_deleted in [false, true] {
        let (mut rig, _) = Rig::started(1).await;
        let error = Refusal::new(500, "InternalServerError", "An error occurred.");
        let fault = Fault::on("PUT", "/subnets/", Effect::LeaveFailed(error));
        rig.azure(|azure| azure.inject(fault.times(2)));
        rig.submit(linked("shop"));
        let minute = std::time::Duration::from_secs(60);
        assert!(rig.within(minute, |rig| state(rig) == "Failed").await);
        match is_deleted {
            true => rig.delete_service("shop").await,
            false => rig.settle().await,
        }
        assert_eq!(state(&rig), "Succeeded");
        assert_eq!(rig.cloud().find(LINK).is_none(), is_deleted);
    }
}
