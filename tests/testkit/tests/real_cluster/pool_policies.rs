//! PoolPolicy objects on a live controller.

use poolkeeper::{
    cluster::{Connection, connect},
    controller::policies::read_once,
    policy::digest,
};
use testkit::{
    prelude::*,
    real_cluster::{Output, Registry, condition, documents, poolkeeper_binary},
};

use crate::support::{built_in, serving, set_login};

#[tokio::test]
async fn a_policy_is_monitored_enforced_and_removed_with_a_crd_that_came_late() {
    let world = World::new().await;
    let hosts = serving(&world).await;
    world.quiet().await;
    world.forget_calls();

    world.install_crds().await;
    world
        .set_policy(
            "drain",
            json!({"source": {"builtin": "drain"}, "mode": "monitor"}),
        )
        .await;
    let status = world
        .expect_policy_status("drain", |status| status["changes"]["leaves"] == 1)
        .await;
    assert_eq!(
        status["changes"]["pools"],
        json!([{"name": "alpha/alpha", "leaves": [hosts[3]]}])
    );
    assert_eq!(status["digest"], digest(built_in("drain")));
    let table = world
        .kubectl(&["get", "pp", "--no-headers"])
        .await
        .success();
    let cells: Vec<&str> = table.split_whitespace().take(9).collect();
    assert_eq!(
        cells,
        [
            "drain",
            "monitor",
            "0",
            "True",
            "Monitoring",
            "False",
            "0",
            "1",
            "0"
        ]
    );
    world.quiet().await;
    world.assert_no_writes();

    world.set_policy("drain", json!({"mode": "enforce"})).await;
    world.expect_serving("web", &hosts[..3]).await;
    world.expect_event("drain", "PolicyLoaded").await;
    world.expect_restart_writes_nothing().await;
    let connection = Connection {
        kubeconfig: Some(world.kubeconfig_file()),
        ..Connection::default()
    };
    let entries = read_once(&connect(&connection).await.unwrap())
        .await
        .unwrap();
    let digests: Vec<_> = entries
        .iter()
        .map(|entry| &entry.program.as_ref().unwrap().digest)
        .collect();
    assert_eq!(digests, [&digest(built_in("drain"))]);

    world.delete_policy("drain").await;
    world.expect_serving("web", &hosts).await;
}

#[tokio::test]
async fn the_last_good_version_stays_and_a_restart_without_it_freezes_pools() {
    let world = World::new().await;
    world.install_crds().await;
    let hosts = serving(&world).await;
    let source = world.store_component("own", built_in("drain")).await;
    world.set_policy("own", json!({"source": source})).await;
    world.expect_serving("web", &hosts[..3]).await;

    let truncated = world
        .store_component("truncated", &built_in("drain")[..1000])
        .await;
    for (patch, reason, text) in [
        (
            json!({"settings": {"nonsense": 1}}),
            "InvalidSettings",
            "nonsense",
        ),
        (
            json!({"settings": null, "sha256": "0".repeat(64)}),
            "DigestMismatch",
            "spec.sha256",
        ),
        (
            json!({"sha256": null, "source": truncated}),
            "InvalidComponent",
            "last good version stays",
        ),
        (
            json!({"source": {"configMap": {"namespace": "default"}}}),
            "FetchFailed",
            "configMapNamespaces",
        ),
        (
            json!({"source": {"configMap": {"name": "late", "namespace": null}}}),
            "FetchFailed",
            "does not exist",
        ),
    ] {
        world.set_policy("own", patch).await;
        let status = world.expect_policy("own", reason, text).await;
        assert_eq!(
            [&status["digest"], &status["activeGeneration"]],
            [&json!(digest(built_in("drain"))), &json!(1)]
        );
    }
    world.set_cordon(&hosts[2], true).await;
    world.expect_serving("web", &hosts[..2]).await;

    world.controller().kill();
    world
        .kubectl(&["delete", "poolpolicyparts", "--all"])
        .await
        .success();
    world.restart();
    let status = world.expect_policy("own", "FetchFailed", "frozen").await;
    assert_eq!(condition(&status, "Frozen")["status"], "True");
    let newcomer = world.scale_out("pool", 1).await.remove(0);
    world.set_cordon(&hosts[2], false).await;
    let ranges = json!({"spec": {"loadBalancerSourceRanges": ["198.51.100.0/24"]}});
    world.patch_service("web", ranges).await;
    world
        .expect_access("web", 80, &["198.51.100.9"], &["203.0.113.9"])
        .await;
    let address = world.address("web").await;
    world.quiet().await;
    let frozen = world.cloud().serving(&address);
    assert!(
        !frozen.contains(&hosts[2]) && !frozen.contains(&hosts[3]),
        "the default took over: {frozen:?}"
    );

    world.store_component("late", built_in("drain")).await;
    world
        .expect_serving("web", &[&hosts[0], &hosts[1], &hosts[2], &newcomer])
        .await;
    let status = world.expect_policy("own", "Enforcing", "").await;
    assert!(
        status["lastError"]["message"]
            .text()
            .contains("does not exist")
    );
}

