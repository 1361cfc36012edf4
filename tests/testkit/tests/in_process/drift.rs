//! Changes that others make in Azure are repaired, and an incomplete or failed read removes nothing.

use std::time::Duration;

use testkit::prelude::*;

const MINUTE: Duration = Duration::from_secs(60);
const SECURITY_GROUP: &str = "networkSecurityGroups/alpha-nsg";

async fn serving() -> (Rig, Vec<String>) {
    let (mut rig, hosts) = Rig::started(3).await;
    rig.create(Service::new("web")).await;
    rig.take_writes();
    (rig, hosts)
}

fn wipe_rules(rig: &Rig) {
    rig.azure(|azure| {
        azure.edit(SECURITY_GROUP, |group| {
            group["properties"]["securityRules"] = json!([])
        })
    });
}

fn is_open(rig: &Rig) -> bool {
    rig.cloud()
        .reaches("192.0.2.9", &rig.address("web"), "Tcp", 80)
}

#[tokio::test(start_paused = true)]
async fn an_outside_change_is_repaired_within_a_minute_whenever_it_is_made() {
    for delay in [0, 13, 26, 39] {
        let (mut rig, hosts) = serving().await;
        rig.run_for(Duration::from_secs(delay)).await;
        wipe_rules(&rig);
        rig.azure(|azure| azure.clear_instance_pools(&hosts[1]));
        assert!(!is_open(&rig) && rig.serving("web") != hosts);
        rig.run_for(MINUTE).await;
        assert!(is_open(&rig) && rig.serving("web") == hosts);
        assert_eq!(rig.warnings(), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn repeated_outside_changes_are_reported_and_backed_off_and_repaired_once_they_stop() {
    let (mut rig, _) = serving().await;
    for _ in 0..120 {
        if is_open(&rig) {
            wipe_rules(&rig);
        }
        rig.run_for(Duration::from_secs(15)).await;
    }
    rig.assert_warned("web", &["ResourceContested", "security group alpha-nsg"]);
    let repairs = rig.take_writes().len();
    assert!(
        (4..=9).contains(&repairs),
        "{repairs} repairs in half an hour"
    );
    rig.run_for(11 * MINUTE).await;
    assert!(is_open(&rig));
}

#[tokio::test(start_paused = true)]
async fn repeated_changes_to_a_service_are_not_taken_for_another_writer() {
    let (mut rig, _) = serving().await;
    rig.add(Machines::standalone("solo", 1));
    for _ in 0..4 {
        for port in [81, 80] {
            rig.patch_service(
                "web",
                json!({"spec": {"ports": [{"port": port, "protocol": "TCP"}]}}),
            )
            .await;
        }
        rig.delete_service("web").await;
        rig.create(Service::new("web")).await;
    }
    assert_eq!(rig.warnings(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_list_that_leaves_out_a_known_resource_removes_nothing() {
    let (mut rig, _) = serving().await;
    rig.azure(|azure| azure.add_group("empty"));
    rig.tamper(Some(|request| {
        if ["/loadBalancers", "/publicIPAddresses"]
            .iter()
            .any(|list| request.uri().path().ends_with(list))
        {
            *request.uri_mut() = request
                .uri()
                .to_string()
                .replace("/alpha-rg/", "/empty/")
                .parse()
                .unwrap();
        }
    }));
    rig.run_for(5 * MINUTE).await;
    assert!(rig.azure(|azure| {
        azure
            .calls
            .iter()
            .any(|call| call.is("GET", "/loadBalancers/alpha$"))
    }));
    assert!(rig.take_writes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_failed_read_is_never_an_absence() {
    let (mut rig, hosts) = serving().await;
    rig.refuse("GET", "/providers/", 503, "ServiceUnavailable");
    rig.run_for(20 * MINUTE).await;
    rig.start().await;
    rig.run_for(20 * MINUTE).await;
    assert!(rig.take_writes().is_empty());
    assert_eq!(rig.serving("web"), hosts);
}

#[tokio::test(start_paused = true)]
async fn a_load_balancer_deleted_by_hand_is_made_again() {
    let (mut rig, hosts) = serving().await;
    rig.azure(|azure| azure.remove("loadBalancers/alpha"));
    rig.run_for(MINUTE).await;
    assert_eq!(rig.serving("web"), hosts);
}
