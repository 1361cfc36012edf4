//! The steps on the security group.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use rustc_hash::FxHashMap;

use super::upkeep;
use crate::{
    model::{Edit, INTERNET, Intent, InternedStr, ResourceId, SecurityFilter, StepKey},
    plan::services::{
        desired::{Desired, Fate, Ports, Terms, allow_filters, ports_of},
        observe::{Admission, DestinationOwner, Flow, World},
        step::{Exception, Step},
    },
};

/// Destinations by filter, in the order of the filters' names.
#[derive(Default)]
struct DestinationsByFilter(BTreeMap<(String, bool), (Arc<SecurityFilter>, Vec<IpAddr>)>);

/// The entries that change for one Service.
#[derive(Default)]
struct FilterChanges {
    new_denies: DestinationsByFilter,
    /// Allow rules for sources or ports that the Service does not permit.
    withdrawn: DestinationsByFilter,
    new_allows: DestinationsByFilter,
    /// Allow rules that the Service has, and now needs at more destinations.
    extended: DestinationsByFilter,
    /// What is merely no longer needed.
    unused: DestinationsByFilter,
}

pub fn steps(world: &World, desired: &Desired, steps: &mut Vec<Step>) {
    let Some(group) = world.security_group() else {
        return;
    };
    let mut by_owner = BTreeMap::<Option<InternedStr>, FilterChanges>::new();
    find_missing(world, desired, &mut by_owner);
    find_unwanted(world, desired, &mut by_owner);
    for (owner, changes) in by_owner {
        changes.into_steps(world, desired, &group.id, owner, steps);
    }
    if !desired.services.is_empty() {
        // Beside upstream, the group's tags are upstream's to keep.
        steps.push(upkeep(
            world,
            group,
            world.settings.load_balancer_class.is_none(),
        ));
    }
}

fn find_missing(
    world: &World,
    desired: &Desired,
    by_owner: &mut BTreeMap<Option<InternedStr>, FilterChanges>,
) {
    for need in &desired.security.needs {
        let is_missing = |address: &IpAddr| {
            !world
                .traffic
                .security
                .at(*address)
                .planned
                .contains(&need.filter)
        };
        let missing: Vec<IpAddr> = need
            .destinations
            .iter()
            .copied()
            .filter(is_missing)
            .collect();
        if missing.is_empty() {
            continue;
        }
        let changes = by_owner.entry(Some(need.owner.clone())).or_default();
        let entries = match need.filter.allow {
            false => &mut changes.new_denies,
            true if missing.len() < need.destinations.len() => &mut changes.extended,
            true => &mut changes.new_allows,
        };
        entries.add(&need.filter, missing);
    }
}

fn find_unwanted(
    world: &World,
    desired: &Desired,
    by_owner: &mut BTreeMap<Option<InternedStr>, FilterChanges>,
) {
    let traffic = &world.traffic;
    let mut terms = FxHashMap::<usize, Terms>::default();
    for address in traffic.security.destinations() {
        for filter in traffic
            .security
            .at(address)
            .planned
            .iter()
            .filter(|filter| !desired.security.wants(filter, address))
        {
            let Some(claim) = world.owner_of_destination(filter, address) else {
                continue;
            };
            let mut flows = traffic.flows_at(address);
            flows.retain(|flow| {
                let flow = &traffic.flows[*flow];
                flow.is_covered_by(filter) && (flow.is_on_nodes() || flow.address.is_some())
            });
            for flow in &flows {
                terms
                    .entry(*flow)
                    .or_insert_with(|| desired.terms(world, &traffic.flows[*flow]));
            }
            if flows.iter().any(|flow| terms[flow].fate == Fate::Foreign) {
                continue;
            }
            let exposed = flows.iter().find(|flow| {
                let Terms {
                    fate, permitted, ..
                } = &terms[*flow];
                *fate == Fate::Withdrawn
                    || permitted
                        .as_ref()
                        .is_some_and(|permitted| !permitted.includes(&filter.sources))
            });
            let owner = match (exposed.or(flows.first()), claim) {
                (Some(flow), _) => Some(traffic.flows[*flow].owner.clone()),
                (None, DestinationOwner::Service(prefix)) => Some(prefix),
                (None, DestinationOwner::Cluster) => leaving_with_node_port(world, filter),
            };
            let is_withdrawn = filter.allow
                && (exposed.is_some() || world.owners.of(owner.as_ref()).is_departing());
            let changes = by_owner.entry(owner).or_default();
            if is_withdrawn {
                changes.withdrawn.add(filter, [address]);
            } else {
                changes.unused.add(filter, [address]);
            }
        }
    }
}

