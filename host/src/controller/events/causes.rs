//! Finds why Nodes and Services move, so that an event credits the right policy.
//!
//! A plan knows only what the policies say now. When a policy stops overriding the default, the plan gives the default's
//! reason, which is not the cause of the move. So each decision is compared with the one before it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    controller::{Decided, decider::movements},
    model::{
        Edit, InternedStr, Membership, Movement, Node, Part, Placement, Plan, PoolDecision,
        PoolEdit, ResourceId, Service, Subject, Topology, Why, names,
    },
    policy::Chain,
};

pub enum MoveCause {
    /// The verdict has not changed. Somebody else changed the pool.
    Drift,
    /// A policy has stopped overriding another. The text credits it.
    Withdrawn(String),
}

#[derive(Default)]
pub struct MoveCauses {
    last: Option<Arc<Decided>>,
    /// The Nodes of `last`, each with whether its NIC had been read.
    nodes: Vec<(Arc<Node>, bool)>,
    /// The Nodes and Services for which this controller may have written since `last` was decided. A change to one of
    /// those is not drift.
    written: BTreeSet<Subject>,
    /// For the joins and leaves that have yet to land.
    of_nodes: BTreeMap<(Subject, ResourceId), (Movement, MoveCause)>,
    /// By UID, the pool that each Service last settled in, and why.
    places: BTreeMap<String, (ResourceId, Why)>,
}

impl MoveCauses {
    /// Returns the Services that have ended a move, each with a message.
    pub fn planned(
        &mut self,
        topology: &Topology,
        decided: Option<&Arc<Decided>>,
        plan: &Plan,
    ) -> Vec<(Subject, String)> {
        let is_known =
            |decided| (self.last.as_ref()).is_some_and(|last| Arc::ptr_eq(last, decided));
        let mut moves = Vec::new();
        if let Some(decided) = decided.filter(|decided| !is_known(decided)) {
            let snapshot = topology.snapshot;
            let pending = snapshot.activity.pending.values();
            let pending = pending.flat_map(|parts| parts.iter());
            let pending = pending.filter_map(|part| part.subject.clone()).collect();
            self.follow_nodes(topology, decided, &pending);
            moves = self.follow_services(topology, decided);
            let were_read = topology
                .node_machines
                .iter()
                .map(|node_machine| node_machine.profile.is_some());
            self.nodes = (snapshot.cluster.nodes.values().cloned().zip(were_read)).collect();
            (self.last, self.written) = (Some(decided.clone()), pending);
        }
        let parts = plan.changes.iter().flat_map(|change| &change.parts);
        (self.written).extend(parts.filter_map(|part| part.subject.clone()));
        moves
    }

    /// For a join or a leave that has landed: its pool, and its cause if the part's own reason does not tell it.
    pub fn take(&mut self, part: &Part) -> Option<(ResourceId, MoveCause)> {
        let pool = part.edits.iter().find_map(|edit| match edit {
            Edit::Pools(PoolEdit::Join { pool, .. } | PoolEdit::Leave { pool })
            | Edit::AddAddress { pool, .. }
            | Edit::RemoveAddress { pool, .. } => Some(pool),
            _ => None,
        })?;
        let key = (part.subject.clone()?, pool.clone());
        let (movement, cause) = self.of_nodes.remove(&key)?;
        (part.movement == Some(movement)).then_some((key.1, cause))
    }

    fn follow_nodes(&mut self, topology: &Topology, now: &Decided, pending: &BTreeSet<Subject>) {
        let mut earlier = std::mem::take(&mut self.of_nodes);
        for (id, decided) in &now.decision.pools {
            for (movement, at) in movements(decided, topology) {
                let node = topology.node_machines[at as usize].node;
                let key = (node.subject(), id.clone());
                let cause = match earlier.remove(&key) {
                    Some((same, cause)) if same == movement => Some(cause),
                    _ => self.cause(&now.chain, decided, (node, at), movement),
                };
                if let Some(cause) = cause {
                    self.of_nodes.insert(key, (movement, cause));
                }
            }
        }
        // A read can show a join or leave before its write ends. The event comes at the end, so the cause is kept.
        earlier.retain(|(node, _), _| pending.contains(node));
        self.of_nodes.extend(earlier);
    }

