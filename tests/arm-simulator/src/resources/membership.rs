//! Who may be in a backend pool, by NIC or by address.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use serde_json::{Map, Value, json};

use super::{
    admin_state::{NIC_ADMIN_STATES, check_admin_states, set_nic_admin_states},
    load_balancer::{ip_members, is_internal, is_standard},
    reduce_to_id,
};
use crate::{
    cloud::{
        Cloud,
        id::{Kind, key, name_of, owner_of, parent_of},
        links::{POOLS, ip_configurations, nic_configurations_pointer, pools_of, vm_set_of},
    },
    json::{Json, references},
    refusal::{ArmResult, Refusal, require},
};

pub(super) const ADDRESSES: &str = "loadBalancerBackendAddresses";
const MIXED: &str = "CannotMixIPBasedAddressesAndIPConfigurationsOnLoadBalancerBackendAddressPool";
const RULES_PER_NIC: usize = 300;

fn max_members(load_balancer: &Value) -> usize {
    if is_standard(load_balancer) {
        5000
    } else {
        300
    }
}

/// Takes the NIC members out of a pool's list of addresses. Returns the admin state of each.
fn take_nic_entries(pool: &mut Value) -> Map<String, Value> {
    let mut found = Map::new();
    if let Some(Value::Array(members)) =
        pool.pointer_mut("/properties/loadBalancerBackendAddresses")
    {
        members.retain(|member| {
            let nic = member.link("networkInterfaceIPConfiguration");
            found.extend(nic.map(|id| (key(id), member.prop("adminState").clone())));
            nic.is_none()
        });
    }
    found
}

/// Decides which members and admin states the pools keep when a whole load balancer is written.
pub(super) fn prepare_inline_members(cloud: &Cloud, id: &str, body: &mut Value) -> ArmResult {
    for pool in body.list_mut("backendAddressPools") {
        let echoed = !take_nic_entries(pool).is_empty();
        require!(
            !(echoed && cloud.quirks.refuse_echoed_nic_members),
            "InvalidRequestFormat",
            "Cannot parse the request."
        );
        let stored = cloud
            .body(id)
            .and_then(|old| old.child("backendAddressPools", pool["name"].text()));
        let states = stored.and_then(|stored| stored.prop(NIC_ADMIN_STATES).as_object());
        let kept = states.filter(|_| !cloud.quirks.forget_nic_admin_states);
        set_nic_admin_states(pool, kept.cloned().unwrap_or_default());
        if cloud.quirks.ignore_inline_ip_members {
            *pool.prop_mut(ADDRESSES) = stored
                .map_or(&[][..], |stored| stored.list(ADDRESSES))
                .into();
        }
    }
    Ok(())
}

/// For the PUT of one pool, which may set the admin states of NIC members but must list exactly those that it has.
pub(super) fn prepare_pool(cloud: &Cloud, id: &str, pool: &mut Value) -> ArmResult {
    let (listed, sent) = (pool.prop(ADDRESSES).is_array(), take_nic_entries(pool));
    require!(
        !listed
            || BTreeSet::from_iter(sent.keys().cloned())
                == cloud.links.users(id).map(key).collect(),
        "ModificationOfNICIpConfigBackendPoolNotSupported",
        "Adding, changing or removing network interface members of backend address pool {id} is not supported."
    );
    let stored = cloud
        .body(id)
        .and_then(|old| old.prop(NIC_ADMIN_STATES).as_object());
    let mut states = stored.cloned().unwrap_or_default();
    states.extend(sent);
    set_nic_admin_states(pool, states);
    Ok(())
}

/// One member NIC that is not `Succeeded` blocks every write to its load balancer.
pub(super) fn check_members_are_provisioned(cloud: &Cloud, load_balancer: &Value) -> ArmResult {
    let members = load_balancer
        .list("backendAddressPools")
        .iter()
        .flat_map(|pool| cloud.links.users(pool["id"].text()));
    members
        .filter(|member| Kind::of(member) == Some(Kind::Nic))
        .try_for_each(|member| cloud.check_ready(member, load_balancer["id"].text()))
}

