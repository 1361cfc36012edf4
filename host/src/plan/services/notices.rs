//! Warnings about pools: held changes, nodes that cannot join, what joining costs, and rules of unknown Services.

use std::collections::BTreeSet;

use super::{
    desired::Desired,
    gate::{Admitted, Gate},
    observe::World,
};
use crate::{
    model::{
        Decision, Egress, Membership, OUTBOUND_ACCESS_LOST, Plan, PoolDecision, PoolType,
        ProviderId, Subject, Topology, UpgradeMode,
    },
    plan::machines,
};

const HELD: &str = "MembershipHeld";
pub const NO_BACKENDS: &str = "UnAvailableLoadBalancer";
/// A wrong policy can hold thousands of nodes; the Services' warning speaks for the rest.
const MOST_NODES_PER_POOL: usize = 20;

pub fn of_guard_rails(
    topology: &Topology,
    decision: &Decision,
    desired: &Desired,
    plan: &mut Plan,
) {
    for (id, decided) in &decision.pools {
        let reason = if desired.members[id].is_clear() {
            NO_BACKENDS
        } else {
            HELD
        };
        for warning in &decided.warnings {
            warn_services(decided, plan, reason, warning);
        }
        let held = decided
            .listed
            .iter()
            .filter_map(|(node, verdict)| Some((node, verdict.held.as_ref()?)));
        for (node, why) in held.take(MOST_NODES_PER_POOL) {
            plan.warn(
                topology.node_machines[*node as usize].node.subject(),
                HELD,
                format!("{}: {why}", id.describe()),
            );
        }
    }
}

fn warn_services(decided: &PoolDecision, plan: &mut Plan, reason: &'static str, message: &str) {
    for service in &decided.pool.services {
        plan.warn(Subject::Service(service.clone()), reason, message);
    }
}

pub fn of_missing_machines(world: &World, decision: &Decision, plan: &mut Plan) {
    let by_nic: Vec<&PoolDecision> = decision
        .pools
        .values()
        .filter(|decided| decided.pool.pool_type == PoolType::Nic)
        .collect();
    for (node, node_machine) in world
        .topology
        .node_machines
        .iter()
        .enumerate()
        .filter(|(_, node_machine)| node_machine.machine.is_none())
    {
        let has_azure_id = matches!(node_machine.node.spec.provider_id, ProviderId::Azure(_));
        let may_join = |decided: &&PoolDecision| {
            has_azure_id || decided.verdict(node as u32).membership != Membership::Leave
        };
        if by_nic.iter().any(may_join) || (world.is_unread(node) && !decision.pools.is_empty()) {
            machines::warn_missing(world.snapshot, node_machine, plan);
        }
    }
}

/// Warns the Services of a pool that Azure lets no node join. The Nodes have Warnings too, but users look at the Service.
pub fn of_pools_that_stay_empty(
    topology: &Topology,
    gate: &Gate,
    desired: &Desired,
    plan: &mut Plan,
) {
    let failing = &topology.snapshot.activity.failing;
    for pool in desired
        .pools
        .iter()
        .filter(|pool| pool.decided.pool.members.is_empty() && !gate.is_filling(&pool.listed.id))
    {
        let mut node_machines = desired.members[&pool.listed.id]
            .ones()
            .map(|node| &topology.node_machines[node]);
        let Some((node_machine, answer)) = node_machines
            .find_map(|node_machine| Some((node_machine, failing.get(&node_machine.profile?.id)?)))
        else {
            continue;
        };
        let message = format!(
            "{} has no member, since Azure lets no node join. For {}: {answer}",
            pool.listed.id.describe(),
            node_machine.node.name()
        );
        warn_services(pool.decided, plan, NO_BACKENDS, &message);
    }
}

/// Warns before a pool is full, and before a node loses its outbound access by joining one.
pub fn of_joins(topology: &Topology, desired: &Desired, plan: &mut Plan) {
    let egress = Egress::new(topology.snapshot);
    let public = desired
        .pools
        .iter()
        .filter(|pool| !pool.decided.pool.internal);
    let public = Vec::from_iter(public.map(|pool| &desired.members[&pool.listed.id]));
    for pool in &desired.pools {
        let wanted = &desired.members[&pool.listed.id];
        if wanted.count_ones(..) * 10 > pool.most_members * 9 {
            warn_services(pool.decided, plan, "PoolNearlyFull", &pool.describe_limit());
        }
        let decided = &pool.decided.pool;
        let is_cut_off = |node: &usize| {
            egress.is_lost_by_joining(decided, &topology.node_machines[*node])
                && !public.iter().any(|members| members.contains(*node))
        };
        for node in wanted.ones().filter(is_cut_off).take(MOST_NODES_PER_POOL) {
            let message = format!(
                "by joining {} it loses Azure's default outbound access; unless a route gives it a way to the internet, add a NAT gateway or an outbound rule",
                decided.id.describe()
            );
            plan.warn(
                topology.node_machines[node].node.subject(),
                OUTBOUND_ACCESS_LOST,
                message,
            );
        }
    }
}

/// Warns of a write to the model of a scale set with automatic upgrades, which may update all its instances at once.
pub fn of_automatic_upgrades(world: &World, admitted: &[Admitted], plan: &mut Plan) {
    for step in admitted.iter().map(Admitted::step) {
        let set = world.snapshot.azure.scale_sets.get(&step.resource);
        if set.is_some_and(|set| set.upgrade_mode == UpgradeMode::Automatic)
            && let Some(owner) = &step.key.owner
        {
            let message = format!(
                "writing the model of {} lets Azure update all its instances at once, because its upgrade policy is Automatic; Manual is safer",
                step.resource.describe()
            );
            plan.warn(owner.clone(), "AutomaticUpgrade", message);
        }
    }
}

/// Warns of rules whose Service is unknown. There is no object for an event, so this shows in the log and in `plan`.
pub fn of_unknown_services(world: &World, plan: &mut Plan) {
    let unknown = world
        .traffic
        .flows
        .iter()
        .filter(|flow| world.owners.known(&flow.owner).is_none());
    let on_our_pools =
        unknown.filter(|flow| world.settings.pool_choice(flow.pool.name()).is_some());
    for (prefix, load_balancer) in on_our_pools
        .map(|flow| (&flow.owner, &flow.load_balancer))
        .collect::<BTreeSet<_>>()
    {
        let message = format!(
            "{} has rules of a Service that this cluster does not have. They stay, since they may be another cluster's; \
             if they are not, pass --adopt={}",
            load_balancer.describe(),
            world.settings.cluster_name
        );
        plan.warn(Subject::Service(prefix.clone()), "ResourceKept", message);
    }
}
