//! A real OCI registry on loopback, with TLS and either a password or tokens.

use std::process::Command;

use anyhow::Result;
use arm_simulator::{certificates::Certificates, json::Json};
use base64::{Engine, engine::general_purpose::STANDARD};
use http::Method;
use serde_json::{Value, json};

use super::{Process, World, free_port, tokens};
use crate::tools;

/// bcrypt of [`Registry::PASSWORD`].
const PASSWORD_HASH: &str = "$2b$04$1KTgro7g0U/HNYtg3OWk0urCMnIaLeWXGF5kD.jr/NEjPggaeN60K";

/// Stops when dropped.
pub struct Registry {
    /// `127.0.0.1:PORT`.
    pub host: String,
    _process: Process,
}

impl Registry {
    pub const USER: &str = "ci";
    pub const PASSWORD: &str = "open sesame";

    /// The user and password, as HTTP Basic authentication encodes them.
    pub(super) fn login() -> String {
        STANDARD.encode(format!("{}:{}", Self::USER, Self::PASSWORD))
    }

    fn request(&self, method: Method, path: &str) -> Result<reqwest::RequestBuilder> {
        let url = format!("https://{}/v2/{path}", self.host);
        let accepted =
            "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json";
        Ok((Certificates::shared().client()?.request(method, url))
            .header("accept", accepted)
            .basic_auth(Self::USER, Some(Self::PASSWORD)))
    }

    /// The body of a GET, as JSON.
    pub async fn get(&self, path: &str) -> Result<Value> {
        let reply = self.request(Method::GET, path)?.send().await?;
        Ok(reply.error_for_status()?.json().await?)
    }

    pub async fn copy_tag(&self, repository: &str, from: &str, to: &str) -> Result<()> {
        let manifest = self.get(&format!("{repository}/manifests/{from}")).await?;
        let request = self.request(Method::PUT, &format!("{repository}/manifests/{to}"))?;
        let request = request.header("content-type", manifest["mediaType"].text());
        request
            .body(manifest.to_string())
            .send()
            .await?
            .error_for_status()?;
        Ok(())
    }
}

impl World {
    /// Starts a registry, and signs this world's commands in to it as `docker login` would.
    pub async fn start_registry(&self) -> Registry {
        let users = self.write_file(
            "registry-users",
            format!("{}:{PASSWORD_HASH}\n", Registry::USER),
        );
        self.start_registry_with(json!({"htpasswd": {"realm": "tests", "path": users}}))
            .await
    }

    /// Starts a registry that takes only tokens, and a token service that gives one for the password. `field` is the
    /// token's name in that service's reply.
    pub async fn start_registry_with_tokens(&self, field: &'static str) -> Registry {
        let realm = tokens::serve(field).unwrap_or_else(|error| panic!("{error:#}"));
        let token = json!({"realm": realm, "service": "registry", "issuer": tokens::ISSUER, "rootcertbundle": self.authority_file()});
        self.start_registry_with(json!({"token": token})).await
    }

    async fn start_registry_with(&self, auth: Value) -> Registry {
        let (host, certificates) = (format!("127.0.0.1:{}", free_port()), Certificates::shared());
        let config = json!({
            "version": 0.1,
            "storage": {"inmemory": {}},
            "auth": auth,
            "http": {"addr": host, "tls": {
                "certificate": self.write_file("registry.crt", &certificates.certificate),
                "key": self.write_file("registry.key", &certificates.key),
            }},
        });
        let mut command = Command::new(
            tools::REGISTRY
                .path()
                .unwrap_or_else(|error| panic!("{error:#}")),
        );
        command.env_clear().env("OTEL_TRACES_EXPORTER", "none");
        command
            .arg("serve")
            .arg(self.write_file("registry.yaml", config.to_string()));
        let process = Process::spawn(&mut command, &self.folder().join("registry.log"));
        let registry = Registry {
            host,
            _process: process.unwrap_or_else(|error| panic!("{error:#}")),
        };
        self.eventually(async || Ok(registry.request(Method::GET, "")?.send().await?))
            .await;

        std::fs::create_dir_all(self.folder().join(".docker"))
            .expect("the world's folder is writable");
        self.write_file(
            ".docker/config.json",
            json!({"auths": {&registry.host: {"auth": Registry::login()}}}).to_string(),
        );
        registry
    }
}
