//! A restriction whose key is misspelt.

use testkit::prelude::*;

const STRANGER: &str = "198.51.100.9";
const NEIGHBOUR: &str = "10.224.9.9";
const DENY_ALL: &str = "azure-deny-all-except-load-balancer-source-ranges";

#[tokio::test(start_paused = true)]
async fn a_new_service_waits_for_the_right_spelling() {
    let (mut rig, hosts) = Rig::started(2).await;
    let misspelt = "azure-load-balancer-interal";
    rig.create(Service::new("api").annotate(misspelt, "true"))
        .await;
    rig.assert_warned("api", &["not published", "/azure-load-balancer-internal?"]);
    rig.assert_programmed("api", &["False", misspelt]);
    assert!(rig.take_writes().is_empty());

    rig.set_annotation("api", misspelt, None);
    rig.annotate("api", "azure-load-balancer-internal", Some("true"))
        .await;
    assert_eq!(rig.answering(NEIGHBOUR, "api", 80), hosts);
}

#[tokio::test(start_paused = true)]
async fn a_working_service_is_served_as_before() {
    let (mut rig, hosts) = Rig::started(2).await;
    rig.expose(Service::new("web")).await;
    rig.take_writes();
    rig.annotate("web", "azure-alowed-ip-ranges", Some("203.0.113.0/24"))
        .await;
    assert!(rig.take_writes().is_empty());
    rig.assert_programmed("web", &["False Invalid", "/azure-allowed-ip-ranges?"]);
    rig.patch_service("web", json!({"spec": {"ports": [{"port": 443}]}}))
        .await;
    assert_eq!(rig.answering(STRANGER, "web", 443), hosts);
}

#[tokio::test(start_paused = true)]
async fn a_restriction_that_works_outlives_a_slip_in_its_key() {
    let ranges = |service: Service| service.annotate("azure-allowed-ip-ranges", "203.0.113.0/24");
    let internal = || Service::new("api").internal();
    for (service, key, value) in [
        (internal(), "azure-load-balancer-internal", "true"),
        (
            ranges(Service::new("api")),
            "azure-allowed-ip-ranges",
            "203.0.113.0/24",
        ),
        (
            ranges(internal()).annotate(DENY_ALL, "true"),
            DENY_ALL,
            "true",
        ),
    ] {
        let (mut rig, _) = Rig::started(2).await;
        rig.expose(service).await;
        rig.take_writes();
        rig.set_annotation("api", &format!("{key}x"), Some(value));
        rig.annotate("api", key, None).await;
        assert!(rig.take_writes().is_empty(), "{key}");
        rig.assert_warned("api", &["keeps the restriction", key]);
    }
}
