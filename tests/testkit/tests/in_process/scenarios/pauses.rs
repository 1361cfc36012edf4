//! The emergency stop, for all writes and for one Service.

use std::time::Duration;

use poolkeeper::model::PAUSE_SERVICE;
use testkit::prelude::*;

const PAUSED: &str = "poolkeeper.io/paused";
const STRANGER: &str = "198.51.100.9";
const OFFICE: &str = "203.0.113.9";
const NOBODY: [&str; 0] = [];
const MINUTE: Duration = Duration::from_secs(60);

async fn serving(service: Service) -> (Rig, Vec<String>) {
    let (mut rig, hosts) = Rig::started(2).await;
    rig.expose(service).await;
    rig.take_writes();
    (rig, hosts)
}

fn pause_all(rig: &Rig) {
    rig.submit(Service::new(PAUSE_SERVICE).spec(json!({"type": "ClusterIP"})));
}

#[tokio::test(start_paused = true)]
async fn the_stop_for_all_outlasts_a_restart_and_then_everything_catches_up() {
    let (mut rig, mut hosts) = serving(Service::new("web")).await;
    rig.expose(Service::new("old")).await;
    rig.expose(Service::new("steady")).await;
    rig.take_writes();
    pause_all(&rig);
    rig.set_annotation("web", "azure-allowed-ip-ranges", Some("203.0.113.0/24"));
    rig.begin_deleting("old");
    rig.submit(Service::new("new"));
    hosts.extend(rig.add(Machines::scale_set("spare", 1)));
    rig.run_for(MINUTE).await;
    rig.start().await;
    rig.run_for(MINUTE * 10).await;

    assert!(rig.take_writes().is_empty());
    assert!(rig.has_service("old"));
    assert!(rig.kubernetes(|store| store.service("new").unwrap().metadata.finalizers.is_empty()));
    rig.assert_programmed("web", &["False Paused", PAUSE_SERVICE]);
    rig.assert_programmed("new", &["False Paused"]);
    rig.assert_programmed("steady", &["True Paused"]);
    rig.assert_warned(PAUSE_SERVICE, &["WritesPaused"]);

    rig.delete_service(PAUSE_SERVICE).await;
    assert!(!rig.has_service("old"));
    assert_eq!(rig.answering(STRANGER, "web", 80), NOBODY);
    assert_eq!(rig.answering(STRANGER, "new", 80), hosts);
    rig.assert_programmed("steady", &["True Programmed"]);
}

#[tokio::test(start_paused = true)]
async fn the_stop_for_all_catches_writes_that_wait_for_quota() {
    let (mut rig, _) = serving(Service::new("web")).await;
    let throttled = Effect::Refuse(Refusal::new(429, "TooManyRequests", "Slow down."));
    rig.azure(|azure| azure.inject(Fault::on("PUT", "/publicIPAddresses", throttled)));
    rig.submit(Service::new("new"));
    rig.run_for(Duration::from_millis(500)).await;
    assert_eq!(rig.take_writes().len(), 1);
    pause_all(&rig);
    rig.run_for(MINUTE * 5).await;
    assert!(rig.take_writes().is_empty());
    rig.assert_programmed("new", &["False Paused"]);
    rig.delete_service(PAUSE_SERVICE).await;
    rig.assert_programmed("new", &["True"]);
}

#[tokio::test(start_paused = true)]
async fn a_paused_service_keeps_what_it_has_and_blocks_nobody() {
    let on_nodes = Service::new("web").without_floating_ip();
    let (mut rig, mut hosts) = serving(on_nodes).await;
    rig.annotate("web", PAUSED, Some("true")).await;
    rig.annotate("web", "azure-load-balancer-tcp-idle-timeout", Some("30"))
        .await;
    rig.annotate("web", "azure-pip-name", Some("another")).await;
    rig.assert_programmed("web", &["Unknown Paused"]);
    assert!(rig.take_writes().is_empty());
    rig.assert_restart_writes_nothing().await;

    rig.expose(Service::new("other")).await;
    hosts.extend(rig.add(Machines::scale_set("spare", 1)));
    let excluded = json!({"node.kubernetes.io/exclude-from-external-load-balancers": ""});
    let leaver = hosts.remove(0);
    rig.patch_node(&leaver, json!({"metadata": {"labels": excluded}}));
    rig.settle().await;
    assert_eq!(rig.answering(STRANGER, "web", 80), hosts);
    assert_eq!(rig.answering(STRANGER, "other", 80), hosts);

    rig.set_annotation("web", "azure-pip-name", None);
    rig.take_writes();
    rig.annotate("web", PAUSED, None).await;
    assert_eq!(rig.take_writes().len(), 1);
    rig.assert_programmed("web", &["True"]);
}

#[tokio::test(start_paused = true)]
async fn a_paused_service_cannot_stay_more_open_than_policies_see() {
    let (mut rig, hosts) = serving(Service::new("web").ports(&[22, 80])).await;
    rig.annotate("web", PAUSED, Some("true")).await;
    rig.kubernetes(|store| {
        store.edit_service("web", |manifest| {
            manifest["spec"]["ports"].items_mut()[0]["port"] = 23.into();
            manifest["spec"]["loadBalancerSourceRanges"] = json!(["203.0.113.0/24"]);
        })
    });
    rig.settle().await;
    assert_eq!(rig.answering(STRANGER, "web", 80), NOBODY);
    assert_eq!(rig.answering(OFFICE, "web", 22), NOBODY);
    assert_eq!(rig.answering(OFFICE, "web", 23), NOBODY);
    assert_eq!(rig.answering(OFFICE, "web", 80), hosts);

    let rules = json!({"services": [{"when": "true", "then": "close", "because": "house rule"}]});
    rig.set_policies(vec![built_in_policy("rules", rules)]);
    rig.settle().await;
    assert_eq!(rig.answering(OFFICE, "web", 80), NOBODY);
    rig.assert_programmed("web", &["False Blocked", "house rule"]);
    rig.delete_service("web").await;
    rig.assert_nothing_left();
}
