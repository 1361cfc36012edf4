//! One route for each podCIDR, in one write to the route table, and each Node's `NetworkUnavailable` condition.

mod table;
#[cfg(test)]
mod tests;

use ipnet::IpNet;
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value, json};

use self::table::{Route, RouteEdits, route_name, routes};
use super::{
    knowledge::{needs_repair, running_operation},
    machines::warn_missing,
    nodes::{Lookup, is_managed, private_addresses},
    tags::Tags,
};
use crate::model::{
    Action, ArmJson, Change, ClusterChange, ClusterEdit, Document, Family, Freshness, Intent,
    NETWORK_UNAVAILABLE, NicAddress, Node, NodeMachine, Part, Plan, Provisioning, Read, ResourceId,
    Snapshot, StepKey, Subject, Topology,
};

const FAILED: &str = "FailedToCreateRoute";

pub fn plan(topology: &Topology, plan: &mut Plan) {
    let snapshot = topology.snapshot;
    if !snapshot.settings.controllers.routes {
        return;
    }
    let with_ranges = || {
        topology.node_machines.iter().filter(|node_machine| {
            !node_machine.node.spec.pod_ranges.is_empty() && is_managed(node_machine.node)
        })
    };
    let Some(id) = &snapshot.settings.route_table else {
        let cause =
            "azure.json has no routeTableName; set it, or pass --configure-cloud-routes=false";
        for node_machine in with_ranges() {
            plan.warn(node_machine.node.subject(), FAILED, cause);
        }
        return;
    };
    let read = Read::Get(id.clone());
    plan.wants.add(
        read.clone(),
        Freshness::every(snapshot.settings.refresh_interval),
    );
    let nodes: Vec<_> = with_ranges()
        .map(|node_machine| (node_machine.node, addresses(snapshot, node_machine, plan)))
        .collect();
    if snapshot.azure.answered(&read).is_none() {
        if let Some(error) = snapshot.azure.error(&read) {
            let cause = format!("cannot read {}: {error}", id.describe());
            for (node, _) in &nodes {
                plan.warn(node.subject(), FAILED, &cause);
            }
        }
        return;
    }
    let mut draft = TableDraft::new(snapshot, id);
    draft.remove_stale();
    let unattached = draft
        .table
        .filter(|table| table.property("subnets").items().is_empty());
    for (node, addresses) in &nodes {
        if unattached.is_some() {
            let cause = format!(
                "{} is attached to no subnet, so its routes carry no pod traffic; attach it to the nodes' subnet, or \
                 pass --configure-cloud-routes=false if the CNI needs no routes",
                id.describe()
            );
            plan.warn(node.subject(), "RouteTableNotAttached", cause);
        }
        let states: Vec<RouteState> = node
            .spec
            .pod_ranges
            .iter()
            .map(|range| draft.route(node, range, addresses, plan))
            .collect();
        draft.report(node, &states, plan);
    }
    if let Some(doubt) = running_operation(snapshot, id) {
        plan.wants.add(doubt.read, doubt.freshness);
    } else if !snapshot.activity.pending.contains_key(id) {
        plan.changes.extend(draft.into_change());
    }
}

fn addresses(
    snapshot: &Snapshot,
    node_machine: &NodeMachine,
    plan: &mut Plan,
) -> Lookup<Vec<NicAddress>> {
    let Some(machine) = node_machine.machine else {
        warn_missing(snapshot, node_machine, plan);
        return Lookup::Pending;
    };
    private_addresses(snapshot, node_machine.node, machine, &mut plan.wants)
}

#[derive(Clone, Copy, PartialEq)]
enum RouteState {
    Routed,
    /// The route is being written, or the node's address is not known yet.
    Pending,
    Unroutable,
}

/// The route table as it is, and what this plan changes in it.
struct TableDraft<'a> {
    snapshot: &'a Snapshot,
    id: &'a ResourceId,
    table: Option<&'a Document>,
    existing: FxHashMap<IpNet, Route<'a>>,
    /// The ranges that get a new route, since two Nodes may claim the same.
    added: FxHashSet<IpNet>,
    edits: RouteEdits,
    parts: Vec<Part>,
}

impl<'a> TableDraft<'a> {
    fn new(snapshot: &'a Snapshot, id: &'a ResourceId) -> Self {
        let table = snapshot.azure.documents.get(id).map(AsRef::as_ref);
        let existing = table
            .into_iter()
            .flat_map(|table| routes(table.json()))
            .map(|route| (route.range, route))
            .collect();
        Self {
            snapshot,
            id,
            table,
            existing,
            added: FxHashSet::default(),
            edits: RouteEdits::default(),
            parts: Vec::new(),
        }
    }

    fn is_excluded(&self, subject: &Subject) -> bool {
        self.snapshot
            .activity
            .excluded(self.id, &step_of(subject))
            .is_some()
    }