/// Checks the pools of a load balancer that is being written.
pub(super) fn admit_pools(cloud: &Cloud, body: &mut Value) -> ArmResult {
    if is_standard(body) {
        for pool in body.list_mut("backendAddressPools") {
            pool.fill(ADDRESSES, json!([]));
        }
    }
    let mut networks = BTreeSet::new();
    for pool in body.list("backendAddressPools") {
        check_ip_members(cloud, body, pool, &mut networks)?;
        check_admin_states(body, pool)?;
        let (id, own_rules) = (pool["id"].text(), rules_reaching(body, pool["id"].text()));
        // Members of one VM set are in the same pools, so checking one member of each set is enough.
        let mut seen = BTreeSet::new();
        for member in cloud.links.users(id) {
            if !seen.insert(vm_set_of(cloud, member)) {
                continue;
            }
            let Some(entry) = cloud.entry(member) else {
                continue;
            };
            let configurations = ip_configurations(entry.kind, &entry.body);
            let others = configurations
                .iter()
                .flat_map(|(_, configuration)| pools_of(configuration));
            let other_rules = others
                .filter(|other| !other.eq_ignore_ascii_case(id))
                .filter_map(|other| {
                    let load_balancer = if body["id"].is(parent_of(other)) {
                        &*body
                    } else {
                        cloud.body(parent_of(other))?
                    };
                    Some(rules_reaching(load_balancer, other))
                });
            check_rule_count(own_rules + other_rules.sum::<usize>(), member)?;
        }
    }
    Ok(())
}

fn check_ip_members(
    cloud: &Cloud,
    body: &Value,
    pool: &Value,
    networks: &mut BTreeSet<String>,
) -> ArmResult {
    let (id, members) = (pool["id"].text(), pool.list(ADDRESSES));
    if members.is_empty() {
        return Ok(());
    }
    require!(
        is_standard(body),
        "IPBasedBackendPoolNotSupportedOnBasicSku",
        "Basic pool {id} cannot list addresses."
    );
    require!(
        cloud.links.count(id) == 0,
        MIXED,
        "Pool {id} cannot hold both addresses and IP configurations."
    );
    require!(
        members.len() <= max_members(body),
        "BackendAddressPoolMemberCountLimitReached",
        "Pool {id} is full."
    );
    require!(
        body.list("frontendIPConfigurations")
            .iter()
            .all(|frontend| cloud.links.count(frontend["id"].text()) == 0),
        "PrivateLinkServiceIsNotSupportedForIPBasedLoadBalancer",
        "Pool {id} cannot list addresses since its load balancer has a private link service."
    );
    let (mut names, mut addresses) = (BTreeSet::new(), BTreeSet::new());
    for member in members {
        let (name, address) = (member["name"].text(), member.prop("ipAddress").text());
        require!(
            address.parse::<IpAddr>().is_ok(),
            "InvalidIPAddress",
            "'{address}' in {id} is not an address."
        );
        require!(
            !name.is_empty() && names.insert(key(name)),
            "DuplicateResourceName",
            "{id} needs unique member names."
        );
        require!(
            addresses.insert(address),
            "DuplicateIPAddressInBackendPool",
            "{id} lists {address} twice."
        );
        let network = member
            .link("virtualNetwork")
            .or(member.link("subnet").map(parent_of))
            .or(pool.link("virtualNetwork"));
        require!(
            network.is_some(),
            "BackendAddressMissingVirtualNetwork",
            "{address} in {id} has no virtual network."
        );
        if let Some(network) = network
            && networks.insert(key(network))
        {
            cloud
                .body(network)
                .ok_or_else(|| Refusal::bad_reference(network, id))?;
        }
    }
    require!(
        networks.len() == 1,
        "LoadBalancerUsesMultipleVirtualNetworks",
        "{id} spans virtual networks."
    );
    Ok(())
}

fn rules_reaching(load_balancer: &Value, pool: &str) -> usize {
    let rules = load_balancer.list("loadBalancingRules").iter();
    rules
        .filter(|rule| {
            rule.list("backendAddressPools")
                .iter()
                .any(|used| used["id"].is(pool))
        })
        .count()
}

