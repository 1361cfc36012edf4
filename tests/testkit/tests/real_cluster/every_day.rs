//! A Service's condition, the emergency stop and shadow mode, with the real binary and API server.

use testkit::{prelude::*, real_cluster::condition};

const PROGRAMMED: &str = "poolkeeper.io/Programmed";
const STRANGER: &str = "198.51.100.9";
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
        .kubectl(&["wait", "service/web", &wait])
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

#[tokio::test]
async fn the_commands_of_the_manual_pause_and_resume() {
    let world = World::new().await;
    world.add(Machines::scale_set("pool", 1)).await;
    world.start();
    world.expose(Service::new("web")).await;
    let found = world.expect_programmed("web", "True", "Programmed").await;
    assert!(found["observedGeneration"].is_null());
    let run = async |command: &str| {
        assert!(include_str!("../../../../docs/operations.md").contains(command));
        let arguments: Vec<&str> = command.split(' ').skip(1).collect();
        world.kubectl(&arguments).await.success();
    };

    run("kubectl -n kube-system create service clusterip poolkeeper-pause --clusterip=None").await;
    world.expect_programmed("web", "True", "Paused").await;
    world.forget_calls();
    world
        .annotate("web", "azure-allowed-ip-ranges", Some("203.0.113.0/24"))
        .await;
    world.expect_programmed("web", "False", "Paused").await;
    world.expect_restart_writes_nothing().await;
    world.expect_access("web", 80, &[STRANGER], &[]).await;
    run("kubectl -n kube-system delete service poolkeeper-pause").await;
    world.expect_access("web", 80, &[], &[STRANGER]).await;

    run("kubectl annotate service web poolkeeper.io/paused=true").await;
    world.expect_programmed("web", "Unknown", "Paused").await;
    run("kubectl annotate service web poolkeeper.io/paused-").await;
    world.expect_programmed("web", "True", "Programmed").await;
}

#[tokio::test]
async fn shadow_mode_logs_each_change_once_and_then_a_summary() {
    let world = World::new().await;
    let hosts = world.add(Machines::scale_set("pool", 1)).await;
    let writer = world.start();
    world.expose(Service::new("web")).await;
    world.expect_serving("web", &hosts).await;
    world.quiet().await;
    writer.kill();
    let spare = world.add(Machines::standalone("spare", 1)).await.remove(0);
    world
        .annotate("web", "azure-load-balancer-tcp-idle-timeout", Some("30"))
        .await;
    world.forget_calls();

    let shadow = world.start_with(Launch::default().flag("--shadow"));
    world.expect_log(&shadow, "shadow summary").await;
    let log = shadow.log();
    for subject in ["service default/web".into(), format!("node {spare}")] {
        let change = format!("{subject}: would change");
        assert_eq!(log.matches(&change).count(), 1, "{log}");
    }
    assert!(log.contains("differences now: 2 azure"), "{log}");
    world.assert_no_writes();
}
