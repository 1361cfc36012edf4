//! The reads that find each Node's machine: by provider ID, else by computer name.

use std::{collections::BTreeSet, time::Duration};

use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashSet;

use super::{
    fact::{Doubt, Fact, answered},
    knowledge::{SLOW_REFRESH, require},
};
use crate::model::{
    Collection, Freshness, Kind, LAG_BOUND, Machine, MachineKind, NodeMachine, Plan, ProviderId,
    Read, ResourceId, Snapshot, Topology, WantedReads, flexible_vm_id, time::later,
};

const GROUP_LABEL: &str = "kubernetes.azure.com/resource-group";
/// ARM's listings can lag this far behind a machine whose kubelet has registered.
const LISTING_LAG: SignedDuration = SignedDuration::from_mins(10);
const WHILE_LISTINGS_LAG: Duration = Duration::from_secs(20);

pub fn first_reads(topology: &Topology, wants: &mut WantedReads) {
    for_each_read(topology, |read, _| wants.add(read, Freshness::ONCE));
}

pub fn plan(topology: &Topology, plan: &mut Plan) {
    for_each_read(topology, |read, freshness| plan.wants.add(read, freshness));
}

/// Succeeds once no other machine can bear the name of a Node that was matched by name.
pub fn require_sure_match(
    snapshot: &Snapshot,
    node_machine: &NodeMachine,
    after: Timestamp,
    plan: &mut Plan,
) -> Result<(), Doubt> {
    let mut outcome = Ok(());
    if node_machine.node.is_matched_by_name() {
        search(snapshot, node_machine, &mut |read, _| {
            let answered = require(&snapshot.azure, plan, read, after);
            if outcome.is_ok() {
                outcome = answered;
            }
        });
    }
    outcome
}

/// The machine is absent once every place where it could be has been read, late enough for reads to show it.
pub fn machine_of<'a>(snapshot: &Snapshot, node_machine: &NodeMachine<'a>) -> Fact<&'a Machine> {
    Fact::of(node_machine.machine, || {
        let mut outcome = Ok(());
        search(snapshot, node_machine, &mut |read, freshness| {
            if outcome.is_ok() {
                outcome = answered(&snapshot.azure, read, freshness.after);
            }
        });
        outcome
    })
}

/// Whether Azure has yet to say if the Node has a machine at all.
pub fn is_machine_unread(snapshot: &Snapshot, node_machine: &NodeMachine) -> bool {
    matches!(machine_of(snapshot, node_machine), Fact::Unknown(_))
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
    for node_machine in &topology.node_machines {
        let Some(machine) = node_machine.machine else {
            search(snapshot, node_machine, &mut want);
            continue;
        };
        if node_machine.node.is_matched_by_name() {
            // The list that has not come yet may hold a second machine of this name.
            search(snapshot, node_machine, &mut |read, _| {
                want(read, Freshness::every(SLOW_REFRESH))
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
            let after = match node_machine.scale_set {
                Some(_) => Timestamp::MIN,
                None => since_arrival(snapshot, node_machine).after,
            };
            want(
                Read::List(scale_sets_beside(set)),
                Freshness {
                    after,
                    every: Some(SLOW_REFRESH),
                },
            );
            if machine.kind == MachineKind::UniformScaleSet {
                want(instances_of(set), Freshness::every(SLOW_REFRESH));
            }
        }
        // Policies keep a stopped machine out of pools, and nothing else would tell that it has been started.
        if node_machine.node.is_ready()
            && machine
                .power
                .as_ref()
                .is_some_and(|power| !power.is_running())
        {
            want(
                Read::Get(machine.id.clone()),
                Freshness::every(snapshot.settings.refresh_interval),
            );
        }
        if machine.kind != MachineKind::UniformScaleSet {
            // Unlike an instance's number, a VM's name can be used again.
            let freshness = Freshness {
                every: Some(SLOW_REFRESH),
                ..since_arrival(snapshot, node_machine)
            };
            for id in machine.profile.iter().chain([&machine.id]) {
                want(Read::Get(id.clone()), freshness);
            }
        }
    }
}

fn since_arrival(snapshot: &Snapshot, node_machine: &NodeMachine) -> Freshness {
    let created = node_machine.node.metadata.creation_timestamp;
    let young = created.is_some_and(|created| snapshot.now.duration_since(created) < LISTING_LAG);
    Freshness {
        after: snapshot.cluster.arrival(&node_machine.node.subject()),
        every: Some(if young {
            WHILE_LISTINGS_LAG
        } else {
            SLOW_REFRESH
        }),
    }
}

/// Calls `want` with each read that may find the Node's machine.
fn search(snapshot: &Snapshot, node_machine: &NodeMachine, want: &mut impl FnMut(Read, Freshness)) {
    let (azure, freshness) = (&snapshot.azure, since_arrival(snapshot, node_machine));
    match &node_machine.node.spec.provider_id {
        ProviderId::Azure(id) => {
            let read = match id.parent() {
                None => Read::Get(id.clone()),
                Some(set) if !azure.scale_sets.contains_key(&set) => {
                    Read::List(scale_sets_beside(&set))
                }
                Some(set) => match flexible_vm_id(snapshot, id) {
                    Some(vm) => Read::Get(vm),
                    None if azure.attempted(&instances_of(&set)) => Read::Get(id.clone()),
                    None => return want(instances_of(&set), Freshness::ONCE),
                },
            };
            // Reads may miss a VM that has only just been made, so one that found nothing is repeated.
            let may_have_lagged = snapshot.activity.is_live()
                && freshness.after > Timestamp::MIN
                && answered(azure, read.clone(), freshness.after).is_ok();
            let after = match may_have_lagged {
                true => later(freshness.after, LAG_BOUND),
                false => freshness.after,
            };
            want(read, Freshness { after, ..freshness });
        }
        _ if !node_machine.node.is_matched_by_name() => {}
        _ => {
            let settings = &snapshot.settings;
            let labelled = node_machine.node.metadata.labels.get(GROUP_LABEL);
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
                    node_machine
                        .node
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
pub fn warn_missing(snapshot: &Snapshot, node_machine: &NodeMachine, plan: &mut Plan) {
    if let Some(message) = why_missing(snapshot, node_machine) {
        plan.warn(node_machine.node.subject(), "MachineNotFound", message);
    }
}

fn why_missing(snapshot: &Snapshot, node_machine: &NodeMachine) -> Option<String> {
    match machine_of(snapshot, node_machine) {
        Fact::Present(_) => return None,
        Fact::Unknown(doubt) => {
            let failure = doubt.failure(&snapshot.azure)?;
            return Some(format!("its machine is unknown: {failure}"));
        }
        Fact::Absent => {}
    }
    let group = &snapshot.settings.resource_group;
    Some(match &node_machine.node.spec.provider_id {
        ProviderId::Azure(id) => format!(
            "Azure has no {} in resource group {}; correct spec.providerID, or delete the Node",
            id.describe(),
            id.group()
        ),
        _ if !node_machine.node.is_matched_by_name() => return None,
        ProviderId::Foreign(_) => {
            let found = if node_machine.ambiguous {
                "more than one machine"
            } else {
                "no machine"
            };
            format!(
                "it has another provider's ID, and {found} in resource group {group} has its name; if it is not on \
                 Azure, label it kubernetes.azure.com/managed=false"
            )
        }
        ProviderId::Unset if node_machine.ambiguous => {
            "several machines bear this name; set spec.providerID to say which it is".into()
        }
        ProviderId::Unset => format!(
            "no machine in resource group {group} has this computer name; set spec.providerID"
        ),
    })
}
