//! Answers `explain`, `plan`, `pools` and `snapshot` with what the engine knows. It changes nothing in the engine, runs
//! no policy, and reads in Azure only what the configuration and the Nodes name.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::{sync::watch, task::spawn_blocking, time::timeout};

use super::{Handle, Progress};
use crate::{
    azure::{Arm, inventory::read_until_settled},
    cluster::{Client, snapshot_request::Server},
    fence::Fence,
    model::{Activity, Freshness, Kind, Read, ResourceId, Settings, Snapshot, WantedReads},
    policy::Chain,
    snapshot_file::{ControllerState, StatusMessage, answer},
};

const TIME_TO_START: Duration = Duration::from_secs(30);
const TIME_TO_READ: Duration = Duration::from_secs(5);
/// The controllers can be split among several processes. A process that does not serve Services delays its answer, so
/// that the process that does, and knows more, takes the request.
const DELAY_WITHOUT_SERVICES: Duration = Duration::from_secs(1);

pub(super) struct CommandAnswers {
    pub engine: Handle,
    pub chain: watch::Receiver<Option<Arc<Chain>>>,
    pub azure: watch::Receiver<(Arc<Settings>, Arm)>,
}

impl CommandAnswers {
    /// Never ends.
    pub async fn serve(self, client: Client, fence: Fence) {
        let settings = self.azure.borrow().0.clone();
        let server = Server {
            client,
            fence,
            host: host_name(),
            class: settings.load_balancer_class.clone(),
            delay: match settings.controllers.services {
                true => Duration::ZERO,
                false => DELAY_WITHOUT_SERVICES,
            },
        };
        server.run(|| self.make_answer()).await;
    }

    async fn make_answer(&self) -> Result<Vec<u8>> {
        let started = timeout(TIME_TO_START, self.first_plan()).await;
        ensure!(
            started.is_ok(),
            "it has yet to make its first plan; its log says what it waits for"
        );
        let chain = self.chain.borrow().clone().context("it is stopping")?;
        let mut snapshot = self.engine.snapshot().await.context("it is stopping")?;
        let state = controller_state(&self.engine.progress.borrow(), &snapshot.activity, &chain);
        let arm = self.azure.borrow().1.read_only();
        // If the time runs out, the preview itself names what it lacks.
        let _ = timeout(TIME_TO_READ, read_for_previews(&arm, &mut snapshot)).await;
        spawn_blocking(move || answer::pack(snapshot, &chain, state)).await?
    }

    async fn first_plan(&self) {
        let (mut chain, mut progress) = (self.chain.clone(), self.engine.progress());
        let _ = chain.wait_for(Option::is_some).await;
        let _ = progress.wait_for(|progress| progress.rounds > 0).await;
    }
}

fn host_name() -> String {
    hostname::get().map_or("an unnamed host".into(), |name| {
        name.to_string_lossy().into()
    })
}

fn controller_state(progress: &Progress, activity: &Activity, chain: &Chain) -> ControllerState {
    let mut state = ControllerState {
        host: host_name(),
        version: env!("CARGO_PKG_VERSION").into(),
        policies: chain.entries().iter().map(Into::into).collect(),
        ..ControllerState::default()
    };
    for (resource, parts) in &activity.pending {
        state.writing.extend(parts.iter().map(|part| StatusMessage {
            subject: part.subject.clone(),
            resource: Some(resource.clone()),
            reason: None,
            message: part.reason.clone(),
        }));
    }
    state
        .waiting
        .extend(progress.held.iter().map(|held| StatusMessage {
            subject: held.subject.clone(),
            resource: held.target.clone(),
            reason: None,
            message: format!("{}: {}", held.step, held.because),
        }));
    (state.refused).extend(progress.failures.iter().map(|notice| StatusMessage {
        subject: Some(notice.subject.clone()),
        resource: None,
        reason: Some(notice.reason.into()),
        message: notice.message.clone(),
    }));
    (state.refused).extend(
        activity
            .failing
            .iter()
            .map(|(resource, answer)| StatusMessage {
                subject: None,
                resource: Some(resource.clone()),
                reason: None,
                message: answer.clone(),
            }),
    );
    state
}

/// Reads what a first public or internal Service would need, so that one can be previewed without Azure. A read that
/// fails is forgotten: the present cluster does not need it, so its failure must not make a plan incomplete.
pub async fn read_for_previews(arm: &Arm, snapshot: &mut Snapshot) {
    let settings = &snapshot.settings;
    if !settings.controllers.services {
        return;
    }
    let named = named_resources(settings).into_iter().map(|(_, id)| id);
    let configs = (snapshot.azure.profiles.values()).flat_map(|profile| profile.configs.iter());
    let subnets = configs.filter_map(|config| config.subnet.clone());
    let mut wants = WantedReads::default();
    for read in (named.chain(subnets).map(Read::Get))
        .chain(settings.has_zones(settings.sku).then_some(Read::Zones))
    {
        if !snapshot.azure.attempted(&read) {
            wants.add(read, Freshness::ONCE);
        }
    }
    let mut extended = snapshot.clone();
    read_until_settled(arm, &mut extended, |_| wants.clone()).await;
    let readings = &mut extended.azure.readings;
    readings.retain(|read, reading| reading.error.is_none() || snapshot.azure.attempted(read));
    *snapshot = extended;
}

/// The resources that the configuration names and the controller cannot create, each with its key.
pub fn named_resources(settings: &Settings) -> Vec<(&'static str, ResourceId)> {
    let scale_set = |name: &str| {
        ResourceId::new(
            &settings.subscription,
            &settings.resource_group,
            Kind::ScaleSet,
            name,
        )
    };
    let named = [
        ("vnetName and subnetName", settings.subnet(None)),
        ("securityGroupName", settings.security_group.clone()),
        (
            "primaryScaleSetName",
            settings.primary_scale_set.as_deref().map(scale_set),
        ),
    ];
    named
        .into_iter()
        .filter_map(|(key, id)| Some((key, id?)))
        .collect()
}
