//! Keeps the tokens that calls to ARM carry.

mod bridge;
mod certificate;
mod issuer;

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use http::HeaderValue;
use tokio::{sync::Mutex, time::Instant};

use self::issuer::Issuer;
use super::{ArmError, Transport};
use crate::config::{Config, Credential, Endpoints};

/// The least time between two sign-ins, unless ARM refuses the token. Calls that fail together share one failure.
const PAUSE: Duration = Duration::from_secs(2);
/// The same, when ARM refuses the token.
const PAUSE_AFTER_A_REFUSAL: Duration = Duration::from_secs(1);
const PAUSE_WITH_A_VALID_TOKEN: Duration = Duration::from_secs(30);
/// Calls wait for a renewal, so one that hangs is given up early while the old token still serves.
const PATIENCE_WITH_A_VALID_TOKEN: Duration = Duration::from_secs(5);

pub struct SignIn {
    issuer: Issuer,
    home: Keeper,
    /// The subscription that is in another tenant, and that tenant's token.
    network: Option<(String, Keeper)>,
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
        let keeper = |credential: &Credential| Keeper {
            credential: credential.clone(),
            held: Mutex::default(),
        };
        let subscription = config.settings.network_subscription.to_lowercase();
        Self {
            issuer: Issuer {
                endpoints,
                transport,
            },
            home: keeper(&config.access.credential),
            network: config
                .access
                .network_credential
                .as_ref()
                .map(|credential| (subscription, keeper(credential))),
        }
    }

    /// The tokens for a call to this subscription, whose id is in lower case.
    pub async fn tokens(&self, subscription: &str) -> Result<Tokens, ArmError> {
        let home = self.home.token(&self.issuer).await?;
        let Some((network_subscription, keeper)) = &self.network else {
            return Ok(Tokens {
                own: home,
                auxiliary: None,
            });
        };
        let network = keeper.token(&self.issuer).await?;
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
        for keeper in [&self.home]
            .into_iter()
            .chain(self.network.as_ref().map(|(_, keeper)| keeper))
        {
            let was_sent = |token: &HeaderValue| {
                *token == refused.own || refused.auxiliary.as_ref() == Some(token)
            };
            let mut held = keeper.held.lock().await;
            if let Some(held) = held
                .as_mut()
                .filter(|held| held.token.as_ref().is_ok_and(was_sent))
            {
                (held.renew_at, held.expires_at) = (held.obtained_at, held.obtained_at);
            }
        }
    }
}

struct Keeper {
    credential: Credential,
    held: Mutex<Option<Held>>,
}

struct Held {
    token: Result<HeaderValue, ArmError>,
    obtained_at: Instant,
    renew_at: Instant,
    expires_at: Instant,
}

impl Keeper {
    async fn token(&self, issuer: &Issuer) -> Result<HeaderValue, ArmError> {
        let mut held = self.held.lock().await;
        if let Some(held) = held.as_ref().filter(|held| Instant::now() < held.renew_at) {
            return held.token.clone();
        }
        if let Some(old) = held.as_ref() {
            tokio::time::sleep_until(old.obtained_at + PAUSE_AFTER_A_REFUSAL).await;
        }
        // Boxed, because every call's future would otherwise be as large as a sign-in's.
        let signing_in = Box::pin(self.sign_in(issuer));
        let outcome = if held
            .as_ref()
            .is_some_and(|old| Instant::now() + PATIENCE_WITH_A_VALID_TOKEN < old.expires_at)
        {
            let late = |_| {
                ArmError::unsent(
                    "SignInFailed",
                    "the renewal of the token is taking too long",
                )
            };
            tokio::time::timeout(PATIENCE_WITH_A_VALID_TOKEN, signing_in)
                .await
                .map_err(late)
                .flatten()
        } else {
            signing_in.await
        };
        let now = Instant::now();
        let new = match (outcome, held.take().filter(|old| now < old.expires_at)) {
            (Ok((token, lifetime)), _) => Held {
                token: Ok(token),
                obtained_at: now,
                renew_at: now + PAUSE.max(lifetime / 2),
                expires_at: now + lifetime,
            },
            (Err(error), Some(old)) => {
                tracing::warn!("{error}; the old token is still valid");
                Held {
                    renew_at: old.expires_at.min(now + PAUSE_WITH_A_VALID_TOKEN),
                    ..old
                }
            }
            (Err(error), None) => Held {
                token: Err(error),
                obtained_at: now,
                renew_at: now + PAUSE,
                expires_at: now,
            },
        };
        held.insert(new).token.clone()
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
