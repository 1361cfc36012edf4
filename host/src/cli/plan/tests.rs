//! Previews over a stored cluster: the public Service `shop` admits 203.0.113.0/24, and the internal, Local Service
//! `admin` has its endpoint on `db-0`.

use clap::Parser;
use serde_json::{Value, json};

use super::*;
use crate::model::{ArmJson, Read};

const SNAPSHOT: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/fixtures/snapshot-v1.json"
);
const RANGES: &str = "loadBalancerSourceRanges: [203.0.113.0/24]";
const INTERNAL: &str = "service.beta.kubernetes.io/azure-load-balancer-internal: 'true'";

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    args: Args,
}

struct Planned {
    json: Value,
    text: String,
    /// The conditions of `--fail-on` that it meets.
    fails_on: Vec<&'static str>,
}

async fn try_plan(manifests: &str, flags: &[&str]) -> Result<Planned> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, manifests)?;
    let mut words = vec![
        "plan",
        "--snapshot",
        SNAPSHOT,
        "--fail-on=destroy,held,warning",
    ];
    if !manifests.is_empty() {
        words.extend(["-f", file.path().to_str().unwrap()]);
    }
    let Command { args } = Command::try_parse_from(words.iter().chain(flags))?;
    let mut survey = args.source.survey(|_| {}).await?;
    let zones = survey.snapshot.azure.readings.entry(Read::Zones);
    zones.or_default().answered = Some(survey.snapshot.now);
    let present = survey.snapshot.clone();
    let preview = args.overlay.apply(&mut survey).await?;
    let topology = Topology::new(&survey.snapshot);
    let evaluation = survey.chain.evaluate(&topology);
    let report = Report::new(&survey, &topology, &evaluation, &present, preview);
    assert_eq!(report.problems, [""; 0]);
    let failures = args.fail_on.failures(&report).join("\n");
    let mut fails_on = vec!["destroy", "held", "warning"];
    fails_on.retain(|name| failures.contains(&format!("--fail-on {name}:")));
    let text = anstream::adapter::strip_str(&text::render(&report).to_string()).to_string();
    let json = json!(report);
    Ok(Planned {
        json,
        text,
        fails_on,
    })
}

async fn plan(manifests: &str, flags: &[&str]) -> Planned {
    try_plan(manifests, flags).await.unwrap()
}

fn service(name: &str, annotations: &str, spec: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Service\nmetadata: {{name: {name}, annotations: {{{annotations}}}}}\n\
         spec: {{type: LoadBalancer, ports: [{{name: tcp-80, port: 80}}], {spec}}}\n---\n"
    )
}

fn policy(name: &str, spec: &str) -> String {
    format!(
        "apiVersion: poolkeeper.io/v1alpha1\nkind: PoolPolicy\nmetadata: {{name: {name}}}\nspec: {{{spec}}}\n---\n"
    )
}

impl Planned {
    #[track_caller]
    fn says(&self, part: &str) {
        assert!(
            self.text.contains(part),
            "expected {part:?} in:\n{}",
            self.text
        );
    }

    fn pool(&self, name: &str) -> &Value {
        let mut pools = self.json["pools"].items().iter();
        pools.find(|pool| pool["name"] == name).unwrap()
    }
}

#[tokio::test]
async fn the_manifests_that_made_the_cluster_change_nothing() {
    let others = "{apiVersion: apps/v1, kind: Deployment}\n---\n{apiVersion: serving.knative.dev/v1, kind: Service}";
    let admin = service("admin", INTERNAL, "externalTrafficPolicy: Local");
    let planned = plan(&(service("shop", "", RANGES) + &admin + others), &[]).await;
    planned.says("2 Services (default/shop, default/admin): unchanged");
    planned.says("ignored: Deployment.apps, Service.serving.knative.dev");
    assert!(planned.text.ends_with("\nNo changes.\n") && planned.fails_on.is_empty());
}

