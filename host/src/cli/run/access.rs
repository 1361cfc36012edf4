//! Whether this replica can do the work at all. One that cannot must not be Ready, or a rollout of a bad credential or
//! role would replace every replica that works.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::{sync::watch, time::sleep};
use tracing::{error, info};

use crate::{
    azure::{Arm, ArmError},
    cluster::{self, Client},
    model::{Collection, Kind, Settings},
};

const RETRY: Duration = Duration::from_secs(5);

/// Returns once it has signed in, and listed in Azure and in Kubernetes. A corrected azure.json is taken up meanwhile.
pub async fn confirm(client: &Client, azure: &watch::Receiver<(Arc<Settings>, Arm)>) {
    let mut last_cause = None;
    loop {
        let (settings, arm) = azure.borrow().clone();
        let Err(error) = attempt(client, &settings, &arm).await else {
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

async fn attempt(client: &Client, settings: &Settings, arm: &Arm) -> Result<()> {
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
