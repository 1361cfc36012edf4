//! The chart, installed by Helm. No kubelet runs here, so the test starts the Deployment's command itself.

use std::collections::BTreeSet;

use arm_simulator::certificates::Certificates;

use testkit::{
    checkout,
    prelude::*,
    real_cluster::{Controller, Output, documents, free_port, poolkeeper_binary},
    tools::HELM,
};

use crate::support::built_in;

pub const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/kube-system/deployments/poolkeeper";

async fn helm(world: &World, verb: &str, values: Value) {
    let (chart, values) = (
        checkout("deploy/chart"),
        world.write_file("values.json", values.to_string()),
    );
    let arguments = [
        verb,
        "poolkeeper",
        chart.to_str().unwrap(),
        "-n",
        "kube-system",
        "--set=clusterName=alpha",
        "-f",
        values.to_str().unwrap(),
    ];
    world.tool(&HELM, &arguments).await.success();
}

/// The container's arguments, for its ServiceAccount, this world's azure.json and loopback.
pub async fn pod_arguments(world: &World, pod: &Value) -> Vec<String> {
    let (kubernetes, account) = (&world.kubernetes, pod["serviceAccountName"].text());
    let token = kubernetes
        .service_account_token("kube-system", account)
        .await;
    let kubeconfig = kubernetes.kubeconfig(&token).to_string();
    let kubeconfig = world.write_file(&format!("{account}-kubeconfig"), kubeconfig);
    let mut arguments = Vec::new();
    for argument in pod["containers"][0]["args"].items() {
        arguments.push(match argument.text() {
            flag if flag.starts_with("--cloud-config=") => {
                format!("--cloud-config={}", world.config_file().display())
            }
            other => other.into(),
        });
    }
    arguments.push(format!("--kubeconfig={}", kubeconfig.display()));
    arguments.push("--bind-address=127.0.0.1".into());
    arguments
}

pub async fn start_pod(world: &World) -> Controller {
    let pod = world.kubernetes.get(DEPLOYMENT).await["spec"]["template"]["spec"].take();
    let mut arguments = pod_arguments(world, &pod).await.into_iter();
    let command = vec![
        poolkeeper_binary().display().to_string(),
        arguments.next().unwrap(),
    ];
    world.start_with(arguments.fold(Launch::default().command(command), Launch::flag))
}

/// Everything that the release's roles grant, as `verb group/resource`.
async fn granted(world: &World) -> BTreeSet<String> {
    let roles = [
        "get",
        "roles,clusterroles",
        "-A",
        "-l",
        "app.kubernetes.io/instance=poolkeeper",
        "-o",
        "json",
    ];
    let roles: Value = world.kubectl(&roles).await.success().parse().unwrap();
    let mut rights = BTreeSet::new();
    for rule in roles["items"]
        .items()
        .iter()
        .flat_map(|role| role["rules"].items())
    {
        for resource in rule["resources"].items() {
            let group = rule["apiGroups"][0].text();
            rights.extend(
                rule["verbs"]
                    .items()
                    .iter()
                    .map(|verb| format!("{} {group}/{}", verb.text(), resource.text())),
            );
        }
    }
    rights
}

/// What the release's account asked for, after the `earlier` requests that other tests left in the log.
fn used(world: &World, earlier: usize) -> BTreeSet<String> {
    world.audited_requests()[earlier..]
        .iter()
        .filter(|request| request["objectRef"].is_object())
        .map(right_for)
        // Every account may ask about its own rights.
        .filter(|right| !right.ends_with("/selfsubjectaccessreviews"))
        .collect()
}

fn right_for(request: &Value) -> String {
    let [group, resource, part] =
        ["apiGroup", "resource", "subresource"].map(|key| request["objectRef"][key].text());
    format!("{} {group}/{resource}/{part}", request["verb"].text())
        .trim_end_matches('/')
        .into()
}

