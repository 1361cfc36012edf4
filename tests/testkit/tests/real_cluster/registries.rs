//! Policies in a real registry: outages, tags, signatures and tokens.

use http::Method;
use poolkeeper::policy::digest;
use testkit::{
    prelude::*,
    real_cluster::{Output, Registry, condition, documents, poolkeeper_binary},
    tools::COSIGN,
};

use crate::support::{built_in, electing, padded, serving, set_login};

const PARTS: &str = "/apis/poolkeeper.io/v1alpha1/poolpolicyparts";

/// Returns the digest of the manifest.
async fn push(world: &World, tag: &str, component: &[u8]) -> String {
    let mut command = world.command(poolkeeper_binary());
    let file = world.write_file("policy.wasm", component);
    command.args(["policy", "push"]).arg(file).arg(tag);
    let object = documents(&Output::of(command).await.success()).remove(0);
    let reference = object["spec"]["source"]["oci"]["reference"].text();
    reference.split_once('@').unwrap().1.into()
}

fn source(reference: &str) -> Value {
    json!({"oci": {"reference": reference, "pullSecret": {"name": "registry-login"}}})
}

async fn with_registry() -> (World, Registry) {
    let world = World::new().await;
    world.install_crds().await;
    let registry = world.start_registry().await;
    set_login(&world, &registry, Registry::PASSWORD).await;
    (world, registry)
}

async fn expect_stored(world: &World, name: &str, component: &[u8]) -> Value {
    let wanted = digest(component);
    let is_stored = |status: &Value| {
        status["lastGood"]["digest"] == wanted && status["lastGood"]["stored"] == true
    };
    world.expect_policy_status(name, is_stored).await
}

#[tokio::test]
async fn a_policy_stays_enforced_when_the_registry_stops_and_the_leader_is_killed() {
    let (world, registry) = with_registry().await;
    let hosts = world.add(Machines::scale_set("pool", 6)).await;
    let launch = electing()
        .flag("--leader-elect-lease-duration=6s")
        .flag("--leader-elect-renew-deadline=5s");
    let leader = world.start_with(launch.clone());
    world.expose(Service::new("web")).await;
    let standby = world.start_with(launch);

    let (tag, component) = (
        format!("{}/own:1", registry.host),
        padded("selector", 4 << 20),
    );
    push(&world, &tag, &component).await;
    let spec = json!({"source": source(&tag), "settings": {"nodes": "!batch"}});
    world.set_policy("own", spec).await;
    expect_stored(&world, "own", &component).await;
    let loaded = format!("loaded {} for a failover", digest(&component));
    world.expect_log(&standby, &loaded).await;

    drop(registry);
    leader.kill();
    world.label_node(&hosts[0], "batch", Some("yes")).await;
    world.expect_serving("web", &hosts[1..]).await;

    // A process that has never seen the component, and a spec that it cannot load.
    standby.kill();
    world
        .set_policy("own", json!({"settings": {"nodes": "!other"}}))
        .await;
    world.label_node(&hosts[1], "batch", Some("yes")).await;
    world.start();
    world.expect_serving("web", &hosts[2..]).await;
    let status = world
        .expect_policy("own", "FetchFailed", "last good version stays")
        .await;
    assert_eq!(condition(&status, "Frozen")["status"], "False");

    let part = &world.kubernetes.list(PARTS).await[0]["metadata"];
    assert_eq!(part["ownerReferences"][0]["name"], "own");
    let path = format!("{PARTS}/{}", part["name"].text());
    world
        .kubernetes
        .patch(&path, &json!({"spec": {"data": "AAAA"}}))
        .await;
    let restarted = world.restart();
    world.expect_policy("own", "FetchFailed", "frozen").await;
    world.expect_log(&restarted, "do not have the digest").await;
}

#[tokio::test]
async fn an_unsigned_tag_is_resolved_once_for_each_spec_unless_it_is_followed() {
    let (world, registry) = with_registry().await;
    serving(&world).await;
    let tag = format!("{}/own:1", registry.host);
    let [first, second, third] = [10, 20, 30].map(|size| padded("drain", size));
    let manifest = push(&world, &tag, &first).await;
    world
        .set_policy("own", json!({"source": source(&tag)}))
        .await;
    assert_eq!(
        expect_stored(&world, "own", &first).await["resolved"],
        manifest
    );

    // Even with no copy to load, a restart does not take up what the tag names now.
    push(&world, &tag, &second).await;
    world.controller().kill();
    world
        .kubernetes
        .request(Method::DELETE, PARTS, None)
        .await
        .unwrap();
    world.restart();
    let has_one_copy_of = async |component: &[u8]| {
        let parts = world.kubernetes.list(PARTS).await;
        parts.len() == 1
            && parts[0]["metadata"]["name"]
                .text()
                .contains(&digest(component)[7..39])
    };
    world
        .until("the copy is back", async || has_one_copy_of(&first).await)
        .await;

    world
        .set_policy("own", json!({"source": {"oci": {"followTag": true}}}))
        .await;
    expect_stored(&world, "own", &second).await;
    push(&world, &tag, &third).await;
    // A followed tag is looked at on starting, which spares the test the wait for a poll.
    world.restart();
    expect_stored(&world, "own", &third).await;
    world
        .until("older copies are gone", async || {
            has_one_copy_of(&third).await
        })
        .await;
}

