//! The preconditions of public IPs. None is overwritten by its own creation, and none is deleted while a frontend or a
//! security rule may still name it.

use super::{Gate, Outstanding, preconditions::needs};
use crate::{
    model::{Edit, FrontendAddress, Subject},
    plan::services::{
        observe::AddressKey,
        step::{Step, Wait},
    },
};

impl Gate<'_, '_> {
    pub(super) fn check_public_ip_creation(&self, step: &Step) -> Result<(), Wait> {
        let inherited = &self.world.snapshot.cluster.inherited;
        match &step.key.owner {
            Some(Subject::Service(key)) if inherited.contains(key) => {
                self.require_known(&step.resource)
            }
            // This process added the Service's finalizer, so nothing can be named after the Service's UID yet.
            _ => Ok(()),
        }
    }

    /// A write of a load balancer locks the public IPs that it names and changes their ETags, so it goes first.
    pub(super) fn check_public_ip_update(&self, step: &Step) -> Result<(), Wait> {
        if !self.world.snapshot.azure.contains(&step.resource) {
            return Ok(());
        }
        let mut concerned = Vec::from_iter(step.key.owner.clone());
        for public_ip in &self.desired.public_ips {
            if public_ip.id == step.resource {
                concerned.extend(public_ip.users.iter().map(|service| service.subject()));
            }
        }
        for subject in concerned {
            let write = Outstanding::LoadBalancerWrite(subject);
            needs(
                !self.outstanding.contains(&write),
                "its load balancer to be written",
            )?;
        }
        Ok(())
    }

    pub(super) fn check_public_ip_deletion(&self, step: &Step) -> Result<(), Wait> {
        let (id, world) = (&step.resource, &*self.world);
        let on_frontend = FrontendAddress::Public(id.clone());
        let is_attaching = world.pending_edits().any(
            |(_, edit)| matches!(edit, Edit::PutFrontend(frontend) if frontend.address == on_frontend),
        );
        let frontend = world.frontends.at(&AddressKey::Public(id.clone()));
        needs(!is_attaching && frontend.is_none(), "its frontend to go")?;

        let public_ip = world.snapshot.azure.documents.get(id);
        let Some(address) = public_ip.and_then(|found| found.ip_address()) else {
            return Ok(());
        };
        // Azure may give the address to anyone next, so no security rule may outlive the public IP.
        self.require_current_reads_of(step, |service| {
            !service.ingress().any(|published| published == address)
        })?;
        self.require_known_security_rules()?;
        self.require_no_security_rules(address)
    }
}
