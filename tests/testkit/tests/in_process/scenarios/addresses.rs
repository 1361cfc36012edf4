//! Public addresses: prefixes, edge zones, and keeping the one that a Service has.

use testkit::prelude::*;

fn dual_stack_cluster() -> Rig {
    let rig = Rig::default();
    rig.add(Machines::scale_set("pool", 1).dual_stack());
    rig
}

/// Returns the prefix's id and range.
fn add_prefix(rig: &Rig, name: &str, version: &str, length: u8) -> (String, ipnet::IpNet) {
    let properties = json!({"publicIPAddressVersion": version, "prefixLength": length});
    let body =
        json!({"sku": {"name": "Standard"}, "zones": ["1", "2", "3"], "properties": properties});
    let prefix = rig
        .azure(|azure| azure.put(&format!("publicIPPrefixes/{name}"), body))
        .unwrap();
    (
        prefix["id"].text().into(),
        prefix.prop("ipPrefix").text().parse().unwrap(),
    )
}

#[tokio::test(start_paused = true)]
async fn each_family_takes_its_address_from_its_prefix() {
    let mut rig = dual_stack_cluster();
    let prefixes = [
        add_prefix(&rig, "four", "IPv4", 30),
        add_prefix(&rig, "six", "IPv6", 126),
    ];
    rig.start().await;
    let service = Service::new("web")
        .dual_stack()
        .annotate("azure-pip-prefix-id", &prefixes[0].0);
    rig.expose(service.annotate("azure-pip-prefix-id-ipv6", &prefixes[1].0))
        .await;
    let addresses = rig.kubernetes(|store| store.ingress("web"));
    for (_, range) in &prefixes {
        let within =
            |address: &&String| range.contains(&address.parse::<std::net::IpAddr>().unwrap());
        assert_eq!(
            addresses.iter().filter(within).count(),
            1,
            "{addresses:?} and {range}"
        );
    }
    rig.assert_restart_writes_nothing().await;
    rig.delete_service("web").await;
    rig.assert_nothing_left();
    assert_eq!(rig.cloud().names(Kind::PublicIpPrefix), ["four", "six"]);
}

#[tokio::test(start_paused = true)]
async fn a_full_prefix_is_reported_and_holds_up_no_other_service() {
    let mut rig = dual_stack_cluster();
    let (prefix, _) = add_prefix(&rig, "small", "IPv4", 31);
    rig.start().await;
    let from_prefix = |name| Service::new(name).annotate("azure-pip-prefix-id", &prefix);
    rig.expose(from_prefix("first")).await;
    rig.expose(from_prefix("second")).await;
    for service in [from_prefix("third"), Service::new("plain")] {
        rig.submit(service);
    }
    rig.run_for(std::time::Duration::from_secs(30)).await;
    rig.assert_warned("third", &["PublicIpPrefixOutOfIpAddressesForPublicIp"]);
    assert_eq!(rig.serving("plain"), ["pool000000"]);
    let freed = rig.address("first");
    rig.delete_service("first").await;
    assert_eq!(rig.address("third"), freed);
}

#[tokio::test(start_paused = true)]
async fn other_ip_tags_never_replace_an_address() {
    let mut rig = dual_stack_cluster();
    rig.start().await;
    let address = rig.expose(Service::new("web")).await;
    rig.annotate(
        "web",
        "azure-pip-ip-tags",
        Some("RoutingPreference=Internet"),
    )
    .await;
    rig.assert_warned("web", &["ip-tags"]);
    assert!(rig.cloud().reaches("203.0.113.9", &address, "Tcp", 80));

    rig.configure(json!({"enableIPTagMutationForExistingPublicIP": true}));
    rig.start().await;
    rig.settle().await;
    let tags = rig
        .cloud()
        .public_ip_at(&address)
        .unwrap()
        .prop("ipTags")
        .clone();
    assert_eq!(
        tags,
        json!([{"ipTagType": "RoutingPreference", "tag": "Internet"}])
    );
    assert_eq!(rig.address("web"), address);
}

#[tokio::test(start_paused = true)]
async fn a_pin_that_cannot_be_met_leaves_the_working_address() {
    let mut rig = dual_stack_cluster();
    rig.add(PublicIp::new("old-sku").basic());
    rig.start().await;
    let address = rig.expose(Service::new("web")).await;
    let before = rig.cloud().get("publicIPAddresses/old-sku");
    for name in ["no-such-address", "old-sku"] {
        rig.annotate("web", "azure-pip-name", Some(name)).await;
        rig.assert_warned("web", &[name]);
        assert_eq!(rig.address("web"), address);
        assert!(rig.cloud().reaches("203.0.113.9", &address, "Tcp", 80));
    }
    assert_eq!(rig.cloud().get("publicIPAddresses/old-sku"), before);
}

#[tokio::test(start_paused = true)]
async fn in_an_edge_zone_everything_is_made_there_and_without_zones() {
    let mut rig = dual_stack_cluster();
    rig.configure(
        json!({"extendedLocationName": "losangeles", "extendedLocationType": "EdgeZone"}),
    );
    rig.start().await;
    rig.expose(Service::new("web")).await;
    rig.expose(
        Service::new("inner")
            .internal()
            .annotate("azure-pls-create", "true"),
    )
    .await;
    let made = [Kind::LoadBalancer, Kind::PublicIp, Kind::PrivateLinkService]
        .map(|kind| rig.cloud().all(kind))
        .concat();
    assert_eq!(made.len(), 4);
    for resource in made {
        assert_eq!(
            resource["extendedLocation"],
            json!({"name": "losangeles", "type": "EdgeZone"})
        );
    }
    // The simulator refuses zones in an edge zone.
    rig.assert_nothing_refused();
    rig.assert_restart_writes_nothing().await;
}