fn check_rule_count(rules: usize, member: &str) -> ArmResult {
    require!(
        rules <= RULES_PER_NIC,
        "LoadBalancerRuleCountLimitReachedForNic",
        "{rules} load balancer rules would reach {member}; the limit is {RULES_PER_NIC}."
    );
    Ok(())
}

/// Reduces embedded objects to ids, and drops an empty list of pools as Azure does.
pub(super) fn normalise_ip_configuration(configuration: &mut Value) {
    for name in ["subnet", "publicIPAddress"] {
        reduce_to_id(configuration, name);
    }
    configuration.fill("privateIPAddressVersion", "IPv4");
    match references(pools_of(configuration)) {
        pools if pools.items().is_empty() => configuration.unset(POOLS),
        pools => *configuration.prop_mut(POOLS) = pools,
    }
}

/// Checks the pools that a NIC, a scale-set model or an instance asks to be in.
pub(super) fn check_requested_pools(
    cloud: &Cloud,
    kind: Kind,
    old: Option<&Value>,
    body: &Value,
) -> ArmResult {
    let id = body["id"].text();
    let before = old
        .map(|old| ip_configurations(kind, old))
        .unwrap_or_default();
    let pools_before: BTreeSet<String> = before
        .iter()
        .flat_map(|(_, c)| pools_of(c))
        .map(key)
        .collect();
    // The first load balancer of each type that each NIC names.
    let mut by_type = BTreeMap::new();
    let mut skus = BTreeSet::new();
    let mut rules_by_nic = BTreeMap::<String, usize>::new();
    for (member, configuration) in ip_configurations(kind, body) {
        let (nic, ipv6) = (
            key(parent_of(&member)),
            configuration.prop("privateIPAddressVersion").is("IPv6"),
        );
        let public_ip = configuration
            .link("publicIPAddress")
            .and_then(|address| cloud.body(address));
        skus.extend(public_ip.map(|address| address["sku"]["name"].is("Standard")));
        let mut seen = BTreeSet::new();
        for pool in pools_of(configuration) {
            let found = cloud
                .body(pool)
                .filter(|_| Kind::of(pool) == Some(Kind::LoadBalancer));
            let (Some(stored), Some(entry)) = (
                found,
                cloud.entry(pool).filter(|lb| lb.state() != "Deleting"),
            ) else {
                return Err(Refusal::bad_reference(pool, id));
            };
            require!(
                seen.insert(key(pool)),
                "DuplicateResourceReference",
                "{member} names pool {pool} twice."
            );
            let (load_balancer, internal) = (&entry.body, is_internal(&entry.body));
            let first = *by_type
                .entry((nic.clone(), internal, ipv6 && !internal))
                .or_insert(entry.id());
            require!(
                first == entry.id(),
                match kind {
                    Kind::Nic => "NetworkInterfaceUsesMultipleLoadBalancersOfSameType",
                    _ => "VMScaleSetCannotUseMultipleLoadBalancersOfSameType",
                },
                "{id} references more than one load balancer of the same type (internal or public): {first}, {}.",
                entry.id()
            );
            skus.insert(is_standard(load_balancer));
            require!(
                skus.len() == 1,
                "DifferentSkuLoadBalancersAndPublicIPAddressNotAllowed",
                "{id} cannot use both Basic and Standard load balancers or public IP addresses."
            );
            let reaching = rules_by_nic.entry(nic.clone()).or_default();
            *reaching += rules_reaching(load_balancer, pool);
            check_rule_count(*reaching, &member)?;
            if !pools_before.contains(&key(pool)) {
                require!(
                    ip_members(stored).next().is_none(),
                    MIXED,
                    "Pool {pool} lists addresses, so {id} cannot join."
                );
                require!(
                    kind == Kind::ScaleSet || cloud.links.count(pool) < max_members(load_balancer),
                    "BackendAddressPoolMemberCountLimitReached",
                    "Pool {pool} is full."
                );
                if !is_standard(load_balancer) {
                    check_basic(cloud, kind, body, load_balancer)?;
                }
            }
        }
    }
    Ok(())
}

