//! `explain`, `plan`, `pools` and `snapshot` with a kubeconfig alone, answered by the running controller.

use std::path::PathBuf;

use arm_simulator::{CLIENT_SECRET, Call};
use testkit::{
    prelude::*,
    real_cluster::{Output, poolkeeper_binary},
    tools::KUBECTL,
};

use crate::support::{
    assert_holds, electing, expect_empty_plan, expect_written_as_planned, padded,
};

const REQUESTS: &str = "/apis/poolkeeper.io/v1alpha1/snapshotrequests";

/// Someone with the role that the manual gives for these commands, and no other right or credential.
struct QueryUser<'a> {
    world: &'a World,
    kubeconfig: PathBuf,
}

impl<'a> QueryUser<'a> {
    /// Also installs the CRDs.
    async fn of(world: &'a World) -> Self {
        world.install_crds().await;
        let manual = include_str!("../../../../docs/commands.md");
        let role = manual
            .lines()
            .find_map(|line| line.strip_prefix("kubectl create clusterrole "));
        let role = format!("create clusterrole {}", role.unwrap());
        for command in [
            role.split(' ').collect(),
            vec![
                "create",
                "clusterrolebinding",
                "asker",
                "--clusterrole=poolkeeper-ask",
                "--serviceaccount=default:asker",
            ],
        ] {
            world.kubectl(&command).await.success();
        }
        Self::without_rights(world, "asker").await
    }

    async fn without_rights(world: &'a World, name: &str) -> Self {
        let (kubernetes, account) = (&world.kubernetes, json!({"metadata": {"name": name}}));
        let accounts = "/api/v1/namespaces/default/serviceaccounts";
        kubernetes.create(accounts, &account).await;
        let token = kubernetes.service_account_token("default", name).await;
        let mut kubeconfig = kubernetes.kubeconfig(&token);
        kubeconfig["contexts"][0]["context"]["namespace"] = "shop".into();
        let kubeconfig = world.write_file(name, kubeconfig.to_string());
        Self { world, kubeconfig }
    }

    async fn run(&self, line: &str) -> Output {
        let mut command = self.world.command(poolkeeper_binary());
        command.current_dir(self.world.folder());
        command.env("KUBECONFIG", &self.kubeconfig);
        command.args(line.split(' '));
        Output::of(command).await
    }

    async fn text(&self, line: &str) -> String {
        self.run(line).await.success()
    }

    async fn json(&self, line: &str) -> Value {
        let output = self.run(&format!("{line} -o json")).await;
        output.success().parse().unwrap()
    }

    async fn error(&self, line: &str) -> String {
        let output = self.run(line).await;
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        output.stderr
    }
}

fn spend_the_quota_of_public_ips(world: &World) {
    let creates = |call: &Call| call.is("PUT", "/publicIPAddresses/") && call.if_match.is_none();
    let refusal = Refusal::new(400, "PublicIPCountLimitReached", "No more public IPs.");
    world.azure(|azure| azure.inject(Fault::when(creates, Effect::Refuse(refusal)).always()));
}

