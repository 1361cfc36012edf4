//! `plan`, `explain`, `snapshot` and `check` on a live cluster, and on a snapshot of it.

use arm_simulator::CLIENT_SECRET;
use testkit::{
    prelude::*,
    real_cluster::{Output, poolkeeper_binary, scratch_folder},
};

use crate::support::{assert_holds, expect_empty_plan, expect_written_as_planned};

const DRAIN_CORDONED: &str = "--policy=drain";

fn parsed(output: Output) -> Value {
    output.success().parse().unwrap()
}

/// Runs a command with no way to reach the cluster or Azure.
async fn offline(world: &World, arguments: &[&str]) -> Output {
    let mut command = world.command(poolkeeper_binary());
    command.current_dir(world.folder()).args(arguments);
    Output::of(command).await
}

async fn plan_services(world: &World) -> Value {
    parsed(
        world
            .poolkeeper(&["plan", "-o", "json", "--controllers=service"])
            .await,
    )
}

/// Plans, then lets a controller do all the work.
async fn plan_then_run(world: &World) {
    let plan = plan_services(world).await;
    assert!(!plan["changes"].items().is_empty());
    world.forget_calls();
    let controller = world.start();
    expect_written_as_planned(world, &plan).await;
    expect_empty_plan(world, async || plan_services(world).await).await;
    controller.kill();
}

#[tokio::test]
async fn plan_foresees_a_private_link_a_change_of_pool_type_and_the_clearing_up() {
    let world = World::new().await;
    world.add(Machines::scale_set("web", 1).dual_stack()).await;
    world
        .add(Machines::standalone("solo", 1).dual_stack())
        .await;
    world.create(Service::new("shop").dual_stack()).await;
    world
        .create(
            Service::new("admin")
                .internal()
                .annotate("azure-pls-create", "true"),
        )
        .await;
    plan_then_run(&world).await;

    world.begin_deleting("admin").await;
    plan_then_run(&world).await;

    world.configure(json!({"loadBalancerBackendPoolConfigurationType": "nodeIP"}));
    plan_then_run(&world).await;

    world.begin_deleting("shop").await;
    plan_then_run(&world).await;
    world.expect_nothing_left().await;
}

#[tokio::test]
async fn plan_names_what_the_controller_then_writes_and_writes_nothing_itself() {
    let world = World::new().await;
    let mut hosts = world.add(Machines::scale_set("web", 2)).await;
    hosts.extend(
        world
            .add(Machines::availability_set("db", 1).uninitialised())
            .await,
    );
    world
        .create(Service::new("shop").spec(json!({"loadBalancerSourceRanges": ["203.0.113.0/24"]})))
        .await;
    world.create(Service::new("admin").internal()).await;
    let flags = [
        "--controllers=*",
        "--allocate-node-cidrs=true",
        "--cluster-cidr=10.244.0.0/16",
        "--configure-cloud-routes=true",
    ];
    let plan = async |own: &[&str]| world.poolkeeper(&[&["plan"], own, &flags].concat()).await;

    let before = (world.service("shop").await, world.node("db-0").await);
    let text = plan(&["--exit-code"]).await;
    assert_eq!(text.status.code(), Some(3), "{text:?}");
    assert_holds(
        &text.stdout,
        &[
            "+ create load balancer alpha-internal",
            "~ update Node db-0",
            "route table",
            "3 after",
        ],
    );
    assert!(!text.stdout.contains("240.0."), "{}", text.stdout);
    let forecast = parsed(plan(&["-o", "json"]).await);
    world.assert_no_writes();
    assert_eq!(
        before,
        (world.service("shop").await, world.node("db-0").await)
    );

    world.start_with(flags.into_iter().fold(Launch::default(), Launch::flag));
    world.expect_serving("shop", &hosts).await;
    world.expect_serving("admin", &hosts).await;
    expect_written_as_planned(&world, &forecast).await;
    expect_empty_plan(&world, async || parsed(plan(&["-o", "json"]).await)).await;
    assert_holds(&plan(&["--exit-code"]).await.success(), &["No changes."]);

    let node = world
        .poolkeeper(&[&["explain", "node", "db-0"][..], &flags].concat())
        .await
        .success();
    assert_holds(
        &node,
        &[
            "VM in availability set",
            "10.244.",
            "policy default",
            "stays in",
        ],
    );
    let service = world
        .poolkeeper(&["explain", "service", "shop"])
        .await
        .success();
    assert_holds(
        &service,
        &[
            &world.address("shop").await,
            "Allow TCP 80 from 203.0.113.0/24",
            "3 members",
        ],
    );
}

