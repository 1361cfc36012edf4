//! `Served`: a wanted flow keeps a member that runs and is not down, and each of its members keeps admitting the
//! permitted sources and Azure's probes. It is checked on the least open state that is possible.

use std::net::IpAddr;

use rustc_hash::FxHashSet;

use super::Proposal;
use crate::{
    model::ResourceId,
    plan::services::{
        desired::{Fate, Terms},
        observe::{Admission, Bounds, Flow, MemberSet, Traffic},
        step::{Exception, Wait},
    },
};

/// The members that can take a Service's traffic.
#[derive(Clone, Copy)]
pub struct Servers<'s> {
    running: &'s Bounds<MemberSet>,
    /// For a Local Service, the positions of the Nodes with an endpoint, ascending.
    endpoints: Option<&'s [usize]>,
}

impl<'s> Servers<'s> {
    /// A pool keeps a running member in any case, since a Local Service's pods may be about to start. Such a Service
    /// also keeps one with an endpoint.
    pub fn needed(
        running: &'s Bounds<MemberSet>,
        endpoints: Option<&'s [usize]>,
    ) -> impl Iterator<Item = Self> {
        [None]
            .into_iter()
            .chain(endpoints.map(Some))
            .map(move |endpoints| Self { running, endpoints })
    }

    pub fn possibly_include(self, member: usize) -> bool {
        self.running.possible.contains(member)
            && self
                .endpoints
                .is_none_or(|nodes| nodes.binary_search(&member).is_ok())
    }

    /// Whether any chosen member can surely take the traffic.
    pub fn surely_include_any(self, is_chosen: impl FnMut(usize) -> bool) -> bool {
        match self.endpoints {
            Some(nodes) => nodes
                .iter()
                .copied()
                .filter(|node| self.running.sure.contains(*node))
                .any(is_chosen),
            None => self.running.sure.ones().any(is_chosen),
        }
    }

    pub fn describe(self) -> &'static str {
        if self.endpoints.is_some() {
            "running member with an endpoint"
        } else {
            "running member"
        }
    }
}

pub fn check(proposal: &Proposal) -> Result<(), Wait> {
    if proposal.exception == Some(&Exception::ChangesPoolType) {
        return Ok(());
    }
    check_leaves(proposal)?;
    check_rules(proposal)?;
    check_filters(proposal)
}

/// Whether the member serves now and is to go on serving. One that is to leave later does not count, or a policy that
/// excludes every node would shrink the pool to a single member.
fn stays(proposal: &Proposal, pool: &ResourceId, member: usize) -> bool {
    let Some(observed) = proposal.traffic.pools.get(pool) else {
        return false;
    };
    let is_member = if proposal.is_pool_write {
        observed.members.planned.contains(member) && !observed.down.planned.contains(member)
    } else {
        observed.surely_serves(member)
    };
    is_member
        && proposal
            .wanted_members
            .get(pool)
            .is_none_or(|wanted| wanted.contains(member))
        && !proposal.leaves.contains(&(pool, member))
}

/// A member leaves only if, for each flow that it may serve, another member surely takes over.
fn check_leaves(proposal: &Proposal) -> Result<(), Wait> {
    let traffic = proposal.traffic;
    for (pool, leaver) in &proposal.leaves {
        let Some(members) = traffic.pools.get(*pool) else {
            continue;
        };
        let mut has_running_member = false;
        for (flow, terms) in traffic
            .flows_to(pool)
            .iter()
            .map(|flow| proposal.flow(*flow))
        {
            // Flows that any running member can serve all get the same answer, so only the first is checked.
            let is_plain = terms.endpoints.is_none() && !flow.is_on_nodes();
            if !terms.is_served()
                || !members.may_reach(flow, *leaver)
                || (is_plain && has_running_member)
            {
                continue;
            }
            let had = match flow.is_on_nodes() {
                true => admitted_at(traffic, flow, terms, traffic.addresses_in(flow, *leaver))?,
                false => Vec::new(),
            };
            let takes_over = |member: usize| {
                stays(proposal, pool, member)
                    && (had.is_empty()
                        || keeps_at(
                            traffic,
                            flow,
                            terms,
                            &had,
                            traffic.addresses_in(flow, member),
                        ))
            };
            for servers in Servers::needed(&traffic.running, terms.endpoints.as_deref()) {
                if servers.possibly_include(*leaver) && !servers.surely_include_any(takes_over) {
                    return Err(no_member(flow, servers));
                }
            }
            has_running_member = true;
        }
    }
    Ok(())
}

fn check_rules(proposal: &Proposal) -> Result<(), Wait> {
    for (old, terms) in proposal
        .removed_flows
        .iter()
        .map(|flow| proposal.flow(*flow))
    {
        if terms.fate == Fate::Wanted
            && !proposal
                .added_flows
                .iter()
                .any(|(new, _)| new.is_same_to_clients(old))
        {
            return Err(Wait::Unsafe(format!("{} is still wanted", old.describe())));
        }
    }
    for (new, terms) in &proposal.added_flows {
        match proposal.predecessor(new) {
            Some((old, _)) => check_successor(proposal, old, new, terms)?,
            None => check_newcomer(proposal, new)?,
        }
    }
    Ok(())
}

