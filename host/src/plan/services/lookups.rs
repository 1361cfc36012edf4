//! Questions that several stages ask of a [`World`], each answered in one place.

use super::observe::{Flow, Ownership, World};
use crate::model::{Document, ResourceId, Service, Sku};

impl<'a> World<'a> {
    /// The flows of the Service with this prefix.
    pub fn flows_of(&self, prefix: &str) -> impl Iterator<Item = &Flow> + Clone {
        let positions = self.traffic.flows_of(prefix).iter();
        positions.map(|position| &self.traffic.flows[*position])
    }

    /// The flows that lead to this pool.
    pub fn flows_to(&self, pool: &ResourceId) -> impl Iterator<Item = &Flow> + Clone {
        let positions = self.traffic.flows_to(pool).iter();
        positions.map(|position| &self.traffic.flows[*position])
    }

    /// `None` if no security group is configured, or if it is unread or missing.
    pub fn security_group(&self) -> Option<&'a Document> {
        let id = self.settings.security_group.as_ref()?;
        self.snapshot.azure.documents.get(id).map(AsRef::as_ref)
    }

    /// The load balancer's own SKU, or the configured one if it does not exist yet.
    pub fn sku_of(&self, load_balancer: &ResourceId) -> Sku {
        let existing = self.snapshot.azure.load_balancers.get(load_balancer);
        existing.map_or(self.settings.sku, |found| found.document.sku())
    }

    /// Whether the Service has the controller's finalizer and no longer wants a load balancer.
    pub fn is_leaving(&self, service: &Service) -> bool {
        matches!(self.owners.of(Some(&service.prefix)), Ownership::Leaving(_))
    }
}
