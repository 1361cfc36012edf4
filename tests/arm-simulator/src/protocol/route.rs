//! Parses the URL of an ARM request into the resource, list or action that it names.

use std::collections::BTreeMap;

use http::Uri;

use super::{operations::PollUrl, parse_form};
use crate::{
    Kind, Refusal,
    cloud::id::{COMPUTE, COMPUTE_VERSION, NETWORK, NETWORK_VERSION},
    refusal::ArmResult,
};

/// Versions known to belong to one provider alone; any other date is accepted by both.
const NETWORK_VERSIONS: [&str; 2] = [NETWORK_VERSION, "2018-11-01"];
const COMPUTE_VERSIONS: [&str; 2] = [COMPUTE_VERSION, "2017-12-01"];

/// What a POST asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    MigrateToIpBased,
    ManualUpgrade,
}

pub(crate) enum Target {
    /// The Compute provider's own description, which lists each region's zones.
    Provider,

    Operation {
        number: usize,
        url: PollUrl,
    },
    /// Every resource of a kind whose id starts with `prefix`.
    List {
        kind: Kind,
        prefix: String,
    },
    /// A resource, an instance or a child.
    Resource {
        kind: Kind,
        id: String,
    },
    Children {
        parent: String,
        list: &'static str,
    },
    InstanceView {
        id: String,
    },
    /// The NICs of a scale set or an instance, or the one with that name.
    ScaleSetNics {
        id: String,
        name: Option<String>,
    },
    Action {
        id: String,
        action: Action,
    },
}

pub(crate) struct Route {
    pub path: String,
    pub subscription: String,
    pub group: Option<String>,
    pub provider: &'static str,
    /// As RBAC actions spell it, such as `Microsoft.Network/loadBalancers/backendAddressPools`.
    pub resource_type: String,
    pub target: Target,
    pub query: BTreeMap<String, String>,
}

