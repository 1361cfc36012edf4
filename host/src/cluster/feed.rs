//! Lists and watches one kind, and reports only changes of the fields that are kept. An object that cannot be parsed is
//! never reported as deleted. Objects are reported while a page of the list is parsed, so a list takes the memory of one
//! page's bytes, where kube's own watcher holds the page as bytes, as text and as objects. The benchmark `restart-5000`
//! measures that peak.

use std::{marker::PhantomData, pin::pin, time::Duration};

use futures::AsyncBufReadExt;
use kube::{
    Client,
    api::{ListParams, WatchParams},
    core::{Request, Status},
};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{sync::mpsc, time::timeout};
use tracing::warn;

use super::{Observed, api::within, kinds::Watched};
use crate::model::{InternedStr, Metadata};

/// A page of real Nodes is then a few MiB.
const PAGE_SIZE: u32 = 250;
const PAGE_TIMEOUT: Duration = Duration::from_secs(65);
/// The server sends a bookmark every minute, so a longer silence may be a dead connection.
const MAX_SILENCE: Duration = Duration::from_secs(75);

pub struct Feed<K> {
    client: Client,
    reports: mpsc::Sender<Observed>,
    /// The last report on each object.
    known: FxHashMap<InternedStr, Observed>,
    /// Where a watch resumes. Empty until a list is complete, and again once the server has forgotten that point.
    version: String,
    kind: PhantomData<fn() -> K>,
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMetadata,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMetadata {
    resource_version: String,
    r#continue: String,
}

#[derive(Deserialize)]
struct WatchEvent<T> {
    #[serde(rename = "type")]
    kind: EventKind,
    object: T,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum EventKind {
    Added,
    Modified,
    Deleted,
    Error,
    /// A bookmark, or a type that is unknown here. Either only advances the resource version.
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct OnlyMetadata {
    metadata: Metadata,
}

struct Parsed {
    key: InternedStr,
    version: Option<String>,
    report: Observed,
}

impl<K: Watched> Feed<K> {
    pub fn new(client: Client, reports: mpsc::Sender<Observed>) -> Self {
        Self {
            client,
            reports,
            known: FxHashMap::default(),
            version: String::new(),
            kind: PhantomData,
        }
    }

    pub fn is_listed(&self) -> bool {
        !self.version.is_empty()
    }

    /// Reports every object, then those that are gone. A list that breaks off reports none as gone.
    pub async fn list(&mut self) -> kube::Result<()> {
        let mut parameters = ListParams::default().limit(PAGE_SIZE);
        parameters.label_selector = K::LABEL_SELECTOR.map(String::from);
        let (mut seen, mut bytes) = (FxHashSet::default(), Vec::new());
        let version = loop {
            let request = Request::new(K::PATH)
                .list(&parameters)
                .map_err(kube::Error::BuildRequest)?;
            bytes.clear();
            within(PAGE_TIMEOUT, async {
                // `read_to_end` would zero all the spare capacity again each time that it has to wait.
                let body = self.client.request_stream(request).await?;
                futures::io::copy_buf(body, &mut bytes)
                    .await
                    .map_err(kube::Error::ReadEvents)
            })
            .await?;
            let page: Page = serde_json::from_slice(&bytes).map_err(kube::Error::SerdeError)?;
            for item in page.items.into_iter().flatten() {
                let Parsed { key, report, .. } = self.parse(item)?;
                seen.insert(key.clone());
                self.report(key, report).await;
            }
            if page.metadata.r#continue.is_empty() {
                break page.metadata.resource_version;
            }
            parameters.continue_token = Some(page.metadata.r#continue);
        };
        let gone: Vec<_> = self
            .known
            .extract_if(|key, _| !seen.contains(key))
            .collect();
        for (_, last) in gone {
            self.send(last.into_gone()).await;
        }
        self.version = version;
        Ok(())
    }

    /// Reports changes until the server ends the watch.
    pub async fn follow(&mut self) -> kube::Result<()> {
        let outcome = self.read_events().await;
        // 410 is a version that is too old, and 504 one that is too new, as after etcd is restored.
        let must_list = match &outcome {
            Err(kube::Error::Api(status)) => matches!(status.code, 410 | 504),
            Err(kube::Error::SerdeError(_)) => true,
            _ => false,
        };
        if must_list {
            self.version.clear();
        }
        outcome
    }

    async fn read_events(&mut self) -> kube::Result<()> {
        let parameters = WatchParams {
            label_selector: K::LABEL_SELECTOR.map(String::from),
            ..WatchParams::default()
        };
        let request = Request::new(K::PATH)
            .watch(&parameters, &self.version)
            .map_err(kube::Error::BuildRequest)?;
        let client = self.client.clone();
        let mut body = pin!(within(PAGE_TIMEOUT, client.request_stream(request)).await?);
        let mut line = Vec::new();
        loop {
            line.clear();
            let Ok(read) = timeout(MAX_SILENCE, body.read_until(b'\n', &mut line)).await else {
                return Ok(());
            };
            read.map_err(kube::Error::ReadEvents)?;
            if !line.ends_with(b"\n") {
                return Ok(());
            }
            self.handle_event(&line).await?;
        }
    }

