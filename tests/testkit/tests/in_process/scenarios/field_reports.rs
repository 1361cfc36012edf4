//! Failures that users have reported against upstream and its relatives do not occur here.

use std::time::Duration;

use testkit::prelude::*;

#[tokio::test(start_paused = true)]
async fn scale_set_nodes_join_without_provider_ids_and_whatever_vm_type_says() {
    let mut rig = Rig::default();
    rig.configure(json!({"vmType": "standard"}));
    let mut hosts = rig.add(Machines::scale_set("micro", 2).without_provider_id());
    rig.start().await;
    rig.expose(Service::new("web").internal()).await;
    assert_eq!(rig.serving("web"), hosts);
    hosts.extend(rig.scale_out("micro", 1));
    rig.settle().await;
    assert_eq!(rig.serving("web"), hosts);
}

#[tokio::test(start_paused = true)]
async fn a_basic_load_balancer_takes_the_workers_set_when_none_is_primary() {
    let mut rig = Rig::default();
    rig.configure(json!({"vmType": "standard", "loadBalancerSku": "basic"}));
    rig.add(Machines::availability_set("control", 1).control_plane());
    let workers = rig.add(Machines::availability_set("workers", 2));
    rig.start().await;
    rig.expose(Service::new("web")).await;
    assert_eq!(rig.serving("web"), workers);
    rig.assert_nothing_refused();
}

#[tokio::test(start_paused = true)]
async fn each_availability_set_gets_its_own_basic_load_balancer() {
    let mut rig = Rig::default();
    rig.configure(json!({"vmType": "standard", "loadBalancerSku": "basic", "primaryAvailabilitySetName": "front"}));
    let [front, back] = ["front", "back"].map(|name| rig.add(Machines::availability_set(name, 1)));
    rig.start().await;
    rig.expose(Service::new("web")).await;
    rig.expose(Service::new("jobs").annotate("azure-load-balancer-mode", "back"))
        .await;
    assert_eq!((rig.serving("web"), rig.serving("jobs")), (front, back));
}

#[tokio::test(start_paused = true)]
async fn a_standard_pool_spans_all_sets_but_one_that_another_load_balancer_holds() {
    let mut rig = Rig::default();
    rig.configure(json!({"excludeMasterFromStandardLB": false}));
    rig.add(LoadBalancer::new("api-internal", "pool").internal());
    rig.add(LoadBalancer::new("api", "pool"));
    rig.add(
        Machines::scale_set("control", 1)
            .control_plane()
            .in_pool("api-internal/pool")
            .in_pool("api/pool"),
    );
    let workers = [
        Machines::availability_set("db", 1),
        Machines::scale_set("empty", 0),
        Machines::scale_set("one", 2),
        Machines::scale_set("two", 1),
    ];
    let workers = workers.map(|machines| rig.add(machines)).concat();
    rig.start().await;
    rig.expose(Service::new("web")).await;
    assert_eq!(rig.serving("web"), workers);
    assert_eq!(
        ["one", "two"].map(|set| rig.cloud().model_pools(set)),
        [["alpha/alpha"], ["alpha/alpha"]]
    );
    rig.assert_nothing_refused();
}

#[tokio::test(start_paused = true)]
async fn instances_that_are_upgraded_to_the_latest_model_keep_serving() {
    let mut rig = Rig::default();
    rig.configure(json!({"loadBalancerSku": "basic", "primaryScaleSetName": "agents"}));
    rig.add(Machines::availability_set("control", 1).control_plane());
    let agents = rig.add(Machines::scale_set("agents", 3));
    rig.start().await;
    rig.expose(Service::new("web")).await;
    rig.stop();
    rig.azure(|azure| azure.upgrade_instances("agents"));
    assert_eq!(rig.serving("web"), agents);
    assert!(
        !rig.take_writes()
            .iter()
            .any(|call| call.is("POST", "upgrade"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_throttled_list_is_waited_out() {
    let mut rig = Rig::default();
    let hosts = rig.add(Machines::scale_set("pool", 2));
    let throttled = Fault::on(
        "GET",
        "/loadBalancers$",
        Effect::Refuse(Refusal::throttled(40)),
    )
    .times(2);
    rig.azure(|azure| azure.inject(throttled));
    rig.submit(Service::new("web"));
    rig.start().await;
    rig.run_for(Duration::from_secs(120)).await;
    assert_eq!(rig.serving("web"), hosts);
    let lists: Vec<_> = rig.azure(|azure| {
        azure
            .calls
            .iter()
            .filter(|c| c.is("GET", "/loadBalancers$"))
            .cloned()
            .collect()
    });
    for pair in lists[..3].windows(2) {
        assert!(
            pair[0].status == 429 && pair[1].at - pair[0].at >= Duration::from_secs(40),
            "{pair:#?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn failed_and_vanished_machines_in_the_pool_block_nothing() {
    let mut rig = Rig::default();
    rig.add(LoadBalancer::new("alpha", "alpha"));
    let workers = rig.add(Machines::standalone("worker", 2).in_pool("alpha/alpha"));
    rig.add(
        Machines::standalone("broken", 2)
            .in_pool("alpha/alpha")
            .unregistered(),
    );
    rig.azure(|azure| {
        azure.set_state("virtualMachines/broken-0", "Failed");
        azure.remove("virtualMachines/broken-1");
    });
    rig.start().await;
    let address = rig.expose(Service::new("web")).await;
    assert!(rig.cloud().reaches("203.0.113.9", &address, "Tcp", 80));
    assert!(rig.serving("web").ends_with(&workers));
    rig.delete_service("web").await;
}

#[tokio::test(start_paused = true)]
async fn a_conflict_is_retried_from_a_fresh_read() {
    let (mut rig, _) = Rig::started(1).await;
    rig.expose(Service::new("web")).await;
    let mut probe = Some(json!({"name": "by-hand", "properties": {"protocol": "Tcp", "port": 22}}));
    rig.azure(|azure| {
        azure.before_write(move |cloud, call| {
            if let Some(probe) = probe.take_if(|_| call.is("PUT", "/loadBalancers/alpha$")) {
                cloud.edit("loadBalancers/alpha", |balancer| {
                    balancer.prop_mut("probes").push(probe)
                });
            }
        });
    });
    rig.expose(Service::new("shop")).await;
    assert!(rig.take_writes().iter().any(|call| call.status == 412));
    assert!(
        rig.cloud()
            .get("loadBalancers/alpha")
            .child("probes", "by-hand")
            .is_some()
    );
}

#[tokio::test(start_paused = true)]
async fn every_list_is_read_to_its_last_page() {
    let mut rig = Rig::default();
    rig.azure(|azure| (azure.settings.page_size, azure.settings.empty_pages) = (2, true));
    let mut hosts = Vec::new();
    for name in ["aa", "ab", "ac"] {
        rig.add(LoadBalancer::new(name, "pool"));
        hosts.extend(rig.add(Machines::scale_set(name, 3)));
    }
    hosts.extend(rig.add(Machines::standalone("solo", 3)));
    let wanted = rig
        .azure(|azure| PublicIp::new("wanted").create(azure))
        .unwrap();
    rig.start().await;
    assert_eq!(
        rig.expose(Service::new("web").spec(json!({"loadBalancerIP": wanted})))
            .await,
        wanted
    );
    assert_eq!(rig.serving("web"), hosts);
    rig.assert_restart_writes_nothing().await;
}