/// A rule on the nodes' addresses shows whose it was only by its ports.
fn leaving_with_node_port(world: &World, filter: &SecurityFilter) -> Option<InternedStr> {
    let mut leaving = world
        .owners
        .leaving
        .iter()
        .filter(|_| !filter.has_all_ports());
    let found = leaving.find(|service| {
        ports_of(service, true)
            .iter()
            .any(|(protocol, port)| *port != 0 && filter.covers(*protocol, *port))
    });
    found.map(|service| service.prefix.clone())
}

impl FilterChanges {
    fn into_steps(
        mut self,
        world: &World,
        desired: &Desired,
        group: &ResourceId,
        owner: Option<InternedStr>,
        steps: &mut Vec<Step>,
    ) {
        let subject = owner.as_ref().map(|prefix| world.owners.subject(prefix));
        let new_step = |intent| Step::new(subject.clone(), intent, group);
        let was_refused = |intent| {
            world
                .snapshot
                .activity
                .refusal(group, &StepKey::new(subject.clone(), intent))
                .is_some()
        };
        let restriction = |intent| {
            let mut step = Step {
                exception: owner.clone().map(Exception::Restricts),
                ..new_step(intent)
            };
            self.withdrawn.push_removals(&mut step);
            self.new_denies.push_additions(&mut step);
            step
        };

        // The restriction lands even if Azure refuses the rest, so it brings along the sources that are to keep access.
        let mut kept = owner
            .as_ref()
            .map(|owner| self.still_permitted(world, desired, owner))
            .unwrap_or_default();
        if was_refused(Intent::Loosen) {
            kept.0.append(&mut self.extended.0);
        }
        let mut tightening = restriction(Intent::Tighten);
        kept.push_additions(&mut tightening);
        steps.push(tightening);
        // If Azure refuses that step too, the restriction goes alone: a closed Service is better than an exposed one.
        if was_refused(Intent::Tighten) && !kept.0.is_empty() {
            steps.push(restriction(Intent::Remove));
        }

        let mut loosening = new_step(Intent::Loosen);
        for entries in [&mut self.new_allows, &mut self.extended] {
            entries.retain(|filter, address| !kept.contains(filter, address));
            entries.push_additions(&mut loosening);
        }
        kept.retain(|filter, address| {
            !loosening.parts.is_empty() && !desired.security.wants(filter, address)
        });
        steps.push(loosening);
        for (filter, addresses) in self.unused.0.into_values().chain(kept.0.into_values()) {
            let mut step = new_step(Intent::Remove);
            push_removal(&mut step, &filter, &addresses);
            steps.push(step);
        }
    }

