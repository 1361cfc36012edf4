//! Takes up changes to azure.json. A version that does not load or cannot sign in leaves the old one running.
//! Of one that would move Services, only the credentials and tags are taken.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tracing::{error, info, warn};

use super::names;
use crate::{
    azure::Arm, cli::connection::Source, config::Config, fence::Fence, model::Settings,
    telemetry::metrics,
};

const FILE_PERIOD: Duration = Duration::from_secs(1);
const SECRET_PERIOD: Duration = Duration::from_secs(5);
/// An editor may write a file in several steps, and half of a YAML file can be valid.
const SETTLING: Duration = Duration::from_millis(300);
/// A new client secret takes a while to be known everywhere.
const RETRY: Duration = Duration::from_secs(30);

type Azure = (Arc<Settings>, Arm);

pub struct Reloader {
    source: Source,
    fence: Fence,
    /// `None` while only a part of the last version is in force.
    text: Option<String>,
    config: Config,
    published: watch::Sender<Azure>,
}

impl Reloader {
    pub async fn start(
        source: Source,
        fence: Fence,
    ) -> anyhow::Result<(Self, watch::Receiver<Azure>)> {
        let text = source.read().await?;
        let config = source.parse(&text)?;
        log_remarks(&config, None);
        let arm = Arm::connect(&config).await?.fenced(fence.clone());
        info!(endpoint = %arm.endpoint(), "signing in to Azure with {}", config.access.credential.method());
        let (published, receiver) = watch::channel((Arc::new(config.settings.clone()), arm));
        Ok((
            Self {
                source,
                fence,
                text: Some(text),
                config,
                published,
            },
            receiver,
        ))
    }

    pub async fn run(mut self, file: Option<PathBuf>) {
        // The last version refused (none if it was unreadable), why, and when.
        let mut refused: Option<(Option<String>, String, Instant)> = None;
        loop {
            sleep(if self.source.is_file() {
                FILE_PERIOD
            } else {
                SECRET_PERIOD
            })
            .await;
            let read = self.source.read().await;
            let text = read.as_ref().ok().cloned();
            if refused
                .as_ref()
                .is_some_and(|(old, _, when)| *old == text && when.elapsed() < RETRY)
            {
                continue;
            }
            let outcome = match read {
                Ok(text) if self.text.as_ref() == Some(&text) => {
                    file.as_deref().map_or(Ok(()), check_still_linked)
                }
                Ok(text) if !self.has_settled(&text).await => continue,
                Ok(text) => self.take_up(text).await,
                Err(error) => Err(error),
            };
            let old_cause = refused.take().map(|(_, cause, _)| cause);
            refused = outcome
                .err()
                .map(|error| (text, format!("{error:#}"), Instant::now()));
            if let Some((_, cause, _)) = refused
                .as_ref()
                .filter(|(_, cause, _)| old_cause.as_ref() != Some(cause))
            {
                error!("keeping the previous configuration: {cause}");
                metrics().config_reloaded(false);
            }
            metrics().set_config_stale(refused.is_some());
        }
    }

    async fn has_settled(&self, text: &str) -> bool {
        sleep(SETTLING).await;
        self.source.read().await.is_ok_and(|again| again == text)
    }

    async fn take_up(&mut self, text: String) -> anyhow::Result<()> {
        let (mut new, old) = (self.source.parse(&text)?, &self.config);
        // The old client is kept where it can be, with its token and what it knows of the quota.
        let mut arm = self.published.borrow().1.clone();
        if new.access != old.access {
            let with_old_names = Config {
                settings: old.settings.clone(),
                ..new.clone()
            };
            arm = self.sign_in(&with_old_names).await?;
        }
        let verdict = names::check_change(&arm, &old.settings, &new.settings).await;
        if verdict.is_err() {
            new.settings = Settings {
                tags: new.settings.tags,
                system_tags: new.settings.system_tags,
                ..old.settings.clone()
            };
        }
        // The client chooses each call's token by that subscription.
        if new.settings.network_subscription != old.settings.network_subscription {
            arm = self.sign_in(&new).await?;
        }
        if new.access != old.access || new.settings != old.settings {
            self.published
                .send_replace((Arc::new(new.settings.clone()), arm));
        }
        log_remarks(&new, Some(old));
        (self.text, self.config) = (verdict.is_ok().then_some(text), new);
        verdict?;
        info!("took up the changed configuration");
        metrics().config_reloaded(true);
        Ok(())
    }

    async fn sign_in(&self, config: &Config) -> anyhow::Result<Arm> {
        let arm = Arm::connect(config).await?.fenced(self.fence.clone());
        arm.sign_in().await?;
        Ok(arm)
    }
}

/// A container that mounts a single file goes on seeing it after the node has replaced it. Then it has no name left.
#[cfg(unix)]
fn check_still_linked(file: &Path) -> anyhow::Result<()> {
    use std::os::unix::fs::MetadataExt;
    anyhow::ensure!(
        !file.metadata().is_ok_and(|found| found.nlink() == 0),
        "{} was replaced on the node, and this container sees only the old file; restart the pod, or keep azure.json \
         in a Secret",
        file.display()
    );
    Ok(())
}

#[cfg(not(unix))]
fn check_still_linked(_: &Path) -> anyhow::Result<()> {
    Ok(())
}

/// Says each thing once.
fn log_remarks(config: &Config, old: Option<&Config>) {
    let is_new = |key: &&String| old.is_none_or(|old| !old.ignored.contains(key));
    let ignored: Vec<&str> = config
        .ignored
        .iter()
        .filter(is_new)
        .map(String::as_str)
        .collect();
    if !ignored.is_empty() {
        info!(
            "these keys of azure.json have no effect in poolkeeper: {}",
            ignored.join(", ")
        );
    }
    for warning in config
        .warnings
        .iter()
        .filter(|warning| old.is_none_or(|old| !old.warnings.contains(warning)))
    {
        warn!("configuration: {warning}");
    }
}
