//! Each file of deploy/values, against the Nodes of a cluster that is just starting. The real scheduler places the pods.

use std::collections::BTreeSet;

use testkit::{
    checkout,
    prelude::*,
    real_cluster::{Process, free_port},
    tools::{HELM, KUBE_SCHEDULER},
};

use crate::chart::{DEPLOYMENT, start_pod};

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
const ETCD: &str = "node-role.kubernetes.io/etcd";
const PODS: &str = "/api/v1/namespaces/kube-system/pods";

/// Uninitialised and without a CNI, besides the given labels and `key[=value]:effect` taints.
fn starting(machines: Machines, labels: &Value, taints: &[&str]) -> Machines {
    let usual = [
        "node.cloudprovider.kubernetes.io/uninitialized=true:NoSchedule",
        "node.kubernetes.io/not-ready:NoSchedule",
    ];
    let parse = |taint: &&str| {
        let (pair, effect) = taint.split_once(':').unwrap();
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        json!({"key": key, "value": value, "effect": effect})
    };
    machines.uninitialised().node(json!({
        "metadata": {"labels": labels},
        "spec": {"taints": usual.iter().chain(taints).map(parse).collect::<Value>()},
        "status": {"allocatable": {"cpu": "2", "memory": "4Gi", "pods": "110"}},
    }))
}

/// Installs or upgrades the release, makes its pods as their controllers would, and returns the Deployment's nodes.
async fn schedule(world: &World, distribution: &str) -> BTreeSet<String> {
    let (chart, values) = (
        checkout("deploy/chart"),
        checkout(&format!("deploy/values/{distribution}.yaml")),
    );
    let own = format!(
        "--set=clusterName=alpha,clusterCIDRs={{10.244.0.0/16}},check.enabled=true,port={}",
        free_port()
    );
    let (chart, values) = (chart.to_str().unwrap(), values.to_str().unwrap());
    let arguments = [
        "upgrade",
        "--install",
        "poolkeeper",
        chart,
        "-n",
        "kube-system",
        "-f",
        values,
        &own,
    ];
    world.tool(&HELM, &arguments).await.success();

    let deployment = world.kubernetes.get(DEPLOYMENT).await;
    let replicas = deployment["spec"]["replicas"].as_u64().unwrap() as usize;
    let jobs = world.kubernetes.list("/apis/batch/v1/jobs").await;
    for owner in std::iter::repeat_n(&deployment, replicas).chain([&jobs[0]]) {
        let mut pod = owner["spec"]["template"].clone();
        pod["metadata"]["generateName"] = format!("{}-", owner["metadata"]["name"].text()).into();
        world.kubernetes.create(PODS, &pod).await;
    }
    let placed = async || {
        let mut nodes = BTreeSet::new();
        for pod in world.kubernetes.list(PODS).await {
            let node = pod["spec"]["nodeName"].text();
            ensure!(
                node.starts_with("control"),
                "a pod is on {node:?}: {}",
                pod["status"]
            );
            if pod["metadata"]["generateName"] == "poolkeeper-" {
                nodes.insert(node.to_owned());
            }
        }
        Ok(nodes)
    };
    let nodes = world.eventually(placed).await;
    world
        .kubernetes
        .delete(&format!("{PODS}?gracePeriodSeconds=0"))
        .await;
    nodes
}

async fn installs_and_serves(distribution: &str, labels: Value, taints: &[&str]) -> World {
    let world = World::new().await;
    let mut scheduler = world.command(KUBE_SCHEDULER.path().unwrap());
    scheduler.args(["--secure-port=0", "--leader-elect=false", "--kubeconfig"]);
    scheduler.arg(world.kubeconfig_file());
    let _scheduler = Process::spawn(&mut scheduler, &world.folder().join("scheduler.log")).unwrap();

    let workers = starting(Machines::scale_set("pool", 2), &json!({}), &[]);
    let workers = world.add(workers).await;
    world
        .add(starting(
            Machines::standalone("control", 1),
            &labels,
            taints,
        ))
        .await;
    assert_eq!(schedule(&world, distribution).await.len(), 1);
    world.scale_out("control", 2).await;
    assert_eq!(schedule(&world, distribution).await.len(), 2);

    start_pod(&world).await;
    world.expose(Service::new("web")).await;
    world.expect_serving("web", &workers).await;
    let are_initialised = async || {
        let nodes = world.kubernetes.list("/api/v1/nodes").await;
        let waits = |node: &Value| node["spec"]["taints"].to_string().contains("uninitialized");
        !nodes.iter().any(waits)
    };
    world
        .until("every Node is initialised", are_initialised)
        .await;
    world
}

async fn as_kubeadm_makes_it(distribution: &str) -> World {
    let labels =
        json!({CONTROL_PLANE: "", "node.kubernetes.io/exclude-from-external-load-balancers": ""});
    installs_and_serves(
        distribution,
        labels,
        &[&format!("{CONTROL_PLANE}:NoSchedule")],
    )
    .await
}

#[tokio::test]
async fn kubeadm() {
    as_kubeadm_makes_it("kubeadm").await;
}

#[tokio::test]
async fn cluster_api_azure() {
    let world = as_kubeadm_makes_it("cluster-api-azure").await;
    let are_routed = |cloud: &Cloud| {
        let table = cloud.find("routeTables/alpha-routes").context("no table")?;
        ensure!(table.list("routes").len() == 5, "{table}");
        Ok(())
    };
    world.eventually_in_azure(are_routed).await;
}

/// With the taints that Rancher gives a node of both roles.
#[tokio::test]
async fn rke2() {
    let labels =
        json!({CONTROL_PLANE: "true", ETCD: "true", "node-role.kubernetes.io/master": "true"});
    let taints = [
        format!("{CONTROL_PLANE}:NoSchedule"),
        format!("{ETCD}:NoExecute"),
    ];
    installs_and_serves("rke2", labels, &[&taints[0], &taints[1]]).await;
}

/// With the taint that its manual advises for servers.
#[tokio::test]
async fn k3s() {
    let labels = json!({CONTROL_PLANE: "true", "node-role.kubernetes.io/master": "true"});
    installs_and_serves("k3s", labels, &["CriticalAddonsOnly=true:NoExecute"]).await;
}
