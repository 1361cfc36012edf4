//! Signatures that `cosign sign --key` leaves beside an artifact. No transparency log is consulted.

use anyhow::{Context, Result, bail};
use oci_client::manifest::{OciDescriptor, OciImageIndex, OciImageManifest};
use serde::de::DeserializeOwned;
use serde_json::Value;
use sigstore_crypto::VerificationKey;
use sigstore_types::{DerPublicKey, DsseEnvelope, Sha256Hash, SignatureBytes, intoto::Statement};

use super::registry::{MAX_DOCUMENT, Registry, Unavailable, is_digest};

/// The layer that cosign 3 writes, in a manifest that refers to the artifact.
const BUNDLE: &str = "application/vnd.dev.sigstore.bundle";
const STATEMENT: &str = "application/vnd.in-toto+json";
/// Other statements about an artifact, such as the result of a scan, are no approval of it.
const APPROVAL: &str = "https://sigstore.dev/cosign/sign/v1";
/// The annotation that cosign 2 writes, on a layer under the tag `sha256-HASH.sig`.
const SIGNATURE: &str = "dev.cosignproject.cosign/signature";
const MAX_SIGNATURES: usize = 32;

/// The registry has answered, and holds no signature that will do. Of several failures, the one that is declared
/// last is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Unverified {
    #[error("it has no signature; sign it with `cosign sign --key`")]
    Unsigned,
    #[error(
        "none of its signatures was made with the key of spec.source.oci.publicKey; sign it with that key, or correct the key"
    )]
    OtherKey,
    #[error("its signature is of other content; sign this digest with `cosign sign --key`")]
    OtherContent,
    #[error("spec.source.oci.publicKey is not a public key in PEM; give the text of cosign.pub")]
    BadKey,
}

/// Succeeds if the key has signed the manifest of that digest.
pub(super) async fn verify(registry: &mut Registry, digest: &str, public_key: &str) -> Result<()> {
    let key = DerPublicKey::from_pem(public_key).ok();
    let key = key.and_then(|key| VerificationKey::from_spki(&key).ok());
    let key = key.ok_or(Unverified::BadKey)?;
    let mut closest = Unverified::Unsigned;
    for layer in signatures(registry, digest).await? {
        let payload = registry.content("blobs", &layer.digest, MAX_DOCUMENT);
        let payload = payload.await?;
        let checked = match detached(&layer) {
            Some(signature) => check_payload(&key, &payload, signature, digest),
            None => check_bundle(&key, &payload, digest),
        };
        match checked {
            Ok(()) => return Ok(()),
            Err(failure) => closest = closest.max(failure),
        }
    }
    bail!(closest)
}

async fn signatures(registry: &mut Registry, digest: &str) -> Result<Vec<OciDescriptor>> {
    let tag = digest.replace(':', "-");
    let referrers = match document::<OciImageIndex>(registry, &format!("referrers/{digest}")).await
    {
        Ok(Some(listed)) => Some(listed),
        Err(error)
            if !error
                .downcast_ref()
                .is_some_and(Unavailable::is_unsupported) =>
        {
            return Err(error);
        }
        // Where a registry cannot list referrers, clients keep the list under this tag.
        _ => document(registry, &format!("manifests/{tag}")).await?,
    };
    let referrers = referrers.into_iter().flat_map(|index| index.manifests);
    let names = (referrers.rev().take(MAX_SIGNATURES))
        .map(|referrer| referrer.digest)
        .filter(|name| is_digest(name))
        .chain([format!("{tag}.sig")]);
    let mut layers = Vec::new();
    for name in names.collect::<Vec<_>>() {
        let manifest = document::<OciImageManifest>(registry, &format!("manifests/{name}")).await?;
        let found = manifest.into_iter().flat_map(|manifest| manifest.layers);
        layers.extend(
            found.filter(|layer| layer.media_type.starts_with(BUNDLE) || detached(layer).is_some()),
        );
        layers.truncate(MAX_SIGNATURES);
    }
    Ok(layers)
}

/// `None` if the document is missing or of another kind, since anything may refer to an artifact.
async fn document<T: DeserializeOwned>(registry: &mut Registry, path: &str) -> Result<Option<T>> {
    let bytes = registry.get(path, MAX_DOCUMENT).await;
    let bytes = bytes.context("cannot read its signatures")?;
    Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
}

fn detached(layer: &OciDescriptor) -> Option<&str> {
    Some(layer.annotations.as_ref()?.get(SIGNATURE)?)
}

/// Checks a signature in the form of cosign 3.
fn check_bundle(key: &VerificationKey, bundle: &[u8], digest: &str) -> Result<(), Unverified> {
    let envelope = signed_envelope(key, bundle).ok_or(Unverified::OtherKey)?;
    let hash = digest
        .strip_prefix("sha256:")
        .and_then(|hash| Sha256Hash::from_hex(hash).ok());
    if let Some(hash) = hash
        && let Ok(statement) = serde_json::from_slice::<Statement>(envelope.payload.as_bytes())
        && envelope.payload_type == STATEMENT
        && statement.predicate_type == APPROVAL
        && statement.matches_sha256(&hash)
    {
        return Ok(());
    }
    Err(Unverified::OtherContent)
}

/// The bundle's envelope, if the key signed it.
fn signed_envelope(key: &VerificationKey, bundle: &[u8]) -> Option<DsseEnvelope> {
    let bundle: Value = serde_json::from_slice(bundle).ok()?;
    let envelope: DsseEnvelope = serde_json::from_value(bundle["dsseEnvelope"].clone()).ok()?;
    key.verify(envelope.pae(), &envelope.signature.sig).ok()?;
    Some(envelope)
}

/// Checks a signature in the form of cosign 2.
fn check_payload(
    key: &VerificationKey,
    payload: &[u8],
    signature: &str,
    digest: &str,
) -> Result<(), Unverified> {
    let signature = SignatureBytes::from_base64(signature).map_err(|_| Unverified::OtherKey)?;
    key.verify(payload, &signature)
        .map_err(|_| Unverified::OtherKey)?;
    let payload: Value = serde_json::from_slice(payload).unwrap_or_default();
    if payload["critical"]["image"]["docker-manifest-digest"] != digest {
        return Err(Unverified::OtherContent);
    }
    Ok(())
}
