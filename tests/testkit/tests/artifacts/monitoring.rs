//! The alert rules and the dashboard, against promtool and the metrics that the controller really has.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    process::Command,
    time::Duration,
};

use poolkeeper::telemetry::metrics;
use testkit::{
    checkout,
    prelude::*,
    real_cluster::{Output, documents, scratch_folder},
    tools::PROMTOOL,
};

use crate::markdown::{assert_same, code_spans, page, row_names, second_cell, section};

async fn promtool(verb: &str, file: &Path) {
    let mut command = Command::new(PROMTOOL.path().unwrap());
    command.args([verb, "rules"]).arg(file);
    Output::of(command).await.success();
}

fn read(path: &str) -> Value {
    documents(&page(path)).remove(0)
}

/// Each query of the dashboard, with its legend.
fn panel_queries() -> Vec<(String, String)> {
    let dashboard = read("deploy/dashboard.json");
    let targets = dashboard["panels"]
        .items()
        .iter()
        .flat_map(|panel| panel["targets"].items());
    targets
        .map(|target| {
            (
                target["expr"].text().into(),
                target["legendFormat"].text().into(),
            )
        })
        .collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty())
}

/// The words between each `open` and the next `close`.
fn between<'a>(text: &'a str, open: &'a str, close: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(open)
        .skip(1)
        .flat_map(move |rest| words(rest.split(close).next().unwrap()))
}

/// Each series' name, with its labels.
fn real_series() -> BTreeMap<String, BTreeSet<String>> {
    // A metric with labels appears once it has a value.
    let (all, second) = (metrics(), Duration::from_secs(1));
    all.set_pools(&[("lb", "pool", 1)]);
    all.policy_run("policy", second, 1, true);
    all.set_frozen_by(["policy"].into_iter());
    all.set_shadow_differences("azure", 1);
    all.watch_failed("nodes");
    all.config_reloaded(true);
    all.arm_request("read", "resource", "ok", second);
    all.arm_throttled("reads");
    all.arm_waited("reads", second);
    all.set_arm_remaining("reads", 1);
    let series = |line: &str| {
        let labels = line
            .split(['{', ','])
            .skip(1)
            .filter_map(|pair| Some(pair.split_once('=')?.0.into()));
        (
            words(line).next().unwrap().into(),
            labels.chain(["job".into()]).collect(),
        )
    };
    all.render()
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(series)
        .collect()
}

#[tokio::test]
async fn alerts_fire_on_lasting_faults_only() {
    promtool("check", &checkout("deploy/chart/alerts.yaml")).await;
    promtool(
        "test",
        &checkout("tests/testkit/tests/artifacts/alerts.yaml"),
    )
    .await;
}

#[tokio::test]
async fn the_dashboard_is_valid_promql() {
    let rule = |(query, _): (String, _)| json!({"record": "panel", "expr": query.replace("$__rate_interval", "5m")});
    let groups = panel_queries().into_iter().map(rule).enumerate();
    let groups: Value = groups
        .map(|(n, mut rule)| {
            rule["labels"] = json!({"query": n.to_string()});
            json!({"name": n.to_string(), "rules": [rule]})
        })
        .collect();
    let folder = scratch_folder().unwrap();
    fs::write(
        folder.path().join("rules.yaml"),
        json!({"groups": groups}).to_string(),
    )
    .unwrap();
    promtool("check", &folder.path().join("rules.yaml")).await;
}

#[test]
fn queries_use_real_metrics_and_labels() {
    let (real, alerts) = (real_series(), read("deploy/chart/alerts.yaml"));
    let alerts = alerts["groups"][0]["rules"].items();
    let alert_queries = alerts
        .iter()
        .map(|rule| (rule["expr"].text().into(), rule["annotations"].to_string()));
    for (query, text) in panel_queries().into_iter().chain(alert_queries) {
        let names: Vec<&str> = words(&query)
            .filter(|word| word.starts_with("poolkeeper_"))
            .collect();
        assert!(!names.is_empty(), "{query} uses no metric");
        for name in names {
            let labels = real
                .get(name)
                .unwrap_or_else(|| panic!("there is no metric {name}"));
            for label in between(&query, "by (", ")").chain(between(&text, "{{", "}}")) {
                assert!(
                    label == "labels" || labels.contains(label),
                    "{name} has no label {label}"
                );
            }
        }
    }
}

#[test]
fn the_manual_lists_every_metric_with_its_labels() {
    let manual = page("docs/operations.md");
    let table = section(&manual, "Metrics");
    let mut metrics = BTreeMap::new();
    for (series, mut labels) in real_series() {
        // A histogram is listed once, without the suffixes and the label of its series.
        if !series.ends_with("_sum") && !series.ends_with("_count") {
            let name = series
                .trim_start_matches("poolkeeper_")
                .trim_end_matches("_bucket");
            labels.retain(|label| label != "job" && label != "le");
            metrics.insert(name.to_owned(), labels);
        }
    }
    assert_same(row_names(table), metrics.keys().cloned().collect());
    for (name, labels) in metrics {
        let documented = code_spans(second_cell(table, &name)).map(String::from);
        assert_eq!(BTreeSet::from_iter(documented), labels, "{name}");
    }
}

#[test]
fn the_manual_lists_every_alert() {
    let alerts = read("deploy/chart/alerts.yaml");
    let rules = alerts["groups"][0]["rules"].items();
    assert_same(
        row_names(section(&page("docs/operations.md"), "Alerts")),
        rules
            .iter()
            .map(|rule| rule["alert"].text().into())
            .collect(),
    );
}
