//! A private link service is written only once its subnet takes it and its load balancer records where to find it.

use super::{Gate, preconditions::needs};
use crate::{
    model::{PrivateLinkSpec, Read, names},
    plan::{
        fact::{Fact, answered},
        services::{
            observe::takes_private_links,
            step::{Step, Wait},
        },
        tags,
    },
};

impl Gate<'_, '_> {
    pub(super) fn check_private_link(
        &self,
        step: &Step,
        link: &PrivateLinkSpec,
    ) -> Result<(), Wait> {
        let (id, world) = (&step.resource, &*self.world);
        let asked_at = step
            .key
            .owner
            .as_ref()
            .map(|owner| world.snapshot.cluster.arrival(owner))
            .unwrap_or_default();
        answered(
            &world.snapshot.azure,
            Read::Get(link.subnet.clone()),
            asked_at,
        )?;
        let Fact::Present(subnet) = world.document(&link.subnet, asked_at) else {
            return Err(Wait::Fix(format!(
                "{} does not exist; correct azure-pls-ip-configuration-subnet",
                link.subnet.describe()
            )));
        };
        needs(
            takes_private_links(subnet),
            "its subnet's network policies to be turned off",
        )?;
        if let Some(load_balancer) = link
            .frontend
            .parent()
            .and_then(|id| world.snapshot.azure.load_balancers.get(&id))
        {
            let groups = tags::list(&load_balancer.document, names::LINK_GROUPS_TAG);
            let mut groups = groups
                .into_iter()
                .chain([world.settings.private_link_group.as_str()]);
            needs(
                groups.any(|group| group.eq_ignore_ascii_case(id.group())),
                "its resource group to be recorded",
            )?;
            self.require_at_rest(load_balancer.id())?;
        }
        self.require_known(id)
    }
}
