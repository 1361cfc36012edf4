//! What `check` says of a swap that would go wrong, and what `run` does with too few rights.

use testkit::{
    prelude::*,
    real_cluster::{Output, poolkeeper_binary},
};

use super::{UPSTREAM_IMAGE, expect_served_and_routed, install_upstream, start_upstreams_pod};

const ROUTING: &str = "--allocate-node-cidrs --cluster-cidr=10.244.0.0/16";

/// Runs `check` as the cluster's administrator.
async fn expect(world: &World, flags: &str, code: i32, words: &[&str]) {
    let mut command = world.command(poolkeeper_binary());
    command.arg("check").args(world.connection_flags());
    command.args(flags.split_whitespace());
    let output = Output::of(command).await;
    let said = format!("{}{}", output.stdout, output.stderr);
    assert_eq!(output.status.code(), Some(code), "{flags}:\n{said}");
    for word in words {
        assert!(said.contains(word), "{flags}: {word} is not in:\n{said}");
    }
}

#[tokio::test]
async fn check_finds_each_way_in_which_a_swap_would_hurt() {
    let world = World::new().await;
    let hosts = world.add(Machines::scale_set("pool", 2)).await;
    world.azure(|azure| azure.attach_route_table());
    expect(&world, "", 0, &["nobody holds", "pass --service-account"]).await;
    install_upstream(&world).await;
    start_upstreams_pod(&world, UPSTREAM_IMAGE).await;
    world.expose(Service::new("web")).await;
    expect_served_and_routed(&world, &hosts).await;

    let upstreams =
        "--cloud-provider=azure --leader-elect=true --secure-port=10268 --kube-api-qps=20 --v=2";
    for (flags, code, words) in [
        (
            upstreams,
            0,
            &[
                "warning  account",
                "list poolpolicies.poolkeeper.io",
                "add-on-role.yaml",
            ][..],
        ),
        (
            "--service-account=kube-system/tests-poolkeeper",
            0,
            &["ok       account"],
        ),
        (
            "--service-account=default/nobody",
            1,
            &["FAILED   account", "patch services/status"],
        ),
        ("--service-account=nobody", 2, &["NAMESPACE/NAME"]),
        (
            "--cluster-name=kubernetes",
            1,
            &["FAILED   cluster-name", "--cluster-name=alpha"],
        ),
        ("--leader-elect=false", 1, &["FAILED   lease"]),
        (
            "--leader-elect-resource-namespace=default",
            1,
            &["FAILED   lease", "resource-namespace=kube-system"],
        ),
        (
            "--allocate-node-cidrs=false",
            1,
            &["FAILED   controllers", "node-ipam"],
        ),
        (
            "--configure-cloud-routes=false",
            1,
            &["FAILED   controllers", "has 2 routes"],
        ),
        (
            "--controllers=service --allow-dropped-controllers",
            0,
            &["warning  controllers"],
        ),
        (
            "--node-filter-requirements=team=web",
            1,
            &["FAILED   configuration", "managed=false"],
        ),
    ] {
        expect(&world, &format!("{ROUTING} {flags}"), code, words).await;
    }

    // The newest Node shows who initialises Nodes now.
    let region = json!({"metadata": {"labels": {"topology.kubernetes.io/region": "elsewhere"}}});
    let without_cloud_node = format!("{ROUTING} --controllers=*,-cloud-node");
    expect(&world, &without_cloud_node, 0, &["ok       controllers"]).await;
    for host in &hosts {
        let path = format!("/api/v1/nodes/{host}?fieldManager=cloud-controller-manager");
        world.kubernetes.patch(&path, &region).await;
    }
    expect(
        &world,
        &without_cloud_node,
        1,
        &["cloud-node: cloud-controller-manager"],
    )
    .await;
}

#[tokio::test]
async fn a_replica_that_may_not_write_stands_for_the_lease_only_once_it_may() {
    let world = World::new().await;
    let launch = Launch::default().flag("--leader-elect=true");
    let controller = world.start_with(launch.flag("--leader-elect-resource-name=another"));
    world
        .expect_log(
            &controller,
            "may not get leases.coordination.k8s.io another",
        )
        .await;
    let verbs = ["get", "update"];
    world
        .also_allow("coordination.k8s.io", "leases", &verbs)
        .await;
    world.expect_log(&controller, "became the leader").await;
}