impl Route {
    pub fn parse(uri: &Uri) -> ArmResult<Self> {
        let path = uri.path().trim_end_matches('/');
        Self::recognise(path, uri.query().unwrap_or_default()).ok_or_else(|| {
            Refusal::new(
                404,
                "InvalidResourceType",
                format!("No resource type is served at {path}."),
            )
        })
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    pub fn accepts_version(&self, version: &str) -> bool {
        let foreign = if self.provider == COMPUTE {
            NETWORK_VERSIONS
        } else {
            COMPUTE_VERSIONS
        };
        let dated = version
            .get(..10)
            .is_some_and(|date| date.parse::<jiff::civil::Date>().is_ok());
        dated && (matches!(self.target, Target::Provider) || !foreign.contains(&version))
    }

    fn recognise(path: &str, query: &str) -> Option<Self> {
        let lower = path.to_ascii_lowercase();
        let (words, as_written): (Vec<&str>, Vec<&str>) =
            (lower.split('/').collect(), path.split('/').collect());
        let (group, provider, rest) = match words.as_slice() {
            [
                "",
                "subscriptions",
                _,
                "resourcegroups",
                _,
                "providers",
                provider,
                rest @ ..,
            ] => (Some(as_written[4].to_owned()), provider, rest),
            ["", "subscriptions", _, "providers", provider, rest @ ..] => (None, provider, rest),
            _ => return None,
        };
        let provider = [NETWORK, COMPUTE]
            .into_iter()
            .find(|known| known.eq_ignore_ascii_case(provider))?;
        let kind = rest
            .first()
            .and_then(|word| Kind::from_collection(word))
            .filter(|kind| kind.provider() == provider);
        let (resource_type, target) = match (&group, kind, rest) {
            (None, _, []) => (provider.into(), Target::Provider),
            (
                None,
                _,
                [
                    "locations",
                    _,
                    list @ ("operations" | "operationresults"),
                    name,
                ],
            ) => {
                let number = usize::from_str_radix(name.rsplit('-').next()?, 16).ok()?;
                (
                    format!("{provider}/locations/operations"),
                    Target::Operation {
                        number,
                        url: if *list == "operations" {
                            PollUrl::AsyncOperation
                        } else {
                            PollUrl::Location
                        },
                    },
                )
            }
            (None, Some(kind), [_]) => (
                kind.type_name(),
                Target::List {
                    kind,
                    prefix: format!("/subscriptions/{}/", as_written[2]),
                },
            ),
            (Some(_), Some(kind), [_, rest @ ..]) => within_group(kind, path, rest)?,
            _ => return None,
        };
        let (path, subscription, query) = (
            path.into(),
            as_written[2].into(),
            parse_form(query.as_bytes()),
        );
        Some(Self {
            path,
            subscription,
            group,
            provider,
            resource_type,
            target,
            query,
        })
    }
}

/// The resource type and the target of a path within a resource group. `rest` is what follows the collection, in lower
/// case.
fn within_group(kind: Kind, path: &str, rest: &[&str]) -> Option<(String, Target)> {
    let path_without_last = |segments: usize| {
        path.rsplitn(segments + 1, '/')
            .last()
            .unwrap_or_default()
            .to_owned()
    };
    let typed = |kind: Kind, tail: &str| format!("{}/{tail}", kind.type_name());
    let whole = |kind: Kind| {
        (
            kind.type_name(),
            Target::Resource {
                kind,
                id: path.into(),
            },
        )
    };
    let list = |kind: Kind| {
        (
            kind.type_name(),
            Target::List {
                kind,
                prefix: format!("{path}/"),
            },
        )
    };
    let view = |kind: Kind| {
        (
            typed(kind, "instanceView"),
            Target::InstanceView {
                id: path_without_last(1),
            },
        )
    };
    let action = |name, action| {
        (
            typed(kind, name),
            Target::Action {
                id: path_without_last(1),
                action,
            },
        )
    };
    let nics = |kind: Kind, name: Option<&str>| {
        let id = path_without_last(1 + usize::from(name.is_some()));
        (
            typed(kind, "networkInterfaces"),
            Target::ScaleSetNics {
                id,
                name: name.map(str::to_owned),
            },
        )
    };
    let child = |word: &str| {
        kind.children()
            .iter()
            .copied()
            .find(|list| list.eq_ignore_ascii_case(word))
    };
    Some(match (kind, rest) {
        (_, []) => list(kind),
        (_, [_]) => whole(kind),
        (Kind::Vm, [_, "instanceview"]) => view(kind),
        (Kind::LoadBalancer, [_, "migratetoipbased"]) => {
            action("migrateToIpBased", Action::MigrateToIpBased)
        }
        (Kind::ScaleSet, [_, "manualupgrade"]) => action("manualUpgrade", Action::ManualUpgrade),
        (Kind::ScaleSet, [_, "networkinterfaces"]) => nics(kind, None),
        (Kind::ScaleSet, [_, "virtualmachines"]) => list(Kind::Instance),
        (Kind::ScaleSet, [_, "virtualmachines", _]) => whole(Kind::Instance),
        (Kind::ScaleSet, [_, "virtualmachines", _, "instanceview"]) => view(Kind::Instance),
        (Kind::ScaleSet, [_, "virtualmachines", _, "networkinterfaces"]) => {
            nics(Kind::Instance, None)
        }
        (Kind::ScaleSet, [_, "virtualmachines", _, "networkinterfaces", name]) => {
            nics(Kind::Instance, Some(name))
        }
        (_, [_, word]) => (
            typed(kind, child(word)?),
            Target::Children {
                parent: path_without_last(1),
                list: child(word)?,
            },
        ),
        (_, [_, word, _]) => (
            typed(kind, child(word)?),
            Target::Resource {
                kind,
                id: path.into(),
            },
        ),
        _ => return None,
    })
}
