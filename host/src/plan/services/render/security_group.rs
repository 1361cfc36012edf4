//! The write to the security group.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::set_properties;
use crate::{
    model::{
        ANY, ArmJson, Edit, SECURITY_PRIORITIES, SECURITY_RULES, SecurityField, SecurityFilter,
        names,
    },
    plan::services::observe::{World, destinations_proof},
};

/// One rule as it is to be. Without destinations it goes.
struct RevisedRule<'e> {
    filter: &'e Arc<SecurityFilter>,
    /// Its other fields are to say what the filter does, whatever they said before.
    is_rewritten: bool,
    destinations: BTreeSet<IpAddr>,
    /// The destinations that this write adds, which are the cluster's for that reason.
    added: BTreeSet<IpAddr>,
}

pub fn apply(world: &World, body: &mut Value, edits: &[&Edit]) {
    let rules = body.list_mut(SECURITY_RULES);
    let positions: FxHashMap<String, usize> = rules
        .iter()
        .map(|rule| rule["name"].text().to_lowercase())
        .zip(0..)
        .collect();
    let mut revised_rules = BTreeMap::<String, RevisedRule>::new();
    for edit in edits {
        let (Edit::AddDestinations(filter, addresses)
        | Edit::RemoveDestinations(filter, addresses)) = edit
        else {
            continue;
        };
        let revised = revised_rules
            .entry(filter.name.to_lowercase())
            .or_insert_with_key(|name| {
                let present = positions
                    .get(name)
                    .map(|position| SecurityField::DESTINATIONS.addresses(&rules[*position]));
                RevisedRule {
                    filter,
                    is_rewritten: false,
                    destinations: present.unwrap_or_default(),
                    added: BTreeSet::new(),
                }
            });
        if matches!(edit, Edit::AddDestinations(..)) {
            (revised.filter, revised.is_rewritten) = (filter, true);
            let added = addresses
                .iter()
                .filter(|address| revised.destinations.insert(**address));
            revised.added.extend(added);
        } else if revised.filter == filter {
            for address in addresses {
                revised.destinations.remove(address);
            }
        }
    }

    let mut new_rules = Vec::new();
    for (name, revised) in &revised_rules {
        match positions.get(name) {
            Some(position) if revised.destinations.is_empty() => rules[*position] = Value::Null,
            Some(position) => revise(world, &mut rules[*position], revised),
            None if revised.destinations.is_empty() => {}
            None => new_rules.push(revised),
        }
    }
    rules.retain(|rule| !rule.is_null());

    // Allow rules count up from 500 and deny rules down from 4095, so that an allowed source is never denied.
    let inbound = rules.iter().filter(|rule| {
        !rule
            .property("direction")
            .text()
            .eq_ignore_ascii_case("Outbound")
    });
    let taken: BTreeSet<u64> = inbound
        .filter_map(|rule| rule.property("priority").as_u64())
        .collect();
    let (first, last) = (*SECURITY_PRIORITIES.start(), *SECURITY_PRIORITIES.end());
    let mut free = (first..last).filter(|priority| !taken.contains(priority));
    for revised in new_rules {
        let priority = if revised.filter.allow {
            free.next()
        } else {
            free.next_back()
        };
        let mut rule = json!({"name": revised.filter.name, "properties": {"priority": priority.unwrap_or(last)}});
        revise(world, &mut rule, revised);
        rules.push(rule);
    }
}

fn revise(world: &World, rule: &mut Value, revised: &RevisedRule) {
    let RevisedRule {
        filter,
        destinations,
        ..
    } = revised;
    if revised.is_rewritten {
        let access = if filter.allow { "Allow" } else { "Deny" };
        set_properties(
            rule,
            json!({"access": access, "direction": "Inbound", "protocol": filter.protocol.in_security_group()}),
        );
        set_field(
            rule,
            SecurityField::SOURCES,
            filter.source_entries.iter().cloned().collect(),
            true,
        );
        set_field(rule, SecurityField::SOURCE_PORTS, vec![ANY.into()], true);
        // Upstream reads the ports of an allow rule from the plural field alone.
        set_field(
            rule,
            SecurityField::PORTS,
            filter.port_entries.iter().cloned().collect(),
            filter.has_all_ports(),
        );
    }
    set_field(
        rule,
        SecurityField::DESTINATIONS,
        destinations.iter().map(IpAddr::to_string).collect(),
        true,
    );

    let description = rule.property("description").text();
    if !filter.is_irregular
        && (description.is_empty() || description.starts_with(names::DESTINATIONS_DESCRIPTION))
    {
        let are_all_ours = destinations
            .difference(&revised.added)
            .all(|address| world.owner_of_destination(filter, *address).is_some());
        let proof = destinations_proof(world.snapshot, destinations).filter(|_| are_all_ours);
        set_properties(rule, json!({"description": proof}));
    }
}

fn set_field(
    rule: &mut Value,
    SecurityField(one, many): SecurityField,
    mut values: Vec<String>,
    may_be_singular: bool,
) {
    values.sort_unstable();
    let properties = match values.as_slice() {
        [only] if may_be_singular => json!({one: only, many: null}),
        _ => json!({one: null, many: values}),
    };
    set_properties(rule, properties);
}
