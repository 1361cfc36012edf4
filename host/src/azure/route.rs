//! What a request's path says: its URL, its API version and the quotas that it draws on.

use http::Method;
use url::Url;

use super::{ArmError, Class};

const TYPES: [&str; 10] = [
    "loadBalancers",
    "publicIPAddresses",
    "networkSecurityGroups",
    "networkInterfaces",
    "virtualNetworks",
    "routeTables",
    "privateLinkServices",
    "virtualMachines",
    "virtualMachineScaleSets",
    "availabilitySets",
];

/// What Network answers for under a scale set's path.
const NETWORK_VIEWS: [&str; 2] = ["networkinterfaces", "publicipaddresses"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Get,
    List,
    Poll,
    Write,
    Delete,
}

impl Verb {
    pub fn of_write(method: &Method) -> Self {
        if method == Method::DELETE {
            Self::Delete
        } else {
            Self::Write
        }
    }

    pub fn is_write(self) -> bool {
        matches!(self, Self::Write | Self::Delete)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Get | Self::List => "read",
            Self::Poll => "poll",
            Self::Write => "write",
            Self::Delete => "delete",
        }
    }
}

pub struct Route {
    /// In lower case.
    pub path: String,
    pub subscription: String,
    pub is_compute: bool,
    /// The top-level type, or `other`.
    pub resource_type: &'static str,
    /// How many segments follow the provider's name.
    pub depth: usize,
}

impl Route {
    pub fn of(path: &str) -> Result<Self, ArmError> {
        let lower = path.to_lowercase();
        let parts: Vec<&str> = lower.split('/').collect();
        let (subscription, provider, rest) = match &parts[..] {
            _ if parts
                .iter()
                .skip(1)
                .any(|part| matches!(*part, "" | "." | "..")) =>
            {
                return Err(bad_path(path));
            }
            // URL parsers drop tabs and line breaks, which could leave a segment of dots.
            _ if path.contains(char::is_control) => return Err(bad_path(path)),
            [
                "",
                "subscriptions",
                subscription,
                "resourcegroups",
                _,
                "providers",
                provider,
                rest @ ..,
            ]
            | [
                "",
                "subscriptions",
                subscription,
                "providers",
                provider,
                rest @ ..,
            ] => (subscription, provider, rest),
            _ => return Err(bad_path(path)),
        };
        let is_first = |name: &&str| {
            rest.first()
                .is_some_and(|first| name.eq_ignore_ascii_case(first))
        };
        Ok(Self {
            subscription: (*subscription).into(),
            is_compute: *provider == "microsoft.compute",
            resource_type: TYPES.into_iter().find(is_first).unwrap_or("other"),
            depth: rest.len(),
            path: lower.clone(),
        })
    }

    pub fn api_version(&self, azure_stack: bool) -> &'static str {
        let is_scale_set = self.resource_type == "virtualMachineScaleSets";
        let is_network = is_scale_set
            && self
                .path
                .rsplit('/')
                .take(self.depth)
                .any(|part| NETWORK_VIEWS.contains(&part));
        let (current, on_stack) = match self.is_compute {
            _ if self.depth == 0 => ("2021-04-01", "2018-05-01"),
            true if is_network => ("2018-10-01", "2017-03-30"),
            true if is_scale_set => ("2025-04-01", "2019-07-01"),
            true => ("2025-04-01", "2017-12-01"),
            false => ("2025-05-01", "2018-11-01"),
        };
        if azure_stack { on_stack } else { current }
    }
}

/// Each segment is encoded, so no name can add a query or leave its place.
pub fn url(endpoint: &Url, path: &str, api_version: &str, query: &[(&str, &str)]) -> Url {
    let mut url = endpoint.clone();
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.clear().extend(path.split('/').skip(1));
    }
    url.query_pairs_mut()
        .clear()
        .append_pair("api-version", api_version)
        .extend_pairs(query);
    url
}

fn bad_path(path: &str) -> ArmError {
    ArmError {
        class: Class::Refused,
        ..ArmError::unavailable("InvalidPath", format!("{path:?} is not a path in ARM"))
    }
}
