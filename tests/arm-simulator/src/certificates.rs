//! A throwaway certificate authority for servers on loopback.

use std::sync::{Arc, LazyLock};

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

/// An authority, and a certificate from it for 127.0.0.1 and localhost, all as PEM.
pub struct Certificates {
    pub authority: String,
    pub certificate: String,
    pub key: String,
    pub public_key: String,
}

impl Certificates {
    /// The ones that every server of this process uses.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Certificates> = LazyLock::new(|| {
            Certificates::generate().expect("fixed parameters make valid certificates")
        });
        &SHARED
    }

    pub fn generate() -> Result<Self> {
        let (authority_key, key) = (KeyPair::generate()?, KeyPair::generate()?);
        let mut authority = CertificateParams::default();
        authority
            .distinguished_name
            .push(DnType::CommonName, "poolkeeper test authority");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let mut server = CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()])?;
        server
            .distinguished_name
            .push(DnType::CommonName, "localhost");
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        server.use_authority_key_identifier_extension = true;
        Ok(Self {
            authority: authority.self_signed(&authority_key)?.pem(),
            certificate: server
                .signed_by(&key, &Issuer::from_params(&authority, &authority_key))?
                .pem(),
            key: key.serialize_pem(),
            public_key: key.public_key_pem(),
        })
    }

    pub fn server_config(&self) -> Result<rustls::ServerConfig> {
        let chain = vec![CertificateDer::from_pem_slice(self.certificate.as_bytes())?];
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?;
        Ok(builder
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(self.key.as_bytes())?)?)
    }

    /// A client that trusts this authority alone and uses no proxy.
    pub fn client(&self) -> Result<reqwest::Client> {
        let authority = reqwest::Certificate::from_pem(self.authority.as_bytes())?;
        Ok(reqwest::Client::builder()
            .tls_certs_only([authority])
            .no_proxy()
            .build()?)
    }
}
