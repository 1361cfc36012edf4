//! The reverse index: for each resource, address or DNS label, the parts of other resources that use it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use serde_json::Value;

use super::{
    Entry,
    id::{Kind, key, parent_of},
};
use crate::json::Json;

pub(crate) const POOLS: &str = "loadBalancerBackendAddressPools";

#[derive(Clone, Debug, Default)]
pub(crate) struct Links {
    users: Arc<BTreeMap<Arc<str>, Arc<BTreeSet<String>>>>,
}

impl Links {
    /// The ids of whatever uses `target`.
    pub fn users<'a>(&'a self, target: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.users
            .get(key(target).as_str())
            .into_iter()
            .flat_map(|users| users.iter().map(String::as_str))
    }

    pub fn count(&self, target: &str) -> usize {
        self.users
            .get(key(target).as_str())
            .map_or(0, |users| users.len())
    }

    /// The scale-set models that name a pool.
    pub fn models<'a>(&'a self, pool: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.users(&model_key(pool))
    }

    /// Swaps the links of one version of a resource for those of the next. Returns the targets whose users changed.
    pub fn replace(&mut self, old: Option<&Entry>, new: Option<&Entry>) -> Vec<String> {
        let (old, new) = (
            old.map(links_of).unwrap_or_default(),
            new.map(links_of).unwrap_or_default(),
        );
        for (target, user) in old.difference(&new) {
            let index = Arc::make_mut(&mut self.users);
            if let Some(users) = index.get_mut(target.as_str()) {
                Arc::make_mut(users).remove(user);
                if users.is_empty() {
                    index.remove(target.as_str());
                }
            }
        }
        for (target, user) in new.difference(&old) {
            let index = Arc::make_mut(&mut self.users);
            Arc::make_mut(index.entry(target.as_str().into()).or_default()).insert(user.clone());
        }
        old.symmetric_difference(&new)
            .map(|(target, _)| target.clone())
            .collect()
    }
}

fn model_key(pool: &str) -> String {
    format!("model {pool}")
}

/// The key of a public address, or of a private one in any virtual network.
pub(crate) fn address_key(address: &str) -> String {
    address.parse::<IpAddr>().map_or_else(
        |_| format!("address {address}"),
        |parsed| format!("address {parsed}"),
    )
}

pub(crate) fn dns_key(public_ip: &Value) -> Option<String> {
    let label = public_ip.prop("dnsSettings")["domainNameLabel"].as_str()?;
    Some(format!(
        "dns {label} {} {}",
        public_ip["location"].text(),
        public_ip.prop("publicIPAddressVersion").text()
    ))
}

/// The key under which a machine is found by its computer name.
pub(crate) fn computer_name_key(computer_name: &str) -> String {
    format!("host {computer_name}")
}

/// Where a scale set or an instance keeps its NIC configurations.
pub(crate) fn nic_configurations_pointer(kind: Kind) -> &'static str {
    match kind {
        Kind::ScaleSet => {
            "/properties/virtualMachineProfile/networkProfile/networkInterfaceConfigurations"
        }
        _ => "/properties/networkProfileConfiguration/networkInterfaceConfigurations",
    }
}

pub(crate) fn nic_configurations(kind: Kind, body: &Value) -> &[Value] {
    body.pointer(nic_configurations_pointer(kind))
        .map_or(&[], Json::items)
}

/// The IP configurations of a NIC, a scale-set model or an instance, each with its id.
pub(crate) fn ip_configurations(kind: Kind, body: &Value) -> Vec<(String, &Value)> {
    let id = body["id"].text();
    let nics: Vec<(String, &Value)> = match kind {
        Kind::Nic => vec![(id.to_owned(), body)],
        _ => nic_configurations(kind, body)
            .iter()
            .map(|nic| {
                (
                    format!("{id}/networkInterfaces/{}", nic["name"].text()),
                    nic,
                )
            })
            .collect(),
    };
    let mut found = Vec::new();
    for (nic_id, nic) in nics {
        for configuration in nic.list("ipConfigurations") {
            found.push((
                format!("{nic_id}/ipConfigurations/{}", configuration["name"].text()),
                configuration,
            ));
        }
    }
    found
}

