//! A bad policy changes no pool, stops no controller, and has the cause in its status.

use testkit::{checkout, prelude::*, real_cluster::condition};

/// Each fault that ends a run, and what the status must say of it.
const FAILURES: [(&str, &str); 6] = [
    ("loop", "ran out of fuel"),
    ("allocate", "memory"),
    ("overflow", "stack"),
    ("panic", "panicked"),
    ("flood", "flooded the log"),
    ("unknown-node", "unknown node"),
];
const TRIGGER: &str = "example.com/trigger";

/// Three nodes that serve `web`, and the source of the faulty policy.
async fn settled(world: &World) -> (Vec<String>, Value) {
    world.install_crds().await;
    let hosts = world.add(Machines::scale_set("pool", 3)).await;
    world.start();
    world.expose(Service::new("web")).await;
    world.expect_serving("web", &hosts).await;
    world.expect_programmed("web", "True", "Programmed").await;
    world.quiet().await;
    world.forget_calls();
    let component = std::fs::read(checkout("tests/fixtures/faulty.wasm")).unwrap();
    (hosts, world.store_component("faulty", &component).await)
}

async fn expect_unharmed(world: &World, hosts: &[String]) {
    world.quiet().await;
    world.assert_no_writes();
    world.expose(Service::new("after")).await;
    world.expect_serving("after", hosts).await;
    assert!(
        world.controller().log().len() < 1 << 20,
        "the policy flooded the log"
    );
}

#[tokio::test]
async fn a_policy_that_fails_its_trial_never_joins_the_chain() {
    let world = World::new().await;
    let (hosts, source) = settled(&world).await;
    for (fault, cause) in FAILURES {
        world
            .set_policy(
                fault,
                json!({"source": source, "settings": {"fault": fault}}),
            )
            .await;
        let status = world
            .expect_policy(fault, "TrialFailed", "not in use")
            .await;
        assert!(
            status["lastError"]["message"].text().contains(cause),
            "{fault}: {status:#}"
        );
        assert_eq!(condition(&status, "Frozen")["status"], "False");
        world.expect_warning(fault, &["PolicyFailed", cause]).await;
    }
    expect_unharmed(&world, &hosts).await;
}

#[tokio::test]
async fn a_policy_that_fails_in_service_freezes_pools_until_it_recovers() {
    let world = World::new().await;
    let (hosts, source) = settled(&world).await;
    for (fault, cause) in FAILURES {
        world
            .set_policy(
                "late",
                json!({"source": source, "settings": {"fault": fault, "whenLabel": TRIGGER}}),
            )
            .await;
        world.expect_policy("late", "Enforcing", "").await;
        world.label_node(&hosts[0], TRIGGER, Some("true")).await;
        let status = world.expect_policy("late", "RunFailed", cause).await;
        assert_eq!(condition(&status, "Frozen")["status"], "True", "{fault}");
        world.label_node(&hosts[0], TRIGGER, None).await;
        world.expect_policy("late", "Enforcing", "").await;
    }
    expect_unharmed(&world, &hosts).await;
}

#[tokio::test]
async fn a_policy_that_excludes_everyone_is_held_even_with_an_allowance() {
    let world = World::new().await;
    let (hosts, source) = settled(&world).await;
    world
        .set_policy(
            "greedy",
            json!({"source": source, "settings": {"fault": "exclude-everyone"}}),
        )
        .await;
    let status = world
        .expect_policy("greedy", "GuardRail", "excludeMajority")
        .await;
    assert_eq!(
        [&status["changes"]["leaves"], &status["changes"]["held"]],
        [0, 3]
    );
    world
        .set_policy("greedy", json!({"allow": {"excludeMajority": true}}))
        .await;
    world
        .expect_policy("greedy", "GuardRail", "never emptied")
        .await;
    expect_unharmed(&world, &hosts).await;
}

#[tokio::test]
async fn a_policy_that_cuts_egress_is_held_until_it_is_allowed() {
    let world = World::new().await;
    world
        .add(LoadBalancer::new("alpha", "alpha").outbound())
        .await;
    let (hosts, source) = settled(&world).await;
    world
        .set_policy(
            "greedy",
            json!({"source": source, "settings": {"fault": "cut-egress"}}),
        )
        .await;
    world
        .expect_policy("greedy", "GuardRail", "cutEgress")
        .await;
    expect_unharmed(&world, &hosts).await;

    world
        .set_policy("greedy", json!({"allow": {"cutEgress": true}}))
        .await;
    let first_has_left = || {
        !world
            .cloud()
            .members("loadBalancers/alpha/backendAddressPools/alpha")
            .contains(&hosts[0])
    };
    world
        .until("the first node leaves", async || first_has_left())
        .await;
}

#[tokio::test]
async fn a_policy_that_fails_freezes_only_the_pools_in_its_scope() {
    let world = World::new().await;
    let (hosts, source) = settled(&world).await;
    world
        .expose(Service::new("api").annotate("azure-load-balancer-internal", "true"))
        .await;
    world.expect_serving("api", &hosts).await;
    let (settings, scope) = (
        json!({"fault": "panic", "whenLabel": TRIGGER}),
        json!({"pools": {"internal": true}}),
    );
    world
        .set_policy(
            "own",
            json!({"source": source, "settings": settings, "scope": scope}),
        )
        .await;
    world.expect_policy("own", "Enforcing", "").await;
    world.label_node(&hosts[0], TRIGGER, Some("yes")).await;
    world.expect_policy("own", "RunFailed", "panicked").await;

    let exclusion = "node.kubernetes.io/exclude-from-external-load-balancers";
    world.label_node(&hosts[0], exclusion, Some("true")).await;
    world.expect_serving("web", &hosts[1..]).await;
    world.quiet().await;
    world.expect_serving("api", &hosts).await;
}

#[tokio::test]
async fn access_is_tightened_and_nodes_are_initialised_while_policies_run() {
    let world = World::new().await;
    let hosts = world.add(Machines::scale_set("pool", 1)).await;
    // Once a Node has the label, each policy loops until its fuel runs out. Together they run for longer than the test.
    let (path, settings) = (
        checkout("tests/fixtures/faulty.wasm"),
        json!({"fault": "loop", "whenLabel": TRIGGER}),
    );
    let launch = (0..400).fold(Launch::default().flag("--controllers=*"), |launch, name| {
        launch
            .flag(format!("--policy=p{name}={}", path.display()))
            .flag(format!("--policy-settings=p{name}={settings}"))
    });
    world.start_with(launch);
    world.expose(Service::new("web")).await;
    world.expect_serving("web", &hosts).await;

    world.label_node(&hosts[0], TRIGGER, Some("yes")).await;
    let late = world
        .add(Machines::scale_set("late", 1).uninitialised())
        .await;
    let ranges = json!({"spec": {"loadBalancerSourceRanges": ["198.51.100.0/24"]}});
    world.patch_service("web", ranges).await;
    world
        .expect_access("web", 80, &["198.51.100.9"], &["203.0.113.9"])
        .await;
    let is_initialised =
        async || world.node(&late[0]).await.unwrap()["spec"]["providerID"].is_string();
    world
        .until("the new Node is initialised", is_initialised)
        .await;
    assert!(!world.controller().log().contains("ran out of fuel"));
}