/// A flow that replaces another surely has the members and admits the sources that the old one may have had.
fn check_successor(proposal: &Proposal, old: &Flow, new: &Flow, terms: &Terms) -> Result<(), Wait> {
    let traffic = proposal.traffic;
    if let Some(former) = traffic
        .pools
        .get(&old.pool)
        .filter(|_| old.pool != new.pool)
    {
        // A Local Service's own pool is empty while it has no endpoints, and no other pool could serve it either.
        let wanted = proposal.wanted_members.get(&new.pool);
        let is_to_be_empty = terms.has_own_pool && wanted.is_some_and(MemberSet::is_clear);
        let needed = Servers::needed(&traffic.running, terms.endpoints.as_deref());
        for servers in needed.skip(usize::from(terms.endpoints.is_some() && is_to_be_empty)) {
            // The former pool may begin to serve at any moment, so a pool that is going to serve is waited for in any case.
            let mut candidates = former
                .members
                .possible
                .ones()
                .filter(|member| former.may_reach(old, *member))
                .chain(wanted.into_iter().flat_map(MemberSet::ones));
            if candidates.any(|member| servers.possibly_include(member))
                && !servers.surely_include_any(|member| stays(proposal, &new.pool, member))
            {
                return Err(no_member(new, servers));
            }
        }
    }
    if !old.has_destinations_of(new) {
        let had = admitted_at(traffic, old, terms, traffic.destinations_of(old))?;
        let mut destinations = traffic.destinations_of(new);
        destinations.retain(|address| !new.is_on_nodes() || may_run(traffic, *address));
        if !had.is_empty()
            && !destinations.is_empty()
            && !keeps_at(traffic, new, terms, &had, destinations)
        {
            return Err(loses_sources(new));
        }
    }
    Ok(())
}

/// A new flow must not be served by a pool's last members just as they leave.
fn check_newcomer(proposal: &Proposal, new: &Flow) -> Result<(), Wait> {
    let traffic = proposal.traffic;
    let Some(pool) = traffic
        .pools
        .get(&new.pool)
        .filter(|pool| pool.is_shrinking)
    else {
        return Ok(());
    };
    if !traffic
        .running
        .sure
        .ones()
        .any(|member| pool.surely_serves(member))
    {
        return Err(Wait::Unsafe(format!(
            "{} is losing its last members",
            new.pool.describe()
        )));
    }
    Ok(())
}

/// A change of security rules leaves each flow that is served open to the permitted sources that it had.
fn check_filters(proposal: &Proposal) -> Result<(), Wait> {
    let traffic = proposal.traffic;
    let mut checked = FxHashSet::default();
    for (address, filters) in &proposal.destinations {
        for position in traffic.flows_at(*address) {
            let (flow, terms) = proposal.flow(position);
            let is_restricted_by_it = matches!(proposal.exception, Some(Exception::Restricts(owner)) if *owner == flow.owner);
            // An internal flow has no address only before it exists.
            let is_in_use = if flow.is_on_nodes() {
                may_run(traffic, *address)
            } else {
                flow.address.is_some() || !flow.internal
            };
            if !terms.is_served() || is_restricted_by_it || !is_in_use {
                continue;
            }
            let planned = &traffic.security.at(*address).planned;
            let (before, after) = (
                Admission::of(flow, planned, planned),
                Admission::of(flow, &filters.after, &filters.after),
            );
            if before != after
                && checked.insert((position, before.clone(), after.clone()))
                && !keeps(flow, terms, &before, &after)
            {
                return Err(loses_sources(flow));
            }
        }
    }
    Ok(())
}

/// Whether the address is that of a Node whose VM may be running.
fn may_run(traffic: &Traffic, address: IpAddr) -> bool {
    let mut backends = traffic.backends_at(address).iter();
    backends.any(|backend| {
        traffic.backends[*backend].is_node && traffic.running.possible.contains(*backend)
    })
}

/// What may let the flow in at these destinations. Empty if the controller does not keep its security rules.
fn admitted_at(
    traffic: &Traffic,
    flow: &Flow,
    terms: &Terms,
    destinations: impl IntoIterator<Item = IpAddr>,
) -> Result<Vec<Admission>, Wait> {
    if terms.permitted.is_none() {
        return Ok(Vec::new());
    }
    if let Some(doubt) = &traffic.security.doubt {
        return Err(Wait::Read(doubt.clone()));
    }
    let mut admissions: Vec<_> = destinations
        .into_iter()
        .map(|address| traffic.security.most_open(flow, address))
        .collect();
    admissions.dedup();
    Ok(admissions)
}

/// Whether there are destinations, and each surely admits the permitted sources that any of `had` did.
fn keeps_at(
    traffic: &Traffic,
    flow: &Flow,
    terms: &Terms,
    had: &[Admission],
    destinations: impl IntoIterator<Item = IpAddr>,
) -> bool {
    let mut admissions: Vec<_> = destinations
        .into_iter()
        .map(|address| traffic.security.least_open(flow, address))
        .collect();
    admissions.dedup();
    !admissions.is_empty()
        && admissions.iter().all(|after| {
            had.iter()
                .all(|before| before == after || keeps(flow, terms, before, after))
        })
}

/// Whether `after` admits every permitted source that `before` did.
fn keeps(flow: &Flow, terms: &Terms, before: &Admission, after: &Admission) -> bool {
    terms.permitted.as_ref().is_none_or(|permitted| {
        after
            .sources(flow)
            .includes(&before.sources(flow).intersection(permitted))
    })
}

fn no_member(flow: &Flow, servers: Servers) -> Wait {
    Wait::Unsafe(format!(
        "{} might have no {} in {}",
        flow.describe(),
        servers.describe(),
        flow.pool.describe()
    ))
}

fn loses_sources(flow: &Flow) -> Wait {
    Wait::Unsafe(format!(
        "a permitted source might lose its access to {}",
        flow.describe()
    ))
}
