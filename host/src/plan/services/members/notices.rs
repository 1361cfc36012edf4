//! Warnings about membership: changes that a guard rail holds, and Nodes without a machine.

use crate::{
    model::{Membership, Plan, PoolDecision, PoolType, ProviderId, Subject},
    plan::{machines, services::Scene},
};

const HELD: &str = "MembershipHeld";
const NO_BACKENDS: &str = "UnAvailableLoadBalancer";
/// A wrong policy can hold thousands of nodes; the Services' warning speaks for the rest.
const MOST_NODES_PER_POOL: usize = 20;

pub fn report(scene: &Scene, plan: &mut Plan) {
    let hosts = &scene.topology.hosts;
    for decided in scene.decision.pools.values() {
        for warning in &decided.warnings {
            let reason = if decided.wanted_members(hosts.len()).is_empty() {
                NO_BACKENDS
            } else {
                HELD
            };
            for service in &decided.pool.services {
                plan.warn(Subject::Service(service.clone()), reason, warning);
            }
        }
        let held = decided
            .listed
            .iter()
            .filter_map(|(position, verdict)| Some((position, verdict.held.as_ref()?)));
        for (position, why) in held.take(MOST_NODES_PER_POOL) {
            let node = Subject::Node(hosts[*position as usize].node.name().clone());
            plan.warn(node, HELD, format!("{}: {why}", decided.pool.id.describe()));
        }
    }
    let by_nic: Vec<&PoolDecision> = scene
        .decision
        .pools
        .values()
        .filter(|decided| decided.pool.pool_type == PoolType::Nic)
        .collect();
    for (host, position) in hosts
        .iter()
        .zip(0..)
        .filter(|(host, _)| host.machine.is_none())
    {
        let named_by_id = matches!(host.node.spec.provider_id, ProviderId::Azure(_));
        let matters = by_nic.iter().any(|decided| {
            named_by_id || decided.verdict(position).membership != Membership::Leave
        });
        if matters {
            machines::warn_missing(scene.snapshot, host, plan);
        }
    }
}
