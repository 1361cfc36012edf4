//! What a PoolPolicy's status and events say, against what happens in Azure.

use std::time::Duration;

use poolkeeper::{model::PAUSE_SERVICE, policy::digest};
use testkit::{
    prelude::*,
    real_cluster::{Output, condition, documents, poolkeeper_binary},
};

use crate::support::{built_in, serving};

/// Saves what `policy manifest` prints for a built-in policy's component. Returns the file's path.
async fn manifest(world: &World, component: &str, flags: &[&str]) -> String {
    let file = world.write_file("policy.wasm", built_in(component));
    let mut command = world.command(poolkeeper_binary());
    command.args(["policy", "manifest"]).arg(file).args(flags);
    let text = Output::of(command).await.success();
    let file = world.write_file(&format!("{component}.yaml"), text);
    file.to_str().unwrap().into()
}

async fn apply(world: &World, file: &str) {
    let arguments = ["apply", "--server-side", "-f", file];
    world.kubectl(&arguments).await.success();
}

#[tokio::test]
async fn an_earlier_manifest_rolls_a_policy_back() {
    let world = World::new().await;
    world.install_crds().await;
    let hosts = serving(&world).await;
    world.label_node(&hosts[0], "spot", Some("true")).await;
    let first = manifest(&world, "drain", &["--name=own"]).await;
    let flags = ["--name=own", "--settings={nodes: '!spot'}"];
    let second = manifest(&world, "selector", &flags).await;
    let expect_history = async |components: &[&str]| {
        let wanted = Vec::from_iter(components.iter().map(|name| digest(built_in(name))));
        let has_digests = |status: &Value| {
            let listed = status["history"].items().iter();
            listed.map(|revision| revision["digest"].text()).eq(&wanted)
        };
        world.expect_policy_status("own", has_digests).await
    };

    apply(&world, &first).await;
    world.expect_serving("web", &hosts[..3]).await;
    apply(&world, &second).await;
    world.expect_serving("web", &hosts[1..]).await;
    expect_history(&["selector", "drain"]).await;

    // The earlier component is still in the cluster, so its PoolPolicy alone is enough.
    let objects = documents(&std::fs::read_to_string(&first).unwrap());
    let policy = world.write_file("policy.json", objects[1].to_string());
    apply(&world, policy.to_str().unwrap()).await;
    world.expect_serving("web", &hosts[..3]).await;
    let status = expect_history(&["drain", "selector"]).await;
    let name = objects[0]["metadata"]["name"].text();
    assert_eq!(
        status["history"][0]["source"],
        format!("ConfigMap kube-system/{name}")
    );
    assert_eq!(status["history"][0]["generation"], 3);

    apply(&world, &second).await;
    world.expect_serving("web", &hosts[1..]).await;
    let list = "get configmaps -n kube-system -l poolkeeper.io/policy=own -o jsonpath={.items[*].immutable}";
    let immutable = world.kubectl(&Vec::from_iter(list.split(' '))).await;
    assert_eq!(immutable.success(), "true true");
}

fn rules(settings: Value) -> Value {
    json!({"source": {"builtin": "rules"}, "settings": settings})
}

fn rule(when: &str, then: &str) -> Value {
    json!({"when": when, "then": then, "because": "house rule"})
}

fn counts(status: &Value) -> [i64; 4] {
    ["joins", "leaves", "moves", "held"].map(|key| status["changes"][key].as_i64().unwrap_or(-1))
}

async fn wait_until_applied(world: &World, name: &str) {
    let arguments = [
        "wait",
        "--for=condition=Applied",
        "--timeout=120s",
        "pp",
        name,
    ];
    world.kubectl(&arguments).await.success();
}

#[tokio::test]
async fn a_move_to_a_new_pool_is_reported_alike_when_monitored_held_and_applied() {
    let world = World::new().await;
    world.install_crds().await;
    let hosts = serving(&world).await;
    let address = world.expose(Service::new("cards")).await;
    let mut place = rule("service.name == 'cards'", "place");
    place["pool"] = json!("pci");
    let members = [rule(
        "(pool.name == 'pci') != ('pci' in node.labels)",
        "leave",
    )];
    let mut spec = rules(json!({"services": [place], "members": members}));
    spec["mode"] = json!("monitor");
    world.set_policy("pci", spec).await;

    // No node has the label yet.
    let monitored = world.expect_policy("pci", "Monitoring", "").await;
    assert_eq!(counts(&monitored), [0, 0, 0, 1]);
    world.set_policy("pci", json!({"mode": "enforce"})).await;
    let held = world.expect_policy("pci", "Held", "default/cards").await;
    assert_eq!(held["changes"], monitored["changes"]);
    assert_eq!(condition(&held, "Held")["status"], "True");
    assert_eq!(condition(&held, "Applied")["status"], "False");

    world.set_policy("pci", json!({"mode": "monitor"})).await;
    wait_until_applied(&world, "pci").await;
    world.label_node(&hosts[0], "pci", Some("true")).await;
    let has_moves = |status: &Value| counts(status) == [1, 1, 1, 0];
    let monitored = world.expect_policy_status("pci", has_moves).await;

    world.azure(|azure| {
        azure.settings.latency = arm_simulator::Latency::fixed(Duration::from_secs(1))
    });
    // The pause keeps the policy in this state until the test has seen it.
    let pause = Service::new(PAUSE_SERVICE).spec(json!({"type": "ClusterIP"}));
    world.create(pause).await;
    world.expect_programmed("cards", "True", "Paused").await;
    world.set_policy("pci", json!({"mode": "enforce"})).await;
    world.expect_policy("pci", "Applying", "Not yet done").await;
    world.delete_service(PAUSE_SERVICE).await;
    wait_until_applied(&world, "pci").await;
    assert_eq!(world.cloud().serving(&address), hosts[..1]);
    assert_eq!(
        world
            .cloud()
            .members("loadBalancers/alpha/backendAddressPools/alpha"),
        hosts[1..]
    );
    let applied = world.expect_policy("pci", "Applied", "").await;
    assert_eq!(applied["changes"], monitored["changes"]);

    world.expect_restart_writes_nothing().await;
    assert_eq!(world.expect_policy("pci", "Applied", "").await, applied);
    world.delete_policy("pci").await;
    let removal = world.expect_event("pci", "PolicyRemoved").await;
    assert!(
        removal.message.contains("joins: 1, leaves: 1, moves: 1"),
        "{removal:?}"
    );
}