#[tokio::test]
async fn the_leader_answers_with_its_flags_and_the_policies_that_it_runs_and_no_secret() {
    let world = World::new().await;
    let hosts = world.add(Machines::scale_set("web", 4)).await;
    let user = QueryUser::of(&world).await;
    world.create_namespace("shop", json!({})).await;
    world.set_cordon(&hosts[3], true).await;
    // Large enough for an answer in several parts.
    let component = world.write_file("own.wasm", padded("selector", 1_500_000));
    let flags = electing()
        .flag(format!("--policy=own={}", component.display()))
        .flag("--policy-settings=own={nodes: '!pci'}");
    world.start_with(flags);
    let drain = json!({"source": {"builtin": "drain"}});
    world.set_policy("drain", drain).await;
    let web = Service::new("shop/web").annotate("example.com/api-token", "hunter2");
    world.expose(web).await;
    world.label_node(&hosts[0], "pci", Some("true")).await;
    world.expect_serving("shop/web", &hosts[1..3]).await;
    // The answer must reflect neither a standby's flags nor a version that failed to load.
    let standby = world.start_with(
        electing()
            .flag("--policy=spread")
            .flag("--policy-settings=spread={max: 1}"),
    );
    world.expect_log(&standby, "standing by").await;
    let broken = json!({"settings": {"nonsense": 1}});
    world.set_policy("drain", broken).await;
    world.expect_policy("drain", "InvalidSettings", "").await;
    // The drain is reported some seconds after the last write to Azure, and is a planned change until then.
    world.expect_event(&hosts[3], "LoadBalancerDrained").await;
    expect_empty_plan(&world, async || user.json("plan").await).await;

    let pool = user.json("explain pool alpha").await;
    let controller = &pool["controller"];
    assert_eq!(controller["clusterName"], "alpha");
    let policies = controller["policies"].items().iter();
    let policies: Vec<_> = policies.map(|policy| policy["name"].text()).collect();
    assert_eq!(policies, ["default", "own", "drain"]);
    assert_holds(
        &user.text("explain pool alpha/alpha").await,
        &["2 nodes", "stays in", "policy own", "policy drain"],
    );
    user.text("plan --exit-code").await;
    user.text("snapshot saved.json").await;
    let saved = std::fs::read_to_string(world.folder().join("saved.json")).unwrap();
    let token = world.calls().pop().and_then(|call| call.token).unwrap();
    for secret in [CLIENT_SECRET, &token, "hunter2"] {
        assert!(!saved.contains(secret), "the snapshot holds {secret}");
    }
    let offline = "explain pool alpha --snapshot=saved.json --policy=own=own.wasm";
    assert_eq!(user.json(offline).await["verdicts"], pool["verdicts"]);
    let at_once = futures::future::join_all([(); 4].map(|()| user.json("pools"))).await;
    assert!(
        at_once
            .iter()
            .all(|it| it["pools"][0]["nodes"] == json!(hosts[1..3]))
    );
    let is_clean = async || world.kubernetes.list(REQUESTS).await.is_empty();
    world.until("no request is left", is_clean).await;
}

#[tokio::test]
async fn pools_show_every_member_and_a_local_service_its_endpoints_also_through_kubectl() {
    let world = World::new().await;
    let hosts = world.add(Machines::scale_set("web", 3)).await;
    let user = QueryUser::of(&world).await;
    world.create_namespace("shop", json!({})).await;
    let excluded = "node.kubernetes.io/exclude-from-external-load-balancers";
    world.label_node(&hosts[2], excluded, Some("true")).await;
    world.start();
    world.expose(Service::new("shop/web").local()).await;
    world.expose(Service::new("admin").internal()).await;
    world.set_endpoints("shop/web", &hosts[1..]).await;
    for service in ["shop/web", "admin"] {
        world.expect_serving(service, &hosts[..2]).await;
    }
    let stranger = Machines::standalone("stranger", 1).in_pool("alpha/alpha");
    world.add(stranger.unregistered()).await;
    world.restart();
    world.quiet().await;

    let has_read_the_pool = async || user.json("pools").await.to_string().contains("stranger-0");
    world
        .until("the new controller has read the pool", has_read_the_pool)
        .await;
    let pools = user.json("pools").await["pools"].take();
    let public = pools.items().iter().find(|it| it["name"] == "alpha/alpha");
    let public = public.unwrap();
    assert_eq!(public["services"], json!(["shop/web"]));
    assert_eq!(public["nodes"], json!(hosts[..2]));
    assert_holds(public["otherMembers"][0]["id"].text(), &["stranger-0"]);
    assert_holds(
        &user.text("pools").await,
        &["3 members", "not Nodes", "alpha-internal/alpha"],
    );
    assert_holds(
        &user.error("explain pool alpha").await,
        &["alpha/alpha", "alpha-internal/alpha"],
    );

    assert_eq!(
        user.json("explain svc web").await["endpoints"],
        json!([
            {"node": hosts[1], "ready": true, "member": true, "down": false},
            {"node": hosts[2], "ready": true, "member": false, "down": false},
        ])
    );
    assert_holds(
        &user.text("explain svc web").await,
        &["taking traffic   web000001", "not members      web000002"],
    );
    assert_holds(
        &user.error("explain svc admin").await,
        &["did you mean default/admin?"],
    );

    let plugin = world.folder().join("kubectl-poolkeeper");
    std::os::unix::fs::symlink(poolkeeper_binary(), plugin).unwrap();
    let kubectl = async |line: &str| {
        let mut command = world.command(KUBECTL.path().unwrap());
        command.env("PATH", world.folder());
        command.env("KUBECONFIG", &user.kubeconfig);
        command.args(line.split(' '));
        Output::of(command).await.success()
    };
    assert_holds(
        &kubectl("poolkeeper explain svc admin -n default").await,
        &["service default/admin", &world.address("admin").await],
    );
    assert_holds(
        &kubectl("poolkeeper explain svc --help").await,
        &["Usage: kubectl poolkeeper explain service"],
    );
}

