//! Gets a component from its source, or from the cluster's copy. A registry's component is downloaded only after its
//! signature, if the spec requires one, has been verified.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail};

use super::blocking;
use crate::{
    cluster::pool_policy::{LastGood, OciSource, PoolPolicySpec, Source, Store, StoredComponent},
    oci::{Artifact, Layer},
    policy::{self, MAX_COMPONENT_SIZE, Program},
};

const FETCH_LIMIT: Duration = Duration::from_secs(120);

pub(super) enum Content {
    Compiled(Arc<Program>),
    Bytes(Vec<u8>),
}

impl Content {
    pub fn digest(&self) -> String {
        match self {
            Self::Compiled(program) => program.digest.clone(),
            Self::Bytes(bytes) => policy::digest(bytes),
        }
    }
}

/// The OCI manifest that a spec's reference resolved to.
#[derive(Clone)]
pub(super) struct Manifest {
    pub digest: String,
    /// Kept once the manifest has been read, since reading it again would count against a pull quota.
    pub layer: Option<Layer>,
}

impl Manifest {
    pub fn unread(digest: String) -> Self {
        Self {
            digest,
            layer: None,
        }
    }
}

/// A spec, and what earlier looks at its source have found.
pub(super) struct Fetch {
    pub spec: PoolPolicySpec,
    /// The program in use, if it came from this same source.
    pub loaded: Option<Arc<Program>>,
    /// A digest that has already been accepted or rejected with this spec.
    pub checked_digest: Option<String>,
    pub manifest: Option<Manifest>,
}

impl Fetch {
    /// `None` where it is plain without a download that nothing has changed.
    pub async fn run(&mut self, store: &Store) -> Result<Option<Content>> {
        let late = |_| {
            Err(anyhow!(
                "the component did not arrive within {FETCH_LIMIT:?}"
            ))
        };
        let fetched = tokio::time::timeout(FETCH_LIMIT, self.read_source(store)).await;
        fetched.unwrap_or_else(late)
    }

    async fn read_source(&mut self, store: &Store) -> Result<Option<Content>> {
        let oci = self.spec.source.oci.as_ref();
        let is_pinned = |program: &&Arc<Program>| match self.spec.pinned_digest() {
            Some(pin) => pin == program.digest,
            None => oci.is_some_and(OciSource::has_digest),
        };
        if let Some(program) = self.loaded.as_ref().filter(is_pinned) {
            return Ok(Some(Content::Compiled(program.clone())));
        }
        match self.spec.source.clone() {
            Source {
                builtin: Some(name),
                config_map: None,
                oci: None,
            } => Ok(Some(Content::Compiled(
                blocking(move || Program::built_in(&name)).await??,
            ))),
            Source {
                builtin: None,
                config_map: Some(key),
                oci: None,
            } => Ok(Some(Content::Bytes(store.component(&key).await?))),
            Source {
                builtin: None,
                config_map: None,
                oci: Some(source),
            } => self.pull(&source, store).await,
            _ => bail!("spec.source must give exactly one of builtin, configMap and oci"),
        }
    }

    async fn pull(&mut self, source: &OciSource, store: &Store) -> Result<Option<Content>> {
        let mut artifact = Artifact::at(&source.reference, source.plain_http)?;
        if let Some(secret) = &source.pull_secret {
            let config = store.docker_config(secret).await?;
            artifact = artifact
                .with_pull_secret(&config)
                .with_context(|| format!("cannot use Secret {secret}"))?;
        }
        // With `sha256`, the tag may yet come to name the right component, and no other can load.
        let pin = self.spec.pinned_digest();
        let misses_pin = |layer: &Layer| pin.as_ref().is_some_and(|pin| *pin != layer.digest);
        let digest = match &self.manifest {
            Some(known) if !self.spec.follows_source() && !known.layer.iter().any(misses_pin) => {
                known.digest.clone()
            }
            _ => artifact.resolve().await?,
        };
        self.manifest.take_if(|known| known.digest != digest);
        let manifest = self.manifest.get_or_insert(Manifest::unread(digest));
        let layer = match &mut manifest.layer {
            Some(layer) => layer,
            unread => unread.insert(artifact.layer(&manifest.digest).await?),
        };
        if self.checked_digest.as_ref() == Some(&layer.digest) {
            return Ok(None);
        }
        if let Some(key) = &source.public_key {
            artifact.verify(&manifest.digest, key).await?;
        }
        Ok(Some(match &self.loaded {
            Some(program) if program.digest == layer.digest => Content::Compiled(program.clone()),
            _ => Content::Bytes(artifact.download(layer, MAX_COMPONENT_SIZE).await?),
        }))
    }
}

/// The last good version's spec and component. Only the controller writes a status, so the digest there vouches for it.
pub(super) async fn last_good(
    store: &Store,
    policy_uid: &str,
    good: &LastGood,
) -> Result<(PoolPolicySpec, Content)> {
    let (spec, digest): (PoolPolicySpec, _) = (serde_json::from_str(&good.spec)?, &good.digest);
    // A built-in policy changes with the controller.
    let is_built_in = spec.source.builtin.is_some();
    if let Some(program) = Program::known(digest).filter(|_| !is_built_in) {
        return Ok((spec, Content::Compiled(program)));
    }
    if good.stored && !is_built_in {
        let copy = StoredComponent {
            store,
            policy_uid,
            digest,
        };
        let component = copy.read(good.size.try_into()?).await?;
        return Ok((spec, Content::Bytes(component)));
    }
    let mut fetch = Fetch {
        spec: PoolPolicySpec {
            sha256: Some(digest.clone()),
            ..spec.clone()
        },
        loaded: None,
        checked_digest: None,
        manifest: good.manifest.clone().map(Manifest::unread),
    };
    let content = fetch.run(store).await?;
    let content = content.filter(|content| is_built_in || content.digest() == *digest);
    Ok((spec, content.context("its source holds other content now")?))
}
