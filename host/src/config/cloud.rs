//! Which Azure to talk to.

use anyhow::{Context, bail};
use serde::Deserialize;
use url::Url;

use super::{Environment, MAX_FILE, document::Section};
use crate::input;

const STACK: &str = "AzureStackCloud";
const STACK_FILE: &str = "AZURE_ENVIRONMENT_FILEPATH";

/// A cloud's names, ARM host, sign-in host, token audience and Key Vault domain.
type Known = ([&'static str; 2], [&'static str; 4]);

const PUBLIC: Known = (
    ["AzurePublicCloud", "AzureCloud"],
    [
        "management.azure.com",
        "login.microsoftonline.com",
        "management.core.windows.net",
        "vault.azure.net",
    ],
);
const CHINA: Known = (
    ["AzureChinaCloud", "AzureChinaCloud"],
    [
        "management.chinacloudapi.cn",
        "login.chinacloudapi.cn",
        "management.core.chinacloudapi.cn",
        "vault.azure.cn",
    ],
);
const GOVERNMENT: Known = (
    ["AzureUSGovernmentCloud", "AzureUSGovernment"],
    [
        "management.usgovcloudapi.net",
        "login.microsoftonline.us",
        "management.core.usgovcloudapi.net",
        "vault.usgovcloudapi.net",
    ],
);

#[derive(Clone, Debug, PartialEq)]
pub struct Cloud {
    pub location: Location,
    /// Outside the public cloud, ARM counts requests by the hour.
    pub hourly_quota: bool,
    pub is_stack: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    Known(Box<Endpoints>),
    /// Ask this server for the cloud with one of these names, or with none for its first.
    Discover {
        at: Url,
        names: Vec<String>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoints {
    pub resource_manager: Url,
    pub authority: Url,
    pub audience: String,
    pub vault_domain: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StackFile {
    resource_manager_endpoint: Option<String>,
    active_directory_endpoint: Option<String>,
    token_audience: Option<String>,
}

pub fn https_url(what: &str, text: &str) -> anyhow::Result<Url> {
    let is_plain = |url: &Url| {
        url.scheme() == "https" && url.username().is_empty() && url.password().is_none()
    };
    Url::parse(text.trim())
        .ok()
        .filter(is_plain)
        .with_context(|| format!("{what} must be an https:// address"))
}

impl Cloud {
    pub(super) fn read(file: Section, environment: &Environment) -> anyhow::Result<Self> {
        let name = file.text("cloud");
        let is = |known: &str| name.is_some_and(|name| name.eq_ignore_ascii_case(known));
        let known = [PUBLIC, CHINA, GOVERNMENT]
            .into_iter()
            .find(|(names, _)| names.iter().any(|name| is(name)));
        let stack_file = environment.get(STACK_FILE).filter(|_| is(STACK));
        let location = match (stack_file, file.text("resourceManagerEndpoint")) {
            (Some(path), _) => Location::Known(stack(path).context(STACK_FILE)?.into()),
            (None, Some(at)) => Location::Discover {
                at: https_url("resourceManagerEndpoint", at)?,
                names: name
                    .into_iter()
                    .chain(known.into_iter().flat_map(|(names, _)| names))
                    .map(Into::into)
                    .collect(),
            },
            _ if is(STACK) => {
                bail!("cloud {STACK} needs resourceManagerEndpoint, or the variable {STACK_FILE}")
            }
            _ if name.is_some() && known.is_none() => bail!(
                "cloud must be one of AzurePublicCloud, AzureChinaCloud, AzureUSGovernmentCloud, {STACK}; \
                 any other needs resourceManagerEndpoint"
            ),
            _ => Location::Known(built_in(known.unwrap_or(PUBLIC))?.into()),
        };
        Ok(Self {
            location,
            hourly_quota: name.is_some() && known != Some(PUBLIC),
            is_stack: is(STACK) && !file.is_on("disableAzureStackCloud"),
        })
    }
}

fn built_in(
    (_, [resource_manager, authority, audience, vault]): Known,
) -> anyhow::Result<Endpoints> {
    Ok(Endpoints {
        resource_manager: format!("https://{resource_manager}").parse()?,
        authority: format!("https://{authority}").parse()?,
        audience: format!("https://{audience}/"),
        vault_domain: Some(vault.into()),
    })
}

fn stack(path: &str) -> anyhow::Result<Endpoints> {
    let file: StackFile = input::parse_allowing_repeats(&input::read_file(path, MAX_FILE)?)?;
    let given = |text: Option<String>| text.filter(|text| !text.is_empty());
    Ok(Endpoints {
        resource_manager: https_url(
            "resourceManagerEndpoint",
            &file.resource_manager_endpoint.unwrap_or_default(),
        )?,
        authority: match given(file.active_directory_endpoint) {
            Some(authority) => https_url("activeDirectoryEndpoint", &authority)?,
            None => built_in(PUBLIC)?.authority,
        },
        audience: given(file.token_audience).context("tokenAudience is missing")?,
        vault_domain: None,
    })
}
