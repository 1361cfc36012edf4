//! `Closed`: no flow is open to a source that its Service does not permit. It is checked on the most open state that
//! is possible.

use std::net::IpAddr;

use rustc_hash::FxHashSet;

use super::Proposal;
use crate::{
    model::VIRTUAL_NETWORK,
    plan::services::{
        desired::Terms,
        observe::{Admission, Flow, Traffic},
        step::Wait,
    },
};

pub fn check(proposal: &Proposal) -> Result<(), Wait> {
    let traffic = proposal.traffic;
    for (flow, terms) in &proposal.added_flows {
        let changes_nothing =
            |(old, _): (&Flow, _)| old.exists.sure && old.has_destinations_of(flow);
        if !proposal.predecessor(flow).is_some_and(changes_nothing) {
            check_flow(traffic, flow, terms, traffic.destinations_of(flow))?;
        }
    }
    for (pool, member) in &proposal.joins {
        for (flow, terms) in traffic
            .flows_to(pool)
            .iter()
            .map(|flow| proposal.flow(*flow))
        {
            if flow.is_on_nodes() {
                check_flow(
                    traffic,
                    flow,
                    terms,
                    traffic.addresses_in(flow, *member).collect(),
                )?;
            }
        }
    }
    let mut checked = FxHashSet::default();
    for (address, filters) in &proposal.destinations {
        for position in traffic.flows_at(*address) {
            let (flow, terms) = proposal.flow(position);
            let loses_deny = filters
                .removed
                .iter()
                .any(|filter| !filter.allow && flow.is_covered_by(filter));
            let added: Vec<_> = filters.added.iter().copied().cloned().collect();
            let mut opened = Admission::of(flow, &added, &filters.after);
            opened.by_default &= loses_deny;
            if checked.insert((position, opened.clone())) {
                check_admission(flow, terms, &opened)?;
            }
        }
    }
    Ok(())
}

/// Whether the flow is surely closed, if it leads to these destinations.
pub fn check_flow(
    traffic: &Traffic,
    flow: &Flow,
    terms: &Terms,
    destinations: Vec<IpAddr>,
) -> Result<(), Wait> {
    if terms.permitted.is_none() {
        return Ok(());
    }
    if let Some(doubt) = traffic
        .security
        .doubt
        .as_ref()
        .filter(|_| terms.is_restricted)
    {
        return Err(Wait::Read(doubt.clone()));
    }
    let mut admissions: Vec<Admission> = destinations
        .into_iter()
        .map(|address| traffic.security.most_open(flow, address))
        .collect();
    // An address that Azure has yet to choose may have no rule at all.
    if flow.address.is_none() && !flow.is_on_nodes() {
        admissions.push(Admission::of(flow, &[], &[]));
    }
    admissions.dedup();
    admissions
        .iter()
        .try_for_each(|admission| check_admission(flow, terms, admission))
}

fn check_admission(flow: &Flow, terms: &Terms, admission: &Admission) -> Result<(), Wait> {
    let Some(permitted) = &terms.permitted else {
        return Ok(());
    };
    if let Some(filter) = admission
        .allows
        .iter()
        .find(|filter| !permitted.includes(&filter.sources))
    {
        return Err(Wait::Unsafe(format!(
            "{} would be open to more than its Service permits, by {}",
            flow.describe(),
            filter.describe()
        )));
    }
    if admission.by_default && !permitted.includes_tag(VIRTUAL_NETWORK) {
        return Err(Wait::Unsafe(format!(
            "{} would be open to the virtual network without its deny rule",
            flow.describe()
        )));
    }
    Ok(())
}
