//! Pulls and pushes policies in OCI registries, in the CNCF Wasm artifact layout. Whatever is pulled is checked
//! against its digest, and no error quotes a password, a token or a signed URL.

mod artifact;
mod credentials;
mod registry;
mod signature;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result, anyhow, ensure};
use oci_client::{
    Client, Reference, RegistryOperation,
    client::{ClientConfig, ClientProtocol},
    errors::{OciDistributionError, OciErrorCode},
    manifest::OCI_IMAGE_MEDIA_TYPE,
};

use self::registry::{
    CONNECT_TIMEOUT, MAX_DOCUMENT, READ_TIMEOUT, Registry, USER_AGENT, unreachable_because,
};
pub use self::{registry::Unavailable, signature::Unverified};
use crate::{
    input,
    policy::{digest, printable},
};

const NOT_FOUND: &str = "the registry has no such repository, tag or digest";

/// One tag or digest in a registry.
pub struct Artifact {
    registry: Registry,
    reference: Reference,
    plain_http: bool,
}

/// The component that an artifact's manifest names.
#[derive(Clone)]
pub struct Layer {
    /// `sha256:` and the hash of the component itself.
    pub digest: String,
    size: u64,
}

impl Artifact {
    pub fn at(reference: &str, plain_http: bool) -> Result<Self> {
        let reference = parse(reference)?;
        Ok(Self {
            registry: Registry::new(&reference, plain_http)?,
            reference,
            plain_http,
        })
    }

    /// Signs in with the `.dockerconfigjson` of a pull secret.
    pub fn with_pull_secret(mut self, docker_config: &[u8]) -> Result<Self> {
        self.registry.login =
            credentials::from_pull_secret(docker_config, self.reference.registry())?;
        self.registry.sign_in_advice = "check the user name and password in the pull secret";
        Ok(self)
    }

    /// Signs in as `docker` would on this machine.
    pub fn with_local_login(mut self) -> Result<Self> {
        self.registry.login = credentials::from_this_machine(self.reference.registry())?;
        self.registry.sign_in_advice = "sign in with `docker login` or `az acr login`";
        Ok(self)
    }

    /// The digest of the manifest that the reference names now.
    pub async fn resolve(&mut self) -> Result<String> {
        if let Some(digest) = self.reference.digest() {
            return Ok(digest.into());
        }
        let tag = self.reference.tag().unwrap_or("latest");
        let found = self.registry.resolve(tag).await;
        (found.and_then(|found| found.context(NOT_FOUND))).with_context(|| self.cannot("pull"))
    }

    /// Reads the manifest of that digest.
    pub async fn layer(&mut self, manifest: &str) -> Result<Layer> {
        let manifest = self.registry.content("manifests", manifest, MAX_DOCUMENT);
        let manifest = manifest.await.with_context(|| self.cannot("pull"))?;
        (serde_json::from_slice(&manifest).ok())
            .context("its manifest is not an OCI manifest")
            .and_then(|manifest| artifact::layer_of(&manifest))
            .with_context(|| self.cannot("use"))
    }

    /// Succeeds if the key has signed the manifest of that digest.
    pub async fn verify(&mut self, manifest: &str, public_key: &str) -> Result<()> {
        let verified = signature::verify(&mut self.registry, manifest, public_key).await;
        verified.with_context(|| format!("{} ({manifest})", self.cannot("trust")))
    }

    /// Downloads a component of at most `limit` bytes.
    pub async fn download(&mut self, layer: &Layer, limit: usize) -> Result<Vec<u8>> {
        ensure!(
            layer.size <= limit as u64,
            "{} is larger than the limit of {}",
            self.reference,
            input::size(limit)
        );
        let component = self.registry.content("blobs", &layer.digest, limit).await;
        component.with_context(|| self.cannot("pull"))
    }

    /// Uploads a component. Returns a reference that goes on naming it when the tag moves.
    pub async fn push(&mut self, component: Vec<u8>, title: &str, version: &str) -> Result<String> {
        ensure!(
            self.reference.digest().is_none(),
            "push to a tag, not a digest: {}",
            self.reference
        );
        let (blobs, manifest) = artifact::pack(component, title, version)?;
        let pinned = format!("{}@{}", self.reference, digest(&manifest));
        let uploaded = self.upload(blobs, manifest).await;
        uploaded.with_context(|| self.cannot("push"))?;
        Ok(pinned)
    }

    async fn upload(&mut self, blobs: [Vec<u8>; 2], manifest: Vec<u8>) -> Result<()> {
        let client = Client::try_from(ClientConfig {
            protocol: if self.plain_http {
                ClientProtocol::Http
            } else {
                ClientProtocol::Https
            },
            connect_timeout: Some(CONNECT_TIMEOUT),
            read_timeout: Some(READ_TIMEOUT),
            user_agent: USER_AGENT,
            ..ClientConfig::default()
        })?;
        let granted = self.registry.sign_in_to_push().await?;
        let signed_in = client.auth(&self.reference, &granted, RegistryOperation::Push);
        signed_in.await.map_err(|error| self.explain(error))?;
        for blob in blobs {
            let (name, size) = (digest(&blob), blob.len());
            let pushed = client.push_blob(&self.reference, blob, &name).await;
            pushed.map_err(|error| self.explain(error))?;
            // A registry has been seen to keep only the last chunk. The tag must not move to that.
            let read = self.registry.content("blobs", &name, size).await;
            read.context("it cannot be read back")?;
        }
        let media_type = http::HeaderValue::from_static(OCI_IMAGE_MEDIA_TYPE);
        let pushed = client.push_manifest_raw(&self.reference, manifest, media_type);
        pushed.await.map(drop).map_err(|error| self.explain(error))
    }

    fn cannot(&self, verb: &str) -> String {
        format!("cannot {verb} {}", self.reference)
    }

    /// The library's error in plain words. The upload's URL is left out, because it may hold a token.
    fn explain(&self, error: OciDistributionError) -> anyhow::Error {
        use OciDistributionError as Error;
        use OciErrorCode::{Denied, Unauthorized};
        match error {
            Error::RegistryError { envelope, .. } => {
                let mut codes = envelope.errors.iter().map(|each| &each.code);
                match codes.any(|code| [Unauthorized, Denied].contains(code)) {
                    true => self.registry.refused(),
                    false => anyhow!(printable(&envelope.to_string())),
                }
            }
            Error::AuthenticationFailure(_)
            | Error::UnauthorizedError { .. }
            | Error::ServerError {
                code: 401 | 403, ..
            } => self.registry.refused(),
            Error::ServerError { code, .. } => anyhow!("the registry answered HTTP {code}"),
            Error::RequestError(error) => unreachable_because(error),
            other => other.into(),
        }
    }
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
