//! The token service of a registry: <https://distribution.github.io/distribution/spec/auth/token/>. The real registry
//! checks each token's signature, audience and scope.

use std::{collections::BTreeMap, net::TcpListener, sync::Arc};

use anyhow::Result;
use arm_simulator::certificates::Certificates;
use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair},
};
use axum::{Json, Router, extract::Query, routing::get};
use axum_server::tls_rustls::RustlsConfig;
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use http::{HeaderMap, StatusCode, header::AUTHORIZATION};
use serde_json::json;

use super::Registry;

pub(super) const ISSUER: &str = "tests";

/// Serves until the test ends, and returns the realm. Anyone may pull from the repositories under `public/`.
pub(super) fn serve(field: &'static str) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    listener.set_nonblocking(true)?;
    let realm = format!("https://{}/token", listener.local_addr()?);
    let grant = async move |headers: HeaderMap, Query(query): Query<BTreeMap<String, String>>| {
        let parameter = |name| query.get(name).map_or("", String::as_str);
        let scope: Vec<&str> = parameter("scope").split(':').collect();
        let ["repository", name, actions] = scope[..] else {
            return Err(StatusCode::BAD_REQUEST);
        };
        match headers.get(AUTHORIZATION) {
            Some(given) if *given == format!("Basic {}", Registry::login()) => {}
            None if name.starts_with("public/") && actions == "pull" => {}
            _ => return Err(StatusCode::UNAUTHORIZED),
        }
        let token = token(parameter("service"), name, actions).expect("the test key signs");
        Ok(Json(json!({field: token})))
    };
    let tls = RustlsConfig::from_config(Arc::new(Certificates::shared().server_config()?));
    let routes = Router::new().route("/token", get(grant));
    tokio::spawn(axum_server::from_tcp_rustls(listener, tls)?.serve(routes.into_make_service()));
    Ok(realm)
}

fn token(service: &str, repository: &str, actions: &str) -> Result<String> {
    let body = |pem: &str| String::from_iter(pem.lines().filter(|line| !line.starts_with('-')));
    let (certificates, now) = (Certificates::shared(), jiff::Timestamp::now().as_second());
    let header = json!({"typ": "JWT", "alg": "ES384", "x5c": [body(&certificates.certificate)]});
    let access = json!({"type": "repository", "name": repository, "actions": Vec::from_iter(actions.split(','))});
    let claims = json!({"iss": ISSUER, "aud": service, "sub": Registry::USER, "nbf": now, "exp": now + 300, "access": [access]});
    let signed = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
    let signed = signed.join(".");
    let key = STANDARD.decode(body(&certificates.key))?;
    let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P384_SHA384_FIXED_SIGNING, &key)?;
    let signature = key.sign(&SystemRandom::new(), signed.as_bytes())?;
    Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
}
