//! What the real binary logs in shadow mode.

use testkit::prelude::*;

#[tokio::test]
async fn shadow_mode_logs_each_change_once_and_then_a_summary() {
    let world = World::new().await;
    let hosts = world.add(Machines::scale_set("pool", 1)).await;
    let writer = world.start();
    world.expose(Service::new("web")).await;
    world.expect_serving("web", &hosts).await;
    world.expect_programmed("web", "True", "Programmed").await;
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
