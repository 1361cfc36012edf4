//! `policy new`, `build`, `test` and `inspect`, short of compiling a policy.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use testkit::{
    prelude::*,
    real_cluster::{Output, poolkeeper_binary, scratch_folder},
};

async fn policy(folder: &Path, arguments: &[&str]) -> Output {
    let mut command = Command::new(poolkeeper_binary());
    command
        .current_dir(folder)
        .arg("policy")
        .args(arguments)
        .env("RUSTC", folder.join("rustc"));
    Output::of(command).await
}

#[track_caller]
fn assert_fails(output: Output, text: &str) {
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert!(
        output.stderr.contains(text) || output.stdout.contains(text),
        "expected {text:?} in {output:?}"
    );
}

#[tokio::test]
async fn a_new_policy_has_a_case_that_fails_without_its_rule() {
    let folder = scratch_folder().unwrap();
    policy(folder.path(), &["new", "Keep Out"]).await.success();
    assert!(
        fs::read_to_string(folder.path().join("Keep Out/Cargo.toml"))
            .unwrap()
            .contains("name = \"keep-out\"")
    );
    assert_fails(
        policy(folder.path(), &["test", "Keep Out"]).await,
        "run `poolkeeper policy build Keep Out`",
    );
    assert_fails(
        policy(folder.path(), &["test", "Keep Out", "--component=default"]).await,
        "+ batch-1",
    );
}

#[tokio::test]
async fn manifest_refuses_settings_that_would_admit_every_node() {
    let folder = scratch_folder().unwrap();
    let selector = testkit::checkout("host/built-in/selector.wasm");
    let arguments = [
        "manifest",
        selector.to_str().unwrap(),
        "--settings=settings.yaml",
    ];
    for (settings, refusal) in [
        ("", "settings.yaml is empty"),
        ("nodes: !spot", "put it in quotes"),
    ] {
        fs::write(folder.path().join("settings.yaml"), settings).unwrap();
        assert_fails(policy(folder.path(), &arguments).await, refusal);
    }
    fs::write(folder.path().join("settings.yaml"), "nodes: '!spot'\n---\n").unwrap();
    assert!(
        policy(folder.path(), &arguments)
            .await
            .success()
            .contains("!spot")
    );
}

#[tokio::test]
async fn manifest_takes_allowances_and_warns_of_a_stale_component() {
    let folder = scratch_folder().unwrap();
    let component = folder.path().join("policy.wasm");
    fs::copy(testkit::checkout("host/built-in/drain.wasm"), &component).unwrap();
    let built = fs::File::open(component).unwrap();
    built.set_modified(std::time::UNIX_EPOCH).unwrap();
    fs::create_dir(folder.path().join("src")).unwrap();
    fs::write(folder.path().join("src/lib.rs"), "").unwrap();

    let output = policy(folder.path(), &["manifest", ".", "--allow=empty-pool"]).await;
    assert_eq!(output.stderr.matches("older than its source").count(), 1);
    let manifest = output.success();
    assert!(manifest.contains("emptyPool: true") && !manifest.contains("cutEgress"));
    assert_fails(
        policy(folder.path(), &["manifest", ".", "--allow=all"]).await,
        "is not one of",
    );
}

#[tokio::test]
async fn test_runs_the_cases_that_a_filter_names_and_writes_junit() {
    let folder = scratch_folder().unwrap();
    let cases = "{version: 1, cases: [{name: <good>, expect: {held: []}}, {name: bad, expect: {error: x}}]}";
    fs::write(folder.path().join("cases.yaml"), cases).unwrap();
    let test = |filter| {
        [
            "test",
            "--component=default",
            "--cases=cases.yaml",
            "--junit=out.xml",
            filter,
        ]
    };
    policy(folder.path(), &test("--filter=good"))
        .await
        .success();
    let xml = fs::read_to_string(folder.path().join("out.xml")).unwrap();
    assert!(
        xml.contains(r#"tests="1" failures="0""#) && xml.contains("&lt;good&gt;"),
        "{xml}"
    );
    assert_fails(
        policy(folder.path(), &test("--filter=ugly")).await,
        "no case has",
    );
}

#[tokio::test]
async fn new_overwrites_nothing() {
    let folder = scratch_folder().unwrap();
    fs::create_dir(folder.path().join("mine")).unwrap();
    fs::write(folder.path().join("mine/Cargo.toml"), "precious").unwrap();
    assert_fails(
        policy(folder.path(), &["new", "mine"]).await,
        "is not an empty folder",
    );
    assert_eq!(
        fs::read_to_string(folder.path().join("mine/Cargo.toml")).unwrap(),
        "precious"
    );
    assert_fails(
        policy(folder.path(), &["new", "default"]).await,
        "choose another with --name",
    );
    assert_fails(policy(folder.path(), &["new", "9lives"]).await, "--name");
}

#[tokio::test]
async fn build_names_what_to_install() {
    let folder = scratch_folder().unwrap();
    assert_fails(
        policy(folder.path(), &["build", "mine"]).await,
        "poolkeeper policy new mine",
    );
    policy(folder.path(), &["new", "mine"]).await.success();
    assert_fails(
        policy(folder.path(), &["build", "mine"]).await,
        "install Rust",
    );
    // What rustc does for a target that is not installed: it names a folder that does not exist.
    fs::write(
        folder.path().join("rustc"),
        "#!/bin/sh\necho \"$0.absent\"\n",
    )
    .unwrap();
    fs::set_permissions(
        folder.path().join("rustc"),
        fs::Permissions::from_mode(0o755),
    )
    .unwrap();
    assert_fails(
        policy(folder.path(), &["build", "mine"]).await,
        "rustup target add wasm32-unknown-unknown",
    );
}

#[tokio::test]
async fn inspect_describes_a_component_and_says_what_is_wrong_with_anything_else() {
    let folder = scratch_folder().unwrap();
    let (_, component) = poolkeeper::policy::BUILT_IN[0];
    fs::write(folder.path().join("good.wasm"), component).unwrap();
    let found: Value = policy(folder.path(), &["inspect", "good.wasm", "-o", "json"])
        .await
        .success()
        .parse()
        .unwrap();
    assert_eq!(found["name"], "default");
    assert_eq!(found["interface"], "poolkeeper:policy@0.1.0");
    assert_eq!(found["digest"], poolkeeper::policy::digest(component));
    assert!(found["settingsSchema"].is_object());

    fs::write(
        folder.path().join("core.wasm"),
        wat::parse_str("(module)").unwrap(),
    )
    .unwrap();
    assert_fails(
        policy(folder.path(), &["inspect", "core.wasm"]).await,
        "policy build",
    );
    assert_fails(
        policy(folder.path(), &["inspect", "absent.wasm"]).await,
        "cannot read absent.wasm",
    );
}
