//! Who can reach a Service, above all when its manifest has a mistake.

use testkit::prelude::*;

const OUTSIDER: &str = "203.0.113.9";
const PARTNER: &str = "198.51.100.7";
const NEIGHBOUR: &str = "10.224.9.9";

/// For each source, whether it reaches a TCP port of the Service's first address.
fn reach<const N: usize>(rig: &Rig, service: &str, port: u16, sources: [&str; N]) -> [bool; N] {
    sources.map(|source| {
        rig.cloud()
            .reaches(source, &rig.address(service), "Tcp", port)
    })
}

#[tokio::test(start_paused = true)]
async fn a_bad_annotation_freezes_a_service_but_its_restrictions_still_apply() {
    let (mut rig, _) = Rig::started(2).await;
    rig.expose(Service::new("web")).await;
    rig.take_writes();
    rig.annotate("web", "azure-load-balancer-tcp-idle-timeout", Some("1"))
        .await;
    rig.assert_warned("web", &["idle-timeout", "4 to 100"]);
    assert_eq!(rig.take_writes().len(), 0);
    rig.annotate("web", "azure-allowed-ip-ranges", Some("198.51.100.0/24"))
        .await;
    assert_eq!(reach(&rig, "web", 80, [PARTNER, OUTSIDER]), [true, false]);
    rig.delete_service("web").await;
    rig.assert_nothing_left();
}

#[tokio::test(start_paused = true)]
async fn a_bad_range_denies_all_but_the_good_ones() {
    let (mut rig, _) = Rig::started(2).await;
    rig.expose(
        Service::new("web").annotate("azure-allowed-ip-ranges", "198.51.100.0/24, 203.0.113.9/24"),
    )
    .await;
    assert_eq!(reach(&rig, "web", 80, [PARTNER, OUTSIDER]), [true, false]);
    rig.assert_warned("web", &["203.0.113.9/24"]);
}

#[tokio::test(start_paused = true)]
async fn a_bad_range_never_cuts_the_nodes_off_from_each_other() {
    let (mut rig, _) = Rig::started(2).await;
    let service = Service::new("web").without_floating_ip();
    rig.expose(service.annotate("azure-allowed-ip-ranges", "198.51.100.0/24,nonsense"))
        .await;
    assert_eq!(reach(&rig, "web", 80, [PARTNER, OUTSIDER]), [true, false]);
    let node = rig.node_address("pool000000");
    assert!(rig.cloud().admits(NEIGHBOUR, &node, "Tcp", 10250));
}

#[tokio::test(start_paused = true)]
async fn a_neighbours_deny_rule_leaves_an_open_service_open() {
    let (mut rig, _) = Rig::started(2).await;
    let pinned = |name| {
        Service::new(name)
            .internal()
            .annotate("azure-load-balancer-ipv4", "10.224.200.1")
    };
    let vault =
        pinned("vault").annotate("azure-deny-all-except-load-balancer-source-ranges", "true");
    rig.expose(vault.annotate("azure-allowed-ip-ranges", "10.225.0.0/24"))
        .await;
    rig.expose(pinned("mail").ports(&[25])).await;
    assert_eq!(
        reach(&rig, "vault", 80, ["10.225.0.5", NEIGHBOUR]),
        [true, false]
    );
    assert_eq!(reach(&rig, "mail", 25, [NEIGHBOUR]), [true]);
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_someone_widened_is_restored() {
    let (mut rig, _) = Rig::started(2).await;
    rig.expose(Service::new("web").annotate("azure-allowed-ip-ranges", "198.51.100.0/24"))
        .await;
    let widen = |group: &mut Value| {
        group["properties"]["securityRules"][0]["properties"]["sourceAddressPrefix"] = json!("*")
    };
    rig.azure(|azure| azure.edit("networkSecurityGroups/alpha-nsg", widen));
    assert_eq!(reach(&rig, "web", 80, [OUTSIDER]), [true]);
    rig.run_for(std::time::Duration::from_secs(60)).await;
    assert_eq!(reach(&rig, "web", 80, [PARTNER, OUTSIDER]), [true, false]);
}

#[tokio::test(start_paused = true)]
async fn without_floating_ip_the_rule_follows_the_nodes() {
    let (mut rig, _) = Rig::started(2).await;
    rig.expose(Service::new("web").without_floating_ip()).await;
    let destinations = |rig: &Rig| {
        let group = rig.cloud().get("networkSecurityGroups/alpha-nsg");
        group.prop("securityRules")[0]
            .prop("destinationAddressPrefixes")
            .as_array()
            .unwrap()
            .len()
    };
    rig.scale_out("pool", 1);
    rig.settle().await;
    assert_eq!(destinations(&rig), 3);
    rig.azure(|azure| azure.remove_machine("pool000000"));
    rig.kubernetes(|store| store.delete_node("pool000000"));
    rig.settle().await;
    assert_eq!(destinations(&rig), 2);
}

#[tokio::test(start_paused = true)]
async fn members_whose_machines_cannot_be_read_keep_their_rule() {
    let mut rig = Rig::default();
    rig.add(Machines::scale_set("pool", 2));
    rig.configure(json!({"loadBalancerSku": "basic"}));
    rig.start().await;
    rig.expose(Service::new("web").without_floating_ip()).await;
    rig.take_writes();
    rig.refuse("GET", "virtualMachineScaleSets", 403, "AuthorizationFailed");
    rig.start().await;
    rig.run_for(std::time::Duration::from_secs(120)).await;
    assert_eq!(
        (rig.take_writes().len(), reach(&rig, "web", 80, [OUTSIDER])),
        (0, [true])
    );
    assert!(!rig.warnings().concat().contains("has no member"));
}

#[tokio::test(start_paused = true)]
async fn a_deny_rule_closes_an_internal_ipv6_address_too() {
    let mut rig = Rig::default();
    rig.add(Machines::scale_set("pool", 1).dual_stack());
    rig.start().await;
    let service = Service::new("vault")
        .internal()
        .dual_stack()
        .annotate("azure-allowed-ip-ranges", "10.225.0.0/24,fd00:225::/64");
    rig.expose(service.annotate("azure-deny-all-except-load-balancer-source-ranges", "true"))
        .await;
    let addresses = rig.kubernetes(|store| store.ingress("vault"));
    let address = addresses
        .iter()
        .find(|address| address.contains(':'))
        .unwrap();
    let reaches = |source| rig.cloud().reaches(source, address, "Tcp", 80);
    assert_eq!(["fd00:225::9", "fd00:226::9"].map(reaches), [true, false]);
}
