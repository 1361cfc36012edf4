//! Nodes with another provider's ID, as k3s gives to Azure machines.

use std::time::Duration;

use testkit::prelude::*;

fn with_k3s_id(machines: Machines) -> Machines {
    machines.node(json!({"spec": {"providerID": "k3s://node"}}))
}

#[tokio::test(start_paused = true)]
async fn such_a_node_joins_and_leaves_by_name_unless_it_is_labelled_unmanaged() {
    let mut rig = Rig::default();
    let vms = rig.add(with_k3s_id(Machines::availability_set("db", 2)));
    let instances = rig.add(with_k3s_id(Machines::scale_set("web", 1)));
    rig.add(
        with_k3s_id(Machines::standalone("other", 1))
            .label("kubernetes.azure.com/managed", "false"),
    );
    rig.start().await;
    rig.expose(Service::new("web")).await;
    assert_eq!(rig.serving("web"), [&vms[..], &instances].concat());

    let label = json!({"node.kubernetes.io/exclude-from-external-load-balancers": "true"});
    rig.patch_node(&vms[0], json!({"metadata": {"labels": label}}));
    rig.settle().await;
    assert_eq!(rig.serving("web"), [&vms[1..], &instances].concat());
    assert_eq!(rig.warnings(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn without_a_machine_it_gets_a_warning_and_is_never_deleted() {
    let mut rig = Rig::default();
    rig.flag("--controllers=service,cloud-node-lifecycle");
    let vms = rig.add(with_k3s_id(Machines::availability_set("db", 2)));
    rig.azure(|azure| azure.remove_machine(&vms[0]));
    rig.kubernetes(|store| store.set_ready(&vms[0], false));
    rig.start().await;
    rig.expose(Service::new("web")).await;
    rig.run_for(Duration::from_secs(3600)).await;
    assert!(rig.kubernetes(|store| store.node(&vms[0]).is_some()));
    let warnings = rig.warnings().concat();
    assert!(
        warnings.contains("label it kubernetes.azure.com/managed=false"),
        "{warnings}"
    );
}
