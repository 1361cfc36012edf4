//! A Service keeps a member that can really serve it, and gets the members that it needs in time.

use std::time::Duration;

use poolkeeper::policy::{Allowances, ChainEntry};
use testkit::{in_process::Invariant, prelude::*};

const CLIENT: &str = "203.0.113.9";

fn stays_answered_by_one_of(rig: &Rig, service: &str, hosts: &[String]) -> Invariant {
    let (address, hosts) = (rig.address(service), hosts.to_vec());
    rig.invariant(move |cloud| {
        let answering = cloud.answering(CLIENT, &address, "Tcp", 80);
        answering.iter().any(|host| hosts.contains(host))
    })
}

fn selector(settings: Value) -> ChainEntry {
    let allow = Allowances {
        exclude_majority: true,
        ..Allowances::default()
    };
    ChainEntry {
        allow,
        ..built_in_policy("selector", settings)
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_running_member_stays_beside_a_deallocated_one() {
    for pool_type in ["nodeIPConfiguration", "nodeIP"] {
        let mut rig = Rig::default();
        let hosts = rig.add(Machines::scale_set("pool", 2));
        rig.configure(json!({"loadBalancerBackendPoolConfigurationType": pool_type}));
        rig.start().await;
        rig.expose(Service::new("web")).await;
        rig.azure(|azure| azure.set_power(&hosts[1], Power::Deallocated));
        rig.kubernetes(|store| store.set_ready(&hosts[1], false));
        rig.run_for(Duration::from_secs(60)).await;

        let served = stays_answered_by_one_of(&rig, "web", &hosts[..1]);
        let labels = json!({"node.kubernetes.io/exclude-from-external-load-balancers": "true"});
        rig.patch_node(&hosts[0], json!({"metadata": {"labels": labels}}));
        rig.run_for(Duration::from_secs(60)).await;
        served.assert_held();

        rig.azure(|azure| azure.set_power(&hosts[1], Power::Running));
        rig.kubernetes(|store| store.set_ready(&hosts[1], true));
        rig.run_for(Duration::from_secs(120)).await;
        assert_eq!(rig.serving("web"), hosts[1..], "{pool_type}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_is_not_moved_to_an_ip_pool_of_nodes_without_machines() {
    let mut rig = Rig::default();
    let hosts = rig.add(Machines::scale_set("pool", 2));
    let lost = rig
        .add(Machines::scale_set("edge", 1).label("tier", "edge"))
        .remove(0);
    rig.configure(json!({"loadBalancerBackendPoolConfigurationType": "nodeIP"}));
    rig.start().await;
    rig.expose(Service::new("web").annotate("poolkeeper.io/node-selector", "tier=edge"))
        .await;
    rig.azure(|azure| azure.remove_machine(&lost));
    rig.kubernetes(|store| store.set_ready(&lost, false));
    rig.run_for(Duration::from_secs(60)).await;

    let served = stays_answered_by_one_of(&rig, "web", &hosts);
    rig.set_policies(vec![selector(json!({}))]);
    rig.run_for(Duration::from_secs(120)).await;
    served.assert_held();
}

#[tokio::test(start_paused = true)]
async fn a_local_service_keeps_a_member_with_a_pod_while_it_changes_pools() {
    let mut rig = Rig::default();
    let plain = rig.add(Machines::scale_set("plain", 3));
    let edge = rig.add(Machines::scale_set("edge", 1).label("tier", "edge"));
    rig.start().await;
    rig.kubernetes(|store| store.set_endpoints("gateway", &edge));
    rig.expose(
        Service::new("gateway")
            .local()
            .annotate("poolkeeper.io/node-selector", "tier=edge"),
    )
    .await;
    rig.expose(Service::new("blog").label("app", "blog")).await;

    // One change both gives `gateway` a pool of its own and takes its node out of the shared one.
    let served = stays_answered_by_one_of(&rig, "gateway", &edge);
    let settings = json!({"nodes": "tier!=edge", "pools": {"services": "app=blog"}});
    rig.set_policies(vec![selector(settings)]);
    rig.settle().await;
    served.assert_held();
    assert_eq!((rig.serving("gateway"), rig.serving("blog")), (edge, plain));
}

#[tokio::test(start_paused = true)]
async fn pools_that_keep_changing_do_not_starve_another_on_their_load_balancer() {
    let mut rig = Rig::default();
    let hosts = rig.add(Machines::scale_set("pool", 7));
    rig.configure(json!({
        "loadBalancerBackendPoolConfigurationType": "nodeIP",
        "multipleStandardLoadBalancerConfigurations": [{"name": "alpha", "primaryVMSet": "pool"}],
    }));
    rig.start().await;
    let busy = ["busy-a", "busy-b", "busy-c"];
    for name in busy.into_iter().chain(["quiet"]) {
        rig.kubernetes(|store| store.set_endpoints(name, &hosts[..1]));
        rig.expose(Service::new(name).local()).await;
    }

    for second in 1..40 {
        for name in busy {
            rig.kubernetes(|store| store.set_endpoints(name, &[&hosts[second % hosts.len()]]));
        }
        if second == 5 {
            rig.kubernetes(|store| store.set_endpoints("quiet", &hosts[1..2]));
        }
        rig.run_for(Duration::from_secs(1)).await;
    }
    assert_eq!(rig.serving("quiet"), hosts[1..2]);
}
