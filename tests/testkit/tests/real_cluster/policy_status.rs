//! What a PoolPolicy's status and events say, against what happens in Azure.

use poolkeeper::policy::digest;
use testkit::{prelude::*, real_cluster::documents};

use crate::pool_policies::{built_in, serving};

/// Saves what `policy manifest` prints for a built-in policy's component. Returns the file's path.
async fn manifest(world: &World, component: &str, flags: &[&str]) -> String {
    let file = world.write_file("policy.wasm", built_in(component));
    let mut command = world.command(testkit::real_cluster::poolkeeper_binary());
    command.args(["policy", "manifest"]).arg(file).args(flags);
    let text = testkit::real_cluster::Output::of(command).await.success();
    let file = world.write_file(&format!("{component}.yaml"), text);
    file.to_str().unwrap().into()
}

async fn apply(world: &World, file: &str) {
    let arguments = ["apply", "--server-side", "-f", file];
    world.kubectl(&arguments).await.success();
}

#[tokio::test]
async fn an_earlier_manifest_rolls_a_policy_back() {
    let world = World::new().await;
    world.install_crd().await;
    let hosts = serving(&world).await;
    world.label_node(&hosts[0], "spot", Some("true")).await;
    let first = manifest(&world, "drain", &["--name=own"]).await;
    let flags = ["--name=own", "--settings={nodes: '!spot'}"];
    let second = manifest(&world, "selector", &flags).await;
    let expect_history = async |components: &[&str]| {
        let wanted = Vec::from_iter(components.iter().map(|name| digest(built_in(name))));
        let has_digests = |status: &Value| {
            let listed = status["history"].items().iter();
            listed.map(|revision| revision["digest"].text()).eq(&wanted)
        };
        world.expect_policy_status("own", has_digests).await
    };

    apply(&world, &first).await;
    world.expect_serving("web", &hosts[..3]).await;
    apply(&world, &second).await;
    world.expect_serving("web", &hosts[1..]).await;
    expect_history(&["selector", "drain"]).await;

    // The earlier component is still in the cluster, so its PoolPolicy alone is enough.
    let objects = documents(&std::fs::read_to_string(&first).unwrap());
    let policy = world.write_file("policy.json", objects[1].to_string());
    apply(&world, policy.to_str().unwrap()).await;
    world.expect_serving("web", &hosts[..3]).await;
    let status = expect_history(&["drain", "selector"]).await;
    let name = objects[0]["metadata"]["name"].text();
    assert_eq!(
        status["history"][0]["source"],
        format!("ConfigMap kube-system/{name}")
    );
    assert_eq!(status["history"][0]["generation"], 3);

    apply(&world, &second).await;
    world.expect_serving("web", &hosts[1..]).await;
    let list = "get configmaps -n kube-system -l poolkeeper.io/policy=own -o jsonpath={.items[*].immutable}";
    let immutable = world.kubectl(&Vec::from_iter(list.split(' '))).await;
    assert_eq!(immutable.success(), "true true");
}
