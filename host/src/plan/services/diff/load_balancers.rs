//! The steps on load balancers.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::upkeep;
use crate::{
    model::{Edit, Intent, InternedStr, Probe, ResourceId, Rule, RuleSpec, Sku, lower, names},
    plan::{
        services::{
            desired::{Desired, DesiredFrontend, DesiredService, Fate, Readiness},
            observe::{Flow, MemberSet, World},
            step::Step,
        },
        tags::Tags,
    },
};

/// A load balancer's rules and probes, by name in lower case.
#[derive(Default)]
struct PresentEntries<'a> {
    rules: FxHashMap<&'a str, &'a Rule>,
    probes: FxHashMap<&'a str, &'a Probe>,
}

pub fn rule_steps(world: &World, desired: &Desired, steps: &mut Vec<Step>) {
    let mut withdrawals = BTreeMap::<(&ResourceId, &InternedStr), Step>::new();
    for flow in world
        .traffic
        .flows
        .iter()
        .filter(|flow| flow.exists.planned)
    {
        if desired.fate(world, flow) == Fate::Withdrawn {
            let new = || {
                Step::new(
                    Some(world.owners.subject(&flow.owner)),
                    Intent::Tighten,
                    &flow.load_balancer,
                )
            };
            remove_rule(
                withdrawals
                    .entry((&flow.load_balancer, &flow.owner))
                    .or_insert_with(new),
                &flow.name,
            );
        }
    }
    steps.extend(withdrawals.into_values());

    let mut present = BTreeMap::<&ResourceId, PresentEntries>::new();
    for service in desired
        .services
        .iter()
        .filter(|service| service.readiness() == Readiness::Ready)
    {
        let present = present
            .entry(&service.load_balancer)
            .or_insert_with(|| present_on(world, &service.load_balancer));
        service_steps(world, desired, service, present, steps);
    }
    for (id, load_balancer) in &desired.load_balancers {
        let document = &load_balancer.present.document;
        if present.contains_key(id) {
            steps.push(upkeep(world, document, true));
        }
        let mut tags = Tags::of(Some(document));
        tags.set_list(
            names::LINK_GROUPS_TAG,
            load_balancer.link_groups.iter().map(String::as_str),
        );
        let reason = "record the resource groups of its private link services";
        steps.extend(
            tags.take_edit()
                .map(|edit| Step::new(None, Intent::Loosen, id).with(edit, reason)),
        );
    }
}

fn present_on<'a>(world: &World<'a>, id: &ResourceId) -> PresentEntries<'a> {
    let Some(found) = world.snapshot.azure.load_balancers.get(id) else {
        return PresentEntries::default();
    };
    let (rules, probes) = (found.load_balancing_rules(), found.probes.iter());
    PresentEntries {
        rules: rules.map(|rule| (rule.name.as_str(), rule)).collect(),
        probes: probes.map(|probe| (probe.name.as_str(), probe)).collect(),
    }
}

/// The frontend can be written before its rules, since a security rule can only name an address that exists.
fn service_steps(
    world: &World,
    desired: &Desired,
    service: &DesiredService,
    present: &PresentEntries,
    steps: &mut Vec<Step>,
) {
    let id = &service.load_balancer;
    let new_step = || Step::new(Some(service.service.subject()), Intent::Loosen, id);
    let own = world.flows_of(&service.service.prefix);
    let mut own: Vec<&Flow> = own
        .filter(|flow| {
            flow.exists.planned
                && flow.load_balancer == *id
                && desired.fate(world, flow) != Fate::Withdrawn
        })
        .collect();

    let (mut clearing, mut frontends) = (new_step(), new_step());
    let mut readdressed = Vec::new();
    for frontend in &service.frontends {
        let name = lower(&frontend.spec.name);
        if frontend.current.is_none() {
            // A frontend gets its new address in place, so that a refusal by Azure leaves the old one working. Its
            // rules are removed, and come back in the same write if that is safe.
            for flow in own.extract_if(.., |flow| flow.frontend == name) {
                remove_rule(&mut clearing, &flow.name);
            }
            let verb = if world.frontends.get(id, &name).is_some() {
                "change"
            } else {
                "add"
            };
            frontends.push(
                Edit::PutFrontend(frontend.spec.clone()),
                format!("{verb} frontend {}", frontend.spec.name),
            );
            readdressed.push(&frontend.spec);
        }
        if !world.has_pool(&frontend.pool) {
            frontends.push(
                Edit::AddPool(frontend.pool.clone()),
                format!("add pool {}", frontend.pool.name()),
            );
            add_first_members(world, desired, service, frontend, &mut frontends);
        }
    }
    steps.extend([clearing, frontends]);

    let rules_step = |rules: &mut dyn Iterator<Item = &RuleSpec>| {
        let mut step = new_step();
        let verb = |exists: bool| if exists { "change" } else { "add" };
        for probe in service
            .frontends
            .iter()
            .flat_map(|frontend| &frontend.probes)
        {
            let entry = present.probes.get(probe.name.to_ascii_lowercase().as_str());
            if !entry.is_some_and(|entry| entry.matches(probe)) {
                step.push(
                    Edit::PutProbe(probe.clone()),
                    format!("{} probe {}", verb(entry.is_some()), probe.name),
                );
            }
        }
        let mut names = FxHashSet::default();
        for rule in rules {
            let name = rule.name.to_ascii_lowercase();
            let entry = present.rules.get(name.as_str());
            if readdressed.contains(&&rule.frontend)
                || !entry.is_some_and(|entry| entry.matches(rule))
            {
                step.push(
                    Edit::PutRule(rule.clone()),
                    format!("{} rule {}", verb(entry.is_some()), rule.name),
                );
            }
            names.insert(name);
        }
        for flow in own
            .iter()
            .filter(|flow| !names.contains(flow.name.as_str()))
        {
            remove_rule(&mut step, &flow.name);
        }
        step
    };
    // Moving to another pool can take long, and the Service's other edits need not wait for it.
    if service
        .frontends
        .iter()
        .any(|frontend| frontend.former_pool.is_some())
    {
        let unmoved = service.frontends.iter().flat_map(|frontend| {
            frontend.rules.iter().map(|rule| {
                let now = own
                    .iter()
                    .find(|flow| flow.family == frontend.spec.family && flow.has_port_of(rule));
                let pool = now
                    .map(|flow| &flow.pool)
                    .or(frontend.former_pool.as_ref())
                    .unwrap_or(&rule.pool);
                RuleSpec {
                    pool: pool.clone(),
                    ..rule.clone()
                }
            })
        });
        steps.push(rules_step(&mut unmoved.collect::<Vec<_>>().iter()));
    }
    steps.push(rules_step(&mut service.rules()));
}

