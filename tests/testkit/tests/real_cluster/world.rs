//! What other tests rely on in `World`: an empty cluster, real authorisation, and a simulator behind https.

use arm_simulator::certificates::Certificates;
use testkit::prelude::*;

#[tokio::test]
async fn each_world_starts_empty_whatever_the_last_one_left() {
    for _ in 0..3 {
        let world = World::new().await;
        assert!(world.kubernetes.list("/api/v1/nodes").await.is_empty());
        assert_eq!(world.kubernetes.list("/api/v1/services").await.len(), 1);
        world.add(Machines::scale_set("pool", 2)).await;
        world.create_namespace("shop", json!({})).await;
        world.create(Service::new("shop/web")).await;
        world.set_endpoints("shop/web", &["pool000000"]).await;
        world
            .patch_service(
                "shop/web",
                json!({"metadata": {"finalizers": ["example.com/hold"]}}),
            )
            .await;
    }
}

#[tokio::test]
async fn a_service_account_has_only_its_own_rights() {
    let world = World::new().await;
    world
        .kubectl(&["create", "serviceaccount", "nobody"])
        .await
        .success();
    let token = world
        .kubernetes
        .service_account_token("default", "nobody")
        .await;
    let output = world.kubectl(&["--token", &token, "get", "nodes"]).await;
    assert!(
        output
            .stderr
            .contains("system:serviceaccount:default:nobody\" cannot list"),
        "{output:?}"
    );
}

#[tokio::test]
async fn the_simulator_speaks_https_and_can_drop_a_connection() {
    let world = World::new().await;
    let (token, id) = world.azure(|azure| {
        azure.inject(Fault::on(
            "GET",
            "/networkSecurityGroups",
            Effect::ResetBeforeApplying,
        ));
        (
            azure.entra.issue_token(),
            azure.id("networkSecurityGroups/alpha-nsg"),
        )
    });
    let client = Certificates::shared().client().unwrap();
    let get = || {
        client
            .get(format!("{}{id}?api-version=2025-05-01", world.azure_url()))
            .bearer_auth(&token)
            .send()
    };
    assert!(get().await.is_err());
    assert_eq!(
        get().await.unwrap().json::<Value>().await.unwrap()["name"],
        "alpha-nsg"
    );
}