#[tokio::test]
async fn a_service_that_turns_internal_loses_its_address() {
    let planned = plan(&service("shop", INTERNAL, RANGES), &[]).await;
    let danger = &planned.json["dangers"][0];
    assert_eq!(
        (&danger["loses"], &danger["new"]),
        (&json!("address"), &json!(["<new address>"]))
    );
    let opening = format!(
        "Dangerous\n  ! service default/shop loses its address {}",
        danger["old"][0].text()
    );
    assert!(planned.text.starts_with(&opening), "{}", planned.text);
    assert_eq!(planned.json["summary"]["destroy"], 2);
    assert!(planned.text.ends_with("to change, 2 to destroy.\n"));
    planned.says("alpha/alpha: 3 members now; the pool is removed");
    assert_eq!(planned.pool("alpha/alpha")["membersAfter"], 0);
    assert!(planned.fails_on.contains(&"destroy"));
}

#[tokio::test]
async fn a_changed_setting_shows_both_values_and_is_no_danger() {
    let timeout = "service.beta.kubernetes.io/azure-load-balancer-tcp-idle-timeout: '30'";
    let planned = plan(&service("shop", timeout, RANGES), &[]).await;
    planned.says("-TCP-80].idleTimeoutInMinutes: 4 -> 30\n\nPools");
    let [field, ..] = planned.json["changes"][0]["fields"].items() else {
        panic!("{:#}", planned.json)
    };
    assert_eq!((&field["old"], &field["new"]), (&json!(4), &json!(30)));
    assert_eq!(
        planned.json["summary"],
        json!({"add": 0, "change": 1, "destroy": 0})
    );
    assert!(planned.fails_on.is_empty(), "{}", planned.text);
}

#[tokio::test]
async fn wider_sources_are_dangerous_and_narrower_ones_are_not() {
    let opened = plan(&service("shop", "", ""), &[]).await;
    let lost = json!({"service": "default/shop", "loses": "restriction", "old": ["203.0.113.0/24"], "new": ["Internet"]});
    assert_eq!(opened.json["dangers"], json!([lost]));
    assert_eq!(opened.fails_on, ["destroy"]);

    let narrowed = plan(
        &service("shop", "", "loadBalancerSourceRanges: [203.0.113.0/25]"),
        &[],
    )
    .await;
    assert!(
        narrowed.json["summary"]["change"] == 1 && narrowed.fails_on.is_empty(),
        "{}",
        narrowed.text
    );

    let published = plan(&service("admin", "", "externalTrafficPolicy: Local"), &[]).await;
    published
        .says("default/admin loses a restriction: its sources go from VirtualNetwork to Internet");
    published.says("planned without service.beta.kubernetes.io/azure-load-balancer-internal");
}

#[tokio::test]
async fn traffic_is_lost_with_a_port_or_with_the_endpoints() {
    let moved = plan(
        &service("shop", "", RANGES).replace("port: 80", "port: 81"),
        &[],
    )
    .await;
    moved.says("default/shop loses its traffic on 80/TCP, since it has no load-balancing rule");

    let local = format!("externalTrafficPolicy: Local, {RANGES}");
    let lost = json!({"service": "default/shop", "loses": "traffic", "ports": ["80/TCP"], "cause": "noEndpoint", "temporary": false});
    assert_eq!(
        plan(&service("shop", "", &local), &[]).await.json["dangers"],
        json!([lost])
    );
}

#[tokio::test]
async fn a_new_service_only_adds() {
    let planned = plan(
        &service("blog", "", "externalTrafficPolicy: Local"),
        &["-n", "press"],
    )
    .await;
    planned.says("Service press/blog: created");
    assert_eq!(
        planned.json["summary"],
        json!({"add": 1, "change": 2, "destroy": 0})
    );
    assert_eq!(planned.json["dangers"], json!([]));
}

#[tokio::test]
async fn a_refused_service_counts_as_held() {
    let bad = "service.beta.kubernetes.io/azure-load-balancer-tcp-idle-timeout: soon";
    let planned = plan(&service("shop", bad, RANGES), &[]).await;
    assert_eq!(planned.fails_on, ["held", "warning"], "{}", planned.text);
}

