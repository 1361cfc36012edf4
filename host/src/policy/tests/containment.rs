//! A policy's scope, and what holds while it has yet to answer.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    built_in, faulty,
    fleet::{Fleet, SHARED},
};
use crate::{
    model::{Placement, Topology},
    policy::{Chain, ChainEntry, DecisionInputs, Evaluation},
};

const INTERNAL: &str = "kubernetes-internal/kubernetes";

fn scoped(entry: ChainEntry, scope: Value) -> ChainEntry {
    let scope = serde_json::from_value(scope).unwrap();
    ChainEntry { scope, ..entry }
}

/// `web` is served by two of three nodes, and the internal `api` is new.
fn fleet() -> Fleet {
    let internal = "service.beta.kubernetes.io/azure-load-balancer-internal";
    let fleet = Fleet::new(3).service("web").serving(0..2, false);
    fleet
        .service("api")
        .annotate("default/api", internal, "true")
}

fn load_balancers(outcome: &Evaluation) -> [Option<&str>; 2] {
    ["default/web", "default/api"].map(|key| {
        let target = outcome
            .decision
            .placements
            .get(key)
            .and_then(Placement::target);
        target.map(|target| &*target.load_balancer)
    })
}

#[test]
fn only_the_pools_in_scope_follow_a_policy() {
    let fleet = fleet().label(2, "spot");
    for (scope, public, internal) in [
        (json!({"pools": {}}), 2, 2),
        (json!({"services": {}}), 3, 3),
        (json!({"pools": {"internal": false}}), 2, 3),
        (json!({"pools": {"loadBalancers": ["Kubernetes"]}}), 2, 2),
        (
            json!({"pools": {"loadBalancers": ["kubernetes-internal"]}}),
            3,
            2,
        ),
        (json!({"pools": {"kinds": ["named", "per-service"]}}), 3, 3),
        (
            json!({"pools": {"kinds": ["shared"], "names": ["kubernetes"]}}),
            2,
            2,
        ),
        (json!({"pools": {"names": ["edge"]}}), 3, 3),
    ] {
        let entry = built_in("selector", json!({"nodes": "!spot"}));
        let outcome = fleet.run(vec![scoped(entry, scope.clone())]);
        let sizes = [SHARED, INTERNAL].map(|pool| fleet.members(&outcome, pool).len());
        assert_eq!(sizes, [public, internal], "{scope}");
    }
}

#[test]
fn only_the_services_in_scope_follow_a_policy() {
    for (scope, api) in [
        (
            json!({"services": {"internal": true, "namespaces": ["default"]}}),
            "elsewhere",
        ),
        (json!({"services": {"namespaces": ["shop"]}}), "kubernetes"),
        (json!({"pools": {}}), "kubernetes"),
    ] {
        let outcome = fleet().run(vec![scoped(faulty(json!({"fault": "move"})), scope)]);
        assert_eq!(load_balancers(&outcome), [Some("kubernetes"), Some(api)]);
    }
}

#[test]
fn a_failure_holds_only_what_is_in_scope() {
    let (fleet, public) = (fleet(), json!({"internal": false}));
    let panics = faulty(json!({"fault": "panic"}));
    let unloaded = ChainEntry {
        program: Err("no answer".into()),
        ..panics.clone()
    };
    for (entry, web) in [(panics, Some("kubernetes")), (unloaded, None)] {
        let outcome = fleet.run(vec![scoped(
            entry,
            json!({"services": public, "pools": public}),
        )]);
        assert_eq!(load_balancers(&outcome), [web, Some("kubernetes")]);
        assert_eq!(fleet.members(&outcome, SHARED), [0, 1]);
        assert_eq!(fleet.members(&outcome, INTERNAL), [0, 1, 2]);
    }
}

#[test]
fn an_earlier_answer_holds_for_the_objects_that_have_not_changed() {
    let then = Fleet::new(6)
        .service("web")
        .service("shop")
        .serving(1..4, false)
        .label(2, "spot");
    let mut outcome = then.run(vec![built_in("selector", json!({"nodes": "!spot"}))]);
    assert_eq!(then.members(&outcome, SHARED), [0, 1, 3, 4, 5]);
    let inputs = DecisionInputs::of(&then.0.cluster);

    let mut now = then
        .label(4, "spot")
        .annotate("default/shop", "a", "b")
        .service("api");
    now.0.cluster.nodes.pop_first();
    let web = now.0.cluster.services.get_mut("default/web").unwrap();
    Arc::make_mut(web)
        .manifest
        .metadata
        .finalizers
        .push("ours".into());
    let topology = Topology::new(&now.0);
    outcome.decision = inputs.carry_over(&Chain::new(Vec::new()), &outcome.decision, &topology);

    assert_eq!(
        Vec::from_iter(outcome.decision.placements.keys().map(|key| key.as_str())),
        ["default/web"]
    );
    let members = now.members(&outcome, SHARED).into_iter();
    let names = members.map(|at| topology.node_machines[at as usize].node.name().as_str());
    assert_eq!(
        Vec::from_iter(names),
        ["node-0001", "node-0003", "node-0005"]
    );
}
