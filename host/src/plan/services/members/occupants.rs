//! Who must leave a pool before Azure lets it be deleted or filled with addresses.

use std::net::IpAddr;

use jiff::Timestamp;
use rustc_hash::FxHashSet;

use crate::{
    model::{BackendPool, Collection, Holder, Kind, Plan, Read, ResourceId},
    plan::{
        knowledge::{Blocked, require},
        machines::scale_sets_beside,
        services::Scene,
    },
};

pub struct Occupants<'a> {
    /// NICs, instances and models, by id.
    pub holders: Vec<&'a Holder>,
    /// The addresses of Nodes in a pool that is to stay.
    pub addresses: Vec<IpAddr>,
    /// A read or a write is under way that may show more.
    unsure: bool,
}

impl<'a> Occupants<'a> {
    /// With `all`, also the members that are not Nodes.
    pub fn of(scene: &Scene<'a>, plan: &mut Plan, pool: &BackendPool, all: bool) -> Self {
        let (azure, activity) = (&scene.snapshot.azure, &scene.snapshot.activity);
        let mut holders: Vec<&Holder> = azure
            .holders
            .values()
            .map(AsRef::as_ref)
            .filter(|held| held.is_in(&pool.id))
            .collect();
        holders.sort_by_key(|holder| &holder.id);
        let mut unsure = activity.joining.contains(&pool.id);
        let mut addresses = Vec::new();
        if all {
            unsure |= !reads_are_in(scene, plan, pool);
        } else {
            let hosts = scene.topology.hosts.iter();
            let of_nodes: FxHashSet<&ResourceId> = hosts
                .filter_map(|host| host.machine)
                .flat_map(|machine| machine.holder.iter().chain(&machine.vm_set))
                .collect();
            holders.retain(|holder| of_nodes.contains(&holder.id));
            let by_address = scene.topology.hosts_by_address();
            addresses.extend(
                pool.ip_members
                    .iter()
                    .filter(|address| by_address.contains_key(address)),
            );
        }
        // Azure takes a plain NIC out of a pool that it deletes.
        holders.retain(|holder| {
            !(holder.id.kind() == Kind::Nic && activity.failing.contains_key(&holder.id))
        });
        Self {
            holders,
            addresses,
            unsure,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.holders.is_empty() && self.addresses.is_empty() && !self.unsure
    }

    /// Azure's answer, if it refuses to let all those who are left go.
    pub fn refusal(&self, scene: &Scene) -> Option<String> {
        let failing = &scene.snapshot.activity.failing;
        let first = self.holders.first().filter(|_| {
            self.holders
                .iter()
                .all(|holder| failing.contains_key(&holder.id))
        })?;
        Some(format!(
            "{} does not leave its pool: {}",
            first.id.describe(),
            failing.get(&first.id)?
        ))
    }
}

/// Reads every member that Azure lists and that is not known as one, and the models, which Azure does not list.
fn reads_are_in(scene: &Scene, plan: &mut Plan, pool: &BackendPool) -> bool {
    let (azure, settings) = (&scene.snapshot.azure, scene.settings);
    let listed_at = pool
        .id
        .parent()
        .and_then(|id| azure.answered(&Read::Get(id)))
        .unwrap_or(Timestamp::MIN);
    let mut waiting = false;
    let mut read = |read: Read, after: Timestamp| {
        waiting |= matches!(require(azure, plan, read, after), Err(Blocked::Waiting));
    };
    let mut sets = FxHashSet::default();
    for member in &pool.nic_members {
        if !azure
            .holders
            .get(member)
            .is_some_and(|holder| holder.is_in(&pool.id))
        {
            read(Read::Get(member.clone()), listed_at);
        }
        sets.extend(member.parent());
    }
    for set in sets {
        read(
            Read::List(scale_sets_beside(&set)),
            if azure.contains(&set) {
                Timestamp::MIN
            } else {
                listed_at
            },
        );
    }
    if pool.ip_members.is_empty() {
        let own_group = Collection::new(
            &settings.subscription,
            &settings.resource_group,
            Kind::ScaleSet,
        );
        // A set made since the last list may have been given the pool, and Azure then refuses to delete it.
        let refused = pool
            .id
            .parent()
            .is_some_and(|id| scene.snapshot.activity.failing.contains_key(&id));
        read(
            Read::List(own_group),
            if refused { listed_at } else { Timestamp::MIN },
        );
    }
    !waiting
}
