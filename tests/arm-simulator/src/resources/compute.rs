//! Checks writes to VMs, scale sets and instances, and carries a scale set's model and capacity to its instances.

use serde_json::{Value, json};

use super::membership;
use crate::{
    cloud::{
        Cloud, Entry, Power, guid,
        id::{Kind, name_of, parent_of},
        links::{ip_configurations, nic_configurations, nic_configurations_pointer},
    },
    json::{Json, merge},
    refusal::{ArmResult, Refusal, require},
};

pub(crate) fn is_flexible(scale_set: &Value) -> bool {
    scale_set.prop("orchestrationMode").is("Flexible")
}

pub(crate) fn inactive_instance(id: &str) -> Refusal {
    let message = format!(
        "The provided instanceId {} is not an active Virtual Machine Scale Set VM instanceId.",
        name_of(id)
    );
    Refusal::new(400, "InvalidParameter", message)
}

/// A Compute PUT changes only the sections that it holds.
pub(super) fn keep_omitted_sections(
    cloud: &Cloud,
    kind: Kind,
    id: &str,
    body: &mut Value,
) -> ArmResult {
    let old = cloud.entry(id);
    if kind == Kind::Instance && old.is_none_or(|old| old.state() == "Deleting") {
        return Err(inactive_instance(id));
    }
    let Some(old) = old else { return Ok(()) };
    let located = kind == Kind::Instance || body["location"].is_string();
    require!(
        located,
        "LocationRequired",
        "The location property is required."
    );
    require!(
        kind == Kind::Instance || body["extendedLocation"] == old.body["extendedLocation"],
        "InvalidExtendedLocation",
        "{id} cannot change its extended location."
    );
    body.unset("instanceView");
    let mut whole = old.body.clone();
    if body["tags"].is_object() {
        whole["tags"] = json!({});
    }
    merge(&mut whole, body);
    if kind == Kind::Instance {
        whole["sku"] = old.body["sku"].clone();
        whole.unset("networkProfile");
    }
    *body = whole;
    Ok(())
}

pub(super) fn admit_vm(cloud: &Cloud, body: &Value) -> ArmResult {
    let nics = body.prop("networkProfile")["networkInterfaces"]
        .items()
        .iter()
        .map(|nic| nic["id"].text());
    let targets = nics
        .chain(body.link("availabilitySet"))
        .chain(body.link("virtualMachineScaleSet"));
    for target in targets {
        cloud.body(target).ok_or_else(|| Refusal::missing(target))?;
    }
    Ok(())
}

pub(super) fn admit_network_profile(
    cloud: &Cloud,
    kind: Kind,
    old: Option<&Value>,
    body: &mut Value,
) -> ArmResult {
    let id = body["id"].text().to_owned();
    for nic in body
        .pointer_mut(nic_configurations_pointer(kind))
        .map_or(&mut [][..], Json::items_mut)
    {
        nic.list_mut("ipConfigurations")
            .iter_mut()
            .for_each(membership::normalise_ip_configuration);
    }
    let configurations = ip_configurations(kind, body);
    require!(
        !configurations.is_empty() || is_flexible(body),
        "InvalidParameter",
        "The network profile of {id} must have an IP configuration."
    );
    for subnet in configurations
        .iter()
        .map(|(_, configuration)| configuration.link("subnet").unwrap_or_default())
    {
        cloud
            .body(subnet)
            .ok_or_else(|| Refusal::bad_reference(subnet, &id))?;
    }
    require!(
        !is_flexible(body)
            || configurations.is_empty()
            || body.prop("virtualMachineProfile")["networkProfile"]["networkApiVersion"]
                .is_string(),
        "InvalidParameter",
        "The network profile of flexible scale set {id} must have a networkApiVersion."
    );
    membership::check_requested_pools(cloud, kind, old, body)?;
    if kind == Kind::Instance {
        let set = cloud
            .scale_set_of(&id)
            .ok_or_else(|| Refusal::missing(parent_of(&id)))?;
        if set.state() == "Deleting" {
            return Err(Refusal::being_deleted(set.id()));
        }
        *body.prop_mut("latestModelApplied") = follows_model(&set.body, body).into();
    }
    Ok(())
}

fn follows_model(model: &Value, instance: &Value) -> bool {
    nic_configurations(Kind::ScaleSet, model) == nic_configurations(Kind::Instance, instance)
}

