//! Lets azure_identity send its requests through a [`Transport`].

use std::{
    fmt,
    sync::{Arc, Mutex, PoisonError},
};

use async_trait::async_trait;
use azure_core::{
    Error,
    error::ErrorKind,
    http::{AsyncRawResponse, HttpClient, Request, headers::Headers},
};
use bytes::Bytes;
use serde_json::Value;

use crate::azure::{Transport, transport::send_in_time};

pub struct IdentityHttpClient {
    transport: Arc<dyn Transport>,
    /// azure_identity loses the text of a refusal that has a line break in it, as Entra's do.
    failure: Mutex<Option<String>>,
}

impl IdentityHttpClient {
    pub fn new(transport: Arc<dyn Transport>) -> Self {
        Self {
            transport,
            failure: Mutex::default(),
        }
    }

    /// Why the last request failed, if it did.
    pub fn failure(&self) -> Option<String> {
        self.failure
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take()
    }

    async fn forward(&self, request: &Request) -> anyhow::Result<http::Response<Bytes>> {
        let mut url = request.url().clone();
        // AD FS, which Azure Stack uses, has no versioned endpoint.
        if url.path().eq_ignore_ascii_case("/adfs/oauth2/v2.0/token") {
            url.set_path("/adfs/oauth2/token");
        }
        let mut forwarded = http::Request::builder()
            .method(request.method().as_ref())
            .uri(url.as_str());
        for (name, value) in request.headers().iter() {
            forwarded = forwarded.header(name.as_str(), value.as_str());
        }
        Ok(send_in_time(
            &*self.transport,
            forwarded.body(Bytes::from(request.body()))?,
        )
        .await?)
    }
}

impl fmt::Debug for IdentityHttpClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("IdentityHttpClient")
    }
}

#[async_trait]
impl HttpClient for IdentityHttpClient {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
        let outcome = self.forward(request).await;
        *self.failure.lock().unwrap_or_else(PoisonError::into_inner) = match &outcome {
            Ok(reply) => (!reply.status().is_success()).then(|| refusal(reply)),
            Err(error) => Some(error.to_string()),
        };
        let reply =
            outcome.map_err(|error| Error::with_message(ErrorKind::Io, error.to_string()))?;
        Ok(AsyncRawResponse::from_bytes(
            reply.status().as_u16().into(),
            Headers::new(),
            reply.into_body(),
        ))
    }
}

pub fn refusal(reply: &http::Response<Bytes>) -> String {
    let body: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
    let text = body["error_description"]
        .as_str()
        .or(body["error"]["message"].as_str());
    // Later lines hold a trace id and the time, which would make every failure look new.
    let cause = text.and_then(|text| text.lines().next()?.split(" Trace ID:").next());
    cause.map_or_else(
        || format!("the server answered {}", reply.status()),
        Into::into,
    )
}
