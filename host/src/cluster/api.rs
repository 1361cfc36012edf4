//! The connection to the API server, a time limit for calls, and errors in one plain line. No error quotes a kubeconfig
//! that fails to parse, since it may hold a token.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use kube::{
    Client, Config, Resource,
    config::{KubeConfigOptions, Kubeconfig},
};

/// With nothing set: `KUBECONFIG` or `~/.kube/config`, else the pod's service account.
#[derive(Clone, Debug, Default)]
pub struct Connection {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// Replaces the API server's address.
    pub master: Option<String>,
}

/// Sends no request yet.
pub async fn connect(connection: &Connection) -> anyhow::Result<Client> {
    let options = KubeConfigOptions {
        context: connection.context.clone(),
        ..KubeConfigOptions::default()
    };
    let path = connection
        .kubeconfig
        .as_ref()
        .filter(|path| !path.as_os_str().is_empty());
    let has_kubeconfig = std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty())
        || std::env::home_dir().is_some_and(|home| home.join(".kube/config").exists());
    let mut config = if path.is_some() || has_kubeconfig || options.context.is_some() {
        let name = path.map_or("the kubeconfig".into(), |path| {
            format!("kubeconfig {}", path.display())
        });
        let file = path
            .map_or_else(Kubeconfig::read, Kubeconfig::read_from)
            .map_err(|error| match error {
                // The parser quotes the lines around the mistake, which may hold a key or a token.
                kube::config::KubeconfigError::Parse(_) => {
                    anyhow::anyhow!("{name} is not valid; `kubectl config view` shows where")
                }
                other => anyhow::anyhow!("cannot read {name}: {other}"),
            })?;
        Config::from_custom_kubeconfig(file, &options)
            .await
            .map_err(|error| {
                anyhow::anyhow!("cannot use {name}: {error}; see `kubectl config get-contexts`")
            })?
    } else {
        Config::incluster().ok().context(
            "no cluster to connect to: pass --kubeconfig, set KUBECONFIG, or run in a pod with a service account",
        )?
    };
    if let Some(master) = connection
        .master
        .as_deref()
        .filter(|master| !master.is_empty())
    {
        let address = if master.contains("://") {
            master.into()
        } else {
            format!("https://{master}")
        };
        config.cluster_url = address
            .parse()
            .with_context(|| format!("--master {master:?} is not a URL"))?;
    }
    config.connect_timeout = Some(Duration::from_secs(10));
    Client::try_from(config).context("cannot set up the Kubernetes client")
}

/// One line for a log or an event: the API server's own message, or the cause of a failed connection.
pub fn describe(error: &kube::Error) -> String {
    if let kube::Error::Api(status) = error {
        let hint = if status.code == 403 {
            "; grant this with RBAC, as the Helm chart's roles do"
        } else {
            ""
        };
        return format!("{} (HTTP {}){hint}", status.message, status.code);
    }
    let mut cause: &dyn std::error::Error = error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    format!("no answer from the API server: {cause}")
}

/// [`describe`] as an error, without the chain of causes that kube's own error prints.
pub(super) fn plain_error(error: kube::Error) -> anyhow::Error {
    anyhow::anyhow!(describe(&error))
}

/// Whether the CRD of `K` is installed. This asks discovery, which needs no rights; a list that RBAC refuses looks the
/// same with and without the CRD.
pub(super) async fn is_installed<K: Resource<DynamicType = ()>>(
    client: &Client,
    limit: Duration,
) -> kube::Result<bool> {
    let version = K::api_version(&());
    match within(limit, client.list_api_group_resources(&version)).await {
        Ok(group) => Ok(group
            .resources
            .iter()
            .any(|resource| resource.name == K::plural(&()))),
        Err(error) if status_code(&error) == Some(404) => Ok(false),
        Err(error) => Err(error),
    }
}

pub(super) fn status_code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// Fails a call that takes longer than `limit`. kube's client would wait for ever on a server that has gone silent.
pub(super) async fn within<T>(
    limit: Duration,
    call: impl Future<Output = kube::Result<T>>,
) -> kube::Result<T> {
    let late = |_| {
        Err(kube::Error::Service(
            format!("timed out after {limit:.0?}").into(),
        ))
    };
    tokio::time::timeout(limit, call).await.unwrap_or_else(late)
}