    fn cause(
        &self,
        chain: &Chain,
        now: &PoolDecision,
        (node, position): (&Node, u32),
        movement: Movement,
    ) -> Option<MoveCause> {
        let last = self.last.as_ref()?;
        let then = last.decision.pools.get(&now.pool.id)?;
        let at = self
            .nodes
            .binary_search_by_key(&node.name(), |(node, _)| node.name())
            .ok()?;
        let (old_node, was_read) = &self.nodes[at];
        let verdict = then.verdict(at as u32);
        let was_member = then.pool.members.binary_search(&(at as u32)).is_ok();
        let (was_there, opposite, action) = match movement {
            Movement::Joins => (was_member, Membership::Leave, "keeps it out"),
            Movement::Leaves => (!was_member, Membership::Join, "keeps it in"),
        };
        if was_there && verdict.membership != opposite {
            let is_comparable = *was_read
                && then.pool.exists
                && then.pool.pool_type == now.pool.pool_type
                && old_node.metadata.uid == node.metadata.uid
                && old_node.internal_ips().eq(node.internal_ips())
                && !self.written.contains(&node.subject());
            return is_comparable.then_some(MoveCause::Drift);
        }
        let why = &now.verdict(position).why;
        withdrawal((&last.chain, &verdict.why), (chain, why), action).map(MoveCause::Withdrawn)
    }

    fn follow_services(&mut self, topology: &Topology, now: &Decided) -> Vec<(Subject, String)> {
        let (mut earlier, mut moves) = (std::mem::take(&mut self.places), Vec::new());
        for service in &topology.services {
            let uid = &service.metadata.uid;
            let (old, new) = (earlier.remove(uid), settled_place(topology, service, now));
            if let (Some((from, then)), Some((to, why))) = (&old, &new)
                && from != to
            {
                let credit = withdrawal((&now.chain, then), (&now.chain, why), "places it");
                let credit = credit.unwrap_or(format!("policy {}: {}", why.policy, why.reason));
                let (from, to) = (from.short_name(), to.short_name());
                let message = format!("Moved from backend pool {from} to {to} ({credit})");
                moves.push((service.subject(), message));
            }
            self.places
                .extend(new.or(old).map(|place| (uid.clone(), place)));
        }
        moves
    }
}

/// The pool of a Service whose rules are where the policies want them.
fn settled_place(
    topology: &Topology,
    service: &Service,
    decided: &Decided,
) -> Option<(ResourceId, Why)> {
    let Placement::Placed(target, why) = decided.decision.placements.get(&service.key)? else {
        return None;
    };
    let mut places = topology.service_frontends(&service.prefix).iter();
    let place = places.find(|place| {
        let name = place.load_balancer.id().name();
        !place.rules.is_empty()
            && names::is_internal(name) == service.options.internal
            && names::base_name(name).eq_ignore_ascii_case(&target.load_balancer)
    })?;
    let family = *service.families().first()?;
    let name = topology.pool_name(&target.pool, service, family);
    let mut used = place.rules.iter().flat_map(|rule| &rule.pools);
    used.any(|pool| pool.eq_ignore_ascii_case(&name))
        .then(|| (place.load_balancer.pool_id(&name), why.clone()))
}

/// Credits the policy that used to decide, if all that happened is that it no longer does.
fn withdrawal(
    (old_chain, then): (&Chain, &Why),
    (chain, now): (&Chain, &Why),
    action: &str,
) -> Option<String> {
    let position = |chain: &Chain, name: &InternedStr| {
        let mut entries = chain.entries().iter();
        entries.position(|entry| entry.name == *name && entry.is_enforced())
    };
    let Why { policy, reason } = then;
    let mut defaults = old_chain
        .entries()
        .iter()
        .filter(|entry| entry.is_default());
    if defaults.any(|entry| entry.name == *policy) {
        return None;
    }
    let change = match (position(chain, policy), position(chain, &now.policy)) {
        (None, _) => "it is no longer enforced".into(),
        (Some(earlier), Some(current)) if current < earlier => format!("it no longer {action}"),
        _ => return None,
    };
    Some(format!("policy {policy}: {change}. It said: {reason}"))
}
