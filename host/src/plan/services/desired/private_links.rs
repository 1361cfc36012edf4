//! Private link services: one for each frontend whose Service asks for it. Its consumers are cut off only by deleting
//! that Service.

use jiff::Timestamp;

use super::{Desired, DesiredService, Findings, KEPT, needs_fix};
use crate::{
    model::{
        Document, FRONTENDS, Family, Kind, PoolType, Read, ResourceId, Service, Sku, Subject,
        names, service::PrivateLink,
    },
    plan::{
        fact::answered,
        services::{
            observe::{FrontendUsage, Ownership, World, connections},
            step::Wait,
        },
        tags,
    },
};

const NAME_LENGTH: usize = 64;

pub struct DesiredLink<'a> {
    pub id: ResourceId,
    pub present: Option<&'a Document>,
    /// The Service that configures it.
    pub service: &'a Service,
    pub asked: &'a PrivateLink,
    pub frontend: ResourceId,
    pub subnet: ResourceId,
}

pub struct UnusedLink<'a> {
    pub present: &'a Document,
    /// The Service that waits for it to go.
    pub owner: Subject,
}

impl<'a> Desired<'a> {
    pub(super) fn resolve_links(&mut self, world: &World<'a>, findings: &mut Findings<'a>) {
        let mut links = Vec::new();
        let mut asked_for = Vec::new();
        for desired in &self.services {
            let Some(asked) = &desired.service.options.private_link else {
                continue;
            };
            let usage = desired
                .frontends
                .iter()
                .find(|frontend| frontend.spec.family == Family::IPv4)
                .map(|frontend| {
                    frontend.current.and_then(|current| {
                        world.frontends.get(&desired.load_balancer, &current.name)
                    })
                });
            asked_for.extend(
                usage
                    .flatten()
                    .iter()
                    .flat_map(|usage| &usage.private_links)
                    .map(|link| &link.id),
            );
            let link = match usage {
                None => needs_fix(
                    "a private link service needs IPv4; add that family, or remove azure-pls-create",
                ),
                Some(None) => Err(Wait::Needs("its frontend".into())),
                Some(Some(usage)) => resolve(world, desired, asked, usage, &links),
            };
            match link {
                Ok(link) => links.extend(link),
                Err(wait) => findings.waiting.push((desired.service, wait)),
            }
        }
        for link in &links {
            self.record_group(world, link.frontend.parent(), link.id.group());
        }
        self.links = links;
        for present in world.snapshot.azure.documents_of(Kind::PrivateLinkService) {
            let usage = present
                .linked_frontend()
                .and_then(|(id, name)| world.frontends.get(&id, &name));
            let Some(usage) = usage.filter(|usage| world.is_our_link(usage, present)) else {
                continue;
            };
            self.record_group(
                world,
                Some(usage.load_balancer.id().clone()),
                present.id.group(),
            );
            if !asked_for.contains(&&present.id) {
                let unused = self.unused_link(world, usage, present, findings);
                self.unused_links.extend(unused);
            }
        }
        for (id, load_balancer) in &world.snapshot.azure.load_balancers {
            let is_ours = || {
                load_balancer
                    .frontends
                    .iter()
                    .any(|frontend| !world.owners.of(frontend.owner.as_ref()).is_foreign())
            };
            for group in tags::list(&load_balancer.document, names::LINK_GROUPS_TAG) {
                if world.require_private_links(load_balancer).is_err() || !is_ours() {
                    self.record_group(world, Some(id.clone()), group);
                }
            }
        }
    }

    /// The load balancer's tag records the link's resource group, since nothing else shows it once the Service's
    /// annotations are gone.
    fn record_group(&mut self, world: &World, load_balancer: Option<ResourceId>, group: &str) {
        let desired = load_balancer.and_then(|id| self.load_balancers.get_mut(&id));
        if let Some(desired) =
            desired.filter(|_| !group.eq_ignore_ascii_case(&world.settings.private_link_group))
        {
            desired.link_groups.insert(group.to_lowercase());
        }
    }

    fn unused_link(
        &self,
        world: &World,
        usage: &FrontendUsage,
        present: &'a Document,
        findings: &mut Findings,
    ) -> Option<UnusedLink<'a>> {
        let frontend_goes = self.is_unused(usage);
        let creator = usage.frontend.owner.as_ref();
        let service = world.link_owner(present);
        let is_leaving = service.is_some_and(|service| world.is_leaving(service));
        let owner = match service {
            Some(service) if is_leaving || self.service(&service.prefix).is_some() => {
                service.subject()
            }
            _ if frontend_goes => world.owners.subject(creator?),
            _ => return None,
        };
        let is_deleted = is_leaving || matches!(world.owners.of(creator), Ownership::Leaving(_));
        if connections(present).is_empty() || (frontend_goes && is_deleted) {
            return Some(UnusedLink { present, owner });
        }
        let message = format!(
            "{} stays because endpoints are connected; remove them to let it go",
            present.id.describe()
        );
        findings.warn(owner, KEPT, message);
        None
    }
}

