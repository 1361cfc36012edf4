use super::*;

/// Runs the first file on the default policy.
fn run_files(files: &[(&str, &str)]) -> Report {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    run_program(
        &Program::built_in("default").unwrap(),
        &folder.path().join(files[0].0),
        None,
    )
    .unwrap()
}

fn run_case(case: &str) -> Report {
    run_files(&[(
        "case.yaml",
        &format!("version: 1\ncases:\n  - {{name: test, {case}}}\n"),
    )])
}

#[track_caller]
fn assert_fails(report: &Report, texts: &[&str]) {
    let printed = report.to_string();
    assert!(
        !report.passed() && texts.iter().all(|text| printed.contains(text)),
        "expected {texts:?} in:\n{printed}"
    );
}

#[test]
fn wrong_members_are_shown_with_the_reason_for_each() {
    let report = run_case(
        "nodes: {a: , b: , c: {machine: foreign}}, expect: {members: {kubernetes/kubernetes: [a, c]}}",
    );
    assert_fails(
        &report,
        &[
            "members of kubernetes/kubernetes",
            "+ b  (default: ",
            "- c  (default: ",
            "0 passed, 1 failed",
        ],
    );
    assert!(!report.to_string().contains(" a  ("), "{report}");
}

#[test]
fn every_expectation_can_fail() {
    let wrong = [
        ("memberCount: {kubernetes/kubernetes: 3}", "+ 2"),
        (
            "members: {other/pool: []}",
            "the pools in use are [kubernetes/kubernetes]",
        ),
        (
            "members: {kubernetes/kubernetes: [a-3]}",
            "names a-3, but there is no such node",
        ),
        ("placement: {web: refused}", "+ kubernetes/kubernetes"),
        ("placement: {shop/web: kubernetes}", "no such Service"),
        ("reasons: {a-1: eclipse}", "- eclipse"),
        ("reasons: {default/web: eclipse}", "- eclipse"),
        ("held: [a-2]", "- a-2"),
        ("askAgainIn: 5m", "+ never"),
        ("error: trap", "+ none"),
        ("warnings: {web: eclipse}", "- web: eclipse"),
        (
            "neverMember: {kubernetes/kubernetes: [a-1]}",
            "a-1 was a member",
        ),
        (
            "neverMember: {kubernetes/typo: [a-1]}",
            "names kubernetes/typo",
        ),
        ("neverMember: {kubernetes/kubernetes: [a-3]}", "names a-3"),
        ("alwaysServed: [typo]", "names typo"),
        ("", "would check nothing"),
    ];
    for (expectation, text) in wrong {
        assert_fails(
            &run_case(&format!(
                "nodes: {{a: {{count: 2}}}}, expect: {{{expectation}}}"
            )),
            &[text],
        );
    }
}

#[test]
fn a_policy_error_fails_the_case_unless_it_is_expected() {
    assert_fails(
        &run_case("settings: {colour: red}, expect: {held: []}"),
        &["policy default failed", "no settings"],
    );
    let report = run_case("settings: {colour: red}, expect: {error: no settings}");
    assert!(report.passed(), "{report}");
}

#[test]
fn manifests_are_taken_as_kubectl_prints_them() {
    let case = "
version: 1
cases:
  - name: printed
    manifests: [objects.yaml]
    expect:
      members: {kubernetes-internal/kubernetes: [web000000]}
      placement: {shop/cart: kubernetes-internal}
";
    let report = run_files(&[
        ("case.yaml", case),
        (
            "objects.yaml",
            include_str!("../../tests/fixtures/kubectl-get.yaml"),
        ),
    ]);
    assert!(report.passed(), "{report}");
}

