//! What is in `deploy/` and `.github/`, without a cluster.

use std::{env, fs, process::Command};

use kube::CustomResourceExt;
use poolkeeper::cluster::{
    pool_policy::{PoolPolicy, PoolPolicyPart},
    snapshot_request::SnapshotRequest,
};
use testkit::{
    checkout,
    prelude::*,
    real_cluster::{Output, documents},
    tools::{ACTIONLINT, HELM},
};

async fn render(values: &[&str]) -> Output {
    let mut helm = Command::new(HELM.path().unwrap());
    helm.args([
        "template",
        "poolkeeper",
        "--namespace=kube-system",
        "--include-crds",
        // The controller refuses this name, so the plain manifest cannot run unedited.
        "--set=clusterName=<NAME>",
    ])
    .arg(checkout("deploy/chart"));
    helm.args(values.iter().map(|value| format!("--set={value}")));
    Output::of(helm).await
}

async fn rendered(kind: &str, values: &[&str]) -> Vec<Value> {
    documents(&render(values).await.success())
        .into_iter()
        .filter(|object| object["kind"] == kind)
        .collect()
}

/// Compares the objects, since Helm's versions space them differently.
fn expect_generated(path: &str, source: &str, yaml: &str) {
    const UPDATE: &str = "POOLKEEPER_UPDATE=1 cargo xtask test generated";
    if env::var_os("POOLKEEPER_UPDATE").is_some() {
        fs::write(
            checkout(path),
            format!("# Generated from {source} by `{UPDATE}`.\n{yaml}"),
        )
        .unwrap();
    }
    let stored = fs::read_to_string(checkout(path)).unwrap();
    assert!(
        documents(&stored) == documents(yaml),
        "{path} is behind {source}; run `{UPDATE}`"
    );
}

#[tokio::test]
async fn generated_manifests_are_current() {
    for (name, definition) in [
        ("poolpolicy", PoolPolicy::crd()),
        ("poolpolicypart", PoolPolicyPart::crd()),
        ("snapshotrequest", SnapshotRequest::crd()),
    ] {
        expect_generated(
            &format!("deploy/chart/crds/{name}.yaml"),
            "host/src/cluster",
            &serde_saphyr::to_string(&serde_json::to_value(definition).unwrap()).unwrap(),
        );
    }
    expect_generated(
        "deploy/poolkeeper.yaml",
        "deploy/chart",
        &render(&[]).await.success(),
    );
    let chart =
        documents(&fs::read_to_string(checkout("deploy/chart/Chart.yaml")).unwrap()).remove(0);
    assert_eq!(
        [&chart["version"], &chart["appVersion"]],
        [env!("CARGO_PKG_VERSION"); 2]
    );
}

#[tokio::test]
async fn bad_values_are_refused_by_name() {
    for (value, complaint) in [
        ("clusterName=", "set clusterName"),
        ("check.serviceAccount=admin", "serviceAccount"),
        ("replicaCount=3", "replicaCount"),
        ("logging.format=xml", "format"),
        ("controllers.routes=true", "need clusterCIDRs"),
        (
            "controllers.services=false,controllers.nodeLifecycle=false,controllers.nodeInitialization=false",
            "every controller is off",
        ),
        ("workloadIdentity.enabled=true", "workloadIdentity.clientId"),
        ("policies.drain.mode=monitor", "source"),
        (
            "policies.drain.source.builtin=drain,policies.drain.allow.everything=true",
            "everything",
        ),
    ] {
        let output = render(&[value]).await;
        assert!(
            !output.status.success() && output.stderr.contains(complaint),
            "{value}: {}",
            output.stderr
        );
    }
}

#[tokio::test]
async fn a_controller_for_one_class_has_its_own_lease_and_cannot_taint_or_delete_nodes() {
    let class = ["loadBalancerClass=example.com/trial"];
    let role = rendered("ClusterRole", &class).await.remove(0);
    for rule in role["rules"]
        .items()
        .iter()
        .filter(|rule| rule["resources"].items().contains(&json!("nodes")))
    {
        assert_eq!(rule["verbs"], json!(["list", "watch"]));
    }
    assert!(
        !render(&class)
            .await
            .success()
            .contains("cloud-controller-manager")
    );
}

#[tokio::test]
async fn a_shadow_may_change_nothing() {
    let values = [
        "shadow=true,controllers.podCIDRs=true,controllers.routes=true,clusterCIDRs={10.244.0.0/16}",
    ];
    let mut roles = rendered("ClusterRole", &values).await;
    roles.extend(rendered("Role", &values).await);
    let rules: Vec<&Value> = roles
        .iter()
        .flat_map(|role| role["rules"].items())
        .collect();
    assert!(rules.len() > 5);
    for rule in rules {
        let is_review = rule["resources"][0].text().ends_with("reviews");
        let reads = |verb: &Value| ["get", "list", "watch"].contains(&verb.text());
        assert!(
            is_review || rule["verbs"].items().iter().all(reads),
            "{rule}"
        );
    }
}