#[tokio::test]
async fn a_missing_right_to_list_freezes_only_a_cluster_that_enforces_a_policy() {
    let world = World::new().await;
    world.install_crds().await;
    let hosts = serving(&world).await;
    let restart_without_the_right = async || {
        world.controller().kill();
        let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/tests-poolkeeper";
        let mut rules = world.kubernetes.get(role).await["rules"].items().to_vec();
        rules.retain(|rule| rule["resources"][0] != "poolpolicies");
        world.kubernetes.patch(role, &json!({"rules": rules})).await;
        // The API server authorises from a cache, which learns of the change a little later.
        let account = "--as=system:serviceaccount:kube-system:tests-poolkeeper";
        let question = [
            "auth",
            "can-i",
            "list",
            "poolpolicies.poolkeeper.io",
            account,
        ];
        let is_denied = async || world.kubectl(&question).await.stdout.starts_with("no");
        world.until("the right is gone", is_denied).await;
        world.restart();
    };
    let restore_the_right = async || {
        let verbs = ["list", "watch"];
        world
            .also_allow("poolkeeper.io", "poolpolicies", &verbs)
            .await;
    };
    let record = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/poolkeeper-policies";
    let expect_record = async |names: &str| {
        let is_recorded = async || {
            let lease = world.kubernetes.find(record).await.unwrap_or_default();
            lease["metadata"]["annotations"]["poolkeeper.io/enforced"] == names
        };
        world
            .until("the Lease records the enforced policies", is_recorded)
            .await;
    };
    let exclusion = "node.kubernetes.io/exclude-from-external-load-balancers";

    restart_without_the_right().await;
    world.label_node(&hosts[0], exclusion, Some("true")).await;
    world.expose(Service::new("new")).await;
    world.expect_serving("new", &hosts[1..]).await;
    world
        .expect_log(&world.controller(), "runs on its flags")
        .await;
    assert_eq!(world.kubernetes.find(record).await, None);

    restore_the_right().await;
    let drain = json!({"source": {"builtin": "drain"}});
    world.set_policy("drain", drain).await;
    world.expect_serving("web", &hosts[1..3]).await;
    expect_record("drain").await;
    restart_without_the_right().await;
    let words = ["cannot list PoolPolicy", "enforced: drain"];
    world.expect_warning("web", &words).await;
    world.label_node(&hosts[0], exclusion, None).await;
    world.quiet().await;
    world.expect_serving("web", &hosts[1..3]).await;
    restore_the_right().await;
    world.expect_serving("web", &hosts[..3]).await;

    world.delete_policy("drain").await;
    expect_record("").await;
    restart_without_the_right().await;
    world.label_node(&hosts[1], exclusion, Some("true")).await;
    world
        .expect_serving("web", &[&hosts[0], &hosts[2], &hosts[3]])
        .await;
}

async fn push(world: &World, arguments: &[&str]) -> Output {
    let mut command = world.command(poolkeeper_binary());
    command
        .args(["policy", "push"])
        .arg(world.write_file("policy.wasm", built_in("drain")))
        .args(arguments);
    Output::of(command).await
}

