//! What may be another cluster's is left alone.

use std::time::Duration;

use arm_simulator::Call;
use testkit::{in_process::Invariant, prelude::*};

const CLIENT: &str = "203.0.113.9";
const NEIGHBOUR: &str = "10.224.9.9";
const GROUP: &str = "networkSecurityGroups/alpha-nsg";
/// Long enough for any periodic clean-up to have run.
const HALF_AN_HOUR: Duration = Duration::from_secs(1800);

/// A public and an internal Service, which every node must go on answering.
async fn serving_cluster() -> (Rig, Invariant) {
    let (mut rig, hosts) = Rig::started(2).await;
    let public = rig.expose(Service::new("shop")).await;
    let internal = rig.expose(Service::new("ledger").internal()).await;
    let served = rig.invariant(move |cloud| {
        cloud.answering(CLIENT, &public, "Tcp", 80) == hosts
            && cloud.answering(NEIGHBOUR, &internal, "Tcp", 80) == hosts
    });
    rig.stop();
    rig.take_writes();
    (rig, served)
}

#[tokio::test(start_paused = true)]
async fn under_a_wrong_cluster_name_nothing_is_written_and_the_flag_is_named() {
    let (mut rig, served) = serving_cluster().await;
    // The flag's default.
    rig.flag("--cluster-name=kubernetes");
    rig.start().await;
    rig.run_for(HALF_AN_HOUR).await;
    served.assert_held();
    assert_eq!(
        Vec::from_iter(rig.take_writes().iter().map(Call::to_string)),
        [""; 0]
    );
    assert!(rig.warnings().concat().contains("cluster-name"));
}

#[tokio::test(start_paused = true)]
async fn a_second_cluster_of_the_same_name_removes_nothing_of_the_first() {
    let (mut rig, served) = serving_cluster().await;
    let before = rig.cloud().traces_of_services();
    rig.kubernetes(|store| store.become_another_cluster());
    rig.start().await;
    rig.run_for(HALF_AN_HOUR).await;
    served.assert_held();
    assert_eq!(rig.cloud().traces_of_services(), before);
}

#[tokio::test(start_paused = true)]
async fn a_restored_cluster_takes_no_address_from_the_live_one() {
    let (mut rig, served) = serving_cluster().await;
    rig.kubernetes(|store| store.become_another_cluster());
    // A restore keeps the names, and gives every object a new UID.
    rig.submit(Service::new("shop"));
    rig.submit(Service::new("ledger").internal());
    rig.start().await;
    rig.run_for(HALF_AN_HOUR).await;
    served.assert_held();
}

/// The steps of docs/operations.md#restore-from-a-backup.
#[tokio::test(start_paused = true)]
async fn a_restored_cluster_takes_the_place_of_one_that_is_gone_and_keeps_the_addresses_that_it_names()
 {
    let (mut rig, hosts) = Rig::started(2).await;
    let public = rig.expose(Service::new("shop")).await;
    let kept = rig.cloud().names(Kind::PublicIp).remove(0);
    let internal = rig.expose(Service::new("ledger").internal()).await;
    rig.expose(Service::new("forgotten")).await;
    rig.stop();

    rig.kubernetes(|store| store.become_another_cluster());
    let untag = |address: &mut Value| address["tags"] = json!({});
    rig.azure(|azure| azure.rewrite(&format!("publicIPAddresses/{kept}"), untag))
        .unwrap();
    rig.submit(Service::new("shop").annotate("azure-pip-name", &kept));
    rig.submit(
        Service::new("ledger")
            .internal()
            .annotate("azure-load-balancer-ipv4", &internal),
    );
    rig.flag("--adopt=alpha");
    rig.start().await;
    rig.settle().await;
    assert_eq!(rig.cloud().answering(CLIENT, &public, "Tcp", 80), hosts);
    assert_eq!(
        rig.cloud().answering(NEIGHBOUR, &internal, "Tcp", 80),
        hosts
    );
    assert_eq!(rig.cloud().names(Kind::PublicIp), [kept]);
}

#[tokio::test(start_paused = true)]
async fn another_clusters_node_keeps_its_place_in_a_rule_that_both_use() {
    let mut rig = Rig::default();
    rig.add(Machines::standalone("beta", 1).unregistered());
    let their_node = rig.cloud().machine_addresses().remove(0);
    rig.add(Machines::scale_set("pool", 2));
    rig.start().await;
    let service = Service::new("web")
        .without_floating_ip()
        .spec(json!({"ports": [{"port": 80, "nodePort": 31000}]}));
    rig.expose(service).await;

    // Rules are named after their sources and ports, so clusters that ask for the same share one.
    let share = |group: &mut Value| {
        let rule = &mut group.list_mut("securityRules")[0];
        rule.prop_mut("destinationAddressPrefixes")
            .push(json!(their_node));
    };
    rig.azure(|azure| azure.rewrite(GROUP, share)).unwrap();
    let stays_open = rig.invariant(move |cloud| cloud.admits(CLIENT, &their_node, "Tcp", 31000));
    rig.start().await;
    rig.run_for(HALF_AN_HOUR).await;
    rig.delete_service("web").await;
    stays_open.assert_held();
}

#[tokio::test(start_paused = true)]
async fn a_rename_that_is_meant_keeps_every_service_answered() {
    let (mut rig, served) = serving_cluster().await;
    rig.flag("--cluster-name=beta");
    rig.flag("--adopt=alpha");
    rig.configure(json!({"loadBalancerName": "alpha"}));
    rig.start().await;
    rig.settle().await;
    served.assert_held();
    let pools = rig.cloud().get("loadBalancers/alpha")["properties"]["backendAddressPools"].clone();
    assert_eq!(
        Vec::from_iter(pools.items().iter().map(|pool| pool["name"].text())),
        ["beta"]
    );
    rig.delete_service("shop").await;
    rig.delete_service("ledger").await;
    rig.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn under_a_wrong_load_balancer_name_nothing_is_written_and_the_setting_is_named() {
    let (mut rig, served) = serving_cluster().await;
    rig.configure(json!({"loadBalancerName": "other"}));
    rig.assert_restart_writes_nothing().await;
    served.assert_held();
    rig.assert_warned("shop", &["loadBalancerName", "--adopt=alpha"]);
}
