//! Draining a node, and waiting for it.

use testkit::prelude::*;

const WAIT: [&str; 3] = [
    "wait",
    "--for=condition=poolkeeper.io/LoadBalancerDrained",
    "--timeout=120s",
];
const RECORD: &str = "poolkeeper.io/admin-state-down";

#[tokio::test]
async fn cordon_and_wait_are_the_whole_procedure() {
    let world = World::new().await;
    let hosts = world.add(Machines::scale_set("pool", 3)).await;
    let settings = r#"--policy-settings=drain={"method":"admin-state","waitForConnections":"1s"}"#;
    world.start_with(Launch::default().flag("--policy=drain").flag(settings));
    let address = world.expose(Service::new("web")).await;
    world.expect_serving("web", &hosts).await;
    let answering = |cloud: &Cloud| cloud.answering("203.0.113.7", &address, "Tcp", 80);
    let untouched = world.node(&hosts[1]).await;

    let node = format!("node/{}", hosts[0]);
    world.kubectl(&["cordon", &node]).await.success();
    world
        .kubectl(&[&WAIT[..], &[&node]].concat())
        .await
        .success();
    assert_eq!(answering(&world.cloud()), hosts[1..]);
    assert_eq!(world.cloud().serving(&address), hosts);
    let drained = world.node(&hosts[0]).await.unwrap();
    assert_eq!(drained["metadata"]["annotations"][RECORD], "alpha/alpha");
    world.expect_event(&hosts[0], "LoadBalancerDrained").await;
    world.expect_restart_writes_nothing().await;
    assert_eq!(world.node(&hosts[0]).await.unwrap(), drained);

    world.kubectl(&["uncordon", &node]).await.success();
    let has_ended = async || {
        let node = world.node(&hosts[0]).await.unwrap();
        let mut conditions = node["status"]["conditions"].items().iter();
        conditions.any(|condition| condition["reason"] == "NotDraining")
            && node["metadata"]["annotations"][RECORD].is_null()
    };
    world.until("the drain has ended", has_ended).await;
    assert_eq!(answering(&world.cloud()), hosts);
    assert_eq!(world.node(&hosts[1]).await, untouched);
}
