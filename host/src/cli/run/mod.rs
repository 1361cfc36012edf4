//! `poolkeeper run`: the controller.

mod access;
mod flags;
mod ignored;
mod reload;

use std::sync::Arc;

use tokio::sync::watch;
use tracing::{info, warn};

use self::{
    flags::{ElectionFlags, ServerFlags},
    ignored::IgnoredFlags,
    reload::Reloader,
};
use super::{Connection, Outcome};
use crate::{
    cluster::Reviewer,
    config::Switch,
    controller::{self, Context},
    model::Fence,
    policy::{Chain, PolicyFlags},
    telemetry::{
        metrics,
        server::{self, Readiness},
    },
};

const OPEN_FILES: u64 = 65_536;
const EXAMPLES: &str = "\
Examples:
  poolkeeper run --cloud-config /etc/kubernetes/azure.json --cluster-name prod
  poolkeeper run --cloud-config azure.json --cluster-name prod --shadow
  poolkeeper run --cloud-config azure.json --cluster-name prod --policy my-policy.wasm
  poolkeeper run --cloud-config azure.json --load-balancer-class example.com/trial --secure-port 0

The other flags of the Azure cloud controller manager are accepted, and logged as having no effect.";

/// Run the controller
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    connection: Connection,
    /// Run beside another controller manager: take no Lease, write nothing, and log what would change
    #[arg(long, help_heading = "Configuration", switch = false)]
    shadow: bool,
    /// Take up changes to azure.json without a restart
    #[arg(long, help_heading = "Configuration", switch = true)]
    enable_dynamic_reloading: bool,
    #[arg(long, hide = true, value_parser = ["azure", "external", ""])]
    cloud_provider: Option<String>,
    #[command(flatten)]
    policies: PolicyFlags,
    #[command(flatten)]
    election: ElectionFlags,
    #[command(flatten)]
    server: ServerFlags,
    #[command(flatten)]
    ignored: IgnoredFlags,
}

pub async fn run(args: Args) -> anyhow::Result<Outcome> {
    let mut stop = Box::pin(stop_signal()?);
    info!(version = env!("CARGO_PKG_VERSION"), "starting poolkeeper");
    args.ignored.log();
    // Container runtimes leave a soft limit of 1,024, and each call in flight may take a connection.
    if let Err(cause) = rlimit::increase_nofile_limit(OPEN_FILES) {
        warn!("cannot raise the limit on open files: {cause}");
    }
    let source = args.connection.source().await?;
    let client = args.connection.client().await?;
    let election = args.election.election().filter(|_| !args.shadow);
    let fence = if args.shadow || election.is_some() {
        Fence::closed()
    } else {
        Fence::open()
    };
    let ready = Readiness::default();
    let server = match args.server.options()? {
        Some(options) => Some(
            server::start(
                options,
                Arc::new(Reviewer::new(client.clone())),
                ready.clone(),
            )
            .await?,
        ),
        None => None,
    };
    let (reloader, azure) = tokio::select! {
        () = &mut stop => return Ok(Outcome::Done),
        started = Reloader::start(source, fence.clone()) => started?,
    };
    if args.enable_dynamic_reloading {
        tokio::spawn(reloader.run());
    }
    let election = election.map(|election| election.for_class(&azure.borrow().0));
    // A standby shows now, not at the failover, that its policies load.
    let _compiled = election
        .as_ref()
        .map(|_| Chain::from_flags(&args.policies))
        .transpose()?;
    let (planned, mut has_planned) = watch::channel(false);
    let context = Context {
        client: client.clone(),
        azure: azure.clone(),
        fence: fence.clone(),
        policy_flags: args.policies,
        shadow: args.shadow,
        planned,
    };
    match election {
        Some(election) => {
            election.check()?;
            tokio::select! {
                () = &mut stop => return Ok(Outcome::Done),
                () = access::confirm(&client, &azure) => ready.set(true),
            }
            let mut standby = tokio::task::JoinSet::new();
            if azure.borrow().0.controllers.services {
                standby.spawn(controller::policies::stand_by(client.clone()));
            }
            let work = async {
                drop(standby);
                control(context).await
            };
            election
                .lead(client, fence, stop, work)
                .await?
                .transpose()?;
        }
        None => {
            if args.shadow {
                info!("running in shadow mode: nothing is written to Azure or Kubernetes");
            }
            metrics().set_leader(!args.shadow);
            // With no other replica to leave the work to, it does what it can meanwhile.
            let become_ready = async {
                access::confirm(&client, &azure).await;
                let has_planned = has_planned.wait_for(|planned| *planned).await.is_ok();
                ready.set(has_planned);
                std::future::pending().await
            };
            tokio::select! {
                () = stop => fence.close(),
                ended = control(context) => ended?,
                () = become_ready, if server.is_some() => {}
            }
        }
    }
    info!("stopped");
    Ok(Outcome::Done)
}

/// What is watched depends on which controllers run, so they start afresh when azure.json changes that.
async fn control(context: Context) -> anyhow::Result<()> {
    let mut azure = context.azure.clone();
    loop {
        let running = azure.borrow().0.controllers;
        tokio::select! {
            ended = controller::run(context.clone()) => return ended,
            Ok(_) = azure.wait_for(|(settings, _)| settings.controllers != running) => {}
        }
    }
}

/// Listens from the call on, so that a signal during start-up is not lost.
#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
