//! Set-ups and checks that several of these test files use.

use std::collections::BTreeSet;

use poolkeeper::policy::BUILT_IN;
use testkit::{prelude::*, real_cluster::Registry};

/// Leader election, with a short wait between attempts.
pub fn electing() -> Launch {
    Launch::default()
        .flag("--leader-elect=true")
        .flag("--leader-elect-retry-period=400ms")
}

/// Four nodes that serve `web`, of which the last is cordoned, and a running controller.
pub async fn serving(world: &World) -> Vec<String> {
    let hosts = world.add(Machines::scale_set("pool", 4)).await;
    world.set_cordon(&hosts[3], true).await;
    world.start();
    world.expose(Service::new("web")).await;
    world.expect_serving("web", &hosts).await;
    world.expect_programmed("web", "True", "Programmed").await;
    hosts
}

/// The component of a built-in policy.
pub fn built_in(name: &str) -> &'static [u8] {
    BUILT_IN.iter().find(|(known, _)| *known == name).unwrap().1
}

/// A built-in policy with a custom section of so many random bytes. Its digest differs, so the controller takes it for
/// a component of the user's own.
pub fn padded(name: &str, padding: usize) -> Vec<u8> {
    let section_name = [1, b'x'];
    let size = section_name.len() + padding;
    // LEB128, in four bytes.
    let mut length = [0, 7, 14, 21].map(|shift| (size >> shift) as u8 | 0x80);
    length[3] &= 0x7f;
    let mut component = [built_in(name), &[0], &length, &section_name].concat();
    let mut random = fastrand::Rng::with_seed(1);
    component.extend((0..padding).map(|_| random.u8(..)));
    component
}

/// Creates or replaces the pull secret `registry-login`.
pub async fn set_login(world: &World, registry: &Registry, password: &str) {
    let secret = "/api/v1/namespaces/kube-system/secrets/registry-login";
    world.kubernetes.delete(secret).await;
    let server = format!("--docker-server={}", registry.host);
    let user = format!("--docker-username={}", Registry::USER);
    let password = format!("--docker-password={password}");
    let create = "-n kube-system create secret docker-registry registry-login".split(' ');
    let arguments = Vec::from_iter(create.chain([&*server, &*user, &*password]));
    world.kubectl(&arguments).await.success();
}

#[track_caller]
pub fn assert_holds(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in:\n{text}");
    }
}

/// Waits until every Azure resource in the output of `plan -o json` is written, and checks that no other is.
pub async fn expect_written_as_planned(world: &World, plan: &Value) {
    expect_written_as_planned_by(world, plan, |id| id.trim_end_matches("/migratetoipbased")).await;
}

/// The same, comparing only the part of each id that `compared` returns. It gets the id in lower case.
pub async fn expect_written_as_planned_by(world: &World, plan: &Value, compared: fn(&str) -> &str) {
    let resource = |id: &str| compared(&id.to_lowercase()).to_owned();
    let changes = plan["changes"].items().iter();
    let planned: BTreeSet<String> = changes
        .filter_map(|change| change["id"].as_str())
        .map(resource)
        .collect();
    let written = || BTreeSet::from_iter(world.writes().iter().map(|call| resource(&call.path)));
    world
        .eventually(async || {
            let missing = &planned - &written();
            ensure!(missing.is_empty(), "planned but not written: {missing:?}");
            Ok(())
        })
        .await;
    world.quiet().await;
    assert_eq!(planned, written(), "{plan:#}");
}

/// Repeats a `plan -o json` until it has no changes, and returns its output. Changes to Kubernetes can follow the last
/// write to Azure by many seconds.
pub async fn expect_empty_plan(world: &World, mut plan: impl AsyncFnMut() -> Value) -> Value {
    world
        .eventually(async || {
            let plan = plan().await;
            ensure!(
                plan["changes"] == json!([]),
                "still planned: {:#}",
                plan["changes"]
            );
            Ok(plan)
        })
        .await
}