#[tokio::test]
async fn a_next_version_stands_in_for_the_one_that_it_replaces() {
    let world = World::new().await;
    world.install_crds().await;
    let hosts = serving(&world).await;
    world.label_node(&hosts[0], "spot", Some("true")).await;
    let flags = ["--name=own", "--settings={nodes: '!spot'}"];
    apply(&world, &manifest(&world, "selector", &flags).await).await;
    wait_until_applied(&world, "own").await;
    // Nodes and policies have separate watches, so the policy may have been applied before the label was seen.
    world.expect_serving("web", &hosts[1..]).await;

    let flags = ["--replaces=own", "--settings={nodes: '!other'}"];
    apply(&world, &manifest(&world, "selector", &flags).await).await;
    world.expect_policy("own-next", "Monitoring", "").await;
    let pools = json!([{"name": "alpha/alpha", "joins": [hosts[0]]}]);
    let would_join = |status: &Value| status["changes"]["pools"] == pools;
    world.expect_policy_status("own-next", would_join).await;
    world.expect_serving("web", &hosts[1..]).await;

    let flags = ["--name=own", "--settings={nodes: '!other'}"];
    apply(&world, &manifest(&world, "selector", &flags).await).await;
    world.expect_serving("web", &hosts).await;
    assert_eq!(
        world.expect_event("own", "PolicyChanged").await.message,
        r#"Generation 2 (field manager kubectl) replaces 1: spec.settings.nodes was "!spot", is "!other""#
    );
    let is_same = |status: &Value| counts(status) == [0; 4];
    world.expect_policy_status("own-next", is_same).await;

    world
        .set_policy("own-next", json!({"replaces": "onw"}))
        .await;
    let misspelt = world
        .expect_policy("own-next", "NothingToReplace", "default, own")
        .await;
    assert_eq!(misspelt["changes"], Value::Null);
}

#[tokio::test]
async fn the_status_names_what_is_refused_closed_and_warned_of() {
    let world = World::new().await;
    world.install_crds().await;
    serving(&world).await;
    let mut services = Vec::new();
    for verdict in ["refuse", "close", "warn"] {
        world.expose(Service::new(verdict)).await;
        services.push(rule(&format!("service.name == '{verdict}'"), verdict));
    }
    world
        .set_policy("own", rules(json!({"services": services})))
        .await;
    let status = world.expect_policy("own", "Applied", "").await;
    assert_eq!(
        status["changes"],
        json!({
            "joins": 0, "leaves": 0, "downs": 0, "held": 0, "moves": 2, "services": ["default/close", "default/refuse"],
            "refused": ["default/refuse"], "closed": ["default/close"], "warned": ["service default/warn"],
        })
    );
    assert!(
        world
            .cloud()
            .rules_at(&world.address("close").await)
            .is_empty()
    );
}

#[tokio::test]
async fn a_shadow_uses_a_policy_and_writes_nothing_about_it() {
    let world = World::new().await;
    world.install_crds().await;
    let hosts = serving(&world).await;
    world.quiet().await;
    world.controller().kill();
    let source = world.store_component("own", built_in("selector")).await;
    let spec = json!({"source": source, "settings": {"nodes": "absent"}});
    world.set_policy("own", spec).await;
    let objects = async || {
        let list = ["get", "poolpolicies,poolpolicyparts", "-o=yaml"];
        world.kubectl(&list).await.success()
    };
    let before = objects().await;

    let shadow = world.start_with(Launch::default().flag("--shadow"));
    world.expect_log(&shadow, "policy own may not").await;
    world.quiet_for(Duration::from_secs(2)).await;
    assert_eq!(objects().await, before);
    assert!(!format!("{:?}", world.events().await).contains("PolicyLoaded"));
    let leases = world.kubectl(&["get", "leases", "-A"]).await.success();
    assert!(!leases.contains("poolkeeper-policies"));
    world.expect_serving("web", &hosts).await;
}