/// `None` if another Service on the address configures the link.
fn resolve<'a>(
    world: &World<'a>,
    desired: &DesiredService<'a>,
    asked: &'a PrivateLink,
    usage: &FrontendUsage<'a>,
    earlier: &[DesiredLink<'a>],
) -> Result<Option<DesiredLink<'a>>, Wait> {
    let (service, azure) = (desired.service, &world.snapshot.azure);
    let name = desired
        .staying_on(&usage.frontend.name)
        .map_or("", |frontend| &frontend.spec.name);
    let frontend = desired.load_balancer.child(FRONTENDS, name);
    let group = world.settings.private_link_services(asked.group.as_deref());
    let present = world.private_links(usage)?.first().copied();
    let generated = format!("pls-{name}");
    let generated =
        generated[..generated.floor_char_boundary(NAME_LENGTH)].trim_end_matches(['-', '.']);
    let id = present.map_or_else(
        || group.member(asked.name.as_deref().unwrap_or(generated)),
        |link| link.id.clone(),
    );
    let is_taken = azure.contains(&id)
        || earlier
            .iter()
            .any(|other| other.id == id && other.frontend != frontend);
    if present.is_none() && is_taken {
        return needs_fix(format!(
            "{} belongs to another frontend; choose another azure-pls-name",
            id.describe()
        ));
    }
    let by_age = earlier
        .iter()
        .find(|other| other.frontend == frontend)
        .map(|other| other.service);
    let configured_by =
        by_age.or_else(|| present.and_then(|link| active_owner(world, link, usage)));
    match configured_by.filter(|other| other.key != service.key) {
        Some(_) if *asked == PrivateLink::default() => return Ok(None),
        Some(other) => {
            return needs_fix(format!(
                "Service {} configures this address's private link; keep only azure-pls-create here",
                other.key
            ));
        }
        None => {}
    }
    check_possible(world, desired, usage, present)?;
    let differs = |asked: &Option<String>, present: &str| {
        asked
            .as_ref()
            .is_some_and(|asked| !asked.eq_ignore_ascii_case(present))
    };
    if differs(&asked.name, id.name()) || differs(&asked.group, id.group()) {
        return needs_fix(format!(
            "{} cannot be renamed or moved; restore azure-pls-name and azure-pls-resource-group",
            id.describe()
        ));
    }
    answered(azure, Read::List(group), Timestamp::MIN)?;
    let Some(subnet) = world
        .settings
        .subnet(asked.subnet.as_deref().or(service.named_subnet()))
    else {
        return needs_fix(
            "a private link service needs a subnet; set vnetName and subnetName in azure.json",
        );
    };
    Ok(Some(DesiredLink {
        id,
        present,
        service,
        asked,
        frontend,
        subnet,
    }))
}

/// The Service that the link's tag names, if it still asks for a link on this frontend.
fn active_owner<'a>(
    world: &World<'a>,
    link: &Document,
    usage: &FrontendUsage,
) -> Option<&'a Service> {
    world.link_owner(link).filter(|service| {
        let mut attached = world.topology.service_frontends(&service.prefix).iter();
        service.wants_load_balancer()
            && service.options.private_link.is_some()
            && attached.any(|used| std::ptr::eq(used.frontend, usage.frontend))
    })
}

fn check_possible(
    world: &World,
    desired: &DesiredService,
    usage: &FrontendUsage,
    present: Option<&Document>,
) -> Result<(), Wait> {
    let options = &desired.service.options;
    if desired.sku != Sku::Standard {
        return needs_fix(
            "a private link service needs a Standard load balancer; upgrade it, or remove azure-pls-create",
        );
    }
    if !options.internal && options.floating_ip {
        return needs_fix(
            "a private link service needs an internal Service, or azure-disable-load-balancer-floating-ip",
        );
    }
    match present {
        Some(link) if !world.is_our_link(usage, link) => needs_fix(format!(
            "{} is on this frontend and is not this cluster's; delete it, or remove azure-pls-create",
            link.id.describe()
        )),
        None if world.settings.pool_type == PoolType::Ip
            || usage
                .load_balancer
                .pools
                .iter()
                .any(|pool| !pool.ip_members.is_empty()) =>
        {
            needs_fix(
                "Azure allows no private link service on a load balancer with IP-based pools; set \
             loadBalancerBackendPoolConfigurationType to nodeIPConfiguration, or remove azure-pls-create",
            )
        }
        _ => Ok(()),
    }
}
