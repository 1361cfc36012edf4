//! From a spec to a link of the chain: fetch, verify, compile, validate, try.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail};

use crate::{
    cluster::pool_policy::{OciSource, PoolPolicySpec, Source, Store},
    model::{Snapshot, Topology},
    policy::{self, Chain, Link, MAX_COMPONENT_SIZE, Program, Report, oci::Artifact},
};

const FETCH_LIMIT: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Failure {
    /// The step that failed, as the reason of the Ready condition.
    pub reason: &'static str,
    pub message: String,
}

impl Failure {
    fn of<E: std::fmt::Display>(reason: &'static str) -> impl FnOnce(E) -> Self {
        move |error| Self {
            reason,
            message: format!("{error:#}"),
        }
    }
}

/// One look at a policy's source.
pub(super) struct Attempt {
    pub name: String,
    pub spec: PoolPolicySpec,
    /// The program in use, if it came from this same source.
    pub at_hand: Option<Arc<Program>>,
    /// A digest that has already been accepted or rejected with this spec.
    pub judged: Option<String>,
}

pub(super) enum Outcome {
    Unfetched(Failure),
    /// The source still holds the digest that was judged.
    Unchanged,
    Rejected {
        digest: String,
        failure: Failure,
    },
    Accepted {
        digest: String,
        link: Link,
        report: Option<Box<Report>>,
    },
}

/// The cluster and the chain that a candidate is tried in.
pub(super) struct Trial {
    pub snapshot: Snapshot,
    pub before: Vec<Link>,
    pub after: Vec<Link>,
}

enum Content {
    Compiled(Arc<Program>),
    Bytes(Vec<u8>),
}

impl Attempt {
    /// `trial` is awaited only if there is something new to try.
    pub async fn run(self, store: &Store, trial: impl Future<Output = Option<Trial>>) -> Outcome {
        let fetched = tokio::time::timeout(FETCH_LIMIT, self.fetch(store)).await;
        let fetched = fetched.unwrap_or_else(|_| {
            Err(anyhow!(
                "the component did not arrive within {FETCH_LIMIT:?}"
            ))
        });
        let content = match fetched {
            Ok(Some(content)) => content,
            Ok(None) => return Outcome::Unchanged,
            Err(error) => return Outcome::Unfetched(Failure::of("FetchFailed")(error)),
        };
        let digest = match &content {
            Content::Compiled(program) => program.digest.clone(),
            Content::Bytes(bytes) => policy::digest(bytes),
        };
        if self.judged.as_ref() == Some(&digest) {
            return Outcome::Unchanged;
        }
        match self.judge(content, &digest, trial).await {
            Ok((link, report)) => Outcome::Accepted {
                digest,
                link,
                report: report.map(Box::new),
            },
            Err(failure) => Outcome::Rejected { digest, failure },
        }
    }

    /// `None` where it is plain without a download that nothing has changed.
    async fn fetch(&self, store: &Store) -> anyhow::Result<Option<Content>> {
        let pin = self.spec.pinned_digest();
        if let Some(program) = self
            .at_hand
            .as_ref()
            .filter(|program| pin.as_ref() == Some(&program.digest))
        {
            return Ok(Some(Content::Compiled(program.clone())));
        }
        match &self.spec.source {
            Source {
                builtin: Some(name),
                config_map: None,
                oci: None,
            } => {
                let name = name.clone();
                Ok(Some(Content::Compiled(
                    blocking(move || Program::built_in(&name)).await??,
                )))
            }
            Source {
                builtin: None,
                config_map: Some(key),
                oci: None,
            } => Ok(Some(Content::Bytes(store.component(key).await?))),
            Source {
                builtin: None,
                config_map: None,
                oci: Some(source),
            } => self.pull(source, store).await,
            _ => bail!("spec.source must give exactly one of builtin, configMap and oci"),
        }
    }

    async fn pull(&self, source: &OciSource, store: &Store) -> anyhow::Result<Option<Content>> {
        let mut artifact = Artifact::at(&source.reference, source.plain_http)?;
        if let Some(secret) = &source.pull_secret {
            let config = store.docker_config(secret).await?;
            artifact = artifact
                .with_pull_secret(&config)
                .with_context(|| format!("cannot use Secret {secret}"))?;
        }
        let layer = artifact.layer().await?;
        Ok(match &self.at_hand {
            _ if self.judged.as_ref() == Some(&layer.digest) => None,
            Some(program) if program.digest == layer.digest => {
                Some(Content::Compiled(program.clone()))
            }
            _ => Some(Content::Bytes(
                artifact.download(&layer, MAX_COMPONENT_SIZE).await?,
            )),
        })
    }

    async fn judge(
        self,
        content: Content,
        digest: &str,
        trial: impl Future<Output = Option<Trial>>,
    ) -> Result<(Link, Option<Report>), Failure> {
        if let Some(pin) = self.spec.pinned_digest().filter(|pin| pin != digest) {
            let message = format!(
                "the source holds {digest}, but spec.sha256 asks for {pin}; correct one of them"
            );
            return Err(Failure {
                reason: "DigestMismatch",
                message,
            });
        }
        let PoolPolicySpec {
            settings,
            mode,
            allow,
            ..
        } = self.spec;
        let link = blocking(move || {
            let program = match content {
                Content::Compiled(program) => program,
                Content::Bytes(bytes) => {
                    Program::load(&bytes).map_err(Failure::of("InvalidComponent"))?
                }
            };
            program
                .validate(&settings)
                .map_err(Failure::of("InvalidSettings"))?;
            Ok(Link {
                name: self.name.as_str().into(),
                program: Ok(program),
                settings,
                mode,
                allow,
            })
        });
        let link = link.await.map_err(Failure::of("InvalidComponent"))??;
        let Some(trial) = trial.await else {
            return Ok((link, None));
        };
        let candidate = link.clone();
        let report = blocking(move || trial.report_on(candidate))
            .await
            .map_err(Failure::of("TrialFailed"))?;
        match report.error {
            Some(message) => Err(Failure {
                reason: "TrialFailed",
                message,
            }),
            None => Ok((link, Some(report))),
        }
    }
}

impl Trial {
    fn report_on(self, candidate: Link) -> Report {
        let position = self.before.len();
        let chain = Chain::new(
            self.before
                .into_iter()
                .chain([candidate])
                .chain(self.after)
                .collect(),
        );
        chain
            .evaluate(&Topology::new(&self.snapshot))
            .reports
            .swap_remove(position)
    }
}

/// Stands in the chain for a policy that is not loaded. If enforced, it freezes what the policy governs.
pub(super) fn unloaded(name: &str, spec: &PoolPolicySpec, cause: String) -> Link {
    Link {
        name: name.into(),
        program: Err(cause),
        settings: spec.settings.clone(),
        mode: spec.mode,
        allow: spec.allow,
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> anyhow::Result<T> {
    Ok(tokio::task::spawn_blocking(work).await?)
}
