//! Azure's limits on a security group, counted before writing.

use std::{net::IpAddr, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};

use super::Need;
use crate::{
    model::{ArmJson, Filter, SECURITY_RULES, SecurityField},
    plan::services::{desired::fix, observe::World, step::Wait},
};

/// Each is for the whole group.
const LIMITS: [(&str, usize); 3] = [("rules", 1000), ("sources", 4000), ("destinations", 4000)];

/// In the order of [`LIMITS`].
type Counts = [usize; 3];

#[derive(Default)]
pub struct Room {
    used: Counts,
    /// How many destinations each filter in the group has.
    present: FxHashMap<Arc<Filter>, usize>,
    reserved: FxHashMap<Arc<Filter>, FxHashSet<IpAddr>>,
}

impl Room {
    pub fn new(world: &World) -> Self {
        let mut room = Self::default();
        let group = world
            .settings
            .security_group
            .as_ref()
            .and_then(|id| world.snapshot.azure.documents.get(id));
        for rule in group
            .iter()
            .flat_map(|group| group.property(SECURITY_RULES).items())
        {
            let count = |field: SecurityField| field.values(rule).count();
            add(
                &mut room.used,
                [
                    1,
                    count(SecurityField::SOURCES),
                    count(SecurityField::DESTINATIONS),
                ],
            );
        }
        // What a write in flight adds is counted too.
        let security = &world.traffic.security;
        let mut unlanded = Vec::new();
        for filters in security.destinations().map(|address| security.at(address)) {
            for filter in &filters.planned {
                match filters.sure.contains(filter) {
                    true => *room.present.entry(filter.clone()).or_default() += 1,
                    false => unlanded.push(filter),
                }
            }
        }
        for filter in unlanded {
            let destinations = room.present.entry(filter.clone()).or_default();
            add(
                &mut room.used,
                if *destinations == 0 {
                    [1, filter.source_entries.len(), 1]
                } else {
                    [0, 0, 1]
                },
            );
            *destinations += 1;
        }
        room
    }

    pub fn check(&self, world: &World, owner: &str, needs: &[Need]) -> Result<(), Wait> {
        let added = self.growth(world, needs);
        let passed = |freed: Counts| {
            (0..3).find(|at| {
                added[*at] > freed[*at] && self.used[*at] + added[*at] - freed[*at] > LIMITS[*at].1
            })
        };
        let Some(at) = passed([0; 3]).and_then(|_| passed(self.freed(world, owner, needs))) else {
            return Ok(());
        };
        let (what, most) = LIMITS[at];
        let advice = match what {
            "destinations" => {
                "without floating IP each rule lists every node, so turn that on or narrow the pool"
            }
            _ => "merge ranges, give Services the same ports and sources, or remove other rules",
        };
        let group = world
            .settings
            .security_group
            .as_ref()
            .map(|id| id.describe())
            .unwrap_or_default();
        fix(format!(
            "{group} would pass Azure's limit of {most} {what}; {advice}"
        ))
    }

    pub fn reserve(&mut self, world: &World, needs: &[Need]) {
        let added = self.growth(world, needs);
        if added == [0; 3] {
            return;
        }
        add(&mut self.used, added);
        for need in needs {
            self.reserved
                .entry(need.filter.clone())
                .or_default()
                .extend(need.destinations.iter());
        }
    }

    fn growth(&self, world: &World, needs: &[Need]) -> Counts {
        let mut added = [0; 3];
        for Need {
            filter,
            destinations,
            ..
        } in needs
        {
            let reserved = self.reserved.get(filter);
            if reserved.is_none() && !self.present.contains_key(filter) {
                add(&mut added, [1, filter.source_entries.len(), 0]);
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
            add(
                &mut added,
                [0, 0, if destinations.is_empty() { 1 } else { missing }],
            );
        }
        added
    }

    /// What the Service's present rules take, of those that these replace.
    fn freed(&self, world: &World, owner: &str, needs: &[Need]) -> Counts {
        let traffic = &world.traffic;
        let flows: Vec<_> = traffic
            .flows_of(owner)
            .iter()
            .map(|flow| &traffic.flows[*flow])
            .collect();
        if flows.is_empty() {
            return [0; 3];
        }
        let destinations: FxHashSet<IpAddr> = needs
            .iter()
            .flat_map(|need| need.destinations.iter().copied())
            .collect();
        let mut replaced = FxHashMap::<&Arc<Filter>, usize>::default();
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
        let mut freed = [0; 3];
        for (filter, destinations) in replaced {
            add(&mut freed, [0, 0, destinations]);
            if self.present.get(filter) == Some(&destinations) {
                add(&mut freed, [1, filter.source_entries.len(), 0]);
            }
        }
        freed
    }
}

fn add(counts: &mut Counts, more: Counts) {
    counts
        .iter_mut()
        .zip(more)
        .for_each(|(count, more)| *count += more);
}
