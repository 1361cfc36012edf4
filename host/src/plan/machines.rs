//! The reads that find each Node's machine: by provider ID, else by computer name.

use std::{collections::BTreeSet, time::Duration};

use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashSet;

use super::knowledge::{Blocked, SELDOM, answered_since, require};
use crate::model::{
    Collection, Freshness, Host, Kind, MachineKind, Plan, ProviderId, Read, ResourceId, Snapshot,
    Subject, Topology, Wants, flexible_vm_id,
};

const GROUP_LABEL: &str = "kubernetes.azure.com/resource-group";
/// ARM's listings can lag this far behind a machine whose kubelet has registered.
const LISTING_LAG: SignedDuration = SignedDuration::from_mins(10);
const WHILE_LISTINGS_LAG: Duration = Duration::from_secs(20);

pub fn first_reads(topology: &Topology, wants: &mut Wants) {
    for_each_read(topology, |read, _| wants.add(read, Freshness::ONCE));
}

pub fn plan(topology: &Topology, plan: &mut Plan) {
    for_each_read(topology, |read, freshness| plan.wants.add(read, freshness));
}

/// Succeeds once no other machine can bear the name of a Node that was matched by name.
pub fn require_sure_match(
    snapshot: &Snapshot,
    host: &Host,
    after: Timestamp,
    plan: &mut Plan,
) -> Result<(), Blocked> {
    let mut outcome = Ok(());
    if host.node.spec.provider_id == ProviderId::Unset {
        search(snapshot, host, &mut |read, _| {
            let answered = require(&snapshot.azure, plan, read, after);
            if outcome.is_ok() {
                outcome = answered;
            }
        });
    }
    outcome
}

/// Whether Azure has yet to say which pools the Node's machine is in.
pub fn is_unread(snapshot: &Snapshot, host: &Host) -> bool {
    match (host.holder, host.machine) {
        (Some(_), _) => false,
        (None, Some(machine)) => machine
            .holder
            .iter()
            .any(|id| snapshot.azure.answered(&Read::Get(id.clone())).is_none()),
        (None, None) => search_blocked(snapshot, host).is_some(),
    }
}

/// Whether Azure has yet to say if the Node has a machine at all.
pub fn is_machine_unread(snapshot: &Snapshot, host: &Host) -> bool {
    host.machine.is_none() && search_blocked(snapshot, host).is_some()
}

pub fn scale_sets_beside(id: &ResourceId) -> Collection {
    Collection::new(id.subscription(), id.group(), Kind::ScaleSet)
}

fn instances_of(set: &ResourceId) -> Read {
    Read::List(set.children("virtualMachines"))
}

fn for_each_read(topology: &Topology, mut want: impl FnMut(Read, Freshness)) {
    let snapshot = topology.snapshot;
    let mut seen_sets = FxHashSet::default();
    for host in &topology.hosts {
        let Some(machine) = host.machine else {
            search(snapshot, host, &mut want);
            continue;
        };
        if host.node.spec.provider_id == ProviderId::Unset {
            // The list that has not come yet may hold a second machine of this name.
            search(snapshot, host, &mut |read, _| {
                want(read, Freshness::every(SELDOM))
            });
        }
        let in_scale_set = matches!(
            machine.kind,
            MachineKind::UniformScaleSet | MachineKind::FlexibleScaleSet
        );
        if let Some(set) = machine
            .vm_set
            .as_ref()
            .filter(|set| in_scale_set && seen_sets.insert(*set))
        {
            let after = host
                .scale_set
                .map_or_else(|| since_arrival(snapshot, host), |_| Freshness::ONCE)
                .after;
            want(
                Read::List(scale_sets_beside(set)),
                Freshness {
                    after,
                    every: Some(SELDOM),
                },
            );
            if machine.kind == MachineKind::UniformScaleSet {
                want(instances_of(set), Freshness::every(SELDOM));
            }
        }
        // Policies keep a stopped machine out of pools, and nothing else would tell that it has been started.
        if host.node.is_ready()
            && machine
                .power
                .as_deref()
                .is_some_and(|power| power != "running")
        {
            want(
                Read::Get(machine.id.clone()),
                Freshness::every(snapshot.settings.refresh_interval),
            );
        }
        if machine.kind != MachineKind::UniformScaleSet {
            // Unlike an instance's number, a VM's name can be used again.
            let freshness = Freshness {
                every: Some(SELDOM),
                ..since_arrival(snapshot, host)
            };
            for id in machine.holder.iter().chain([&machine.id]) {
                want(Read::Get(id.clone()), freshness);
            }
        }
    }
}

