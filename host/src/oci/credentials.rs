//! Reads a registry login from Docker's configuration or from a pull secret. A pull secret is never quoted in an
//! error, and cannot make this process run a credential helper.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use docker_credential::{CredentialRetrievalError, DockerCredential};
use oci_client::secrets::RegistryAuth;
use serde::Deserialize;

/// Azure Container Registry takes the token from `az acr login` as this user's password.
const TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

pub(super) fn from_this_machine(registry: &str) -> Result<RegistryAuth> {
    use CredentialRetrievalError::{
        ConfigNotFound, ConfigReadError, HelperFailure, NoCredentialConfigured,
    };
    let server = if registry == "docker.io" {
        "https://index.docker.io/v1/"
    } else {
        registry
    };
    match docker_credential::get_credential(server) {
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            Ok(RegistryAuth::Basic(user, password))
        }
        Ok(DockerCredential::IdentityToken(token)) => {
            Ok(RegistryAuth::Basic(TOKEN_USER.into(), token))
        }
        // A helper also fails when it merely has no entry for this registry.
        Err(ConfigNotFound | ConfigReadError | NoCredentialConfigured | HelperFailure { .. }) => {
            Ok(RegistryAuth::Anonymous)
        }
        Err(error) => bail!(
            "cannot read Docker's login for {registry}: {error}; run `docker login {registry}`"
        ),
    }
}

#[derive(Deserialize)]
struct PullSecret {
    auths: BTreeMap<String, Login>,
}

#[derive(Deserialize)]
struct Login {
    auth: Option<String>,
    username: Option<String>,
    password: Option<String>,
}

/// `docker_credential` is no use here: it would run the helper programs that a Secret names.
pub(super) fn from_pull_secret(docker_config: &[u8], registry: &str) -> Result<RegistryAuth> {
    const FIX: &str = "make it with `kubectl create secret docker-registry`";
    // The parser's own error could quote a password.
    let secret = serde_json::from_slice::<PullSecret>(docker_config).ok();
    let logins = secret
        .with_context(|| format!("it is not a Docker configuration; {FIX}"))?
        .auths;
    let login = logins
        .into_iter()
        .find(|(server, _)| host(server).eq_ignore_ascii_case(registry));
    let (_, login) = login.with_context(|| format!("it has no login for {registry}; {FIX}"))?;
    let encoded = login.auth.as_deref().and_then(decode_login);
    let (user, password) = (encoded.or(login.username.zip(login.password))).with_context(|| {
        format!("its login for {registry} has no user name and password; {FIX}")
    })?;
    Ok(RegistryAuth::Basic(user, password))
}

/// From `USER:PASSWORD` in base64, with or without padding.
fn decode_login(auth: &str) -> Option<(String, String)> {
    let bytes = STANDARD_NO_PAD
        .decode(auth.trim().trim_end_matches('='))
        .ok()?;
    let text = String::from_utf8(bytes).ok()?;
    let (user, password) = text.split_once(':')?;
    Some((user.into(), password.into()))
}

fn host(server: &str) -> &str {
    let server = server.split_once("://").map_or(server, |(_, rest)| rest);
    match server.split_once('/').map_or(server, |(host, _)| host) {
        "index.docker.io" | "registry-1.docker.io" => "docker.io",
        host => host,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(config: Value) -> Result<RegistryAuth> {
        from_pull_secret(config.to_string().as_bytes(), "registry.example")
    }

    #[test]
    fn a_login_is_read_in_either_form() {
        let expected = RegistryAuth::Basic("ci".into(), "a:bc".into());
        assert_eq!(
            read(json!({"auths": {"https://registry.example/v2/": {"auth": "Y2k6YTpiYw=="}}}))
                .unwrap(),
            expected
        );
        let plain = json!({"auths": {"registry.example": {"username": "ci", "password": "a:bc"}}});
        assert_eq!(read(plain).unwrap(), expected);
    }

    #[test]
    fn an_unusable_secret_is_refused_without_being_quoted() {
        for config in [
            json!({"auths": "hunter2"}),
            json!({"auths": {"registry.example": {"auth": "hunter2"}}}),
            json!({"auths": {"registry.example.org": {"username": "ci", "password": "hunter2"}}}),
            json!({"credsStore": "hunter2"}),
        ] {
            let error = format!("{:#}", read(config).unwrap_err());
            assert!(
                error.contains("kubectl create secret") && !error.contains("hunter2"),
                "{error}"
            );
        }
    }
}