    /// Clusters that share a table differ in their podCIDRs, so the name alone does not make a route ours.
    fn remove_stale(&mut self) {
        let (nodes, ours) = (
            &self.snapshot.cluster.nodes,
            &self.snapshot.settings.nodes.cluster_ranges,
        );
        for route in self
            .table
            .into_iter()
            .flat_map(|table| routes(table.json()))
        {
            let Some(name) = route
                .node()
                .filter(|_| ours.iter().any(|range| range.contains(&route.range)))
            else {
                continue;
            };
            let reason = match nodes.get(name.as_str()) {
                None => "its node is gone",
                Some(node) if !node.spec.pod_ranges.contains(&route.range) => {
                    "its node no longer has that range"
                }
                Some(_) => continue,
            };
            let subject = Subject::Node(name.into());
            if !self.is_excluded(&subject) {
                self.edits.remove(route.name);
                self.parts.push(Part::new(
                    Some(subject),
                    format!("remove the route to {}: {reason}", route.range),
                ));
            }
        }
    }

    fn route(
        &mut self,
        node: &Node,
        range: &IpNet,
        addresses: &Lookup<Vec<NicAddress>>,
        plan: &mut Plan,
    ) -> RouteState {
        let (range, subject) = (range.trunc(), node.subject());
        let name = route_name(node.name(), &range);
        let existing = self
            .existing
            .get(&range)
            .filter(|route| !self.edits.removes(route.name));
        // Early versions of upstream gave a route its node's bare name.
        let is_own = |route: &Route| {
            route.name.eq_ignore_ascii_case(&name) || route.name.eq_ignore_ascii_case(node.name())
        };
        if existing.map_or(self.added.contains(&range), |route| !is_own(route)) {
            let other = existing.map_or("another node's route".into(), |route| {
                format!("route {}", route.name)
            });
            let table = self.id.describe();
            plan.warn(
                subject,
                FAILED,
                format!("{range} is taken by {other} in {table}; remove that route or this Node"),
            );
            return RouteState::Unroutable;
        }
        let family = Family::of(range.addr());
        let next_hop = match addresses {
            Lookup::Found(found) => found
                .iter()
                .map(|address| address.private)
                .find(|address| Family::of(*address) == family),
            Lookup::Failed(cause) if existing.is_none() => {
                plan.warn(subject, FAILED, format!("no route to {range}: {cause}"));
                return RouteState::Pending;
            }
            Lookup::Failed(_) | Lookup::Pending => return RouteState::Pending,
        };
        let Some(next_hop) = next_hop else {
            plan.warn(
                subject,
                FAILED,
                format!(
                    "no route to {range}: add an {family} address to the machine's primary NIC"
                ),
            );
            return if existing.is_some() {
                RouteState::Pending
            } else {
                RouteState::Unroutable
            };
        };
        if existing.is_some_and(|route| route.next_hop == Some(next_hop)) {
            return RouteState::Routed;
        }
        let was_refused = existing.is_none()
            && self
                .snapshot
                .activity
                .refusal(self.id, &step_of(&subject))
                .is_some();
        if !self.is_excluded(&subject) {
            self.edits.write(
                existing.map_or(name, |route| route.name.to_lowercase()),
                range,
                next_hop,
            );
            self.added.insert(range);
            self.parts.push(Part::new(
                Some(subject),
                format!("route {range} to {next_hop}"),
            ));
        }
        if was_refused {
            RouteState::Unroutable
        } else {
            RouteState::Pending
        }
    }

    /// An unavailable network keeps pods off the node, so only a route that is known to be missing sets it.
    fn report(&self, node: &Node, states: &[RouteState], plan: &mut Plan) {
        let is_in_force = self
            .table
            .is_some_and(|table| table.provisioning() == Provisioning::Succeeded);
        let (routed, status, reason) = if states.contains(&RouteState::Unroutable) {
            (false, "True", "a podCIDR of its has no route")
        } else if is_in_force && states.iter().all(|state| *state == RouteState::Routed) {
            (true, "False", "its podCIDRs have routes")
        } else {
            return;
        };
        if node
            .condition(NETWORK_UNAVAILABLE)
            .is_none_or(|condition| condition.status.as_str() != status)
        {
            plan.cluster_changes.push(ClusterChange::of_node(
                node,
                ClusterEdit::SetRouted(routed),
                reason,
            ));
        }
    }

    fn into_change(mut self) -> Option<Change> {
        let settings = &self.snapshot.settings;
        let has_failed = self
            .table
            .is_some_and(|table| needs_repair(self.snapshot, table));
        if has_failed && self.existing.values().any(|route| route.node().is_some()) {
            self.parts.push(Part::new(None, "it is in Failed state"));
        }
        if self.parts.is_empty() {
            return None;
        }
        let mut body: Value = self.table.map_or_else(
            || json!({"location": settings.location}),
            Document::writable,
        );
        self.edits.apply(&mut body);
        // A table in another group is taken to be shared.
        if self
            .id
            .group()
            .eq_ignore_ascii_case(&settings.resource_group)
        {
            let mut tags = Tags::of(self.table);
            tags.configure(settings, &[]);
            tags.write_to(&mut body);
        }
        Some(Change {
            target: self.id.clone(),
            action: if self.table.is_some() {
                Action::Update(body)
            } else {
                Action::Create(body)
            },
            etag: self.table.and_then(Document::etag).map(String::from),
            parts: self.parts,
        })
    }
}

/// A node's routes are replaced together, so they are one step.
fn step_of(node: &Subject) -> StepKey {
    StepKey::new(Some(node.clone()), Intent::Loosen)
}
