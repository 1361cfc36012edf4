//! Signs client assertions with a certificate. azure_identity's own credential needs OpenSSL and reads no PEM.

use anyhow::{Context, anyhow, bail};
use aws_lc_rs::{
    digest,
    rand::SystemRandom,
    signature::{KeyPair, RSA_PKCS1_SHA256, RsaKeyPair},
};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use p12_keystore::{KeyStore, Pkcs12ImportPolicy};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::json;

const ASSERTION_SECONDS: i64 = 600;

pub struct Certificate {
    key: RsaKeyPair,
    /// DER, with the key's own certificate first.
    chain: Vec<Vec<u8>>,
}

impl Certificate {
    /// Reads PFX, or PEM with the key and the certificates in any order.
    pub fn parse(bytes: &[u8], password: &str) -> anyhow::Result<Self> {
        let (key, mut chain) =
            if contains(bytes, b"-----BEGIN ") { from_pem(bytes)? } else { from_pfx(bytes, password)? };
        let key = RsaKeyPair::from_pkcs8(&key).or_else(|_| RsaKeyPair::from_der(&key));
        let key = key.map_err(|_| anyhow!("the key must be RSA, of 2048 bits or more"))?;
        let own = chain.iter().position(|certificate| contains(certificate, key.public_key().as_ref()));
        chain[..=own.context("it holds no certificate for its key")?].rotate_right(1);
        Ok(Self { key, chain })
    }

    /// A short-lived JWT that proves to the token endpoint that `client` holds the key.
    pub fn assertion(&self, client: &str, token_url: &str) -> anyhow::Result<String> {
        let thumbprint = digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, &self.chain[0]);
        let chain: Vec<String> = self.chain.iter().map(|certificate| BASE64_STANDARD.encode(certificate)).collect();
        let header =
            json!({"alg": "RS256", "typ": "JWT", "x5t": BASE64_URL_SAFE_NO_PAD.encode(thumbprint), "x5c": chain});
        let now = Timestamp::now().as_second();
        let claims = json!({
            "aud": token_url, "iss": client, "sub": client,
            "jti": uuid::Uuid::new_v4().to_string(), "nbf": now, "exp": now + ASSERTION_SECONDS,
        });
        let text = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let mut signature = vec![0; self.key.public_modulus_len()];
        let signed = self.key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), text.as_bytes(), &mut signature);
        signed.map_err(|_| anyhow!("cannot sign with the certificate's key"))?;
        Ok(format!("{text}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
    }
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

fn from_pem(bytes: &[u8]) -> anyhow::Result<(Vec<u8>, Vec<Vec<u8>>)> {
    if contains(bytes, b"BEGIN ENCRYPTED PRIVATE KEY") || contains(bytes, b"4,ENCRYPTED") {
        bail!("its key is encrypted; decrypt it, or use a PFX file with aadClientCertPassword");
    }
    let key = PrivateKeyDer::from_pem_slice(bytes).ok().context("it holds no private key")?;
    let chain = CertificateDer::pem_slice_iter(bytes).flatten().map(|certificate| certificate.to_vec());
    Ok((key.secret_der().into(), chain.collect()))
}

fn from_pfx(bytes: &[u8], password: &str) -> anyhow::Result<(Vec<u8>, Vec<Vec<u8>>)> {
    let store = KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Relaxed);
    let store = store.ok().context("it is neither PEM nor a PFX file that aadClientCertPassword opens")?;
    let (_, entry) = store.private_key_chain().context("it holds no private key")?;
    Ok((entry.key().as_der().into(), entry.certs().iter().map(|certificate| certificate.as_der().into()).collect()))
}
