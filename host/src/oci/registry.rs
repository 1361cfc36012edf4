//! Reads from one repository, and trusts no reply. `oci_client` would buffer manifests, tokens and errors of any size,
//! send the password to a realm without TLS, and put the signed address of a blob into its errors.

use std::{error::Error, io, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::{
    Method, StatusCode,
    header::{ACCEPT, RETRY_AFTER, WWW_AUTHENTICATE},
};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use oci_client::{Reference, secrets::RegistryAuth};
use reqwest::{Client, RequestBuilder, Response};
use rustls::{CertificateError, InvalidMessage};
use serde::Deserialize;
use url::Url;

use crate::{input, policy::digest};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const READ_TIMEOUT: Duration = Duration::from_secs(60);
pub(super) const USER_AGENT: &str = concat!("poolkeeper/", env!("CARGO_PKG_VERSION"));
/// The OCI distribution specification asks clients to take manifests of this size.
pub(super) const MAX_DOCUMENT: usize = 4 << 20;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);
const MANIFEST_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, \
                              application/vnd.docker.distribution.manifest.v2+json";

/// A reply that is no success. Its body and address are left out, since either may hold a secret.
#[derive(Debug, thiserror::Error)]
#[error("the registry answered HTTP {status}")]
pub struct Unavailable {
    status: StatusCode,
    pub retry_after: Option<Duration>,
}

impl Unavailable {
    /// The ways, besides 404, in which a registry says that it lacks an endpoint.
    pub(super) fn is_unsupported(&self) -> bool {
        matches!(self.status.as_u16(), 400 | 405 | 406)
    }
}

pub(super) struct Registry {
    client: Client,
    /// Ends in `/v2/`.
    root: Url,
    repository: String,
    pub login: RegistryAuth,
    /// What to do when the registry refuses `login`.
    pub sign_in_advice: &'static str,
    /// What the last challenge was answered with.
    granted: RegistryAuth,
}

impl Registry {
    pub fn new(reference: &Reference, plain_http: bool) -> Result<Self> {
        let client = Client::builder()
            .https_only(!plain_http)
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .user_agent(USER_AGENT);
        let scheme = if plain_http { "http" } else { "https" };
        Ok(Self {
            client: client.build().context("cannot set up a registry client")?,
            root: format!("{scheme}://{}/v2/", reference.resolve_registry()).parse()?,
            repository: reference.repository().into(),
            login: RegistryAuth::Anonymous,
            sign_in_advice: "name a pull secret in spec.source.oci.pullSecret",
            granted: RegistryAuth::Anonymous,
        })
    }

    /// The digest of the manifest that a tag names. Registries count no HEAD against a pull quota.
    pub async fn resolve(&mut self, tag: &str) -> Result<Option<String>> {
        let path = format!("manifests/{tag}");
        let Some(reply) = self.send(Method::HEAD, &path).await? else {
            return Ok(None);
        };
        let told = reply.headers().get("docker-content-digest");
        match told.and_then(|told| told.to_str().ok()) {
            Some(told) if is_digest(told) => Ok(Some(told.into())),
            _ => Ok(self.get(&path, MAX_DOCUMENT).await?.as_deref().map(digest)),
        }
    }

    /// One of the `manifests` or `blobs`, checked against its digest.
    pub async fn content(&mut self, kind: &str, wanted: &str, limit: usize) -> Result<Vec<u8>> {
        ensure!(is_digest(wanted), "it has a digest that is not a SHA-256");
        let bytes = self.get(&format!("{kind}/{wanted}"), limit).await?;
        let bytes = bytes.context(super::NOT_FOUND)?;
        ensure!(
            digest(&bytes) == wanted,
            "the registry holds other content under the digest {wanted}; push it again, or to another registry"
        );
        Ok(bytes)
    }

    /// `None` if there is no such thing.
    pub async fn get(&mut self, path: &str, limit: usize) -> Result<Option<Vec<u8>>> {
        match self.send(Method::GET, path).await? {
            Some(reply) => body(reply, limit).await.map(Some),
            None => Ok(None),
        }
    }

    /// The credentials with which `oci_client` may push.
    pub async fn sign_in_to_push(&self) -> Result<RegistryAuth> {
        let reply = self.client.get(self.root.clone()).send().await;
        match reply.map_err(unreachable_because)? {
            reply if self.is_challenge(&reply) => self.answer(&reply, "pull,push").await,
            _ => Ok(RegistryAuth::Anonymous),
        }
    }

    async fn send(&mut self, method: Method, path: &str) -> Result<Option<Response>> {
        let url = format!("{}{}/{path}", self.root, self.repository);
        let request = |auth: &RegistryAuth| {
            let request = self.client.request(method.clone(), &url);
            signed(request.header(ACCEPT, MANIFEST_TYPES), auth).send()
        };
        let mut reply = request(&self.granted).await.map_err(unreachable_because)?;
        if self.is_challenge(&reply) {
            self.granted = self.answer(&reply, "pull").await?;
            reply = request(&self.granted).await.map_err(unreachable_because)?;
        }
        match reply.status() {
            StatusCode::NOT_FOUND => Ok(None),
            _ => self.successful(reply).map(Some),
        }
    }

