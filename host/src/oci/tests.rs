//! Registries that misbehave. The end-to-end tests use a real one.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Router,
    extract::Request,
    response::{IntoResponse, Response},
};
use http::StatusCode;
use serde_json::json;
use tokio::net::TcpListener;

use super::{Artifact, Unavailable, Unverified, parse};
use crate::policy::{BUILT_IN, digest};

/// Each request's method and path.
type Requests = Arc<Mutex<Vec<String>>>;

async fn served_by(reply: fn(&str) -> Response) -> (Artifact, Requests) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let reference = format!("{}/policy:1", listener.local_addr().unwrap());
    let requests = Requests::default();
    let seen = requests.clone();
    let routes = Router::new().fallback(async move |request: Request| {
        let line = format!("{} {}", request.method(), request.uri().path());
        let _ = axum::body::to_bytes(request.into_body(), usize::MAX).await;
        seen.lock().unwrap().push(line.clone());
        reply(&line)
    });
    tokio::spawn(async { axum::serve(listener, routes).await });
    (Artifact::at(&reference, true).unwrap(), requests)
}

fn with_header(status: u16, name: &'static str, value: &str) -> Response {
    (StatusCode::from_u16(status).unwrap(), [(name, value)]).into_response()
}

async fn failure_of(reply: fn(&str) -> Response) -> anyhow::Error {
    let (mut artifact, _) = served_by(reply).await;
    artifact.layer(&digest(b"{}")).await.err().unwrap()
}

#[tokio::test]
async fn no_reply_is_trusted_or_quoted() {
    let expect = async |text: &str, reply: fn(&str) -> Response| {
        let error = format!("{:#}", failure_of(reply).await);
        assert!(
            error.contains(text) && !error.contains("hunter2"),
            "{error}"
        );
    };
    expect("limit of 4 MiB", |_| vec![b' '; 5 << 20].into_response()).await;
    expect("other content", |_| "hunter2".into_response()).await;
    expect("without TLS", |_| {
        with_header(
            401,
            "www-authenticate",
            r#"Bearer realm="http://localhost:1/hunter2""#,
        )
    })
    .await;
    expect("HTTP 503", |request| match request {
        "GET /storage" => (StatusCode::SERVICE_UNAVAILABLE, "hunter2").into_response(),
        _ => with_header(307, "location", "/storage?signature=hunter2"),
    })
    .await;
}

#[tokio::test]
async fn a_registry_may_ask_for_a_pause_of_up_to_an_hour() {
    let pause = |error: anyhow::Error| error.downcast_ref::<Unavailable>().unwrap().retry_after;
    let seconds = failure_of(|_| with_header(429, "retry-after", "90")).await;
    assert_eq!(pause(seconds), Some(Duration::from_secs(90)));
    let date =
        failure_of(|_| with_header(429, "retry-after", "Fri, 01 Jan 2100 00:00:00 GMT")).await;
    assert_eq!(pause(date), Some(Duration::from_secs(3600)));
}

#[tokio::test]
async fn a_tag_is_resolved_without_a_pull() {
    let (mut artifact, requests) =
        served_by(|_| with_header(200, "docker-content-digest", &digest(b"{}"))).await;
    assert_eq!(artifact.resolve().await.unwrap(), digest(b"{}"));
    assert_eq!(*requests.lock().unwrap(), ["HEAD /v2/policy/manifests/1"]);
}

#[tokio::test]
async fn a_push_that_the_registry_spoils_moves_no_tag() {
    let (mut artifact, requests) = served_by(|request| match request.split(' ').next() {
        Some("GET") => "the last chunk".into_response(),
        Some("PUT") => with_header(201, "location", "/v2/policy/blobs/done"),
        _ => with_header(202, "location", "/v2/policy/blobs/uploads/1"),
    })
    .await;
    let error = artifact.push(BUILT_IN[0].1.into(), "a", "1").await;
    let error = format!("{:#}", error.unwrap_err());
    assert!(
        error.contains("read back: the registry holds other content"),
        "{error}"
    );
    let requests = requests.lock().unwrap();
    assert!(!requests.iter().any(|line| line.contains("manifests")));
}

#[tokio::test]
async fn a_registry_without_tls_is_named_as_such() {
    let (plain, _) = served_by(|_| "{}".into_response()).await;
    let mut artifact = Artifact::at(&plain.reference.to_string(), false).unwrap();
    let error = format!("{:#}", artifact.resolve().await.unwrap_err());
    assert!(error.contains("set plainHttp"), "{error}");
}

#[test]
fn a_reference_must_name_its_registry() {
    for good in [
        "registry.example/team/policy:1",
        "oci://localhost:5000/policy",
        "docker.io/team/policy:1",
    ] {
        assert!(parse(good).is_ok(), "{good}");
    }
    for bad in [
        "",
        "policy:1",
        "team/policy:1",
        "https://registry.example/policy",
        "registry.example/Policy",
    ] {
        assert!(
            parse(bad)
                .unwrap_err()
                .to_string()
                .contains("REGISTRY/REPOSITORY:TAG"),
            "{bad}"
        );
    }
}

/// Holds one bundle, which no key has signed, in the list at that path.
fn with_bundle_listed_at(path: &str, request: &str) -> Response {
    let entry = |kind, content: &[u8]| json!({"mediaType": kind, "digest": digest(content), "size": content.len()});
    let layer = entry("application/vnd.dev.sigstore.bundle.v0.3+json", b"{}");
    let manifest = json!({"schemaVersion": 2, "config": layer, "layers": [layer]}).to_string();
    let index = json!({"schemaVersion": 2, "manifests": [entry("", manifest.as_bytes())]});
    match request {
        _ if request.ends_with(".sig") => StatusCode::NOT_FOUND.into_response(),
        _ if request.contains(path) => index.to_string().into_response(),
        _ if request.ends_with(&digest(manifest.as_bytes())) => manifest.into_response(),
        _ if request.contains("/blobs/") => "{}".into_response(),
        _ => StatusCode::BAD_REQUEST.into_response(),
    }
}

#[tokio::test]
async fn signatures_are_found_with_and_without_the_referrers_api() {
    let key = rcgen::KeyPair::generate().unwrap().public_key_pem();
    let registries: [fn(&str) -> Response; 2] = [
        |request| with_bundle_listed_at("/referrers/", request),
        |request| with_bundle_listed_at("/manifests/sha256-", request),
    ];
    for registry in registries {
        let (mut artifact, _) = served_by(registry).await;
        let error = artifact.verify(&digest(b"policy"), &key).await.unwrap_err();
        assert_eq!(
            error.downcast_ref(),
            Some(&Unverified::OtherKey),
            "{error:#}"
        );
    }
}