#[test]
fn a_stream_of_manifests_names_the_document_at_fault() {
    let case = "{version: 1, cases: [{name: a, manifests: [objects.yaml], expect: {held: []}}]}";
    let objects =
        "# nodes\n---\nkind: Node\nmetadata: {name: a}\n---\nkind: Pod\nmetadata: {name: b}\n---\n";
    assert_fails(
        &run_files(&[("case.yaml", case), ("objects.yaml", objects)]),
        &["from line 5", "Pod b"],
    );
}

#[test]
fn a_case_can_change_the_nodes_of_a_snapshot() {
    let case = "
version: 1
cases:
  - name: one more, one fewer
    snapshot: saved.json
    nodes:
      added:
      db-0: {labels: {node.kubernetes.io/exclude-from-external-load-balancers: 'true'}}
    expect:
      members: {alpha/alpha: [added, web000000, web000001]}
";
    let report = run_files(&[
        ("case.yaml", case),
        (
            "saved.json",
            include_str!("../../tests/fixtures/snapshot-v1.json"),
        ),
    ]);
    assert!(report.passed(), "{report}");
}

#[test]
fn mistakes_in_a_case_are_named() {
    let mistakes = [
        ("nodes: {a: {lables: {}}}", "did you mean `labels`?"),
        ("nodes: {a: {age: 5}}", "a time with a unit"),
        ("nodes: {a: {age: 90000y}}", "too long"),
        ("nodes: {a: {taints: [spot]}}", "KEY[=VALUE]:EFFECT"),
        ("nodes: {a: {count: 4000000000}}", "at most 20000 nodes"),
        ("services: {web: {ports: [http]}}", "such as 80 or 53/UDP"),
        ("services: {web: {endpoints: [a]}}", "there is no node a"),
        ("pools: {kubernetes: {}}", "LOAD-BALANCER/POOL"),
        ("pools: {a/b: {members: [c]}}", "there is no node c"),
        ("cloudConfig: {loadBalancerSku: gold}", "loadBalancerSku"),
        (
            "cloudConfig: {excludeMastersFromStandardLB: false}",
            "did you mean excludeMasterFromStandardLB?",
        ),
        ("cloudConfig: {colour: red}", "unknown key colour"),
        (
            "nodes: {a: {power: dealocated}}",
            "expected one of starting, running",
        ),
        ("nodes: {a: {age: 5M}}", "write m for minutes"),
        (
            "manifests: [{kind: Node, metadata: {name: a, lables: {b: c}}}]",
            "did you mean `labels`?",
        ),
        (
            "manifests: [{kind: Node, metadata: {name: a}, labels: {b: c}}]",
            "check its indentation",
        ),
        ("after: [nonesuch]", "nonesuch"),
        ("after: [{component: absent.wasm}]", "absent.wasm"),
        (
            "after: [{settings: {}}]",
            "one of `builtin` and `component`",
        ),
        (
            "steps: [{delete: [typo]}]",
            "step 1: delete: there is no node or Service typo",
        ),
        ("manifests: [missing.yaml]", "missing.yaml"),
    ];
    for (mistake, text) in mistakes {
        assert_fails(
            &run_case(&format!("{mistake}, expect: {{held: []}}")),
            &[text],
        );
    }
}

#[test]
fn files_past_the_limits_are_refused() {
    let level = |at: usize| {
        format!(
            "      l{at}: &l{at} [{}]\n",
            format!("*l{},", at - 1).repeat(9)
        )
    };
    let bomb = "version: 1\ncases:\n  - name: a\n    settings:\n      l0: &l0 [x]\n".to_owned();
    let files = [
        (
            bomb + &(1..12).map(level).collect::<String>(),
            "aliases expand past the limit",
        ),
        (
            format!("version: 1\ncases: {}{}", "[".repeat(200), "]".repeat(200)),
            "limit of 64 levels",
        ),
        (
            format!("version: 1\n{}", "#".repeat(9 << 20)),
            "limit of 8 MiB",
        ),
        ("version: 2\nscenes: []".into(), "version 1, not 2"),
        ("cases: []".into(), "begins with `version: 1`"),
    ];
    for (text, cause) in files {
        assert_fails(&run_files(&[("case.yaml", &text)]), &[cause]);
    }
}

