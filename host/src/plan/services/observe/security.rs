//! The bounds of the controller's security rules at each destination. Other people's rules are left out.

use std::{net::IpAddr, sync::Arc};

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use serde_json::Value;

use super::{Contents, Flow, Owners};
use crate::{
    model::{
        AZURE_LOAD_BALANCER, ArmJson, Read, SECURITY_PRIORITIES, SECURITY_RULES, SecurityField,
        SecurityFilter, Sources, Topology, VIRTUAL_NETWORK, names, starts_with_ignoring_case,
    },
    plan::{
        fact::{Doubt, answered},
        knowledge::running_operation,
    },
};

pub type Filters = Vec<Arc<SecurityFilter>>;

#[derive(Clone, Debug, Default)]
pub struct Security {
    by_destination: FxHashMap<IpAddr, Contents<Filters>>,
    /// Set while the group is unread, missing, or being written by someone else. Any rule is possible then.
    pub doubt: Option<Doubt>,
}

/// What lets a flow's packets in at one destination.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Admission {
    pub allows: Filters,
    /// Azure's default rules apply, since no deny rule comes before them.
    pub by_default: bool,
}

impl Admission {
    /// `allows` and `denies` are the filters at the destination in which to look for each kind.
    pub fn of(flow: &Flow, allows: &[Arc<SecurityFilter>], denies: &[Arc<SecurityFilter>]) -> Self {
        let allows = allows
            .iter()
            .filter(|filter| filter.allow && flow.is_covered_by(filter));
        let is_denied = denies
            .iter()
            .any(|filter| !filter.allow && flow.is_covered_by(filter));
        Self {
            allows: allows.cloned().collect(),
            by_default: flow.is_in_network() && !is_denied,
        }
    }

    pub fn sources(&self, flow: &Flow) -> Sources {
        let mut sources = if self.by_default {
            Self::default_sources(flow.is_on_nodes())
        } else {
            Sources::default()
        };
        self.allows
            .iter()
            .for_each(|filter| sources.add(&filter.sources));
        sources
    }

    /// Azure's probes go to a member's own address, so they share the rules only of flows that do too.
    pub fn default_sources(is_on_nodes: bool) -> Sources {
        let mut sources = Sources::default();
        sources.add_tag(VIRTUAL_NETWORK);
        if is_on_nodes {
            sources.add_tag(AZURE_LOAD_BALANCER);
        }
        sources
    }
}

impl Security {
    pub(super) fn observe(topology: &Topology, owners: &Owners) -> Self {
        let snapshot = topology.snapshot;
        let mut security = Self::default();
        let Some(id) = &snapshot.settings.security_group else {
            return security;
        };
        let Some(group) = snapshot.azure.documents.get(id) else {
            let unread = answered(&snapshot.azure, Read::Get(id.clone()), Timestamp::MIN).err();
            security.doubt =
                unread.or_else(|| Some(Doubt::recurring(id, snapshot.settings.refresh_interval)));
            return security;
        };
        security.doubt = running_operation(snapshot, id);
        for rule in group.property(SECURITY_RULES).items() {
            if let Some((filter, destinations)) = our_rule(topology, owners, rule) {
                destinations
                    .into_iter()
                    .for_each(|address| security.insert(&filter, address));
            }
        }
        security
    }

    pub fn insert(&mut self, filter: &Arc<SecurityFilter>, destination: IpAddr) {
        let Contents {
            sure,
            possible,
            planned,
        } = self.by_destination.entry(destination).or_default();
        for filters in [sure, possible, planned] {
            filters.push(filter.clone());
        }
    }

    pub fn at(&self, destination: IpAddr) -> &Contents<Filters> {
        static NONE: Contents<Filters> = Contents {
            sure: Vec::new(),
            possible: Vec::new(),
            planned: Vec::new(),
        };
        self.by_destination.get(&destination).unwrap_or(&NONE)
    }

    pub fn destinations(&self) -> impl Iterator<Item = IpAddr> {
        self.by_destination.keys().copied()
    }

    pub fn most_open(&self, flow: &Flow, destination: IpAddr) -> Admission {
        let filters = self.at(destination);
        Admission::of(flow, &filters.possible, &filters.sure)
    }

    pub fn least_open(&self, flow: &Flow, destination: IpAddr) -> Admission {
        let filters = self.at(destination);
        Admission::of(flow, &filters.sure, &filters.possible)
    }

    pub(super) fn start_adding(&mut self, filter: &Arc<SecurityFilter>, destinations: &[IpAddr]) {
        for destination in destinations {
            self.by_destination
                .entry(*destination)
                .or_default()
                .start_adding(|filters| {
                    if !filters.contains(filter) {
                        filters.push(filter.clone());
                    }
                });
        }
    }

    pub(super) fn start_removing(&mut self, filter: &Arc<SecurityFilter>, destinations: &[IpAddr]) {
        for destination in destinations {
            let filters = self.by_destination.entry(*destination).or_default();
            filters.start_removing(|filters| filters.retain(|held| held != filter));
        }
    }
}

/// A rule with one of the controller's names, or one that the in-tree provider named after one of our Services.
fn our_rule(
    topology: &Topology,
    owners: &Owners,
    rule: &Value,
) -> Option<(Arc<SecurityFilter>, Vec<IpAddr>)> {
    let (settings, name) = (&topology.snapshot.settings, rule["name"].text());
    let mut destinations = Vec::from_iter(SecurityField::DESTINATIONS.addresses(rule));
    if starts_with_ignoring_case(name, &settings.security_rule_prefix()) {
        let filter = SecurityFilter::from_arm(settings, rule);
        let priority = rule.property("priority").as_u64().unwrap_or_default();
        let is_ours = !filter.is_irregular || SECURITY_PRIORITIES.contains(&priority);
        return is_ours.then(|| (filter.into(), destinations));
    }
    let service = owners.of(names::owner_prefix(name).as_ref()).service()?;
    // The oldest of these rules have no address for a destination.
    if destinations.is_empty() {
        destinations.extend(service.ingress());
    }
    Some((
        SecurityFilter::from_arm(settings, rule).into(),
        destinations,
    ))
}
