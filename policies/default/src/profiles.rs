//! Several Standard load balancers, each described by a profile: an entry of
//! `multipleStandardLoadBalancerConfigurations`. Every choice prefers what Azure has now, so a restart changes nothing.

use common::{Eligibility, matches_or_absent};
use poolkeeper_sdk::{Cluster, Membership, Node, Pool, PoolKind, Profile, Selection, Service};

use crate::{Choice, current, is_on, keep_unread, same, usage::Usage};

const CONFIGURATIONS: &str = "service.beta.kubernetes.io/azure-load-balancer-configurations";

pub fn choose(cluster: &Cluster, service: &'static Service, usage: &Usage) -> Choice {
    let eligible = eligible(cluster, service)?;
    let find = |name: &str| {
        eligible
            .iter()
            .copied()
            .find(|candidate| same(name, candidate))
    };
    // An address that only this Service uses moves with it.
    if let Some(pinned) = usage
        .pinned(service)
        .filter(|pinned| !is_on(service, pinned))
    {
        let chosen = find(pinned).ok_or_else(|| {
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
    if let Some(chosen) = current(service).and_then(find) {
        return Ok((chosen, "it is on this load balancer and may stay"));
    }
    // A load balancer without rules ranks 0, one that is yet to be made 1, and the others follow by their rule counts.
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
            for profile in cluster.profiles {
                message.extend([" ", profile.name]);
            }
            return Err(message);
        }
    }
    profiles.retain(|profile| {
        (profile.allow_service_placement || is_on(service, profile.load_balancer))
            && matches_or_absent(&profile.service_selector, service.labels)
            && matches_or_absent(&profile.namespace_selector, service.namespace_labels)
    });
    // A profile whose selector matches is preferred to one without a selector.
    let has_selector = |profile: &&Profile| {
        profile.service_selector.is_some() || profile.namespace_selector.is_some()
    };
    let any_has_selector = profiles.iter().any(has_selector);
    let best = profiles
        .into_iter()
        .filter(|profile| has_selector(profile) == any_has_selector);
    Ok(best.map(|profile| profile.load_balancer).collect())
}

/// The one load balancer that a node serves.
#[derive(Clone, Copy)]
pub struct Assignment {
    load_balancer: &'static str,
    reason: &'static str,
}

/// A load balancer that exists or is about to.
struct ActiveLoadBalancer<'a> {
    profile: &'static Profile,
    shared_pools: Vec<&'a Pool>,
    nodes: usize,
}

/// Gives each node one load balancer.
pub fn assign(
    selection: &Selection,
    eligibility_by_node: &[Eligibility],
) -> Vec<Option<Assignment>> {
    if selection.cluster.profiles.is_empty() {
        return Vec::new();
    }
    let mut active = active(selection);
    let mut assignments = vec![None; selection.nodes.len()];
    // Nodes that stay are counted before any newcomer is balanced against them.
    for includes_newcomers in [false, true] {
        for node in selection.nodes {
            if assignments[node.index()].is_some()
                || !eligibility_by_node[node.index()].may_join_ip_based_pool()
            {
                continue;
            }
            // The node's unknown VM set could be the primaryVMSet of any load balancer, so it gets none yet.
            if node.is_machine_unread() && active.len() > 1 {
                continue;
            }
            let best = active
                .iter()
                .filter_map(|candidate| node_match(candidate.profile, node))
                .min();
            let candidates = active
                .iter_mut()
                .filter(|one| best.is_some() && node_match(one.profile, node) == best);
            let chosen = candidates
                .filter(|one| {
                    includes_newcomers || one.shared_pools.iter().any(|pool| pool.has_member(node))
                })
                .min_by_key(|one| (one.shared_pools.is_empty(), one.nodes));
            if let Some((chosen, best)) = chosen.zip(best) {
                chosen.nodes += 1;
                assignments[node.index()] = Some(Assignment {
                    load_balancer: chosen.profile.load_balancer,
                    reason: best.reason(),
                });
            }
        }
    }
    assignments
}

fn active(selection: &Selection) -> Vec<ActiveLoadBalancer<'_>> {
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
            ActiveLoadBalancer {
                profile,
                shared_pools: pools,
                nodes: 0,
            }
        })
    });
    active.collect()
}

/// How a node matches a profile, strongest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum NodeMatch {
    PrimarySet,
    Selector,
    Open,
}

impl NodeMatch {
    fn reason(self) -> &'static str {
        match self {
            Self::PrimarySet => "it is in this load balancer's primaryVMSet",
            Self::Selector => "it matches this load balancer's nodeSelector",
            Self::Open => "no other load balancer has a better claim to it",
        }
    }
}

fn node_match(profile: &Profile, node: &Node) -> Option<NodeMatch> {
    let set = node.machine.map_or("", |machine| machine.vm_set);
    match &profile.node_selector {
        _ if !set.is_empty() && same(set, profile.primary_vm_set) => Some(NodeMatch::PrimarySet),
        Some(selector) => selector.matches(node.labels).then_some(NodeMatch::Selector),
        None => Some(NodeMatch::Open),
    }
}

pub fn select(
    pool: &mut Pool,
    nodes: &[Node],
    eligibility_by_node: &[Eligibility],
    assignments: &[Option<Assignment>],
) {
    pool.set_rest(
        Membership::Leave,
        "multipleStandardLoadBalancerConfigurations does not give it to this load balancer",
    );
    for node in nodes {
        if let Some(assignment) = assignments[node.index()]
            && same(assignment.load_balancer, pool.load_balancer)
        {
            pool.join(node, assignment.reason);
        } else if node.is_machine_unread() {
            keep_unread(pool, node, eligibility_by_node[node.index()]);
        } else {
            eligibility_by_node[node.index()].apply_objection(pool, node);
        }
    }
}
