//! What the read-only commands look at: a snapshot and the policies in force, live or from a file.

mod progress;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub use self::progress::Progress;
use super::Connection;
use crate::{
    azure::{Arm, inventory::read_until_settled},
    cluster, controller,
    model::{Freshness, Host, Kind, ProviderId, Read, ResourceId, Settings, Snapshot, Wants},
    plan::forecast::Forecast,
    policy::{Chain, Link, PolicyFlags},
    snapshot_file,
};

#[derive(clap::Args)]
pub struct Source {
    /// Work offline, on a file from `poolkeeper snapshot`
    #[arg(long, value_name = "FILE", help_heading = None::<&str>, conflicts_with_all = ["kubeconfig", "context", "master", "Flags"])]
    snapshot: Option<PathBuf>,
    #[command(flatten)]
    live: Live,
}

#[derive(clap::Args)]
pub struct Live {
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    policies: PolicyFlags,
}

pub struct Survey {
    pub snapshot: Snapshot,
    pub chain: Chain,
    pub forecast: Forecast,
}

/// A step of a live survey that has succeeded.
pub enum Reached<'a> {
    /// With what looks like a mistake in it.
    Configuration(&'a [String]),
    Kubernetes,
    SignIn,
}

impl Source {
    pub fn is_live(&self) -> bool {
        self.snapshot.is_none()
    }

    pub async fn survey(&self, reached: impl FnMut(Reached)) -> Result<Survey> {
        match &self.snapshot {
            Some(path) => from_file(path, &self.live.policies),
            None => self.live.survey(reached).await,
        }
    }
}

fn from_file(path: &Path, flags: &PolicyFlags) -> Result<Survey> {
    let progress = Progress::start(format!("Reading {}", path.display()));
    let saved = snapshot_file::read(path)?;
    progress.set("Compiling policies");
    let chain = with_candidates(saved.policies.into_iter().map(Link::from).collect(), flags)?;
    progress.set("Planning");
    let forecast = Forecast::of(&saved.snapshot, |topology| chain.decide(topology));
    Ok(Survey {
        snapshot: saved.snapshot,
        chain,
        forecast,
    })
}

impl Live {
    pub async fn survey(&self, mut reached: impl FnMut(Reached)) -> Result<Survey> {
        let config = self.connection.config().await?;
        reached(Reached::Configuration(&config.warnings));

        let progress = Progress::start("Reading Nodes and Services");
        let client = self.connection.client().await?;
        let cluster = cluster::read_once(client.clone(), &config.settings).await?;
        reached(Reached::Kubernetes);

        progress.set("Signing in to Azure");
        let arm = Arm::connect(&config).await?.read_only();
        arm.sign_in().await.context("cannot sign in to Azure")?;
        reached(Reached::SignIn);

        progress.set("Loading policies");
        let mut in_force = vec![Link::default_policy()?];
        in_force.extend(controller::policies::read_once(&client).await?);
        let chain = with_candidates(in_force, &self.policies)?;

        let mut snapshot = Snapshot {
            settings: config.settings.clone(),
            cluster,
            ..Snapshot::default()
        };
        progress.set(format!(
            "Reading Azure for {} nodes",
            snapshot.cluster.nodes.len()
        ));
        controller::survey(&arm, &mut snapshot, &chain).await;
        let named = named_resources(&config.settings)
            .into_iter()
            .map(|(_, id)| (Read::Get(id), Freshness::ONCE));
        let named = Wants(named.collect());
        read_until_settled(&arm, &mut snapshot, |_| named.clone()).await;

        progress.set("Planning");
        let mut forecast = Forecast::default();
        read_until_settled(&arm, &mut snapshot, |snapshot| {
            forecast = Forecast::of(snapshot, |topology| chain.decide(topology));
            forecast.wants()
        })
        .await;
        Ok(Survey {
            snapshot,
            chain,
            forecast,
        })
    }
}

/// A policy from the flags replaces the one in force of the same name. Others go where the controller puts those of its
/// own flags: after the default.
fn with_candidates(mut links: Vec<Link>, flags: &PolicyFlags) -> Result<Chain> {
    let default = Link::default_policy()?.name;
    let given = Chain::from_flags(flags)?;
    if given.links().iter().all(|link| link.name != default) {
        links.retain(|link| link.name != default);
    }
    let mut position = usize::from(links.first().is_some_and(|first| first.name == default));
    for candidate in given.links() {
        match links.iter_mut().find(|link| link.name == candidate.name) {
            Some(link) => {
                link.program = candidate.program.clone();
                link.mode = candidate.mode;
                link.allow = link.allow.union(candidate.allow);
                if !candidate.settings.is_null() {
                    link.settings = candidate.settings.clone();
                }
            }
            None if candidate.name == default => {}
            None => {
                links.insert(position, candidate.clone());
                position += 1;
            }
        }
    }
    Ok(Chain::new(links))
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

impl Survey {
    /// Why the forecast cannot be trusted to be whole, apart from policies that fail.
    pub fn gaps(&self) -> Vec<String> {
        let readings = self.snapshot.azure.readings.iter();
        let failed = readings.filter_map(|(read, reading)| {
            Some(format!(
                "cannot read {}: {}",
                read.describe(),
                reading.error.as_ref()?
            ))
        });
        let unread = self.forecast.unread.iter().map(|read| {
            format!(
                "the snapshot lacks {}; run against the live cluster",
                read.describe()
            )
        });
        let endless = (!self.forecast.settles).then(|| {
            "the changes never come to an end; does a policy keep changing its answer?".into()
        });
        failed.chain(unread).chain(endless).collect()
    }
}

pub fn why_no_machine(host: &Host) -> String {
    match &host.node.spec.provider_id {
        ProviderId::Azure(id) => format!("its provider ID names {id}, which was not found"),
        ProviderId::Foreign(other) if host.node.is_matched_by_name() => {
            format!(
                "its provider ID, {other}, is another provider's, and no single machine has its name"
            )
        }
        ProviderId::Foreign(other) => {
            format!("its provider ID, {other}, is not an Azure machine's")
        }
        ProviderId::Unset if host.ambiguous => {
            "it has no provider ID, and several machines have its name".into()
        }
        ProviderId::Unset => "it has no provider ID, and no machine has its name".into(),
    }
}
