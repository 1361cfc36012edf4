//! One HTTP exchange, with no retries and no redirects.

use std::{env, error::Error, fs, time::Duration};

use anyhow::Context;
use async_trait::async_trait;
use bytes::Bytes;
use http::{Request, Response};
use reqwest::{Certificate, Client, ClientBuilder};

use crate::input;

pub const MAX_REPLY: usize = 32 << 20;
/// ARM itself gives up on a silent provider after 60 s.
const PATIENCE: Duration = Duration::from_secs(70);
const SYSTEM_BUNDLES: [&str; 2] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
];

#[async_trait]
pub trait Transport: Send + Sync {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, TransportError>;
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum TransportError {
    /// The server cannot have seen the request.
    #[error("{0}")]
    NotSent(String),
    #[error("{0}")]
    Lost(String),
}

pub(super) async fn send_in_time(
    transport: &dyn Transport,
    request: Request<Bytes>,
) -> Result<Response<Bytes>, TransportError> {
    let late = |_| TransportError::Lost(format!("no reply within {} s", PATIENCE.as_secs()));
    tokio::time::timeout(PATIENCE, transport.send(request))
        .await
        .map_err(late)?
}

pub(super) struct Network {
    secure: Client,
    /// For the managed-identity endpoint, which is local and must not be asked through a proxy.
    plain: Client,
}

impl Network {
    pub fn new() -> anyhow::Result<Self> {
        let secure = builder()
            .tls_certs_merge(displaced_roots())
            .build()
            .or_else(|_| builder().build());
        Ok(Self {
            secure: secure
                .context("cannot load the trusted certificates; install ca-certificates or set SSL_CERT_FILE")?,
            plain: builder().no_proxy().tls_certs_only([]).build()?,
        })
    }
}

fn builder() -> ClientBuilder {
    Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(15))
        .http2_keep_alive_interval(Duration::from_secs(30))
}

/// rustls takes `SSL_CERT_FILE` in place of the system's roots. Go takes both, and manifests count on that.
fn displaced_roots() -> Vec<Certificate> {
    if env::var_os("SSL_CERT_FILE").is_none() || env::var_os("SSL_CERT_DIR").is_some() {
        return Vec::new();
    }
    let bundle = SYSTEM_BUNDLES
        .iter()
        .find_map(|path| fs::read(path).ok())
        .unwrap_or_default();
    Certificate::from_pem_bundle(&bundle).unwrap_or_default()
}

#[async_trait]
impl Transport for Network {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, TransportError> {
        let host = request.uri().host().unwrap_or_default().to_owned();
        let client = if request.uri().scheme_str() == Some("http") {
            &self.plain
        } else {
            &self.secure
        };
        let failed = |error| describe(&host, error);
        let mut reply = client
            .execute(request.try_into().map_err(failed)?)
            .await
            .map_err(failed)?;
        let mut body =
            Vec::with_capacity(reply.content_length().unwrap_or(0).min(MAX_REPLY as u64) as usize);
        while let Some(chunk) = reply.chunk().await.map_err(failed)? {
            if body.len() + chunk.len() > MAX_REPLY {
                return Err(TransportError::Lost(format!(
                    "the reply is over the limit of {}",
                    input::size(MAX_REPLY)
                )));
            }
            body.extend_from_slice(&chunk);
        }
        let mut response = Response::new(body.into());
        *response.status_mut() = reply.status();
        *response.headers_mut() = std::mem::take(reply.headers_mut());
        Ok(response)
    }
}

/// Leaves out the URL, whose query may be signed.
fn describe(host: &str, error: reqwest::Error) -> TransportError {
    let (error, mut cause) = (error.without_url(), String::new());
    let mut next: Option<&dyn Error> = Some(&error);
    while let Some(error) = next {
        (cause, next) = (error.to_string(), error.source());
    }
    if cause.contains("UnknownIssuer") {
        cause += " (name its certificate authority in SSL_CERT_FILE)";
    }
    if error.is_connect() || error.is_builder() {
        TransportError::NotSent(format!("cannot connect to {host}: {cause}"))
    } else {
        TransportError::Lost(format!("the connection to {host} failed: {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use axum::{Router, response::Redirect, routing::get};
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn replies_are_bounded_redirects_are_not_followed_and_errors_hold_no_query() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let routes = Router::new()
            .route("/largest", get(async || vec![0u8; MAX_REPLY]))
            .route("/larger", get(async || vec![0u8; MAX_REPLY + 1]))
            .route("/moved", get(async || Redirect::temporary("/largest")));
        tokio::spawn(axum::serve(listener, routes).into_future());
        let network = Network {
            secure: builder().no_proxy().tls_certs_only([]).build().unwrap(),
            ..Network::new().unwrap()
        };
        let send = |scheme, path| {
            network.send(
                Request::get(format!("{scheme}://{address}/{path}?s=signed"))
                    .body(Bytes::new())
                    .unwrap(),
            )
        };
        assert_eq!(
            send("http", "largest").await.unwrap().body().len(),
            MAX_REPLY
        );
        assert_eq!(
            send("http", "larger").await.unwrap_err().to_string(),
            "the reply is over the limit of 32 MiB"
        );
        assert_eq!(send("http", "moved").await.unwrap().status(), 307);
        let no_tls = send("https", "moved").await.unwrap_err();
        assert!(
            matches!(&no_tls, TransportError::NotSent(cause) if !cause.contains("signed")),
            "{no_tls:?}"
        );
    }
}
