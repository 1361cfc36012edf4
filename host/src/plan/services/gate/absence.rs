//! No step counts on something being absent while a lagging read may merely have missed it. The inventory orders reads
//! against this process's own writes. What is left for the gate are the writes of an earlier leader, which reads are
//! sure to show only some seconds after this process started.

use itertools::Itertools;
use jiff::Timestamp;

use super::Gate;
use crate::{
    model::{Read, ResourceId, Service, Snapshot, Subject},
    plan::{
        fact::{answered, confirmed_absent},
        services::step::{Step, Wait},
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

    /// An address that seems unused may be that of a frontend that the reads do not show yet.
    pub(super) fn require_current_reads(&self) -> Result<(), Wait> {
        self.inherited_writes_show_at()
            .map_or(Ok(()), |after| self.require_reads(after))
    }

    /// Waits out the lag of reads after a restart, if an earlier leader may just have been writing for the step's
    /// owner. That is so of an inherited Service that is unfinished, and of any Service that has vanished.
    pub(super) fn require_current_reads_of(
        &self,
        step: &Step,
        is_unfinished: impl Fn(&Service) -> bool,
    ) -> Result<(), Wait> {
        let Snapshot {
            cluster, activity, ..
        } = self.world.snapshot;
        let (Some(Subject::Service(key)), Some(after)) =
            (&step.key.owner, activity.earlier_writes_show_at())
        else {
            return Ok(());
        };
        match cluster.services.get(key) {
            Some(service) if !(cluster.inherited.contains(key) && is_unfinished(service)) => Ok(()),
            _ => self.require_reads(after),
        }
    }

    /// The load balancers, the public IPs and the security group have all been read since `after`.
    fn require_reads(&self, after: Timestamp) -> Result<(), Wait> {
        let Snapshot {
            azure, settings, ..
        } = self.world.snapshot;
        let lists = [settings.load_balancers(), settings.public_ips(None)].map(Read::List);
        let wanted = self
            .desired
            .services
            .iter()
            .map(|desired| &desired.load_balancer);
        let own = azure
            .load_balancers
            .keys()
            .chain(wanted)
            .chain(&settings.security_group);
        let mut reads = lists
            .into_iter()
            .chain(own.dedup().cloned().map(Read::Direct));
        Ok(reads.try_for_each(|read| answered(azure, read, after))?)
    }

    /// When reads will show an earlier leader's writes, if a Service lacks a frontend that such a write may have made.
    fn inherited_writes_show_at(&self) -> Option<Timestamp> {
        let Snapshot {
            cluster, activity, ..
        } = self.world.snapshot;
        *self.inherited_writes_show_at.get_or_init(|| {
            let services = self.world.topology.services.iter();
            let mut inherited = services.filter(|service| cluster.inherited.contains(&service.key));
            activity
                .earlier_writes_show_at()
                .filter(|_| inherited.any(|service| self.lacks_frontend(service)))
        })
    }

    pub(super) fn lacks_frontend(&self, service: &Service) -> bool {
        match self.desired.service(&service.prefix) {
            Some(desired) => desired
                .frontends
                .iter()
                .any(|frontend| frontend.current.is_none()),
            None => self
                .world
                .topology
                .service_frontends(&service.prefix)
                .is_empty(),
        }
    }
}
