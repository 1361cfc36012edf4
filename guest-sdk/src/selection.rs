//! The `select` hook: who is in each pool.

use std::{cell::RefCell, time::Duration};

use crate::{
    Cluster, Labels, Node, PoolKind, Service, Timestamp,
    labels::{Table, leak},
    wire::types,
};

/// How far back a new verdict is compared with earlier ones, so that a repeated reason is sent once.
const RECENT_VERDICTS: usize = 16;

/// What [`Policy::select`](crate::Policy::select) works on.
///
/// ```
/// use std::time::Duration;
///
/// use poolkeeper_sdk::Selection;
///
/// /// Lets a new node warm up for two minutes before it joins.
/// fn select(selection: &mut Selection) {
///     for node in selection.nodes {
///         let wait = node.created_at.map_or(0, |created| created + 120 - selection.cluster.now);
///         if wait > 0 {
///             selection.pools.iter_mut().for_each(|pool| pool.keep(node, "it is warming up"));
///             selection.ask_again_after(Duration::from_secs(wait as u64));
///         }
///     }
/// }
/// ```
#[non_exhaustive]
pub struct Selection {
    /// The cluster.
    pub cluster: &'static Cluster,
    /// Every node, by name.
    pub nodes: &'static [Node],
    /// The pools that Services use or are about to.
    pub pools: Vec<Pool>,
    ask_again_at: Option<Timestamp>,
    verdicts: &'static Verdicts,
    extensions: Vec<(String, String)>,
}

/// What is to happen to a node in a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Membership {
    /// It is to be a member.
    Join,
    /// It is not to be a member.
    Leave,
    /// A member stays and an outsider stays out.
    Keep,
}

/// A backend pool, and the decisions about it. The last verdict on a node counts.
pub struct Pool {
    /// Its name in Azure.
    pub name: &'static str,
    /// Its load balancer, without `-internal`.
    pub load_balancer: &'static str,
    /// Whether that is the internal one.
    pub internal: bool,
    /// `basic` or `standard`.
    pub sku: &'static str,
    /// Whose pool it is.
    pub kind: PoolKind,
    /// `IPv4` or `IPv6`.
    pub family: &'static str,
    /// `nic` or `ip`: how Azure lists its members.
    pub member_type: &'static str,
    /// Whether an outbound rule uses it, so that a node which leaves loses its way to the internet.
    pub outbound: bool,
    /// The Services that it serves, oldest first.
    pub services: &'static [&'static Service],
    /// Facts that a newer controller adds.
    pub extensions: Labels,
    input: &'static types::SelectInput,
    wire: &'static types::Pool,
    nodes: &'static [Node],
    verdicts: &'static Verdicts,
    changes: types::PoolVerdicts,
}

/// The distinct verdicts of one call, shared by all pools, each with whether it sets members down.
type Verdicts = RefCell<Vec<(types::Verdict, bool)>>;

impl Selection {
    /// Has the policy called again after this time even if nothing changes. The shortest wait counts.
    pub fn ask_again_after(&mut self, wait: Duration) {
        let at = self.cluster.now.saturating_add_unsigned(wait.as_secs());
        self.ask_again_at = Some(self.ask_again_at.map_or(at, |earlier| earlier.min(at)));
    }

    /// Gives the node a Warning event with this reason, and changes nothing else. A node's last warning counts.
    pub fn warn(&mut self, node: &Node, reason: &str) {
        self.extensions
            .push(("warn".into(), crate::extension_value(node.index, reason)));
    }

    /// Has the Node's condition `poolkeeper.io/LoadBalancerDrained` say when no rule can send it a new connection, and
    /// open ones have had `wait` to end. It changes no pool: use [`Pool::leave`] or [`Pool::down`] for that.
    pub fn drain(&mut self, node: &Node, wait: Duration, reason: &str) {
        let seconds = u32::try_from(wait.as_secs()).unwrap_or(u32::MAX);
        let value = crate::extension_value(node.index, &format!("{seconds}:{reason}"));
        self.extensions.push(("drain".into(), value));
    }

    pub(crate) fn read(input: &'static types::SelectInput) -> Self {
        let table = Table::read(&input.facts.table);
        let (cluster, nodes) = (
            Cluster::read(&input.facts, table),
            Node::read_all(input, table),
        );
        let verdicts = &*Box::leak(Box::default());
        let pools = input.pools.iter().zip(0..).map(|(wire, pool)| Pool {
            name: table.text(wire.name),
            load_balancer: table.text(wire.load_balancer),
            internal: wire.internal,
            sku: table.text(wire.sku),
            kind: PoolKind::read(table.text(wire.kind), table.text(wire.given_name)),
            family: table.text(wire.family),
            member_type: table.text(wire.member_type),
            outbound: wire.outbound,
            services: leak(
                wire.services
                    .iter()
                    .map(|service| &cluster.services[*service as usize]),
            ),
            extensions: table.pairs(wire.extensions),
            input,
            wire,
            nodes,
            verdicts,
            changes: types::PoolVerdicts {
                pool,
                nodes: Vec::new(),
                rest: None,
            },
        });
        Self {
            cluster,
            nodes,
            pools: pools.collect(),
            ask_again_at: None,
            extensions: Vec::new(),
            verdicts,
        }
    }