#[tokio::test]
async fn a_snapshot_answers_offline_as_the_cluster_does_and_holds_no_secret() {
    let world = World::new().await;
    world.add(Machines::scale_set("web", 3)).await;
    world.start();
    world
        .expose(Service::new("shop").annotate("example.com/api-token", "hunter2"))
        .await;
    expect_empty_plan(&world, async || plan_services(&world).await).await;
    world.quiet().await;
    world.controller().kill();
    world.set_cordon("web000001", true).await;

    let file = world.folder().join("saved.json");
    world
        .poolkeeper(&["snapshot", file.to_str().unwrap()])
        .await
        .success();
    let saved = std::fs::read_to_string(&file).unwrap();
    let token = world.calls().pop().and_then(|call| call.token).unwrap();
    for secret in [CLIENT_SECRET, world.kubernetes.token(), &token, "hunter2"] {
        assert!(!saved.contains(secret), "the snapshot holds {secret}");
    }

    let live = parsed(
        world
            .poolkeeper(&["plan", DRAIN_CORDONED, "-o", "json"])
            .await,
    );
    let stored = parsed(
        offline(
            &world,
            &[
                "plan",
                "--snapshot=saved.json",
                DRAIN_CORDONED,
                "-o",
                "json",
            ],
        )
        .await,
    );
    assert_eq!(live["pools"][0]["leaves"], json!(["web000001"]));
    for part in ["changes", "pools", "policies"] {
        assert_eq!(live[part], stored[part]);
    }
    assert_holds(
        &offline(&world, &["plan", "--snapshot=saved.json", "--exit-code"])
            .await
            .success(),
        &["No changes."],
    );
    let node = offline(
        &world,
        &[
            "explain",
            "node",
            "web000001",
            "--snapshot=saved.json",
            DRAIN_CORDONED,
        ],
    )
    .await
    .success();
    assert_holds(
        &node,
        &[
            "cordoned",
            "policy drain",
            "leave: ",
            "~ update scale-set instance web/1",
        ],
    );
    assert_holds(
        &offline(&world, &["check", "--snapshot=saved.json"])
            .await
            .success(),
        &["0 failures, 0 warnings"],
    );
}

#[tokio::test]
async fn check_names_what_stands_in_the_way_of_a_takeover() {
    let world = World::new().await;
    world.add(LoadBalancer::new("other", "held")).await;
    world.add(Machines::scale_set("web", 1)).await;
    world
        .add(Machines::standalone("taken", 1).in_pool("other/held"))
        .await;
    world.add(Machines::standalone("gone", 1)).await;
    world.azure(|azure| azure.remove_machine("gone-0"));
    world.create(Service::new("shop")).await;
    let found = world.poolkeeper(&["check"]).await.success();
    assert_holds(
        &found,
        &[
            "ok       sign-in",
            "gone-0: its provider ID",
            "other/held",
            "holds taken-0",
            "create load balancer alpha",
        ],
    );

    let failure = async |patch: Value| {
        world.configure(patch);
        let output = world.poolkeeper(&["check"]).await;
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        output.stdout
    };
    assert_holds(
        &failure(json!({"securityGroupName": "nonesuch"})).await,
        &["FAILED   resources", "check securityGroupName"],
    );
    assert_holds(
        &failure(json!({"aadClientSecret": "wrong"})).await,
        &["ok       kubernetes", "FAILED   sign-in"],
    );
    assert_holds(
        &failure(json!({"loadBalancerSku": "gold"})).await,
        &["FAILED   configuration", "loadBalancerSku"],
    );
    world.assert_no_writes();
}

#[tokio::test]
async fn a_plan_made_without_seeing_azure_does_not_pass_for_no_changes() {
    let world = World::new().await;
    world.add(Machines::scale_set("web", 1)).await;
    world.create(Service::new("shop")).await;
    world.azure(|azure| azure.settings.allowed_actions = Some(vec!["Microsoft.Compute/*".into()]));
    let output = world.poolkeeper(&["plan", "--exit-code"]).await;
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert_holds(
        &output.stdout,
        &["The plan is incomplete", "AuthorizationFailed"],
    );
}

#[tokio::test]
async fn the_policies_in_the_cluster_count_and_a_candidate_replaces_its_namesake() {
    let world = World::new().await;
    world.add(Machines::scale_set("web", 4)).await;
    world.create(Service::new("shop")).await;
    world.install_crds().await;
    world
        .set_policy(
            "few",
            json!({"source": {"builtin": "spread"}, "settings": {"max": 3}}),
        )
        .await;
    let members = |output: Output| parsed(output)["pools"][0]["membersAfter"].clone();
    assert_eq!(members(world.poolkeeper(&["plan", "-o", "json"]).await), 3);

    world.write_file(
        "saved.json",
        world.poolkeeper(&["snapshot"]).await.success(),
    );
    let plan = ["plan", "--snapshot=saved.json", "-o", "json"];
    assert_eq!(members(offline(&world, &plan).await), 3);
    let candidate = ["--policy=few=spread", "--policy-settings=few={max: 4}"];
    assert_eq!(
        members(offline(&world, &[&plan[..], &candidate].concat()).await),
        4
    );
}

#[tokio::test]
async fn the_page_keeps_a_clusters_text_as_data() {
    let folder = scratch_folder().unwrap();
    let markup = "</script><!-- scripts --><b>";
    let saved = include_str!("../../../../host/tests/fixtures/snapshot-v1.json")
        .replace("\"control-0\"", &format!("{markup:?}"));
    std::fs::write(folder.path().join("saved.json"), saved).unwrap();
    let mut command = std::process::Command::new(poolkeeper_binary());
    command
        .current_dir(folder.path())
        .args(["plan", "--snapshot=saved.json", "-o", "html"]);
    let page = Output::of(command).await.stdout;
    let data = page
        .split_once("id=\"data\">")
        .unwrap()
        .1
        .split_once("</script>")
        .unwrap()
        .0;
    assert_eq!(
        data.parse::<Value>().unwrap()["grid"]["nodes"][0][0],
        markup
    );
    assert!(!page.contains("<b>") && page.contains("default-src 'none'"));
}