    /// A 401 from the storage that the registry redirects to does not count, so that it is never sent the login.
    fn is_challenge(&self, reply: &Response) -> bool {
        reply.status() == StatusCode::UNAUTHORIZED && reply.url().origin() == self.root.origin()
    }

    /// <https://distribution.github.io/distribution/spec/auth/token/>
    async fn answer(&self, refusal: &Response, actions: &str) -> Result<RegistryAuth> {
        let Some((realm, service)) = bearer_challenge(refusal) else {
            return Ok(self.login.clone());
        };
        let is_safe = |realm: &Url| {
            realm.scheme() == "https"
                || (realm.scheme() == self.root.scheme() && realm.host() == self.root.host())
        };
        let realm = (realm.parse().ok().filter(is_safe)).context(
            "the registry asks for a sign-in at an address without TLS; give its token realm an https address",
        )?;
        let scope = format!("repository:{}:{actions}", self.repository);
        let query = [("scope", Some(scope)), ("service", service)];
        let request = signed(self.client.get(realm).query(&query), &self.login);
        let reply = self.successful(request.send().await.map_err(unreachable_because)?)?;

        /// GitHub's registry gives the first, and Azure's the second.
        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }
        let grant = serde_json::from_slice::<Grant>(&body(reply, MAX_DOCUMENT).await?).ok();
        (grant.and_then(|grant| grant.token.or(grant.access_token)))
            .map(RegistryAuth::Bearer)
            .context("the registry's reply to the sign-in is not a token")
    }

    fn successful(&self, reply: Response) -> Result<Response> {
        match reply.status() {
            status if status.is_success() => Ok(reply),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(self.refused()),
            status => bail!(Unavailable {
                status,
                retry_after: retry_after(&reply),
            }),
        }
    }

    pub fn refused(&self) -> anyhow::Error {
        anyhow!("the registry refused access; {}", self.sign_in_advice)
    }
}

/// Digests come from the registry and go into URL paths, so nothing but a SHA-256 is accepted.
pub(super) fn is_digest(text: &str) -> bool {
    text.strip_prefix("sha256:")
        .is_some_and(|hash| hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn signed(request: RequestBuilder, auth: &RegistryAuth) -> RequestBuilder {
    match auth {
        RegistryAuth::Anonymous => request,
        RegistryAuth::Basic(user, password) => request.basic_auth(user, Some(password)),
        RegistryAuth::Bearer(token) => request.bearer_auth(token),
    }
}

/// The realm and service of the reply's Bearer challenge.
fn bearer_challenge(reply: &Response) -> Option<(String, Option<String>)> {
    let challenge = (reply.headers().get_all(WWW_AUTHENTICATE).iter())
        .filter_map(|header| http_auth::parse_challenges(header.to_str().ok()?).ok())
        .flatten()
        .find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))?;
    let parameter = |wanted: &str| {
        let mut all = challenge.params.iter();
        let (_, value) = all.find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
        Some(value.to_unescaped())
    };
    Some((parameter("realm")?, parameter("service")))
}

fn retry_after(reply: &Response) -> Option<Duration> {
    let text = reply.headers().get(RETRY_AFTER)?.to_str().ok()?;
    let until_date = || {
        let date = DateTimeParser::new().parse_timestamp(text).ok()?;
        date.duration_since(Timestamp::now()).try_into().ok()
    };
    let wait = (text.parse().ok().map(Duration::from_secs)).or_else(until_date)?;
    Some(wait.min(LONGEST_RETRY_AFTER))
}

async fn body(mut reply: Response, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = reply.chunk().await.map_err(unreachable_because)? {
        ensure!(
            bytes.len() + chunk.len() <= limit,
            "the registry's reply is larger than the limit of {}",
            input::size(limit)
        );
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

/// The URL is left out, because after a redirect to storage it holds a signature.
pub(super) fn unreachable_because(error: reqwest::Error) -> anyhow::Error {
    let error = anyhow::Error::from(error.without_url());
    let advice = match error.chain().find_map(tls_error) {
        Some(rustls::Error::InvalidMessage(InvalidMessage::InvalidContentType)) => {
            "; if it has no TLS, set plainHttp (--plain-http)"
        }
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            "; put its certificate authority in the file that SSL_CERT_FILE names"
        }
        _ => "",
    };
    anyhow!(
        "the registry cannot be reached: {}{advice}",
        error.root_cause()
    )
}

/// A TLS failure arrives wrapped in `io::Error`s, whose `source` skips the error that they wrap.
fn tls_error<'e>(mut error: &'e (dyn Error + 'static)) -> Option<&'e rustls::Error> {
    while let Some(wrapper) = error.downcast_ref::<io::Error>() {
        error = wrapper.get_ref()?;
    }
    error.downcast_ref()
}
