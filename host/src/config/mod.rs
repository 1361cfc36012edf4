//! Turns azure.json, the flags and the `AZURE_*` variables into a [`Config`]. A `Config` is valid as a whole: anything
//! that cannot work is an error that names the key or flag. No error or warning repeats a secret.

mod cloud;
mod document;
mod flags;
mod identity;
mod keys;
mod rate_limits;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use anyhow::{bail, ensure};

pub use self::{
    cloud::{Cloud, EndpointSource, Endpoints, https_url},
    document::AzureJson,
    flags::{Flags, Switch, path, period},
    identity::{ClientCredential, Credential, Secret},
    keys::{KEYS, Keys, Shape},
    rate_limits::{Rate, RateLimits},
};
use crate::{
    input,
    model::{Settings, Sku},
};

/// The most bytes in azure.json, or in a file that it names.
pub const MAX_FILE: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub settings: Settings,
    pub access: ArmAccess,
    /// Keys of upstream's that are accepted but have no effect.
    pub ignored: Vec<String>,
    /// What looks like a mistake but does not stop the controller.
    pub warnings: Vec<String>,
}

/// How to reach ARM.
#[derive(Clone, Debug, PartialEq)]
pub struct ArmAccess {
    pub cloud: Cloud,
    pub credential: Credential,
    /// Set if the network's subscription is in another tenant.
    pub network_credential: Option<Credential>,
    pub rate_limits: RateLimits,
    pub user_agent: String,
}

/// The `AZURE_*` variables.
#[derive(Clone, Default)]
pub struct Environment(pub BTreeMap<String, String>);

impl Environment {
    pub fn of_process() -> Self {
        let all = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Self(all.filter(|(name, _)| name.starts_with("AZURE_")).collect())
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0
            .get(name)
            .map(|value| value.trim())
            .filter(|value| !value.is_empty())
    }
}

/// Like [`parse`], with no variables set.
pub fn from_text(text: &str, flags: &Flags) -> anyhow::Result<Config> {
    parse(text, flags, &Environment::default())
}

pub fn parse(text: &str, flags: &Flags, environment: &Environment) -> anyhow::Result<Config> {
    ensure!(
        text.len() <= MAX_FILE,
        "it is larger than the limit of {}",
        input::size(MAX_FILE)
    );
    let document: AzureJson = input::parse_allowing_repeats(text)?;
    // A required key that seems to be missing is often only misspelt.
    let misspelt = document.unknown.iter().find(|key| key.suggestion.is_some());
    let (settings, access) =
        interpret(&document, flags, environment).map_err(|error| match misspelt {
            Some(misspelt) => anyhow::anyhow!("{error:#} ({misspelt})"),
            None => error,
        })?;
    let warnings = warnings(&document, flags, &settings);
    let mut ignored: Vec<String> = document.ignored.iter().map(|key| (*key).into()).collect();
    if access.rate_limits != RateLimits::read(document.root()) {
        ignored.push("cloudProviderRateLimit (without obeyRateLimits)".into());
    }
    Ok(Config {
        settings,
        access,
        ignored,
        warnings,
    })
}

fn warnings(document: &AzureJson, flags: &Flags, settings: &Settings) -> Vec<String> {
    let mut warnings: Vec<String> = document.unknown.iter().map(ToString::to_string).collect();
    warnings.extend(flags.unused_mask_size_warning(&settings.nodes));
    if settings::has_malformed_tags(document.root()) {
        warnings.push("tags: an entry that is not key=value was skipped".into());
    }
    if document.root().is_on("disableCloudProvider") {
        warnings.push("disableCloudProvider is true, so no controller runs".into());
    }
    if settings.sku == Sku::Basic && !settings.azure_stack && settings.controllers.services {
        warnings.push(
            "loadBalancerSku is basic, and Azure no longer creates Basic load balancers: one that goes with its \
             last Service cannot be made again; upgrade it to Standard"
                .into(),
        );
    }
    warnings
}

/// The entries of a comma-separated list, trimmed, without the empty ones.
fn comma_separated(list: Option<&str>) -> impl Iterator<Item = &str> {
    list.unwrap_or_default()
        .split(',')
        .map(str::trim)
        .filter(|entry| !entry.is_empty())
}

/// The settings of a test case, which gives only some keys. Every key must be known.
pub fn for_case(given: &AzureJson, defaults: AzureJson) -> anyhow::Result<Settings> {
    if let Some(unknown) = given.unknown.first() {
        bail!("{unknown}");
    }
    let document = given.with_defaults(defaults);
    Ok(interpret(&document, &Flags::default(), &Environment::default())?.0)
}

fn interpret(
    document: &AzureJson,
    flags: &Flags,
    environment: &Environment,
) -> anyhow::Result<(Settings, ArmAccess)> {
    let file = document.root();
    let cloud = Cloud::read(file, environment)?;
    let settings = settings::read(file, flags, cloud.is_stack)?;
    let credential = Credential::read(file, environment)?;
    let user_agent = file
        .text("userAgent")
        .unwrap_or(concat!("poolkeeper/", env!("CARGO_PKG_VERSION")));
    ensure!(
        user_agent.bytes().all(|byte| (b' '..=b'~').contains(&byte)),
        "userAgent must be one line of ASCII"
    );
    // Upstream ignores these figures, so a file may hold low ones that nobody remembers.
    let rate_limits = if file.is_on("obeyRateLimits") {
        RateLimits::read(file)
    } else {
        RateLimits::default()
    };
    let access = ArmAccess {
        cloud,
        network_credential: credential.for_network(file, environment)?,
        credential,
        rate_limits,
        user_agent: user_agent.into(),
    };
    Ok((settings, access))
}
