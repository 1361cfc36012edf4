//! A deny rule closes its own Service, for as long as it must, and nothing else.

use std::time::Duration;

use arm_simulator::Latency;
use testkit::{in_process::Invariant, prelude::*};

const INSIDER: &str = "10.225.0.5";
const INSIDERS: &str = "10.225.0.0/24";
const NEIGHBOUR: &str = "10.224.9.9";
const SHARED: &str = "10.224.200.1";
const RANGES: &str = "azure-allowed-ip-ranges";
const DENY_ALL: &str = "azure-deny-all-except-load-balancer-source-ranges";

fn for_insiders_alone(service: Service) -> Service {
    service
        .annotate(RANGES, INSIDERS)
        .annotate(DENY_ALL, "true")
}

fn on_nodes(name: &str) -> Service {
    Service::new(name).internal().without_floating_ip()
}

fn on_shared_address(name: &str, port: u16) -> Service {
    Service::new(name)
        .internal()
        .annotate("azure-load-balancer-ipv4", SHARED)
        .ports(&[port])
}

fn kubelets_stay_reachable(rig: &Rig) -> Invariant {
    rig.invariant(|cloud| {
        let nodes = cloud.machine_addresses();
        nodes
            .iter()
            .all(|node| cloud.admits(NEIGHBOUR, node, "Tcp", 10250))
    })
}

#[tokio::test(start_paused = true)]
async fn a_bad_range_on_an_internal_service_without_floating_ip_spares_the_nodes() {
    let (mut rig, hosts) = Rig::started(2).await;
    rig.expose(Service::new("shop")).await;
    let kubelets = kubelets_stay_reachable(&rig);
    rig.expose(on_nodes("ledger").annotate(RANGES, &format!("{INSIDERS},nonsense")))
        .await;
    rig.assert_warned("ledger", &["nonsense"]);
    kubelets.assert_held();
    assert_eq!(rig.answering(INSIDER, "ledger", 80), hosts);
    assert_eq!(rig.answering("203.0.113.9", "shop", 80), hosts);
}

#[tokio::test(start_paused = true)]
async fn deny_all_without_floating_ip_closes_only_the_services_own_node_ports() {
    let (mut rig, hosts) = Rig::started(2).await;
    rig.expose(on_nodes("mail")).await;
    let kubelets = kubelets_stay_reachable(&rig);
    rig.expose(for_insiders_alone(on_nodes("vault"))).await;
    kubelets.assert_held();
    assert_eq!(rig.answering(INSIDER, "vault", 80), hosts);
    assert!(
        !rig.cloud()
            .reaches(NEIGHBOUR, &rig.address("vault"), "Tcp", 80)
    );
    assert_eq!(rig.answering(NEIGHBOUR, "mail", 80), hosts);
}

/// `vault` denies the virtual network on the address at which `mail` must stay open to it.
async fn mail_beside_vault() -> (Rig, Invariant) {
    let (mut rig, _) = Rig::started(2).await;
    rig.expose(for_insiders_alone(on_shared_address("vault", 80)))
        .await;
    rig.expose(on_shared_address("mail", 25)).await;
    let invariant = rig.invariant(|cloud| {
        cloud.reaches(NEIGHBOUR, SHARED, "Tcp", 25) && !cloud.reaches(NEIGHBOUR, SHARED, "Tcp", 80)
    });
    (rig, invariant)
}

#[tokio::test(start_paused = true)]
async fn a_mistake_in_the_denying_service_leaves_the_open_one_open() {
    let (mut rig, access) = mail_beside_vault().await;
    rig.annotate("vault", "azure-load-balancer-tcp-idle-timeout", Some("1"))
        .await;
    rig.assert_warned("vault", &["idle-timeout"]);
    access.assert_held();
}

#[tokio::test(start_paused = true)]
async fn deleting_the_denying_service_leaves_the_open_one_open() {
    let (mut rig, access) = mail_beside_vault().await;
    rig.delete_service("vault").await;
    access.assert_held();
}

#[tokio::test(start_paused = true)]
async fn a_new_service_does_not_rely_on_a_deny_rule_that_is_being_removed() {
    for land_at_end in [false, true] {
        let (mut rig, hosts) = Rig::started(2).await;
        rig.expose(for_insiders_alone(on_shared_address("old", 80)))
            .await;
        rig.azure(|azure| {
            azure.settings.land_at_end = land_at_end;
            azure.settings.latency = Latency::fixed(Duration::from_secs(20));
        });
        let stays_closed = rig.invariant(|cloud| !cloud.reaches(NEIGHBOUR, SHARED, "Tcp", 443));
        rig.set_annotation("old", DENY_ALL, None);
        let is_writing = |rig: &Rig| rig.azure(|azure| azure.busy_until().is_some());
        assert!(rig.within(Duration::from_secs(10), is_writing).await);

        rig.azure(|azure| azure.settings.latency = Latency::fixed(Duration::from_secs(1)));
        rig.expose(for_insiders_alone(on_shared_address("new", 443)))
            .await;
        stays_closed.assert_held();
        assert_eq!(rig.answering(INSIDER, "new", 443), hosts);
    }
}
