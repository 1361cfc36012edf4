//! What a case says that Azure has now: load balancers, their pools and the members of those.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{
    format::{CasePool, CaseSku, service_key},
    machines,
};
use crate::model::{
    ArmJson, FRONTENDS, Family, POOL_ADDRESSES, POOLS, PoolChoice, PoolEdit, PoolType, RULES,
    Resource, ResourceId, Service, Sku, Snapshot, Topology, is_resource_name, names,
    service::RequestedAddress,
};

/// Above the serial numbers of nodes, so that no frontend gets a node's address.
const FIRST_FRONTEND_SERIAL: u32 = 100_000;

#[derive(Default)]
struct LoadBalancerBuilder {
    load_balancers: BTreeMap<ResourceId, Value>,
    public_ips: Vec<Value>,
    joins: Vec<(ResourceId, PoolEdit)>,
    frontends: u32,
}

pub fn add(snapshot: &mut Snapshot, pools: &[(String, CasePool)]) -> Result<()> {
    let mut builder = LoadBalancerBuilder::default();
    let topology = Topology::new(snapshot);
    for (name, description) in pools {
        builder
            .add(&topology, name, description)
            .with_context(|| format!("pools: {name}"))?;
    }
    for resource in builder
        .load_balancers
        .into_values()
        .chain(builder.public_ips)
        .filter_map(Resource::from_arm)
    {
        snapshot.azure.insert(resource);
    }
    for (id, join) in builder.joins {
        snapshot
            .azure
            .profiles
            .entry(id)
            .and_modify(|profile| *profile = profile.edited(&[join]).into());
    }
    Ok(())
}

impl LoadBalancerBuilder {
    fn add(&mut self, topology: &Topology, name: &str, description: &CasePool) -> Result<()> {
        let Snapshot {
            settings, cluster, ..
        } = topology.snapshot;
        let (balancer_name, pool_name) = name
            .split_once('/')
            .filter(|(balancer, pool)| is_resource_name(balancer) && is_resource_name(pool))
            .context("write a pool as LOAD-BALANCER/POOL, such as kubernetes/kubernetes")?;
        let balancer = settings.load_balancers().member(balancer_name);
        let pool = balancer.child(POOLS, pool_name);
        let choice = topology
            .services
            .iter()
            .find_map(|service| topology.pool_choice(service, pool_name));
        let (choice, family) = choice.unwrap_or((PoolChoice::Shared, Family::IPv4));

        let mut addresses = Vec::new();
        for member in &description.members {
            let position = topology
                .node_position(member)
                .with_context(|| format!("there is no node {member}"))?;
            let node_machine = topology.node_machines[position as usize];
            if settings.pool_type == PoolType::Ip || choice == PoolChoice::PerService {
                let address = node_machine
                    .node
                    .internal_ip(family)
                    .with_context(|| format!("{member} has no {family} address"))?;
                addresses.push(json!({"name": member, "properties": {"ipAddress": address}}));
            } else {
                let profile = node_machine
                    .profile
                    .filter(|profile| profile.config_for(family).is_some());
                let profile = profile.with_context(|| {
                    format!("{member} has no machine with {family} to be a member")
                })?;
                self.joins.push((
                    profile.id.clone(),
                    PoolEdit::Join {
                        pool: pool.clone(),
                        family,
                    },
                ));
            }
        }

        let new = || json!({"id": balancer, "name": balancer_name, "sku": {"name": settings.sku}});
        let mut json = self.load_balancers.remove(&balancer).unwrap_or_else(new);
        match description.sku {
            Some(CaseSku::Basic) => json["sku"]["name"] = json!(Sku::Basic),
            Some(CaseSku::Standard) => json["sku"]["name"] = json!(Sku::Standard),
            None => {}
        }
        json.list_mut(POOLS)
            .push(json!({"name": pool_name, "properties": {POOL_ADDRESSES: addresses}}));
        for name in &description.services {
            let service = cluster
                .services
                .get(&service_key(name))
                .with_context(|| format!("there is no Service {name}"))?;
            self.attach(topology, &mut json, &pool, service, family);
        }
        if description.outbound {
            let rule = json!({"name": format!("outbound-{pool_name}"), "properties": {"backendAddressPool": {"id": pool}}});
            json.list_mut("outboundRules").push(rule);
        }
        let foreign = |number| json!({"name": format!("other-{pool_name}-{number}"), "properties": {"protocol": "Tcp"}});
        json.list_mut(RULES)
            .extend((0..description.other_rules).map(foreign));
        self.load_balancers.insert(balancer, json);
        Ok(())
    }

    /// Gives a Service its frontend and rules on a load balancer.
    fn attach(
        &mut self,
        topology: &Topology,
        json: &mut Value,
        pool: &ResourceId,
        service: &Service,
        family: Family,
    ) {
        let settings = &topology.snapshot.settings;
        self.frontends += 1;
        let address = match service.pin(family) {
            Some(RequestedAddress::Address(address)) => *address,
            _ => machines::address(family, FIRST_FRONTEND_SERIAL + self.frontends),
        };
        let properties = if names::is_internal(json["name"].text()) {
            let subnet = json!({"id": settings.subnet(service.named_subnet())});
            json!({"subnet": subnet, "privateIPAddress": address, "privateIPAddressVersion": family})
        } else {
            let id = settings
                .public_ips(None)
                .member(&match service.pin(family) {
                    Some(RequestedAddress::Name(name)) => name.clone(),
                    _ => settings.public_ip_name(service, None, family),
                });
            let properties = json!({"ipAddress": address, "publicIPAddressVersion": family});
            self.public_ips.push(
                json!({"id": id, "name": id.name(), "sku": json["sku"], "properties": properties}),
            );
            json!({"publicIPAddress": {"id": id}})
        };
        let name = names::frontend(service, family);
        let frontend = format!("{}/{FRONTENDS}/{name}", json["id"].text());
        json.list_mut(FRONTENDS)
            .push(json!({"name": name, "properties": properties}));
        for port in &service.spec.ports {
            let protocol = port.protocol.to_string();
            json.list_mut(RULES).push(
                json!({"name": names::rule(service, &protocol, port.port, family), "properties": {
                    "frontendIPConfiguration": {"id": frontend},
                    "backendAddressPool": {"id": pool},
                    "protocol": protocol,
                    "frontendPort": port.port,
                    "backendPort": port.port,
                    "enableFloatingIP": true,
                }}),
            );
        }
    }
}
