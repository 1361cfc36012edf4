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

use super::renames;
use crate::{
    azure::Arm, cli::connection::ConfigSource, config::Config, fence::Fence, model::Settings,
    telemetry::metrics,
};

const FILE_PERIOD: Duration = Duration::from_secs(1);
const SECRET_PERIOD: Duration = Duration::from_secs(5);
/// An editor may write a file in several steps, and half of a YAML file can be valid.
const REREAD_DELAY: Duration = Duration::from_millis(300);
/// A rejected version is tried again, because a new client secret takes a while to become valid in Entra ID.
const RETRY: Duration = Duration::from_secs(30);

type Azure = (Arc<Settings>, Arm);

pub struct Reloader {
    source: ConfigSource,
    fence: Fence,
    /// `None` while only a part of the last version is in force.
    text: Option<String>,
    config: Config,
    published: watch::Sender<Azure>,
}

/// The last version of azure.json that could not be put in force.
struct RejectedVersion {
    /// `None` if it could not be read.
    text: Option<String>,
    cause: String,
    at: Instant,
}

impl Reloader {
    pub async fn start(
        source: ConfigSource,
        fence: Fence,
    ) -> anyhow::Result<(Self, watch::Receiver<Azure>)> {
        let text = source.read().await?;
        let config = source.parse(&text)?;
        log_new_warnings(&config, None);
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
        let period = if self.source.is_file() {
            FILE_PERIOD
        } else {
            SECRET_PERIOD
        };
        let mut rejected: Option<RejectedVersion> = None;
        loop {
            sleep(period).await;
            let read = self.source.read().await;
            let text = read.as_ref().ok().cloned();
            if let Some(last) = &rejected
                && last.text == text
                && last.at.elapsed() < RETRY
            {
                continue;
            }
            let outcome = match read {
                Ok(text) if self.text.as_ref() == Some(&text) => {
                    file.as_deref().map_or(Ok(()), check_still_linked)
                }
                Ok(text) => {
                    sleep(REREAD_DELAY).await;
                    if !self.source.read().await.is_ok_and(|again| again == text) {
                        continue;
                    }
                    self.load(text).await
                }
                Err(error) => Err(error),
            };
            let previous = rejected.take();
            if let Err(error) = outcome {
                let cause = format!("{error:#}");
                if previous.is_none_or(|previous| previous.cause != cause) {
                    error!("keeping the previous configuration: {cause}");
                    metrics().config_reloaded(false);
                }
                rejected = Some(RejectedVersion {
                    text,
                    cause,
                    at: Instant::now(),
                });
            }
            metrics().set_config_stale(rejected.is_some());
        }
    }

    async fn load(&mut self, text: String) -> anyhow::Result<()> {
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
        let name_check = renames::check_change(&arm, &old.settings, &new.settings).await;
        if name_check.is_err() {
            new.settings = Settings {
                tags: new.settings.tags,
                system_tags: new.settings.system_tags,
                ..old.settings.clone()
            };
        }
        // The ARM client chooses each call's token by the network subscription, so a new one needs a new client.
        if new.settings.network_subscription != old.settings.network_subscription {
            arm = self.sign_in(&new).await?;
        }
        if new.access != old.access || new.settings != old.settings {
            self.published
                .send_replace((Arc::new(new.settings.clone()), arm));
        }
        log_new_warnings(&new, Some(old));
        (self.text, self.config) = (name_check.is_ok().then_some(text), new);
        name_check?;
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

/// A container that mounts a single file goes on seeing the old one after the node has replaced it. The old file then
/// has no hard link left.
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

/// Logs the ignored keys and the warnings that `old` did not have.
fn log_new_warnings(config: &Config, old: Option<&Config>) {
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
