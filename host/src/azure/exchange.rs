//! One call to ARM: paced, signed, fenced, and repeated where that is safe.

use std::{sync::PoisonError, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, header};
use tokio::time::{Instant, sleep};
use url::Url;

use super::{
    Arm, ArmError, Class, Condition, TransportError,
    route::{Route, Verb},
    transport::send_in_time,
};
use crate::{backoff::Backoff, fence::Fence, telemetry::metrics};

const RETRIES: u32 = 3;
const AFTER_FAILURE: Backoff = Backoff::millis(700, 30_000);
/// For a 429 that does not say how long to wait.
const AFTER_THROTTLING: Backoff = Backoff::seconds(3, 90);
/// A failure with a longer `Retry-After` is returned to the caller, which waits it out.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(super) struct Call<'a> {
    pub route: &'a Route,
    pub verb: Verb,
    pub method: Method,
    pub url: Url,
    pub body: Bytes,
    pub condition: Condition,
}

impl<'a> Call<'a> {
    pub fn read(route: &'a Route, verb: Verb, url: Url) -> Self {
        Self {
            route,
            verb,
            method: Method::GET,
            url,
            body: Bytes::new(),
            condition: Condition::None,
        }
    }
}

/// Why an attempt failed, by what may be done about it.
enum AttemptError {
    /// The budget has taken note, and holds the next attempt back.
    Throttled,
    TokenRefused(ArmError),
    Repeatable(ArmError),
    Final(ArmError),
}

impl Arm {
    /// Returns a 2xx reply, or why there is none.
    pub(super) async fn exchange(&self, call: &Call<'_>) -> Result<Response<Bytes>, ArmError> {
        let (mut failures, mut throttles, mut renewed) = (0, 0, false);
        loop {
            match self.attempt(call, throttles).await {
                Ok(reply) => return Ok(reply),
                Err(AttemptError::Throttled) => (throttles, renewed) = (throttles + 1, false),
                Err(AttemptError::TokenRefused(_)) if !renewed => renewed = true,
                Err(AttemptError::Repeatable(error))
                    if failures < RETRIES && error.retry_after <= Some(LONGEST_PAUSE) =>
                {
                    let pause = self.backoff_pause(AFTER_FAILURE, failures + 1);
                    sleep(pause.max(error.retry_after.unwrap_or_default())).await;
                    (failures, renewed) = (failures + 1, false);
                }
                Err(
                    AttemptError::TokenRefused(error)
                    | AttemptError::Repeatable(error)
                    | AttemptError::Final(error),
                ) => {
                    return Err(error);
                }
            }
        }
    }

    async fn attempt(
        &self,
        call: &Call<'_>,
        throttles: u32,
    ) -> Result<Response<Bytes>, AttemptError> {
        let (shared, is_write) = (&*self.shared, call.verb.is_write());
        self.check_fence(is_write)?;
        let mut permit = shared
            .budget
            .admit(call.route, call.verb, self.is_urgent)
            .await;
        let breaker = self.breaker(call.route);
        breaker.admit().await.map_err(AttemptError::Final)?;
        permit.wait_while_throttled().await;
        let tokens = shared
            .sign_in
            .tokens(&call.route.subscription)
            .await
            .map_err(AttemptError::Final)?;
        let request = self
            .request(call, tokens.headers())
            .map_err(AttemptError::Final)?;
        // Nothing waits between this look at the fence and the sending.
        self.check_fence(is_write)?;
        permit.sent();
        let began = Instant::now();
        let outcome = send_in_time(&*shared.transport, request).await;
        let status = outcome.as_ref().map_or(0, |reply| reply.status().as_u16());
        metrics().arm_request(
            call.verb.label(),
            call.route.resource_type,
            result_label(status),
            began.elapsed(),
        );
        tracing::trace!(method = %call.method, path = call.url.path(), status, took = ?began.elapsed(), "called ARM");
        let reply = outcome.map_err(|failure| {
            let error = ArmError {
                unsent: matches!(failure, TransportError::NotSent(_)),
                ..ArmError::unavailable("NoReply", failure.to_string())
            };
            breaker.failed(&error);
            if is_write && !error.unsent {
                AttemptError::Final(error)
            } else {
                AttemptError::Repeatable(error)
            }
        })?;
        permit.answered(reply.headers());
        if reply.status().is_success() {
            return Ok(reply);
        }
        let error = ArmError::from_reply(&reply);
        match status {
            401 | 408 | 500.. => breaker.failed(&error),
            _ => breaker.answered(),
        }
        Err(match status {
            401 => {
                shared.sign_in.discard(&tokens).await;
                AttemptError::TokenRefused(error)
            }
            429 if error.class != Class::Busy => {
                let guess = || self.backoff_pause(AFTER_THROTTLING, throttles + 1);
                let wait = error
                    .retry_after
                    .filter(|wait| !wait.is_zero())
                    .unwrap_or_else(guess);
                tracing::warn!(
                    code = error.code,
                    path = call.url.path(),
                    ?wait,
                    "ARM's quota is spent; waiting"
                );
                permit.throttled(&error, wait);
                AttemptError::Throttled
            }
            408 | 429 | 500.. if !is_write => AttemptError::Repeatable(error),
            _ => AttemptError::Final(error),
        })
    }

    fn check_fence(&self, is_write: bool) -> Result<(), AttemptError> {
        match is_write && !self.fences.iter().all(Fence::is_open) {
            true => Err(AttemptError::Final(ArmError::unsent(
                "Fenced",
                "this process may not write to Azure",
            ))),
            false => Ok(()),
        }
    }

    fn request(
        &self,
        call: &Call,
        tokens: Vec<(&'static str, HeaderValue)>,
    ) -> Result<Request<Bytes>, ArmError> {
        let mut request = Request::builder()
            .method(&call.method)
            .uri(call.url.as_str());
        request = request
            .header(header::USER_AGENT, &self.shared.user_agent)
            .header(header::ACCEPT, "application/json");
        for (name, token) in tokens {
            request = request.header(name, token);
        }
        if !call.body.is_empty() {
            request = request.header(header::CONTENT_TYPE, "application/json");
        }
        request = match &call.condition {
            Condition::None => request,
            Condition::Matches(etag) => request.header(header::IF_MATCH, etag),
            Condition::Absent => request.header(header::IF_NONE_MATCH, "*"),
        };
        request
            .body(call.body.clone())
            .map_err(|error| ArmError::unsent("InvalidRequest", error.to_string()))
    }

    /// A URL out of a reply, if the token may be sent to it.
    pub(super) fn own_url(&self, link: &str) -> Option<Url> {
        let url = self.endpoint().join(link).ok()?;
        (url.origin() == self.endpoint().origin()
            && url.username().is_empty()
            && url.password().is_none())
        .then_some(url)
    }

    pub(super) fn backoff_pause(&self, backoff: Backoff, failures: u32) -> Duration {
        let mut random = self
            .shared
            .random
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        backoff.after(failures, &mut random)
    }
}

fn result_label(status: u16) -> &'static str {
    match status {
        0 => "no_reply",
        200..300 => "success",
        401 | 403 => "denied",
        404 => "not_found",
        409 | 412 => "conflict",
        429 => "throttled",
        500.. => "server_error",
        _ => "refused",
    }
}
