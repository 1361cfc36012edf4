//! `poolkeeper run`: starts the controller and stops it on a signal. With leader election it writes only while it
//! holds the Lease, and in shadow mode never.

mod access;
mod flags;
mod ignored;
mod reload;
mod renames;

use std::sync::Arc;

use tokio::sync::watch;
use tracing::{info, warn};

use self::reload::Reloader;
pub use self::{flags::ProcessFlags, renames::configured_load_balancers};
use super::{Connection, Outcome};
use crate::{
    cluster::Reviewer,
    controller::{self, Context},
    fence::Fence,
    policy::Chain,
    policy_flags::PolicyFlags,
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
    #[command(flatten)]
    policies: PolicyFlags,
    #[command(flatten)]
    process: ProcessFlags,
}

pub async fn run(args: Args) -> anyhow::Result<Outcome> {
    let mut stop = Box::pin(stop_signal()?);
    info!(version = env!("CARGO_PKG_VERSION"), "starting poolkeeper");
    let flags = args.process;
    flags.check()?;
    flags.ignored.log();
    // Container runtimes leave a soft limit of 1,024, and each call in flight may take a connection.
    if let Err(cause) = rlimit::increase_nofile_limit(OPEN_FILES) {
        warn!("cannot raise the limit on open files: {cause}");
    }
    let source = args.connection.source().await?;
    let client = args.connection.client().await?;
    let fence = if flags.shadow || flags.elects() {
        Fence::closed()
    } else {
        Fence::open()
    };
    let ready = Readiness::default();
    let server = match flags.server.options()? {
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
    if flags.enable_dynamic_reloading {
        tokio::spawn(reloader.run(args.connection.flags.file().cloned()));
    }
    let election = flags.election(&azure.borrow().0).filter(|_| !flags.shadow);
    let confirm_access = access::confirm(&client, &azure, election.as_ref(), flags.shadow);
    // A policy that does not load must stop a standby now, and not when it becomes the leader.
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
        shadow: flags.shadow,
        planned,
    };
    match &election {
        Some(election) => {
            tokio::select! {
                () = &mut stop => return Ok(Outcome::Done),
                () = confirm_access => ready.set(true),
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
                .lead(client.clone(), fence, stop, work)
                .await?
                .transpose()?;
        }
        None => {
            if flags.shadow {
                info!("running in shadow mode: nothing is written to Azure or Kubernetes");
            }
            metrics().set_leader(!flags.shadow);
            // No other replica can take over, so the controller runs even before its access is confirmed.
            let become_ready = async {
                confirm_access.await;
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
