//! Puts one `Read` to ARM and shrinks the reply as it arrives.

use std::time::Duration;

use serde_json::Value;

use crate::{
    azure::{Arm, ArmError, Class},
    model::{ArmJson, Collection, InstanceAddresses, Kind, Read, Resource, ResourceId, Settings},
};

const INSTANCE_VIEW: &[(&str, &str)] = &[("$expand", "instanceView")];

pub(super) enum Found {
    /// The resource asked for, or the whole collection.
    Resources(Vec<Resource>),
    Absent {
        group_missing: bool,
    },
    Zones(Vec<String>),
    Addresses(ResourceId, InstanceAddresses),
}

pub(super) struct ReadFailure {
    pub message: String,
    pub retry_after: Option<Duration>,
    /// Azure would answer the same again.
    pub is_refusal: bool,
}

impl From<ArmError> for ReadFailure {
    fn from(error: ArmError) -> Self {
        Self {
            message: error.to_string(),
            retry_after: error.retry_after,
            is_refusal: matches!(error.class, Class::Refused | Class::Forbidden),
        }
    }
}

impl ReadFailure {
    fn unreadable(what: &str) -> Self {
        Self {
            message: format!("Azure's reply for {what} does not describe the resource asked for"),
            retry_after: None,
            is_refusal: false,
        }
    }
}

pub(super) async fn fetch(
    arm: &Arm,
    settings: &Settings,
    read: &Read,
) -> Result<Found, ReadFailure> {
    match read {
        Read::Get(id) | Read::Direct(id) => get(arm, id).await,
        Read::List(collection) => list(arm, settings, collection).await,
        Read::Addresses(set) => instance_addresses(arm, set).await,
        Read::Zones => zones(arm, settings).await,
    }
}

async fn get(arm: &Arm, id: &ResourceId) -> Result<Found, ReadFailure> {
    let query = if matches!(id.kind(), Kind::Vm | Kind::Instance) {
        INSTANCE_VIEW
    } else {
        &[]
    };
    match arm.get(id.as_str(), query).await.map(Resource::from_arm) {
        Ok(Some(resource)) if resource.id() == id => Ok(Found::Resources(vec![resource])),
        Ok(_) => Err(ReadFailure::unreadable(&id.describe())),
        Err(error) => absence(error),
    }
}

async fn list(
    arm: &Arm,
    settings: &Settings,
    collection: &Collection,
) -> Result<Found, ReadFailure> {
    let with_view =
        collection.kind() == Kind::Instance && !settings.list_instances_without_power_state;
    let (mut resources, mut complete) = (Vec::new(), true);
    let keep = |item| match Resource::from_arm(item) {
        Some(resource) => resources.push(resource),
        None => complete = false,
    };
    match arm
        .list(
            collection.as_str(),
            if with_view { INSTANCE_VIEW } else { &[] },
            keep,
        )
        .await
    {
        Ok(()) if complete => Ok(Found::Resources(resources)),
        Ok(()) => Err(ReadFailure::unreadable(collection.as_str())),
        Err(error) => absence(error),
    }
}

fn absence(error: ArmError) -> Result<Found, ReadFailure> {
    match error.class {
        Class::NotFound => Ok(Found::Absent {
            group_missing: error.code.eq_ignore_ascii_case("ResourceGroupNotFound"),
        }),
        _ => Err(error.into()),
    }
}

async fn instance_addresses(arm: &Arm, set: &ResourceId) -> Result<Found, ReadFailure> {
    let mut addresses = InstanceAddresses::default();
    let nics = arm
        .list(set.children("networkInterfaces").as_str(), &[], |nic| {
            addresses.add_nic(nic)
        })
        .await;
    nics.or_else(|error| absence(error).map(drop))?;
    if addresses.has_public_ips() {
        arm.list(set.children("publicIPAddresses").as_str(), &[], |ip| {
            addresses.add_public_ip(&ip)
        })
        .await?;
    }
    Ok(Found::Addresses(set.clone(), addresses))
}

async fn zones(arm: &Arm, settings: &Settings) -> Result<Found, ReadFailure> {
    let path = format!(
        "/subscriptions/{}/providers/Microsoft.Compute",
        settings.subscription
    );
    let provider = arm.get(&path, &[]).await?;
    // Regions are given by display name, such as `West Europe`.
    let is = |value: &Value, name: &str| {
        value
            .text()
            .replace(' ', "")
            .eq_ignore_ascii_case(&name.replace(' ', ""))
    };
    let mut zones: Vec<String> = (provider["resourceTypes"].items().iter())
        .filter(|entry| is(&entry["resourceType"], "virtualMachines"))
        .flat_map(|entry| entry["zoneMappings"].items())
        .filter(|mapping| is(&mapping["location"], &settings.location))
        .flat_map(|mapping| mapping["zones"].items())
        .map(|zone| zone.text().into())
        .collect();
    zones.sort();
    zones.dedup();
    Ok(Found::Zones(zones))
}
