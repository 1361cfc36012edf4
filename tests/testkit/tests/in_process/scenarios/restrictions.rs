//! A Service's restrictions hold whatever Azure refuses, and whatever another Service asks for.

use std::time::Duration;

use testkit::prelude::*;

const OUTSIDER: &str = "203.0.113.9";
const PARTNER: &str = "198.51.100.7";
const PARTNERS: &str = "198.51.100.0/24";
const NEIGHBOUR: &str = "10.224.9.9";
const RANGES: &str = "azure-allowed-ip-ranges";
const TAGS: &str = "azure-allowed-service-tags";
const ADDITIONAL: &str = "azure-additional-public-ips";
const DENY_ALL: &str = "azure-deny-all-except-load-balancer-source-ranges";
/// The controller passes it on, and Azure refuses it.
const UNKNOWN_TAG: &str = "Azure_Cloud";
const MINUTE: Duration = Duration::from_secs(60);

#[tokio::test(start_paused = true)]
async fn a_service_restricted_to_a_tag_that_azure_refuses_is_closed() {
    let (mut rig, _) = Rig::started(2).await;
    let address = rig.expose(Service::new("web")).await;
    rig.set_annotation("web", TAGS, Some(UNKNOWN_TAG));
    rig.run_for(MINUTE).await;
    rig.assert_warned("web", &[UNKNOWN_TAG]);
    assert!(!rig.cloud().reaches(OUTSIDER, &address, "Tcp", 80));
}

#[tokio::test(start_paused = true)]
async fn a_refused_edit_keeps_the_sources_that_were_and_are_permitted() {
    let (mut rig, hosts) = Rig::started(2).await;
    let both = format!("{PARTNERS},203.0.113.0/24");
    let address = rig
        .expose(Service::new("web").annotate(RANGES, &both))
        .await;
    let partner_is_served = rig.invariant(move |cloud| cloud.reaches(PARTNER, &address, "Tcp", 80));
    rig.set_annotation("web", RANGES, Some(PARTNERS));
    rig.set_annotation("web", TAGS, Some(UNKNOWN_TAG));
    rig.run_for(MINUTE).await;
    partner_is_served.assert_held();
    assert_eq!(rig.answering(PARTNER, "web", 80), hosts);
    assert_eq!(rig.answering(OUTSIDER, "web", 80), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_tag_holds_up_no_other_services_rules_on_the_same_nodes() {
    let (mut rig, hosts) = Rig::started(2).await;
    for name in ["refused", "restricted", "deleted"] {
        rig.expose(Service::new(name).without_floating_ip()).await;
    }
    rig.set_annotation("refused", TAGS, Some(UNKNOWN_TAG));
    rig.run_for(MINUTE).await;
    rig.set_annotation("restricted", RANGES, Some(PARTNERS));
    rig.begin_deleting("deleted");
    rig.run_for(MINUTE).await;
    assert_eq!(rig.answering(PARTNER, "restricted", 80), hosts);
    assert_eq!(rig.answering(OUTSIDER, "restricted", 80), [""; 0]);
    assert!(!rig.has_service("deleted"));
}

#[tokio::test(start_paused = true)]
async fn naming_a_restricted_services_address_does_not_open_it() {
    let (mut rig, hosts) = Rig::started(2).await;
    let address = rig
        .expose(Service::new("billing").annotate(RANGES, PARTNERS))
        .await;
    let intruder = Service::new("intruder").annotate(ADDITIONAL, &address);
    let stays_closed = rig.invariant(move |cloud| !cloud.reaches(OUTSIDER, &address, "Tcp", 80));
    rig.submit(intruder);
    rig.run_for(MINUTE).await;
    stays_closed.assert_held();
    assert_eq!(rig.answering(PARTNER, "billing", 80), hosts);
}

#[tokio::test(start_paused = true)]
async fn naming_other_addresses_beside_deny_all_closes_neither_a_service_nor_a_node() {
    let (mut rig, hosts) = Rig::started(2).await;
    let mail = rig.expose(Service::new("mail").internal()).await;
    let node = rig.node_address(&hosts[0]);
    let intruder = Service::new("intruder")
        .annotate(ADDITIONAL, &format!("{mail},{node}"))
        .annotate(RANGES, PARTNERS)
        .annotate(DENY_ALL, "true");
    let stay_open = rig.invariant(move |cloud| {
        cloud.reaches(NEIGHBOUR, &mail, "Tcp", 80) && cloud.admits(NEIGHBOUR, &node, "Tcp", 10250)
    });
    rig.submit(intruder);
    rig.run_for(MINUTE).await;
    stay_open.assert_held();
}

#[tokio::test(start_paused = true)]
async fn a_node_that_joins_is_admitted_for_a_service_with_a_bad_annotation() {
    let (mut rig, mut hosts) = Rig::started(2).await;
    rig.expose(Service::new("web").without_floating_ip()).await;
    rig.annotate("web", "azure-load-balancer-tcp-idle-timeout", Some("1"))
        .await;
    hosts.extend(rig.scale_out("pool", 1));
    rig.settle().await;
    assert_eq!(rig.answering(OUTSIDER, "web", 80), hosts);
}