/// Lists the first members of a Service's own pool in the write that adds the pool. A load balancer takes one write at
/// a time, so otherwise hundreds of new Services would wait for a write each. Azure may ignore these members: the gate
/// counts on none until a read shows it, and those that are missing are then written on the pool itself.
fn add_first_members(
    world: &World,
    desired: &Desired,
    service: &DesiredService,
    frontend: &DesiredFrontend,
    step: &mut Step,
) {
    let pool = &frontend.pool;
    let is_own_pool =
        service.sku == Sku::Standard && world.settings.pool_choice(pool.name()).is_none();
    // Without floating IP, members wait for the security group, and the frontend must not wait with them.
    let has_floating_ip = frontend.rules.iter().all(|rule| rule.floating_ip);
    // If Azure refused the step for its members, it succeeds without them.
    let was_refused = world
        .snapshot
        .activity
        .refusal(&step.resource, &step.key)
        .is_some();
    if !is_own_pool || !has_floating_ip || was_refused {
        return;
    }
    let mut listed = FxHashSet::default();
    let serving = desired.serving.get(pool);
    for node in serving.into_iter().flat_map(MemberSet::ones) {
        let address = world
            .traffic
            .member_addresses(pool, frontend.spec.family, node)
            .next();
        if let Some(address) = address
            && !world.is_unread(node)
            && listed.insert(address)
        {
            let node = world.topology.node_machines[node].node.name().clone();
            step.extend_last_part(Some(Edit::AddAddress {
                pool: pool.clone(),
                node,
                address,
            }));
        }
    }
}

fn remove_rule(step: &mut Step, name: &InternedStr) {
    step.push(
        Edit::RemoveRule(name.clone()),
        format!("remove rule {name}"),
    );
}

pub fn removal_steps(desired: &Desired, steps: &mut Vec<Step>) {
    for (id, load_balancer) in &desired.load_balancers {
        for (name, owner) in &load_balancer.unused_probes {
            let step = Step::new(owner.clone(), Intent::Remove, id);
            steps.push(step.with(
                Edit::RemoveProbe(name.clone()),
                format!("remove probe {name}"),
            ));
        }
        for pool in load_balancer
            .unused_pools
            .iter()
            .filter(|pool| pool.is_removed)
        {
            // A Service's own pool goes in the same step as its rules, which may be the only proof of whose it is.
            let intent = if pool.owner.is_some() {
                Intent::Tighten
            } else {
                Intent::Remove
            };
            let step = Step::new(pool.owner.clone(), intent, id);
            steps.push(step.with(
                Edit::RemovePool(pool.id.clone()),
                format!("remove pool {}", pool.id.name()),
            ));
        }
        for (frontend, owner) in &load_balancer.unused_frontends {
            let step = Step::new(Some(owner.clone()), Intent::Remove, id);
            steps.push(step.with(
                Edit::RemoveFrontend(frontend.name.clone()),
                format!("remove frontend {}", frontend.name),
            ));
        }
    }
}
