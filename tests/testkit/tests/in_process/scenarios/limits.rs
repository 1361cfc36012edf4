//! What Azure would refuse is found before writing, and only the Service that asks for it is refused.

use testkit::prelude::*;

fn ports(count: u16) -> Vec<u16> {
    (1..=count).collect()
}

#[tokio::test(start_paused = true)]
async fn a_service_past_the_rules_of_a_nic_takes_no_room_from_a_later_one() {
    let (mut rig, hosts) = Rig::started(1).await;
    rig.expose(Service::new("first").ports(&ports(200))).await;
    rig.create(Service::new("large").ports(&ports(101))).await;
    rig.expose(Service::new("small").ports(&ports(100))).await;
    assert!(!rig.has_address("large"));
    rig.assert_warned("large", &["300 rules"]);
    assert_eq!(rig.serving("small"), hosts);
    rig.assert_nothing_refused();
}

#[tokio::test(start_paused = true)]
async fn rules_times_members_stay_within_what_a_frontend_takes() {
    let mut rig = Rig::default();
    rig.add(Machines::availability_set("pool", 48));
    rig.start().await;
    rig.create(Service::new("large").ports(&ports(209))).await;
    assert!(!rig.has_address("large"));
    rig.assert_warned("large", &["10000 pairs"]);

    rig.expose(Service::new("web").ports(&ports(200))).await;
    rig.assert_warned("web", &["room for 50 members"]);
    rig.scale_out("pool", 3);
    rig.settle().await;
    assert_eq!(rig.serving("web").len(), 50);
}

#[tokio::test(start_paused = true)]
async fn ha_ports_and_a_rule_without_floating_ip_do_not_share_a_pool() {
    let all_ports = || {
        Service::new("all")
            .internal()
            .annotate("azure-load-balancer-enable-high-availability-ports", "true")
    };
    let on_nodes = || Service::new("nodes").internal().without_floating_ip();
    for (first, second, refused) in [
        (all_ports(), on_nodes(), "nodes"),
        (on_nodes(), all_ports(), "all"),
    ] {
        let (mut rig, _) = Rig::started(1).await;
        rig.expose(first).await;
        rig.create(second).await;
        assert!(!rig.has_address(refused));
        rig.assert_warned(refused, &["HA-ports", "floating IP"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_azure_synchronises_stays_nic_based() {
    let (mut rig, hosts) = Rig::started(2).await;
    rig.expose(Service::new("web")).await;
    rig.azure(|azure| {
        azure.edit("loadBalancers/alpha", |found| {
            *found.list_mut("backendAddressPools")[0].prop_mut("syncMode") = "Automatic".into()
        })
    });
    rig.configure(json!({"loadBalancerBackendPoolConfigurationType": "nodeIP"}));
    rig.assert_restart_writes_nothing().await;
    assert_eq!(rig.serving("web"), hosts);
    rig.assert_warned("web", &["syncMode"]);
}
