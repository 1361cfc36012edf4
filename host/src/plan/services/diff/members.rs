//! The steps that make each pool's members what the policies decided. A Node whose machine is unread gets none.

use std::{collections::BTreeMap, net::IpAddr};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    model::{
        Edit, Family, Intent, Kind, Membership, Movement, NetworkProfile, NodeMachine, Pool,
        PoolDecision, PoolEdit, Provisioning, ResourceId, Why,
    },
    plan::services::{
        desired::{Desired, DesiredPool, PoolForm},
        observe::{MemberSet, RemainingMembers, World},
        step::{Exception, Step},
    },
};

/// The positions of each scale set's Nodes.
type NodesBySet<'a> = BTreeMap<&'a ResourceId, Vec<usize>>;

pub fn steps(world: &World, desired: &Desired, steps: &mut Vec<Step>) {
    let mut sets = NodesBySet::new();
    if desired
        .pools
        .iter()
        .any(|pool| matches!(pool.form, PoolForm::Nic))
    {
        let mut unsorted = FxHashMap::<&ResourceId, Vec<usize>>::default();
        for (node, node_machine) in world.topology.node_machines.iter().enumerate() {
            if let Some(set) = node_machine.scale_set {
                unsorted.entry(&set.id).or_default().push(node);
            }
        }
        sets.extend(unsorted);
    }
    let mut model_leaves = Vec::new();
    for (set, nodes) in &sets {
        let (joins, leaves) = model_steps(world, desired, set, nodes);
        steps.push(joins);
        model_leaves.extend(leaves);
    }
    for pool in &desired.pools {
        let (id, wanted) = (&pool.listed.id, &desired.members[&pool.listed.id]);
        admin_state_steps(world, pool, false, steps);
        match &pool.form {
            PoolForm::Nic => nic_steps(world, pool.decided, wanted, steps),
            PoolForm::Ip => address_steps(world, pool, wanted, steps),
            PoolForm::BecomingNic => {
                let mut step = Step {
                    exception: Some(Exception::ChangesPoolType),
                    ..Step::new(None, Intent::Remove, id)
                };
                for address in &pool.listed.ip_members {
                    step.push(
                        remove_address(id, *address),
                        format!("remove {address}, because the pool is becoming NIC-based"),
                    );
                }
                steps.push(step);
            }
            PoolForm::BecomingIp(remaining_members) => {
                let leaves = emptying_steps(
                    world,
                    id,
                    remaining_members,
                    "the pool is becoming IP-based",
                )
                .into_iter();
                steps.extend(leaves.map(|step| Step {
                    exception: Some(Exception::ChangesPoolType),
                    ..step
                }));
                address_steps(world, pool, wanted, steps);
            }
            PoolForm::Migrating => {
                let step = Step::new(None, Intent::Remove, &pool.decided.pool.load_balancer);
                steps.push(step.with(
                    Edit::MigratePool(id.clone()),
                    format!("make {} IP-based", id.describe()),
                ));
            }
        }
        admin_state_steps(world, pool, true, steps);
    }
    steps.append(&mut model_leaves);
    for pool in desired
        .load_balancers
        .values()
        .flat_map(|load_balancer| &load_balancer.unused_pools)
    {
        let why = "no Service uses it any more";
        steps.extend(emptying_steps(world, pool.id, &pool.remaining_members, why));
        let mut step = Step::new(None, Intent::Remove, pool.id);
        for address in &pool.addresses {
            step.push(
                remove_address(pool.id, *address),
                format!("remove {address}: {why}"),
            );
        }
        steps.push(step);
    }
    for (nic, pool) in &desired.failed_nics {
        let reason = format!("repair its Failed state, which blocks {}", pool.describe());
        steps.push(Step::new(None, Intent::Loosen, nic).with(Edit::Repair, reason));
    }
}

