//! Every controller runs with only the rights that `deploy/` gives it, which shows that they are enough.

use std::{path::PathBuf, process::Command, sync::LazyLock};

use arm_simulator::json::Json;
use serde_json::{Value, json};

use super::World;
use crate::{checkout, tools};

/// What the chart calls the account of a release named `tests`.
const ACCOUNT: &str = "tests-poolkeeper";
const ACCOUNT_KUBECONFIG: &str = "account-kubeconfig";
const ROLES: &str = "/apis/rbac.authorization.k8s.io/v1";

/// The objects in a YAML stream.
pub fn documents(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap_or_else(|error| panic!("{error}"))
}

/// The actions of `deploy/azure-role.json`.
pub fn azure_role() -> Vec<String> {
    let role: Value = include_str!("../../../../deploy/azure-role.json")
        .parse()
        .expect("the role is JSON");
    role["Actions"]
        .items()
        .iter()
        .map(|action| action.text().into())
        .collect()
}

/// The ServiceAccount, roles and bindings that the chart makes with every controller on.
static CHART_RIGHTS: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let values = [
        "clusterName=alpha,controllers.podCIDRs=true,controllers.routes=true",
        "clusterCIDRs={10.244.0.0/16},policySources.pullSecrets[0].name=registry-login",
    ];
    let mut helm = Command::new(
        tools::HELM
            .path()
            .unwrap_or_else(|error| panic!("{error:#}")),
    );
    helm.args([
        "template",
        "tests",
        "--namespace=kube-system",
        "--show-only=templates/rbac.yaml",
    ]);
    let output = helm
        .arg(checkout("deploy/chart"))
        .args(["--set", &values.join(",")])
        .output()
        .expect("Helm runs");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    documents(&String::from_utf8_lossy(&output.stdout))
});

/// The path to post one of [`CHART_RIGHTS`] to.
fn collection_of(object: &Value) -> String {
    let group = if object["apiVersion"] == "v1" {
        "/api/v1"
    } else {
        ROLES
    };
    let plural = format!("{}s", object["kind"].text().to_lowercase());
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("{group}/namespaces/{namespace}/{plural}"),
        None => format!("{group}/{plural}"),
    }
}

impl World {
    pub(super) async fn grant_chart_rights(&self) {
        for object in CHART_RIGHTS.iter() {
            self.kubernetes.create(&collection_of(object), object).await;
        }
        let token = self
            .kubernetes
            .service_account_token("kube-system", ACCOUNT)
            .await;
        self.write_file(
            ACCOUNT_KUBECONFIG,
            self.kubernetes.kubeconfig(&token).to_string(),
        );
    }

    /// The kubeconfig that controllers start with.
    pub fn account_kubeconfig_file(&self) -> PathBuf {
        self.folder().join(ACCOUNT_KUBECONFIG)
    }

    /// Gives controllers one more right, for a flag that the chart does not use.
    pub async fn also_allow(&self, group: &str, resource: &str, verbs: &[&str]) {
        let path = format!("{ROLES}/clusterroles/{ACCOUNT}");
        let mut rules = self.kubernetes.get(&path).await["rules"].items().to_vec();
        rules.push(json!({"apiGroups": [group], "resources": [resource], "verbs": verbs}));
        self.kubernetes.patch(&path, &json!({"rules": rules})).await;
    }

    /// Every request to this API server by the account of a Helm release named `poolkeeper`, as audit events.
    pub fn audited_requests(&self) -> Vec<Value> {
        self.control_plane
            .audit_log()
            .lines()
            .filter_map(|line| line.parse().ok())
            .collect()
    }
}
