//! Keeps the tokens that calls to ARM carry. A token is renewed at half its lifetime, and stays in use while renewals fail.

mod certificate;
mod http_client;
mod issuer;

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use http::HeaderValue;
use tokio::{sync::Mutex, time::Instant};

use self::issuer::Issuer;
use super::{ArmError, Transport};
use crate::config::{Config, Credential, Endpoints};

/// The least time between two sign-ins, unless ARM refuses the token. Calls that fail together share one failure.
const PAUSE_BETWEEN_SIGN_INS: Duration = Duration::from_secs(2);
/// The least time between two sign-ins when ARM refuses the token.
const PAUSE_AFTER_A_REFUSAL: Duration = Duration::from_secs(1);
/// Between failed renewals, while the old token is still valid.
const PAUSE_WITH_A_VALID_TOKEN: Duration = Duration::from_secs(30);
/// Calls wait for a renewal, so one that hangs is given up early while the old token still serves.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(5);

pub struct SignIn {
    issuer: Issuer,
    home: TokenCache,
    /// The subscription that is in another tenant, and that tenant's token.
    network: Option<(String, TokenCache)>,
}

pub struct Tokens {
    own: HeaderValue,
    /// The other tenant's, for resources that refer across tenants.
    auxiliary: Option<HeaderValue>,
}

impl Tokens {
    pub fn headers(&self) -> Vec<(&'static str, HeaderValue)> {
        let auxiliary = self
            .auxiliary
            .clone()
            .map(|token| ("x-ms-authorization-auxiliary", token));
        [("authorization", self.own.clone())]
            .into_iter()
            .chain(auxiliary)
            .collect()
    }
}

impl SignIn {
    pub fn new(config: &Config, endpoints: Endpoints, transport: Arc<dyn Transport>) -> Self {
        let cache = |credential: &Credential| TokenCache {
            credential: credential.clone(),
            cached: Mutex::default(),
        };
        let subscription = config.settings.network_subscription.to_lowercase();
        Self {
            issuer: Issuer {
                endpoints,
                transport,
            },
            home: cache(&config.access.credential),
            network: config
                .access
                .network_credential
                .as_ref()
                .map(|credential| (subscription, cache(credential))),
        }
    }

    /// The tokens for a call to this subscription, whose id is in lower case.
    pub async fn tokens(&self, subscription: &str) -> Result<Tokens, ArmError> {
        let home = self.home.token(&self.issuer).await?;
        let Some((network_subscription, cache)) = &self.network else {
            return Ok(Tokens {
                own: home,
                auxiliary: None,
            });
        };
        let network = cache.token(&self.issuer).await?;
        let (own, auxiliary) = if subscription == network_subscription {
            (network, home)
        } else {
            (home, network)
        };
        Ok(Tokens {
            own,
            auxiliary: Some(auxiliary),
        })
    }

    /// Forgets tokens that ARM refused, unless another call has already replaced them.
    pub async fn discard(&self, refused: &Tokens) {
        for cache in [&self.home]
            .into_iter()
            .chain(self.network.as_ref().map(|(_, cache)| cache))
        {
            let was_sent = |token: &HeaderValue| {
                *token == refused.own || refused.auxiliary.as_ref() == Some(token)
            };
            let mut cached = cache.cached.lock().await;
            if let Some(cached) = cached
                .as_mut()
                .filter(|cached| cached.token.as_ref().is_ok_and(was_sent))
            {
                (cached.renew_at, cached.expires_at) = (cached.obtained_at, cached.obtained_at);
            }
        }
    }
}

struct TokenCache {
    credential: Credential,
    cached: Mutex<Option<CachedToken>>,
}

struct CachedToken {
    token: Result<HeaderValue, ArmError>,
    obtained_at: Instant,
    renew_at: Instant,
    expires_at: Instant,
}

impl TokenCache {
    async fn token(&self, issuer: &Issuer) -> Result<HeaderValue, ArmError> {
        let mut cached = self.cached.lock().await;
        if let Some(cached) = cached
            .as_ref()
            .filter(|cached| Instant::now() < cached.renew_at)
        {
            return cached.token.clone();
        }
        if let Some(old) = cached.as_ref() {
            tokio::time::sleep_until(old.obtained_at + PAUSE_AFTER_A_REFUSAL).await;
        }
        // Boxed, because every call's future would otherwise be as large as a sign-in's.
        let signing_in = Box::pin(self.sign_in(issuer));
        let outcome = if cached
            .as_ref()
            .is_some_and(|old| Instant::now() + RENEWAL_TIMEOUT < old.expires_at)
        {
            let late = |_| {
                ArmError::unsent(
                    "SignInFailed",
                    "the renewal of the token is taking too long",
                )
            };
            tokio::time::timeout(RENEWAL_TIMEOUT, signing_in)
                .await
                .map_err(late)
                .flatten()
        } else {
            signing_in.await
        };
        let now = Instant::now();
        let new = match (outcome, cached.take().filter(|old| now < old.expires_at)) {
            (Ok((token, lifetime)), _) => CachedToken {
                token: Ok(token),
                obtained_at: now,
                renew_at: now + PAUSE_BETWEEN_SIGN_INS.max(lifetime / 2),
                expires_at: now + lifetime,
            },
            (Err(error), Some(old)) => {
                tracing::warn!("{error}; the old token is still valid");
                CachedToken {
                    renew_at: old.expires_at.min(now + PAUSE_WITH_A_VALID_TOKEN),
                    ..old
                }
            }
            (Err(error), None) => CachedToken {
                token: Err(error),
                obtained_at: now,
                renew_at: now + PAUSE_BETWEEN_SIGN_INS,
                expires_at: now,
            },
        };
        cached.insert(new).token.clone()
    }

    async fn sign_in(&self, issuer: &Issuer) -> Result<(HeaderValue, Duration), ArmError> {
        let signed_in = async {
            let (token, lifetime) = issuer.issue(&self.credential).await?;
            anyhow::Ok((bearer(token.expose())?, lifetime))
        };
        signed_in.await.map_err(|error| {
            ArmError::unsent(
                "SignInFailed",
                format!(
                    "cannot sign in with {}: {error:#}",
                    self.credential.method()
                ),
            )
        })
    }
}

fn bearer(token: &str) -> anyhow::Result<HeaderValue> {
    let header = HeaderValue::try_from(format!("Bearer {token}"))
        .ok()
        .filter(|_| !token.is_empty());
    let mut header = header.context("the reply holds no usable token")?;
    header.set_sensitive(true);
    Ok(header)
}