fn since_arrival(snapshot: &Snapshot, host: &Host) -> Freshness {
    let created = host.node.metadata.creation_timestamp;
    let young = created.is_some_and(|created| snapshot.now.duration_since(created) < LISTING_LAG);
    Freshness {
        after: snapshot
            .cluster
            .arrival(&Subject::Node(host.node.name().clone())),
        every: Some(if young { WHILE_LISTINGS_LAG } else { SELDOM }),
    }
}

/// Where the machine of a Node may be.
fn search(snapshot: &Snapshot, host: &Host, want: &mut impl FnMut(Read, Freshness)) {
    let (azure, freshness) = (&snapshot.azure, since_arrival(snapshot, host));
    match &host.node.spec.provider_id {
        ProviderId::Foreign(_) => {}
        ProviderId::Azure(id) => match id.parent() {
            None => want(Read::Get(id.clone()), freshness),
            Some(set) if !azure.scale_sets.contains_key(&set) => {
                want(Read::List(scale_sets_beside(&set)), freshness)
            }
            Some(set) => match flexible_vm_id(snapshot, id) {
                Some(vm) => want(Read::Get(vm), freshness),
                None if azure.attempted(&instances_of(&set)) => {
                    want(Read::Get(id.clone()), freshness)
                }
                None => want(instances_of(&set), Freshness::ONCE),
            },
        },
        ProviderId::Unset => {
            let settings = &snapshot.settings;
            let labelled = host.node.metadata.labels.get(GROUP_LABEL);
            for group in labelled
                .into_iter()
                .chain([settings.resource_group.as_str()])
                .collect::<BTreeSet<_>>()
            {
                let sets = Collection::new(&settings.subscription, group, Kind::ScaleSet);
                let uniform = azure
                    .scale_sets
                    .values()
                    .filter(|set| !set.flexible && sets.contains(&set.id));
                for set in uniform.filter(|set| {
                    host.node
                        .name()
                        .starts_with(set.computer_name_prefix.as_str())
                }) {
                    want(instances_of(&set.id), freshness);
                }
                want(Read::List(sets), freshness);
                want(
                    Read::List(Collection::new(&settings.subscription, group, Kind::Vm)),
                    freshness,
                );
            }
        }
    }
}

/// Says why a Node has no machine, once the search for it has ended.
pub fn warn_missing(snapshot: &Snapshot, host: &Host, plan: &mut Plan) {
    if let Some(message) = why_missing(snapshot, host) {
        plan.warn(
            Subject::Node(host.node.name().clone()),
            "MachineNotFound",
            message,
        );
    }
}

fn search_blocked(snapshot: &Snapshot, host: &Host) -> Option<Blocked> {
    let mut blocked = None;
    search(snapshot, host, &mut |read, freshness| {
        blocked = blocked
            .take()
            .or(answered_since(&snapshot.azure, &read, freshness.after).err());
    });
    blocked
}

fn why_missing(snapshot: &Snapshot, host: &Host) -> Option<String> {
    Some(
        match (search_blocked(snapshot, host), &host.node.spec.provider_id) {
            (Some(Blocked::Waiting), _) | (_, ProviderId::Foreign(_)) => return None,
            (Some(Blocked::By(cause)), _) => format!("its machine is unknown: {cause}"),
            (None, ProviderId::Azure(id)) => {
                format!(
                    "Azure has no {} in resource group {}; correct spec.providerID, or delete the Node",
                    id.describe(),
                    id.group()
                )
            }
            _ if host.ambiguous => {
                "several machines bear this name; set spec.providerID to say which it is".into()
            }
            _ => format!(
                "no machine in resource group {} has this computer name; set spec.providerID",
                snapshot.settings.resource_group
            ),
        },
    )
}
