//! A real OCI registry on loopback, with TLS and a password.

use std::process::Command;

use arm_simulator::certificates::Certificates;
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::{Process, World, free_port};
use crate::tools;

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

    /// The body of a GET, as JSON.
    pub async fn get(&self, path: &str) -> anyhow::Result<Value> {
        let request = Certificates::shared()
            .client()?
            .get(format!("https://{}/v2/{path}", self.host));
        let request = request.header("accept", "application/vnd.oci.image.manifest.v1+json");
        Ok(request
            .basic_auth(Self::USER, Some(Self::PASSWORD))
            .send()
            .await?
            .error_for_status()?
            .json()
            .await?)
    }
}

impl World {
    /// Starts a registry, and signs this world's commands in to it as `docker login` would.
    pub async fn start_registry(&self) -> Registry {
        let (host, certificates) = (format!("127.0.0.1:{}", free_port()), Certificates::shared());
        let users = self.write_file(
            "registry-users",
            format!("{}:{PASSWORD_HASH}\n", Registry::USER),
        );
        let config = json!({
            "version": 0.1,
            "storage": {"inmemory": {}},
            "auth": {"htpasswd": {"realm": "tests", "path": users}},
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
        self.eventually(async || registry.get("").await).await;

        let login = STANDARD.encode(format!("{}:{}", Registry::USER, Registry::PASSWORD));
        std::fs::create_dir_all(self.folder().join(".docker"))
            .expect("the world's folder is writable");
        self.write_file(
            ".docker/config.json",
            json!({"auths": {&registry.host: {"auth": login}}}).to_string(),
        );
        registry
    }
}
