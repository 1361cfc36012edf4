//! Sign-in: the cloud's metadata, Entra's token endpoint, a managed-identity endpoint, and the tokens they issue.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::Bytes;
use http::Request;
use serde_json::json;
use tokio::time::Instant;

use super::{
    protocol::{Answer, header, parse_form},
    refusal::{ArmResult, Refusal},
};

pub const TENANT: &str = "11111111-1111-4111-8111-111111111111";
pub const CLIENT_ID: &str = "22222222-2222-4222-8222-222222222222";
pub const CLIENT_SECRET: &str = "simulated-client-secret";
/// The path to give as `IDENTITY_ENDPOINT`.
pub const MANAGED_IDENTITY_PATH: &str = "/msi/token";

const JWT_BEARER: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

/// One request for a token.
#[derive(Clone, Debug)]
pub struct SignIn {
    /// Empty for a managed identity.
    pub tenant: String,
    /// The form, or a managed identity's query.
    pub fields: BTreeMap<String, String>,
    /// `None` if it was refused.
    pub token: Option<String>,
}

/// How the token endpoint fails.
#[derive(Clone, Copy, Debug)]
pub enum Outage {
    Unavailable,
    /// Status 200 with a body that is not JSON.
    Garbage,
}

/// The identity provider: who may sign in, and the tokens that it has issued.
#[derive(Debug)]
pub struct Entra {
    /// The name under which `/metadata/endpoints` lists this cloud.
    pub cloud_name: String,
    /// What a token's scope must be, less `/.default`.
    pub audience: String,
    pub tenants: BTreeSet<String>,
    /// The secret of each client id.
    pub secrets: BTreeMap<String, String>,
    /// The client assertions that are accepted. `None` accepts any.
    pub assertions: Option<BTreeSet<String>>,
    pub token_lifetime: Duration,
    /// Lets calls through without a token, for clients that are driven in-process.
    pub allow_anonymous: bool,
    pub outage: Option<Outage>,
    pub sign_ins: Vec<SignIn>,
    expiries: BTreeMap<String, Instant>,
    issued: u64,
}

impl Default for Entra {
    fn default() -> Self {
        Self {
            cloud_name: "AzurePublicCloud".into(),
            audience: "https://management.azure.example".into(),
            tenants: [TENANT.into(), "adfs".into()].into(),
            secrets: [(CLIENT_ID.into(), CLIENT_SECRET.into())].into(),
            assertions: None,
            token_lifetime: Duration::from_secs(3600),
            allow_anonymous: false,
            outage: None,
            sign_ins: Vec::new(),
            expiries: BTreeMap::new(),
            issued: 0,
        }
    }
}

impl Entra {
    /// A valid token, without a sign-in.
    pub fn issue_token(&mut self) -> String {
        self.issued += 1;
        let token = format!("simulated-token-{}", self.issued);
        self.expiries
            .insert(token.clone(), Instant::now() + self.token_lifetime);
        token
    }

    /// Every token issued so far draws `ExpiredAuthenticationToken`, whatever its holder was told.
    pub fn expire_tokens(&mut self) {
        self.expiries
            .values_mut()
            .for_each(|expiry| *expiry = Instant::now());
    }

    /// Every token issued so far draws `InvalidAuthenticationToken`.
    pub fn revoke_tokens(&mut self) {
        self.expiries.clear();
    }

    /// Refuses a call to ARM unless its token is valid.
    pub(crate) fn check(&self, token: Option<&str>) -> ArmResult {
        let (code, message) = match token.map(|token| self.expiries.get(token)) {
            _ if self.allow_anonymous && token.is_none() => return Ok(()),
            Some(Some(expiry)) if Instant::now() < *expiry => return Ok(()),
            Some(Some(_)) => (
                "ExpiredAuthenticationToken",
                "The access token has expired.",
            ),
            Some(None) => ("InvalidAuthenticationToken", "The access token is invalid."),
            None => (
                "AuthenticationFailed",
                "Authentication failed. The 'Authorization' header is missing.",
            ),
        };
        Err(Refusal::new(401, code, message))
    }