#[tokio::test]
async fn a_release_works_and_uses_every_right_that_it_is_granted() {
    let (world, port) = (World::new().await, free_port());
    let hosts = world
        .add(Machines::scale_set("pool", 4).uninitialised())
        .await;
    world.configure(json!({"nodeInstanceNotFoundGracePeriodInSeconds": 1}));
    let (certificate, key) = (
        &Certificates::shared().certificate,
        &Certificates::shared().key,
    );
    let private = json!({"reference": "registry.example/own:1", "pullSecret": {"name": "absent"}});
    let drain = world.store_component("drain", built_in("drain")).await;
    let values = json!({
        "port": port,
        "controllers": {"podCIDRs": true, "routes": true},
        "clusterCIDRs": ["10.244.0.0/16"],
        "policies": {
            "drain": {"source": drain},
            // These two fail at the first step, which is the one that needs a right.
            "stored": {"source": {"configMap": {"name": "absent"}}, "mode": "monitor"},
            "private": {"source": {"oci": private}, "mode": "monitor"},
        },
        "extraArgs": [
            format!("--tls-cert-file={}", world.write_file("tls.crt", certificate).display()),
            format!("--tls-private-key-file={}", world.write_file("tls.key", key).display()),
        ],
    });
    let earlier = world.audited_requests().len();
    helm(&world, "install", values).await;
    start_pod(&world).await;

    world.set_cordon(&hosts[3], true).await;
    world.expose(Service::new("web")).await;
    world.expect_serving("web", &hosts[..3]).await;
    world
        .expect_policy("stored", "FetchFailed", "does not exist")
        .await;
    world
        .expect_policy("private", "FetchFailed", "does not exist")
        .await;
    world.azure(|azure| azure.remove_machine(&hosts[3]));
    world.set_unreachable(&hosts[3]).await;
    world
        .until("the Node without a machine is deleted", async || {
            world.node(&hosts[3]).await.is_none()
        })
        .await;
    // An event that happens again is patched.
    world.set_policy("stored", json!({"order": 1})).await;

    let container =
        world.kubernetes.get(DEPLOYMENT).await["spec"]["template"]["spec"]["containers"][0].take();
    let client = Certificates::shared().client().unwrap();
    let get = |path: &str| {
        client.get(format!(
            "https://127.0.0.1:{}{path}",
            container["ports"][0]["containerPort"]
        ))
    };
    for probe in ["livenessProbe", "readinessProbe"] {
        assert_eq!(
            get(container[probe]["httpGet"]["path"].text())
                .send()
                .await
                .unwrap()
                .status(),
            200
        );
    }
    world
        .kubectl(&["create", "serviceaccount", "prometheus"])
        .await
        .success();
    world
        .kubectl(&[
            "create",
            "clusterrole",
            "scrape",
            "--verb=get",
            "--non-resource-url=/metrics",
        ])
        .await
        .success();
    let bind = [
        "create",
        "clusterrolebinding",
        "scrape",
        "--clusterrole=scrape",
        "--serviceaccount=default:prometheus",
    ];
    world.kubectl(&bind).await.success();
    let token = world
        .kubernetes
        .service_account_token("default", "prometheus")
        .await;
    // `stored` is not counted while its new spec is being fetched.
    world
        .eventually(async || {
            let metrics = get("/metrics")
                .bearer_auth(&token)
                .send()
                .await?
                .text()
                .await?;
            ensure!(
                metrics.contains("poolkeeper_policies_not_loaded 2"),
                "{metrics}"
            );
            Ok(())
        })
        .await;

    let mut question = world.command(poolkeeper_binary());
    question
        .arg("pools")
        .env("KUBECONFIG", world.kubeconfig_file());
    Output::of(question).await.success();

    let granted = granted(&world).await;
    assert!(granted.contains("delete /nodes"), "{granted:?}");
    world
        .eventually(async || {
            let used = used(&world, earlier);
            let differing: Vec<_> = granted.symmetric_difference(&used).collect();
            ensure!(
                differing.is_empty(),
                "granted but unused, or asked for but not granted: {differing:?}"
            );
            Ok(())
        })
        .await;
}

