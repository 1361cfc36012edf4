//! The private link services on a frontend, and whose they are.

use serde_json::Value;

use super::{FrontendUsage, World};
use crate::{
    model::{ArmJson, Document, LINK_POLICIES, LoadBalancer, Read, Service, Sku, names},
    plan::{fact::Doubt, tags},
};

/// Azure places a private link service only in a subnet whose network policies for them are off.
pub fn takes_private_links(subnet: &Document) -> bool {
    subnet
        .property(LINK_POLICIES)
        .text()
        .eq_ignore_ascii_case("Disabled")
}

pub fn connections(link: &Document) -> &[Value] {
    link.property("privateEndpointConnections").items()
}

impl<'a> World<'a> {
    /// Succeeds once every place has been listed where the controller may have made a link for this load balancer.
    pub fn require_private_links(&self, load_balancer: &LoadBalancer) -> Result<(), Doubt> {
        if self.settings.azure_stack || load_balancer.document.sku() == Sku::Basic {
            return Ok(());
        }
        let recorded = tags::list(&load_balancer.document, names::LINK_GROUPS_TAG)
            .into_iter()
            .map(Some);
        let mut groups = [None].into_iter().chain(recorded);
        groups.try_for_each(|group| {
            self.require(Read::List(self.settings.private_link_services(group)))
        })
    }

    pub fn private_links<'u>(
        &self,
        usage: &'u FrontendUsage<'a>,
    ) -> Result<&'u [&'a Document], Doubt> {
        // Azure allows none on a public frontend with floating IP.
        if usage.frontend.public_ip.is_none() || usage.rules.iter().any(|rule| !rule.floating_ip) {
            self.require_private_links(usage.load_balancer)?;
        }
        Ok(&usage.private_links)
    }

    /// A cluster of the same name tags its links alike, so the frontend must be ours too.
    pub fn is_our_link(&self, usage: &FrontendUsage, link: &Document) -> bool {
        let is_our_name = |name: &str| {
            name.eq_ignore_ascii_case(&self.settings.cluster_name) || self.settings.adopts(name)
        };
        let mut users = usage
            .rules
            .iter()
            .map(|rule| &rule.owner)
            .chain([&usage.frontend.owner]);
        tags::read(link, names::CLUSTER_TAG).is_some_and(is_our_name)
            && users.any(|prefix| !self.owners.of(prefix.as_ref()).is_foreign())
    }

    /// The Service that its tag names.
    pub fn link_owner(&self, link: &Document) -> Option<&'a Service> {
        let key = tags::read(link, names::PRIVATE_LINK_OWNER_TAG)?;
        self.snapshot.cluster.services.get(key).map(AsRef::as_ref)
    }
}