    /// Answers the request if it is about signing in.
    pub(super) fn answer(&mut self, request: &Request<Bytes>, origin: &str) -> Option<Answer> {
        let path = request.uri().path();
        let segments: Vec<&str> = path
            .split('/')
            .filter(|segment| !segment.is_empty())
            .collect();
        Some(match (request.method().as_str(), segments.as_slice()) {
            ("GET", ["metadata", "endpoints"]) => Answer::ok(json!([{
                "name": self.cloud_name,
                "resourceManager": format!("{origin}/"),
                "authentication": {"loginEndpoint": format!("{origin}/"), "audiences": [self.audience]},
            }])),
            ("GET", [tenant, .., ".well-known", "openid-configuration"]) => Answer::ok(json!({
                "issuer": format!("{origin}/{tenant}/v2.0"),
                "authorization_endpoint": format!("{origin}/{tenant}/oauth2/v2.0/authorize"),
                "token_endpoint": format!("{origin}/{tenant}/oauth2/v2.0/token"),
            })),
            ("POST", [tenant, "oauth2", .., "token"]) => {
                self.client_credentials(tenant, parse_form(request.body()))
            }
            ("GET", _) if path == MANAGED_IDENTITY_PATH => self.managed_identity(request),
            _ => return None,
        })
    }

    fn client_credentials(&mut self, tenant: &str, fields: BTreeMap<String, String>) -> Answer {
        let (token, answer) = match (self.outage, self.sign_in_error(tenant, &fields)) {
            (Some(Outage::Unavailable), _) => (
                None,
                Answer::new(503, json!({"error": "temporarily_unavailable"})),
            ),
            (Some(Outage::Garbage), _) => (None, Answer::garbage()),
            (None, Some((error, number, text))) => {
                let description = format!("AADSTS{number}: {text}");
                let body = json!({"error": error, "error_description": description, "error_codes": [number]});
                (None, Answer::new(400, body))
            }
            (None, None) => {
                let (token, seconds) = (self.issue_token(), self.token_lifetime.as_secs());
                let body =
                    json!({"token_type": "Bearer", "access_token": token, "expires_in": seconds});
                (Some(token), Answer::ok(body))
            }
        };
        self.sign_ins.push(SignIn {
            tenant: tenant.into(),
            fields,
            token,
        });
        answer
    }

    /// Why these credentials are refused: the OAuth error, the AADSTS number and its text.
    fn sign_in_error(
        &self,
        tenant: &str,
        fields: &BTreeMap<String, String>,
    ) -> Option<(&str, u32, &str)> {
        let field = |name: &str| fields.get(name).map_or("", String::as_str);
        let resource = field("scope")
            .split(' ')
            .find_map(|scope| scope.strip_suffix("/.default"));
        let Some(secret) = self.secrets.get(field("client_id")) else {
            return Some((
                "unauthorized_client",
                700_016,
                "Application was not found in the directory.",
            ));
        };
        if !self.tenants.contains(tenant) {
            Some(("invalid_request", 90_002, "Tenant not found."))
        } else if field("grant_type") != "client_credentials" {
            Some((
                "unsupported_grant_type",
                70_003,
                "The app requested an unsupported grant type.",
            ))
        } else if resource.map(|resource| resource.trim_end_matches('/'))
            != Some(self.audience.trim_end_matches('/'))
        {
            Some((
                "invalid_scope",
                70_011,
                "The provided value for the input parameter 'scope' is not valid.",
            ))
        } else if let Some(assertion) = fields.get("client_assertion") {
            let known = self
                .assertions
                .as_ref()
                .is_none_or(|known| known.contains(assertion));
            (!known || field("client_assertion_type") != JWT_BEARER).then_some((
                "invalid_client",
                700_027,
                "Client assertion is not valid.",
            ))
        } else {
            (field("client_secret") != secret).then_some((
                "invalid_client",
                7_000_215,
                "Invalid client secret provided.",
            ))
        }
    }

    fn managed_identity(&mut self, request: &Request<Bytes>) -> Answer {
        let fields = parse_form(request.uri().query().unwrap_or_default().as_bytes());
        let has_header = header(request, "x-identity-header")
            .or(header(request, "metadata"))
            .is_some();
        let token = has_header.then(|| self.issue_token());
        // The protocol states the expiry as a date, so this one reply depends on the wall clock.
        let expires_on = jiff::Timestamp::now().as_second() + self.token_lifetime.as_secs() as i64;
        let answer = match &token {
            None => Answer::new(
                400,
                json!({"error": "invalid_request", "error_description": "A header is missing."}),
            ),
            Some(token) => Answer::ok(json!({
                "token_type": "Bearer", "access_token": token,
                "resource": fields.get("resource"), "expires_on": expires_on.to_string(),
            })),
        };
        self.sign_ins.push(SignIn {
            tenant: String::new(),
            fields,
            token,
        });
        answer
    }
}
