//! A Service's condition `poolkeeper.io/Programmed`, on a real API server.

use testkit::{prelude::*, real_cluster::condition};

const PROGRAMMED: &str = "poolkeeper.io/Programmed";
const STATUS: &str = "/api/v1/namespaces/default/services/web/status";

#[tokio::test]
async fn the_condition_can_be_waited_for_and_leaves_other_conditions_alone() {
    let world = World::new().await;
    let hosts = world.add(Machines::scale_set("pool", 1)).await;
    let mut service = Service::new("web").local();
    service.0["metadata"]["generation"] = 7.into();
    world.create(service).await;
    let other = json!({"type": "example.com/Other", "status": "True", "reason": "Other", "message": "",
        "lastTransitionTime": "2030-01-01T00:00:00Z"});
    let patch = json!({"status": {"conditions": [other]}});
    world.kubernetes.patch(STATUS, &patch).await;
    world.start();
    world.expect_programmed("web", "False", "NoMember").await;

    world.set_endpoints("web", &hosts).await;
    let wait = format!("--for=condition={PROGRAMMED}");
    world
        .kubectl(&["wait", "service/web", &wait, "--timeout=120s"])
        .await
        .success();
    let found = world.expect_programmed("web", "True", "Programmed").await;
    assert_eq!(found["observedGeneration"], 7);

    world.quiet().await;
    let settled = world.service("web").await;
    assert_eq!(condition(&settled["status"], "example.com/Other"), &other);
    world.expect_restart_writes_nothing().await;
    assert_eq!(world.service("web").await, settled);

    // This is why an edit must withdraw the condition: nothing else shows that it is out of date.
    let edit = json!({"spec": {"type": "ClusterIP", "externalTrafficPolicy": null}});
    assert_eq!(
        world.patch_service("web", edit).await["metadata"]["generation"],
        7
    );
    let has_only_the_other =
        async || world.service("web").await["status"]["conditions"] == json!([other]);
    world
        .until("the condition is gone", has_only_the_other)
        .await;
}
