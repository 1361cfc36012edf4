//! The real binary's configuration: where it comes from, how it changes, and how it signs in.

use arm_simulator::{CLIENT_ID, CLIENT_SECRET, MANAGED_IDENTITY_PATH};
use testkit::{
    prelude::*,
    real_cluster::{Controller, Output, poolkeeper_binary},
};

const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";

async fn serving(world: &World, launch: Launch) -> Controller {
    world.add(Machines::scale_set("pool", 1)).await;
    let controller = world.start_with(launch);
    world.expose(Service::new("web")).await;
    controller
}

async fn expect_team(world: &World, team: &str) {
    let is_tagged =
        async || world.azure(|azure| azure.get("loadBalancers/alpha")["tags"]["team"] == team);
    world
        .until(&format!("the load balancer is tagged {team}"), is_tagged)
        .await;
}

#[tokio::test]
async fn a_changed_file_is_taken_up_and_a_bad_one_leaves_the_old_one_running() {
    let world = World::new().await;
    let controller = serving(&world, Launch::default()).await;
    world.configure(json!({"tags": "team=red"}));
    expect_team(&world, "red").await;

    world.configure(json!({"tags": "team=blue", "disableOutboundSNAT": "perhaps"}));
    world
        .expect_log(&controller, "disableOutboundSNAT: expected true or false")
        .await;
    world.configure(json!({"disableOutboundSNAT": null, "aadClientSecret": "a-wrong-secret"}));
    world
        .expect_log(
            &controller,
            "keeping the previous configuration: SignInFailed",
        )
        .await;
    world.expose(Service::new("api")).await;
    expect_team(&world, "red").await;

    world.azure(|azure| {
        azure
            .entra
            .secrets
            .insert(CLIENT_ID.into(), "a-rotated-secret".into())
    });
    world.configure(json!({"aadClientSecret": "a-rotated-secret"}));
    expect_team(&world, "blue").await;
    assert!(controller.terminate().await.success());
    let log = controller.log();
    assert_eq!(log.matches("useInstanceMetadata").count(), 1);
    assert!(
        ![CLIENT_SECRET, "a-wrong-secret", "a-rotated-secret"]
            .iter()
            .any(|secret| log.contains(secret))
    );
}

