//! Until the policies have loaded, the controller still sets up Nodes and tightens access, but loosens nothing.

use std::time::Duration;

use testkit::prelude::*;

#[tokio::test(start_paused = true)]
async fn nodes_are_initialised_and_routed_and_access_is_tightened_but_nothing_is_loosened() {
    const RANGES: &str = "azure-allowed-ip-ranges";
    let mut rig = Rig::default();
    rig.enable_routes();
    rig.azure(|azure| azure.attach_route_table());
    let hosts = rig.add(Machines::scale_set("pool", 2));
    rig.start().await;
    let service = Service::new("web").annotate(RANGES, "198.51.100.0/24,203.0.113.0/24");
    let address = rig.expose(service).await;
    let reached = |rig: &Rig| {
        ["198.51.100.9", "203.0.113.9", "192.0.2.9"]
            .map(|source| rig.cloud().reaches(source, &address, "Tcp", 80))
    };

    rig.unload_policies();
    rig.start().await;
    rig.take_writes();
    let newcomer = rig.add(Machines::scale_set("late", 1).uninitialised());
    rig.set_annotation("web", RANGES, Some("198.51.100.0/24,192.0.2.0/24"));
    rig.run_for(Duration::from_secs(60)).await;
    assert_eq!(reached(&rig), [true, false, false]);
    let node = rig.kubernetes(|store| store.cluster.nodes[&*newcomer[0]].clone());
    assert!(node.taint(poolkeeper::model::UNINITIALISED_TAINT).is_none());
    assert!(
        rig.take_writes()
            .iter()
            .any(|call| call.to_string().contains("routeTables"))
    );
    assert_eq!(rig.serving("web"), hosts);
    assert_eq!(rig.warnings(), [""; 0]);

    rig.set_policies(Vec::new());
    rig.settle().await;
    assert_eq!(reached(&rig), [true, false, true]);
    assert_eq!(rig.serving("web").len(), 3);
}
