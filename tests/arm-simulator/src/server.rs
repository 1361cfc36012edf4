//! The simulator behind https on loopback.

use std::{
    net::{Ipv4Addr, TcpListener},
    sync::{Arc, Mutex, PoisonError},
    thread::JoinHandle,
};

use anyhow::{Context, Result};
use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    response::Response,
};
use axum_server::{
    accept::NoDelayAcceptor,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use tokio::sync::oneshot;

use super::{NoReply, Simulator};
use crate::certificates::Certificates;

type Shared = Arc<Mutex<Simulator>>;

/// Serves from a thread of its own, so that a test may block, until it is dropped.
pub struct Server {
    simulator: Shared,
    url: String,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Server {
    /// Listens on `port` of 127.0.0.1, or on a free one for 0, with a certificate from [`Certificates::shared`].
    pub fn start(mut simulator: Simulator, port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .with_context(|| format!("cannot listen on port {port}"))?;
        listener.set_nonblocking(true)?;
        let url = format!("https://{}", listener.local_addr()?);
        simulator.origin.clone_from(&url);
        let simulator = Arc::new(Mutex::new(simulator));
        let routes = Router::new()
            .fallback(respond)
            .with_state(simulator.clone());
        let tls = RustlsConfig::from_config(Arc::new(Certificates::shared().server_config()?));
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let server = {
            let _inside = runtime.enter();
            axum_server::from_tcp(listener)?
                .acceptor(RustlsAcceptor::new(tls).acceptor(NoDelayAcceptor))
        };
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::spawn(move || {
            runtime.spawn(server.serve(routes.into_make_service()));
            runtime.block_on(stopped).ok();
        });
        Ok(Self {
            simulator,
            url,
            running: Some((stop, thread)),
        })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Looks at or changes the simulator between two calls.
    pub fn with<T>(&self, action: impl FnOnce(&mut Simulator) -> T) -> T {
        with(&self.simulator, action)
    }

    /// Whether something panicked while it held the simulator, such as an assertion in a hook.
    pub fn has_panicked(&self) -> bool {
        self.simulator.is_poisoned()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            thread.join().ok();
        }
    }
}

fn with<T>(shared: &Shared, action: impl FnOnce(&mut Simulator) -> T) -> T {
    let mut simulator = shared.lock().unwrap_or_else(PoisonError::into_inner);
    simulator.advance();
    action(&mut simulator)
}

async fn respond(State(shared): State<Shared>, request: Request) -> Response {
    /// ARM's limit on a request.
    const MAX_BODY: usize = 4 << 20;
    let (head, body) = request.into_parts();
    let Ok(body) = axum::body::to_bytes(body, MAX_BODY).await else {
        let mut response = Response::default();
        *response.status_mut() = http::StatusCode::PAYLOAD_TOO_LARGE;
        return response;
    };
    match with(&shared, |simulator| {
        simulator.handle(&http::Request::from_parts(head, body))
    }) {
        Ok(response) => response.map(Body::from),
        Err(NoReply::Hang) => std::future::pending().await,
        // A body that fails at once makes the server drop the connection before it has sent anything.
        Err(reset @ NoReply::Reset) => Response::new(Body::from_stream(futures::stream::iter([
            Err::<Vec<u8>, _>(reset),
        ]))),
    }
}
