//! `--load-balancer-class`, on a cluster whose other Services belong to upstream.

use testkit::prelude::*;

const CLASS: &str = "example.com/trial";
const GROUP: &str = "networkSecurityGroups/alpha-nsg";

#[tokio::test(start_paused = true)]
async fn a_class_is_served_beside_upstreams_resources_without_touching_them() {
    let mut rig = Rig::default();
    let hosts = [
        Machines::availability_set("db", 1),
        Machines::scale_set("web", 2),
    ]
    .map(|set| rig.add(set))
    .concat();
    // Without a class, the names and tags are upstream's.
    rig.start().await;
    rig.expose(Service::new("theirs")).await;
    rig.expose(Service::new("their-inner").internal()).await;
    let before = rig.cloud();

    rig.flag(&format!("--load-balancer-class={CLASS}"));
    rig.start().await;
    rig.begin_deleting("their-inner");
    rig.create(Service::new("unclassed")).await;
    rig.create(Service::new("other").spec(json!({"loadBalancerClass": "example.com/other"})))
        .await;
    let address = rig
        .expose(Service::new("ours").spec(json!({"loadBalancerClass": CLASS})))
        .await;

    let cloud = rig.cloud();
    let pool = "loadBalancers/alpha-example-com-trial/backendAddressPools/alpha-example-com-trial";
    assert_eq!(cloud.ip_members(pool), hosts);
    assert!(cloud.reaches("203.0.113.9", &address, "Tcp", 80));
    let rules = cloud.get(GROUP);
    let upstreams = rules
        .list("securityRules")
        .iter()
        .filter(|rule| rule["name"].text().starts_with("k8s-azure-lb"));
    assert!(
        upstreams
            .map(|rule| rule.prop("destinationAddressPrefix").text())
            .eq([rig.address("theirs").as_str()])
    );
    let finalizers =
        |name| rig.kubernetes(|store| json!(store.service(name).unwrap().metadata.finalizers));
    assert_eq!(
        finalizers("ours"),
        json!(["poolkeeper.io/cleanup-example-com-trial"])
    );
    assert_eq!(
        finalizers("their-inner"),
        json!(["service.kubernetes.io/load-balancer-cleanup"])
    );
    assert_eq!(
        [finalizers("unclassed"), finalizers("other")],
        [json!([]), json!([])]
    );

    rig.delete_service("ours").await;
    for (kind, old, new) in rig.cloud().changed_since(&before) {
        assert_eq!(old, new, "{kind:?}");
    }
}

/// The class is immutable, but two quick edits through ClusterIP can look like one.
#[tokio::test(start_paused = true)]
async fn a_service_that_gains_another_class_is_cleaned_up() {
    let mut rig = Rig::default();
    rig.add(Machines::scale_set("web", 1));
    rig.start().await;
    rig.expose(Service::new("web")).await;
    rig.kubernetes(|store| {
        store.edit_service("web", |service| {
            service["spec"]["loadBalancerClass"] = json!(CLASS);
            // The API server clears the status on the way.
            service["status"] = json!({});
        })
    });
    rig.settle().await;
    rig.assert_nothing_left();
    assert!(rig.kubernetes(|store| store.service("web").unwrap().metadata.finalizers.is_empty()));
}