#[tokio::test]
async fn the_plain_manifest_and_the_optional_parts_are_accepted() {
    let world = World::new().await;
    let manifest = checkout("deploy/poolkeeper.yaml");
    let applied = world
        .kubectl(&[
            "apply",
            "--dry-run=server",
            "-f",
            manifest.to_str().unwrap(),
        ])
        .await;
    assert_eq!(applied.stderr, "");
    assert_eq!(
        applied.success().lines().count(),
        documents(&std::fs::read_to_string(manifest).unwrap()).len()
    );

    helm(&world, "install", json!({})).await;
    let values = json!({
        "hostNetwork": false,
        "cloudConfig": {"secretName": "azure"},
        "workloadIdentity": {"enabled": true, "clientId": "client", "tenantId": "tenant"},
        "extraEnv": [{"name": "SSL_CERT_FILE", "value": "/authorities/ca.pem"}],
        "extraVolumes": [{"name": "authorities", "configMap": {"name": "authorities"}}],
        "extraVolumeMounts": [{"name": "authorities", "mountPath": "/authorities"}],
        "podLabels": {"team": "network"},
    });
    helm(&world, "upgrade", values).await;

    // Off the host's network and files, the pod meets the strictest Pod Security Standard.
    world
        .create_namespace(
            "strict",
            json!({"pod-security.kubernetes.io/enforce": "restricted"}),
        )
        .await;
    let pod = world.kubernetes.get(DEPLOYMENT).await["spec"]["template"]["spec"].take();
    let pod = json!({"metadata": {"name": "poolkeeper"}, "spec": pod});
    let pod = world
        .kubernetes
        .create("/api/v1/namespaces/strict/pods", &pod)
        .await;
    assert_eq!(pod["spec"]["volumes"][0]["secret"]["secretName"], "azure");
    assert_eq!(pod["spec"]["containers"][0]["env"].items().len(), 4);

    world
        .tool(&HELM, &["uninstall", "poolkeeper", "-n", "kube-system"])
        .await
        .success();
    assert!(granted(&world).await.is_empty() && world.kubernetes.find(DEPLOYMENT).await.is_none());
}

#[tokio::test]
async fn fewer_controllers_work_with_their_fewer_rights() {
    for class in [None, Some("example.com/trial")] {
        let world = World::new().await;
        let (hosts, earlier) = (
            world.add(Machines::scale_set("pool", 2)).await,
            world.audited_requests().len(),
        );
        let class_name = class.unwrap_or_default();
        helm(
            &world,
            "install",
            json!({"loadBalancerClass": class_name, "port": free_port()}),
        )
        .await;
        start_pod(&world).await;
        world
            .expose(Service::new("web").spec(json!({"loadBalancerClass": class})))
            .await;
        world.expect_serving("web", &hosts).await;
        let (granted, used) = (granted(&world).await, used(&world, earlier));
        assert!(
            used.is_subset(&granted),
            "{class:?} lacks {:?}",
            used.difference(&granted).collect::<Vec<_>>()
        );
    }
}

#[tokio::test]
async fn a_takeover_that_would_drop_controllers_or_leave_two_writers_is_refused() {
    let (world, chart) = (World::new().await, checkout("deploy/chart"));
    let container = json!({
        "name": "cloud-controller-manager",
        "image": "registry.example/upstream:1",
        "args": ["--cloud-provider=azure", "--controllers=*,-cloud-node", "--allocate-node-cidrs=true", "--cluster-cidr=10.244.0.0/16"],
    });
    let labels = json!({"component": "cloud-controller-manager"});
    let upstream = json!({"metadata": {"name": "cloud-controller-manager"}, "spec": {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
    }});
    let deployments = "/apis/apps/v1/namespaces/kube-system/deployments";
    world.kubernetes.create(deployments, &upstream).await;
    let install = async |values: &str| {
        let chart = chart.to_str().unwrap();
        let arguments = [
            "install",
            "poolkeeper",
            chart,
            "-n",
            "kube-system",
            "--dry-run=server",
            "--set=clusterName=alpha",
            "--set",
            values,
        ];
        world.tool(&HELM, &arguments).await
    };
    let refusal = install("replicas=1").await.stderr;
    assert!(
        refusal.contains("controllers.podCIDRs and controllers.routes"),
        "{refusal}"
    );
    let refusal = install("allowDroppedControllers=true,lease.namespace=default")
        .await
        .stderr;
    assert!(
        refusal.contains("Set lease.namespace to kube-system"),
        "{refusal}"
    );
    for values in [
        "shadow=true",
        "controllers.podCIDRs=true,controllers.routes=true,clusterCIDRs={10.244.0.0/16}",
        "allowDroppedControllers=true",
        "loadBalancerClass=trial",
    ] {
        install(values).await.success();
    }
    world
        .kubernetes
        .delete(&format!("{deployments}/cloud-controller-manager"))
        .await;
}
