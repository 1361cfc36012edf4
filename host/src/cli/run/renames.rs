//! Keeps a reload of azure.json from moving Services and routes away from resources that exist. If the old name names
//! nothing in Azure it was a mistake, and its correction is accepted.

use anyhow::{Result, bail};

use crate::{
    azure::{Arm, Class},
    model::{ResourceId, Settings},
};

/// Fails if the change from `old` to `new` would leave a resource that exists, or that may.
pub async fn check_change(arm: &Arm, old: &Settings, new: &Settings) -> Result<()> {
    for (keys, id) in left_behind(old, new) {
        let state = match arm.get(id.as_str(), &[]).await {
            Err(error) if error.class == Class::NotFound => continue,
            Err(_) => "cannot be read",
            Ok(_) => "exists",
        };
        bail!(
            "the change of {keys} is held, because {} {state} and what uses it would move. Credentials and tags are \
             taken up. Undo the change, or restart the controller if it is meant",
            id.describe()
        );
    }
    Ok(())
}

/// Each resource that `new` would stop using or use differently, with the key of azure.json that causes this.
fn left_behind(old: &Settings, new: &Settings) -> Vec<(&'static str, ResourceId)> {
    let differs = |name: fn(&Settings) -> Option<&str>| {
        name(old).map(str::to_lowercase) != name(new).map(str::to_lowercase)
    };
    // These say where public IPs and machines are, and which Basic load balancer is whose.
    let of_every_service = [
        ("subscriptionId", differs(|it| Some(&it.subscription))),
        ("resourceGroup", differs(|it| Some(&it.resource_group))),
        ("location", differs(|it| Some(&it.location))),
        (
            "privateLinkServiceResourceGroup",
            differs(|it| Some(&it.private_link_group)),
        ),
        (
            "primaryScaleSetName",
            differs(|it| it.primary_scale_set.as_deref()),
        ),
        (
            "primaryAvailabilitySetName",
            differs(|it| it.primary_availability_set.as_deref()),
        ),
    ];
    let changed = of_every_service.iter().find(|(_, differs)| *differs);
    let (mut left, kept) = (Vec::new(), configured_load_balancers(new));
    for id in configured_load_balancers(old) {
        match changed {
            Some((key, _)) => left.push((*key, id)),
            None if kept.contains(&id) => {}
            None => left.push(("a load balancer's name or resource group", id)),
        }
    }
    let named = |settings: &Settings| {
        [
            ("the subnet", settings.subnet(None)),
            ("the security group", settings.security_group.clone()),
            ("the route table", settings.route_table.clone()),
        ]
    };
    for ((keys, before), (_, after)) in named(old).into_iter().zip(named(new)) {
        if before != after {
            left.extend(before.map(|id| (keys, id)));
        }
    }
    left
}

/// The public and the internal load balancer of the default name and of each profile.
pub fn configured_load_balancers(settings: &Settings) -> Vec<ResourceId> {
    let mut names = vec![settings.default_load_balancer()];
    let profiles = settings.load_balancer_profiles.iter();
    names.extend(profiles.map(|profile| profile.name.clone()));
    let mut ids = Vec::new();
    for name in names {
        ids.extend([false, true].map(|internal| settings.load_balancer_id(&name, internal)));
    }
    ids
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::config::{self, Flags};

    fn left_by(changes: Value) -> Vec<String> {
        let mut file = json!({
            "subscriptionId": "home", "resourceGroup": "prod", "location": "westeurope", "vnetName": "net",
            "subnetName": "nodes", "securityGroupName": "guard", "useManagedIdentityExtension": true,
        });
        let read = |file: &Value| config::from_text(&file.to_string(), &Flags::default()).unwrap();
        let old = read(&file).settings;
        for (key, value) in changes.as_object().unwrap() {
            file[key] = value.clone();
        }
        let left = left_behind(&old, &read(&file).settings);
        left.iter().map(|(_, id)| id.name().to_owned()).collect()
    }

    #[test]
    fn only_a_name_that_is_given_up_leaves_something_behind() {
        let both = ["kubernetes", "kubernetes-internal"];
        assert_eq!(left_by(json!({"loadBalancerName": "other"})), both);
        assert_eq!(left_by(json!({"loadBalancerResourceGroup": "net"})), both);
        assert_eq!(left_by(json!({"primaryScaleSetName": "pool"})), both);
        assert_eq!(left_by(json!({"subnetName": "spare"})), ["nodes"]);
        assert_eq!(left_by(json!({"securityGroupName": null})), ["guard"]);
        let harmless = json!({
            "tags": "team=red", "routeTableName": "first", "loadBalancerName": "Kubernetes", "securityGroupName": "GUARD",
        });
        assert_eq!(left_by(harmless), [""; 0]);
    }
}
