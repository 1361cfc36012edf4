//! docs/migration.md, by running its own commands. No kubelet runs here, so the test starts each pod's command itself.
//! poolkeeper stands in for upstream too, with upstream's manifest and role.

mod check;
mod distributions;

use std::{env, os::unix::fs::symlink};

use testkit::{
    checkout,
    prelude::*,
    real_cluster::{Controller, Output, documents, free_port, poolkeeper_binary},
    tools::{HELM, KUBECTL},
};

use crate::chart::{DEPLOYMENT, pod_arguments, start_pod};

const MANUAL: &str = include_str!("../../../../docs/migration.md");
const UPSTREAM: &str = "/apis/apps/v1/namespaces/kube-system/deployments/cloud-controller-manager";
const UPSTREAM_IMAGE: &str = "registry.example/azure-cloud-controller-manager:1";
const LEASE: &str =
    "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cloud-controller-manager";

/// The first block of code in that language under a heading of the manual.
fn block(heading: &str, language: &str) -> &'static str {
    let (_, section) = MANUAL.split_once(&format!("## {heading}\n")).unwrap();
    let (_, rest) = section.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0
}

async fn follow(world: &World, heading: &str) {
    let folders = [HELM, KUBECTL].map(|tool| tool.path().unwrap().with_file_name(""));
    let system = env::var_os("PATH").unwrap();
    let path = env::join_paths(folders.into_iter().chain(env::split_paths(&system)));
    let mut shell = world.command("sh");
    shell.args(["-ec", block(heading, "sh")]);
    shell.current_dir(world.folder()).env("PATH", path.unwrap());
    shell.env("KUBECONFIG", world.kubeconfig_file());
    Output::of(shell).await.success();
}

/// The account, the rights and the flags that upstream's chart gives its pod.
async fn install_upstream(world: &World) {
    let name = "cloud-controller-manager";
    let metadata = json!({"name": name, "namespace": "kube-system"});
    let rule = |group: &str, resources: &[&str], verbs: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
    let rules = [
        rule("", &["events"], &["create", "patch", "update"]),
        rule("", &["nodes"], &["*"]),
        rule("", &["nodes/status"], &["patch"]),
        rule(
            "",
            &["services", "services/status"],
            &["list", "patch", "update", "watch"],
        ),
        rule(
            "coordination.k8s.io",
            &["leases"],
            &["get", "create", "update"],
        ),
    ];
    let flags = "--allocate-node-cidrs=true --cloud-config=/etc/kubernetes/azure.json --cloud-provider=azure \
         --cluster-cidr=10.244.0.0/16 --cluster-name=alpha --configure-cloud-routes=true --controllers=*,-cloud-node \
         --leader-elect=true --route-reconciliation-period=10s --secure-port=10268 --v=2";
    let container = json!({"name": name, "image": UPSTREAM_IMAGE, "command": [name], "args": Vec::from_iter(flags.split(' '))});
    let (labels, rbac) = (json!({"component": name}), "rbac.authorization.k8s.io/v1");
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata},
        {"apiVersion": rbac, "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules},
        {"apiVersion": rbac, "kind": "ClusterRoleBinding", "metadata": {"name": name},
         "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name},
         "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "kube-system"}]},
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"serviceAccountName": name, "containers": [container]}},
        }},
    ]});
    let file = world.write_file("upstream.json", list.to_string());
    let file = file.to_str().unwrap();
    world.kubectl(&["apply", "-f", file]).await.success();

    let mut collect = world.command(checkout("deploy/image/collect.sh"));
    collect
        .arg(poolkeeper_binary())
        .arg(world.folder().join("image"));
    Output::of(collect).await.success();
}

/// Starts the Deployment's command from the image's files.
async fn start_upstreams_pod(world: &World, image: &str) -> Controller {
    let pod = world.kubernetes.get(UPSTREAM).await["spec"]["template"]["spec"].take();
    let container = &pod["containers"][0];
    assert_eq!(container["image"], image);
    let folder = world.folder().join("image/usr/local/bin");
    let program = folder.join(container["command"][0].text());
    let launch = Launch::default().command(vec![program.display().to_string()]);
    let mut arguments = pod_arguments(world, &pod).await;
    // The old pod and the new one would be on different nodes.
    arguments.push(format!("--secure-port={}", free_port()));
    world.start_with(arguments.into_iter().fold(launch, Launch::flag))
}