async fn cosign(world: &World, arguments: &[&str]) {
    let mut command = world.command(COSIGN.path().unwrap());
    // Go uses no proxy for loopback, so this stops every other connection.
    command.env("HTTPS_PROXY", "http://127.0.0.1:1");
    command
        .env("COSIGN_PASSWORD", "")
        .current_dir(world.folder())
        .args(arguments);
    Output::of(command).await.success();
}

#[tokio::test]
async fn only_what_the_key_has_signed_is_loaded() {
    let (world, registry) = with_registry().await;
    serving(&world).await;
    for name in ["ours", "theirs"] {
        cosign(&world, &["generate-key-pair", "--output-key-prefix", name]).await;
    }
    let key = std::fs::read_to_string(world.folder().join("ours.pub")).unwrap();
    // What cosign 3 writes, and what cosign 2 did.
    for (name, is_bundle, suffix) in [("bundle", true, ""), ("simple", false, ".sig")] {
        let repository = format!("{}/{name}", registry.host);
        let sign = async |key: &str, manifest: &str| {
            let format = format!("--new-bundle-format={is_bundle}");
            let offline = ["--use-signing-config=false", "--tlog-upload=false"];
            let artifact = format!("{repository}@{manifest}");
            let arguments = [
                "sign", "--yes", "--key", key, &format, offline[0], offline[1], &artifact,
            ];
            cosign(&world, &arguments).await;
        };
        let expect = async |manifest: &str, reason: &str, text: &str| {
            let mut source = source(&format!("{repository}@{manifest}"));
            source["oci"]["publicKey"] = key.clone().into();
            world.set_policy(name, json!({"source": source})).await;
            world.expect_policy(name, reason, text).await["digest"].take()
        };
        let (tag, component) = (format!("{repository}:1"), padded("drain", 10));
        let good = push(&world, &tag, &component).await;
        let other = push(&world, &tag, built_in("drain")).await;
        assert!(
            expect(&good, "SignatureInvalid", "has no signature")
                .await
                .is_null()
        );
        sign("theirs.key", &good).await;
        assert!(
            expect(&good, "SignatureInvalid", "made with the key")
                .await
                .is_null()
        );
        sign("ours.key", &good).await;
        assert_eq!(expect(&good, "Enforcing", "").await, digest(&component));

        let [from, to] = [&good, &other].map(|manifest| manifest.replace(':', "-") + suffix);
        registry.copy_tag(name, &from, &to).await.unwrap();
        let in_use = expect(&other, "SignatureInvalid", "of other content").await;
        assert_eq!(in_use, digest(&component));
    }
}

#[tokio::test]
async fn a_registry_that_wants_tokens_is_pushed_to_and_pulled_from() {
    let world = World::new().await;
    world.install_crds().await;
    serving(&world).await;
    // The name of the token in the reply: Azure's, then GitHub's.
    for (name, field) in [("acr", "access_token"), ("ghcr", "token")] {
        let registry = world.start_registry_with_tokens(field).await;
        let [private, public] =
            ["team", "public"].map(|owner| format!("{}/{owner}/own:1", registry.host));
        push(&world, &private, built_in("drain")).await;
        push(&world, &public, built_in("drain")).await;
        for (source, reason, text) in [
            (json!({"oci": {"reference": public}}), "Enforcing", ""),
            (
                json!({"oci": {"reference": private}}),
                "FetchFailed",
                "name a pull secret",
            ),
        ] {
            world.set_policy(name, json!({"source": source})).await;
            world.expect_policy(name, reason, text).await;
        }
        set_login(&world, &registry, "hunter2").await;
        world
            .set_policy(name, json!({"source": source(&private)}))
            .await;
        world
            .expect_policy(name, "FetchFailed", "check the user name and password")
            .await;
        set_login(&world, &registry, Registry::PASSWORD).await;
        world.expect_policy(name, "Enforcing", "").await;
    }
    let told = format!("{}{:?}", world.controller().log(), world.events().await);
    assert!(
        !["hunter2", Registry::PASSWORD, "eyJ"]
            .iter()
            .any(|secret| told.contains(secret))
    );
}