#[tokio::test]
async fn a_pushed_policy_is_pulled_with_its_secret_and_pin() {
    let world = World::new().await;
    world.install_crds().await;
    let (registry, hosts) = (world.start_registry().await, serving(&world).await);
    let (tag, sha256) = (
        format!("{}/team/drain:1", registry.host),
        digest(built_in("drain")),
    );
    let spec = documents(&push(&world, &[&tag]).await.success()).remove(0)["spec"].take();
    assert_eq!(format!("sha256:{}", spec["sha256"].text()), sha256);
    assert!(
        spec["source"]["oci"]["reference"]
            .text()
            .starts_with(&format!("{tag}@sha256:"))
    );

    let manifest = registry.get("team/drain/manifests/1").await.unwrap();
    assert_eq!(
        manifest["config"]["mediaType"],
        "application/vnd.wasm.config.v0+json"
    );
    assert_eq!(
        [
            &manifest["layers"][0]["mediaType"],
            &manifest["layers"][0]["digest"]
        ],
        ["application/wasm", &sha256]
    );
    let config = registry
        .get(&format!(
            "team/drain/blobs/{}",
            manifest["config"]["digest"].text()
        ))
        .await
        .unwrap();
    assert_eq!(
        [
            &config["architecture"],
            &config["os"],
            &config["layerDigests"][0]
        ],
        ["wasm", "wasip2", &sha256]
    );

    world.set_policy("drain", spec).await;
    world
        .expect_policy("drain", "FetchFailed", "name a pull secret")
        .await;
    set_login(&world, &registry, "hunter2").await;
    world
        .set_policy(
            "drain",
            json!({"source": {"oci": {"pullSecret": {"name": "registry-login"}}}}),
        )
        .await;
    world
        .expect_policy("drain", "FetchFailed", "check the user name and password")
        .await;
    world.expect_serving("web", &hosts).await;
    set_login(&world, &registry, Registry::PASSWORD).await;
    world.expect_serving("web", &hosts[..3]).await;

    world
        .set_policy(
            "drain",
            json!({"source": {"oci": {"reference": format!("{tag}.1")}}}),
        )
        .await;
    world
        .expect_policy("drain", "FetchFailed", "no such repository, tag or digest")
        .await;
    world
        .set_policy(
            "drain",
            json!({"source": {"oci": {"reference": tag}}, "sha256": "f".repeat(64)}),
        )
        .await;
    world
        .expect_policy("drain", "DigestMismatch", &sha256)
        .await;
    world.set_policy("drain", json!({"sha256": sha256})).await;
    world.expect_policy("drain", "Enforcing", "").await;

    std::fs::remove_file(world.folder().join(".docker/config.json")).unwrap();
    assert!(push(&world, &[&tag]).await.stderr.contains("docker login"));
    drop(registry);
    assert!(
        push(&world, &[&tag])
            .await
            .stderr
            .contains("cannot be reached")
    );
    // A pinned component that is already loaded needs no registry.
    world
        .set_policy("drain", json!({"mode": "monitor", "order": 5}))
        .await;
    world.expect_policy("drain", "Monitoring", "").await;
    world.expect_serving("web", &hosts).await;
    let told = format!("{}{:?}", world.controller().log(), world.events().await);
    assert!(!told.contains("hunter2") && !told.contains(Registry::PASSWORD));
}

#[tokio::test]
async fn the_api_server_refuses_a_malformed_policy() {
    let world = World::new().await;
    world.install_crds().await;
    for (spec, complaint) in [
        (json!({"source": {}}), "exactly one of"),
        (
            json!({"source": {"builtin": "drain"}, "scope": {}}),
            "services, pools or both",
        ),
        (
            json!({"source": {"builtin": "drain"}, "scope": {"pools": {"kinds": ["own"]}}}),
            "spec.scope.pools.kinds",
        ),
        (
            json!({"source": {"builtin": "drain", "configMap": {"name": "a"}}}),
            "exactly one of",
        ),
        (
            json!({"source": {"configMap": {"name": "a/b"}}}),
            "spec.source.configMap.name",
        ),
        (
            json!({"source": {"builtin": "drain"}, "sha256": "abc"}),
            "spec.sha256",
        ),
        (json!({"source": {"builtin": "drian"}}), "supported values"),
        (
            json!({"source": {"builtin": "drain"}, "mode": "audit"}),
            "spec.mode",
        ),
        (
            json!({"source": {"builtin": "drain"}, "replaces": "b"}),
            "replaces needs mode: monitor",
        ),
        (
            json!({"source": {"builtin": "drain"}, "order": 1_i64 << 40}),
            "spec.order",
        ),
        (
            json!({"source": {"builtin": "drain"}, "allow": {"anything": true}}),
            "spec.allow.anything",
        ),
    ] {
        let policy = json!({"apiVersion": "poolkeeper.io/v1alpha1", "kind": "PoolPolicy", "metadata": {"name": "a"}, "spec": spec});
        let file = world.write_file("policy.json", policy.to_string());
        let output = world
            .kubectl(&["create", "-f", file.to_str().unwrap()])
            .await;
        assert!(
            !output.status.success() && output.stderr.contains(complaint),
            "{spec}: {output:?}"
        );
    }
}
