//! Policies in OCI registries, in the CNCF Wasm artifact layout.

mod artifact;
mod credentials;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures::TryStreamExt;
use oci_client::{
    Client, Reference, RegistryOperation,
    client::{ClientConfig, ClientProtocol},
    errors::{OciDistributionError, OciErrorCode},
    manifest::OCI_IMAGE_MEDIA_TYPE,
    secrets::RegistryAuth,
};

use super::digest;
use crate::input;

const PATIENCE: Duration = Duration::from_secs(10);

/// One tag or digest in a registry.
pub struct Artifact {
    client: Client,
    reference: Reference,
    auth: RegistryAuth,
    /// What to do when the registry refuses these credentials.
    sign_in_advice: &'static str,
}

/// The component that an artifact's manifest names.
pub struct Layer {
    /// `sha256:` and the hash of the component itself.
    pub digest: String,
    size: u64,
}

impl Artifact {
    pub fn at(reference: &str, plain_http: bool) -> Result<Self> {
        let config = ClientConfig {
            protocol: if plain_http {
                ClientProtocol::Http
            } else {
                ClientProtocol::Https
            },
            connect_timeout: Some(PATIENCE),
            read_timeout: Some(6 * PATIENCE),
            user_agent: concat!("poolkeeper/", env!("CARGO_PKG_VERSION")),
            ..ClientConfig::default()
        };
        Ok(Self {
            reference: parse(reference)?,
            client: Client::try_from(config).context("cannot set up a registry client")?,
            auth: RegistryAuth::Anonymous,
            sign_in_advice: "name a pull secret in spec.source.oci.pullSecret",
        })
    }

    /// Signs in with the `.dockerconfigjson` of a pull secret.
    pub fn with_pull_secret(self, docker_config: &[u8]) -> Result<Self> {
        let auth = credentials::from_pull_secret(docker_config, self.reference.registry())?;
        Ok(Self {
            auth,
            sign_in_advice: "check the user name and password in the pull secret",
            ..self
        })
    }

    /// Signs in as `docker` would on this machine.
    pub fn with_local_login(self) -> Result<Self> {
        let auth = credentials::from_this_machine(self.reference.registry())?;
        Ok(Self {
            auth,
            sign_in_advice: "sign in with `docker login` or `az acr login`",
            ..self
        })
    }

    /// Reads the manifest alone.
    pub async fn layer(&self) -> Result<Layer> {
        // Left to the first request, a failed sign-in would lose its cause.
        let signed_in = self
            .client
            .auth(&self.reference, &self.auth, RegistryOperation::Pull)
            .await;
        signed_in.map_err(|error| self.explain("pull", error))?;
        let manifest = self.client.pull_manifest(&self.reference, &self.auth).await;
        let (manifest, _) = manifest.map_err(|error| self.explain("pull", error))?;
        artifact::layer_of(&manifest).with_context(|| format!("cannot use {}", self.reference))
    }

    /// Downloads a component of at most `limit` bytes. The client checks it against the layer's digest.
    pub async fn download(&self, layer: &Layer, limit: usize) -> Result<Vec<u8>> {
        let too_large = || {
            format!(
                "{} is larger than the limit of {}",
                self.reference,
                input::size(limit)
            )
        };
        ensure!(layer.size <= limit as u64, too_large());
        // Given the digest alone, the client follows no address that the manifest suggests.
        let blob = self
            .client
            .pull_blob_stream(&self.reference, layer.digest.as_str())
            .await;
        let mut chunks = blob.map_err(|error| self.explain("pull", error))?.stream;
        let mut component = Vec::new();
        while let Some(chunk) = chunks
            .try_next()
            .await
            .with_context(|| format!("cannot pull {}", self.reference))?
        {
            ensure!(component.len() + chunk.len() <= limit, too_large());
            component.extend_from_slice(&chunk);
        }
        Ok(component)
    }

    /// Uploads a component. Returns a reference that goes on naming it when the tag moves.
    pub async fn push(&self, component: Vec<u8>, title: &str, version: &str) -> Result<String> {
        ensure!(
            self.reference.digest().is_none(),
            "push to a tag, not a digest: {}",
            self.reference
        );
        let (blobs, manifest) = artifact::pack(component, title, version)?;
        let pinned = format!("{}@{}", self.reference, digest(&manifest));
        let upload = async {
            self.client
                .auth(&self.reference, &self.auth, RegistryOperation::Push)
                .await?;
            for blob in blobs {
                let name = digest(&blob);
                self.client.push_blob(&self.reference, blob, &name).await?;
            }
            let media_type = http::HeaderValue::from_static(OCI_IMAGE_MEDIA_TYPE);
            self.client
                .push_manifest_raw(&self.reference, manifest, media_type)
                .await
        };
        upload.await.map_err(|error| self.explain("push", error))?;
        Ok(pinned)
    }

    /// Replies to a sign-in are left out, since they may hold a token.
    fn explain(&self, verb: &str, error: OciDistributionError) -> anyhow::Error {
        use OciDistributionError as Error;
        use OciErrorCode::{Denied, ManifestUnknown, NameUnknown, Unauthorized};
        let has = |codes: &[OciErrorCode]| match &error {
            Error::RegistryError { envelope, .. } => envelope
                .errors
                .iter()
                .any(|each| codes.contains(&each.code)),
            _ => false,
        };
        let (denied, unknown) = (
            has(&[Unauthorized, Denied]),
            has(&[ManifestUnknown, NameUnknown]),
        );
        let refused = || anyhow!("the registry refused access; {}", self.sign_in_advice);
        let cause = match error {
            _ if denied => refused(),
            _ if unknown => anyhow!("the registry has no such repository, tag or digest"),
            Error::AuthenticationFailure(_) | Error::UnauthorizedError { .. } => refused(),
            Error::ServerError {
                code: 401 | 403, ..
            } => refused(),
            Error::RegistryTokenDecodeError(_) => {
                anyhow!("the registry's reply to the sign-in is not a token")
            }
            Error::RequestError(error) => unreachable_because(error),
            other => other.into(),
        };
        cause.context(format!("cannot {verb} {}", self.reference))
    }
}

/// Without the address, which after a redirect to storage holds a signature.
fn unreachable_because(error: reqwest::Error) -> anyhow::Error {
    let cause = anyhow::Error::from(error.without_url())
        .root_cause()
        .to_string();
    let advice = match &cause {
        text if text.contains("InvalidContentType") => {
            "; if it has no TLS, set plainHttp (--plain-http)"
        }
        text if text.contains("UnknownIssuer") => {
            "; put its certificate authority in the file that SSL_CERT_FILE names"
        }
        _ => "",
    };
    anyhow!("the registry cannot be reached: {cause}{advice}")
}

fn parse(text: &str) -> Result<Reference> {
    const SHAPE: &str = "write it as REGISTRY/REPOSITORY:TAG, with the repository in lower case";
    let text = text.strip_prefix("oci://").unwrap_or(text);
    let reference: Reference = text
        .parse()
        .map_err(|error| anyhow!("bad OCI reference ({error}); {SHAPE}"))?;
    // The parser reads a short name as Docker Hub's, where a stranger may own it.
    ensure!(
        text.starts_with(&format!("{}/", reference.registry())),
        "{text} names no registry; {SHAPE}"
    );
    Ok(reference)
}

#[cfg(test)]
mod tests {
    use super::parse;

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
}
