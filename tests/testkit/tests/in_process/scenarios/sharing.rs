//! Several Services on one address, and one Service moving between addresses.

use testkit::prelude::*;

const OUTSIDER: &str = "203.0.113.9";

async fn serving_web() -> (Rig, String) {
    let mut rig = Rig::default();
    rig.add(Machines::scale_set("pool", 1).dual_stack());
    rig.start().await;
    let address = rig.expose(Service::new("web")).await;
    (rig, address)
}

fn service_at(address: &str, name: &str, port: u16) -> Service {
    Service::new(name)
        .annotate("azure-load-balancer-ipv4", address)
        .ports(&[port])
}

#[tokio::test(start_paused = true)]
async fn a_shared_address_outlives_its_creator_and_goes_with_its_last_service() {
    let (mut rig, address) = serving_web().await;
    assert_eq!(rig.expose(service_at(&address, "mail", 25)).await, address);
    rig.delete_service("web").await;
    assert_eq!(
        [80, 25].map(|port| rig.cloud().reaches(OUTSIDER, &address, "Tcp", port)),
        [false, true]
    );
    assert_eq!(
        rig.cloud().public_ip_at(&address).unwrap()["tags"]["k8s-azure-service"],
        "default/mail"
    );
    rig.assert_restart_writes_nothing().await;
    rig.delete_service("mail").await;
    rig.assert_nothing_left();
    rig.assert_nothing_refused();
}

#[tokio::test(start_paused = true)]
async fn a_port_that_is_taken_is_refused_until_it_is_free() {
    let (mut rig, address) = serving_web().await;
    rig.create(service_at(&address, "rival", 80)).await;
    rig.assert_warned("rival", &["default/web", "port 80"]);
    rig.patch_service(
        "web",
        json!({"spec": {"ports": [{"port": 81, "nodePort": 32081}]}}),
    )
    .await;
    assert_eq!(rig.address("rival"), address);
    rig.assert_nothing_refused();
}

#[tokio::test(start_paused = true)]
async fn a_creator_that_pins_another_address_leaves_the_old_one_to_its_sharer() {
    let (mut rig, address) = serving_web().await;
    rig.expose(service_at(&address, "mail", 25)).await;
    rig.add(PublicIp::new("spare"));
    rig.annotate("web", "azure-pip-name", Some("spare")).await;
    assert_ne!(rig.address("web"), address);
    assert!(
        rig.cloud()
            .reaches(OUTSIDER, &rig.address("web"), "Tcp", 80)
    );
    assert!(rig.cloud().reaches(OUTSIDER, &address, "Tcp", 25));
    for service in ["web", "mail"] {
        rig.delete_service(service).await;
    }
    assert_eq!(rig.cloud().traces_of_services(), ["spare"]);
}

#[tokio::test(start_paused = true)]
async fn a_dns_label_has_one_holder_and_is_removed_only_when_asked() {
    let (mut rig, address) = serving_web().await;
    let label = |rig: &Rig| {
        rig.cloud()
            .public_ip_at(&address)
            .unwrap()
            .prop("dnsSettings")["domainNameLabel"]
            .clone()
    };
    rig.annotate("web", "azure-dns-label-name", Some("shop"))
        .await;
    rig.expose(service_at(&address, "mail", 25).annotate("azure-dns-label-name", "post"))
        .await;
    rig.assert_warned("mail", &["default/web", "DNS label"]);
    rig.delete_service("mail").await;
    rig.annotate("web", "azure-dns-label-name", None).await;
    assert_eq!(label(&rig), "shop");
    rig.annotate("web", "azure-dns-label-name", Some("")).await;
    assert_eq!(label(&rig), Value::Null);
}

#[tokio::test(start_paused = true)]
async fn gaining_and_losing_a_family_keeps_the_first_address() {
    let (mut rig, _) = serving_web().await;
    let address = rig
        .expose(Service::new("six").spec(json!({"ipFamilies": ["IPv6"]})))
        .await;
    rig.patch_service("six", json!({"spec": {"ipFamilies": ["IPv6", "IPv4"]}}))
        .await;
    let both = rig.kubernetes(|store| store.ingress("six"));
    assert!(both.len() == 2 && both.contains(&address), "{both:?}");
    rig.patch_service("six", json!({"spec": {"ipFamilies": ["IPv6"]}}))
        .await;
    assert_eq!(rig.kubernetes(|store| store.ingress("six")), [address]);
    assert_eq!(rig.cloud().names(Kind::PublicIp).len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_service_takes_its_address_to_another_vm_sets_load_balancer() {
    let mut rig = Rig::default();
    rig.configure(json!({"loadBalancerSku": "basic", "primaryScaleSetName": "pool"}));
    rig.add(Machines::scale_set("pool", 1));
    let batch = rig.add(Machines::scale_set("batch", 2));
    rig.start().await;
    for (name, service) in [
        ("web", Service::new("web")),
        ("api", Service::new("api").internal()),
    ] {
        let address = rig.expose(service).await;
        rig.annotate(name, "azure-load-balancer-mode", Some("batch"))
            .await;
        assert_eq!(
            (rig.address(name), rig.serving(name)),
            (address, batch.clone())
        );
    }
    assert_eq!(
        rig.cloud().names(Kind::LoadBalancer),
        ["batch", "batch-internal"]
    );
    rig.assert_nothing_refused();
}

#[tokio::test(start_paused = true)]
async fn a_port_is_not_taken_from_a_service_that_keeps_what_it_has() {
    let (mut rig, _) = Rig::started(1).await;
    let shared = rig.expose(Service::new("web")).await;
    // Azure carries no SCTP on a public load balancer, so this edit is refused.
    let ports = json!([{"port": 81, "protocol": "SCTP", "nodePort": 30081}]);
    rig.patch_service("web", json!({"spec": {"ports": ports}}))
        .await;
    rig.create(Service::new("next").annotate("azure-load-balancer-ipv4", &shared))
        .await;
    rig.assert_nothing_refused();
    rig.delete_service("web").await;
    assert_eq!(rig.address("next"), shared);
}
