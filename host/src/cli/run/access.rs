//! Whether this replica can do the work at all. One that cannot must not be Ready, or a rollout of a bad credential or
//! role would replace every replica that works.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::{sync::watch, time::sleep};
use tracing::{error, info, warn};

use crate::{
    azure::{Arm, ArmError},
    cluster::{self, Client, leader::Election, rights::Rights},
    model::{Collection, Kind, Settings},
};

const RETRY: Duration = Duration::from_secs(5);

/// Returns once it has signed in, listed in Azure and in Kubernetes, and may write what its controllers must. A
/// corrected azure.json is taken up meanwhile.
pub async fn confirm(
    client: &Client,
    azure: &watch::Receiver<(Arc<Settings>, Arm)>,
    election: Option<&Election>,
    shadow: bool,
) {
    let mut last_cause = None;
    loop {
        let (settings, arm) = azure.borrow().clone();
        let mut outcome = list(client, &settings, &arm).await;
        if outcome.is_ok() && !shadow {
            outcome = check_rights(client, Rights::to_control(&settings, election)).await;
        }
        let Err(error) = outcome else {
            return info!("signed in, and listed in Azure and Kubernetes");
        };
        let cause = Some(format!("{error:#}"));
        if cause != last_cause {
            error!("not ready, and will try again: {error:#}");
            last_cause = cause;
        }
        sleep(RETRY).await;
    }
}

async fn check_rights(client: &Client, rights: Rights) -> Result<()> {
    let lacking = match rights.lacking(client, None).await {
        Ok(lacking) => lacking,
        // A failed access review does not show that a right is missing.
        Err(error) => {
            warn!("cannot ask Kubernetes what this account may do: {error:#}");
            return Ok(());
        }
    };
    let list = lacking.lines().join(", ");
    ensure!(
        !lacking.has_required(),
        "this account may not {list}; grant that with RBAC, as the Helm chart's roles do"
    );
    if !list.is_empty() {
        warn!("this account may not {list}; deploy/add-on-role.yaml grants that");
    }
    Ok(())
}

async fn list(client: &Client, settings: &Settings, arm: &Arm) -> Result<()> {
    cluster::check_lists(client).await?;
    let controllers = settings.controllers;
    let list = async |all: Collection| arm.list(all.as_str(), &[], drop).await;
    let machines = |kind| Collection::new(&settings.subscription, &settings.resource_group, kind);
    let listed: Result<(), ArmError> = if controllers.services {
        list(settings.load_balancers()).await
    } else if controllers.node_initialisation || controllers.node_lifecycle || controllers.routes {
        // A role may cover only the kind of machine that the cluster has.
        match list(machines(Kind::ScaleSet)).await {
            Err(_) => list(machines(Kind::Vm)).await,
            listed => listed,
        }
    } else {
        Ok(())
    };
    listed.context("cannot list in Azure")
}
