//! The manual's commands that pause and resume writes.

use testkit::prelude::*;

const STRANGER: &str = "198.51.100.9";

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