fn run_manifests(objects: &str, expect: &str) -> Report {
    let case = format!(
        "{{version: 1, cases: [{{name: a, manifests: [objects.yaml], expect: {expect}}}]}}"
    );
    run_files(&[("case.yaml", &case), ("objects.yaml", objects)])
}

#[test]
fn a_manifest_file_without_objects_fails_the_case() {
    for objects in ["", "# nothing\n---\n", "{kind: List, items: []}"] {
        assert_fails(&run_manifests(objects, "{held: []}"), &["holds no object"]);
    }
}

#[test]
fn keys_that_a_template_left_empty_are_absent() {
    let objects = "
kind: Node
metadata: {name: a, labels: , annotations: , creationTimestamp: null}
spec:
---
kind: Node
metadata: {name: b, labels: {node.kubernetes.io/exclude-from-external-load-balancers: }}
---
kind: Service
metadata: {name: shop, annotations: }
spec: {type: LoadBalancer, loadBalancerIP: , ports: [{port: 80, nodePort: null}]}
";
    let report = run_manifests(
        objects,
        "{members: {kubernetes/kubernetes: [a]}, placement: {shop: kubernetes}}",
    );
    assert!(report.passed(), "{report}");
}

#[test]
fn a_typed_list_is_read_like_a_list() {
    let objects =
        "{kind: NodeList, items: [{metadata: {name: a}}, {kind: Node, metadata: {name: b}}]}";
    let report = run_manifests(objects, "{members: {kubernetes/kubernetes: [a, b]}}");
    assert!(report.passed(), "{report}");
}

#[test]
fn a_power_state_matches_in_any_letter_case() {
    let report = run_case(
        "nodes: {a: , b: {power: Deallocated}}, expect: {members: {kubernetes/kubernetes: [a]}}",
    );
    assert!(report.passed(), "{report}");
}

#[test]
fn a_label_in_cloud_config_keeps_its_digits() {
    let report = run_case(
        "cloudConfig: {loadBalancerBackendPoolConfigurationType: nodeIP, multipleStandardLoadBalancerConfigurations: \
         [{name: kubernetes, primaryVMSet: other, nodeSelector: {matchLabels: {version: 1.10}}}]}, \
         nodes: {a: {labels: {version: 1.10}}, b: {labels: {version: 1.1}}}, \
         expect: {members: {kubernetes/kubernetes: [a]}}",
    );
    assert!(report.passed(), "{report}");
}

#[test]
fn a_failed_case_shows_every_verdict_and_guard_rail_of_a_users_own_policies() {
    let component = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/faulty.wasm");
    let own = format!("{{component: '{component}', settings: {{fault: exclude-everyone}}}}");
    let report = run_case(&format!(
        "after: [default, {own}, {own}], nodes: {{a: , b: {{families: [IPv6]}}}}, expect: {{held: []}}"
    ));
    assert_fails(
        &report,
        &[
            "in: a",
            "default#1: join",
            "faulty: leave",
            "faulty#3: leave",
            "guard rail: ",
        ],
    );
    assert!(
        report
            .junit()
            .contains("<failure message=\"nodes held by a guard rail")
    );
}

#[test]
fn a_step_starts_from_what_the_last_one_left_in_azure() {
    let steps = "nodes: {a: , b: }, services: {web: {local: true, endpoints: [a]}, api: {internal: true}}, steps: [\
        {nodes: {a: {power: deallocated}, c: {power: deallocated}}, \
         expect: {members: {kubernetes-internal/kubernetes: [a, b]}, alwaysServed: [api]}}, \
        {name: no pod runs, delete: [api], expect: {alwaysServed: [web]}}]";
    assert_fails(
        &run_case(steps),
        &["step 2 (no pod runs): alwaysServed: web was never served"],
    );
}