#[tokio::test]
async fn a_name_that_would_move_services_is_held_while_credentials_and_tags_are_taken_up() {
    let world = World::new().await;
    let hosts = world.add(Machines::scale_set("pool", 1)).await;
    // A name that names nothing can be corrected.
    world.configure(json!({"securityGroupName": "misspelt"}));
    let controller = world.start();
    world.create(Service::new("web")).await;
    world
        .expect_log(&controller, "created load balancer alpha")
        .await;
    world.configure(json!({"securityGroupName": "alpha-nsg"}));
    world.expect_serving("web", &hosts).await;

    let rotated = (CLIENT_ID.to_owned(), "a-rotated-secret".to_owned());
    world.azure(|azure| azure.entra.secrets.extend([rotated]));
    world.configure(json!({"loadBalancerName": "other", "tags": "team=red", "aadClientSecret": "a-rotated-secret"}));
    world
        .expect_log(&controller, "is held, because load balancer alpha exists")
        .await;
    expect_team(&world, "red").await;
    let sign_in = world.azure(|azure| azure.entra.sign_ins.last().unwrap().fields.clone());
    assert_eq!(sign_in["client_secret"], "a-rotated-secret");
    world.expose(Service::new("api")).await;
    assert_eq!(world.cloud().names(Kind::LoadBalancer), ["alpha"]);

    world.configure(json!({"loadBalancerName": null, "tags": "team=blue"}));
    expect_team(&world, "blue").await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_mounted_file_that_was_replaced_is_noticed() {
    let world = World::new().await;
    // Like a mount of one file, this path keeps to the file that it was opened on.
    let file = std::fs::File::open(world.config_file()).unwrap();
    let (process, descriptor) = (std::process::id(), std::os::fd::AsRawFd::as_raw_fd(&file));
    let flag = format!("--cloud-config=/proc/{process}/fd/{descriptor}");
    let controller = serving(&world, Launch::default().flag(flag)).await;
    assert!(!controller.log().contains("was replaced"));
    world.configure(json!({"tags": "team=red"}));
    world
        .expect_log(&controller, "was replaced on the node")
        .await;
}

#[tokio::test]
async fn a_secret_serves_in_place_of_the_file_and_can_switch_the_controllers_on() {
    let world = World::new().await;
    world.also_allow("", "secrets", &["get"]).await;
    world.add(Machines::scale_set("pool", 1)).await;
    let secret = |changes: Value| {
        world.configure(changes);
        json!({"metadata": {"name": "azure"}, "stringData": {"cloud-config": world.config().to_string()}})
    };
    world
        .kubernetes
        .create(SECRETS, &secret(json!({"disableCloudProvider": true})))
        .await;
    world.create(Service::new("web")).await;
    let controller = world.start_with(
        Launch::default()
            .flag("--cloud-config=")
            .flag("--cloud-config-secret-name=azure"),
    );
    world.expect_log(&controller, "no controller runs").await;
    world.assert_no_writes();

    let changed = secret(json!({"disableCloudProvider": false, "tags": "team=red"}));
    world
        .kubernetes
        .patch(&format!("{SECRETS}/azure"), &changed)
        .await;
    world.address("web").await;
    expect_team(&world, "red").await;
}

#[tokio::test]
async fn upstreams_flags_are_accepted_and_json_logs_hold_no_token() {
    let world = World::new().await;
    let flags = "--route-reconciliation-period=10s --use-service-account-credentials --profiling=false \
        --concurrent-service-syncs=10 --leader-elect-resource-lock=leases --log_file=/dev/null --kube-api-qps=20 \
        --logging-format=json --v=10";
    let controller = serving(
        &world,
        flags.split(' ').fold(Launch::default(), Launch::flag),
    )
    .await;
    assert!(controller.terminate().await.success());
    let log = controller.log();
    let lines: Vec<Value> = log.lines().map(|line| line.parse().expect(line)).collect();
    let saying = |words: &str| {
        lines
            .iter()
            .filter(|line| line["message"].text().contains(words))
            .count()
    };
    assert_eq!(saying("--route-reconciliation-period"), 1);
    assert!(
        saying("called ARM") > 0
            && !log.contains("simulated-token")
            && !log.contains(CLIENT_SECRET)
    );
}

#[tokio::test]
async fn the_variables_of_workload_and_managed_identity_reach_the_process() {
    let world = World::new().await;
    let last_sign_in = || world.azure(|azure| azure.entra.sign_ins.last().unwrap().fields.clone());
    world.configure(json!({"aadClientSecret": null, "aadClientId": null}));
    let token = world.write_file("token", "projected");
    let launch = Launch::default().env("AZURE_FEDERATED_TOKEN_FILE", token.to_str().unwrap());
    serving(&world, launch.env("AZURE_CLIENT_ID", CLIENT_ID))
        .await
        .kill();
    assert_eq!(last_sign_in()["client_assertion"], "projected");

    // Both variables are needed: with either alone, the instance metadata address would be asked.
    let endpoint = format!("{}{MANAGED_IDENTITY_PATH}", world.azure_url());
    world
        .configure(json!({"useManagedIdentityExtension": true, "userAssignedIdentityID": "nodes"}));
    world.start_with(
        Launch::default()
            .env("IDENTITY_ENDPOINT", endpoint)
            .env("IDENTITY_HEADER", "proof"),
    );
    world.expose(Service::new("api")).await;
    assert_eq!(last_sign_in()["client_id"], "nodes");
}

#[tokio::test]
async fn a_missing_right_is_named_in_the_services_event() {
    let world = World::new().await;
    world.add(Machines::scale_set("pool", 1)).await;
    world.azure(|azure| azure.settings.allowed_actions = Some(vec!["*/read".into()]));
    world.start();
    world.create(Service::new("web")).await;
    world
        .expect_warning(
            "web",
            &["AuthorizationFailed", "lacks Microsoft.Network/", "/write"],
        )
        .await;
}

#[tokio::test]
async fn a_start_that_cannot_work_ends_with_the_reason() {
    let world = World::new().await;
    let run = async |flag: &str| {
        let mut command = world.command(poolkeeper_binary());
        command
            .args(["run", "--secure-port=0"])
            .args(world.connection_flags())
            .arg(flag);
        let output = Output::of(command).await;
        (output.status.code().unwrap(), output.stderr)
    };
    for (flag, code, words) in [
        ("--cloud-config=", 1, "say where azure.json is"),
        ("--cloud-config=missing.json", 1, "cannot read missing.json"),
        (
            "--leader-elect-renew-deadline=1m",
            1,
            "--leader-elect-lease-duration must be longer",
        ),
        ("--policy=missing.wasm", 1, "--policy missing.wasm"),
        ("--node-filter-requirements=team=web", 1, "remove the flag"),
        ("--cluster-nam=alpha", 2, "--cluster-name"),
    ] {
        let (found, errors) = run(flag).await;
        assert!(
            found == code && errors.contains(words),
            "{flag}: {found} {errors}"
        );
    }
    world.configure(json!({"loadBalancerBackendPoolConfigurationType": "podIP"}));
    let (code, errors) = run("--v=0").await;
    assert!(
        code == 1 && errors.contains("ServiceGateway mode") && !errors.contains('\x1b'),
        "{errors}"
    );
}
