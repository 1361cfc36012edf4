//! Several Standard load balancers. Every choice prefers what Azure has now, so a restart changes nothing.

use common::Standing;
use poolkeeper_sdk::{
    Cluster, LabelSelector, Labels, Membership, Node, Pool, PoolKind, Profile, Selection, Service,
};

use crate::{Choice, current, keep_unread, same, usage::Usage};

const CONFIGURATIONS: &str = "service.beta.kubernetes.io/azure-load-balancer-configurations";

pub fn choose(cluster: &Cluster, service: &'static Service, usage: &Usage) -> Choice {
    let eligible = eligible(cluster, service)?;
    let find = |name: Option<&str>| {
        eligible
            .iter()
            .copied()
            .find(|candidate| Some(true) == name.map(|n| same(n, candidate)))
    };
    let is_current = |name: &str| current(service).is_some_and(|current| same(current, name));
    // An address that only this Service uses moves with it.
    if let Some(pinned) = usage.pinned(service).filter(|pinned| !is_current(pinned)) {
        let chosen = find(Some(pinned)).ok_or_else(|| {
            format!(
                "its address is on load balancer {pinned}, which may not take it; change the address, or that load \
                 balancer's entry in multipleStandardLoadBalancerConfigurations"
            )
        })?;
        return Ok((
            chosen,
            "this load balancer has the address that it asks for",
        ));
    }
    if let Some(chosen) = find(current(service)) {
        return Ok((chosen, "it is on this load balancer and may stay"));
    }
    // One without rules, else one that is yet to be made, else the fewest rules.
    let rank = |name: &&str| {
        usage
            .rules(name, service.internal)
            .map_or(1, |rules| 2 * rules)
    };
    let chosen = eligible.iter().copied().min_by_key(rank).ok_or(
        "no entry of multipleStandardLoadBalancerConfigurations takes it; check allowServicePlacement, \
         serviceLabelSelector and serviceNamespaceSelector",
    )?;
    if service.shares_frontend {
        return Err(cannot_move(chosen));
    }
    Ok((
        chosen,
        "of the load balancers that may take it, this has the fewest rules",
    ))
}

pub fn cannot_move(load_balancer: &str) -> String {
    format!(
        "it cannot move to load balancer {load_balancer} while another Service shares its address; give one of them \
         another address first"
    )
}

fn eligible(cluster: &Cluster, service: &'static Service) -> Result<Vec<&'static str>, String> {
    let mut profiles: Vec<&Profile> = cluster.profiles.iter().collect();
    if let Some(names) = service
        .annotations
        .get(CONFIGURATIONS)
        .filter(|names| !names.trim().is_empty())
    {
        if !service.pins.is_empty() {
            return Err(format!(
                "{CONFIGURATIONS} cannot be combined with a chosen address or public IP; remove one"
            ));
        }
        profiles.retain(|profile| names.split(',').any(|name| same(name.trim(), profile.name)));
        if profiles.is_empty() {
            let mut message =
                format!("{CONFIGURATIONS} is \"{names}\", but the configured load balancers are:");
            cluster
                .profiles
                .iter()
                .for_each(|profile| message.extend([" ", profile.name]));
            return Err(message);
        }
    }
    let admits = |selector: &Option<LabelSelector>, labels: Labels| {
        selector.as_ref().is_none_or(|s| s.matches(labels))
    };
    profiles.retain(|profile| {
        (profile.allow_service_placement
            || current(service).is_some_and(|name| same(name, profile.load_balancer)))
            && admits(&profile.service_selector, service.labels)
            && admits(&profile.namespace_selector, service.namespace_labels)
    });
    let is_choosy = |profile: &&Profile| {
        profile.service_selector.is_some() || profile.namespace_selector.is_some()
    };
    let any_choosy = profiles.iter().any(is_choosy);
    let best = profiles
        .into_iter()
        .filter(|profile| is_choosy(profile) == any_choosy);
    Ok(best.map(|profile| profile.load_balancer).collect())
}

/// A node's load balancer, and why.
pub type Home = Option<(&'static str, &'static str)>;

/// A load balancer that exists or is about to.
struct Active<'a> {
    profile: &'static Profile,
    shared_pools: Vec<&'a Pool>,
    nodes: usize,
}

/// Gives each node one load balancer.
pub fn assign(selection: &Selection, standings: &[Standing]) -> Vec<Home> {
    if selection.cluster.profiles.is_empty() {
        return Vec::new();
    }
    let mut active = active(selection);
    let mut homes = vec![None; selection.nodes.len()];
    // Nodes that stay are counted before any newcomer is balanced against them.
    for newcomers in [false, true] {
        for node in selection.nodes {
            if homes[node.index()].is_some()
                || standings[node.index()].objection(false, false).is_some()
            {
                continue;
            }
            // Its VM set may be any load balancer's primaryVMSet.
            if node.is_machine_unread() && active.len() > 1 {
                continue;
            }
            let best = active
                .iter()
                .filter_map(|candidate| claim(candidate.profile, node))
                .min();
            let candidates = active
                .iter_mut()
                .filter(|one| best.is_some() && claim(one.profile, node) == best);
            let chosen = candidates
                .filter(|one| {
                    newcomers || one.shared_pools.iter().any(|pool| pool.has_member(node))
                })
                .min_by_key(|one| (one.shared_pools.is_empty(), one.nodes));
            if let Some((chosen, claim)) = chosen.zip(best) {
                chosen.nodes += 1;
                homes[node.index()] = Some((chosen.profile.load_balancer, claim.reason()));
            }
        }
    }
    homes
}

fn active(selection: &Selection) -> Vec<Active<'_>> {
    let cluster = selection.cluster;
    let active = cluster.profiles.iter().filter_map(|profile| {
        let mut pools: Vec<_> = selection
            .pools
            .iter()
            .filter(|pool| same(pool.load_balancer, profile.load_balancer))
            .collect();
        let exists = cluster
            .load_balancers
            .iter()
            .any(|found| same(found.name, profile.load_balancer));
        (exists || !pools.is_empty()).then(|| {
            pools.retain(|pool| pool.kind == PoolKind::Shared);
            Active {
                profile,
                shared_pools: pools,
                nodes: 0,
            }
        })
    });
    active.collect()
}

/// Why a load balancer may have a node, strongest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    PrimarySet,
    Selector,
    Open,
}

impl Claim {
    fn reason(self) -> &'static str {
        match self {
            Self::PrimarySet => "it is in this load balancer's primaryVMSet",
            Self::Selector => "it matches this load balancer's nodeSelector",
            Self::Open => "no other load balancer has a better claim to it",
        }
    }
}

fn claim(profile: &Profile, node: &Node) -> Option<Claim> {
    let set = node.machine.map_or("", |machine| machine.vm_set);
    match &profile.node_selector {
        _ if !set.is_empty() && same(set, profile.primary_vm_set) => Some(Claim::PrimarySet),
        Some(selector) => selector.matches(node.labels).then_some(Claim::Selector),
        None => Some(Claim::Open),
    }
}

pub fn select(pool: &mut Pool, nodes: &[Node], standings: &[Standing], homes: &[Home]) {
    pool.set_rest(
        Membership::Leave,
        "multipleStandardLoadBalancerConfigurations does not give it to this load balancer",
    );
    for node in nodes {
        if let Some((_, reason)) =
            homes[node.index()].filter(|(home, _)| same(home, pool.load_balancer))
        {
            pool.join(node, reason);
        } else if node.is_machine_unread() {
            keep_unread(pool, node, standings[node.index()]);
        } else {
            standings[node.index()].apply(pool, node);
        }
    }
}
