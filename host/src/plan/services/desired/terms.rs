//! What a Service's manifest means for each of its flows.

use super::Desired;
use crate::{
    model::{
        AZURE_LOAD_BALANCER, Family, INTERNET, Service, Sources, VIRTUAL_NETWORK,
        service::ANNOTATION_PREFIX,
    },
    plan::services::observe::{Flow, Ownership, World, endpoints},
};

/// What is to become of a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Wanted,
    /// It serves until the write that adds its successor.
    Replaced,
    /// It is to go at once.
    Withdrawn,
    /// Another cluster's or another controller's.
    Foreign,
}

/// What the gate holds a flow to.
#[derive(Clone, Debug)]
pub struct Terms {
    pub fate: Fate,
    /// `None` if its security rules are not the controller's to keep.
    pub permitted: Option<Sources>,
    /// It names its sources, so it cannot do without the security group.
    pub is_restricted: bool,
    /// For a Local Service, the only Nodes that can take its traffic.
    pub endpoints: Option<Vec<usize>>,
    /// Its pool is its Service's alone.
    pub has_own_pool: bool,
}

impl Terms {
    pub fn is_served(&self) -> bool {
        matches!(self.fate, Fate::Wanted | Fate::Replaced)
    }
}

impl Desired<'_> {
    pub fn fate(&self, world: &World, flow: &Flow) -> Fate {
        let is_dropped = || {
            let dropped = self.dropped.get(&flow.owner);
            dropped.is_some_and(|rules| rules.contains(&flow.name))
        };
        let desired = match world.owners.of(Some(&flow.owner)) {
            Ownership::Foreign => return Fate::Foreign,
            Ownership::Leaving(_) | Ownership::Abandoned => return Fate::Withdrawn,
            Ownership::Served(_) if self.closed.contains(&flow.owner) => return Fate::Withdrawn,
            Ownership::Served(_) if is_dropped() => return Fate::Withdrawn,
            Ownership::Served(service) => self.service(&service.prefix),
        };
        let Some(desired) = desired else {
            return Fate::Wanted;
        };
        if flow.load_balancer != desired.load_balancer {
            return if desired.may_leave(world, flow.internal) {
                Fate::Withdrawn
            } else {
                Fate::Wanted
            };
        }
        let stays = desired.staying_on(&flow.frontend);
        if stays.is_some_and(|frontend| frontend.rule_for(flow).is_some()) {
            Fate::Wanted
        } else if desired
            .rules()
            .any(|rule| flow.has_port_of(rule) || rule.frontend_port == 0)
        {
            Fate::Replaced
        } else {
            Fate::Withdrawn
        }
    }

    pub fn terms(&self, world: &World, flow: &Flow) -> Terms {
        let fate = self.fate(world, flow);
        let has_group = world.settings.security_group.is_some();
        match world.owners.of(Some(&flow.owner)) {
            Ownership::Served(service) => Terms {
                fate,
                permitted: (has_group && !service.access.unmanaged)
                    .then(|| permitted(service, flow.family, flow.internal, flow.is_on_nodes())),
                is_restricted: service.access.restricted,
                endpoints: endpoints(world.topology, service),
                has_own_pool: world.settings.pool_choice(flow.pool.name()).is_none(),
            },
            Ownership::Foreign => Terms {
                fate,
                permitted: None,
                is_restricted: false,
                endpoints: None,
                has_own_pool: false,
            },
            // No allow rule is permitted any more. A deny rule stays for as long as the flow may exist.
            Ownership::Leaving(_) | Ownership::Abandoned => {
                let is_denied = self.is_denied(world, flow);
                let permitted = Sources::parse(
                    flow.family,
                    [AZURE_LOAD_BALANCER]
                        .into_iter()
                        .chain((!is_denied).then_some(VIRTUAL_NETWORK)),
                );
                Terms {
                    fate,
                    permitted: has_group.then_some(permitted),
                    is_restricted: is_denied,
                    endpoints: None,
                    has_own_pool: false,
                }
            }
        }
    }
}

/// The sources that a manifest names, for a flow that is internal or not.
pub(super) fn listed_sources(service: &Service, family: Family, internal: bool) -> Sources {
    let access = &service.access;
    let mut sources = access.sources(family).clone();
    if !access.restricted && !internal && !asks_to_be_internal(service) {
        sources.add_tag(INTERNET);
    }
    sources
}

/// What the Service's own security rules and Azure's default rules admit together.
pub(super) fn permitted(
    service: &Service,
    family: Family,
    internal: bool,
    is_on_nodes: bool,
) -> Sources {
    let mut sources = listed_sources(service, family, internal);
    if (internal || is_on_nodes) && !service.access.deny_rest {
        sources.add_tag(VIRTUAL_NETWORK);
    }
    if is_on_nodes {
        sources.add_tag(AZURE_LOAD_BALANCER);
    }
    sources
}

/// Whether the annotation really says `true`. A mistyped value also makes a Service count as internal, but must not
/// close a public Service that works.
fn asks_to_be_internal(service: &Service) -> bool {
    let value = || {
        service
            .metadata
            .annotations
            .get(&format!("{ANNOTATION_PREFIX}azure-load-balancer-internal"))
    };
    service.options.internal
        && value().is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
}
