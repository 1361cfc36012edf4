//! Previews of manifests that are about to be applied.

use testkit::{prelude::*, real_cluster::Output};

use crate::support::{built_in, expect_empty_plan, expect_written_as_planned_by};

async fn plan(world: &World, arguments: &[&str]) -> Value {
    let arguments = [&["plan", "-o", "json", "--controllers=service"], arguments].concat();
    world
        .poolkeeper(&arguments)
        .await
        .success()
        .parse()
        .unwrap()
}

/// A public IP is named after its Service's UID, which the preview of a new Service cannot know.
fn without_public_ip_name(id: &str) -> &str {
    id.split_inclusive("/publicipaddresses/")
        .next()
        .unwrap_or(id)
}

/// Previews a manifest, applies it, and sees the controller write just the resources that the preview named.
async fn preview_then_apply(world: &World, manifest: &str) -> Value {
    let file = world.write_file("manifest.yaml", manifest);
    let file = file.to_str().unwrap();
    world.quiet().await;
    world.forget_calls();
    let preview = plan(world, &["-f", file]).await;
    world.assert_no_writes();
    world
        .kubectl(&["apply", "--server-side", "-f", file])
        .await
        .success();

    expect_written_as_planned_by(world, &preview, without_public_ip_name).await;

    let again = expect_empty_plan(world, async || plan(world, &["-f", file]).await).await;
    let objects = again["preview"]["objects"].items();
    assert!(
        objects.iter().all(|one| one["action"] == "unchanged"),
        "{again:#}"
    );
    preview
}

#[tokio::test]
async fn a_service_changes_as_its_preview_said() {
    let world = World::new().await;
    let hosts = world.add(Machines::scale_set("web", 2)).await;
    world.start();
    let created = preview_then_apply(&world, &Service::new("shop").0.to_string()).await;
    assert_eq!(
        (&created["summary"]["add"], &created["dangers"]),
        (&json!(2), &json!([]))
    );
    let address = world.address("shop").await;

    let internal = Service::new("shop").internal().0.to_string();
    let file = world.write_file("internal.yaml", &internal);
    let Output { status, stderr, .. } = world
        .poolkeeper(&["plan", "-f", file.to_str().unwrap(), "--fail-on=destroy"])
        .await;
    assert!(
        status.code() == Some(1) && stderr.contains("2 resources to destroy"),
        "{stderr}"
    );

    let moved = preview_then_apply(&world, &internal).await;
    let lost = json!({"service": "default/shop", "loses": "address", "old": [address], "new": ["<new address>"]});
    assert_eq!(moved["dangers"], json!([lost]));
    world.expect_serving("shop", &hosts).await;
    assert_ne!(world.address("shop").await, address);
}

#[tokio::test]
async fn a_policy_changes_pools_as_its_preview_said() {
    let world = World::new().await;
    world.install_crds().await;
    let hosts = world.add(Machines::scale_set("web", 4)).await;
    world.start();
    world.expose(Service::new("shop")).await;
    world.expect_programmed("shop", "True", "Programmed").await;
    world.expect_serving("shop", &hosts).await;

    let component = testkit::checkout("host/built-in/spread.wasm");
    let mut command = world.command(testkit::real_cluster::poolkeeper_binary());
    command
        .args(["policy", "manifest", "--name=few", "--settings={max: 3}"])
        .arg(component);
    let preview = preview_then_apply(&world, &Output::of(command).await.success()).await;
    let [leaver] = preview["pools"][0]["leaves"].items() else {
        panic!("{preview:#}")
    };
    let staying = Vec::from_iter(hosts.iter().filter(|host| leaver != *host));
    world.expect_serving("shop", &staying).await;

    assert_eq!(
        plan(&world, &["--without=few"]).await["pools"][0]["joins"],
        json!([leaver])
    );
    assert_eq!(
        plan(&world, &["--policy=few=spread"]).await["changes"],
        json!([])
    );
    assert_eq!(
        plan(&world, &["--policy-settings=few={max: 2}"]).await["pools"][0]["membersAfter"],
        2
    );

    // A component that is in the cluster already need not be given.
    let spec = json!({"source": world.store_component("own", built_in("drain")).await});
    let manifest = json!({"apiVersion": "poolkeeper.io/v1alpha1", "kind": "PoolPolicy", "metadata": {"name": "own"}, "spec": spec});
    let file = world.write_file("own.json", manifest.to_string());
    let drained = plan(
        &world,
        &[
            "-f",
            file.to_str().unwrap(),
            "--without=few",
            "--cordon",
            staying[0],
        ],
    )
    .await;
    assert_eq!(drained["pools"][0]["leaves"], json!([staying[0]]));
}