#[tokio::test]
async fn a_drained_member_and_a_pause_show() {
    let world = World::new().await;
    let hosts = world.add(Machines::scale_set("web", 3)).await;
    let user = QueryUser::of(&world).await;
    let settings = "--policy-settings=drain={method: admin-state}";
    world.start_with(Launch::default().flag("--policy=drain").flag(settings));
    world.expose(Service::new("web").local()).await;
    world.set_endpoints("web", &hosts[..2]).await;
    world.expect_serving("web", &hosts).await;
    world.kubectl(&["cordon", &hosts[0]]).await.success();
    world.expect_event(&hosts[0], "LoadBalancerDrained").await;
    assert_eq!(
        user.json("pools").await["pools"][0]["down"],
        json!([hosts[0]])
    );
    assert_holds(
        &user.text("explain node web000000").await,
        &[
            "drained          True",
            "admin state Down",
            "gets no new connection",
        ],
    );

    let pause = Service::new("kube-system/poolkeeper-pause").spec(json!({"type": "ClusterIP"}));
    world.create(pause).await;
    world.expect_warning("poolkeeper-pause", &["paused"]).await;
    world
        .annotate("web", "azure-load-balancer-tcp-idle-timeout", Some("9"))
        .await;
    world.expect_programmed("web", "False", "Paused").await;
    assert_holds(
        &user.text("explain svc default/web").await,
        &[
            "(Paused)",
            "taking traffic   web000001\n",
            "The controller is waiting",
            "all writes are paused",
        ],
    );
}

#[tokio::test]
async fn a_question_without_an_answer_says_why() {
    let world = World::new().await;
    world.add(Machines::scale_set("web", 1)).await;
    let mut admin = world.command(poolkeeper_binary());
    admin.arg("plan").env("KUBECONFIG", world.kubeconfig_file());
    assert_holds(&Output::of(admin).await.stderr, &["lacks the CRD"]);

    let user = QueryUser::of(&world).await;
    let outsider = QueryUser::without_rights(&world, "outsider").await;
    assert_holds(&outsider.error("pools").await, &["you need the rights"]);

    world.start_with(Launch::default().flag("--shadow=true"));
    world.start_with(Launch::default().flag("--load-balancer-class=example.com/trial"));
    world.quiet().await;
    let (usual, other) = tokio::join!(
        user.error("plan"),
        user.error("plan --load-balancer-class=example.com/other"),
    );
    assert_holds(&usual, &["no controller is running", "--cloud-config"]);
    assert_holds(&other, &["no controller for class example.com/other"]);
    let trial = "explain node web000000 --load-balancer-class=example.com/trial";
    assert_holds(&user.text(trial).await, &["example.com/trial"]);
    let is_clean = async || world.kubernetes.list(REQUESTS).await.is_empty();
    world.until("no request is left", is_clean).await;

    let renewed = format!("{:.6}", jiff::Timestamp::now());
    let held =
        json!({"holderIdentity": "upstream_1", "leaseDurationSeconds": 3600, "renewTime": renewed});
    let lease = json!({"metadata": {"name": "cloud-controller-manager"}, "spec": held});
    let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
    world.kubernetes.create(leases, &lease).await;
    let mut admin = world.command(poolkeeper_binary());
    admin.arg("plan").env("KUBECONFIG", world.kubeconfig_file());
    assert_holds(
        &Output::of(admin).await.stderr,
        &["upstream_1 holds the Lease"],
    );
}

