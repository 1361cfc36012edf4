//! Authenticates and authorises callers of `/metrics` with a TokenReview and a SubjectAccessReview, as Kubernetes' own
//! components do. A review that fails never grants access.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec, UserInfo},
    authorization::v1::{NonResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::{Api, Client, api::PostParams};
use sha2::{Digest, Sha256};
use tokio::{sync::Semaphore, time::Instant};
use tracing::warn;

use super::api::{describe, within};
use crate::telemetry::server::{AccessDecision, Authorizer};

const CACHE_TIME: Duration = Duration::from_secs(10);
const CACHE_SIZE: usize = 256;
/// Callers must not be able to crowd out the controller's own requests.
const CONCURRENCY: usize = 2;
const TIMEOUT: Duration = Duration::from_secs(8);

/// By the token's digest and the path.
type Answers = HashMap<(Vec<u8>, String), (AccessDecision, Instant)>;

pub struct Reviewer {
    client: Client,
    answers: Mutex<Answers>,
    slots: Semaphore,
}

#[async_trait]
impl Authorizer for Reviewer {
    async fn review(&self, token: Option<&str>, path: &str) -> AccessDecision {
        let key = (
            Sha256::digest(token.unwrap_or_default()).to_vec(),
            path.to_owned(),
        );
        if let Some((access, _)) = self.fresh_answers().get(&key) {
            return *access;
        }
        match within(TIMEOUT, self.ask(token, path)).await {
            Ok(access) => {
                let mut answers = self.fresh_answers();
                if answers.len() < CACHE_SIZE {
                    answers.insert(key, (access, Instant::now()));
                }
                access
            }
            Err(error) => {
                warn!("cannot check who may read {path}: {}", describe(&error));
                AccessDecision::Undecided
            }
        }
    }
}

impl Reviewer {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            answers: Mutex::default(),
            slots: Semaphore::new(CONCURRENCY),
        }
    }

    fn fresh_answers(&self) -> MutexGuard<'_, Answers> {
        let mut answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        answers.retain(|_, (_, given)| given.elapsed() < CACHE_TIME);
        answers
    }

    async fn ask(&self, token: Option<&str>, path: &str) -> kube::Result<AccessDecision> {
        let _slot = self.slots.acquire().await;
        let Some(user) = self.identify(token).await? else {
            return Ok(AccessDecision::UnknownCaller);
        };
        let spec = SubjectAccessReviewSpec {
            user: user.username,
            uid: user.uid,
            groups: user.groups,
            extra: user.extra,
            non_resource_attributes: Some(NonResourceAttributes {
                path: Some(path.into()),
                verb: Some("get".into()),
            }),
            resource_attributes: None,
        };
        let review = SubjectAccessReview {
            spec,
            ..SubjectAccessReview::default()
        };
        let answer = Api::all(self.client.clone())
            .create(&PostParams::default(), &review)
            .await?;
        Ok(if answer.status.is_some_and(|status| status.allowed) {
            AccessDecision::Allowed
        } else {
            AccessDecision::Forbidden
        })
    }

    async fn identify(&self, token: Option<&str>) -> kube::Result<Option<UserInfo>> {
        let Some(token) = token else {
            return Ok(Some(UserInfo {
                username: Some("system:anonymous".into()),
                groups: Some(vec!["system:unauthenticated".into()]),
                ..UserInfo::default()
            }));
        };
        let spec = TokenReviewSpec {
            token: Some(token.into()),
            audiences: None,
        };
        let review = TokenReview {
            spec,
            ..TokenReview::default()
        };
        let answer = Api::all(self.client.clone())
            .create(&PostParams::default(), &review)
            .await?;
        Ok(answer
            .status
            .filter(|status| status.authenticated == Some(true))
            .and_then(|status| status.user))
    }
}