    /// Allows for the sources that the restriction would cut off although the Service permits them.
    fn still_permitted(
        &self,
        world: &World,
        desired: &Desired,
        owner: &InternedStr,
    ) -> DestinationsByFilter {
        let mut kept = DestinationsByFilter::default();
        let flows = world.flows_of(owner);
        let flows: Vec<&Flow> = flows
            .filter(|flow| desired.fate(world, flow) != Fate::Withdrawn)
            .collect();
        for (filter, addresses) in self.withdrawn.0.values().chain(self.new_denies.0.values()) {
            let mut places = BTreeMap::<Option<IpAddr>, Vec<&Flow>>::new();
            for flow in flows
                .iter()
                .filter(|flow| flow.family == filter.family && flow.is_covered_by(filter))
            {
                if flow.is_on_nodes() || flow.address.is_some() {
                    places
                        .entry(flow.address.filter(|_| !flow.is_on_nodes()))
                        .or_default()
                        .push(flow);
                }
            }
            for (place, flows) in places {
                let is_here = |address: &IpAddr| {
                    place.map_or_else(|| world.is_node_address(*address), |own| own == *address)
                };
                for allow in narrowed(world, desired, filter, &flows) {
                    // A Service that is to keep what it has may be out of room.
                    let is_counted = |address: &IpAddr| {
                        desired.service(owner).is_some() || desired.security.wants(&allow, *address)
                    };
                    let is_missing = |address: &IpAddr| {
                        !world.traffic.security.at(*address).planned.contains(&allow)
                    };
                    kept.add(
                        &allow,
                        addresses
                            .iter()
                            .copied()
                            .filter(is_here)
                            .filter(is_counted)
                            .filter(is_missing),
                    );
                }
            }
        }
        kept
    }
}

/// What these flows keep of the sources that removing an allow, or adding a deny, takes from them.
fn narrowed(
    world: &World,
    desired: &Desired,
    filter: &SecurityFilter,
    flows: &[&Flow],
) -> Vec<Arc<SecurityFilter>> {
    let first = flows[0];
    let Some(permitted) = desired.terms(world, first).permitted else {
        return Vec::new();
    };
    let had = match filter.allow {
        true => filter.sources.clone(),
        false if first.is_in_network() => Admission::default_sources(first.is_on_nodes()),
        false => return Vec::new(),
    };
    let mut sources = had.intersection(&permitted);
    // Azure may refuse a service tag that it has not seen in this group.
    sources.retain_tags(|tag| had.names(tag) || tag == INTERNET);
    let mut ports: Ports = flows
        .iter()
        .map(|flow| (flow.protocol, flow.destination_port()))
        .collect();
    if first.port == 0 {
        ports.extend(
            world
                .owners
                .of(Some(&first.owner))
                .service()
                .iter()
                .flat_map(|service| ports_of(service, false)),
        );
    }
    allow_filters(world.settings, first.family, &sources, &ports)
}

impl DestinationsByFilter {
    fn add(&mut self, filter: &Arc<SecurityFilter>, addresses: impl IntoIterator<Item = IpAddr>) {
        for address in addresses {
            let key = (filter.name.clone(), filter.is_irregular);
            let (_, known) = self
                .0
                .entry(key)
                .or_insert_with(|| (filter.clone(), Vec::new()));
            if let Err(position) = known.binary_search(&address) {
                known.insert(position, address);
            }
        }
    }

    fn contains(&self, filter: &SecurityFilter, address: IpAddr) -> bool {
        let found = self.0.get(&(filter.name.clone(), filter.is_irregular));
        found.is_some_and(|(_, addresses)| addresses.binary_search(&address).is_ok())
    }

    fn retain(&mut self, keep: impl Fn(&SecurityFilter, IpAddr) -> bool) {
        self.0.retain(|_, (filter, addresses)| {
            addresses.retain(|address| keep(filter, *address));
            !addresses.is_empty()
        });
    }

    fn push_additions(&self, step: &mut Step) {
        for (filter, addresses) in self.0.values() {
            let reason = format!("add {} to {}", filter.describe(), describe(addresses));
            step.push(
                Edit::AddDestinations(filter.clone(), addresses.clone()),
                reason,
            );
        }
    }

    fn push_removals(&self, step: &mut Step) {
        for (filter, addresses) in self.0.values() {
            push_removal(step, filter, addresses);
        }
    }
}

fn push_removal(step: &mut Step, filter: &Arc<SecurityFilter>, addresses: &[IpAddr]) {
    let reason = format!("remove {} from {}", filter.describe(), describe(addresses));
    step.push(
        Edit::RemoveDestinations(filter.clone(), addresses.to_vec()),
        reason,
    );
}

fn describe(addresses: &[IpAddr]) -> String {
    match addresses {
        [only] => only.to_string(),
        several => format!("{} addresses", several.len()),
    }
}
