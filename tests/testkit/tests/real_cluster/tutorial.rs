//! Runs the commands of the policy tutorial, outside the checkout, against a live controller.

use std::{env, fs, path::PathBuf, process::Command, time::Duration};

use testkit::{
    checkout,
    prelude::*,
    real_cluster::{Output, Registry, poolkeeper_binary},
    tools::KUBECTL,
};

#[tokio::test]
async fn the_tutorial_takes_a_policy_from_nothing_to_live() {
    let page = fs::read_to_string(checkout("docs/policy-tutorial.md")).unwrap();
    let blocks: Vec<&str> = page
        .split("```sh\n")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap())
        .collect();
    let [five_commands, label, next, ship, roll_back, push, remove] = blocks[..] else {
        panic!("the tutorial has other steps")
    };
    assert_eq!(five_commands.lines().count(), 5);

    let world = World::new().await;
    world.install_crds().await;
    let (registry, hosts) = (
        world.start_registry().await,
        world.add(Machines::scale_set("pool", 3)).await,
    );
    world.start();
    world.expose(Service::new("web")).await;

    let programs = [poolkeeper_binary(), KUBECTL.path().unwrap()]
        .map(|path| path.parent().unwrap().to_owned());
    let toolchain = env::var_os("POOLKEEPER_WASM_TOOLCHAIN").map(PathBuf::from);
    let usual = env::var_os("PATH").unwrap();
    let path = env::join_paths(
        programs
            .into_iter()
            .chain(toolchain)
            .chain(env::split_paths(&usual)),
    )
    .unwrap();
    let run = async |block: &str| {
        // Cargo needs the caller's home and certificates. The registry needs the world's.
        let mut shell = if block.contains("policy build") {
            building_shell()
        } else {
            world.command("bash")
        };
        shell
            .args(["-euo", "pipefail", "-c", block])
            .current_dir(world.folder());
        shell
            .env("PATH", &path)
            .env("KUBECONFIG", world.kubeconfig_file());
        shell.env("KUBECACHEDIR", world.folder().join("kubectl"));
        shell.env("NODE", &hosts[0]).env("REGISTRY", &registry.host);
        shell
            .env("PULL_USER", Registry::USER)
            .env("PULL_PASSWORD", Registry::PASSWORD);
        // The first run compiles the SDK's dependencies.
        Output::within(Duration::from_secs(1200), shell)
            .await
            .success()
    };

    run(five_commands).await;
    world.expect_serving("web", &hosts).await;
    run(label).await;
    let without_age = |text: &str| -> Vec<String> {
        let row = text
            .lines()
            .find(|line| line.starts_with("keep-out "))
            .unwrap();
        row.split_whitespace().take(11).map(Into::into).collect()
    };
    // The status names the leaving node before Azure has removed it, so the table may not say `Applied` yet.
    let print_table = label.lines().last().unwrap();
    let matches_the_page = async || {
        let table = run(print_table).await;
        ensure!(without_age(&table) == without_age(&page), "{table}");
        Ok(())
    };
    world.eventually(matches_the_page).await;
    world.expect_serving("web", &hosts[1..]).await;
    let address = world.address("web").await;
    let rejoins = format!(r#""joins":["{}"]"#, hosts[0]);
    assert!(run(next).await.contains(&rejoins));
    assert_eq!(world.cloud().serving(&address), hosts[1..]);
    run(ship).await;
    assert_eq!(world.cloud().serving(&address), hosts);
    assert_eq!(run(roll_back).await.matches("sha256:").count(), 2);
    assert_eq!(world.cloud().serving(&address), hosts[1..]);
    run(push).await;
    world.expect_serving("web", &hosts).await;
    run(remove).await;
    world.expect_serving("web", &hosts).await;
    assert_eq!(world.controllers().len(), 1);
}

#[tokio::test]
async fn kubectl_apply_makes_the_rule_in_the_readme_live() {
    let page = fs::read_to_string(checkout("README.md")).unwrap();
    let manifest = page
        .split("```yaml\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let world = World::new().await;
    world.install_crds().await;
    let steady = world.add(Machines::scale_set("pool", 2)).await;
    let spot = world.add(Machines::scale_set("spot", 1).spot()).await;
    world.start();
    world.expose(Service::new("web")).await;
    world
        .expect_serving("web", &[steady.clone(), spot].concat())
        .await;

    let file = world.folder().join("rule.yaml");
    fs::write(&file, manifest).unwrap();
    let mut kubectl = world.command(KUBECTL.path().unwrap());
    kubectl
        .env("KUBECONFIG", world.kubeconfig_file())
        .args(["apply", "-f"])
        .arg(file);
    Output::within(Duration::from_secs(60), kubectl)
        .await
        .success();
    world.expect_serving("web", &steady).await;
}

/// Keeps the SDK's compiled dependencies from one run to the next.
fn building_shell() -> Command {
    let mut shell = Command::new("bash");
    shell
        .env_remove("CARGO")
        .env_remove("RUSTC")
        .env_remove("CARGO_BUILD_BUILD_DIR");
    shell.env(
        "CARGO_TARGET_DIR",
        PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("tutorial"),
    );
    shell
}
