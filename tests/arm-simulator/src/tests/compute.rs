//! Scale sets: the model, its instances, and what a careless write does to them.

use super::*;

const SET: &str = "virtualMachineScaleSets/web";
const POOL: &str = "loadBalancers/front/backendAddressPools/pool";

fn nics_in(cloud: &Cloud, pools: &[&str]) -> Value {
    let mut profile = cloud.get(SET).prop("virtualMachineProfile")["networkProfile"].clone();
    set_pools(
        cloud,
        &mut profile["networkInterfaceConfigurations"][0],
        pools,
    );
    profile
}

fn set_model_pools(cloud: &mut Cloud, pools: &[&str]) -> Result<Value, Refusal> {
    cloud.put(
        SET,
        json!({"properties": {"virtualMachineProfile": {"networkProfile": nics_in(cloud, pools)}}}),
    )
}

fn set_instance_pools(cloud: &mut Cloud, instance: u32, pools: &[&str]) -> Result<Value, Refusal> {
    let body = json!({"properties": {"networkProfileConfiguration": nics_in(cloud, pools)}});
    cloud.put(&format!("{SET}/virtualMachines/{instance}"), body)
}

#[test]
fn a_model_write_keeps_what_it_omits_and_reaches_only_new_instances() {
    let mut cloud = cloud();
    let model = set_model_pools(&mut cloud, &[]).unwrap();
    assert_eq!(model["sku"]["capacity"], 2);
    assert!(model.prop("virtualMachineProfile")["storageProfile"].is_object());
    assert!(
        !model
            .to_string()
            .contains("loadBalancerBackendAddressPools"),
        "an emptied list is absent"
    );
    cloud.scale_out("web", 1).unwrap();
    assert_eq!(cloud.members(POOL), ["web000000", "web000001"]);
    assert_eq!(
        cloud
            .get(&format!("{SET}/virtualMachines/0"))
            .prop("latestModelApplied"),
        false
    );
}

#[test]
fn automatic_upgrades_spare_only_protected_instances() {
    let mut cloud = cloud();
    cloud.edit(SET, |set| {
        set.prop_mut("upgradePolicy")["mode"] = "Automatic".into()
    });
    cloud.edit(&format!("{SET}/virtualMachines/1"), |instance| {
        *instance.prop_mut("protectionPolicy") = json!({"protectFromScaleSetActions": true});
    });
    set_model_pools(&mut cloud, &[]).unwrap();
    assert_eq!(cloud.members(POOL), ["web000001"]);
}

#[test]
fn upgrading_an_instance_resets_its_pools_to_the_models() {
    let mut azure = simulator();
    assert_eq!(
        set_instance_pools(&mut azure, 0, &[])
            .unwrap()
            .prop("latestModelApplied"),
        false
    );
    assert_eq!(azure.members(POOL), ["web000001"]);
    azure.send(
        "POST",
        &format!("{SET}/manualupgrade"),
        json!({"instanceIds": ["0"]}),
    );
    assert_eq!(azure.members(POOL), ["web000000", "web000001"]);
}

#[test]
fn a_cached_sku_resets_the_capacity() {
    let mut cloud = cloud();
    let stale = cloud.get(SET);
    cloud.scale_out("web", 1).unwrap();
    cloud.put(SET, stale).unwrap();
    assert!(cloud.has_machine("web000001") && !cloud.has_machine("web000002"));
}

#[test]
fn a_pool_cannot_go_while_a_model_or_an_instance_names_it() {
    let mut cloud = cloud();
    let in_use = "LoadBalancerBackendAddressPoolInUseByVirtualMachineScaleSet";
    assert_eq!(
        cloud.delete(BALANCER).unwrap_err().code,
        "LoadBalancerInUseByVirtualMachineScaleSet"
    );
    set_model_pools(&mut cloud, &[]).unwrap();
    assert_eq!(cloud.delete(POOL).unwrap_err().code, in_use);
    cloud.upgrade_instances("web");
    set_model_pools(&mut cloud, &["front/pool"]).unwrap();
    assert_eq!(cloud.delete(POOL).unwrap_err().code, in_use);
    set_model_pools(&mut cloud, &[]).unwrap();
    cloud.delete(BALANCER).unwrap();
}

#[test]
fn a_set_is_refused_a_second_public_load_balancer() {
    let refusal = set_model_pools(&mut cloud(), &["front/pool", "back/pool"]).unwrap_err();
    assert_eq!(
        refusal.code,
        "VMScaleSetCannotUseMultipleLoadBalancersOfSameType"
    );
}

#[test]
fn what_is_going_or_gone_takes_no_write() {
    let mut cloud = cloud();
    cloud.remove_machine("web000000");
    let refusal = set_instance_pools(&mut cloud, 0, &[]).unwrap_err();
    assert!(
        refusal
            .message
            .contains("not an active Virtual Machine Scale Set VM instanceId"),
        "{refusal}"
    );
    cloud.set_state(SET, "Deleting");
    assert!(
        set_model_pools(&mut cloud, &[])
            .unwrap_err()
            .message
            .contains("marked for deletion")
    );
}

#[test]
fn the_nics_of_a_set_need_a_compute_version_and_a_uniform_set() {
    let mut azure = simulator();
    Machines::flexible("flex", 1).build(&mut azure).unwrap();
    assert_eq!(
        azure
            .fetch(&format!("{SET}/networkInterfaces?api-version=2018-10-01"))
            .body["value"]
            .items()
            .len(),
        2
    );
    let with_network_version =
        azure.fetch(&format!("{SET}/networkInterfaces?api-version=2025-05-01"));
    assert_eq!(
        with_network_version.error(),
        (400, "NoRegisteredProviderFound")
    );
    assert_eq!(
        azure
            .fetch("virtualMachineScaleSets/flex/networkInterfaces")
            .error(),
        (404, "NotFound")
    );
}

#[test]
fn power_state_comes_only_with_an_instance_view() {
    let mut azure = simulator();
    azure.set_power("db-0", Power::Deallocated);
    let everywhere = format!(
        "/subscriptions/{}/providers/Microsoft.Compute/virtualMachines",
        azure.site.subscription
    );
    let mut shows_power = |path: &str| {
        azure
            .fetch(path)
            .body
            .to_string()
            .contains("PowerState/deallocated")
    };
    assert!(!shows_power("virtualMachines/db-0"));
    assert!(shows_power("virtualMachines/db-0?$expand=instanceView"));
    assert!(shows_power(&format!("{everywhere}?statusOnly=true")));
    assert_eq!(
        azure
            .fetch(&format!(
                "{}?$expand=instanceView",
                azure.id("virtualMachines")
            ))
            .status,
        400
    );
}
