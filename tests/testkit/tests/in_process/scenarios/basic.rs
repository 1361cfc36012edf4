//! A cluster whose configuration has changed from Basic to Standard.

use testkit::prelude::*;

#[tokio::test(start_paused = true)]
async fn a_basic_load_balancer_and_its_address_are_never_deleted_unasked() {
    let mut rig = Rig::default();
    let hosts = rig.add(Machines::scale_set("pool", 2));
    rig.configure(json!({"loadBalancerSku": "basic"}));
    rig.start().await;
    let address = rig.expose(Service::new("web")).await;
    rig.take_writes();

    rig.configure(json!({"loadBalancerSku": "standard"}));
    rig.start().await;
    rig.create(Service::new("shop")).await;
    assert!(!rig.take_writes().iter().any(|call| call.method == "DELETE"));
    assert_eq!(
        rig.cloud().get("loadBalancers/alpha")["sku"]["name"],
        "Basic"
    );
    assert_eq!((rig.address("web"), rig.serving("web")), (address, hosts));
    assert!(
        rig.warnings()
            .iter()
            .any(|warning| warning.contains("Basic"))
    );
}
