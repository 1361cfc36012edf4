//! Leader election between real processes, and losing touch with the API server.

use nix::sys::signal::Signal;
use testkit::prelude::*;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

use crate::support::electing;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const UPSTREAM_LEASE: &str = "cloud-controller-manager";

async fn holder(world: &World, lease: &str) -> String {
    world
        .kubernetes
        .find(&format!("{LEASES}/{lease}"))
        .await
        .unwrap_or_default()["spec"]["holderIdentity"]
        .text()
        .into()
}

#[tokio::test]
async fn nothing_is_written_while_upstream_holds_the_lease_and_a_stopped_leader_hands_it_on() {
    let world = World::new().await;
    world.add(Machines::scale_set("pool", 1)).await;
    let held = json!({"holderIdentity": "upstream_1", "leaseDurationSeconds": 3600});
    world
        .kubernetes
        .create(
            LEASES,
            &json!({"metadata": {"name": UPSTREAM_LEASE}, "spec": held}),
        )
        .await;
    world.create(Service::new("first")).await;
    // No standby could wait out this Lease, so the handover must come from its release.
    let launch = electing()
        .flag("--leader-elect-lease-duration=1h")
        .flag("--leader-elect-renew-deadline=1m");
    let leader = world.start_with(launch.clone());
    world.expect_log(&leader, "standing by").await;
    world.quiet().await;
    world.assert_no_writes();
    assert!(world.service("first").await["metadata"]["finalizers"].is_null());

    world
        .kubernetes
        .patch(
            &format!("{LEASES}/{UPSTREAM_LEASE}"),
            &json!({"spec": {"holderIdentity": ""}}),
        )
        .await;
    world.address("first").await;
    world
        .expect_log(&world.start_with(launch), "standing by")
        .await;
    assert!(leader.terminate().await.success());
    world.expose(Service::new("second")).await;
}

#[tokio::test]
async fn a_leader_that_stalls_is_replaced_and_writes_nothing_when_it_wakes() {
    let world = World::new().await;
    world.add(Machines::scale_set("pool", 1)).await;
    let stalled = world.start_with(
        electing()
            .flag("--leader-elect-lease-duration=6s")
            .flag("--leader-elect-renew-deadline=5s"),
    );
    world.expose(Service::new("first")).await;
    world.quiet().await;
    let first_holder = holder(&world, UPSTREAM_LEASE).await;
    stalled.signal(Signal::SIGSTOP);
    let successor = world.start_with(electing());
    world
        .until("the Lease passes on", async || {
            holder(&world, UPSTREAM_LEASE).await != first_holder
        })
        .await;
    world.expose(Service::new("second")).await;
    world
        .expect_programmed("second", "True", "Programmed")
        .await;
    world.quiet().await;

    successor.kill();
    world.create(Service::new("third")).await;
    world.forget_calls();
    stalled.signal(Signal::SIGCONT);
    assert_eq!(stalled.exit().await.code(), Some(1));
    assert!(stalled.log().contains("lost the Lease"));
    world.assert_no_writes();
    assert!(world.service("third").await["metadata"]["finalizers"].is_null());
}

#[tokio::test]
async fn a_controller_for_one_class_leaves_upstreams_lease_alone() {
    let world = World::new().await;
    world
        .also_allow("coordination.k8s.io", "leases", &["get", "update"])
        .await;
    world.start_with(electing().flag("--load-balancer-class=trial"));
    world
        .until("it takes its own Lease", async || {
            !holder(&world, "poolkeeper-trial").await.is_empty()
        })
        .await;
    assert_eq!(holder(&world, UPSTREAM_LEASE).await, "");
}

/// Passes connections on to the API server while the switch is on. Returns its URL.
async fn relay(world: &World, mut switch: watch::Receiver<bool>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let target = world
        .kubernetes
        .url()
        .trim_start_matches("https://")
        .to_owned();
    tokio::spawn(async move {
        let mut links = JoinSet::new();
        loop {
            tokio::select! {
                Ok(()) = switch.changed() => links.abort_all(),
                Ok((mut near, _)) = listener.accept() => if *switch.borrow() {
                    let target = target.clone();
                    links.spawn(async move { copy_bidirectional(&mut near, &mut TcpStream::connect(target).await?).await });
                },
            }
        }
    });
    url
}

#[tokio::test]
async fn changes_that_a_restarted_api_server_cannot_replay_are_found_by_listing() {
    let world = World::new().await;
    let hosts = world.add(Machines::scale_set("pool", 3)).await;
    world.configure(json!({"loadBalancerBackendPoolConfigurationType": "nodeIP"}));
    let (switch, connected) = watch::channel(true);
    let master = format!("--master={}", relay(&world, connected).await);
    let controller = world.start_with(
        Launch::default()
            .flag(master)
            .env("RUST_LOG", "poolkeeper=debug"),
    );
    let address = world.expose(Service::new("kept")).await;
    world.expose(Service::new("deleted")).await;
    world.expect_serving("kept", &hosts).await;
    world.expect_programmed("kept", "True", "Programmed").await;
    world
        .expect_programmed("deleted", "True", "Programmed")
        .await;
    world.quiet().await;

    switch.send_replace(false);
    world.expect_log(&controller, "cannot watch nodes").await;
    world.forget_calls();
    world.delete_node(&hosts[2]).await;
    world.begin_deleting("deleted").await;
    world.create(Service::new("added")).await;
    world.stop_api_server();
    world.start_api_server().await;
    world.assert_no_writes();

    switch.send_replace(true);
    world.expect_serving("added", &hosts[..2]).await;
    world
        .until("the deleted Service goes", async || {
            world.find_service("deleted").await.is_none()
        })
        .await;
    assert_eq!(world.address("kept").await, address);
    world
        .expect_log(&controller, "the watch of nodes expired")
        .await;
}
