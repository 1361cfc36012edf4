//! Reads `PoolPolicy` objects and what they refer to, and writes their status. A failed read never replaces a list of
//! policies that is known.

use std::{fmt::Debug, pin::pin, time::Duration};

use anyhow::{Context, Result, bail};
use futures::TryStreamExt;
use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{ConfigMap, Secret},
};
use kube::{
    Api, Client, Resource,
    api::{ListParams, Patch, PatchParams},
    runtime::{reflector, watcher},
};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{ConfigMapKey, ObjectName, PoolPolicy, PoolPolicyStatus};
use crate::cluster::api::{describe, is_installed, plain_error, status_code, within};

pub(super) const TIMEOUT: Duration = Duration::from_secs(20);
pub(super) const RETRY: Duration = Duration::from_secs(3);
/// How long known policies stay in force after discovery stops showing the CRD. Kubernetes deletes the objects before
/// their CRD, so a CRD that vanishes first probably means that an API server is starting.
const VANISHED_GRACE: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub enum Listing {
    #[default]
    Unknown,
    /// The objects cannot be read, for this reason, and one of them may be enforced.
    Unreadable(String),
    /// RBAC forbids listing the objects, and the Lease of enforced policies shows that none was enforced.
    Forbidden,
    /// Empty without the CRD.
    Known(Vec<PoolPolicy>),
}

#[derive(Clone)]
pub struct Store {
    pub(super) client: Client,
}

impl Store {
    pub fn new(client: Client) -> Self {
        Self { client }
    }

    fn policies(&self) -> Api<PoolPolicy> {
        Api::all(self.client.clone())
    }

    async fn is_installed(&self) -> kube::Result<bool> {
        is_installed::<PoolPolicy>(&self.client, TIMEOUT).await
    }

    pub async fn list(&self) -> Result<Vec<PoolPolicy>> {
        if !self
            .is_installed()
            .await
            .context("cannot tell whether the PoolPolicy CRD is installed")?
        {
            return Ok(Vec::new());
        }
        let list = within(TIMEOUT, self.policies().list(&ListParams::default())).await;
        Ok(list
            .map_err(plain_error)
            .context("cannot list PoolPolicy objects")?
            .items)
    }

    /// Keeps `listing` current for ever, while the CRD comes and goes. No error replaces a known list.
    pub async fn watch(&self, listing: watch::Sender<Listing>) {
        let (mut last_installed, mut last_problem) = (Instant::now(), None);
        loop {
            let problem = match self.is_installed().await {
                Ok(true) => {
                    let problem = self.follow(&listing).await;
                    last_installed = Instant::now();
                    problem
                }
                Ok(false) => {
                    let had_some = matches!(&*listing.borrow(), Listing::Known(policies) if !policies.is_empty());
                    if !had_some || last_installed.elapsed() > VANISHED_GRACE {
                        listing.send_replace(Listing::Known(Vec::new()));
                    }
                    None
                }
                Err(error) => {
                    last_installed = Instant::now();
                    Some(format!(
                        "cannot tell whether the PoolPolicy CRD is installed: {}",
                        describe(&error)
                    ))
                }
            };
            if let Some(message) = &problem
                && problem != last_problem
            {
                tracing::warn!("{message}");
            }
            last_problem = problem;
            sleep(RETRY).await;
        }
    }

    /// Watches until the first error, and returns what to log about it.
    async fn follow(&self, listing: &watch::Sender<Listing>) -> Option<String> {
        let (policies, writer) = reflector::store();
        let mut events = pin!(reflector(
            writer,
            watcher(self.policies(), watcher::Config::default())
        ));
        let error = loop {
            match events.try_next().await {
                Ok(Some(watcher::Event::Init | watcher::Event::InitApply(_))) => {}
                Ok(Some(_)) => {
                    listing.send_replace(Listing::Known(
                        policies.state().iter().map(|one| (**one).clone()).collect(),
                    ));
                }
                Ok(None) => return None,
                Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                Err(watcher::Error::InitialListFailed(error)) => break error,
                Err(error) => {
                    return Some(format!(
                        "the watch of PoolPolicy objects broke off: {error}"
                    ));
                }
            }
        };
        let cause = match &error {
            kube::Error::SerdeError(error) => {
                format!("{error}; install the CRD of the controller's version")
            }
            other => describe(other),
        };
        let problem = format!("cannot list PoolPolicy objects: {cause}");
        if matches!(*listing.borrow(), Listing::Known(_)) {
            return Some(problem);
        }
        Some(match error {
            kube::Error::SerdeError(_) => {
                listing.send_replace(Listing::Unreadable(problem.clone()));
                problem
            }
            _ if status_code(&error) == Some(403) => {
                self.fall_back_to_lease(problem, listing).await
            }
            _ => problem,
        })
    }

    pub async fn component(&self, source: &ConfigMapKey) -> Result<Vec<u8>> {
        let ConfigMapKey { object, key } = source;
        let config_map: ConfigMap = self
            .get(object, "policySources.configMapNamespaces")
            .await?;
        let bytes = config_map.binary_data.and_then(|mut data| data.remove(key)).with_context(|| {
            format!("ConfigMap {object} has no key {key} in its binaryData; make it with `poolkeeper policy manifest`")
        })?;
        Ok(bytes.0)
    }

    pub async fn docker_config(&self, name: &ObjectName) -> Result<Vec<u8>> {
        const KEY: &str = ".dockerconfigjson";
        let secret: Secret = self.get(name, "policySources.pullSecrets").await?;
        let bytes = secret.data.and_then(|mut data| data.remove(KEY)).with_context(|| {
            format!("Secret {name} has no key {KEY}; make it with `kubectl create secret docker-registry`")
        })?;
        Ok(bytes.0)
    }

    async fn get<K>(&self, name: &ObjectName, chart_value: &str) -> Result<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
            + Clone
            + Debug
            + DeserializeOwned,
    {
        let kind = K::kind(&());
        match within(
            TIMEOUT,
            Api::<K>::namespaced(self.client.clone(), &name.namespace).get(&name.name),
        )
        .await
        {
            Ok(object) => Ok(object),
            Err(kube::Error::Api(status)) if status.code == 404 => {
                bail!("{kind} {name} does not exist")
            }
            Err(kube::Error::Api(status)) if status.code == 403 => {
                bail!("not allowed to get {kind} {name}; grant it with the chart's {chart_value}")
            }
            Err(error) => Err(plain_error(error).context(format!("cannot get {kind} {name}"))),
        }
    }

    /// Replaces the status, unless the object has been replaced by another of its name.
    pub async fn write_status(
        &self,
        name: &str,
        uid: &str,
        status: &PoolPolicyStatus,
    ) -> Result<()> {
        let patch = json!({
            "apiVersion": PoolPolicy::api_version(&()),
            "kind": PoolPolicy::kind(&()),
            "metadata": {"name": name, "uid": uid},
            "status": status,
        });
        let params = PatchParams::apply("poolkeeper").force();
        within(
            TIMEOUT,
            self.policies()
                .patch_status(name, &params, &Patch::Apply(patch)),
        )
        .await
        .map(drop)
        .map_err(plain_error)
    }
}