/// Rolls upstream's Deployment over, and checks that the new pod waits for the Lease and then has nothing to write.
async fn roll_over(world: &World, old: Controller, image: &str) -> Controller {
    world.quiet().await;
    world.forget_calls();
    let new = start_upstreams_pod(world, image).await;
    world.expect_log(&new, "standing by").await;
    assert!(old.terminate().await.success());
    world.expect_log(&new, "became the leader").await;
    world.quiet_for(std::time::Duration::from_secs(2)).await;
    world.assert_no_writes();
    new
}

/// Waits until the hosts serve `web` and each has a route.
async fn expect_served_and_routed(world: &World, hosts: &[String]) {
    world.expect_serving("web", hosts).await;
    world.expect_programmed("web", "True", "Programmed").await;
    let routes = || {
        world
            .cloud()
            .get("routeTables/alpha-routes")
            .list("routes")
            .len()
    };
    world
        .until("each Node has a route", async || routes() == hosts.len())
        .await;
    world.quiet().await;
}

#[tokio::test]
async fn the_manual_leads_from_shadow_through_the_swap_and_back() {
    let world = World::new().await;
    let mut hosts = world.add(Machines::scale_set("pool", 2)).await;
    world.azure(|azure| azure.attach_route_table());
    install_upstream(&world).await;
    let upstream = start_upstreams_pod(&world, UPSTREAM_IMAGE).await;
    let address = world.expose(Service::new("web")).await;
    expect_served_and_routed(&world, &hosts).await;

    let mut values = documents(block("1. Shadow", "yaml")).remove(0);
    (values["clusterName"], values["port"]) = ("alpha".into(), free_port().into());
    world.write_file("values.yaml", values.to_string());
    symlink(checkout("deploy"), world.folder().join("deploy")).unwrap();
    let earlier = world.audited_requests().len();
    let holder = world.kubernetes.get(LEASE).await["spec"]["holderIdentity"].take();
    follow(&world, "1. Shadow").await;
    let shadow = start_pod(&world).await;
    world.expect_log(&shadow, "signed in").await;
    let lease = world.kubernetes.get(LEASE).await;
    assert_eq!(lease["spec"]["holderIdentity"], holder);

    // With upstream away, the shadow names what is left undone, and leaves it so.
    assert!(upstream.terminate().await.success());
    world.forget_calls();
    world.create(Service::new("late")).await;
    world.expect_log(&shadow, "default/late").await;
    world.quiet().await;
    world.assert_no_writes();
    assert!(!shadow.log().contains("forbidden"), "{}", shadow.log());
    for request in &world.audited_requests()[earlier..] {
        let verb = request["verb"].text();
        assert!(["get", "list", "watch"].contains(&verb), "{request}");
    }

    follow(&world, "2. Check").await;
    let upstream = start_upstreams_pod(&world, UPSTREAM_IMAGE).await;
    world.expect_serving("late", &hosts).await;
    world.expect_programmed("late", "True", "Programmed").await;
    world.quiet().await;
    let jobs = world.kubernetes.list("/apis/batch/v1/jobs").await;
    let mut job = world.command(poolkeeper_binary());
    job.args(pod_arguments(&world, &jobs[0]["spec"]["template"]["spec"]).await);
    let found = Output::of(job).await.success();
    for line in [
        "ok       account: ServiceAccount kube-system/cloud-controller-manager",
        "ok       lease",
        "ok       cluster-name",
        "ok       controllers",
        "ok       takeover",
    ] {
        assert!(found.contains(line), "{line} is not in:\n{found}");
    }

    follow(&world, "3. Swap").await;
    assert!(world.kubernetes.find(DEPLOYMENT).await.is_none());
    assert!(shadow.terminate().await.success());
    let image = concat!("registry.example/poolkeeper:", env!("CARGO_PKG_VERSION"));
    let swapped = roll_over(&world, upstream, image).await;
    assert!(!swapped.log().contains("may not"), "{}", swapped.log());
    hosts.extend(world.scale_out("pool", 1).await);
    expect_served_and_routed(&world, &hosts).await;
    let drain = json!({"source": {"builtin": "drain"}});
    world.set_policy("drain", drain).await;
    world.set_cordon(&hosts[0], true).await;
    world.expect_serving("web", &hosts[1..]).await;

    world.delete_policy("drain").await;
    world.expect_serving("web", &hosts).await;
    follow(&world, "Go back").await;
    roll_over(&world, swapped, UPSTREAM_IMAGE).await;
    assert_eq!(world.address("web").await, address);
    world.expect_serving("web", &hosts).await;
}