/// Carries a changed model to the instances as the upgrade policy says, and makes their number match the capacity.
pub(super) fn after_model_write(cloud: &mut Cloud, id: &str, old: Option<&Value>) {
    let Some(model) = cloud.body(id).filter(|model| !is_flexible(model)).cloned() else {
        return;
    };
    let mut instances = cloud.instance_ids(id);
    if old
        .is_some_and(|old| old.prop("virtualMachineProfile") != model.prop("virtualMachineProfile"))
    {
        let automatic = !model.prop("upgradePolicy")["mode"].is("Manual");
        for instance in &instances {
            let Some(entry) = cloud.entry_mut(instance) else {
                continue;
            };
            *entry.body.prop_mut("latestModelApplied") = follows_model(&model, &entry.body).into();
            if automatic
                && entry.body.prop("protectionPolicy")["protectFromScaleSetActions"] != true
            {
                upgrade(cloud, instance);
            }
        }
    }
    let capacity = model["sku"]["capacity"].as_u64().unwrap_or(0) as usize;
    instances.sort_by_key(|instance| name_of(instance).parse::<u64>().ok());
    for surplus in instances.iter().skip(capacity) {
        cloud.discard(surplus);
    }
    for _ in instances.len()..capacity {
        // As in Azure, a set that cannot get addresses stays below its capacity.
        if add_instance(cloud, id).is_err() {
            break;
        }
    }
}

/// Resets an instance's network configuration to the model's.
pub(crate) fn upgrade(cloud: &mut Cloud, instance: &str) {
    let Some(set) = cloud.scale_set_of(instance) else {
        return;
    };
    let nics =
        json!({"networkInterfaceConfigurations": nic_configurations(Kind::ScaleSet, &set.body)});
    cloud.edit(instance, |body| {
        *body.prop_mut("networkProfileConfiguration") = nics;
        *body.prop_mut("latestModelApplied") = true.into();
    });
}

/// Changes the capacity of the set that `id` names or lies within, leaving its instances as they are.
pub(crate) fn add_capacity(cloud: &mut Cloud, id: &str, change: i64) {
    let set = if Kind::of(id) == Some(Kind::Instance) {
        parent_of(id)
    } else {
        id
    };
    if let Some(entry) = cloud.entry_mut(set) {
        entry.body["sku"]["capacity"] =
            (entry.body["sku"]["capacity"].as_i64().unwrap_or(0) + change).into();
        entry.revision += 1;
    }
}

/// Creates the next instance of a uniform scale set from its model, and returns its id.
pub(crate) fn add_instance(cloud: &mut Cloud, set: &str) -> ArmResult<String> {
    let model = cloud
        .body(set)
        .ok_or_else(|| Refusal::missing(set))?
        .clone();
    let number = cloud.next_number(set);
    let mut addresses = Vec::new();
    for (_, configuration) in ip_configurations(Kind::ScaleSet, &model) {
        let ipv6 = configuration.prop("privateIPAddressVersion").is("IPv6");
        addresses.push(cloud.subnet_address(
            configuration.link("subnet").unwrap_or_default(),
            ipv6,
            &addresses,
        )?);
    }
    let (id, profile) = (
        format!("{}/virtualMachines/{number}", model["id"].text()),
        model.prop("virtualMachineProfile"),
    );
    let mut os_profile = profile["osProfile"].clone();
    let name = format!(
        "{}{}",
        os_profile["computerNamePrefix"].text(),
        base36(number)
    );
    merge(
        &mut os_profile,
        &json!({"computerName": name, "computerNamePrefix": null}),
    );
    let mut body = json!({
        "id": id,
        "name": format!("{}_{number}", model["name"].text()),
        "type": Kind::Instance.type_name(),
        "location": model["location"],
        "instanceId": number.to_string(),
        "sku": {"name": model["sku"]["name"], "tier": "Standard"},
        "properties": {
            "provisioningState": "Succeeded",
            "latestModelApplied": true,
            "modelDefinitionApplied": "VirtualMachineScaleSet",
            "vmId": guid(cloud.next_serial()),
            "hardwareProfile": {"vmSize": model["sku"]["name"]},
            "osProfile": os_profile,
            "storageProfile": profile["storageProfile"],
            "networkProfileConfiguration": {"networkInterfaceConfigurations": nic_configurations(Kind::ScaleSet, &model)},
        },
    });
    if let zones @ [_, ..] = model["zones"].items() {
        body["zones"] = json!([zones[number % zones.len()]]);
    }
    cloud.store(Entry {
        kind: Kind::Instance,
        body,
        revision: 1,
        power: Power::Running,
        addresses,
    });
    Ok(id)
}

fn base36(number: usize) -> String {
    let digit = |place| char::from_digit((number / 36usize.pow(place) % 36) as u32, 36);
    (0..6)
        .rev()
        .filter_map(digit)
        .collect::<String>()
        .to_ascii_uppercase()
}
