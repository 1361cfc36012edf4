//! One Service from creation to deletion, with the real binary and API server.

use testkit::prelude::*;

const OFFICE: &str = "203.0.113.9";
const STRANGER: &str = "198.51.100.9";

#[tokio::test]
async fn a_service_is_created_changed_and_removed_without_a_trace() {
    let world = World::new().await;
    world
        .add(Machines::availability_set("control", 1).control_plane())
        .await;
    let mut hosts = world.add(Machines::standalone("solo", 1)).await;
    hosts.extend(world.add(Machines::scale_set("web", 2)).await);
    world.start();

    let address = world.expose(Service::new("web")).await;
    world.expect_serving("web", &hosts).await;
    world
        .expect_access("web", 80, &[OFFICE, STRANGER], &[])
        .await;
    world.expect_event("web", "EnsuredLoadBalancer").await;
    let finalizers = world.service("web").await["metadata"]["finalizers"].take();
    assert_eq!(
        finalizers,
        json!(["service.kubernetes.io/load-balancer-cleanup"])
    );

    let ports =
        json!([{"name": "https", "port": 443}, {"name": "dns", "port": 53, "protocol": "UDP"}]);
    world
        .patch_service(
            "web",
            json!({"spec": {"ports": ports, "loadBalancerSourceRanges": ["203.0.113.0/24"]}}),
        )
        .await;
    world
        .expect_access("web", 443, &[OFFICE], &[STRANGER])
        .await;
    world.expect_access("web", 80, &[], &[OFFICE]).await;
    let is_open = async || world.cloud().reaches(OFFICE, &address, "Udp", 53);
    world.until("the UDP port is open", is_open).await;

    hosts.extend(world.scale_out("web", 1).await);
    world
        .label_node(
            &hosts.remove(0),
            "node.kubernetes.io/exclude-from-external-load-balancers",
            Some(""),
        )
        .await;
    world.expect_serving("web", &hosts).await;
    world.expect_restart_writes_nothing().await;
    assert_eq!(world.address("web").await, address);

    world
        .annotate("web", "azure-load-balancer-internal", Some("true"))
        .await;
    world
        .until("the address is private", async || {
            world.address("web").await.starts_with("10.224.")
        })
        .await;
    world.expect_serving("web", &hosts).await;
    world
        .until("the public address is gone", async || {
            world.cloud().names(Kind::PublicIp).is_empty()
        })
        .await;

    world
        .patch_service(
            "web",
            json!({"spec": {"type": "ClusterIP", "loadBalancerSourceRanges": null}}),
        )
        .await;
    world.expect_nothing_left().await;
    world
        .until("the finalizer is gone", async || {
            world.service("web").await["metadata"]["finalizers"].is_null()
        })
        .await;

    world
        .patch_service("web", json!({"spec": {"type": "LoadBalancer"}}))
        .await;
    world.expect_serving("web", &hosts).await;
    world.delete_service("web").await;
    world.expect_nothing_left().await;
    world.assert_nothing_refused();
}
