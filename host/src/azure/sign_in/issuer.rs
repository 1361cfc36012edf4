//! Gets one new token. Each sign-in builds its credential afresh, so rotated files are read and no cache is in the way.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, ensure};
use async_trait::async_trait;
use azure_core::{
    cloud::CustomConfiguration,
    credentials::TokenCredential,
    http::{ClientMethodOptions, ClientOptions, RetryOptions},
};
use azure_identity::{
    ClientAssertion, ClientAssertionCredential, ClientAssertionCredentialOptions,
    ClientSecretCredential, ClientSecretCredentialOptions, ManagedIdentityCredential,
    ManagedIdentityCredentialOptions, UserAssignedId,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use jiff::Timestamp;
use serde_json::Value;

use super::{
    bearer,
    certificate::Certificate,
    http_client::{IdentityHttpClient, refusal},
};
use crate::{
    azure::{Transport, transport::send_in_time},
    config::{ClientCredential, Credential, Endpoints, MAX_FILE, Secret},
    input,
};

const LONGEST_LIFETIME: i64 = 24 * 3600;

pub struct Issuer {
    pub endpoints: Endpoints,
    pub transport: Arc<dyn Transport>,
}

impl Issuer {
    /// A token for ARM, and how long it lasts.
    pub async fn issue(&self, credential: &Credential) -> anyhow::Result<(Secret, Duration)> {
        match credential {
            Credential::Vault { vault, secret, .. } => {
                self.read_vault(credential, vault, secret).await
            }
            _ => {
                self.request_token(credential, &self.endpoints.audience)
                    .await
            }
        }
    }

    async fn request_token(
        &self,
        credential: &Credential,
        audience: &str,
    ) -> anyhow::Result<(Secret, Duration)> {
        let http_client = Arc::new(IdentityHttpClient::new(self.transport.clone()));
        let mut cloud = CustomConfiguration::default();
        cloud.authority_host = self.endpoints.authority.to_string();
        let options = ClientOptions {
            transport: Some(azure_core::http::Transport::new(http_client.clone())),
            retry: RetryOptions::none(),
            cloud: Some(Arc::new(cloud.into())),
            ..ClientOptions::default()
        };
        let scope = format!("{}/.default", audience.trim_end_matches('/'));
        let outcome = self
            .build(credential, options)?
            .get_token(&[&scope], None)
            .await;
        let token = outcome.map_err(|_| {
            anyhow!(
                http_client
                    .failure()
                    .unwrap_or_else(|| "the reply holds no token".into())
            )
        })?;
        Ok((
            token.token.secret().into(),
            lifetime(token.expires_on.unix_timestamp()),
        ))
    }

    fn build(
        &self,
        credential: &Credential,
        client_options: ClientOptions,
    ) -> anyhow::Result<Arc<dyn TokenCredential>> {
        let (tenant, client, assertion) = match credential {
            Credential::ManagedIdentity(identity) | Credential::Vault { identity, .. } => {
                let user_assigned_id = identity.clone().map(|id| {
                    match id.to_lowercase().contains("/subscriptions/") {
                        true => UserAssignedId::ResourceId(id),
                        false => UserAssignedId::ClientId(id),
                    }
                });
                let options = ManagedIdentityCredentialOptions {
                    user_assigned_id,
                    client_options,
                };
                return Ok(ManagedIdentityCredential::new(Some(options))?);
            }
            Credential::Application {
                tenant,
                client,
                proof,
            } => {
                let assertion = match proof {
                    ClientCredential::Secret(secret) => {
                        let (secret, options) = (
                            secret.expose().to_owned(),
                            ClientSecretCredentialOptions { client_options },
                        );
                        return Ok(ClientSecretCredential::new(
                            tenant,
                            client.clone(),
                            secret.into(),
                            Some(options),
                        )?);
                    }
                    ClientCredential::FederatedToken(path) => {
                        input::read_file(path, MAX_FILE)?.trim().to_owned()
                    }
                    ClientCredential::Certificate { path, password } => {
                        let certificate = Certificate::parse(
                            &input::read_bytes(path, MAX_FILE)?,
                            password.expose(),
                        );
                        certificate
                            .context(path.display().to_string())?
                            .assertion(client, &self.token_url(tenant))?
                    }
                };
                (tenant.clone(), client.clone(), assertion)
            }
            Credential::IdentityFile(path) => self
                .read_identity_file(path)
                .context(path.display().to_string())?,
        };
        let options = ClientAssertionCredentialOptions { client_options };
        Ok(ClientAssertionCredential::new(
            tenant,
            client,
            Assertion(assertion.as_str().into()),
            Some(options),
        )?)
    }

    fn token_url(&self, tenant: &str) -> String {
        let version = if tenant.eq_ignore_ascii_case("adfs") {
            ""
        } else {
            "v2.0/"
        };
        format!(
            "{}/{tenant}/oauth2/{version}token",
            self.endpoints.authority.origin().ascii_serialization()
        )
    }

    /// The tenant, the client and an assertion signed with the file's certificate.
    fn read_identity_file(&self, path: &Path) -> anyhow::Result<(String, String, String)> {
        let file: Value = input::parse(&input::read_file(path, MAX_FILE)?)?;
        let field = |key| {
            file[key]
                .as_str()
                .with_context(|| format!("{key} is missing"))
        };
        let (tenant, client) = (field("tenant_id")?, field("client_id")?);
        let certificate = BASE64_STANDARD
            .decode(field("client_secret")?)
            .ok()
            .context("client_secret is not base64")?;
        let assertion =
            Certificate::parse(&certificate, "")?.assertion(client, &self.token_url(tenant))?;
        Ok((tenant.into(), client.into(), assertion))
    }

    async fn read_vault(
        &self,
        reader: &Credential,
        vault: &str,
        secret: &str,
    ) -> anyhow::Result<(Secret, Duration)> {
        let domain = self
            .endpoints
            .vault_domain
            .as_ref()
            .context("this cloud names no Key Vault domain")?;
        let (token, _) = self
            .request_token(reader, &format!("https://{domain}"))
            .await?;
        let request = http::Request::get(format!(
            "https://{vault}.{domain}/secrets/{secret}?api-version=7.4"
        ));
        let request = request
            .header("authorization", bearer(token.expose())?)
            .body(Bytes::new())?;
        let reply = send_in_time(&*self.transport, request).await?;
        ensure!(reply.status().is_success(), refusal(&reply));
        let stored = || {
            let bundle: Value = serde_json::from_slice(reply.body()).ok()?;
            let stored: Value = serde_json::from_str(bundle["value"].as_str()?).ok()?;
            let expiry: Timestamp = stored["expires_on"].as_str()?.parse().ok()?;
            Some((
                stored["access_token"].as_str()?.into(),
                lifetime(expiry.as_second()),
            ))
        };
        stored().with_context(|| {
            format!("secret {secret} is not JSON with access_token and expires_on")
        })
    }
}

/// To the nearest minute, so that a run under virtual time does not depend on the wall clock.
fn lifetime(expires_on: i64) -> Duration {
    let seconds = expires_on
        .saturating_sub(Timestamp::now().as_second())
        .clamp(0, LONGEST_LIFETIME);
    Duration::from_secs((seconds as u64 + 30) / 60 * 60)
}

#[derive(Debug)]
struct Assertion(Secret);

#[async_trait]
impl ClientAssertion for Assertion {
    async fn secret(&self, _: Option<ClientMethodOptions<'_>>) -> azure_core::Result<String> {
        Ok(self.0.expose().into())
    }
}
