//! Azure's limits on a security group, counted before writing.

use std::{net::IpAddr, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};

use super::NeededFilter;
use crate::{
    model::{ArmJson, ResourceId, SECURITY_RULES, SecurityField, SecurityFilter},
    plan::services::{desired::needs_fix, observe::World, step::Wait},
};

const MOST_RULES: usize = 1000;
/// Sources, and destinations, over all rules of the group.
const MOST_ADDRESSES: usize = 4000;

#[derive(Clone, Copy, Default, PartialEq)]
struct Counts {
    rules: usize,
    sources: usize,
    destinations: usize,
}

impl Counts {
    /// Counts a rule and its sources, but not its destinations.
    fn add_rule(&mut self, filter: &SecurityFilter) {
        self.rules += 1;
        self.sources += filter.source_entries.len();
    }
}

#[derive(Default)]
pub struct Capacity {
    used: Counts,
    /// How many destinations each filter in the group has.
    present: FxHashMap<Arc<SecurityFilter>, usize>,
    reserved: FxHashMap<Arc<SecurityFilter>, FxHashSet<IpAddr>>,
}

impl Capacity {
    pub fn new(world: &World) -> Self {
        let mut capacity = Self::default();
        let rules = world
            .security_group()
            .map_or(&[][..], |group| group.property(SECURITY_RULES).items());
        for rule in rules {
            capacity.used.rules += 1;
            capacity.used.sources += SecurityField::SOURCES.values(rule).count();
            capacity.used.destinations += SecurityField::DESTINATIONS.values(rule).count();
        }
        // What a write in flight adds is counted too.
        let security = &world.traffic.security;
        let mut unlanded = Vec::new();
        for filters in security.destinations().map(|address| security.at(address)) {
            for filter in &filters.planned {
                match filters.sure.contains(filter) {
                    true => *capacity.present.entry(filter.clone()).or_default() += 1,
                    false => unlanded.push(filter),
                }
            }
        }
        for filter in unlanded {
            let destinations = capacity.present.entry(filter.clone()).or_default();
            if *destinations == 0 {
                capacity.used.add_rule(filter);
            }
            capacity.used.destinations += 1;
            *destinations += 1;
        }
        capacity
    }

    /// Fails if the needs do not fit, even after the rules of `owner` that they replace are gone.
    pub fn check(&self, world: &World, owner: &str, needs: &[NeededFilter]) -> Result<(), Wait> {
        let added = self.growth(world, needs);
        if self.passed_limit(added, Counts::default()).is_none() {
            return Ok(());
        }
        let Some(limit) = self.passed_limit(added, self.freed(world, owner, needs)) else {
            return Ok(());
        };
        let group = world.settings.security_group.as_ref();
        let group = group.map(ResourceId::describe).unwrap_or_default();
        needs_fix(format!("{group} would pass Azure's limit of {limit}"))
    }

    /// The first limit that the change would pass, with advice.
    fn passed_limit(&self, added: Counts, freed: Counts) -> Option<String> {
        let exceeds = |count: fn(Counts) -> usize, most: usize| {
            count(added) > count(freed) && count(self.used) + count(added) - count(freed) > most
        };
        let merge = "merge ranges, give Services the same ports and sources, or remove other rules";
        if exceeds(|counts| counts.rules, MOST_RULES) {
            Some(format!("{MOST_RULES} rules; {merge}"))
        } else if exceeds(|counts| counts.sources, MOST_ADDRESSES) {
            Some(format!("{MOST_ADDRESSES} sources; {merge}"))
        } else if exceeds(|counts| counts.destinations, MOST_ADDRESSES) {
            let advice = "without floating IP each rule lists every node, so turn that on or narrow the pool";
            Some(format!("{MOST_ADDRESSES} destinations; {advice}"))
        } else {
            None
        }
    }

    pub fn reserve(&mut self, world: &World, needs: &[NeededFilter]) {
        let added = self.growth(world, needs);
        if added == Counts::default() {
            return;
        }
        self.used.rules += added.rules;
        self.used.sources += added.sources;
        self.used.destinations += added.destinations;
        for need in needs {
            self.reserved
                .entry(need.filter.clone())
                .or_default()
                .extend(need.destinations.iter());
        }
    }

    fn growth(&self, world: &World, needs: &[NeededFilter]) -> Counts {
        let mut added = Counts::default();
        for NeededFilter {
            filter,
            destinations,
            ..
        } in needs
        {
            let reserved = self.reserved.get(filter);
            if reserved.is_none() && !self.present.contains_key(filter) {
                added.add_rule(filter);
            }
            let is_counted = |address: &&IpAddr| {
                world
                    .traffic
                    .security
                    .at(**address)
                    .planned
                    .contains(filter)
                    || reserved.is_some_and(|reserved| reserved.contains(address))
            };
            let missing = destinations
                .iter()
                .filter(|address| !is_counted(address))
                .count();
            // An address that is yet to be allocated will be one destination.
            added.destinations += if destinations.is_empty() { 1 } else { missing };
        }
        added
    }

    /// What the group regains when `needs` replace the Service's present rules.
    fn freed(&self, world: &World, owner: &str, needs: &[NeededFilter]) -> Counts {
        let traffic = &world.traffic;
        let flows: Vec<_> = world.flows_of(owner).collect();
        if flows.is_empty() {
            return Counts::default();
        }
        let destinations: FxHashSet<IpAddr> = needs
            .iter()
            .flat_map(|need| need.destinations.iter().copied())
            .collect();
        let mut replaced = FxHashMap::<&Arc<SecurityFilter>, usize>::default();
        for filter in destinations
            .into_iter()
            .flat_map(|address| &traffic.security.at(address).planned)
        {
            if flows.iter().any(|flow| flow.is_covered_by(filter))
                && needs.iter().all(|need| need.filter != *filter)
            {
                *replaced.entry(filter).or_default() += 1;
            }
        }
        let mut freed = Counts::default();
        for (filter, destinations) in replaced {
            freed.destinations += destinations;
            if self.present.get(filter) == Some(&destinations) {
                freed.add_rule(filter);
            }
        }
        freed
    }
}
