//! A step's effects on traffic, beside the traffic that may exist without it. This is all that the invariants see.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use rustc_hash::FxHashMap;

use crate::{
    model::{Edit, Kind, PoolMember, ResourceId, SecurityFilter},
    plan::services::{
        desired::Terms,
        observe::{Effect, Filters, Flow, MemberSet, Traffic},
        step::{Exception, Step},
    },
};

pub struct Proposal<'p> {
    pub traffic: &'p Traffic,
    /// The terms of each of the traffic's flows, by position.
    terms: &'p [Terms],
    /// Per pool, the members that are to stay and to serve.
    pub wanted_members: &'p FxHashMap<ResourceId, MemberSet>,
    pub exception: Option<&'p Exception>,
    /// The step writes an IP-based pool, whose members all change in one write.
    pub is_pool_write: bool,
    pub added_flows: Vec<(&'p Flow, Terms)>,
    pub removed_flows: Vec<usize>,
    pub joins: Vec<(&'p ResourceId, usize)>,
    /// The members that leave, or are set down.
    pub leaves: Vec<(&'p ResourceId, usize)>,
    pub destinations: BTreeMap<IpAddr, ChangedFilters<'p>>,
}

/// The security rules at one destination.
pub struct ChangedFilters<'p> {
    pub added: Vec<&'p Arc<SecurityFilter>>,
    pub removed: Vec<&'p Arc<SecurityFilter>>,
    /// The rules that the write with this step leaves at the destination.
    pub after: Filters,
}

impl<'p> Proposal<'p> {
    pub fn new(
        traffic: &'p Traffic,
        terms: &'p [Terms],
        wanted_members: &'p FxHashMap<ResourceId, MemberSet>,
        step: &'p Step,
        effects: &'p [Effect],
        terms_of: impl Fn(&Flow) -> Terms,
    ) -> Self {
        let mut proposal = Self {
            traffic,
            terms,
            wanted_members,
            exception: step.exception.as_ref(),
            is_pool_write: step.resource.kind() == Kind::Pool && !step.edits().any(is_about_a_nic),
            added_flows: Vec::new(),
            removed_flows: Vec::new(),
            joins: Vec::new(),
            leaves: Vec::new(),
            destinations: BTreeMap::new(),
        };
        for effect in effects {
            match effect {
                Effect::AddFlow(flow) => proposal.added_flows.push((flow, terms_of(flow))),
                Effect::RemoveFlow(flow) => proposal.removed_flows.push(*flow),
                Effect::Join(pool, member) => proposal.joins.push((pool, *member)),
                Effect::Leave(pool, member) | Effect::SetDown(pool, member) => {
                    proposal.leaves.push((pool, *member))
                }
                Effect::ClearAdminState(..) => {}
                Effect::AddFilter(filter, addresses) => {
                    for address in addresses {
                        let filters = proposal.filters_at(*address);
                        filters.added.push(filter);
                        filters.after.push(filter.clone());
                    }
                }
                Effect::RemoveFilter(filter, addresses) => {
                    for address in addresses {
                        let filters = proposal.filters_at(*address);
                        filters.removed.push(filter);
                        filters.after.retain(|other| other != filter);
                    }
                }
            }
        }
        proposal
    }

    fn filters_at(&mut self, address: IpAddr) -> &mut ChangedFilters<'p> {
        let after = || self.traffic.security.at(address).planned.clone();
        self.destinations
            .entry(address)
            .or_insert_with(|| ChangedFilters {
                added: Vec::new(),
                removed: Vec::new(),
                after: after(),
            })
    }

    pub fn flow(&self, position: usize) -> (&'p Flow, &'p Terms) {
        (&self.traffic.flows[position], &self.terms[position])
    }

    /// The flow that an added one takes the place of, as clients see it.
    pub fn predecessor(&self, added: &Flow) -> Option<(&'p Flow, &'p Terms)> {
        let mut removed = self.removed_flows.iter().map(|flow| self.flow(*flow));
        removed.find(|(flow, _)| flow.is_same_to_clients(added))
    }

    /// The pools whose members the step counts on.
    pub fn pools(&self) -> impl Iterator<Item = &'p ResourceId> {
        let left = self.leaves.first().map(|(pool, _)| *pool);
        left.into_iter()
            .chain(self.added_flows.first().map(|(flow, _)| &flow.pool))
    }
}

fn is_about_a_nic(edit: &Edit) -> bool {
    matches!(
        edit,
        Edit::SetAdminState {
            member: PoolMember::Nic(_),
            ..
        }
    )
}
