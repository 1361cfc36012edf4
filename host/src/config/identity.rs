//! The identity that the controller authenticates as. `Debug` never shows a secret.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use secrecy::{ExposeSecret, SecretString};

use super::{Environment, document::Section};

/// A text that `Debug` hides.
#[derive(Clone, Debug)]
pub struct Secret(SecretString);

impl Secret {
    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Credential {
    /// An application in Entra ID, with its secret, certificate or federated token.
    Application {
        tenant: String,
        client: String,
        proof: ClientCredential,
    },
    /// The client id or resource id of a user-assigned identity, or `None` for the VM's system-assigned one.
    ManagedIdentity(Option<String>),
    /// A file with the certificate of a user-assigned identity.
    IdentityFile(PathBuf),
    /// A token that something else keeps in a Key Vault, which a managed identity reads.
    Vault {
        identity: Option<String>,
        vault: String,
        secret: String,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum ClientCredential {
    FederatedToken(PathBuf),
    Secret(Secret),
    Certificate { path: PathBuf, password: Secret },
}

impl Credential {
    /// Takes the first method that is set, in upstream's order.
    pub(super) fn read(file: Section, environment: &Environment) -> anyhow::Result<Self> {
        let token_file = environment.get("AZURE_FEDERATED_TOKEN_FILE");
        let proof = if token_file.is_some() || file.is_on("useFederatedWorkloadIdentityExtension") {
            let path = token_file.or(file.text("aadFederatedTokenFile"));
            ClientCredential::FederatedToken(
                path.context(
                    "aadFederatedTokenFile is missing (or set AZURE_FEDERATED_TOKEN_FILE)",
                )?
                .into(),
            )
        } else if file.is_on("useManagedIdentityExtension") {
            return Ok(Self::ManagedIdentity(
                file.text("userAssignedIdentityID").map(Into::into),
            ));
        } else if let Some(secret) = environment
            .get("AZURE_CLIENT_SECRET")
            .or(file.text("aadClientSecret"))
        {
            ClientCredential::Secret(secret.into())
        } else if let Some(path) = file.text("aadClientCertPath") {
            let password = file
                .verbatim("aadClientCertPassword")
                .unwrap_or_default()
                .into();
            ClientCredential::Certificate {
                path: path.into(),
                password,
            }
        } else if let Some(path) = file.text("aadMSIDataPlaneIdentityPath") {
            return Ok(Self::IdentityFile(path.into()));
        } else {
            bail!(
                "no way to sign in: set useFederatedWorkloadIdentityExtension, useManagedIdentityExtension, \
                 aadClientSecret or aadClientCertPath"
            );
        };
        let required = |variable, key| {
            let value = environment.get(variable).or(file.text(key));
            value.with_context(|| format!("{key} is missing (or set {variable})"))
        };
        let tenant = valid_tenant("tenantId", required("AZURE_TENANT_ID", "tenantId")?)?;
        Ok(Self::Application {
            tenant,
            client: required("AZURE_CLIENT_ID", "aadClientId")?.into(),
            proof,
        })
    }

    /// The credential for the network's tenant, if that is another one.
    pub(super) fn for_network(
        &self,
        file: Section,
        environment: &Environment,
    ) -> anyhow::Result<Option<Self>> {
        let home = environment
            .get("AZURE_TENANT_ID")
            .or(file.text("tenantId"))
            .unwrap_or_default();
        let Some(other) = file
            .text("networkResourceTenantID")
            .filter(|other| !other.eq_ignore_ascii_case(home))
        else {
            return Ok(None);
        };
        ensure!(
            file.text("networkResourceSubscriptionID").is_some(),
            "networkResourceTenantID needs networkResourceSubscriptionID"
        );
        Ok(Some(match self.clone() {
            Self::Application { client, proof, .. } => Self::Application {
                tenant: valid_tenant("networkResourceTenantID", other)?,
                client,
                proof,
            },
            Self::ManagedIdentity(identity) => {
                let provider = file.section("auxiliaryTokenProvider");
                let provider = provider.context(
                    "networkResourceTenantID with a managed identity needs auxiliaryTokenProvider",
                )?;
                Self::Vault {
                    identity,
                    vault: vault_name(provider, "vaultName")?,
                    secret: vault_name(provider, "secretName")?,
                }
            }
            _ => bail!("networkResourceTenantID does not work with aadMSIDataPlaneIdentityPath"),
        }))
    }

    /// The method's name, for people.
    pub fn method(&self) -> &'static str {
        match self {
            Self::Application {
                proof: ClientCredential::FederatedToken(_),
                ..
            } => "workload identity",
            Self::Application {
                proof: ClientCredential::Secret(_),
                ..
            } => "a client secret",
            Self::Application {
                proof: ClientCredential::Certificate { .. },
                ..
            } => "a client certificate",
            Self::ManagedIdentity(_) => "a managed identity",
            Self::IdentityFile(_) => "a managed identity's credential file",
            Self::Vault { .. } => "a token from Key Vault",
        }
    }
}

/// A tenant becomes part of the token URL's path.
fn valid_tenant(key: &str, text: &str) -> anyhow::Result<String> {
    let is_plain = text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || c == '.' || c == '-');
    ensure!(
        is_plain && !text.starts_with('.'),
        "{key} must be a tenant's id or domain name"
    );
    Ok(text.into())
}

/// The name of a Key Vault or of a secret in it. Both become part of a URL.
fn vault_name(provider: Section, key: &str) -> anyhow::Result<String> {
    match provider.text(key) {
        Some(name) if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') => {
            Ok(name.into())
        }
        _ => bail!("auxiliaryTokenProvider needs a {key} of letters, digits and dashes"),
    }
}
