//! The ARM client. It reads the time only from tokio and draws only from its seed, so it runs under virtual time.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::Method;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use url::Url;

use super::{
    ArmError, Transport,
    budget::Budget,
    discovery,
    exchange::Call,
    operation::Operations,
    outage::CircuitBreaker,
    route::{self, Route, Verb},
    sign_in::SignIn,
    transport::HttpTransport,
};
use crate::{config::Config, fence::Fence};

const MAX_PAGES: usize = 10_000;

#[derive(Clone)]
pub struct Arm {
    pub(super) shared: Arc<Shared>,
    /// A write is sent only while all are open.
    pub(super) fences: Arc<[Fence]>,
    pub(super) is_urgent: bool,
}

pub(super) struct Shared {
    pub transport: Arc<dyn Transport>,
    pub sign_in: SignIn,
    pub budget: Budget,
    /// For Network and for Compute.
    breakers: [CircuitBreaker; 2],
    pub random: Mutex<fastrand::Rng>,
    pub user_agent: String,
    pub operations: Mutex<Operations>,
    endpoint: Url,
    azure_stack: bool,
}

#[derive(Clone, Debug)]
pub struct Write {
    pub method: Method,
    pub path: String,
    pub body: Option<Value>,
    pub condition: Condition,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    None,
    Matches(String),
    Absent,
}

/// The result of a write that has succeeded.
#[derive(Clone, Debug)]
pub struct Written {
    pub resource: Option<Value>,
    /// Whether `resource` shows the end of the operation. If not, it is from the reply that accepted the write, and its
    /// ETag may be stale.
    pub is_final: bool,
}

/// Items stay text until their turn, so that a large page is never held as a tree.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<'a> {
    #[serde(borrow)]
    value: Vec<&'a RawValue>,
    next_link: Option<String>,
}

impl Arm {
    /// Finds the cloud's endpoints. The first call signs in.
    pub async fn connect(config: &Config) -> anyhow::Result<Self> {
        Self::with_transport(config, Arc::new(HttpTransport::new()?), fastrand::u64(..)).await
    }

    /// Like `connect`, but every request, those for tokens too, goes to `transport`.
    pub async fn with_transport(
        config: &Config,
        transport: Arc<dyn Transport>,
        seed: u64,
    ) -> anyhow::Result<Self> {
        let access = &config.access;
        let endpoints = discovery::endpoints(&access.cloud.location, &*transport).await?;
        let shared = Shared {
            endpoint: endpoints.resource_manager.clone(),
            sign_in: SignIn::new(config, endpoints, transport.clone()),
            transport,
            budget: Budget::new(access.cloud.hourly_quota, access.rate_limits.clone()),
            breakers: Default::default(),
            random: Mutex::new(fastrand::Rng::with_seed(seed)),
            user_agent: access.user_agent.clone(),
            operations: Mutex::default(),
            azure_stack: access.cloud.is_stack,
        };
        Ok(Self {
            shared: Arc::new(shared),
            fences: Arc::default(),
            is_urgent: false,
        })
    }

    /// A client that sends no write while this fence, or one that it has already, is closed.
    pub fn fenced(&self, fence: Fence) -> Self {
        Self {
            fences: self.fences.iter().cloned().chain([fence]).collect(),
            ..self.clone()
        }
    }

    /// A client whose calls, if urgent, go before the others that wait for quota.
    pub fn with_urgency(&self, is_urgent: bool) -> Self {
        Self {
            is_urgent,
            ..self.clone()
        }
    }

    pub fn read_only(&self) -> Self {
        self.fenced(Fence::closed())
    }

    /// The only host that is ever sent the token.
    pub fn endpoint(&self) -> &Url {
        &self.shared.endpoint
    }

    /// Shows that the credentials work.
    pub async fn sign_in(&self) -> Result<(), ArmError> {
        self.shared.sign_in.tokens("").await.map(drop)
    }

    pub(super) fn breaker(&self, route: &Route) -> &CircuitBreaker {
        &self.shared.breakers[usize::from(route.is_compute)]
    }

    /// Tells the circuit breaker whether a 2xx reply could be parsed, and returns `result` unchanged.
    pub(super) fn record_parsing<T>(
        &self,
        route: &Route,
        result: Result<T, ArmError>,
    ) -> Result<T, ArmError> {
        match &result {
            Ok(_) => self.breaker(route).answered(),
            Err(error) => self.breaker(route).failed(error),
        }
        result
    }

    fn locate(&self, path: &str, query: &[(&str, &str)]) -> Result<(Route, Url), ArmError> {
        let route = Route::of(path)?;
        let url = route::url(
            self.endpoint(),
            path,
            route.api_version(self.shared.azure_stack),
            query,
        );
        Ok((route, url))
    }

    pub async fn get(&self, path: &str, query: &[(&str, &str)]) -> Result<Value, ArmError> {
        let (route, url) = self.locate(path, query)?;
        let reply = self.exchange(&Call::read(&route, Verb::Get, url)).await?;
        let resource = match serde_json::from_slice(reply.body()).map(Value::Object) {
            Err(error) => Err(ArmError::unreadable(error)),
            // A path without a resource type asks for the provider's description, which needs no id.
            Ok(object) if object["id"].is_string() || route.depth == 0 => Ok(object),
            Ok(_) => Err(ArmError::unreadable("it names no resource")),
        };
        self.record_parsing(&route, resource)
    }

    /// Gives each item to `each`. The list is complete only if this returns `Ok`.
    pub async fn list(
        &self,
        path: &str,
        query: &[(&str, &str)],
        mut each: impl FnMut(Value),
    ) -> Result<(), ArmError> {
        let (route, url) = self.locate(path, query)?;
        let mut call = Call::read(&route, Verb::List, url);
        for number in 0..MAX_PAGES {
            let reply = self.exchange(&call).await.map_err(|error| {
                if number > 0 {
                    error.without_absence()
                } else {
                    error
                }
            })?;
            let page = serde_json::from_slice(reply.body()).map_err(ArmError::unreadable);
            let page: Page = self.record_parsing(&route, page)?;
            for item in page.value {
                each(serde_json::from_str(item.get()).map_err(ArmError::unreadable)?);
            }
            let Some(link) = page.next_link.filter(|link| !link.is_empty()) else {
                return Ok(());
            };
            let next = self
                .own_url(&link)
                .ok_or_else(|| ArmError::unreadable("its next page is on another host"))?;
            if std::mem::replace(&mut call.url, next) == call.url {
                break;
            }
        }
        Err(ArmError::unreadable("the list has no end"))
    }

    /// Returns when the write's operation has ended. A write that may have been applied is never sent twice.
    pub async fn write(&self, write: Write) -> Result<Written, ArmError> {
        let Write {
            method,
            path,
            body,
            condition,
        } = write;
        let (route, url) = self.locate(&path, &[])?;
        let body = body.map_or_else(Bytes::new, |body| body.to_string().into());
        let mut call = Call {
            route: &route,
            verb: Verb::of_write(&method),
            method,
            url,
            body,
            condition,
        };
        let reply = self.exchange(&call).await?;
        call.body = Bytes::new();
        self.await_operation(call, reply).await
    }
}