    pub(crate) fn into_output(mut self) -> types::SelectOutput {
        let mut verdicts = Vec::new();
        for ((verdict, is_down), at) in self.verdicts.take().into_iter().zip(0..) {
            verdicts.push(verdict);
            if is_down {
                self.extensions
                    .push(("down".into(), crate::extension_value(at, "")));
            }
        }
        let changes = self.pools.into_iter().map(|pool| pool.changes);
        types::SelectOutput {
            pools: changes
                .filter(|changes| changes.rest.is_some() || !changes.nodes.is_empty())
                .collect(),
            verdicts,
            ask_again_at: self.ask_again_at,
            extensions: self.extensions,
        }
    }
}

impl Pool {
    /// The nodes that are in the pool now.
    pub fn members(&self) -> impl Iterator<Item = &'static Node> + use<> {
        let nodes = self.nodes;
        self.wire
            .members
            .iter()
            .map(move |member| &nodes[*member as usize])
    }

    /// Whether the node is in the pool now.
    pub fn has_member(&self, node: &Node) -> bool {
        self.wire.members.binary_search(&node.index).is_ok()
    }

    /// The nodes that its Services have endpoints on, ready or not. None if the controller may not list EndpointSlices.
    pub fn endpoint_nodes(&self) -> impl Iterator<Item = &'static Node> + use<> {
        let nodes = self.nodes;
        self.services
            .iter()
            .flat_map(|service| service.endpoint_nodes)
            .map(move |node| &nodes[*node as usize])
    }

    /// What earlier policies decided about the node.
    pub fn proposed(&self, node: &Node) -> Membership {
        let found = self
            .wire
            .proposed
            .binary_search_by_key(&node.index, |listed| listed.node);
        self.membership(found.map_or(self.wire.proposed_rest, |at| self.wire.proposed[at].verdict))
    }

    /// The nodes that would be members if this policy said nothing, by name.
    pub fn proposed_members(&self) -> Vec<&'static Node> {
        let is_wanted = |node: &&Node| match self.proposed(node) {
            Membership::Keep => self.has_member(node),
            other => other == Membership::Join,
        };
        if self.membership(self.wire.proposed_rest) == Membership::Leave {
            self.wire
                .proposed
                .iter()
                .map(|listed| &self.nodes[listed.node as usize])
                .filter(is_wanted)
                .collect()
        } else {
            self.nodes.iter().filter(is_wanted).collect()
        }
    }

    /// Makes the node a member. The reason appears in events and in `poolkeeper explain`.
    pub fn join(&mut self, node: &Node, reason: &str) {
        self.set(node, Membership::Join, reason);
    }

    /// Takes the node out, or keeps it out.
    pub fn leave(&mut self, node: &Node, reason: &str) {
        self.set(node, Membership::Leave, reason);
    }

    /// Leaves the node as it is in Azure, whatever earlier policies decided.
    pub fn keep(&mut self, node: &Node, reason: &str) {
        self.set(node, Membership::Keep, reason);
    }

    /// Keeps a member in the pool with admin state `Down`, so that it gets no new connection but keeps its established
    /// ones and its way to the internet. An outsider stays out. The node counts as [drained](Selection::drain).
    pub fn down(&mut self, node: &Node, reason: &str) {
        self.give(node, self.intern_verdict(Membership::Keep, true, reason));
    }

    /// Gives the node any verdict on its membership.
    pub fn set(&mut self, node: &Node, membership: Membership, reason: &str) {
        self.give(node, self.intern_verdict(membership, false, reason));
    }

    fn give(&mut self, node: &Node, verdict: u32) {
        self.changes.nodes.push(types::NodeVerdict {
            node: node.index,
            verdict,
        });
    }

    /// Gives one verdict to every node that this policy gives no other, which replaces all that earlier policies
    /// decided about the pool. It costs the same for any number of nodes.
    pub fn set_rest(&mut self, membership: Membership, reason: &str) {
        self.changes.rest = Some(self.intern_verdict(membership, false, reason));
    }

    fn membership(&self, proposed: u32) -> Membership {
        match self.input.verdicts[proposed as usize].membership {
            types::Membership::Join => Membership::Join,
            types::Membership::Leave => Membership::Leave,
            types::Membership::Keep => Membership::Keep,
        }
    }

    /// The position of this verdict in the answer, which gets it now unless a recent one is equal.
    fn intern_verdict(&self, membership: Membership, is_down: bool, reason: &str) -> u32 {
        let membership = match membership {
            Membership::Join => types::Membership::Join,
            Membership::Leave => types::Membership::Leave,
            Membership::Keep => types::Membership::Keep,
        };
        let reason = crate::shortened(reason);
        let mut verdicts = self.verdicts.borrow_mut();
        let mut recent = verdicts.iter().enumerate().rev().take(RECENT_VERDICTS);
        if let Some((at, _)) = recent.find(|(_, (known, down))| {
            (known.membership, *down) == (membership, is_down)
                && crate::is_same_text(&known.reason, reason)
        }) {
            return at as u32;
        }
        let reason = reason.into();
        verdicts.push((types::Verdict { membership, reason }, is_down));
        verdicts.len() as u32 - 1
    }
}
