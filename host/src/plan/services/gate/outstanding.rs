//! Work that has not landed yet, and that other steps wait for.

use std::net::IpAddr;

use rustc_hash::FxHashSet;

use crate::{
    model::{Edit, Kind, PoolEdit, ResourceId, Snapshot, Subject},
    plan::services::step::{Step, Wait},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Outstanding {
    /// This scale set's model is joining this pool.
    ModelJoin(ResourceId, ResourceId),
    /// An instance of this scale set is to leave this pool.
    InstanceLeave(ResourceId, ResourceId),
    /// A member is to join this pool.
    Join(ResourceId),
    /// A member is to leave this pool.
    Leave(ResourceId),
    /// An allow rule is being added for this destination.
    Allow(IpAddr),
    /// A security rule is to be removed from this destination.
    SecurityRemoval(IpAddr),
    /// A load balancer is being written for this Service.
    LoadBalancerWrite(Subject),
    /// A frontend or a rule is to be written for this Service.
    FrontendOrRule(Subject),
    /// A private link service is being written for the frontend with this id.
    PrivateLink(ResourceId),
}

/// How near a step is to landing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    /// Azure refuses it, or fails to write its resource.
    Failing,
    /// It waits for something other than its turn.
    Held,
    UnderWay,
}

impl Outstanding {
    /// The work of the writes in flight, and the work of `steps` that is waited for even if Azure refuses it.
    pub fn new(snapshot: &Snapshot, steps: &[Step]) -> FxHashSet<Self> {
        let mut all = FxHashSet::default();
        for step in steps {
            for edit in step.edits() {
                Self::add(
                    &mut all,
                    &step.resource,
                    step.key.owner.as_ref(),
                    edit,
                    Progress::Failing,
                );
            }
        }
        for (lock, parts) in &snapshot.activity.pending {
            let progress = if snapshot.activity.failing.contains_key(lock) {
                Progress::Failing
            } else {
                Progress::UnderWay
            };
            for part in parts.iter() {
                part.edits.iter().for_each(|edit| {
                    Self::add(&mut all, lock, part.subject.as_ref(), edit, progress)
                });
            }
        }
        all
    }

    /// Adds the work of a step that has been judged. `wait` is `None` if the step was admitted.
    pub fn record(
        all: &mut FxHashSet<Self>,
        snapshot: &Snapshot,
        step: &Step,
        wait: Option<&Wait>,
    ) {
        let (activity, lock) = (&snapshot.activity, step.resource.lock());
        let progress = match wait {
            _ if activity.failing.contains_key(&lock)
                || activity.refusal(&lock, &step.key).is_some() =>
            {
                Progress::Failing
            }
            Some(Wait::Retry | Wait::Fix(_)) => Progress::Failing,
            Some(Wait::Read(_) | Wait::Needs(_) | Wait::Unsafe(_)) => Progress::Held,
            Some(Wait::Write(_)) | None => Progress::UnderWay,
        };
        step.edits().for_each(|edit| {
            Self::add(all, &step.resource, step.key.owner.as_ref(), edit, progress)
        });
    }

    /// Work that is waited for only to keep a good order does not count while Azure refuses it, so that one refused
    /// step cannot hold up the steps of others.
    fn add(
        all: &mut FxHashSet<Self>,
        resource: &ResourceId,
        owner: Option<&Subject>,
        edit: &Edit,
        progress: Progress,
    ) {
        let (is_under_way, is_healthy) =
            (progress == Progress::UnderWay, progress > Progress::Failing);
        if resource.kind() == Kind::LoadBalancer && is_under_way {
            all.extend(owner.cloned().map(Self::LoadBalancerWrite));
        }
        match edit {
            Edit::Pools(PoolEdit::Join { pool, .. }) if resource.kind() == Kind::ScaleSet => {
                all.extend(is_under_way.then(|| Self::ModelJoin(resource.clone(), pool.clone())));
            }
            Edit::Pools(PoolEdit::Join { pool, .. }) | Edit::AddAddress { pool, .. }
                if is_healthy =>
            {
                all.insert(Self::Join(pool.clone()));
            }
            Edit::Pools(PoolEdit::Leave { pool }) | Edit::RemoveAddress { pool, .. }
                if is_healthy =>
            {
                all.insert(Self::Leave(pool.clone()));
                let set = resource
                    .parent()
                    .filter(|_| resource.kind() == Kind::Instance);
                all.extend(set.map(|set| Self::InstanceLeave(set, pool.clone())));
            }
            Edit::AddDestinations(filter, addresses) if filter.allow && is_under_way => {
                all.extend(addresses.iter().copied().map(Self::Allow));
            }
            Edit::RemoveDestinations(_, addresses) => {
                all.extend(addresses.iter().copied().map(Self::SecurityRemoval))
            }
            Edit::PutFrontend(_) | Edit::PutRule(_) => {
                all.extend(owner.cloned().map(Self::FrontendOrRule))
            }
            Edit::PutPrivateLink(link) if is_under_way => {
                all.insert(Self::PrivateLink(link.frontend.clone()));
            }
            _ => {}
        }
    }
}
