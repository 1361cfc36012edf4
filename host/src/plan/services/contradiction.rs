//! Notices that Azure's state contradicts a configured name. Going on would move or strip every Service.

use super::observe::{Flow, World};
use crate::{
    model::{Decision, PoolChoice, ResourceId, Service, ServiceFrontend, Sku, names},
    plan::tags,
};

/// What is probably wrong, and the fix.
pub fn find(world: &World, decision: &Decision) -> Option<String> {
    let (topology, settings) = (world.topology, world.settings);
    let mut frontends = Vec::new();
    for service in topology.services.iter().chain(&world.owners.leaving) {
        frontends.extend(
            topology
                .service_frontends(&service.prefix)
                .iter()
                .map(|used| (*service, used)),
        );
    }
    let rules = frontends.iter().flat_map(|(_, used)| &used.rules);
    let uses_our_pools = rules
        .flat_map(|rule| &rule.pools)
        .any(|pool| settings.pool_choice(pool).is_some());
    if !uses_our_pools {
        let cause = frontends
            .iter()
            .find_map(|(service, used)| other_cluster_name(world, service, used));
        if let Some(cause) = cause.or_else(|| other_cluster_of_same_name(world)) {
            return Some(cause);
        }
    }
    if frontends.is_empty() {
        other_resource_group(world)
    } else {
        other_load_balancer_name(world, decision)
    }
}

fn other_cluster_name(world: &World, service: &Service, used: &ServiceFrontend) -> Option<String> {
    let settings = world.settings;
    let mut pools = used.rules.iter().flat_map(|rule| &rule.pools);
    let by_pool = pools
        .find(|pool| world.topology.pool_choice(service, pool).is_none())
        .map(|pool| names::cluster_of_pool(pool));
    let by_tag = || {
        let public_ip = world
            .snapshot
            .azure
            .documents
            .get(used.frontend.public_ip.as_ref()?)?;
        let is_own = public_ip
            .id
            .name()
            .to_lowercase()
            .contains(service.prefix.as_str());
        tags::read(public_ip, names::CLUSTER_TAG)
            .filter(|name| is_own && !name.eq_ignore_ascii_case(&settings.cluster_name))
    };
    let name = by_pool
        .or_else(by_tag)
        .filter(|name| !settings.adopts(name))?;
    Some(format!(
        "Service {} was made on {} for a cluster named {name}, but --cluster-name is {}; set --cluster-name={name}, \
         or pass --adopt={name} if the cluster is being renamed",
        service.key,
        used.load_balancer.id().describe(),
        settings.cluster_name
    ))
}

/// Another cluster of this name: the pool serves Services and machines of which this cluster has none.
fn other_cluster_of_same_name(world: &World) -> Option<String> {
    let (traffic, settings) = (&world.traffic, world.settings);
    let is_in_the_way = |flow: &&Flow| {
        let members = traffic
            .pools
            .get(&flow.pool)
            .map(|pool| &pool.members.possible);
        let name = names::base_name(flow.load_balancer.name());
        let mut profiles = settings.load_balancer_profiles.iter();
        (name.eq_ignore_ascii_case(&settings.default_load_balancer())
            || profiles.any(|profile| profile.name.eq_ignore_ascii_case(name)))
            && world.owners.known(&flow.owner).is_none()
            && matches!(
                settings.pool_choice(flow.pool.name()),
                Some((PoolChoice::Shared, _))
            )
            && members.is_some_and(|members| !members.is_clear())
            && traffic.possible_nodes(&flow.pool).next().is_none()
    };
    let flow = traffic.flows.iter().find(is_in_the_way)?;
    let name = &settings.cluster_name;
    Some(format!(
        "{} serves Services and machines that this cluster does not have, so another cluster may be named {name}; \
         correct --cluster-name or the kubeconfig, or pass --adopt={name} if that cluster is gone",
        flow.pool.describe()
    ))
}

/// Every Service that is anywhere would move to the configured load balancer, and none is there yet.
fn other_load_balancer_name(world: &World, decision: &Decision) -> Option<String> {
    let (topology, settings) = (world.topology, world.settings);
    let configured = settings.default_load_balancer();
    let profiles = settings
        .load_balancer_profiles
        .iter()
        .map(|profile| settings.with_class(&profile.name));
    let known: Vec<String> = profiles.chain([configured.clone()]).collect();
    let is_known = |name: &str| known.iter().any(|known| known.eq_ignore_ascii_case(name));
    // A Basic load balancer may be named after its VM set.
    let is_vm_set = |name: &str| {
        let mut machines = topology
            .node_machines
            .iter()
            .filter_map(|node_machine| node_machine.machine);
        machines.any(|machine| {
            machine
                .vm_set
                .as_ref()
                .unwrap_or(&machine.id)
                .name()
                .eq_ignore_ascii_case(name)
        })
    };
    let mut moving = None;
    for service in &topology.services {
        for used in topology.service_frontends(&service.prefix) {
            let name = names::base_name(used.load_balancer.id().name());
            if is_known(name) {
                return None;
            }
            let target = decision
                .placements
                .get(&service.key)
                .and_then(|placement| placement.target());
            let is_explained = || {
                settings.adopts(name)
                    || (used.load_balancer.document.sku() == Sku::Basic && is_vm_set(name))
            };
            if moving.is_none()
                && target.is_some_and(|target| is_known(&target.load_balancer))
                && !is_explained()
            {
                moving = Some((service, name));
            }
        }
    }
    let (service, name) = moving?;
    Some(format!(
        "Service {} is on load balancer {name}, but the configuration names {configured}; set loadBalancerName to \
         {name} in azure.json, or pass --adopt={name} if the Services are to move",
        service.key
    ))
}

/// Services have addresses that no load balancer shows, and the Nodes are in the cluster's pool somewhere else.
fn other_resource_group(world: &World) -> Option<String> {
    let settings = world.settings;
    world
        .topology
        .services
        .iter()
        .find(|service| service.ingress().next().is_some())?;
    let configured = settings.load_balancers();
    let pools = world
        .topology
        .node_machines
        .iter()
        .filter_map(|node_machine| node_machine.profile)
        .flat_map(|profile| profile.pools());
    let ours = pools
        .filter(|pool| settings.pool_choice(pool.name()).is_some())
        .filter_map(|pool| pool.parent());
    let is_named_alike = |id: &ResourceId| {
        names::base_name(id.name()).eq_ignore_ascii_case(&settings.default_load_balancer())
    };
    let elsewhere = ours
        .filter(is_named_alike)
        .find(|id| !configured.contains(id) && !settings.adopts(id.group()))?;
    let group = elsewhere.group();
    Some(format!(
        "the nodes are behind {} in resource group {group}, but the configuration names {}; set \
         loadBalancerResourceGroup to {group} in azure.json, or pass --adopt={group} if the Services are to move",
        elsewhere.describe(),
        configured.group()
    ))
}