    async fn handle_event(&mut self, line: &[u8]) -> kube::Result<()> {
        // Most lines are parsed once. An error event, or an object that cannot be parsed, takes a second pass.
        let (kind, parsed) = match serde_json::from_slice::<WatchEvent<K>>(line) {
            Ok(WatchEvent { kind, object }) if kind != EventKind::Error => {
                (kind, parsed_from(object))
            }
            _ => {
                let WatchEvent::<&RawValue> { kind, object } =
                    serde_json::from_slice(line).map_err(kube::Error::SerdeError)?;
                if kind == EventKind::Error {
                    let status: Status =
                        serde_json::from_str(object.get()).map_err(kube::Error::SerdeError)?;
                    return Err(kube::Error::Api(status.boxed()));
                }
                (kind, self.parse(object)?)
            }
        };
        let Parsed {
            key,
            version,
            report,
        } = parsed;
        match kind {
            EventKind::Deleted => {
                let last = self.known.remove(&key).unwrap_or(report);
                self.send(last.into_gone()).await;
            }
            EventKind::Added | EventKind::Modified if self.known.get(&key) != Some(&report) => {
                self.report(key, report).await
            }
            _ => {}
        }
        if let Some(version) = version {
            self.version = version;
        }
        Ok(())
    }

    /// An object that cannot be parsed stays as it was last seen.
    fn parse(&self, json: &RawValue) -> kube::Result<Parsed> {
        let cause = match serde_json::from_str::<K>(json.get()) {
            Ok(object) => return Ok(parsed_from(object)),
            Err(cause) => cause.to_string(),
        };
        let OnlyMetadata { mut metadata } =
            serde_json::from_str(json.get()).map_err(kube::Error::SerdeError)?;
        warn!(kind = K::PATH, name = %metadata.name, cause, "cannot read an object");
        let (key, version) = (metadata.key(), metadata.resource_version.take());
        let report = self
            .known
            .get(&key)
            .cloned()
            .unwrap_or_else(|| K::unreadable(metadata, &cause));
        Ok(Parsed {
            key,
            version,
            report,
        })
    }

    async fn report(&mut self, key: InternedStr, report: Observed) {
        let last = self
            .known
            .insert(key, report.clone())
            .map(Observed::into_gone);
        // An EndpointSlice may have been handed to another Service.
        if let Some(gone) = last.filter(|gone| *gone != report.clone().into_gone()) {
            self.send(gone).await;
        }
        self.send(report).await;
    }

    async fn send(&self, report: Observed) {
        // Sending fails only once the receiver is dropped, and `watch` then stops this feed.
        let _ = self.reports.send(report).await;
    }
}

fn parsed_from<K: Watched>(mut object: K) -> Parsed {
    let metadata = object.metadata();
    let (key, version) = (metadata.key(), metadata.resource_version.take());
    Parsed {
        key,
        version,
        report: object.into_observed(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{cluster::kinds::EndpointSlice, model::service::ServiceManifest};

    /// What a feed reports for these watch events, and where it would resume.
    async fn reports<K: Watched>(events: &[(&str, Value)]) -> (Vec<Observed>, String) {
        let client =
            Client::try_from(kube::Config::new("http://127.0.0.1:1".parse().unwrap())).unwrap();
        let (sender, mut receiver) = mpsc::channel(16);
        let mut feed = Feed::<K>::new(client, sender);
        for (kind, object) in events {
            feed.handle_event(
                json!({"type": kind, "object": object})
                    .to_string()
                    .as_bytes(),
            )
            .await
            .unwrap();
        }
        (
            std::iter::from_fn(|| receiver.try_recv().ok()).collect(),
            feed.version,
        )
    }

    #[tokio::test]
    async fn an_object_that_cannot_be_parsed_is_never_taken_for_deleted() {
        let service = |name: &str, protocol: &str| {
            let spec =
                json!({"type": "LoadBalancer", "ports": [{"port": 80, "protocol": protocol}]});
            json!({"metadata": {"name": name, "finalizers": ["ours"]}, "spec": spec})
        };
        let (reports, version) = reports::<ServiceManifest>(&[
            ("ADDED", service("known", "TCP")),
            ("MODIFIED", service("known", "QUIC")),
            ("ADDED", service("new", "QUIC")),
            ("BOOKMARK", json!({"metadata": {"resourceVersion": "9"}})),
        ])
        .await;
        let [Observed::Service(known), Observed::Service(new)] = &reports[..] else {
            panic!("{reports:?}")
        };
        assert!(
            known.problems.is_empty() && new.is_load_balancer() && new.problems[0].contains("QUIC")
        );
        assert_eq!(version, "9");
    }

    #[tokio::test]
    async fn a_slice_that_moves_leaves_its_old_service() {
        let slice = |service| json!({"metadata": {"name": "slice", "labels": {"kubernetes.io/service-name": service}}});
        let (reports, _) =
            reports::<EndpointSlice>(&[("ADDED", slice("a")), ("MODIFIED", slice("b"))]).await;
        assert_eq!(
            reports[1],
            Observed::EndpointsGone {
                service: "default/a".into(),
                slice: "slice".into()
            }
        );
        assert!(
            matches!(&reports[2], Observed::Endpoints { service, .. } if service.as_str() == "default/b")
        );
    }
}