/// A Basic load balancer serves one availability set, scale set or standalone VM.
fn check_basic(cloud: &Cloud, kind: Kind, body: &Value, load_balancer: &Value) -> ArmResult {
    let (id, name) = (body["id"].text(), load_balancer["id"].text());
    let model = if kind == Kind::Instance {
        cloud.scale_set_of(id).map_or(body, |set| &set.body)
    } else {
        body
    };
    require!(
        kind == Kind::Nic
            || (model["zones"].items().len() <= 1 && model.prop("singlePlacementGroup") != false),
        "VMScaleSetCannotReferenceLoadbalancerWhenLargeScaleOrCrossAZ",
        "{id} spans zones or placement groups, so it cannot use Basic load balancer {name}."
    );
    let Some(own) = vm_set_of(cloud, id) else {
        return Ok(());
    };
    for pool in load_balancer
        .list("backendAddressPools")
        .iter()
        .map(|pool| pool["id"].text())
    {
        let other = cloud
            .links
            .models(pool)
            .chain(cloud.links.users(pool))
            .find_map(|user| vm_set_of(cloud, user));
        require!(
            other.as_ref().is_none_or(|other| *other == own),
            match kind {
                Kind::Nic => "NetworkInterfaceAndLoadBalancerAreInDifferentAvailabilitySets",
                _ => "BasicLoadBalancerCannotServeMultipleVMSets",
            },
            "{id} is in {own}, but load balancer {name} serves {}.",
            other.unwrap_or_default()
        );
    }
    Ok(())
}

/// Takes every NIC and instance out of a pool.
pub(super) fn detach_all(cloud: &mut Cloud, pool: &str) {
    let members: BTreeSet<String> = cloud
        .links
        .users(pool)
        .map(|member| owner_of(member).to_owned())
        .collect();
    let leave = |nic: &mut Value| {
        for configuration in nic.list_mut("ipConfigurations") {
            *configuration.prop_mut(POOLS) =
                references(pools_of(configuration).filter(|id| key(id) != key(pool)));
            normalise_ip_configuration(configuration);
        }
    };
    for member in members {
        cloud.edit(&member, |body| {
            match body.pointer_mut(nic_configurations_pointer(Kind::Instance)) {
                Some(nics) => nics.items_mut().iter_mut().for_each(leave),
                None => leave(body),
            }
        });
    }
}

/// `migrateToIpBased`: turns NIC members into addresses with no gap. Scale-set models go on naming the pool.
pub(crate) fn migrate_to_addresses(
    cloud: &mut Cloud,
    id: &str,
    request: &Value,
) -> ArmResult<Value> {
    let load_balancer = cloud.body(id).ok_or_else(|| Refusal::missing(id))?;
    require!(
        is_standard(load_balancer),
        "IPBasedBackendPoolNotSupportedOnBasicSku",
        "{id} is a Basic load balancer."
    );
    let mut names: Vec<&Value> = request["pools"].items().iter().collect();
    if names.is_empty() {
        names = load_balancer
            .list("backendAddressPools")
            .iter()
            .map(|pool| &pool["name"])
            .collect();
    }
    let pools: Vec<String> = names
        .iter()
        .map(|name| format!("{id}/backendAddressPools/{}", name.text()))
        .collect();
    if let Some(unknown) = pools.iter().find(|pool| cloud.body(pool).is_none()) {
        return Err(Refusal::missing_child(unknown));
    }
    cloud.land(id);
    let network = cloud.id(&cloud.site.virtual_network_path());
    for pool in &pools {
        let members: Vec<Value> = (cloud.links.users(pool))
            .map(|member| {
                let properties = json!({"ipAddress": cloud.address_of(member), "virtualNetwork": {"id": network}});
                json!({"name": cloud.computer_name_of(member), "properties": properties})
            })
            .collect();
        detach_all(cloud, pool);
        cloud.edit(pool, |pool| {
            for member in members {
                pool.prop_mut(ADDRESSES).push(member);
            }
        });
    }
    Ok(json!({"migratedPools": pools.iter().map(|pool| name_of(pool)).collect::<Vec<_>>()}))
}
