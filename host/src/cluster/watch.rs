//! Keeps a feed of each kind running, and says when all of them have been listed.

use std::time::Duration;

use anyhow::anyhow;
use futures::future::{BoxFuture, join_all, try_join_all};
use kube::{Client, api::ListParams, core::Request};
use serde::de::IgnoredAny;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, sleep_until},
};
use tracing::{debug, warn};

use super::{
    Observed,
    api::{describe, status_code, within},
    feed::Feed,
    shrink::{EndpointSlice, Namespace, Watched},
};
use crate::{
    model::{Cluster, Node, Settings, service::ServiceManifest},
    telemetry::metrics,
};

const CHECK_TIMEOUT: Duration = Duration::from_secs(20);
const QUEUE: usize = 1024;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const FORBIDDEN_PAUSE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq)]
enum Need {
    Required,
    /// Roles written for upstream may not grant it, and the default policy can do without.
    IfAllowed,
}

impl Need {
    fn excuses(self, error: &kube::Error) -> bool {
        self == Self::IfAllowed && status_code(error) == Some(403)
    }
}

/// Reports what is there, then `Synced`, then changes, until the receiver is dropped. Failures are logged and retried.
pub fn watch(client: Client, settings: &Settings) -> mpsc::Receiver<Observed> {
    let (reports, receiver) = mpsc::channel(QUEUE);
    let mut first_lists = Vec::new();
    for source in sources(&client, &reports, settings) {
        let (listed, first_list) = oneshot::channel();
        first_lists.push(first_list);
        let reports = reports.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = reports.closed() => {}
                () = source.keep_current(listed) => {}
            }
        });
    }
    tokio::spawn(async move {
        if join_all(first_lists).await.iter().all(Result::is_ok) {
            let _ = reports.send(Observed::Synced).await;
        }
    });
    receiver
}

/// Whether the API server lets this account list the kinds that every controller needs.
pub async fn check_lists(client: &Client) -> anyhow::Result<()> {
    async fn check<K: Watched>(client: &Client) -> anyhow::Result<()> {
        let request = Request::new(K::PATH).list(&ListParams::default().limit(1))?;
        let listed = within(CHECK_TIMEOUT, client.request::<IgnoredAny>(request)).await;
        listed
            .map(drop)
            .map_err(|error| anyhow!("cannot list {}: {}", plural::<K>(), describe(&error)))
    }
    check::<Node>(client).await?;
    check::<ServiceManifest>(client).await
}

/// The cluster as it is now.
pub async fn read_once(client: Client, settings: &Settings) -> anyhow::Result<Cluster> {
    let (reports, mut receiver) = mpsc::channel(QUEUE);
    let lists = try_join_all(
        sources(&client, &reports, settings)
            .into_iter()
            .map(Source::list_once),
    );
    drop(reports);
    let gather = async {
        let mut cluster = Cluster::default();
        while let Some(report) = receiver.recv().await {
            report.apply(&mut cluster, None);
        }
        Ok(cluster)
    };
    Ok(tokio::try_join!(lists, gather)?.1)
}

fn sources(
    client: &Client,
    reports: &mpsc::Sender<Observed>,
    settings: &Settings,
) -> Vec<Box<dyn Source>> {
    fn source<K: Watched>(
        client: &Client,
        reports: &mpsc::Sender<Observed>,
        need: Need,
    ) -> Box<dyn Source> {
        Box::new((Feed::<K>::new(client.clone(), reports.clone()), need))
    }
    let mut sources = vec![
        source::<Node>(client, reports, Need::Required),
        source::<ServiceManifest>(client, reports, Need::Required),
    ];
    if settings.controllers.services {
        let profiles = &settings.load_balancer_profiles;
        let need = |required| {
            if required {
                Need::Required
            } else {
                Need::IfAllowed
            }
        };
        let selects_namespaces = profiles
            .iter()
            .any(|profile| profile.namespace_selector.is_some());
        sources.push(source::<Namespace>(
            client,
            reports,
            need(selects_namespaces),
        ));
        sources.push(source::<EndpointSlice>(
            client,
            reports,
            need(!profiles.is_empty()),
        ));
    }
    sources
}

/// A feed of any kind.
trait Source: Send {
    fn list_once(self: Box<Self>) -> BoxFuture<'static, anyhow::Result<()>>;
    fn keep_current(self: Box<Self>, listed: oneshot::Sender<()>) -> BoxFuture<'static, ()>;
}

impl<K: Watched> Source for (Feed<K>, Need) {
    fn list_once(self: Box<Self>) -> BoxFuture<'static, anyhow::Result<()>> {
        let (mut feed, need) = *self;
        Box::pin(async move {
            match feed.list().await {
                Err(error) if need.excuses(&error) => warn_of_forbidden::<K>(&error),
                Err(error) => {
                    return Err(anyhow!(
                        "cannot list {}: {}",
                        plural::<K>(),
                        describe(&error)
                    ));
                }
                Ok(()) => {}
            }
            Ok(())
        })
    }

    fn keep_current(self: Box<Self>, listed: oneshot::Sender<()>) -> BoxFuture<'static, ()> {
        Box::pin(keep_current(self.0, self.1, listed))
    }
}

async fn keep_current<K: Watched>(mut feed: Feed<K>, need: Need, listed: oneshot::Sender<()>) {
    let (mut listed, mut pause) = (Some(listed), FIRST_PAUSE);
    loop {
        let (began, is_watch) = (Instant::now(), feed.is_listed());
        let outcome = if is_watch {
            feed.follow().await
        } else {
            feed.list().await
        };
        if outcome
            .as_ref()
            .err()
            .is_none_or(|error| need.excuses(error))
        {
            listed.take().map(|listed| listed.send(()));
        }
        if is_watch && began.elapsed() > LONGEST_PAUSE {
            pause = FIRST_PAUSE;
        }
        match outcome {
            Ok(()) if is_watch => sleep_until(began + FIRST_PAUSE).await,
            Ok(()) => {}
            Err(error) if need.excuses(&error) => {
                warn_of_forbidden::<K>(&error);
                sleep(FORBIDDEN_PAUSE).await;
            }
            Err(error) => {
                if status_code(&error) == Some(410) {
                    debug!(
                        "the watch of {} expired, so they are listed again",
                        plural::<K>()
                    );
                } else {
                    metrics().watch_failed(plural::<K>());
                    warn!(
                        "cannot watch {}, and will try again: {}",
                        plural::<K>(),
                        describe(&error)
                    );
                }
                sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
        }
    }
}

fn warn_of_forbidden<K: Watched>(error: &kube::Error) {
    warn!(
        "policies will not see the cluster's {}: {}",
        plural::<K>(),
        describe(error)
    );
}

fn plural<K: Watched>() -> &'static str {
    K::PATH.rsplit('/').next().unwrap_or_default()
}
