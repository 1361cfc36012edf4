//! `cargo xtask simulator`

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use arm_simulator::{Fleet, Latency, Server, Simulator, Throttling, certificates::Certificates};
use serde_json::{Value, json};
use testkit::real_cluster::scratch_folder;

#[derive(clap::Args)]
pub struct Options {
    /// What exists in Azure at the start; tests/fleets/mixed.yaml is an example
    #[arg(value_name = "FLEET.yaml")]
    fleet: PathBuf,
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long)]
    port: Option<u16>,
    /// How long each write takes
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 1000)]
    latency: u64,
    /// Items on each page of a list
    #[arg(long, default_value_t = 1000)]
    page_size: usize,
    /// Apply Azure's documented rate limits
    #[arg(long)]
    throttle: bool,
}

pub async fn run(options: Options) -> Result<()> {
    let name = options.fleet.display();
    let text = fs::read_to_string(&options.fleet).with_context(|| format!("cannot read {name}"))?;
    let fleet =
        Fleet::from_yaml(&text).with_context(|| format!("{name} does not describe a fleet"))?;
    let (cloud, hosts) = fleet
        .build()
        .with_context(|| format!("Azure would refuse the fleet in {name}"))?;
    let mut simulator = Simulator::new(cloud, 0);
    simulator.settings.latency = Latency::fixed(Duration::from_millis(options.latency));
    simulator.settings.page_size = options.page_size;
    simulator.settings.throttling = if options.throttle {
        Throttling::Public
    } else {
        Throttling::Off
    };
    let server = Server::start(simulator, options.port.unwrap_or(0))?;

    let folder = scratch_folder()?;
    let write = |name: &str, content: String| {
        let path = folder.path().join(name);
        fs::write(&path, content).map(|()| path.display().to_string())
    };
    let nodes: Value = hosts
        .into_iter()
        .filter(|host| host.registered)
        .map(|host| host.node)
        .collect();
    let nodes = json!({"apiVersion": "v1", "kind": "List", "items": nodes});
    let (config, token) = server.with(|azure| (azure.azure_json(), azure.entra.issue_token()));
    println!("ARM and Entra  {}", server.url());
    println!(
        "CA             {}  (give it as SSL_CERT_FILE)",
        write("ca.pem", Certificates::shared().authority.clone())?
    );
    println!(
        "azure.json     {}",
        write("azure.json", format!("{config:#}\n"))?
    );
    println!(
        "Nodes          {}  (for kubectl create -f)",
        write("nodes.json", format!("{nodes:#}\n"))?
    );
    println!(
        "Bearer token   {token}  (good for an hour)\n\nCalls follow. Ctrl-C stops the simulator."
    );

    let print_calls = async {
        loop {
            tokio::time::sleep(Duration::from_millis(200)).await;
            server
                .with(|azure| std::mem::take(&mut azure.calls))
                .iter()
                .for_each(|call| println!("{call}"));
        }
    };
    tokio::select! {
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
        never = print_calls => never,
    }
}