pub(crate) fn pools_of(configuration: &Value) -> impl Iterator<Item = &str> {
    configuration
        .list(POOLS)
        .iter()
        .map(|pool| pool["id"].text())
}

/// The scale set or availability set of the machine that owns an IP configuration.
pub(crate) fn vm_set_of(cloud: &super::Cloud, member: &str) -> Option<String> {
    let owner = super::id::owner_of(member);
    match Kind::of(member)? {
        Kind::ScaleSet => Some(key(owner)),
        Kind::Instance => Some(key(parent_of(owner))),
        _ => {
            let vm = cloud.body(cloud.links.users(owner).next()?)?;
            vm.link("availabilitySet")
                .or(vm.link("virtualMachineScaleSet"))
                .or(vm["id"].as_str())
                .map(key)
        }
    }
}

/// Each thing that a resource uses, with the id of the part that uses it.
fn links_of(entry: &Entry) -> BTreeSet<(String, String)> {
    let (body, id) = (&entry.body, entry.id());
    let mut links = BTreeSet::new();
    let mut link = |target: Option<&str>, user: &str| {
        if let Some(target) = target {
            links.insert((key(target), user.to_owned()));
        }
    };
    let private_address = |part: &Value| part.prop("privateIPAddress").as_str().map(address_key);
    link(
        body.prop("osProfile")["computerName"]
            .as_str()
            .map(computer_name_key)
            .as_deref(),
        id,
    );
    match entry.kind {
        Kind::LoadBalancer => {
            for frontend in body.list("frontendIPConfigurations") {
                link(frontend.link("publicIPAddress"), frontend["id"].text());
                link(private_address(frontend).as_deref(), frontend["id"].text());
            }
        }
        Kind::PublicIp => {
            link(body.link("publicIPPrefix"), id);
            link(
                body.prop("ipAddress").as_str().map(address_key).as_deref(),
                id,
            );
            link(dns_key(body).as_deref(), id);
        }
        Kind::Nic | Kind::Instance => {
            link(body.link("networkSecurityGroup"), id);
            for (index, (user, configuration)) in
                ip_configurations(entry.kind, body).into_iter().enumerate()
            {
                pools_of(configuration).for_each(|pool| link(Some(pool), &user));
                link(configuration.link("publicIPAddress"), &user);
                let own = entry
                    .addresses
                    .get(index)
                    .map(|address| address_key(&address.to_string()));
                link(
                    own.or_else(|| private_address(configuration)).as_deref(),
                    &user,
                );
            }
        }
        Kind::ScaleSet => {
            for (_, configuration) in ip_configurations(entry.kind, body) {
                pools_of(configuration).for_each(|pool| link(Some(&model_key(pool)), id));
            }
            link(
                body.prop("virtualMachineProfile")["networkProfile"]["healthProbe"]["id"].as_str(),
                id,
            );
        }
        Kind::VirtualNetwork => {
            for subnet in body.list("subnets") {
                link(subnet.link("networkSecurityGroup"), subnet["id"].text());
                link(subnet.link("routeTable"), subnet["id"].text());
            }
        }
        Kind::PrivateLinkService => {
            for frontend in body.list("loadBalancerFrontendIpConfigurations") {
                link(frontend["id"].as_str(), id);
            }
            for configuration in body.list("ipConfigurations") {
                link(
                    private_address(configuration).as_deref(),
                    configuration["id"].text(),
                );
            }
        }
        Kind::Vm => {
            link(body.link("availabilitySet"), id);
            link(body.link("virtualMachineScaleSet"), id);
            for nic in body.prop("networkProfile")["networkInterfaces"].items() {
                link(nic["id"].as_str(), id);
            }
        }
        Kind::PublicIpPrefix | Kind::SecurityGroup | Kind::RouteTable | Kind::AvailabilitySet => {}
    }
    links
}
