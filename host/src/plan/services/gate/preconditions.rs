//! The table of what each kind of edit needs before it. A thing exists before anything refers to it and goes only after
//! the last reference, a scale set's model joins before its instances and leaves after them, and the proof of a
//! thing's ownership stays for as long as the thing does.

use std::time::Duration;

use super::Gate;
use crate::{
    model::{Edit, Kind, PoolEdit, Provisioning, ResourceId},
    plan::{
        fact::Doubt,
        knowledge::running_operation,
        services::step::{Step, Wait},
    },
};

const WHILE_DELETING: Duration = Duration::from_secs(15);

/// Holds the step unless the condition is met. `what` completes the words "it waits for".
pub(super) fn needs(is_met: bool, what: &str) -> Result<(), Wait> {
    if is_met {
        Ok(())
    } else {
        Err(Wait::Needs(what.into()))
    }
}

impl Gate<'_, '_> {
    /// For every step: Azure has not just refused it, and its resource can be written now.
    pub(super) fn check_resource(&self, step: &Step) -> Result<(), Wait> {
        let lock = step.resource.lock();
        let activity = &self.world.snapshot.activity;
        if activity.excluded(&lock, &step.key).is_some() {
            return Err(Wait::Retry);
        }
        if self.world.is_rolling_model(&lock) {
            return Err(Wait::Fix(format!(
                "the model of {} is not written, because that can resume a rolling upgrade; its instances are written one by one instead, unless you pass --allow-rolling-upgrades",
                lock.describe()
            )));
        }
        self.require_at_rest(&lock)
    }

    pub(super) fn check_edit(&self, step: &Step, edit: &Edit) -> Result<(), Wait> {
        let id = &step.resource;
        match edit {
            Edit::PutFrontend(frontend) => self.check_frontend(step, frontend),
            Edit::RemoveFrontend(name) => self.check_frontend_removal(id, name),
            Edit::PutRule(rule) => self.check_rule(id, rule),
            Edit::PutProbe(_) => self.require_any_frontend(id),
            Edit::RemoveProbe(name) => self.check_probe_removal(id, name),
            Edit::AddPool(_) => self.check_pool_addition(step),
            Edit::RemovePool(pool) => self.check_pool_removal(id, pool),
            Edit::MigratePool(_) => self.require_unwritten(id),
            Edit::AddAddress { pool, address, .. } => self.check_address_addition(pool, *address),
            Edit::RemoveAddress { pool, .. } => self.require_no_rules_if_unused(pool),
            Edit::SetAdminState {
                pool,
                member,
                is_down,
            } => self.check_admin_state(pool, member, *is_down),
            Edit::Pools(PoolEdit::Join { pool, .. }) => self.check_join(id, pool),
            Edit::Pools(PoolEdit::Leave { pool }) => self.check_leave(id, pool),
            Edit::AddDestinations(_, addresses) => self.check_destination_addition(step, addresses),
            Edit::RemoveDestinations(filter, addresses) => {
                self.check_destination_removal(step, filter, addresses)
            }
            Edit::CreatePublicIp { .. } => self.check_public_ip_creation(step),
            Edit::PutPrivateLink(link) => self.check_private_link(step, link),
            Edit::SetTags(_) | Edit::SetDnsLabel(_) | Edit::SetIpTags(_) | Edit::Repair => {
                match id.kind() {
                    Kind::PublicIp => self.check_public_ip_update(step),
                    _ => Ok(()),
                }
            }
            Edit::Delete => match id.kind() {
                Kind::PublicIp => self.check_public_ip_deletion(step),
                Kind::PrivateLinkService => Ok(()),
                _ => self.require_no_rules_of_owner(step),
            },
            Edit::RemoveRule(_) | Edit::DisableLinkPolicies => Ok(()),
        }
    }

    /// Nobody is writing the resource, neither this controller nor anyone else.
    pub(super) fn require_at_rest(&self, id: &ResourceId) -> Result<(), Wait> {
        let snapshot = self.world.snapshot;
        if snapshot.activity.pending.contains_key(id) {
            return Err(Wait::Write(id.clone()));
        }
        match (id.kind(), snapshot.azure.provisioning(id)) {
            (Kind::ScaleSet | Kind::Instance, Some(Provisioning::Deleting)) => {
                Err(Doubt::recurring(id, WHILE_DELETING).into())
            }
            // Compute orders writes itself, and a scale set that scales often is hardly ever at rest.
            (Kind::ScaleSet | Kind::Instance, _) => Ok(()),
            _ => self.require_no_operation(id),
        }
    }

    /// The last read of a network resource showed no operation running on it.
    pub(super) fn require_no_operation(&self, id: &ResourceId) -> Result<(), Wait> {
        match running_operation(self.world.snapshot, id) {
            Some(doubt) => Err(doubt.into()),
            None => Ok(()),
        }
    }

    /// No step that was admitted earlier in this plan writes the resource.
    pub(super) fn require_unwritten(&self, id: &ResourceId) -> Result<(), Wait> {
        if self.written.contains(id) {
            return Err(Wait::Write(id.clone()));
        }
        Ok(())
    }
}