#[tokio::test]
async fn the_pod_is_root_only_to_read_the_nodes_files() {
    for (values, user) in [
        ("replicas=1", 0),
        ("cloudConfig.secretName=azure", 65532),
        ("cloudConfig.secretName=azure,hostPaths={/etc/ssl}", 0),
        ("podSecurityContext.runAsNonRoot=true", 65532),
        ("podSecurityContext.runAsUser=1000", 1000),
        (
            "cloudConfig.secretName=azure,podSecurityContext.runAsNonRoot=false,podSecurityContext.runAsUser=0",
            0,
        ),
    ] {
        let pod = rendered("Deployment", &[values]).await[0]["spec"]["template"]["spec"].take();
        let (context, container) = (&pod["securityContext"], &pod["containers"][0]);
        assert_eq!(context["runAsUser"], user, "{values}");
        assert_eq!(context["runAsNonRoot"], user != 0, "{values}");
        assert_eq!(
            container["securityContext"]["capabilities"]["drop"][0],
            "ALL"
        );
        assert!(container["resources"]["limits"]["memory"].is_string());
    }
}

#[tokio::test]
async fn the_account_and_the_lease_can_be_upstreams() {
    let values = [
        "serviceAccount.name=theirs,serviceAccount.create=false,lease.namespace=cloud,lease.name=lock",
    ];
    assert!(rendered("ServiceAccount", &values).await.is_empty());
    let pod = rendered("Deployment", &values).await[0]["spec"]["template"]["spec"].take();
    assert_eq!(pod["serviceAccountName"], "theirs");
    let flags = pod["containers"][0]["args"].to_string();
    assert!(flags.contains("resource-name=lock") && flags.contains("resource-namespace=cloud"));
    let (role, binding) = (
        rendered("Role", &values).await.remove(0),
        rendered("RoleBinding", &values).await.remove(0),
    );
    assert_eq!(role["metadata"]["namespace"], "cloud");
    assert_eq!(role["rules"][0]["resourceNames"], json!(["lock"]));
    assert_eq!(binding["subjects"][0]["name"], "theirs");
}

#[tokio::test]
async fn secrets_are_granted_by_name_only() {
    assert!(!render(&[]).await.success().contains("[secrets]"));
    let policy = "policies.own.source.oci.reference=registry.example/own:1,policies.own.source.oci.pullSecret.name=a";
    let roles = rendered("Role", &[policy, "policySources.pullSecrets[0].name=b"]).await;
    let rule = roles
        .iter()
        .flat_map(|role| role["rules"].items())
        .find(|rule| rule["resources"][0] == "secrets");
    assert_eq!(rule.unwrap()["resourceNames"], json!(["b", "a"]));
}

#[tokio::test]
async fn monitoring_objects_lead_to_the_pods() {
    let values = [
        "serviceMonitor.enabled=true,serviceMonitor.labels.release=metrics,prometheusRule.enabled=true",
    ];
    let objects = documents(&render(&values).await.success());
    let of = |kind: &str| {
        objects
            .iter()
            .find(|object| object["kind"] == kind)
            .unwrap()
    };
    let (monitor, service, pod) = (
        of("ServiceMonitor"),
        of("Service"),
        &of("Deployment")["spec"]["template"],
    );
    assert_eq!(monitor["metadata"]["labels"]["release"], "metrics");
    assert_eq!(
        monitor["spec"]["selector"]["matchLabels"],
        service["metadata"]["labels"]
    );
    assert_eq!(
        monitor["spec"]["endpoints"][0]["port"],
        service["spec"]["ports"][0]["name"]
    );
    assert_eq!(service["spec"]["selector"], pod["metadata"]["labels"]);
    assert_eq!(
        service["spec"]["ports"][0]["targetPort"],
        pod["spec"]["containers"][0]["ports"][0]["name"]
    );
    assert_eq!(
        of("PrometheusRule")["spec"]["groups"][0]["rules"][0]["alert"],
        "PoolkeeperNoLeader"
    );
    let own = r#"absent(poolkeeper_leader{job="poolkeeper",namespace="kube-system"})"#;
    assert!(
        of("PrometheusRule")["spec"]["groups"][0]["rules"][0]["expr"]
            .text()
            .ends_with(own)
    );
    // PromQL takes one list of labels for each metric.
    let rules = of("PrometheusRule").to_string();
    assert!(!rules.contains(r#"\"}{"#), "{rules}");

    let token = &of("Secret")["metadata"];
    assert_eq!(
        monitor["spec"]["endpoints"][0]["authorization"]["credentials"]["name"],
        token["name"]
    );
    let account = &token["annotations"]["kubernetes.io/service-account.name"];
    let binding = objects
        .iter()
        .find(|object| object["subjects"][0]["name"] == *account);
    let role = &binding.unwrap()["roleRef"]["name"];
    let role = objects
        .iter()
        .find(|object| object["kind"] == "ClusterRole" && object["metadata"]["name"] == *role);
    assert_eq!(
        role.unwrap()["rules"],
        json!([{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}])
    );
}

#[tokio::test]
async fn the_release_workflow_passes_actionlint() {
    let mut actionlint = Command::new(ACTIONLINT.path().unwrap());
    actionlint.arg(checkout(".github/workflows/release.yaml"));
    Output::of(actionlint).await.success();
}