/// The joins of a scale set's model, and its leaves. All joins are one step: if one landed alone, an automatic upgrade
/// could take the instances out of the other pools.
fn model_steps(
    world: &World,
    desired: &Desired,
    set: &ResourceId,
    nodes: &[usize],
) -> (Step, Vec<Step>) {
    let first = &world.topology.node_machines[nodes[0]];
    let new_step = |intent| Step::new(Some(first.node.subject()), intent, set);
    let (mut joins, mut leaves) = (new_step(Intent::Loosen), Vec::new());
    let Some(model) = world.snapshot.azure.profiles.get(set) else {
        return (joins, leaves);
    };
    let is_windows_2019 = first.scale_set.is_some_and(|set| set.windows_2019);
    for desired_pool in &desired.pools {
        if !matches!(desired_pool.form, PoolForm::Nic) {
            continue;
        }
        let (decided, pool) = (desired_pool.decided, &desired_pool.decided.pool);
        let has_verdict = |membership| {
            nodes
                .iter()
                .any(|node| decided.verdict(*node as u32).membership == membership)
        };
        let has_family = model.config_for(pool.family).is_some()
            && !(pool.family == Family::IPv6 && is_windows_2019);
        let wanted = &desired.members[&pool.id];
        let has_member = nodes.iter().any(|node| wanted.contains(*node));
        match (has_member, model.is_in(&pool.id)) {
            (true, false) if has_family && has_verdict(Membership::Join) => {
                let reason = format!(
                    "add {} to the model, so that new instances start in it",
                    pool.id.describe()
                );
                joins.push(join(pool), reason);
            }
            (false, true) if has_verdict(Membership::Leave) => {
                let reason = format!(
                    "remove {} from the model: none of the set's Nodes is a member",
                    pool.id.describe()
                );
                leaves.push(new_step(Intent::Remove).with(leave(&pool.id), reason));
            }
            _ => {}
        }
    }
    (joins, leaves)
}

fn nic_steps(world: &World, decided: &PoolDecision, wanted: &MemberSet, steps: &mut Vec<Step>) {
    let (pool, node_machines) = (&decided.pool, &world.topology.node_machines);
    for node in wanted.ones() {
        let Some(profile) = node_machines[node].profile else {
            continue;
        };
        let can_join = || {
            profile.config_for(pool.family).is_some()
                && profile.provisioning != Provisioning::Deleting
        };
        if !profile.is_in(&pool.id) && can_join() {
            steps.push(movement(
                &node_machines[node],
                &profile.id,
                Movement::Joins,
                join(pool),
                &pool.id,
                &decided.verdict(node as u32).why,
            ));
        }
    }
    for node in pool
        .members
        .iter()
        .filter(|node| !wanted.contains(**node as usize))
    {
        let node_machine = &node_machines[*node as usize];
        if let Some(profile) = node_machine
            .profile
            .filter(|profile| profile.provisioning != Provisioning::Deleting)
        {
            steps.push(movement(
                node_machine,
                &profile.id,
                Movement::Leaves,
                leave(&pool.id),
                &pool.id,
                &decided.verdict(*node).why,
            ));
        }
    }
    // A machine without its way to the internet might never register again.
    for (node_machine, _) in world.topology.departed.iter().filter(|_| !pool.outbound) {
        let is_left_over = |profile: &&NetworkProfile| {
            profile.is_in(&pool.id)
                && !world.is_node(&profile.id)
                && profile.provisioning != Provisioning::Deleting
        };
        if let Some(profile) = node_machine.profile.filter(is_left_over) {
            let reason = format!("leaves {}: its Node was deleted", pool.id.describe());
            steps.push(
                Step::new(
                    Some(node_machine.node.subject()),
                    Intent::Remove,
                    &profile.id,
                )
                .with(leave(&pool.id), reason),
            );
        }
    }
}

