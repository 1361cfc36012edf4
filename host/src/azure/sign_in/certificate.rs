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
        let (key, mut chain) = if contains(bytes, b"-----BEGIN ") {
            from_pem(bytes)?
        } else {
            from_pfx(bytes, password)?
        };
        let key = RsaKeyPair::from_pkcs8(&key).or_else(|_| RsaKeyPair::from_der(&key));
        let key = key.map_err(|_| anyhow!("the key must be RSA, of 2048 bits or more"))?;
        let own = chain
            .iter()
            .position(|certificate| contains(certificate, key.public_key().as_ref()));
        chain[..=own.context("it holds no certificate for its key")?].rotate_right(1);
        Ok(Self { key, chain })
    }

    /// A short-lived JWT that proves to the token endpoint that `client` holds the key.
    pub fn assertion(&self, client: &str, token_url: &str) -> anyhow::Result<String> {
        let thumbprint = digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, &self.chain[0]);
        let chain: Vec<String> = self
            .chain
            .iter()
            .map(|certificate| BASE64_STANDARD.encode(certificate))
            .collect();
        let header = json!({"alg": "RS256", "typ": "JWT", "x5t": BASE64_URL_SAFE_NO_PAD.encode(thumbprint), "x5c": chain});
        let now = Timestamp::now().as_second();
        let claims = json!({
            "aud": token_url, "iss": client, "sub": client,
            "jti": uuid::Uuid::new_v4().to_string(), "nbf": now, "exp": now + ASSERTION_SECONDS,
        });
        let text = [header, claims]
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
            .join(".");
        let mut signature = vec![0; self.key.public_modulus_len()];
        let signed = self.key.sign(
            &RSA_PKCS1_SHA256,
            &SystemRandom::new(),
            text.as_bytes(),
            &mut signature,
        );
        signed.map_err(|_| anyhow!("cannot sign with the certificate's key"))?;
        Ok(format!(
            "{text}.{}",
            BASE64_URL_SAFE_NO_PAD.encode(signature)
        ))
    }
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

fn from_pem(bytes: &[u8]) -> anyhow::Result<(Vec<u8>, Vec<Vec<u8>>)> {
    if contains(bytes, b"BEGIN ENCRYPTED PRIVATE KEY") || contains(bytes, b"4,ENCRYPTED") {
        bail!("its key is encrypted; decrypt it, or use a PFX file with aadClientCertPassword");
    }
    let key = PrivateKeyDer::from_pem_slice(bytes)
        .ok()
        .context("it holds no private key")?;
    let chain = CertificateDer::pem_slice_iter(bytes)
        .flatten()
        .map(|certificate| certificate.to_vec());
    Ok((key.secret_der().into(), chain.collect()))
}

fn from_pfx(bytes: &[u8], password: &str) -> anyhow::Result<(Vec<u8>, Vec<Vec<u8>>)> {
    let store = KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Relaxed);
    let store = store
        .ok()
        .context("it is neither PEM nor a PFX file that aadClientCertPassword opens")?;
    let (_, entry) = store
        .private_key_chain()
        .context("it holds no private key")?;
    Ok((
        entry.key().as_der().into(),
        entry
            .certs()
            .iter()
            .map(|certificate| certificate.as_der().into())
            .collect(),
    ))
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
    use p12_keystore::{EncryptionAlgorithm, KeyStoreEntry, PrivateKey, PrivateKeyChain};
    use rcgen::CertificateParams;
    use serde_json::Value;

    use super::*;

    fn pfx(
        key: &rcgen::KeyPair,
        certificate: &[u8],
        cipher: EncryptionAlgorithm,
        password: &str,
    ) -> Vec<u8> {
        let key = PrivateKey::from_der(&key.serialize_der()).unwrap();
        let chain = PrivateKeyChain::new(
            vec![1],
            key,
            [p12_keystore::Certificate::from_der(certificate).unwrap()],
        );
        let mut store = KeyStore::new();
        store.add_entry("client", KeyStoreEntry::PrivateKeyChain(chain));
        store
            .writer(password)
            .encryption_algorithm(cipher)
            .encryption_iterations(1)
            .mac_iterations(1)
            .write()
            .unwrap()
    }

    #[test]
    fn every_form_of_a_certificate_gives_an_assertion_that_verifies_or_a_reason() {
        let (key, curve) = (
            rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap(),
            rcgen::KeyPair::generate().unwrap(),
        );
        let [own, other] =
            [&key, &curve].map(|key| CertificateParams::default().self_signed(key).unwrap());
        let modern = pfx(
            &key,
            own.der(),
            EncryptionAlgorithm::PbeWithHmacSha256AndAes256,
            "sesame",
        );
        for (file, password) in [
            ((key.serialize_pem() + &own.pem()).into_bytes(), ""),
            (
                (other.pem() + &own.pem() + &key.serialize_pem())
                    .replace('\n', "\r\n")
                    .into_bytes(),
                "unused",
            ),
            (modern.clone(), "sesame"),
            (
                pfx(
                    &key,
                    own.der(),
                    EncryptionAlgorithm::PbeWithShaAnd3KeyTripleDesCbc,
                    "",
                ),
                "",
            ),
        ] {
            let assertion = Certificate::parse(&file, password)
                .unwrap()
                .assertion("client", "https://login.example")
                .unwrap();
            let (text, signature) = assertion.rsplit_once('.').unwrap();
            let decode = |part: &str| BASE64_URL_SAFE_NO_PAD.decode(part).unwrap();
            let public = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key.public_key_raw());
            public.verify(text.as_bytes(), &decode(signature)).unwrap();
            let header: Value =
                serde_json::from_slice(&decode(text.split('.').next().unwrap())).unwrap();
            assert_eq!(header["x5c"][0], BASE64_STANDARD.encode(own.der()));
        }
        for (file, reason) in [
            (modern, "aadClientCertPassword opens"),
            (Vec::new(), "neither PEM nor"),
            (own.pem().into(), "no private key"),
            (
                (key.serialize_pem() + &other.pem()).into(),
                "no certificate for its key",
            ),
            ((curve.serialize_pem() + &other.pem()).into(), "must be RSA"),
            (
                key.serialize_pem()
                    .replace("PRIVATE", "ENCRYPTED PRIVATE")
                    .into(),
                "is encrypted",
            ),
        ] {
            let error = Certificate::parse(&file, "wrong")
                .err()
                .unwrap()
                .to_string();
            assert!(error.contains(reason), "{error}");
        }
    }
}
