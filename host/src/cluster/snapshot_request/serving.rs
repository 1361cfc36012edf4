//! The leader's side of a `SnapshotRequest`. It makes one answer at a time, bounds what commands can make it write to
//! etcd, and has no failure that reaches the rest of the controller.

use std::{convert::Infallible, pin::pin, time::Duration};

use anyhow::{Result, anyhow, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use futures::TryStreamExt;
use jiff::Timestamp;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};
use tracing::{debug, warn};

use super::{AnswerPart, MAX_ANSWER, PART_SIZE, SnapshotRequest, SnapshotRequestStatus, TIMEOUT};
use crate::{
    cluster::api::{is_installed, plain_error, within},
    fence::Fence,
    input,
};

const QUEUE: usize = 16;
const CRD_POLL_INTERVAL: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(5);
/// No command waits this long, so an older request is deleted.
const ABANDONED_SECONDS: i64 = 600;
/// The sustained rate of answers. It is low because etcd keeps a deleted object until its next compaction.
const BYTES_PER_SECOND: f64 = (128 << 10) as f64;
const BURST: Duration = Duration::from_secs(240);
/// The least that one answer takes from the budget, since even a small one needs several API calls.
const MIN_COST: Duration = Duration::from_secs(1);

pub struct Server {
    pub client: Client,
    pub fence: Fence,
    pub host: String,
    pub class: Option<String>,
    /// How long each request is left for another controller of the same class to take.
    pub delay: Duration,
}

impl Server {
    pub async fn run<F>(self, answer: impl Fn() -> F) -> Infallible
    where
        F: Future<Output = Result<Vec<u8>>>,
    {
        let (queue, mut queued) = mpsc::channel::<String>(QUEUE);
        let answer_each = async {
            let mut budget = AnswerBudget(Instant::now());
            while let Some(name) = queued.recv().await {
                let made = async {
                    budget.check()?;
                    let bytes = answer().await?;
                    budget.spend(bytes.len());
                    self.send(&name, &bytes).await
                };
                self.finish(&name, made.await.err()).await;
            }
        };
        tokio::join!(self.take_requests(queue), answer_each).0
    }

    fn requests(&self) -> Api<SnapshotRequest> {
        Api::all(self.client.clone())
    }

    async fn take_requests(&self, queue: mpsc::Sender<String>) -> Infallible {
        let mut last_problem = String::new();
        loop {
            while !is_installed::<SnapshotRequest>(&self.client, TIMEOUT)
                .await
                .unwrap_or(false)
            {
                sleep(CRD_POLL_INTERVAL).await;
            }
            if let Err(error) = self.follow(&queue).await {
                let problem = error.to_string();
                if problem != last_problem {
                    warn!("cannot watch SnapshotRequests, so commands get no answer: {problem}");
                }
                last_problem = problem;
            }
            sleep(RETRY).await;
        }
    }

    async fn follow(&self, queue: &mpsc::Sender<String>) -> watcher::Result<()> {
        let config = watcher::Config::default().page_size(QUEUE as u32);
        let mut requests = pin!(watcher(self.requests(), config).applied_objects());
        loop {
            match requests.try_next().await {
                Ok(Some(request)) => self.take(request, queue).await,
                Ok(None) => return Ok(()),
                // The watcher lists again by itself.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                Err(error) => return Err(error),
            }
        }
    }

    async fn take(&self, request: SnapshotRequest, queue: &mpsc::Sender<String>) {
        let name = request.name_any();
        if request.status.is_some() || request.spec.load_balancer_class != self.class {
            let age = (request.creation_timestamp())
                .map(|created| Timestamp::now().as_second() - created.0.as_second());
            if age > Some(ABANDONED_SECONDS) {
                self.finish(&name, None).await;
            }
            return;
        }
        sleep(self.delay).await;
        // With the version, only one controller's write succeeds.
        let version = request.resource_version();
        if let Err(error) = self.write(&name, version, self.status()).await {
            return debug!("SnapshotRequest {name} was not taken: {error}");
        }
        if queue.try_send(name.clone()).is_err() {
            let busy = anyhow!("too many are asking at once; ask again");
            self.finish(&name, Some(busy)).await;
        }
    }

    async fn send(&self, name: &str, answer: &[u8]) -> Result<()> {
        ensure!(
            answer.len() <= MAX_ANSWER,
            "its snapshot and policies are larger than {}; read Azure directly with --cloud-config",
            input::size(MAX_ANSWER)
        );
        let parts = answer.chunks(PART_SIZE);
        let of = parts.len() as i32;
        for (data, number) in parts.zip(1..) {
            let data = STANDARD.encode(data);
            let status = SnapshotRequestStatus {
                part: Some(AnswerPart { number, of, data }),
                ..self.status()
            };
            self.write(name, None, status).await?;
        }
        Ok(())
    }

    /// Reports the error, if any, and deletes the request. The command's watch delivers every version of the object, so
    /// the deletion need not wait for it.
    async fn finish(&self, name: &str, error: Option<anyhow::Error>) {
        if let Some(error) = error {
            debug!("SnapshotRequest {name} gets no answer: {error:#}");
            let status = SnapshotRequestStatus {
                error: Some(format!("{error:#}")),
                ..self.status()
            };
            let _ = self.write(name, None, status).await;
        }
        if self.fence.is_open() {
            let (requests, options) = (self.requests(), DeleteParams::default());
            let _ = within(TIMEOUT, requests.delete(name, &options)).await;
        }
    }

    fn status(&self) -> SnapshotRequestStatus {
        SnapshotRequestStatus {
            controller: self.host.clone(),
            ..SnapshotRequestStatus::default()
        }
    }

    async fn write(
        &self,
        name: &str,
        version: Option<String>,
        status: SnapshotRequestStatus,
    ) -> Result<()> {
        ensure!(self.fence.is_open(), "it no longer leads");
        let mut patch = json!({"status": status});
        if let Some(version) = version {
            patch["metadata"] = json!({"resourceVersion": version});
        }
        let (requests, options) = (self.requests(), PatchParams::default());
        let patch = Patch::Merge(patch);
        let written = within(TIMEOUT, requests.patch_status(name, &options, &patch)).await;
        written.map(drop).map_err(plain_error)
    }
}

/// Limits the bytes of answers to [`BYTES_PER_SECOND`], after a burst. It holds the time at which the answers so far
/// would have been written at that rate.
struct AnswerBudget(Instant);

impl AnswerBudget {
    fn check(&self) -> Result<()> {
        let wait = self.0.saturating_duration_since(Instant::now() + BURST);
        ensure!(
            wait.is_zero(),
            "it has been asked too often; ask again in {} s, or save a snapshot and ask that",
            wait.as_secs() + 1
        );
        Ok(())
    }

    fn spend(&mut self, bytes: usize) {
        let cost = Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND);
        self.0 = self.0.max(Instant::now()) + cost.max(MIN_COST);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn however_often_it_is_asked_it_writes_little_in_ten_minutes_and_keeps_answering() {
        let (mut budget, mut mebibytes) = (AnswerBudget(Instant::now()), 0);
        for _ in 0..6000 {
            if budget.check().is_ok() {
                budget.spend(1 << 20);
                mebibytes += 1;
            }
            sleep(Duration::from_millis(100)).await;
        }
        assert!((75..=110).contains(&mebibytes), "{mebibytes}");
    }
}
