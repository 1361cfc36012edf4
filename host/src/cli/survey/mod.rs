//! What the read-only commands look at: a snapshot and the policies in force. They come from the running controller,
//! from Kubernetes and Azure directly, or from a file.

mod progress;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tracing::warn;

pub use self::progress::Progress;
use super::Connection;
pub use crate::controller::named_resources;
use crate::{
    azure::{Arm, inventory::read_until_settled},
    cluster::{self, snapshot_request},
    controller,
    model::{Freshness, NodeMachine, Notice, ProviderId, Read, Snapshot, WantedReads},
    plan::forecast::Forecast,
    policy::{Chain, ChainEntry},
    policy_flags::PolicyFlags,
    snapshot_file::{self, ControllerState, answer},
};

#[derive(clap::Args)]
pub struct SurveySource {
    /// Work offline, on a file from `poolkeeper snapshot`
    #[arg(long, value_name = "FILE", help_heading = None::<&str>, conflicts_with_all = ["kubeconfig", "context", "master", "Flags"])]
    snapshot: Option<PathBuf>,
    #[command(flatten)]
    pub live: LiveSource,
}

#[derive(clap::Args)]
pub struct LiveSource {
    #[command(flatten)]
    pub connection: Connection,
    #[command(flatten)]
    policies: PolicyFlags,
}

pub struct Survey {
    pub snapshot: Snapshot,
    pub chain: Chain,
    /// Its notices include the controller's writes that are failing.
    pub forecast: Forecast,
    /// `None` if the snapshot did not come from a controller.
    pub controller: Option<ControllerState>,
    /// `None` offline.
    pub client: Option<cluster::Client>,
    /// Only where Azure is read directly.
    arm: Option<Arm>,
}

/// A step of a direct survey that has succeeded.
pub enum CompletedStep<'a> {
    /// With the warnings about azure.json.
    Configuration(&'a [String]),
    Kubernetes,
    SignIn,
}

impl SurveySource {
    pub fn is_live(&self) -> bool {
        self.snapshot.is_none()
    }

    pub async fn survey(&self, on_step: impl FnMut(CompletedStep)) -> Result<Survey> {
        match &self.snapshot {
            Some(path) => from_file(path, &self.live.policies).await,
            None => self.live.survey(on_step).await,
        }
    }

    /// Like `survey`, but never asks the controller.
    pub async fn survey_directly(&self, on_step: impl FnMut(CompletedStep)) -> Result<Survey> {
        match &self.snapshot {
            Some(path) => from_file(path, &self.live.policies).await,
            None => self.live.read_azure(on_step).await,
        }
    }
}

async fn from_file(path: &Path, flags: &PolicyFlags) -> Result<Survey> {
    let progress = Progress::start(format!("Reading {}", path.display()));
    let saved = snapshot_file::read(path)?;
    progress.set("Compiling policies");
    let chain = flags.over(saved.policies.into_iter().map(ChainEntry::from).collect())?;
    progress.set("Planning");
    let mut survey = Survey::new(saved.snapshot, chain);
    survey.controller = saved.controller;
    survey.forecast_again().await;
    Ok(survey)
}

impl LiveSource {
    /// Asks the controller, unless the flags say where azure.json is.
    pub async fn survey(&self, on_step: impl FnMut(CompletedStep)) -> Result<Survey> {
        let flags = &self.connection.flags;
        if flags.cloud_config.is_some() || flags.cloud_config_secret_name.is_some() {
            self.read_azure(on_step).await
        } else {
            self.ask_controller().await
        }
    }

    async fn ask_controller(&self) -> Result<Survey> {
        let progress = Progress::start("Asking the controller");
        let client = self.connection.client().await?;
        let packed = snapshot_request::ask(&client, self.connection.flags.class()).await?;

        progress.set("Compiling policies");
        let (snapshot, in_force, controller) =
            answer::unpack(&packed).context("cannot use the controller's answer")?;
        let own_version = env!("CARGO_PKG_VERSION");
        if let Some(other) = controller.as_ref().filter(|it| it.version != own_version) {
            warn!(
                "the controller is version {:?} and this command {own_version}, so they may plan differently",
                other.version
            );
        }
        if !snapshot.settings.controllers.services {
            warn!("the controller that answered does not serve Services, so they are left out");
        }
        let mut survey = Survey::new(snapshot, self.policies.over(in_force)?);
        (survey.controller, survey.client) = (controller, Some(client));

        progress.set("Planning");
        survey.forecast_again().await;
        Ok(survey)
    }

