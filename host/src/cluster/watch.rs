//! Keeps a feed of each kind running, and retries every failure. `Synced` is reported only after each kind has been
//! listed in full, or is optional and forbidden by RBAC.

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
    kinds::{EndpointSlice, Namespace, Watched},
};
use crate::{
    backoff::Backoff,
    model::{Cluster, Node, Settings, service::ServiceManifest},
    telemetry::metrics,
};

const CHECK_TIMEOUT: Duration = Duration::from_secs(20);
const QUEUE: usize = 1024;
const AFTER_FAILURE: Backoff = Backoff::millis(250, 5000);
/// A server that ends each watch at once is asked no more often than this.
const WATCH_SPACING: Duration = Duration::from_millis(250);
/// A watch that lasts this long has worked, so the back-off starts again.
const HEALTHY_WATCH: Duration = Duration::from_secs(5);
const FORBIDDEN_PAUSE: Duration = Duration::from_secs(300);

/// Whether the controller can work without a watched kind.
#[derive(Clone, Copy, PartialEq)]
enum Necessity {
    Required,
    /// Roles written for upstream may not allow the watch, and the default policy does not need the kind.
    IfAllowed,
}

impl Necessity {
    fn required_if(is_required: bool) -> Self {
        if is_required {
            Self::Required
        } else {
            Self::IfAllowed
        }
    }

    /// Whether the controller may go on without the kind after this error.
    fn tolerates(self, error: &kube::Error) -> bool {
        self == Self::IfAllowed && status_code(error) == Some(403)
    }
}

/// Reports what is there, then `Synced`, then changes, until the receiver is dropped. Failures are logged and retried.
pub fn watch(client: Client, settings: &Settings) -> mpsc::Receiver<Observed> {
    let (reports, receiver) = mpsc::channel(QUEUE);
    let mut first_lists = Vec::new();
    for feed in feeds(&client, &reports, settings) {
        let (listed, first_list) = oneshot::channel();
        first_lists.push(first_list);
        let reports = reports.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = reports.closed() => {}
                () = feed.keep_current(listed) => {}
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

/// Fails unless the API server lets this account list the kinds that every controller needs.
pub async fn check_lists(client: &Client) -> anyhow::Result<()> {
    async fn check<K: Watched>(client: &Client) -> anyhow::Result<()> {
        let request = Request::new(K::PATH).list(&ListParams::default().limit(1))?;
        let listed = within(CHECK_TIMEOUT, client.request::<IgnoredAny>(request)).await;
        listed.map(drop).map_err(|error| list_error::<K>(&error))
    }
    check::<Node>(client).await?;
    check::<ServiceManifest>(client).await
}

/// The cluster as it is now.
pub async fn read_once(client: Client, settings: &Settings) -> anyhow::Result<Cluster> {
    let (reports, mut receiver) = mpsc::channel(QUEUE);
    let lists = try_join_all(
        feeds(&client, &reports, settings)
            .into_iter()
            .map(AnyFeed::list_once),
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

fn feeds(
    client: &Client,
    reports: &mpsc::Sender<Observed>,
    settings: &Settings,
) -> Vec<Box<dyn AnyFeed>> {
    fn feed<K: Watched>(
        client: &Client,
        reports: &mpsc::Sender<Observed>,
        necessity: Necessity,
    ) -> Box<dyn AnyFeed> {
        Box::new((Feed::<K>::new(client.clone(), reports.clone()), necessity))
    }
    let mut feeds = vec![
        feed::<Node>(client, reports, Necessity::Required),
        feed::<ServiceManifest>(client, reports, Necessity::Required),
    ];
    if settings.controllers.services {
        let namespaces = Necessity::required_if(settings.has_namespace_selectors());
        let endpoints = Necessity::required_if(!settings.load_balancer_profiles.is_empty());
        feeds.push(feed::<Namespace>(client, reports, namespaces));
        feeds.push(feed::<EndpointSlice>(client, reports, endpoints));
    }
    feeds
}

/// A feed of any kind.
trait AnyFeed: Send {
    fn list_once(self: Box<Self>) -> BoxFuture<'static, anyhow::Result<()>>;
    fn keep_current(self: Box<Self>, listed: oneshot::Sender<()>) -> BoxFuture<'static, ()>;
}

impl<K: Watched> AnyFeed for (Feed<K>, Necessity) {
    fn list_once(self: Box<Self>) -> BoxFuture<'static, anyhow::Result<()>> {
        let (mut feed, necessity) = *self;
        Box::pin(async move {
            match feed.list().await {
                Err(error) if necessity.tolerates(&error) => warn_of_forbidden::<K>(&error),
                Err(error) => return Err(list_error::<K>(&error)),
                Ok(()) => {}
            }
            Ok(())
        })
    }

    fn keep_current(self: Box<Self>, listed: oneshot::Sender<()>) -> BoxFuture<'static, ()> {
        Box::pin(keep_current(self.0, self.1, listed))
    }
}

async fn keep_current<K: Watched>(
    mut feed: Feed<K>,
    necessity: Necessity,
    listed: oneshot::Sender<()>,
) {
    let mut listed = Some(listed);
    let (mut failures, mut random) = (0, fastrand::Rng::new());
    loop {
        let (began, is_watch) = (Instant::now(), feed.is_listed());
        let outcome = if is_watch {
            feed.follow().await
        } else {
            feed.list().await
        };
        let is_answered = match &outcome {
            Ok(()) => true,
            Err(error) => necessity.tolerates(error),
        };
        if is_answered && let Some(listed) = listed.take() {
            let _ = listed.send(());
        }
        if is_watch && began.elapsed() > HEALTHY_WATCH {
            failures = 0;
        }
        match outcome {
            Ok(()) if is_watch => sleep_until(began + WATCH_SPACING).await,
            Ok(()) => {}
            Err(error) if necessity.tolerates(&error) => {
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
                failures += 1;
                sleep(AFTER_FAILURE.after(failures, &mut random)).await;
            }
        }
    }
}

fn list_error<K: Watched>(error: &kube::Error) -> anyhow::Error {
    anyhow!("cannot list {}: {}", plural::<K>(), describe(error))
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
