//! The arguments that say which cluster and which Azure a command is about.

use std::path::PathBuf;

use anyhow::Context;

use crate::{
    cluster,
    config::{self, Config, Environment, Flags},
    input,
};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE", value_parser = config::path)]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// The API server's address, in place of the kubeconfig's
    #[arg(long, value_name = "URL")]
    pub master: Option<String>,
    #[command(flatten)]
    pub flags: Flags,
}

impl Connection {
    pub async fn client(&self) -> anyhow::Result<cluster::Client> {
        let Self {
            kubeconfig,
            context,
            master,
            ..
        } = self.clone();
        cluster::connect(&cluster::Connection {
            kubeconfig,
            context,
            master,
        })
        .await
    }

    /// azure.json, from the file or the Secret.
    pub async fn config(&self) -> anyhow::Result<Config> {
        let source = self.source().await?;
        source.parse(&source.read().await?)
    }

    pub async fn source(&self) -> anyhow::Result<ConfigSource> {
        self.flags.check()?;
        let location = match self.flags.secret_name() {
            Some(name) => ConfigLocation::Secret(self.client().await?, name.into()),
            None => ConfigLocation::File(self.flags.cloud_config.clone().unwrap_or_default()),
        };
        Ok(ConfigSource {
            location,
            flags: self.flags.clone(),
        })
    }
}

/// Where azure.json is kept.
pub struct ConfigSource {
    location: ConfigLocation,
    flags: Flags,
}

enum ConfigLocation {
    File(PathBuf),
    Secret(cluster::Client, String),
}

impl ConfigSource {
    pub fn is_file(&self) -> bool {
        matches!(self.location, ConfigLocation::File(_))
    }

    pub async fn read(&self) -> anyhow::Result<String> {
        match &self.location {
            ConfigLocation::File(path) => input::read_file(path, config::MAX_FILE),
            ConfigLocation::Secret(client, name) => {
                let Flags {
                    cloud_config_secret_namespace: namespace,
                    cloud_config_key: key,
                    ..
                } = &self.flags;
                let bytes = cluster::read_secret(client, namespace, name, key).await;
                bytes
                    .and_then(input::decode)
                    .with_context(|| format!("cannot read {}", self.name()))
            }
        }
    }

    pub fn parse(&self, text: &str) -> anyhow::Result<Config> {
        config::parse(text, &self.flags, &Environment::of_process()).with_context(|| self.name())
    }

    fn name(&self) -> String {
        match &self.location {
            ConfigLocation::File(path) => path.display().to_string(),
            ConfigLocation::Secret(_, name) => {
                format!("Secret {}/{name}", self.flags.cloud_config_secret_namespace)
            }
        }
    }
}
