//! One HTTP exchange, with no retries and no redirects.

use std::{env, error::Error, fs, io, time::Duration};

use anyhow::Context;
use async_trait::async_trait;
use bytes::Bytes;
use http::{Request, Response};
use reqwest::{Certificate, Client, ClientBuilder};
use rustls::CertificateError;

use crate::input;

pub const MAX_REPLY: usize = 32 << 20;
/// ARM itself gives up on a silent provider after 60 s.
const REPLY_TIMEOUT: Duration = Duration::from_secs(70);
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
    let late = |_| TransportError::Lost(format!("no reply within {} s", REPLY_TIMEOUT.as_secs()));
    tokio::time::timeout(REPLY_TIMEOUT, transport.send(request))
        .await
        .map_err(late)?
}

pub(super) struct HttpTransport {
    secure: Client,
    /// For the managed-identity endpoint, which is local and must not be asked through a proxy.
    plain: Client,
}

impl HttpTransport {
    pub fn new() -> anyhow::Result<Self> {
        let secure = builder()
            .tls_certs_merge(system_roots())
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

/// rustls trusts `SSL_CERT_FILE` in place of the system's roots. Go trusts both, and existing manifests rely on that, so
/// the system's roots are added back.
fn system_roots() -> Vec<Certificate> {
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
impl Transport for HttpTransport {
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
    let error = error.without_url();
    let root = root_cause(&error);
    let mut cause = root.to_string();
    if let Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) =
        root.downcast_ref()
    {
        cause += " (name its certificate authority in SSL_CERT_FILE)";
    }
    if error.is_connect() || error.is_builder() {
        TransportError::NotSent(format!("cannot connect to {host}: {cause}"))
    } else {
        TransportError::Lost(format!("the connection to {host} failed: {cause}"))
    }
}

fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    // The `source` of an I/O error skips the error that it wraps.
    match error
        .downcast_ref::<io::Error>()
        .and_then(io::Error::get_ref)
    {
        Some(wrapped) => root_cause(wrapped),
        None => error.source().map_or(error, root_cause),
    }
}

#[cfg(test)]
mod tests {
    use axum::{Router, response::Redirect, routing::get};
    use axum_server::{
        accept::Accept,
        tls_rustls::{RustlsAcceptor, RustlsConfig},
    };
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn an_unknown_certificate_authority_is_named_with_the_fix() {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let (certificate, key) = (made.cert.der().to_vec(), made.signing_key.serialize_der());
        let tls = RustlsConfig::from_der(vec![certificate], key)
            .await
            .unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}/", listener.local_addr().unwrap());
        tokio::spawn(async move {
            let (stream, _) = listener.accept().await.unwrap();
            let _ = RustlsAcceptor::new(tls).accept(stream, ()).await;
        });
        let client = builder().no_proxy().tls_certs_only([]).build().unwrap();
        let error = describe("127.0.0.1", client.get(url).send().await.unwrap_err());
        assert!(error.to_string().contains("SSL_CERT_FILE"), "{error}");
    }

    #[tokio::test]
    async fn replies_are_bounded_redirects_are_not_followed_and_errors_hold_no_query() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let routes = Router::new()
            .route("/largest", get(async || vec![0u8; MAX_REPLY]))
            .route("/larger", get(async || vec![0u8; MAX_REPLY + 1]))
            .route("/moved", get(async || Redirect::temporary("/largest")));
        tokio::spawn(axum::serve(listener, routes).into_future());
        let network = HttpTransport {
            secure: builder().no_proxy().tls_certs_only([]).build().unwrap(),
            ..HttpTransport::new().unwrap()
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