#[tokio::test]
async fn with_a_kubeconfig_alone_a_refusal_is_found_and_changes_are_previewed_made_and_undone() {
    let world = World::new().await;
    let hosts = world.add(Machines::scale_set("web", 4)).await;
    let user = QueryUser::of(&world).await;
    world.create_namespace("shop", json!({})).await;
    world.label_node(&hosts[0], "pci", Some("true")).await;
    world.kubectl(&["cordon", &hosts[3]]).await.success();
    let apply = async |name: &str| {
        let file = world.folder().join(name);
        let arguments = ["apply", "--server-side", "-f", file.to_str().unwrap()];
        world.kubectl(&arguments).await.success();
    };
    for (version, policy, flags) in [
        ("v1", "drain", ""),
        ("v2", "selector", " --settings={\"nodes\":\"!pci\"}"),
    ] {
        world.write_file(&format!("{version}.wasm"), padded(policy, 0));
        let line = format!("policy manifest {version}.wasm --name=edge{flags}");
        world.write_file(&format!("{version}.yaml"), user.run(&line).await.success());
    }
    let web = Service::new("shop/web");
    world.write_file("public.json", web.0.to_string());
    world.write_file("internal.json", web.internal().0.to_string());
    apply("v1.yaml").await;
    apply("public.json").await;
    world.start();
    world.expect_serving("shop/web", &hosts[..3]).await;
    let public_address = world.address("shop/web").await;
    let digest_in_use = async || {
        let mut node = user.json(&format!("explain node {}", hosts[0])).await;
        node["controller"]["policies"][1]["digest"].take()
    };
    let first_digest = digest_in_use().await;

    // Why has this Service no address?
    spend_the_quota_of_public_ips(&world);
    world.create(Service::new("shop/new")).await;
    let quota = "PublicIPCountLimitReached";
    world.expect_warning("new", &[quota]).await;
    assert_holds(
        &user.text("explain svc new").await,
        &[quota, "it waits for its public IP"],
    );
    assert_holds(&user.text("plan").await, &[quota]);
    user.text("snapshot saved.json").await;
    let offline = user
        .json("explain svc shop/new --snapshot=saved.json --policy=edge=v1.wasm")
        .await;
    assert_holds(
        offline["controller"]["refused"][0]["message"].text(),
        &[quota],
    );
    assert_eq!(user.json("explain svc web").await["warnings"], json!([]));
    world.azure(|azure| azure.clear_faults());
    world.expect_serving("shop/new", &hosts[..3]).await;
    world
        .expect_programmed("shop/new", "True", "Programmed")
        .await;
    world.quiet().await;

    world.forget_calls();
    let preview = "plan -f v2.yaml -f internal.json";
    let plan = user.json(preview).await;
    let danger = &plan["dangers"][0];
    assert_eq!(danger["service"], "shop/web");
    assert_eq!(danger["loses"], "address");
    assert_holds(&danger["old"].to_string(), &[&public_address]);
    assert_eq!(plan["summary"]["destroy"], 1);
    let pool = |report: &Value, name: &str| {
        let mut pools = report["pools"].items().iter();
        pools.find(|pool| pool["name"] == name).unwrap().clone()
    };
    let (public, internal) = ("alpha/alpha", "alpha-internal/alpha");
    assert_eq!(pool(&plan, public)["joins"], json!([hosts[3]]));
    assert_eq!(pool(&plan, public)["leaves"], json!([hosts[0]]));
    assert_eq!(pool(&plan, internal)["joins"], json!(hosts[1..]));
    world.assert_no_writes();

    apply("v2.yaml").await;
    world.expect_serving("shop/new", &hosts[1..]).await;
    apply("internal.json").await;
    let has_moved = async || world.address("shop/web").await.starts_with("10.");
    world.until("the Service is internal", has_moved).await;
    world.expect_serving("shop/web", &hosts[1..]).await;
    expect_written_as_planned(&world, &plan).await;
    expect_empty_plan(&world, async || user.json(preview).await).await;
    let now = user.json("pools").await;
    assert_eq!(pool(&now, internal)["nodes"], json!(hosts[1..]));
    assert_eq!(pool(&now, internal)["services"], json!(["shop/web"]));

    assert_ne!(digest_in_use().await, first_digest);

    apply("v1.yaml").await;
    world.expect_serving("shop/web", &hosts[..3]).await;
    world.expect_serving("shop/new", &hosts[..3]).await;
    assert_eq!(digest_in_use().await, first_digest);
    let is_newest = |status: &Value| status["history"][0]["digest"] == first_digest;
    world.expect_policy_status("edge", is_newest).await;
}