    async fn read_azure(&self, mut on_step: impl FnMut(CompletedStep)) -> Result<Survey> {
        let config = self.connection.config().await?;
        on_step(CompletedStep::Configuration(&config.warnings));

        let progress = Progress::start("Reading Nodes and Services");
        let client = self.connection.client().await?;
        let cluster = cluster::read_once(client.clone(), &config.settings).await?;
        on_step(CompletedStep::Kubernetes);

        progress.set("Signing in to Azure");
        let arm = Arm::connect(&config).await?.read_only();
        arm.sign_in().await.context("cannot sign in to Azure")?;
        on_step(CompletedStep::SignIn);

        progress.set("Loading policies");
        let mut in_force = vec![ChainEntry::default_policy()?];
        in_force.extend(controller::policies::read_once(&client).await?);
        let chain = self.policies.over(in_force)?;

        progress.set(format!("Reading Azure for {} nodes", cluster.nodes.len()));
        let snapshot = Snapshot {
            settings: config.settings.clone(),
            cluster,
            ..Snapshot::default()
        };
        let mut survey = Survey::new(snapshot, chain);
        (survey.client, survey.arm) = (Some(client), Some(arm));
        survey.forecast_again().await;
        Ok(survey)
    }
}

impl Survey {
    fn new(snapshot: Snapshot, chain: Chain) -> Self {
        Self {
            snapshot,
            chain,
            forecast: Forecast::default(),
            controller: None,
            client: None,
            arm: None,
        }
    }

    /// Makes the forecast of the snapshot and chain as they are now. Where Azure is read directly, it first reads what
    /// they need.
    pub async fn forecast_again(&mut self) {
        let (snapshot, chain) = (&mut self.snapshot, &self.chain);
        let forecast_of = |snapshot: &Snapshot| Forecast::of(snapshot, |now| chain.decide(now));
        match &self.arm {
            Some(arm) => {
                controller::survey(arm, snapshot, chain).await;
                let mut named = WantedReads::default();
                for (_, id) in named_resources(&snapshot.settings) {
                    named.add(Read::Get(id), Freshness::ONCE);
                }
                read_until_settled(arm, snapshot, |_| named.clone()).await;
                read_until_settled(arm, snapshot, |snapshot| {
                    self.forecast = forecast_of(snapshot);
                    self.forecast.wants()
                })
                .await;
                controller::read_for_previews(arm, snapshot).await;
            }
            None => self.forecast = forecast_of(snapshot),
        }
        for refusal in self.controller.iter().flat_map(|state| &state.refused) {
            if let (Some(subject), Some(reason)) = (&refusal.subject, &refusal.reason) {
                self.forecast.notices.insert(Notice {
                    subject: subject.clone(),
                    // A newer controller may give a reason that has no constant here. The leak ends with the command.
                    reason: reason.clone().leak(),
                    message: refusal.message.clone(),
                });
            }
        }
    }

    /// Why the forecast cannot be trusted to be whole, apart from policies that fail.
    pub fn gaps(&self) -> Vec<String> {
        let mut gaps = Vec::new();
        for (read, reading) in &self.snapshot.azure.readings {
            if let Some(error) = &reading.error {
                gaps.push(format!("cannot read {}: {error}", read.describe()));
            }
        }
        for read in &self.forecast.unread {
            gaps.push(format!(
                "the snapshot lacks {}; run against the live cluster",
                read.describe()
            ));
        }
        if !self.forecast.settles {
            gaps.push(
                "the changes never come to an end; does a policy keep changing its answer?".into(),
            );
        }
        gaps
    }
}

pub fn why_no_machine(node_machine: &NodeMachine) -> String {
    match &node_machine.node.spec.provider_id {
        ProviderId::Azure(id) => format!("its provider ID names {id}, which was not found"),
        ProviderId::Foreign(other) if node_machine.node.is_matched_by_name() => {
            format!(
                "its provider ID, {other}, is another provider's, and no single machine has its name"
            )
        }
        ProviderId::Foreign(other) => {
            format!("its provider ID, {other}, is not an Azure machine's")
        }
        ProviderId::Unset if node_machine.ambiguous => {
            "it has no provider ID, and several machines have its name".into()
        }
        ProviderId::Unset => "it has no provider ID, and no machine has its name".into(),
    }
}