#[tokio::test]
async fn a_cordon_and_a_node_manifest_move_members() {
    let cordoned = plan("", &["--policy=drain", "--cordon=web000001"]).await;
    assert_eq!(cordoned.pool("alpha/alpha")["leaves"], json!(["web000001"]));
    let without = plan(
        "",
        &["--policy=drain", "--cordon=web000001", "--without=drain"],
    )
    .await;
    without.says("No changes.");
    let last_endpoint = plan("", &["--policy=drain", "--cordon=db-0"]).await;
    assert_eq!(last_endpoint.json["dangers"], json!([]));
    assert!(
        last_endpoint.fails_on.contains(&"held"),
        "{}",
        last_endpoint.text
    );

    let label = "{kind: Node, metadata: {name: control-0, labels: {node-role.kubernetes.io/control-plane: null}}}";
    assert_eq!(
        plan(label, &[]).await.pool("alpha/alpha")["joins"],
        json!(["control-0"])
    );
}

#[tokio::test]
async fn a_drain_by_admin_state_shows_who_is_set_down() {
    let flags = [
        "--policy=drain",
        "--policy-settings=drain={method: admin-state}",
        "--cordon=web000001",
    ];
    let planned = plan("", &flags).await;
    planned.says("alpha/alpha: 3 members; down after: web000001");
    assert_eq!(planned.json["dangers"], json!([]));
}

#[tokio::test]
async fn policies_run_by_order_and_inherit_settings() {
    let both = policy("a", "source: {builtin: drain}, order: 5")
        + &policy("b", "source: {builtin: drain}");
    let planned = plan(&both, &["--policy=z=drain"]).await;
    let names = planned.json["policies"]
        .items()
        .iter()
        .map(|one| one["name"].text());
    assert_eq!(Vec::from_iter(names), ["default", "z", "b", "a"]);

    let namesake = plan(&policy("default", "source: {builtin: drain}"), &[]).await;
    assert_eq!(namesake.json["policies"].items().len(), 2);

    let in_force = [
        "--policy=d=drain",
        "--policy-settings=d={cordoned: false}",
        "--cordon=web000001",
    ];
    let inherited = plan(&policy("d", "source: {builtin: drain}"), &in_force).await;
    inherited.says("No changes.");
    inherited.says("policy d: planned with the settings in use");
    let own = plan(
        &policy("d", "source: {builtin: drain}, settings: {}"),
        &in_force,
    )
    .await;
    assert_eq!(own.pool("alpha/alpha")["leaves"], json!(["web000001"]));
}

#[tokio::test]
async fn like_writes_are_shown_once() {
    let planned = plan(&service("shop", INTERNAL, RANGES), &[]).await;
    planned.says("~ update 2 scale-set instances (web/0, web/1)\n");
}

#[tokio::test]
async fn what_the_cluster_would_refuse_is_an_error() {
    let pin = format!("source: {{builtin: drain}}, sha256: '{}'", "0".repeat(64));
    for (manifests, flags, error) in [
        (
            service("shop", "", "loadBalancerSourceRange: [a]"),
            &[][..],
            "did you mean `loadBalancerSourceRanges`",
        ),
        (
            service("shop", "", "externalTrafficPolicy: local"),
            &[],
            "one of Cluster, Local",
        ),
        (service("shop", "a: true", ""), &[], "metadata.annotations"),
        (
            policy("p", "source: {builtin: drain}, mod: monitor"),
            &[],
            "unknown key `spec.mod`",
        ),
        (
            policy("p", "source: {builtin: drain}, settings: {cordond: true}"),
            &[],
            "refuses its settings",
        ),
        (
            policy("p", "source: {configMap: {name: p}}"),
            &[],
            "give its ConfigMap",
        ),
        (policy("p", &pin), &[], "spec.sha256 asks for"),
        (service("Shop", "", ""), &[], "metadata.name must be"),
        (
            service("shop", "", ""),
            &["-n", "a.b"],
            "metadata.namespace must be",
        ),
        ("kind: service".into(), &[], "has no kind \"service\""),
        ("# nothing\n".into(), &[], "holds no object"),
        (
            String::new(),
            &["--without=drain"],
            "the chain has: default",
        ),
        (String::new(), &["--cordon=db-1"], "did you mean db-0"),
    ] {
        let found = try_plan(&manifests, flags).await.err();
        let found = found.map(|error| format!("{error:#}")).unwrap_or_default();
        assert!(found.contains(error), "expected {error:?} in {found:?}");
    }
}
