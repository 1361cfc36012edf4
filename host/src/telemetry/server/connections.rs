//! Accepts connections. Anyone who reaches the port can open one, so they are bounded in number and in time.

use std::{
    collections::VecDeque,
    io,
    net::{Ipv6Addr, SocketAddr},
    pin::pin,
    time::Duration,
};

use axum::Router;
use axum_server::{
    accept::Accept,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto::Builder,
    service::TowerToHyperService,
};
use socket2::{Domain, Socket, Type};
use tokio::{
    net::{TcpListener, TcpStream},
    task::{AbortHandle, JoinSet},
    time::{sleep, timeout},
};
use tracing::warn;

const MAX_CONNECTIONS: usize = 128;
/// After this long a connection is shut down gracefully, whether it is idle, slow or in use. Prometheus opens another.
const LIFETIME: Duration = Duration::from_secs(60);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);
const BACKLOG: i32 = 1024;

/// `0.0.0.0` and `::` both mean every address of both families, as in Go. The kubelet probes a pod on the host's
/// network at the Node's first address, which may be IPv6.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    if address.ip().is_unspecified()
        && let Ok(listener) = bind((Ipv6Addr::UNSPECIFIED, address.port()).into())
    {
        return Ok(listener);
    }
    bind(address)
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(cfg!(unix))?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

pub async fn serve(listener: TcpListener, tls: RustlsConfig, routes: Router) {
    let (mut tasks, mut open) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(cause) => {
                warn!("cannot accept a connection for probes and metrics: {cause}");
                sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        while tasks.try_join_next().is_some() {}
        open.retain(|connection| !connection.is_finished());
        // Refusing the newest would fail the liveness probe for as long as others hold their connections.
        if open.len() >= MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        open.push_back(tasks.spawn(answer(stream, tls.clone(), routes.clone())));
    }
}

async fn answer(stream: TcpStream, tls: RustlsConfig, routes: Router) {
    // The acceptor has its own timeout for the handshake.
    let Ok((stream, routes)) = RustlsAcceptor::new(tls).accept(stream, routes).await else {
        return;
    };
    let http = Builder::new(TokioExecutor::new());
    let service = TowerToHyperService::new(routes);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
    if timeout(LIFETIME, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(SHUTDOWN_TIMEOUT, connection).await;
    }
}

#[cfg(test)]
mod tests {
    use std::{net::Ipv4Addr, sync::Arc};

    use axum::routing::get;
    use rustls::{ClientConfig, RootCertStore};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio_rustls::{TlsConnector, client::TlsStream};

    use super::*;

    /// A server on loopback, and a client that trusts it.
    async fn start() -> (SocketAddr, TlsConnector) {
        let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        let (certificate, key) = (made.cert.der(), made.signing_key.serialize_der());
        let tls = RustlsConfig::from_der(vec![certificate.to_vec()], key)
            .await
            .unwrap();
        let listener = listen((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(serve(listener, tls, Router::new().route("/", get("ok"))));
        let mut roots = RootCertStore::empty();
        roots.add(certificate.clone()).unwrap();
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let client = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        (address, Arc::new(client).into())
    }

    /// A connection that has been answered once, and stays open.
    async fn used((address, client): &(SocketAddr, TlsConnector)) -> TlsStream<TcpStream> {
        let stream = TcpStream::connect(address).await.unwrap();
        let mut stream = client
            .connect("localhost".try_into().unwrap(), stream)
            .await
            .unwrap();
        stream
            .write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
            .await
            .unwrap();
        let mut status = [0; 12];
        stream.read_exact(&mut status).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 200");
        stream
    }

    async fn ends_within(limit: Duration, mut stream: TlsStream<TcpStream>) -> bool {
        timeout(limit, stream.read_to_end(&mut Vec::new()))
            .await
            .is_ok()
    }

    #[tokio::test]
    async fn past_the_limit_the_oldest_connection_makes_room() {
        let server = start().await;
        let mut held = Vec::new();
        for _ in 0..=MAX_CONNECTIONS {
            held.push(used(&server).await);
        }
        assert!(ends_within(LIFETIME / 2, held.remove(0)).await);
    }

    #[tokio::test]
    async fn an_idle_connection_is_ended() {
        let idle = used(&start().await).await;
        tokio::time::pause();
        sleep(LIFETIME + SHUTDOWN_TIMEOUT).await;
        tokio::time::resume();
        assert!(ends_within(LIFETIME / 2, idle).await);
    }

    #[tokio::test]
    async fn the_unspecified_address_serves_each_family_that_loopback_has() {
        let listener = listen((Ipv4Addr::UNSPECIFIED, 0).into()).unwrap();
        let port = listener.local_addr().unwrap().port();
        for loopback in ["127.0.0.1", "::1"] {
            let exists = TcpListener::bind((loopback, 0)).await.is_ok();
            assert_eq!(
                TcpStream::connect((loopback, port)).await.is_ok(),
                exists,
                "{loopback}"
            );
        }
    }
}
