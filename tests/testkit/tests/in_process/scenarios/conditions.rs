//! The condition `poolkeeper.io/Programmed`.

use std::time::Duration;

use testkit::prelude::*;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

fn restrict(rig: &Rig) {
    rig.set_annotation("web", "azure-allowed-ip-ranges", Some("203.0.113.0/24"));
}

/// Whether the condition is written within the period.
async fn changes_within(rig: &mut Rig, period: Duration) -> bool {
    let before = rig.programmed("web");
    rig.within(period, |rig| rig.programmed("web") != before)
        .await
}

#[tokio::test(start_paused = true)]
async fn it_comes_with_the_address_and_goes_with_the_load_balancer() {
    let (mut rig, _) = Rig::started(2).await;
    rig.submit(Service::new("web"));
    while !rig.has_address("web") {
        assert_eq!(rig.programmed("web"), "");
        rig.run_for(Duration::from_millis(5)).await;
    }
    rig.assert_programmed("web", &["True Programmed", "pool alpha"]);

    // A class changes by way of another type, which clears the address.
    rig.kubernetes(|store| {
        store.edit_service("web", |manifest| {
            manifest["status"]["loadBalancer"] = json!({});
            manifest["spec"]["loadBalancerClass"] = "example.com/other".into();
        })
    });
    rig.settle().await;
    assert_eq!(rig.programmed("web"), "");
    rig.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn an_edit_withdraws_it_at_once_and_a_refusal_shows_its_code() {
    let (mut rig, _) = Rig::started(2).await;
    rig.expose(Service::new("web")).await;
    rig.expose(Service::new("other")).await;
    restrict(&rig);
    rig.run_for(SECOND / 4).await;
    rig.assert_programmed("web", &["False Pending"]);
    rig.settle().await;
    rig.assert_programmed("web", &["True"]);

    let locked = Effect::Refuse(Refusal::new(409, "ScopeLocked", "The scope is locked."));
    rig.azure(|azure| azure.inject(Fault::on("PUT", "/networkSecurityGroups", locked).times(8)));
    rig.set_annotation("web", "azure-allowed-ip-ranges", Some("203.0.113.0/25"));
    rig.run_for(SECOND * 15).await;
    rig.assert_programmed("web", &["False AzureError", "ScopeLocked"]);
    rig.assert_programmed("other", &["True"]);
    assert!(changes_within(&mut rig, MINUTE * 60).await);
    rig.assert_programmed("web", &["True"]);
}

#[tokio::test(start_paused = true)]
async fn an_edit_made_while_no_controller_ran_withdraws_it_too() {
    let (mut rig, _) = Rig::started(2).await;
    rig.expose(Service::new("web")).await;
    rig.stop();
    restrict(&rig);
    rig.start().await;
    rig.run_for(SECOND).await;
    rig.assert_programmed("web", &["False Pending"]);
}

#[tokio::test(start_paused = true)]
async fn it_is_not_true_while_the_security_group_cannot_be_read() {
    let (mut rig, _) = Rig::started(2).await;
    rig.expose(Service::new("web")).await;
    rig.stop();
    restrict(&rig);
    rig.refuse("GET", "/networkSecurityGroups", 403, "AuthorizationFailed");
    rig.start().await;
    rig.run_for(MINUTE).await;
    rig.assert_programmed("web", &["False Blocked", "AuthorizationFailed"]);
}

#[tokio::test(start_paused = true)]
async fn new_nodes_a_restart_and_an_edit_without_effect_leave_it_alone() {
    let (mut rig, _) = Rig::started(2).await;
    let on_nodes = Service::new("web").without_floating_ip();
    rig.expose(on_nodes).await;
    rig.assert_programmed("web", &["True"]);
    for _ in 0..10 {
        rig.scale_out("pool", 1);
        assert!(!changes_within(&mut rig, SECOND * 15).await);
    }
    rig.set_annotation("web", "example.com/team", Some("shop"));
    assert!(!changes_within(&mut rig, MINUTE).await);
    rig.unload_policies();
    rig.start().await;
    assert!(!changes_within(&mut rig, SECOND * 20).await);
    rig.set_policies(Vec::new());
    assert!(!changes_within(&mut rig, MINUTE * 5).await);
}

#[tokio::test(start_paused = true)]
async fn a_local_service_needs_a_member_with_a_ready_endpoint() {
    let (mut rig, hosts) = Rig::started(2).await;
    let outsider = rig.add(Machines::availability_set("control", 1).control_plane());
    rig.expose(Service::new("web").local()).await;
    rig.assert_programmed("web", &["False NoMember", "no node has a ready endpoint"]);
    for (nodes, said) in [(&hosts, "True"), (&outsider, "False NoMember")] {
        rig.kubernetes(|store| store.set_endpoints("web", nodes));
        rig.run_for(SECOND * 10).await;
        rig.assert_programmed("web", &[said]);
    }
}

#[tokio::test(start_paused = true)]
async fn it_names_a_mistake_and_an_empty_pool() {
    let mut rig = Rig::default();
    rig.start().await;
    rig.expose(Service::new("web")).await;
    rig.assert_programmed("web", &["False NoMember", "pool alpha"]);
    rig.annotate("web", "azure-load-balancer-tcp-idle-timeout", Some("30m"))
        .await;
    rig.assert_programmed("web", &["False Invalid", "tcp-idle-timeout"]);
}
