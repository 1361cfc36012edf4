//! Which Azure cloud the controller talks to. Every endpoint is https, and an unknown cloud is an error, never a guess.

use anyhow::{Context, bail};
use serde::Deserialize;
use url::Url;

use super::{Environment, MAX_FILE, document::Section};
use crate::input;

const STACK: &str = "AzureStackCloud";
const STACK_FILE: &str = "AZURE_ENVIRONMENT_FILEPATH";

/// A cloud whose endpoints are built in.
#[derive(Clone, Copy, PartialEq)]
struct KnownCloud {
    /// Its name in azure.json, and its name in ARM's `/metadata/endpoints`.
    names: [&'static str; 2],
    resource_manager_host: &'static str,
    authority_host: &'static str,
    audience_host: &'static str,
    vault_domain: &'static str,
}

const PUBLIC: KnownCloud = KnownCloud {
    names: ["AzurePublicCloud", "AzureCloud"],
    resource_manager_host: "management.azure.com",
    authority_host: "login.microsoftonline.com",
    audience_host: "management.core.windows.net",
    vault_domain: "vault.azure.net",
};
const CHINA: KnownCloud = KnownCloud {
    names: ["AzureChinaCloud", "AzureChinaCloud"],
    resource_manager_host: "management.chinacloudapi.cn",
    authority_host: "login.chinacloudapi.cn",
    audience_host: "management.core.chinacloudapi.cn",
    vault_domain: "vault.azure.cn",
};
const GOVERNMENT: KnownCloud = KnownCloud {
    names: ["AzureUSGovernmentCloud", "AzureUSGovernment"],
    resource_manager_host: "management.usgovcloudapi.net",
    authority_host: "login.microsoftonline.us",
    audience_host: "management.core.usgovcloudapi.net",
    vault_domain: "vault.usgovcloudapi.net",
};

#[derive(Clone, Debug, PartialEq)]
pub struct Cloud {
    pub location: EndpointSource,
    /// Outside the public cloud, ARM counts requests by the hour.
    pub hourly_quota: bool,
    pub is_stack: bool,
}

/// Where the cloud's endpoints come from.
#[derive(Clone, Debug, PartialEq)]
pub enum EndpointSource {
    Known(Box<Endpoints>),
    /// The server `at` lists clouds. The one with any of `names` is used, or the first if `names` is empty.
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

/// The file that `AZURE_ENVIRONMENT_FILEPATH` names on Azure Stack.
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
        let is_named = |known: &str| name.is_some_and(|name| name.eq_ignore_ascii_case(known));
        let known = [PUBLIC, CHINA, GOVERNMENT]
            .into_iter()
            .find(|cloud| cloud.names.iter().any(|name| is_named(name)));
        let stack_file = environment.get(STACK_FILE).filter(|_| is_named(STACK));
        let location = match (stack_file, file.text("resourceManagerEndpoint")) {
            (Some(path), _) => {
                EndpointSource::Known(read_stack_file(path).context(STACK_FILE)?.into())
            }
            (None, Some(at)) => EndpointSource::Discover {
                at: https_url("resourceManagerEndpoint", at)?,
                names: name
                    .into_iter()
                    .chain(known.into_iter().flat_map(|cloud| cloud.names))
                    .map(Into::into)
                    .collect(),
            },
            _ if is_named(STACK) => {
                bail!("cloud {STACK} needs resourceManagerEndpoint, or the variable {STACK_FILE}")
            }
            _ if name.is_some() && known.is_none() => bail!(
                "cloud must be one of AzurePublicCloud, AzureChinaCloud, AzureUSGovernmentCloud, {STACK}; \
                 any other needs resourceManagerEndpoint"
            ),
            _ => EndpointSource::Known(known.unwrap_or(PUBLIC).endpoints()?.into()),
        };
        Ok(Self {
            location,
            hourly_quota: name.is_some() && known != Some(PUBLIC),
            is_stack: is_named(STACK) && !file.is_on("disableAzureStackCloud"),
        })
    }
}

impl KnownCloud {
    fn endpoints(self) -> anyhow::Result<Endpoints> {
        Ok(Endpoints {
            resource_manager: format!("https://{}", self.resource_manager_host).parse()?,
            authority: format!("https://{}", self.authority_host).parse()?,
            audience: format!("https://{}/", self.audience_host),
            vault_domain: Some(self.vault_domain.into()),
        })
    }
}

fn read_stack_file(path: &str) -> anyhow::Result<Endpoints> {
    let file: StackFile = input::parse_allowing_repeats(&input::read_file(path, MAX_FILE)?)?;
    let non_empty = |text: Option<String>| text.filter(|text| !text.is_empty());
    Ok(Endpoints {
        resource_manager: https_url(
            "resourceManagerEndpoint",
            &file.resource_manager_endpoint.unwrap_or_default(),
        )?,
        authority: match non_empty(file.active_directory_endpoint) {
            Some(authority) => https_url("activeDirectoryEndpoint", &authority)?,
            None => PUBLIC.endpoints()?.authority,
        },
        audience: non_empty(file.token_audience).context("tokenAudience is missing")?,
        vault_domain: None,
    })
}