fn address_steps(world: &World, desired: &DesiredPool, wanted: &MemberSet, steps: &mut Vec<Step>) {
    let (decided, pool, node_machines) = (
        desired.decided,
        &desired.decided.pool,
        &world.topology.node_machines,
    );
    let present: FxHashSet<IpAddr> = desired.listed.ip_members.iter().copied().collect();
    let mut kept = FxHashSet::default();
    let mut has_chosen = false;
    for node in wanted.ones().filter(|node| !world.is_unread(*node)) {
        let Some(address) = world
            .traffic
            .member_addresses(&pool.id, pool.family, node)
            .next()
        else {
            continue;
        };
        let verdict = decided.verdict(node as u32);
        has_chosen |= verdict.membership == Membership::Join;
        if kept.insert(address) && !present.contains(&address) {
            let edit = Edit::AddAddress {
                pool: pool.id.clone(),
                node: node_machines[node].node.name().clone(),
                address,
            };
            steps.push(movement(
                &node_machines[node],
                &pool.id,
                Movement::Joins,
                edit,
                &pool.id,
                &verdict.why,
            ));
        }
    }
    for address in desired
        .listed
        .ip_members
        .iter()
        .filter(|address| !kept.contains(address))
    {
        let mut nodes = world
            .traffic
            .backends_at(*address)
            .iter()
            .copied()
            .filter(|node| *node < node_machines.len());
        let edit = remove_address(&pool.id, *address);
        match nodes.next() {
            Some(node) if world.is_unread(node) => {}
            Some(node) if !wanted.contains(node) => {
                steps.push(movement(
                    &node_machines[node],
                    &pool.id,
                    Movement::Leaves,
                    edit,
                    &pool.id,
                    &decided.verdict(node as u32).why,
                ));
            }
            // Another cluster of this name lists its own nodes here.
            None if desired.is_used_by_others
                && !world.destinations.is_of_deleted_node(*address) => {}
            _ if has_chosen => {
                let reason = format!("remove {address}, which is no member Node's address");
                steps.push(Step::new(None, Intent::Remove, &pool.id).with(edit, reason));
            }
            _ => {}
        }
    }
}

/// The steps that set members down if `is_down`, and otherwise the steps that let them serve again.
fn admin_state_steps(world: &World, pool: &DesiredPool, is_down: bool, steps: &mut Vec<Step>) {
    if !matches!(pool.form, PoolForm::Nic | PoolForm::Ip) {
        return;
    }
    let (id, state, intent) = match is_down {
        true => (&pool.listed.id, "Down", Intent::Remove),
        false => (&pool.listed.id, "None", Intent::Loosen),
    };
    for wanted in &pool.admin_states {
        if wanted.is_to_be_down != is_down || wanted.is_down == is_down {
            continue;
        }
        let Why { policy, reason } = &pool.decided.verdict(wanted.node as u32).why;
        let reason = format!(
            "gets admin state {state} in {} (policy {policy}: {reason})",
            id.describe()
        );
        let edit = Edit::SetAdminState {
            pool: id.clone(),
            member: wanted.member.clone(),
            is_down,
        };
        let subject = world.topology.node_machines[wanted.node].node.subject();
        steps.push(Step::new(Some(subject), intent, id).with(edit, reason));
    }
}

/// The steps that take everything out of a pool: NICs and instances first, and then the models of scale sets.
fn emptying_steps(
    world: &World,
    pool: &ResourceId,
    remaining_members: &RemainingMembers,
    why: &str,
) -> Vec<Step> {
    let mut steps = Vec::new();
    for profile in &remaining_members.profiles {
        let subject = world
            .node_machine_of(&profile.id)
            .map(|node_machine| node_machine.node.subject());
        let step = Step::new(subject, Intent::Remove, &profile.id)
            .with(leave(pool), format!("leaves {}: {why}", pool.describe()));
        steps.push(if step.key.owner.is_some() {
            step.moving(Movement::Leaves)
        } else {
            step
        });
    }
    steps.sort_by_key(|step| step.resource.kind() == Kind::ScaleSet);
    steps
}

fn movement(
    node_machine: &NodeMachine,
    resource: &ResourceId,
    movement: Movement,
    edit: Edit,
    pool: &ResourceId,
    why: &Why,
) -> Step {
    let (verb, intent) = match movement {
        Movement::Joins => ("joins", Intent::Loosen),
        Movement::Leaves => ("leaves", Intent::Remove),
    };
    let reason = format!(
        "{verb} {} (policy {}: {})",
        pool.describe(),
        why.policy,
        why.reason
    );
    Step::new(Some(node_machine.node.subject()), intent, resource)
        .with(edit, reason)
        .moving(movement)
}

fn join(pool: &Pool) -> Edit {
    Edit::Pools(PoolEdit::Join {
        pool: pool.id.clone(),
        family: pool.family,
    })
}

fn leave(pool: &ResourceId) -> Edit {
    Edit::Pools(PoolEdit::Leave { pool: pool.clone() })
}

fn remove_address(pool: &ResourceId, address: IpAddr) -> Edit {
    Edit::RemoveAddress {
        pool: pool.clone(),
        address,
    }
}
