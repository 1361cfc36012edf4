//! `cargo xtask demo`

use std::time::Duration;

use arm_simulator::Latency;
use poolkeeper::model::DRAINED_CONDITION;
use testkit::{prelude::*, real_cluster::poolkeeper_binary};

use crate::downloads;

#[derive(clap::Args)]
pub struct Options {
    /// Stay up afterwards, and print a kubeconfig
    #[arg(long)]
    keep: bool,
}

const FLAGS: [&str; 6] = [
    "--policy=drain",
    r#"--policy-settings=drain={"method":"admin-state"}"#,
    "--controllers=*",
    "--allocate-node-cidrs=true",
    "--cluster-cidr=10.244.0.0/16",
    "--configure-cloud-routes=true",
];

pub async fn run(options: Options) -> anyhow::Result<()> {
    downloads::fetch_all(downloads::FOR_CLUSTER)?;
    heading("Starting etcd, kube-apiserver, a simulated Azure and poolkeeper");
    let world = World::try_of(&Fleet::from_yaml(include_str!("../../fleets/mixed.yaml"))?).await?;
    world.azure(|azure| azure.settings.latency = Latency::fixed(Duration::from_millis(300)));
    world.start_with(FLAGS.into_iter().fold(Launch::default(), Launch::flag));
    world.quiet().await;
    world.forget_calls();
    let mut workers: Vec<String> = ["batch-0", "db-0", "web000000", "web000001"]
        .map(Into::into)
        .into();

    heading("Creating a public Service and an internal one");
    world.create(Service::new("shop").ports(&[80, 443])).await;
    world.create(Service::new("billing").internal()).await;
    for service in ["shop", "billing"] {
        world.expect_serving(service, &workers).await;
        println!("{service} is at {}", world.address(service).await);
    }
    show_writes(&world).await;
    show_pools(&world).await?;

    heading("Scaling the set `web` from 2 to 3");
    workers.extend(world.scale_out("web", 1).await);
    world.expect_serving("shop", &workers).await;
    println!(
        "shop is served by {}",
        world
            .cloud()
            .serving(&world.address("shop").await)
            .join(", ")
    );
    show_writes(&world).await;

    heading("Cordoning web000000, and waiting until it is drained");
    drain(&world, "web000000").await;

    heading("Deleting the internal Service");
    world.delete_service("billing").await;
    println!(
        "The load balancers are now: {}",
        world.cloud().names(Kind::LoadBalancer).join(", ")
    );
    show_writes(&world).await;

    heading(
        "Registering a Node as a kubelet does: tainted, with no provider ID, address or podCIDR",
    );
    workers.extend(
        world
            .add(Machines::standalone("late", 1).uninitialised())
            .await,
    );
    world.expect_serving("shop", &workers).await;
    show_routed_node(&world, "late-0").await;
    show_writes(&world).await;
    show_pools(&world).await?;

    if options.keep {
        keep(&world).await
    } else {
        Ok(())
    }
}

fn heading(text: &str) {
    println!("\n== {text}");
}

async fn show_writes(world: &World) {
    world.quiet().await;
    let writes = world.writes();
    println!("Writes to Azure:");
    for call in &writes {
        let refusal = call
            .code
            .as_ref()
            .map(|code| format!("  ({code}, so read again)"))
            .unwrap_or_default();
        println!(
            "  {:6} {}{refusal}",
            call.method.as_str(),
            call.short_path()
        );
    }
    world.forget_calls();
}

/// As `poolkeeper explain node` tells it.
async fn show_pools(world: &World) -> anyhow::Result<()> {
    let nodes = world.kubernetes.list("/api/v1/nodes").await;
    let explain = async |node: &Value| {
        let name = node["metadata"]["name"].text();
        (
            name.to_owned(),
            world
                .poolkeeper(&["explain", "node", name, "-o", "json"])
                .await
                .success(),
        )
    };
    println!(
        "\n{:10} {:18} {:21} {:7} WHY",
        "NODE", "MACHINE", "POOL", "SERVES"
    );
    for (name, output) in futures::future::join_all(nodes.iter().map(explain)).await {
        let node: Value = serde_json::from_str(&output)?;
        for pool in node["pools"].items() {
            let serves = if pool["memberNow"] == true {
                "yes"
            } else {
                "no"
            };
            let said = pool["policies"]
                .items()
                .iter()
                .rev()
                .find_map(|policy| policy["says"].as_str());
            let why = said.map_or("", |said| {
                said.split_once(": ").map_or(said, |(_, reason)| reason)
            });
            println!(
                "{name:10} {:18} {:21} {serves:7} {why}",
                node["machine"]["kind"].text(),
                pool["name"].text()
            );
        }
    }
    Ok(())
}

async fn drain(world: &World, name: &str) {
    let cordon = |is_cordoned: bool| json!({"spec": {"unschedulable": is_cordoned}});
    world.patch_node(name, cordon(true)).await;
    let is_drained = |condition: &&Value| {
        condition["type"] == DRAINED_CONDITION && condition["status"] == "True"
    };
    let drained = async || {
        let node = world.node(name).await.unwrap_or_default();
        let condition = node["status"]["conditions"].items().iter().find(is_drained);
        condition
            .cloned()
            .with_context(|| format!("{name} is not drained yet"))
    };
    let condition = world.eventually(drained).await;
    println!(
        "{DRAINED_CONDITION} is True. {}",
        condition["message"].text()
    );
    show_writes(world).await;
    println!("Uncordoning it");
    world.patch_node(name, cordon(false)).await;
    show_writes(world).await;
}

async fn show_routed_node(world: &World, name: &str) {
    let is_routed = |condition: &Value| condition["reason"] == "RouteCreated";
    let routed = async || {
        let node = world
            .node(name)
            .await
            .filter(|node| node["status"]["conditions"].items().iter().any(is_routed));
        node.filter(|node| node["spec"]["taints"].is_null())
            .with_context(|| format!("{name} is not routed yet"))
    };
    let node = world.eventually(routed).await;
    let table = world.cloud().get("routeTables/alpha-routes");
    println!(
        "{name} is initialised as {}",
        node["spec"]["providerID"].text()
    );
    for route in table
        .list("routes")
        .iter()
        .filter(|route| *route.prop("addressPrefix") == node["spec"]["podCIDR"])
    {
        println!(
            "Its pods, {}, are routed to {}",
            route.prop("addressPrefix").text(),
            route.prop("nextHopIpAddress").text()
        );
    }
}

async fn keep(world: &World) -> anyhow::Result<()> {
    heading("The cluster stays up until Ctrl-C. In another terminal, try:");
    let (kubeconfig, authority) = (world.kubeconfig_file(), world.authority_file());
    let kubectl = downloads::KUBECTL.fetch()?;
    println!("export KUBECONFIG={}", kubeconfig.display());
    println!(
        "{} create service loadbalancer blog --tcp=80",
        kubectl.display()
    );
    println!("{} get services,nodes,events", kubectl.display());
    println!(
        "SSL_CERT_FILE={} {} explain service blog {}\n\nWrites to Azure follow.",
        authority.display(),
        poolkeeper_binary().display(),
        world.connection_flags().join(" ")
    );
    let print_writes = async {
        loop {
            tokio::time::sleep(Duration::from_millis(200)).await;
            let calls = world.azure(|azure| std::mem::take(&mut azure.calls));
            calls
                .iter()
                .filter(|call| call.is_write())
                .for_each(|call| println!("{call}"));
        }
    };
    tokio::select! {
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
        never = print_writes => never,
    }
}
