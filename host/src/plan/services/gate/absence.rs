//! When it may be believed that something does not exist. Lists lag, and so does the GET of a new resource.

use jiff::Timestamp;

use super::Gate;
use crate::{
    model::{Read, ResourceId, Service, Snapshot},
    plan::{
        fact::{answered, confirmed_absent},
        services::step::Wait,
    },
};

impl Gate<'_, '_> {
    /// Creating a resource that a read merely missed would overwrite it.
    pub(super) fn require_known(&self, id: &ResourceId) -> Result<(), Wait> {
        let Snapshot {
            azure,
            now,
            settings,
            ..
        } = self.world.snapshot;
        if azure.contains(id) {
            return Ok(());
        }
        let lately = now.checked_sub(settings.refresh_interval).ok();
        let after = lately.max(self.inherited_writes_show_at());
        Ok(confirmed_absent(
            azure,
            id,
            after.unwrap_or(Timestamp::MIN),
        )?)
    }

    /// An address that seems unused may be that of a frontend that the lists do not show yet.
    pub(super) fn require_current_frontends(&self) -> Result<(), Wait> {
        let Some(after) = self.inherited_writes_show_at() else {
            return Ok(());
        };
        let Snapshot {
            azure, settings, ..
        } = self.world.snapshot;
        answered(azure, Read::List(settings.load_balancers()), after)?;
        let wanted = self
            .desired
            .services
            .iter()
            .map(|desired| &desired.load_balancer);
        for id in azure.load_balancers.keys().chain(wanted) {
            answered(azure, Read::Own(id.clone()), after)?;
        }
        Ok(())
    }

    /// `Some` if a Service lacks a frontend that the process before this one may just have been making.
    fn inherited_writes_show_at(&self) -> Option<Timestamp> {
        let (
            topology,
            Snapshot {
                cluster, activity, ..
            },
        ) = (self.world.topology, self.world.snapshot);
        let lacks_frontend = |service: &Service| match self.desired.service(&service.prefix) {
            Some(desired) => desired
                .frontends
                .iter()
                .any(|frontend| frontend.current.is_none()),
            None => topology.attachments(&service.prefix).is_empty(),
        };
        *self.inherited_writes_show_at.get_or_init(|| {
            let mut inherited = topology
                .services
                .iter()
                .filter(|service| cluster.inherited.contains(&service.key));
            activity
                .earlier_writes_show_at()
                .filter(|_| inherited.any(|service| lacks_frontend(service)))
        })
    }
}
