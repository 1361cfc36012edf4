//! The https server that the kubelet probes and Prometheus scrapes. Apart from the probes and the configured open
//! paths, it serves a path only to callers that the [`Authorizer`] allows.

mod connections;

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::Context;
use async_trait::async_trait;
use axum::{
    Router,
    extract::{Request, State},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use axum_server::tls_rustls::RustlsConfig;
use http::{StatusCode, header};
use tokio::task::JoinSet;
use tracing::{info, warn};

use super::metrics;

const PROBE_PATHS: [&str; 3] = ["/healthz", "/livez", "/readyz"];
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const CERTIFICATE_RELOAD: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Options {
    pub address: SocketAddr,
    /// The PEM files of a certificate and its key. Without them the server signs its own.
    pub certificate: Option<(PathBuf, PathBuf)>,
    /// Paths that anyone may read, besides the probes. A final `*` matches any ending.
    pub open_paths: Vec<String>,
}

/// Decides who may read a protected path.
#[async_trait]
pub trait Authorizer: Send + Sync {
    async fn review(&self, token: Option<&str>, path: &str) -> AccessDecision;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessDecision {
    Allowed,
    UnknownCaller,
    Forbidden,
    /// The review failed, so the caller is refused for now.
    Undecided,
}

/// What `/readyz` says. Clones share one state.
#[derive(Clone, Debug, Default)]
pub struct Readiness(Arc<AtomicBool>);

impl Readiness {
    pub fn set(&self, ready: bool) {
        self.0.store(ready, Ordering::Relaxed);
    }
}

/// Serves until it is dropped.
pub struct Server {
    pub address: SocketAddr,
    _tasks: JoinSet<()>,
}

pub async fn start(
    options: Options,
    authorizer: Arc<dyn Authorizer>,
    readiness: Readiness,
) -> anyhow::Result<Server> {
    let Options {
        address,
        certificate,
        open_paths,
    } = options;
    let tls = tls(certificate.as_ref()).await?;
    let listener = connections::listen(address).with_context(|| {
        format!("cannot listen on {address}; choose another --secure-port, or 0 for no server")
    })?;
    let address = listener.local_addr()?;
    let render = get(async || ([(header::CONTENT_TYPE, OPEN_METRICS)], metrics().render()));
    let routes = Router::new()
        .route("/healthz", get("ok"))
        .route("/livez", get("ok"))
        .route("/readyz", get(ready).with_state(readiness))
        .route("/metrics", render.clone())
        .route("/metrics/v2", render)
        .route_layer(middleware::from_fn_with_state(
            Arc::new(AccessControl {
                authorizer,
                open_paths,
            }),
            authorize,
        ));
    let mut tasks = JoinSet::new();
    tasks.spawn(connections::serve(listener, tls.clone(), routes));
    if let Some((certificate, key)) = certificate {
        tasks.spawn(keep_certificate_current(tls, certificate, key));
    }
    info!(%address, "serving /healthz, /readyz and /metrics");
    Ok(Server {
        address,
        _tasks: tasks,
    })
}

async fn tls(files: Option<&(PathBuf, PathBuf)>) -> anyhow::Result<RustlsConfig> {
    if let Some((certificate, key)) = files {
        return RustlsConfig::from_pem_file(certificate, key)
            .await
            .with_context(|| {
                format!(
                    "cannot serve with the PEM certificate {} and key {}",
                    certificate.display(),
                    key.display()
                )
            });
    }
    let made = rcgen::generate_simple_self_signed(["localhost".into(), "127.0.0.1".into()])?;
    Ok(RustlsConfig::from_der(
        vec![made.cert.der().to_vec()],
        made.signing_key.serialize_der(),
    )
    .await?)
}

async fn keep_certificate_current(tls: RustlsConfig, certificate: PathBuf, key: PathBuf) {
    loop {
        tokio::time::sleep(CERTIFICATE_RELOAD).await;
        if let Err(cause) = tls.reload_from_pem_file(&certificate, &key).await {
            warn!(
                "cannot read {} again, so the last good certificate stays: {cause}",
                certificate.display()
            );
        }
    }
}

async fn ready(State(readiness): State<Readiness>) -> (StatusCode, &'static str) {
    if readiness.0.load(Ordering::Relaxed) {
        (StatusCode::OK, "ok")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready")
    }
}

struct AccessControl {
    authorizer: Arc<dyn Authorizer>,
    open_paths: Vec<String>,
}

async fn authorize(
    State(control): State<Arc<AccessControl>>,
    request: Request,
    next: Next,
) -> Response {
    let path = request.uri().path();
    let opens = |pattern: &String| {
        pattern
            .strip_suffix('*')
            .map_or(pattern == path, |start| path.starts_with(start))
    };
    if PROBE_PATHS.contains(&path) || control.open_paths.iter().any(opens) {
        return next.run(request).await;
    }
    let credentials = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok());
    let token = credentials
        .and_then(|credentials| credentials.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer"))
        .map(|(_, token)| token.trim())
        .filter(|token| !token.is_empty());
    let refusal = match control.authorizer.review(token, path).await {
        AccessDecision::Allowed => return next.run(request).await,
        AccessDecision::UnknownCaller => (
            StatusCode::UNAUTHORIZED,
            "the cluster does not know this token\n",
        ),
        AccessDecision::Forbidden => (
            StatusCode::FORBIDDEN,
            "send the token of an account whose role may get this non-resource URL\n",
        ),
        AccessDecision::Undecided => (
            StatusCode::SERVICE_UNAVAILABLE,
            "cannot check access; the controller's log says why\n",
        ),
    };
    refusal.into_response()
}
