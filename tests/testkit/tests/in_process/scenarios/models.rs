//! A write of a scale set's model can start an upgrade of its instances, so the controller avoids it or warns.

use testkit::prelude::*;

const SET: &str = "virtualMachineScaleSets/pool";

fn with_model(patch: Value) -> (Rig, Vec<String>) {
    let rig = Rig::default();
    let hosts = rig.add(Machines::scale_set("pool", 2));
    rig.azure(|azure| azure.edit(SET, |set| arm_simulator::json::merge(set, &patch)));
    (rig, hosts)
}

fn model_writes(rig: &Rig) -> usize {
    rig.take_writes()
        .iter()
        .filter(|call| call.short_path() == SET)
        .count()
}

#[tokio::test(start_paused = true)]
async fn under_a_rolling_upgrade_policy_only_instances_are_written_unless_an_admin_opts_in() {
    let (mut rig, mut hosts) =
        with_model(json!({"properties": {"upgradePolicy": {"mode": "Rolling"}}}));
    rig.start().await;
    rig.expose(Service::new("web")).await;
    hosts.extend(rig.scale_out("pool", 1));
    rig.settle().await;
    assert_eq!(rig.serving("web"), hosts);
    assert!(rig.warnings().concat().contains("--allow-rolling-upgrades"));
    rig.delete_service("web").await;
    rig.assert_nothing_left();
    assert_eq!(model_writes(&rig), 0);

    rig.flag("--allow-rolling-upgrades");
    rig.start().await;
    rig.expose(Service::new("web")).await;
    assert_eq!(model_writes(&rig), 1);
}

#[tokio::test(start_paused = true)]
async fn under_an_automatic_upgrade_policy_the_write_comes_with_a_warning() {
    let (mut rig, hosts) =
        with_model(json!({"properties": {"upgradePolicy": {"mode": "Automatic"}}}));
    rig.start().await;
    rig.expose(Service::new("web")).await;
    assert_eq!(rig.serving("web"), hosts);
    assert!(
        rig.warnings()
            .concat()
            .contains("upgrade policy is Automatic")
    );
}

#[tokio::test(start_paused = true)]
async fn a_model_in_an_edge_zone_is_written_with_it() {
    let (mut rig, _) =
        with_model(json!({"extendedLocation": {"name": "losangeles", "type": "EdgeZone"}}));
    rig.start().await;
    rig.expose(Service::new("web")).await;
    rig.assert_nothing_refused();
    assert_eq!(model_writes(&rig), 1);
}
